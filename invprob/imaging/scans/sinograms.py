"""From a detector's counts to sinograms, and the checks of a sinogram."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, Shape, as_floating, floating, require_finite
from invprob.compute.boundary import without_gradient
from invprob.compute.device import as_array, native, to_device_of, to_host
from invprob.compute.memory import require_memory
from invprob.imaging.scans.noise import high_differences, robust_deviation
from invprob.operators.radon_geometry import as_radians, radians_suspected

# A pixel is dead if the open beam lifts it by less than this fraction of what its neighbours show.
_DEAD = 0.1
_NEIGHBOURS = 15
TAKE_THE_LOGARITHM = (
    "Give −log(transmission), as sinogram_from_counts does, or {} if it is meant so."
)
_BINS = 20  # of the detector


@without_gradient("Take −log((counts − dark)/(flat − dark)) in PyTorch.")
def sinogram_from_counts(counts: ArrayLike, flat: ArrayLike, dark: ArrayLike = 0) -> Array:
    """The line integrals −log((counts − dark)/(flat − dark)), laid out for `reconstruct`.

    Dead pixels, and counts that are NaN or not above the dark level, are interpolated from
    their neighbours along the detector.

    Args:
        counts: [angle, detector], or [angle, row, detector] as a camera records them. The
            result is then a stack of sinograms, [row, angle, detector].
        flat: The open beam: a number, one frame, or several that are averaged.
        dark: What is read with the beam off, likewise.

    >>> sinogram_from_counts([[110, 60, 10, 60]], flat=110, dark=10).round(2) + 0
    array([[0.  , 0.69, 0.69, 0.69]])
    """
    from scipy.ndimage import median_filter

    frames = _with_room(to_host(counts), "counts", copies=2)
    if frames.ndim not in (2, 3):
        raise ValueError(
            f"counts has shape {frames.shape}. Give [angle, detector] or [angle, row, detector]."
        )
    offset = _mean_frame(dark, frames, "dark")
    gain = _mean_frame(flat, frames, "flat") - offset
    alive = gain > _DEAD * abs(median_filter(np.nan_to_num(gain), _NEIGHBOURS, axes=[-1]))
    if not alive.any():
        raise ValueError("flat is nowhere brighter than dark. Give them in the order flat, dark.")
    with np.errstate(divide="ignore", invalid="ignore"):
        integrals = np.log(np.where(alive, gain, np.nan) / (frames - offset))
    integrals[np.isinf(integrals)] = np.nan
    sinogram = filled(np.ascontiguousarray(np.moveaxis(integrals, 0, -2)))
    return native(to_device_of(sinogram, counts))  # type: ignore[no-any-return]


def _with_room(data: Any, name: str, copies: int) -> Array:
    """The data as floating-point numbers, if there is memory for a mask and so many copies more."""
    data = as_array(data, name)
    dtype = floating(data.dtype)
    require_memory(
        data.size * (1 + (copies + (dtype != data.dtype)) * dtype.itemsize),
        f"Working on {name} of shape {data.shape}",
        "Pass fewer slices or detector rows at a time, in float32.",
    )
    return as_floating(data, name)


def _mean_frame(field: ArrayLike, counts: Array, name: str) -> Array:
    frames = as_floating(to_host(field), name)
    frame = frames.mean(axis=0, dtype=float) if frames.ndim == counts.ndim else frames
    if frame.shape not in ((), counts.shape[1:]):
        raise ValueError(
            f"{name} has shape {frames.shape}, but a frame of counts has shape {counts.shape[1:]}. "
            "Give one such frame, or several along the first axis."
        )
    return np.broadcast_to(frame.astype(counts.dtype), counts.shape[1:])


def filled(sinogram: Array) -> Array:
    """The sinogram with NaN interpolated along the detector, or else from the adjacent views."""
    for axis in range(-1, -sinogram.ndim - 1, -1):
        if not np.isnan(sinogram).any():
            break
        sinogram = np.moveaxis(_interpolated(np.moveaxis(sinogram, axis, -1)), -1, axis)
    if np.isnan(sinogram).any():
        raise ValueError("No datum is usable: all are NaN, masked or not above the dark level.")
    return sinogram


def _interpolated(lines: Array) -> Array:
    """A copy with each run of NaN filled from its two ends, or from the one that its line has."""
    values, length = lines.flatten(), lines.shape[-1]
    gaps = np.flatnonzero(np.isnan(values))
    begins = (np.diff(gaps, prepend=-2) != 1) | (gaps % length == 0)
    runs = np.cumsum(begins) - 1
    first, last = gaps[begins][runs], gaps[np.roll(begins, -1)][runs]
    before = np.where(first % length > 0, values[first - 1], np.nan)
    after = np.where((last + 1) % length > 0, values[(last + 1) % values.size], before)
    before = np.where(np.isnan(before), after, before)
    values[gaps] = before + (after - before) * (gaps - first + 1) / (last - first + 2)
    return values.reshape(lines.shape)


def as_sinogram(sinogram: Any, angles_deg: ArrayLike) -> Array:
    """A checked sinogram or stack of them on the host, with NaN where a datum is masked."""
    values = sinogram.data if np.ma.isMaskedArray(sinogram) else to_host(sinogram)
    g = _with_room(values, "sinogram", copies=0)
    angles = as_radians(angles_deg)
    if np.ma.is_masked(sinogram):
        g = np.where(sinogram.mask, np.nan, g)
    require_layout(g.shape, len(angles))
    if g.dtype.kind == "c":
        raise ValueError("sinogram is complex. Give its real and imaginary parts as two slices.")
    if doubt := radians_suspected(angles):
        raise ValueError(doubt)
    if np.isinf(g).any():
        remedy = "Set the infinite ones to NaN to ignore them, or use sinogram_from_counts."
        require_finite(g, "sinogram", remedy)
    return g


def require_layout(shape: Shape, views: int) -> None:
    if len(shape) < 2 or shape[-2] != views or not all(shape):
        hint = "Give [angle, detector], or [slice, angle, detector] for a stack."
        if len(shape) == 2 and shape[1] == views:
            hint = "Transpose it: the angle comes first, unlike in scikit-image."
        elif len(shape) == 3 and shape[0] == views:
            hint = "Slices come first: pass sinogram.swapaxes(0, 1)."
        raise ValueError(f"sinogram has shape {shape}, but there are {views} angles. {hint}")


def require_line_integrals(g: Array, remedy: str) -> None:
    """Refuse transmission: it is highest in the air at the detector's ends, and dips between."""
    profile = g.reshape(-1, g.shape[-1]).mean(axis=0, dtype=float)
    if len(profile) < _BINS or np.count_nonzero(g < 0) > g.size / 100:
        return
    bins = np.array([part.mean() for part in np.array_split(profile, _BINS)])
    dips = np.linspace(bins[0], bins[-1], _BINS) - bins
    # Where a detector sees only the inside of a tube the profile dips too, but has no flat end.
    has_air = min(abs(dips[[1, -2]])) < 0.05 * dips.max()
    is_weak = has_air and dips.sum() > 0.9 * abs(dips).sum() and min(bins[[0, -1]]) > dips.max()
    noise = robust_deviation(high_differences(profile)) / math.sqrt(len(profile) / _BINS)
    is_weak = is_weak and dips.max() > 10 * noise + 1e-3 * bins[0]
    if is_weak or min(bins[[0, -1]]) > 1.2 * bins[5:-5].mean() > 0:
        raise ValueError(
            "sinogram is brighter at both ends of the detector than between them, as transmission "
            f"and raw counts are, but line integrals are not. {remedy}"
        )
