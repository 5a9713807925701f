"""Hilbert spaces: what a vector is, and how two are compared."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from invprob.compute.arrays import (
    Array,
    Shape,
    as_floating,
    dtype_of,
    flatten,
    floating,
    in_precision,
    real_dot,
    require_finite,
)
from invprob.compute.constant import Constant
from invprob.compute.device import as_array, to_host
from invprob.compute.tracking import KeepsTensors

# An array, or anything else with +, − and multiplication by a number. It may hold a batch.
# As in typeshed, "| Any" checks each use against the usual type, and admits the others.
Vector: TypeAlias = Array | Any
OperatorSpace: TypeAlias = "ArraySpace | Any"
ShapeLike: TypeAlias = int | Sequence[int]
SpaceLike: TypeAlias = "Space[Any] | ShapeLike"
V = TypeVar("V")


class Space(KeepsTensors, ABC, Generic[V]):
    """A Hilbert space of V. Every method takes batches, and scalars come with the batch's shape."""

    @abstractmethod
    def element(self, x: Any, name: str) -> V:
        """x as a vector of this space, or an error about the argument called `name`."""

    @abstractmethod
    def inner(self, x: V, y: V) -> Array:
        """⟨x, y⟩ in double precision, conjugate-linear in x."""

    @abstractmethod
    def scale(self, factors: Array, x: V) -> V:
        """A new vector: each member of the batch x times its own factor, in x's precision."""

    def rescale(self, factors: Array, x: V) -> V:
        """As `scale`, but x may be overwritten."""
        return self.scale(factors, x)

    def dot(self, x: V, y: V) -> Array:
        """Re ⟨x, y⟩, the inner product that the solvers use."""
        return np.real(self.inner(x, y))

    def norm(self, x: V) -> Array:
        """√⟨x, x⟩."""
        return np.sqrt(np.maximum(self.dot(x, x), 0))

    def weigh(self, x: V) -> V:
        """W·x, where ⟨x, y⟩ is the unweighted inner product of x with W·y."""
        return x

    def unweigh(self, x: V) -> V:
        """The inverse of `weigh`."""
        return x

    def unweighted(self) -> "Space[V]":
        """The same vectors under the unweighted inner product."""
        return self

    def matches(self, other: "Space[Any]") -> bool:
        """Whether the two spaces hold the same vectors, whatever their weights and precision."""
        return self == other


class ArraySpace(Space[Array]):
    """Arrays of one shape with ⟨x, y⟩ = Σ wᵢ·conj(xᵢ)·yᵢ.

    `dtype` says whether an operator's numbers are real or complex and how precise they are.
    `weights` is a number or an array that broadcasts to `shape`.

    >>> float(ArraySpace(4, weights=1 / 4).norm(np.full(4, 3.0)))
    3.0
    """

    def __init__(
        self, shape: ShapeLike, dtype: DTypeLike = float, weights: ArrayLike | None = None
    ) -> None:
        self.shape = as_shape(shape)
        self.dtype = floating(dtype)
        self.weights = None if weights is None else as_weights(to_host(weights), self.shape)
        self._weights = Constant(self.weights)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def element(self, x: Any, name: str) -> Array:
        array = as_floating(x, name)
        if array.shape[-self.ndim :] != self.shape:
            hint = "Batch axes go first, and nothing is flattened."
            if array.size == self.size:
                hint = f"Reshape it to {self.shape}."
            elif array.shape[: self.ndim] == self.shape:
                hint = "Batch axes go first: move them there, with .T for columns of a matrix."
            raise ValueError(
                f"{name} has shape {array.shape}, but the operator needs {self.shape}. {hint}"
            )
        return array

    def unflattened(self, x: Any, name: str, batch: Shape = ()) -> Array:
        """As `element`, but it may also be flat, as PyLops and SciPy keep it."""
        x = as_floating(x, name)
        if x.shape in ((self.size,), (*batch, self.size)) and x.shape[-self.ndim :] != self.shape:
            x = x.reshape(x.shape[:-1] + self.shape)
        return self.element(x, name)

    def batch_shape(self, x: Array) -> Shape:
        return x.shape[: x.ndim - self.ndim]

    def inner(self, x: Array, y: Array) -> Array:
        x, y = (in_precision(as_array(z) * 1.0, float) for z in (x, y))
        products = np.vecdot(flatten(x, self.ndim), flatten(self.weigh(y), self.ndim))
        return to_host(products)  # type: ignore[no-any-return]

    def dot(self, x: Array, y: Array) -> Array:
        return real_dot(as_array(x), self.weigh(as_array(y)), self.ndim)

    def scale(self, factors: Array | float, x: Array) -> Array:
        if isinstance(factors, float):
            return as_array(x * float(factors))
        factors = in_precision(as_array(factors), x.dtype)
        return as_array(
            x * factors.reshape(factors.shape + (1,) * self.ndim) if factors.ndim else x * factors
        )

    def rescale(self, factors: Array, x: Array) -> Array:
        if factors.ndim or factors.dtype.kind == "c":
            return self.scale(factors, x)
        x *= float(factors)
        return x

    def weigh(self, x: Array) -> Array:
        return (
            x
            if self.weights is None
            else x * self._weights.near(x, np.finfo(floating(x.dtype)).dtype)
        )

    def unweigh(self, x: Array) -> Array:
        if self.weights is None:
            return x
        weights = self._weights.like(x)
        return as_array(x / np.where(weights > 0, weights, np.inf))

    def unweighted(self) -> "ArraySpace":
        return ArraySpace(self.shape, self.dtype)

    def with_dtype(self, precision: DTypeLike, is_complex: bool) -> "ArraySpace":
        return ArraySpace(self.shape, dtype_of(precision, is_complex), self.weights)

    def matches(self, other: Space[Any]) -> bool:
        return isinstance(other, ArraySpace) and self.shape == other.shape

    def random(self, rng: np.random.Generator, batch: Shape = ()) -> Array:
        """Standard normal entries, with independent real and imaginary parts."""
        x = rng.standard_normal(batch + self.shape)
        return (x + 1j * rng.standard_normal(x.shape) if self.is_complex else x).astype(self.dtype)

    def __repr__(self) -> str:
        return f"{'weighted ' if self.weights is not None else ''}{self.dtype}{list(self.shape)}"


def as_space(space: SpaceLike) -> Space[Any]:
    """A shape stands for the real arrays of that shape."""
    return space if isinstance(space, Space) else ArraySpace(space)


def as_shape(shape: ShapeLike) -> Shape:
    try:
        lengths = tuple(operator.index(n) for n in np.atleast_1d(np.asarray(shape)))
    except TypeError:
        raise TypeError(
            f"A shape is a tuple of integers such as (64, 64), not {shape!r}."
        ) from None
    if not lengths or min(lengths) < 1:
        raise ValueError(
            f"Shape {lengths} has no entries. An operator needs at least one unknown and one datum."
        )
    return lengths


def as_weights(weights: ArrayLike, shape: Shape) -> Array:
    """Checked float64 weights that broadcast to `shape`; a single number if they are all equal."""
    array = require_finite(as_floating(weights, "weights"), "weights")
    if array.dtype.kind == "c" or np.any(array < 0) or not np.any(array):
        raise ValueError(
            "weights must be real, non-negative and not all zero. "
            "Give weight 0 only to the entries that are to be ignored."
        )
    try:
        np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"weights has shape {array.shape}, which does not broadcast to {shape}. "
            "Give one weight per datum; a batch shares them."
        ) from None
    first = array[(0,) * array.ndim]
    return np.array(first, float) if np.all(array == first) else array.astype(float)
