"""Denoising by groups of similar patches, after BM3D (Dabov, Foi, Katkovnik and Egiazarian, 2007).

Each 8 × 8 reference patch on a grid is stacked with the patches nearby that are most like it. The
group is shrunk in a 3-D transform, and every pixel becomes a weighted mean of its estimates.

Frames have the axes (channels, slices, rows, columns), of which the first two may be left out.
The work is cut into bands that do not depend on the number of threads, so neither does the result.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from invprob.compute import patch_arrays
from invprob.compute.arrays import Array
from invprob.compute.device import contiguous, on_device, to_device_of
from invprob.compute.loop_limits import SIDE, TAG
from invprob.compute.patch_arrays import Shrinkage, cosines, haar
from invprob.compute.threads import parallel_stream, spans

_BAND = 16  # rows of reference patches in one task on the host
_DEVICE_BAND = 2**17  # reference patches in one task on a device
_DEPTH = 2  # slices on either side in which patches are sought
_LEAST_SIDE = 2 * SIDE  # smaller frames are mirrored up to this, to have enough patches
_OUTSIDE = 1e6  # no patch of a guide within ±1 matches this
_LEAST_SIGMA = 1e-12  # of the frames' range, so that float32 holds the squares of their ratio
_SAMPLE = 1000  # pixels, for a median
_RIDGE = 1.6  # times the noise in a patch; more than 1, since the pilot has kept some of that noise
_BASES = {"dct": cosines(SIDE), "haar": haar(SIDE)}
_WINDOW = np.outer(*[np.kaiser(SIDE, 2.5)] * 2)


@dataclass(frozen=True)
class Matches:
    """`chosen[slice, row, column]` lists the rows of `offsets` that lead from that reference patch
    to the members of its group, nearest first. The references are `step` pixels apart, and the
    first starts `shift` pixels outside the frame."""

    chosen: Array
    offsets: Array
    step: int
    shift: int


def match_patches(
    frames: Array, size: int = 16, step: int = 4, radius: int = 10, shift: int = 0
) -> Matches:
    """Groups of `size` patches (a power of 2, up to 32) whose luminance is alike.

    They are sought within `radius` pixels (7 to 28), and within less in the slices nearby.
    """
    guide = _four_axes(frames).mean(axis=0)
    guide = guide - _typical(guide[None])[0]
    guide = _padded((guide / (float(abs(guide).max()) or 1.0)).astype(np.float32), step, shift)
    offsets = _offsets(radius, depth=min(len(guide) - 1, _DEPTH))
    reach = offsets.max(axis=0)
    rows, columns = ((n - SIDE) // step + 1 for n in guide.shape[1:])
    framed = np.zeros_like(guide, shape=tuple(guide.shape + 2 * reach)) + _OUTSIDE
    framed[*(slice(r, r + n) for r, n in zip(reach, guide.shape, strict=True))] = guide
    chosen = np.empty_like(guide, np.int16, shape=(len(guide), rows, columns, size))

    def match(z: int, band: slice) -> Array:
        top, bottom = band.start * step, (band.stop - 1) * step + SIDE + 2 * radius
        block, grid = (
            framed[z : z + 2 * reach[0] + 1, top:bottom],
            (band.stop - band.start, columns),
        )
        return _routines(guide).nearest(block, offsets + reach, grid, step, size)  # type: ignore[no-any-return]

    for where, nearest in _by_bands(match, chosen):
        chosen[where] = nearest
    return Matches(chosen, offsets, step, shift)


def filter_patches(
    frames: Array,
    sigma: Any,
    matches: Matches,
    pilot: Array | None = None,
    threshold: float = 2.7,
    basis: str = "dct",
    regression: float = 0.0,
) -> Array:
    """The frames less their noise.

    Args:
        frames: Their channels are filtered in opponent colours.
        sigma: One deviation, or one for each channel. For correlated noise it has the shape
            (channels, 8, 8), with one for each coefficient of a patch's DCT.
        matches: From these frames, or from any of the same size.
        pilot: An earlier estimate, whose spectra give a Wiener filter.
        threshold: Without a pilot, coefficients under this many deviations are dropped.
        basis: The transform of a patch, "dct" or "haar".
        regression: The share of a second estimate, in which each patch is the combination of its
            group that would best restore the pilot (NL-Ridge: Herbreteau and Kervrann, 2022).
    """
    stack = _four_axes(frames)
    level, extent = _typical(stack), float(stack.max() - stack.min())
    if not extent:
        return frames.copy()
    sigma = np.maximum(np.asarray(sigma, float) / extent, _LEAST_SIGMA)
    sigma = sigma if sigma.ndim == 3 else sigma.reshape(-1, 1, 1)
    variances = np.broadcast_to(sigma**2, (len(stack), SIDE, SIDE))
    to_opponent = _opponent_colours(np.sqrt(variances.mean(axis=(1, 2))))

    def planes(x: Array) -> Array:
        mixed = mix_channels(to_opponent / extent, _four_axes(x) - level)
        return _padded(mixed.astype(np.float32, copy=False), matches.step, matches.shift)

    result, pilots = planes(stack), [None] * len(stack) if pilot is None else planes(pilot)
    for k, variance in enumerate(np.tensordot(to_opponent**2, variances, 1)):
        shrinkage = _shrinkage(variance, _BASES[basis], threshold, regression)
        result[k] = _filtered(result[k], pilots[k], matches, shrinkage)
    rows, columns = (slice(matches.shift, matches.shift + n) for n in stack.shape[2:])
    result = result[..., rows, columns].astype(stack.dtype, copy=False)
    return (mix_channels(np.linalg.inv(to_opponent) * extent, result) + level).reshape(frames.shape)


def mix_channels(matrix: Array, channels: Array) -> Array:
    """The matrix applied along the first axis, in the channels' precision."""
    if matrix.size == 1:
        return channels * float(matrix[0, 0])
    return np.tensordot(to_device_of(matrix.astype(channels.dtype), channels), channels, 1)


