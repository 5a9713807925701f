"""What counts as a set of points."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, as_floating, require_finite
from invprob.compute.device import native, on_device
from invprob.compute.device_array import is_native
from invprob.compute.threads import spans

_BLOCK_ENTRIES = 2**19
_DEVICE_FACTOR = 128


def as_points(X: ArrayLike, name: str = "X") -> Array:
    """X as finite floats of shape (n, d), copied only if need be. 1-D is n points on a line."""
    points = as_floating(X, name)
    if points.dtype.kind == "c":
        raise TypeError(f"{name} is complex. Pass its real and imaginary parts as two features.")
    if points.ndim < 2:
        points = points.reshape(-1, 1)
    if points.ndim > 2 or points.shape[1] == 0:
        raise ValueError(
            f"{name} has shape {points.shape}. Pass one row for each point, with at least one "
            f"feature: {name}.reshape(len({name}), -1) flattens images."
        )
    return require_finite(points, name, "Drop or impute the missing features.")


def frozen_points(X: ArrayLike) -> Array:
    """A read-only copy of the points, so that what is built on them outlives changes to X."""
    return frozen(as_points(X).copy())


def frozen(x: Array) -> Array:
    """x itself, made read-only where arrays can be."""
    if not on_device(x):
        x.flags.writeable = False
    return x


def as_given(result: Array, *arguments: Any) -> Array:
    """The result as a tensor or a CuPy array, if an argument was one."""
    return native(result) if on_device(result) and any(map(is_native, arguments)) else result


def block_size(size: int, x: Array) -> int:
    """A size that suits the cache, or the larger one that it takes to keep x's device busy."""
    return size * _DEVICE_FACTOR if on_device(x) else size


def same_points(X: Array, Z: Array) -> bool:
    return X is Z or (np.array_equal(X[:1], Z[:1]) and np.array_equal(X, Z))


def row_blocks(X: Array) -> list[slice]:
    """Blocks of rows that are small enough to copy, whatever the size of X."""
    return spans(len(X), max(256, block_size(_BLOCK_ENTRIES, X) // max(1, X.shape[1])))
