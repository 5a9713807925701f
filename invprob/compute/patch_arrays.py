"""The work of `patches` on one block of an image, in plain array code for any device."""

from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import to_device_of
from invprob.compute.loop_limits import LEAST_RIDGE, SIDE, TAG
from invprob.compute.threads import spans

_BATCH = 2**24  # the numbers in a temporary array


class Shrinkage(NamedTuple):
    """How a group is filtered. The arrays are 8 × 8, in float32."""

    transforms: Array
    """The orthonormal T that takes a patch P to TPTᵀ, its transpose, and the window."""
    variances: Array
    """Of the noise in each coefficient."""
    threshold: float
    """In deviations, if there is no pilot."""
    ridge: float
    """Of the regression of each patch on the others, or 0 for no regression."""
    shares: Array
    """The regression's share of each coefficient. The Wiener filter has the rest."""


def nearest(block: Array, offsets: Array, grid: tuple[int, int], step: int, size: int) -> Array:
    """For each reference patch, the numbers of the `size` offsets with the nearest patches.

    The references are a `grid` with this `step`, which starts at `offsets[0]` in the block.
    """
    height, width = ((count - 1) * step + SIDE for count in grid)
    views = [block[z, y : y + height, x : x + width] for z, y, x in offsets.tolist()]
    tags = to_device_of(np.arange(len(offsets), dtype=np.int32), block)
    kept: list[Array] = []
    for batch in spans(len(views), max(_BATCH // views[0].size, 1)):
        squares = (np.stack(views[batch]) - views[0]) ** 2
        rows: Any = sum(squares[..., x : x + width - SIDE + 1 : step] for x in range(SIDE))
        distances: Any = sum(rows[:, y : y + height - SIDE + 1 : step] for y in range(SIDE))
        keys = np.moveaxis(distances.view(np.int32), 0, -1) & ~TAG | tags[batch]
        kept = [np.sort(np.concatenate([*kept, keys], axis=-1), axis=-1)[..., :size]]
    return kept[0] & TAG


def filter_groups(block: Array, pilot: Array | None, corners: Array, shrinkage: Shrinkage) -> Array:
    """The weighted sum of the filtered patches at each pixel, and the sum of their weights.

    A row of `corners` holds the flat indices of one group's patches. Its weight is the window over
    the variance of the noise that its filter passes.
    """
    size, (basis, _, window) = corners.shape[1], shrinkage.transforms
    within = np.arange(SIDE)[:, None] * block.shape[-1] + np.arange(SIDE)
    across, along = (to_device_of(x, block) for x in (haar(size), np.kron(basis, basis)))
    window, variance, share, within = (
        to_device_of(x.ravel(), block)
        for x in (window, shrinkage.variances, shrinkage.shares, within)
    )
    sums = np.zeros_like(block, shape=(2, block.size))
    for batch in spans(len(corners), _BATCH // (size * SIDE**2)):
        pixels = corners[batch, :, None] + within
        spectra = across @ (block.ravel()[pixels] @ along.T)
        if pilot is None:
            gains = (spectra**2 > shrinkage.threshold**2 * variance).astype(np.float32)
        else:
            signal = across @ (pilot.ravel()[pixels] @ along.T)
            gains = signal**2 / (signal**2 + variance)
        gains[:, 0, 0] = 1
        filtered, passed = gains * spectra, gains**2
        if shrinkage.ridge:
            theta = _regression(signal[:, 1:], shrinkage.ridge)
            filtered[:, 1:] += share * (theta @ spectra[:, 1:] - filtered[:, 1:])
            passed[:, 1:] += share * ((theta**2).sum(axis=2, keepdims=True) - passed[:, 1:])
        weights = window / (passed * variance).sum(axis=(1, 2), keepdims=True)
        patches = across.T @ filtered @ along
        for k, terms in enumerate((weights * patches, np.broadcast_to(weights, pixels.shape))):
            added = np.bincount(pixels.ravel(), terms.ravel())
            sums[k, : len(added)] += added.astype(np.float32)
    return sums.reshape(2, *block.shape)


def _regression(signal: Array, ridge: float) -> Array:
    """For each group X, the Θ that minimises ‖ΘX − X‖² + ridge·‖Θ‖²."""
    identity = to_device_of(np.eye(signal.shape[1], dtype=np.float32), signal)
    trace = (signal**2).sum(axis=(1, 2), keepdims=True)
    gram = signal @ signal.swapaxes(1, 2) + np.maximum(ridge, LEAST_RIDGE * trace) * identity
    theta: Array = identity - ridge * np.linalg.inv(gram)
    return theta


def haar(size: int) -> Array:
    """The orthonormal Haar matrix, with the mean in its first row."""
    if size == 1:
        return np.ones((1, 1), np.float32)
    rows = np.kron(haar(size // 2), [1, 1]), np.kron(np.eye(size // 2), [1, -1])
    return np.asarray(np.vstack(rows) / np.sqrt(2), np.float32)


def cosines(size: int) -> Array:
    """The orthonormal DCT-II matrix."""
    rows = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)  # type: ignore[no-any-return]
