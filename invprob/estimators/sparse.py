"""Wide sparse X stays sparse: a point is the number of a row, and the kernel holds the rows."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from invprob.compute.arrays import Array
from invprob.compute.radial_profile import values
from invprob.core.options import require_number
from invprob.estimators import settings
from invprob.rkhs import kernels
from invprob.rkhs.function import Block, KernelFunction
from invprob.rkhs.kernel import Kernel, Linearised, Product, Scaled, Sum
from invprob.rkhs.points import frozen

_NARROW = 1000  # features; so few cost less dense, where each can have its own bandwidth
_DENSE_SHARE = 0.25  # of entries that are not zero, from which sparse products are slower
_PROJECTIONS = 16


def is_wide(X: Any, memory: float) -> bool:
    rows, columns = X.shape[0], X.shape[-1]
    is_small = columns <= _NARROW and 8 * rows * columns <= require_number(memory, "memory") * 1e9
    return not is_small and X.nnz < _DENSE_SHARE * rows * columns


def as_rows(X: Any) -> Any:
    """A copy in which equal rows are stored alike."""
    rows = csr_array(X, dtype=float, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def row_numbers(rows: Any) -> Array:
    """The points: for each row, the number of the first one that equals it."""
    first: dict[tuple[bytes, bytes], int] = {}
    parts = (np.split(x, rows.indptr[1:-1]) for x in (rows.indices, rows.data))
    keys = ((columns.tobytes(), data.tobytes()) for columns, data in zip(*parts, strict=True))
    return np.array([[first.setdefault(key, k)] for k, key in enumerate(keys)], float)


@dataclass(frozen=True, eq=False)
class OnSparseRows(Kernel):
    """kernel(rows[i], rows[j]) at the points i and j, from inner products of the rows."""

    kernel: Kernel
    rows: Any = field(repr=False)
    columns: Array = field(repr=False)
    """Those of X that `rows` has. Every product would pay for the empty ones."""
    _tunable = ("kernel",)

    @staticmethod
    def of(kernel: Kernel, rows: Any) -> "OnSparseRows":
        columns, indices = np.unique(rows.indices, return_inverse=True)
        shape = rows.shape[0], max(len(columns), 1)
        return OnSparseRows(kernel, csr_array((rows.data, indices, rows.indptr), shape), columns)

    def _widened(self, width: int) -> Any:
        parts = self.rows.data, self.columns[self.rows.indices], self.rows.indptr
        return csr_array(parts, (self.rows.shape[0], width))

    def _at(self, X: Array) -> Any:
        return self.rows[X[:, 0].astype(int)]

    def _tile(self, X: Array, Z: Array) -> "_Tile":
        x, z = self._at(X), self._at(Z)
        products = (x @ z.T).toarray()
        distances = np.maximum(_squares(x)[:, None] + _squares(z) - 2 * products, 0) * (X != Z.T)
        return _Tile(self.kernel, products, distances)

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        return self._tile(X, Z)._matrix(X, Z, dtype)

    def _linearised(self, X: Array) -> Linearised:
        return self._tile(X, X)._linearised(X)

    def _matvec(self, X: Array, Z: Array, v: Array) -> Array:
        if not isinstance(self.kernel, kernels.Linear):
            return super()._matvec(X, Z, v)
        products = (self._at(X) @ (self._at(Z).T @ v.T)).T
        return _from_products(self.kernel, products, products).astype(v.dtype, copy=False)

    def _diagonal(self, X: Array) -> Array:
        return _from_products(self.kernel, _squares(self._at(X)), np.zeros(len(X)))

    def _coordinates(self, X: Array) -> Array:
        shape = self.rows.shape[1], _PROJECTIONS
        return np.asarray(self._at(X) @ np.random.default_rng(0).standard_normal(shape))

    def _is_costly(self, features: int, vectors: int) -> bool:
        return not isinstance(self.kernel, kernels.Linear)


@dataclass(frozen=True, eq=False)
class _Tile(Kernel):
    """A kernel on one fixed pair of sets, whose sparse product serves for any parameters."""

    kernel: Kernel
    products: Array
    distances: Array
    _tunable = ("kernel",)

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        return _from_products(self.kernel, self.products, self.distances).astype(dtype, copy=False)


def kernel_for(model: Any, rows: Any) -> tuple[Kernel, str | None]:
    """As `settings.kernel_for`. A bandwidth starts from the typical length of a row."""
    if np.ndim(model.centers):
        raise ValueError("With wide sparse X the centres are chosen among its rows. Give a count.")
    kernel, search = settings.kernel_for(model, np.zeros((1, 1)))
    length = math.sqrt(rows.data @ rows.data / rows.shape[0]) or 1.0
    if isinstance(model.kernel, str) and isinstance(model.bandwidth, str):
        kernel = kernel.with_parameters({"bandwidth": length})
    if search == "kernel":
        kernel = 1.0 * kernel + kernels.Linear(length)
    return OnSparseRows.of(kernel, rows), search and "parameters"


def with_own_rows(f: KernelFunction, width: int) -> KernelFunction:
    """The same function, whose kernel holds only its centres."""
    kernel: Any = f.kernel
    [(points, coefficients)] = f.blocks
    own = OnSparseRows.of(kernel.kernel, kernel._widened(width)[points[:, 0].astype(int)])
    return KernelFunction(own, [Block(frozen(_numbers(len(points))), coefficients)])


def with_rows(f: KernelFunction, rows: Any) -> tuple[KernelFunction, Array]:
    """The same function, whose kernel also holds these rows, and the points that they are."""
    kernel: Any = f.kernel
    both = OnSparseRows.of(kernel.kernel, vstack([kernel._widened(rows.shape[1]), rows], "csr"))
    return KernelFunction(both, f.blocks), kernel.rows.shape[0] + _numbers(rows.shape[0])


def _numbers(count: int) -> Array:
    return np.arange(count, dtype=float)[:, None]


def _squares(rows: Any) -> Array:
    return np.asarray(rows.multiply(rows).sum(axis=1))


def _from_products(kernel: Any, products: Array, distances: Array) -> Array:
    """The kernel's values, given x·z and ‖x − z‖²."""
    if isinstance(kernel, Sum | Product):
        left, right = (_from_products(k, products, distances) for k in (kernel.left, kernel.right))
        return np.asarray(left + right if isinstance(kernel, Sum) else left * right)
    if isinstance(kernel, Scaled):
        return kernel.factor * _from_products(kernel.kernel, products, distances)
    if isinstance(bandwidth := getattr(kernel, "bandwidth", None), float):
        if isinstance(kernel, kernels.Linear):
            return products / bandwidth**2
        if isinstance(kernel, kernels.Polynomial):
            return np.asarray((kernel.offset + products / bandwidth**2) ** kernel.degree)
        if isinstance(kernel, kernels.Gaussian | kernels.Matern):
            profile, rate = kernel._profile()
            return values(profile, distances * (rate / bandwidth) ** 2, distances.dtype)
    raise ValueError(
        f"X is wide and sparse, and {type(kernel).__name__} would need it dense. Use the linear, "
        "polynomial, Gaussian or Matérn kernel with one bandwidth, or pass X.toarray()."
    )
