"""Hot and dead pixels and bad rows: detail that is too sharp to have come through the psf."""

from collections.abc import Callable

import numpy as np

from invprob.compute.arrays import Array

Variance = Callable[[Array], Array]

_SIGMAS = 4.5  # beyond nearly all its neighbours, which noise reaches in under one pixel in 10⁷
_SAFETY = 2.0  # times as sharp as the psf, since that is never exact
_ROW_SAFETY = (
    5.0  # more, since a row has only four neighbours, whose range is often small by chance
)
_FAINT = 0.05  # of the psf's peak: its shape is not known below this
_SEGMENT = 12  # pixels of a row that are judged together
_CHUNK = 2**16  # candidates at a time


def bad_pixels(frame: Array, psf: Array, variance: Variance) -> Array:
    """A mask, for a frame that is NaN where it was not observed."""
    bad = _spikes(frame, psf, variance, frame.ndim, _SAFETY)
    for along in range(frame.ndim)[-2:] if frame.ndim > 1 else ():
        if frame.shape[along] >= _SEGMENT:
            rows = _bad_rows(np.moveaxis(frame, along, -1), psf.sum(along), variance)
            bad |= np.moveaxis(rows, -1, along)
    return bad


def _bad_rows(frame: Array, psf: Array, variance: Variance) -> Array:
    """Segments of rows whose means are spikes across the rows, as most of their pixels are."""
    n = frame.shape[-1]
    starts = np.linspace(0, n, n // _SEGMENT, endpoint=False).astype(int)
    lengths = np.diff(starts, append=n)
    means = np.add.reduceat(frame, starts, axis=-1) / lengths.astype(frame.dtype)
    # With the noise of a pixel, and not of a mean: fainter stripes do less harm than gaps.
    bad = _spikes(means, psf[..., None], lambda x: variance(x) / 4, means.ndim - 1, _ROW_SAFETY)
    # At the frame's edge a slope cannot be told from a spike.
    bad[..., [0, -1], :] = False
    *planes, rows, segments = (index[:, None] for index in np.nonzero(bad))
    pixels = starts[segments] + np.arange(_SEGMENT)
    before, own, after = (frame[*planes, rows + step, pixels] for step in (-1, 0, 1))
    excess = own - (before + after) / 2
    bad[bad] = abs(np.median(excess, axis=1)) > abs(excess.mean(axis=1)) / 2
    # Detail hides parts of a bad row.
    bad |= bad.sum(axis=-1, keepdims=True) > max(len(starts) / 4, 2)
    return np.repeat(bad, lengths, axis=-1)


def _spikes(frame: Array, psf: Array, variance: Variance, ndim: int, safety: float) -> Array:
    """Pixels that lie beyond their neighbours along the first `ndim` axes, by more than noise and
    a multiple of those neighbours' own range. The psf's sharpest pixel sets the multiple."""
    bad = np.zeros(frame.shape, bool)
    axes = [axis for axis in range(ndim) if frame.shape[axis] >= 5]
    if not axes:
        return bad
    offsets = _neighbourhood(frame.ndim, axes)
    padded = np.pad(psf, 2)
    bright = np.nonzero(padded > _FAINT * psf.max())
    lowest, highest = _extremes(padded, bright, offsets)
    if np.any(highest <= lowest):
        return bad
    sharpness = safety * np.max((padded[bright] - highest) / (highest - lowest)).clip(0.4)

    candidates = _candidates(frame, axes, variance)
    for start in range(0, len(candidates), _CHUNK):
        where = np.unravel_index(candidates[start : start + _CHUNK], frame.shape)
        value, (lowest, highest) = frame[where], _extremes(frame, where, offsets)
        nearest = np.clip(value, lowest, highest)
        sigma = np.sqrt(variance((value + nearest) / 2))
        structure = np.maximum(highest - lowest - 2 * np.sqrt(variance(highest)), 0)
        # Under a narrow psf, noise hides the neighbours of a star that is itself far above it.
        hidden = max(_SIGMAS, 2 * sharpness) * sigma
        bad[where] = abs(value - nearest) > hidden + sharpness * structure
    return bad


def _candidates(frame: Array, axes: list[int], variance: Variance) -> Array:
    """The flat indices of pixels that differ by more than noise from a neighbour on every axis."""
    limit = _SIGMAS * np.sqrt(variance(frame) / 2)
    possible = np.ones(frame.shape, bool)
    for axis in axes:
        values, limits = np.moveaxis(frame, axis, 0), np.moveaxis(limit, axis, 0)
        steps, differs = abs(values[1:] - values[:-1]), np.zeros_like(values, bool)
        differs[1:] = steps > limits[1:]
        differs[:-1] |= steps > limits[:-1]
        possible &= np.moveaxis(differs, 0, axis)
    return np.flatnonzero(possible)


def _neighbourhood(ndim: int, axes: list[int]) -> Array:
    """Offsets, one in each column: two pixels each way, or one in a volume."""
    reach = 2 if len(axes) < 3 else 1
    steps = [range(-reach, reach + 1) if axis in axes else [0] for axis in range(ndim)]
    offsets = np.reshape(np.meshgrid(*steps), (ndim, -1))
    return offsets[:, offsets.any(axis=0)]


def _extremes(frame: Array, where: tuple[Array, ...], offsets: Array) -> tuple[Array, Array]:
    """Of each pixel's neighbours. Where those are many, one at each end may be bad itself."""
    indices = []
    for index, steps, n in zip(where, offsets, frame.shape, strict=True):
        moved = index[:, None] + steps
        indices.append(np.where((moved < 0) | (moved >= n), index[:, None] - steps, moved))
    neighbours = np.sort(frame[tuple(indices)], axis=1)
    seen = np.count_nonzero(neighbours == neighbours, axis=1)
    skipped, rows = (seen > 8) * 1, np.arange(len(seen))
    # Beside a gap, a star's brightest neighbours may be the missing ones.
    lowest = np.where(4 * seen >= 3 * offsets.shape[1], neighbours[rows, skipped], np.nan)
    return lowest, neighbours[rows, seen - 1 - skipped]