def _shrinkage(variances: Array, basis: Array, threshold: float, regression: float) -> Shrinkage:
    """For noise of these variances in the DCT, whose coefficients are taken to be uncorrelated."""
    overlap = (basis @ _BASES["dct"].T) ** 2
    variances = overlap @ variances @ overlap.T
    # The regression treats all frequencies alike, so it suits those with the average noise.
    ratio = variances / variances.mean()
    return Shrinkage(
        transforms=np.array([basis, basis.T, _WINDOW], np.float32),
        variances=variances.astype(np.float32),
        threshold=float(threshold),
        ridge=_RIDGE * float(variances.sum()) if regression else 0.0,
        shares=(regression * np.minimum(ratio, 1 / ratio)).astype(np.float32),
    )


def _filtered(plane: Array, pilot: Array | None, matches: Matches, shrinkage: Shrinkage) -> Array:
    """One channel, with the axes (slices, rows, columns)."""
    step, (depth, radius, _), width = matches.step, matches.offsets.max(axis=0), plane.shape[2]

    def run(z: int, band: slice) -> tuple[tuple[slice, slice], Array]:
        front, top = max(z - depth, 0), max(band.start * step - radius, 0)
        window = slice(front, z + depth + 1), slice(top, (band.stop - 1) * step + SIDE + radius)
        block, chosen = contiguous(plane[window]), matches.chosen[z, band]
        guide = None if pilot is None else contiguous(pilot[window])
        rows, columns = np.ogrid[band, : chosen.shape[1]]
        references = step * (rows * width + columns)
        shifts = np.add(matches.offsets, (z - front, -top, 0)) @ (block[0].size, width, 1)
        corners = to_device_of(shifts, block)[chosen.astype(np.intp)] + references[..., None]
        corners = corners.reshape(references.size, -1)
        return window, _routines(plane).filter_groups(block, guide, corners, shrinkage)

    sums = np.zeros_like(plane, shape=(2, *plane.shape))
    for _, (window, part) in _by_bands(run, matches.chosen):
        sums[:, *window] += part
    return sums[0] / sums[1]  # type: ignore[no-any-return]


def _by_bands(task: Callable[[int, slice], Any], chosen: Array) -> Iterator[tuple[Any, Any]]:
    """Each (slice, band of reference rows) with the result of `task` on it, in order."""
    slices, rows, columns, _ = chosen.shape
    height = max(_DEVICE_BAND // columns, 1) if on_device(chosen) else _BAND
    bands = [(z, band) for z in range(slices) for band in spans(rows, height)]
    each: Any = map if on_device(chosen) else parallel_stream
    return zip(bands, each(lambda band: task(*band), bands), strict=True)


def _routines(x: Array) -> ModuleType:
    if on_device(x):
        return patch_arrays
    from invprob.compute import patch_loops

    return patch_loops


def _four_axes(frames: Array) -> Array:
    return frames.reshape((1,) * (4 - frames.ndim) + frames.shape)


def _typical(stack: Array) -> Array:
    """A median of each channel. Taking it away saves digits, even beside a wild pixel."""
    sample = stack.reshape(len(stack), -1)[:, :: stack[0].size // _SAMPLE + 1]
    return np.median(sample, axis=1).reshape(-1, 1, 1, 1)


def _padded(x: Array, step: int, shift: int) -> Array:
    """x mirrored at its edges, so that the reference patches cover it."""
    widths = [(0, 0)] * (x.ndim - 2)
    for length in x.shape[-2:]:
        least = max(length + shift, _LEAST_SIDE)
        widths.append((shift, least + (SIDE - least) % step - length - shift))
    return np.pad(x, widths, "symmetric") if np.any(widths) else x


def _offsets(radius: int, depth: int) -> Array:
    """The (slice, row, column) shifts that are searched. The shortest come first, and win ties."""
    reach = np.array([depth, radius, radius])
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    z, y, x = abs(offsets.T)
    length = np.hypot(y, x) * (1 + z)
    order = np.argsort(length + z / 2, kind="stable")
    return offsets[order[length[order] <= radius + 0.5]][: TAG + 1]  # type: ignore[no-any-return]


def _opponent_colours(sigma: Array) -> Array:
    """A matrix that whitens noise of these deviations, and puts all of a grey scene into the first
    channel. For three equal ones its rows are R + G + B, R − B and R − 2G + B, scaled."""
    directions = cosines(len(sigma))
    directions[0] /= sigma
    return np.linalg.qr(directions.T)[0].T / sigma  # type: ignore[no-any-return]
