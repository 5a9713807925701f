"""The work of `patches` on one block of an image, in plain array code for any device."""

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import to_device_of
from invprob.compute.loop_limits import SIDE, TAG
from invprob.compute.threads import spans

_BATCH = 2**24  # the numbers in a temporary array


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
        rows = sum(squares[..., x : x + width - SIDE + 1 : step] for x in range(SIDE))
        distances = sum(rows[:, y : y + height - SIDE + 1 : step] for y in range(SIDE))
        keys = np.moveaxis(distances.view(np.int32), 0, -1) & ~TAG | tags[batch]
        kept = [np.sort(np.concatenate([*kept, keys], axis=-1), axis=-1)[..., :size]]
    return kept[0] & TAG


def filter_groups(
    block: Array,
    pilot: Array | None,
    corners: Array,
    variances: Array,
    transforms: Array,
    threshold: float,
) -> Array:
    """The weighted sum of the filtered patches at each pixel, and the sum of their weights.

    A row of `corners` holds the flat indices of one group's patches. `transforms` holds the left
    and right factors of a patch's transform, those of its inverse, and the window.
    """
    size = corners.shape[1]
    within = (np.arange(SIDE)[:, None] * block.shape[-1] + np.arange(SIDE)).ravel()
    forward, inverse = (np.kron(transforms[k].T, transforms[k + 1]) for k in (0, 2))
    haar, forward, inverse, window, variance, within = (
        to_device_of(x, block)
        for x in (_haar(size), forward, inverse, transforms[4].ravel(), variances.ravel(), within)
    )
    sums = np.zeros_like(block, shape=(2, block.size))
    for batch in spans(len(corners), _BATCH // (size * SIDE**2)):
        pixels = corners[batch, :, None] + within
        spectra = haar @ (block.ravel()[pixels] @ forward)
        if pilot is None:
            gains = (spectra**2 > threshold**2 * variance).astype(np.float32)
        else:
            power = (haar @ (pilot.ravel()[pixels] @ forward)) ** 2
            gains = power / (power + variance)
        gains[:, 0, 0] = 1
        weights = window / (gains**2 * variance).sum(axis=(1, 2), keepdims=True)
        patches = haar.T @ (gains * spectra) @ inverse
        for k, terms in enumerate((weights * patches, np.broadcast_to(weights, pixels.shape))):
            added = np.bincount(pixels.ravel(), terms.ravel())
            sums[k, : len(added)] += added.astype(np.float32)
    return sums.reshape(2, *block.shape)


def _haar(size: int) -> Array:
    """The orthonormal Haar matrix, with the mean in its first row."""
    if size == 1:
        return np.ones((1, 1), np.float32)
    rows = np.kron(_haar(size // 2), [1, 1]), np.kron(np.eye(size // 2), [1, -1])
    return (np.vstack(rows) / np.sqrt(2)).astype(np.float32)
