"""Denoising by groups of similar patches, after BM3D (Dabov, Foi, Katkovnik and Egiazarian, 2007).

Each 8 × 8 reference patch on a grid is stacked with the patches nearby that are most like it. The
group is shrunk in a 3-D transform, and every pixel becomes a weighted mean of its estimates.

Frames have the axes (channels, slices, rows, columns), of which the first two may be left out.
The work is cut into bands that do not depend on the number of threads, so neither does the result.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from invprob.compute import patch_arrays
from invprob.compute.arrays import Array
from invprob.compute.device import contiguous, on_device, to_device_of
from invprob.compute.loop_limits import SIDE, TAG
from invprob.compute.threads import parallel_stream, spans

_BAND = 16  # rows of reference patches in one task on the host
_DEVICE_BAND = 2**17  # reference patches in one task on a device
_LEAST_SIDE = 2 * SIDE  # smaller frames are mirrored up to this, to have enough patches
_OUTSIDE = 1e6  # no patch of a guide within ±1 matches this
_LEAST_SIGMA = 1e-7  # of the frames' range: the rounding error of float32


@dataclass(frozen=True)
class Matches:
    """`chosen[slice, row, column]` lists the rows of `offsets` that lead from that reference patch
    to the members of its group, nearest first. The references are `step` pixels apart."""

    chosen: Array
    offsets: Array
    step: int


def match_patches(frames: Array, size: int = 16, step: int = 4, radius: int = 10) -> Matches:
    """Groups of `size` patches (a power of 2, up to 32) whose luminance is alike.

    They are sought within `radius` pixels (5 to 30), and within half of that in the slices on
    either side.
    """
    guide = _four_axes(frames).mean(axis=0)
    guide = guide - guide.mean()
    guide = _padded((guide / (float(abs(guide).max()) or 1.0)).astype(np.float32), step)
    offsets = _offsets(radius, depth=min(len(guide) - 1, 1))
    reach = offsets.max(axis=0)
    rows, columns = ((n - SIDE) // step + 1 for n in guide.shape[1:])
    framed = np.zeros_like(guide, shape=tuple(guide.shape + 2 * reach))
    framed += _OUTSIDE
    framed[*(slice(r, r + n) for r, n in zip(reach, guide.shape, strict=True))] = guide
    chosen = np.empty_like(guide, np.int16, shape=(len(guide), rows, columns, size))

    def match(task: tuple[int, slice]) -> None:
        z, band = task
        block = framed[
            z : z + 2 * reach[0] + 1, band.start * step : (band.stop - 1) * step + SIDE + 2 * radius
        ]
        grid = band.stop - band.start, columns
        chosen[z, band] = _routines(guide).nearest(block, offsets + reach, grid, step, size)

    for _ in _each(match, chosen):
        pass
    return Matches(chosen, offsets, step)


def filter_patches(
    frames: Array, sigma: Any, matches: Matches, pilot: Array | None = None, threshold: float = 2.7
) -> Array:
    """The frames less their noise, by a hard threshold at `threshold`·σ, or by the Wiener filter
    for the spectra of `pilot`, an earlier estimate.

    `sigma` is one deviation, or one for each channel. For correlated noise it has the shape
    (channels, 8, 8), with one for each coefficient of a patch's DCT.
    """
    stack = _four_axes(frames)
    mean = stack.mean(axis=(1, 2, 3), keepdims=True)
    extent = float(stack.max() - stack.min())
    if not extent:
        return frames.copy()
    sigma = np.maximum(np.asarray(sigma, float) / extent, _LEAST_SIGMA)
    sigma = np.broadcast_to(
        sigma if sigma.ndim == 3 else sigma.reshape(-1, 1, 1), (len(stack), SIDE, SIDE)
    )
    to_opponent = _opponent_colours(np.sqrt((sigma**2).mean(axis=(1, 2))))
    variances = np.tensordot(to_opponent**2, sigma**2, 1).astype(np.float32)

    def planes(x: Array) -> Array:
        return _padded(
            _mixed(to_opponent / extent, _four_axes(x) - mean).astype(np.float32, copy=False),
            matches.step,
        )

    noisy, pilots = planes(stack), [None] * len(stack) if pilot is None else planes(pilot)
    for k, variance in enumerate(variances):
        noisy[k] = _filtered(noisy[k], pilots[k], variance, matches, threshold)
    clean = noisy[..., : stack.shape[2], : stack.shape[3]].astype(stack.dtype, copy=False)
    return (_mixed(np.linalg.inv(to_opponent) * extent, clean) + mean).reshape(frames.shape)


class PatchDenoiser:
    """The hard threshold as a function of (frames, sigma), for a loop whose frames change slowly.

    It matches them anew at every `period`-th call, with these options of `match_patches`.
    """

    def __init__(self, period: int = 4, **options: int) -> None:
        self._period, self._options, self._calls = period, options, 0

    def __call__(self, frames: Array, sigma: Any) -> Array:
        if self._calls % self._period == 0:
            self._matches = match_patches(frames, **self._options)
        self._calls += 1
        return filter_patches(frames, sigma, self._matches)


def _filtered(
    plane: Array, pilot: Array | None, variances: Array, matches: Matches, threshold: float
) -> Array:
    """One channel, with the axes (slices, rows, columns)."""
    step, (depth, radius, _), width = matches.step, matches.offsets.max(axis=0), plane.shape[2]

    def run(task: tuple[int, slice]) -> tuple[tuple[slice, slice], Array]:
        z, band = task
        front, top = max(z - depth, 0), max(band.start * step - radius, 0)
        window = slice(front, z + depth + 1), slice(top, (band.stop - 1) * step + SIDE + radius)
        block, chosen = contiguous(plane[window]), matches.chosen[z, band]
        shifts = np.add(matches.offsets, (z - front, -top, 0)) @ (block[0].size, width, 1)
        references = step * (
            np.arange(band.start, band.stop)[:, None] * width + np.arange(chosen.shape[1])
        )
        corners = to_device_of(shifts, block)[chosen.astype(np.intp)] + references[..., None]
        guide = None if pilot is None else contiguous(pilot[window])
        return window, _routines(plane).filter_groups(
            block, guide, corners.reshape(references.size, -1), variances, _TRANSFORMS, threshold
        )

    sums = np.zeros_like(plane, shape=(2, *plane.shape))
    for window, part in _each(run, matches.chosen):
        sums[:, *window] += part
    return sums[0] / sums[1]  # type: ignore[no-any-return]


def _each(task: Any, chosen: Array) -> Any:
    """The results of `task` on each (slice, band of reference rows), in order."""
    slices, rows, columns, _ = chosen.shape
    height = max(_DEVICE_BAND // columns, 1) if on_device(chosen) else _BAND
    bands = [(z, band) for z in range(slices) for band in spans(rows, height)]
    return (map if on_device(chosen) else parallel_stream)(task, bands)


def _routines(x: Array) -> ModuleType:
    if on_device(x):
        return patch_arrays
    from invprob.compute import patch_loops

    return patch_loops


def _four_axes(frames: Array) -> Array:
    return frames.reshape((1,) * (4 - frames.ndim) + frames.shape)


def _padded(x: Array, step: int) -> Array:
    """x mirrored at its far edges, so that the reference patches cover it."""
    sides = [max(n, _LEAST_SIDE) for n in x.shape[-2:]]
    extra = [side + (SIDE - side) % step - n for side, n in zip(sides, x.shape[-2:], strict=True)]
    return (
        np.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, n) for n in extra], "symmetric")
        if any(extra)
        else x
    )


def _offsets(radius: int, depth: int) -> Array:
    """The (slice, row, column) shifts that are searched. The shortest come first, and win ties."""
    z, y, x = shifts = np.mgrid[
        -depth : depth + 1, -radius : radius + 1, -radius : radius + 1
    ].reshape(3, -1)
    length = np.hypot(y, x) * (1 + abs(z))
    order = np.argsort(length + abs(z) / 2, kind="stable")
    return shifts.T[order[length[order] <= radius + 0.5]][: TAG + 1]  # type: ignore[no-any-return]


def _cosines(n: int) -> Array:
    """The orthonormal DCT-II matrix."""
    rows = np.cos(np.pi / n * np.outer(np.arange(n), np.arange(n) + 0.5))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)  # type: ignore[no-any-return]


def _opponent_colours(sigma: Array) -> Array:
    """A matrix that whitens noise of these deviations, and puts all of a grey scene into the first
    channel. For three equal ones its rows are R + G + B, R − B and R − 2G + B, scaled."""
    directions = _cosines(len(sigma))
    directions[0] /= sigma
    return np.linalg.qr(directions.T)[0].T / sigma  # type: ignore[no-any-return]


def _mixed(matrix: Array, channels: Array) -> Array:
    if len(matrix) == 1:
        return channels * float(matrix[0, 0])
    return np.tensordot(to_device_of(matrix.astype(channels.dtype), channels), channels, 1)


_DCT, _TAPER = _cosines(SIDE), np.kaiser(SIDE, 2.0)
_TRANSFORMS = np.array([_DCT, _DCT.T, _DCT.T, _DCT, np.outer(_TAPER, _TAPER)], np.float32)
