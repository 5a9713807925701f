"""What every kernel can do, and the kernels made of others."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from invprob.compute.arrays import Array, as_floating, dtype_of
from invprob.compute.blas import blas_map, blas_stream, serial_blas
from invprob.compute.boundary import without_gradient
from invprob.compute.device import as_array, on_device, to_device_of, to_host
from invprob.compute.memory import require_memory
from invprob.compute.threads import spans
from invprob.compute.tracking import KeepsTensors
from invprob.rkhs.points import TILE, Tile, as_given, as_pair, as_points, tiles

no_kernel_gradient = without_gradient("Write the kernel in PyTorch, and give its matrix as A.")

_STEP = 1e-5  # of a central difference in the logarithm of a parameter

Linearised = tuple[Array, Callable[[Array], Array]]
"""K, and the map from W to Σⱼ Wᵢⱼ·∂Kᵢⱼ/∂θₚ, of shape (p, i). A vector W stands for every row."""


class Kernel(KeepsTensors, ABC):
    """A symmetric positive semi-definite function k(x, z) of two points.

    Kernels can be added, multiplied, and scaled by positive numbers. A subclass writes `_matrix`,
    and `_matvec` or `_diagonal` if it knows a faster way than evaluating tiles. Those methods get
    checked float64 points of shape (n, d), and the same array twice when both sets are equal.
    If any argument is a tensor or a CuPy array, the work is done on its device.
    """

    __array_ufunc__ = None
    _tunable: ClassVar[tuple[str, ...]] = ()
    """The fields of a dataclass that hold positive parameters, or kernels."""

    @no_kernel_gradient
    def __call__(
        self, X: ArrayLike, Z: ArrayLike | None = None, *, dtype: DTypeLike | None = None
    ) -> Array:
        """The matrix k(xᵢ, zⱼ), by default with Z = X and in the precision of the points."""
        x, z, precision = as_pair(X, X if Z is None else Z)
        kind = np.dtype(precision if dtype is None else dtype)
        if on_device(x) or len(x) * len(z) <= TILE**2:
            return as_given(self._matrix(x, z, kind), X, Z)
        what = f"The {len(x):,} × {len(z):,} kernel matrix"
        require_memory(len(x) * len(z) * kind.itemsize, what, "Use kernel.matvec, or Nystrom.")
        if self._fills_in_place(x.shape[1]):
            return self._matrix(x, z, kind)
        out = np.empty((len(x), len(z)), kind)

        def fill(tile: Tile) -> None:
            out[tile.rows, tile.columns] = values = self._matrix(tile.X, tile.Z, kind)
            if tile.is_mirrored:
                out[tile.columns, tile.rows] = values.T

        blas_map(fill, tiles(x, z))
        return out

    @no_kernel_gradient
    def matvec(
        self, X: ArrayLike, Z: ArrayLike, v: ArrayLike, *, dtype: DTypeLike | None = None
    ) -> Array:
        """Σⱼ k(xᵢ, zⱼ)·v[..., j], of shape (..., len(X)), without storing the matrix.

        By default the precision is the highest among X, Z and v.
        """
        given = X, Z, v
        X, Z, precision = as_pair(*given)
        v = to_device_of(as_floating(v, "v"), X)
        if v.shape[-1:] != (len(Z),):
            raise ValueError(
                f"v has shape {v.shape} but Z has {len(Z)} points. The last axis of v runs over "
                "the points; several right-hand sides go on leading axes."
            )
        real = dtype_of(np.result_type(precision, v) if dtype is None else dtype, is_complex=False)
        if v.size == 0 or len(X) == 0:
            shape, kind = (*v.shape[:-1], len(X)), dtype_of(real, np.iscomplexobj(v))
            return as_given(np.zeros(shape, kind, like=v), *given)
        require_room_for_values(v.size // len(Z), X, v.dtype)
        parts = np.stack([v.real, v.imag]) if np.iscomplexobj(v) else v
        out = self._matvec(X, Z, parts.reshape(-1, len(Z)).astype(real, copy=False))
        out = out.reshape(*parts.shape[:-1], len(X))
        return as_given(out[0] + 1j * out[1] if np.iscomplexobj(v) else out, *given)

    @no_kernel_gradient
    def diagonal(self, X: ArrayLike) -> Array:
        """k(xᵢ, xᵢ) for every point."""
        x = as_points(to_host(X))
        values = self._diagonal(x.astype(float, copy=False)).astype(x.dtype, copy=False)
        return as_given(to_device_of(values, X), X)

    def on(self, columns: Iterable[int]) -> "Kernel":
        """This kernel on some of the features: k(x[columns], z[columns])."""
        return Columns(self, tuple(columns))

    @property
    def parameters(self) -> dict[str, Any]:
        """The bandwidths, factors and periods, each under the path of attributes that leads to it.

        >>> from invprob.rkhs.kernels import Gaussian, Periodic
        >>> k = 2 * Gaussian([1, 3]) + Periodic(7)
        >>> list(k.parameters)
        ['left.factor', 'left.kernel.bandwidth', 'right.period', 'right.bandwidth']
        >>> k.with_parameters({"right.period": 12}).right
        Periodic(period=12.0, bandwidth=1.0)
        """
        found: dict[str, Any] = {}
        for name in self._tunable:
            if isinstance(value := getattr(self, name), Kernel):
                found |= {f"{name}.{path}": x for path, x in value.parameters.items()}
            else:
                found[name] = value
        return found

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        """A copy in which these of the `parameters` are replaced."""
        if unknown := values.keys() - self.parameters.keys():
            raise ValueError(
                f"{self} has no parameter {min(unknown)!r}. Use one of {list(self.parameters)}."
            )
        changes = {name: x for name, x in values.items() if "." not in name}
        for name in {path.partition(".")[0] for path in values if "." in path}:
            start = f"{name}."
            inner = {p.removeprefix(start): x for p, x in values.items() if p.startswith(start)}
            changes[name] = getattr(self, name).with_parameters(inner)
        return replace(self, **changes) if changes else self  # type: ignore[type-var]

    @property
    def _theta(self) -> Array:
        """θ, the logarithms of the `parameters` in one vector."""
        return np.asarray(np.log(np.hstack([[], *self.parameters.values()])))

    def _with_theta(self, theta: Array) -> Self:
        numbers = iter(np.exp(theta).tolist())
        return self.with_parameters(
            {
                path: tuple(next(numbers) for _ in x) if isinstance(x, tuple) else next(numbers)
                for path, x in self.parameters.items()
            }
        )

    def _linearised(self, X: Array) -> Linearised:
        """K(X, X), which must not be overwritten, and its derivatives in θ. Here by differences."""
        theta = self._theta

        def matrix(step: Array) -> Array:
            return self._with_theta(theta + step)._matrix(X, X, X.dtype)

        slopes = [(matrix(h) - matrix(-h)) / (2 * _STEP) for h in _STEP * np.eye(len(theta))]
        stacked = np.reshape(slopes, (len(theta), len(X), len(X)))
        return self._matrix(X, X, X.dtype), lambda W: np.vecdot(W, stacked)

    @abstractmethod
    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        """A new array of shape (len(X), len(Z))."""

    def _matvec(self, X: Array, Z: Array, v: Array) -> Array:
        """v·K(X, Z)ᵀ for real v of shape (b, len(Z)), in the precision of v."""
        if len(X) * len(Z) <= TILE**2:
            return v @ self._matrix(X, Z, v.dtype).T

        def multiply(tile: Tile) -> list[tuple[slice, Array]]:
            K = self._matrix(tile.X, tile.Z, v.dtype)
            mirrored = [(tile.columns, v[:, tile.rows] @ K)] if tile.is_mirrored else []
            return [(tile.rows, v[:, tile.columns] @ K.T), *mirrored]

        out = np.zeros((len(v), len(X)), v.dtype, like=v)
        for rows, term in chain.from_iterable(blas_stream(multiply, tiles(X, Z), on=X)):
            out[:, rows] += term
        return out

    def _normal(self, X: Array, Z: Array, v: Array, weights: Array, mean: Array) -> Array:
        """(v·Kᵀ − mean)·diag(weights)·K with K = K(X, Z), for v of shape (b, len(Z)).

        Kernel values have v's precision. Two fast products beat tiles that serve for both.
        """
        if on_device(X) or not self._is_costly(X.shape[1], len(v)):
            values = self._matvec(X, Z, v) - to_device_of(mean[:, None].astype(v.dtype), v)
            heaviest = float(weights.max()) or 1.0  # in these units float32 does not overflow
            terms = self._matvec(Z, X, values * (weights / heaviest).astype(v.dtype))
            return as_array(heaviest * terms.astype(float))

        def multiply(rows: slice) -> Array:
            K = self._matrix(X[rows], Z, v.dtype)
            return np.asarray(((v @ K.T - mean[:, None]) * weights[rows]) @ K)

        return np.asarray(sum(blas_stream(multiply, spans(len(X), max(256, TILE**2 // len(Z))))))

    def _group_sums(self, X: Array, Z: Array, factors: Array) -> Array:
        """Σᵢ factors[g, i]·k(xᵢ, Z) over each group g of consecutive rows of X."""
        groups, out = X.reshape(*factors.shape, -1), np.empty((len(factors), 1, len(Z)), like=X)
        for some in spans(len(groups), max(1, TILE // 2 // factors.shape[1])):
            tile = self._matrix(groups[some].reshape(-1, X.shape[1]), Z, out.dtype)
            out[some] = factors[some, None] @ tile.reshape(-1, factors.shape[1], len(Z))
        return out[:, 0]

    def _diagonal(self, X: Array) -> Array:
        out = np.empty(len(X))
        for rows in spans(len(X), 64):
            out[rows] = self._matrix(X[rows], X[rows], out.dtype).diagonal()
        return out

    def _coordinates(self, X: Array) -> Array:
        """Where the points lie, such that close ones are those that the kernel couples most."""
        return X

    def _features(self, X: Array) -> Array | None:
        """F such that K(X, X) = FFᵀ, if it has no more columns than X."""
        return None

    def _is_costly(self, features: int, vectors: int) -> bool:
        """Whether `_matvec` is slower than reading the matrix from memory."""
        return True

    def _fills_in_place(self, features: int) -> bool:
        """Whether `_matrix` needs no temporaries, and is faster than copying its mirror image."""
        return False

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        if isinstance(other, Real):
            return Scaled(float(other), self)
        return NotImplemented

    __rmul__ = __mul__


def require_room_for_values(functions: int, X: Array, dtype: DTypeLike = float) -> None:
    """Raise MemoryError unless the values of so many functions at X fit, and a copy of them."""
    if not on_device(X):
        what = f"Evaluating {functions:,} functions at {len(X):,} points"
        n_bytes = 2 * functions * len(X) * np.dtype(dtype).itemsize
        require_memory(n_bytes, what, "Pass fewer points at a time.")


@serial_blas()
def probe(kernel: Kernel, points: Array) -> None:
    """Raise if a few of the points already show that this is no kernel for them."""
    K = kernel(to_host(points[:: len(points) // 48 + 1]), dtype=float)
    slack = 1e-5 * abs(K.trace())  # a user's function may compute in float32
    if abs(K - K.T).max() > slack or np.linalg.eigvalsh(K)[0] < -slack:
        raise not_positive_definite(kernel)


def not_positive_definite(kernel: Kernel) -> ValueError:
    return ValueError(
        f"The matrix of {kernel} is not symmetric positive semi-definite on these points, so the "
        "fit has no minimum. Use a similarity that is an inner product of features, not a distance."
    )


@dataclass(frozen=True)
class _Combination(Kernel):
    left: Kernel
    right: Kernel
    _tunable = "left", "right"

    def _coordinates(self, X: Array) -> Array:
        return np.hstack([self.left._coordinates(X), self.right._coordinates(X)])


@dataclass(frozen=True)
class Sum(_Combination):
    """left(x, z) + right(x, z)."""

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        out = self.left._matrix(X, Z, dtype)
        out += self.right._matrix(X, Z, dtype)
        return out

    def _matvec(self, X: Array, Z: Array, v: Array) -> Array:
        out: Array = self.left._matvec(X, Z, v) + self.right._matvec(X, Z, v)
        return out

    def _diagonal(self, X: Array) -> Array:
        out: Array = self.left._diagonal(X) + self.right._diagonal(X)
        return out

    def _group_sums(self, X: Array, Z: Array, factors: Array) -> Array:
        out = self.left._group_sums(X, Z, factors)
        out += self.right._group_sums(X, Z, factors)
        return out

    def _is_costly(self, features: int, vectors: int) -> bool:
        return any(term._is_costly(features, vectors) for term in (self.left, self.right))

    def _linearised(self, X: Array) -> Linearised:
        (K, of_left), (L, of_right) = self.left._linearised(X), self.right._linearised(X)
        return K + L, lambda W: np.vstack([of_left(W), of_right(W)])


@dataclass(frozen=True)
class Product(_Combination):
    """left(x, z)·right(x, z)."""

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        out = self.left._matrix(X, Z, dtype)
        out *= self.right._matrix(X, Z, dtype)
        return out

    def _diagonal(self, X: Array) -> Array:
        out: Array = self.left._diagonal(X) * self.right._diagonal(X)
        return out

    def _linearised(self, X: Array) -> Linearised:
        (K, of_left), (L, of_right) = self.left._linearised(X), self.right._linearised(X)
        return K * L, lambda W: np.vstack([of_left(W * L), of_right(W * K)])


@dataclass(frozen=True)
class Scaled(Kernel):
    """factor·kernel(x, z)."""

    factor: float
    kernel: Kernel
    _tunable = "factor", "kernel"

    def __post_init__(self) -> None:
        if not 0 < self.factor < math.inf:
            raise ValueError(
                f"{self.factor} times a kernel is not a kernel. Use a positive, finite factor."
            )

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        out = self.kernel._matrix(X, Z, dtype)
        out *= self.factor
        return out

    def _matvec(self, X: Array, Z: Array, v: Array) -> Array:
        return self.factor * self.kernel._matvec(X, Z, v)

    def _normal(self, X: Array, Z: Array, v: Array, weights: Array, mean: Array) -> Array:
        return self.factor**2 * self.kernel._normal(X, Z, v, weights, mean / self.factor)

    def _group_sums(self, X: Array, Z: Array, factors: Array) -> Array:
        return self.kernel._group_sums(X, Z, self.factor * factors)

    def _diagonal(self, X: Array) -> Array:
        return self.factor * self.kernel._diagonal(X)

    def _coordinates(self, X: Array) -> Array:
        return self.kernel._coordinates(X)

    def _is_costly(self, features: int, vectors: int) -> bool:
        return self.kernel._is_costly(features, vectors)

    def _fills_in_place(self, features: int) -> bool:
        return self.kernel._fills_in_place(features)

    def _linearised(self, X: Array) -> Linearised:
        K, sums = self.kernel._linearised(X)
        return self.factor * K, lambda W: self.factor * np.vstack([np.vecdot(W, K), sums(W)])


class Mapped(Kernel):
    """kernel(t(x), t(z)) for a map t of the points, with all of that kernel's fast products."""

    kernel: Kernel
    _tunable: ClassVar[tuple[str, ...]] = ("kernel",)

    @abstractmethod
    def transform(self, X: Array) -> Array:
        """t(x) for each row, in float64."""

    def _both(self, X: Array, Z: Array) -> tuple[Array, Array]:
        x = self.transform(X)
        return x, x if Z is X else self.transform(Z)

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        return self.kernel._matrix(*self._both(X, Z), dtype)

    def _matvec(self, X: Array, Z: Array, v: Array) -> Array:
        return self.kernel._matvec(*self._both(X, Z), v)

    def _group_sums(self, X: Array, Z: Array, factors: Array) -> Array:
        return self.kernel._group_sums(*self._both(X, Z), factors)

    def _normal(self, X: Array, Z: Array, v: Array, weights: Array, mean: Array) -> Array:
        return self.kernel._normal(*self._both(X, Z), v, weights, mean)

    def _diagonal(self, X: Array) -> Array:
        return self.kernel._diagonal(self.transform(X))

    def _coordinates(self, X: Array) -> Array:
        return self.kernel._coordinates(self.transform(X))

    def _features(self, X: Array) -> Array | None:
        return self.kernel._features(self.transform(X))

    def _is_costly(self, features: int, vectors: int) -> bool:
        return self.kernel._is_costly(features, vectors)

    def _fills_in_place(self, features: int) -> bool:
        return self.kernel._fills_in_place(features)

    def _linearised(self, X: Array) -> Linearised:
        return self.kernel._linearised(self.transform(X))


@dataclass(frozen=True)
class Columns(Mapped):
    """kernel(x[columns], z[columns])."""

    kernel: Kernel
    columns: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", tuple(np.array(self.columns).tolist()))
        if not self.columns or not all(type(k) is int and k >= 0 for k in self.columns):
            raise ValueError(
                f"columns is {list(self.columns)}. Give the positions of one or more features, "
                "counted from 0."
            )

    def transform(self, X: Array) -> Array:
        if max(self.columns) >= X.shape[1]:
            raise ValueError(
                f"The kernel reads column {max(self.columns)}, but the points have {X.shape[1]} "
                "features. Columns are counted from 0."
            )
        return np.take(X, np.array(self.columns), axis=1).astype(float, copy=False)

    def _is_costly(self, features: int, vectors: int) -> bool:
        return self.kernel._is_costly(len(self.columns), vectors)
