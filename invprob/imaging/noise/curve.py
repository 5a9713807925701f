"""The variance of an image's noise as a line in its brightness, from its least textured patches.

Each patch is expanded in the principal components of a blurred scene. The weaker half holds mostly
noise, and the stronger half shows the texture. White noise is independent between the two, so
choosing patches by one does not bias the other.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from invprob.compute.arrays import Array, Shape

_PATCH = 64  # pixels
_PATCHES = 2**13
# Brightness is binned by these quantiles, finely at the top, where a few stars show the gain.
_QUANTILES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.93, 0.97, 0.99, 0.997)
_FLAT = 1.5  # a bin keeps patches with at most this many times the texture of its flattest 5%
_FLAT_NOISE = 0.8  # the texture of the patches so kept from pure noise, over its variance
_LEAK = 0.25  # of a sharp photograph's texture may appear as noise
_ACCURACY = 0.02  # no bin's variance is trusted beyond this
_SIGNIFICANT = 4.0  # standard errors, from which a gain is believed


class _Bins(NamedTuple):
    level: Array
    variance: Array
    error: Array
    """Of the variance, relative to it."""


def noise_curve(
    frames: Array,
    observed: Array | None,
    ndim: int,
    psf: Array | None,
    saturation: float,
    gain: float | None,
) -> tuple[float, float]:
    """(gain, intercept) of variance = gain·level + intercept. A gain that is given is kept."""
    shape = _patch_shape(frames.shape[-ndim:])
    patches = sampled_patches(frames, shape).astype(float)
    usable = (abs(patches) < math.inf) & (patches < saturation)
    if observed is not None:
        usable &= sampled_patches(observed, shape)
    patches, share = _complete(patches, usable)
    rounding = 1 / 12 if frames.dtype.kind in "iu" else 0.0
    # Constant patches are padding, or else the image has no noise.
    lowest, highest = patches.min(axis=1), patches.max(axis=1)
    varies = lowest < highest
    if not varies.any() or patches.shape[1] < 4:
        return gain or 0.0, 0.0 if gain else rounding
    centre, unit = np.median(lowest), np.median((highest - lowest)[varies])
    patches, lowest = (patches[varies] - centre) / unit, lowest[varies]

    components, leak = _components(shape, psf)
    level = patches.mean(axis=1)
    energies = ((patches - level[:, None]) @ components) ** 2 / share
    half, smooth = patches.shape[1] // 2, patches.shape[1] // 10 + 1
    noise, texture = energies[:, :half].mean(axis=1), energies[:, half:-smooth].mean(axis=1)
    # Overlapping patches share their noise.
    samples = min(half, frames.size / 2 / len(varies))

    def bins(some: Array) -> _Bins:
        return _binned(level[some], noise[some], texture[some], samples, leak)

    everywhere = bins(np.ones(len(level), bool))
    if not varies.all() and everywhere.error.min() > _LEAK:
        return gain or 0.0, 0.0 if gain else rounding
    given = None if gain is None else gain / unit
    slope, intercept = _line(everywhere, given)
    # Pixels at the least value are counts of 0 if they continue the line, and else are clipped.
    above_floor = lowest > lowest.min()
    if 0.02 < above_floor.mean() < 0.98:
        brighter = bins(above_floor)
        other = _line(brighter, given)
        if _misfit(brighter, slope, intercept) > _misfit(brighter, *other) + _SIGNIFICANT**2:
            slope, intercept = other
    slope, intercept = float(slope * unit), float(intercept * unit**2 - slope * unit * centre)
    return slope, intercept if slope else max(intercept, rounding)


def _patch_shape(frame: Shape) -> Shape:
    """As near a cube of `_PATCH` pixels as fits several times into the frame."""
    sides, room = list(frame), _PATCH
    for done, axis in enumerate(np.argsort(frame)):
        sides[axis] = min(round(room ** (1 / (len(frame) - done))), (frame[axis] + 1) // 2)
        room //= sides[axis]
    return tuple(sides)


def sampled_patches(frames: Array, shape: Shape) -> Array:
    """Rows of pixels, from places that the golden ratio spreads evenly."""
    windows = sliding_window_view(frames, shape, tuple(range(-len(shape), 0)))
    places = windows.shape[: frames.ndim]
    count = math.prod(places)
    chosen = np.arange(min(count, _PATCHES))
    if count > _PATCHES:
        chosen = ((chosen + chosen * 0.6180339887 % 1) * (count / _PATCHES)).astype(int)
    return np.asarray(windows[np.unravel_index(chosen, places)].reshape(len(chosen), -1))


def _complete(patches: Array, usable: Array) -> tuple[Array, float]:
    """The patches with no gap. If gaps are everywhere, those with the fewest, filled with the
    pixel before each. Then the share of their pixels that were observed, and of their noise."""
    gaps = (~usable).sum(axis=1)
    kept = (gaps <= np.quantile(gaps, 0.01)) & usable.any(axis=1)
    patches, usable = patches[kept], usable[kept]
    if usable.all():
        return patches, 1.0
    source = np.where(usable, np.arange(usable.shape[1]), usable.argmax(axis=1)[:, None])
    return np.take_along_axis(patches, np.maximum.accumulate(source, axis=1), axis=1), float(
        usable.mean()
    )


def _components(shape: Shape, psf: Array | None) -> tuple[Array, float]:
    """The principal components of a patch of a blurred scene with a 1/k² spectrum, weakest first,
    and the share of the texture that may reach the weaker half."""
    from scipy import fft

    from invprob.compute.fft import transfer_function

    grid = tuple(4 * n for n in shape)
    frequencies = np.ix_(*(fft.fftfreq(n) for n in grid))
    power = 1 / (sum(k**2 for k in frequencies) + 0.03**2)
    if psf is not None:
        power *= abs(transfer_function(psf, (0,) * psf.ndim, grid, half=False)) ** 2
    pixels = np.indices(shape).reshape(len(shape), -1)
    covariance = fft.ifftn(power).real[tuple(pixels[:, :, None] - pixels[:, None, :])]
    strengths, components = np.linalg.eigh(covariance)
    half, smooth = len(strengths) // 2, len(strengths) // 10 + 1
    leak = strengths[:half].mean() / strengths[half:-smooth].mean()
    # A psf is never exact.
    return components, float(np.clip(leak, _LEAK / 50, _LEAK))


def _binned(level: Array, noise: Array, texture: Array, samples: float, leak: float) -> _Bins:
    rows = []
    bin_of = np.searchsorted(np.quantile(level, _QUANTILES), level)
    for inside in (np.flatnonzero(bin_of == k) for k in np.unique(bin_of)):
        flat = inside[texture[inside] <= _FLAT * np.quantile(texture[inside], 0.05)]
        variance = max(noise[flat].mean(), 1e-24)
        excess = max(texture[flat].mean() / variance - _FLAT_NOISE, 0)
        error = math.sqrt(2 / (samples * len(flat)) + (leak * excess) ** 2 + _ACCURACY**2)
        rows.append((level[flat].mean(), variance, error))
    return _Bins(*np.transpose(rows))


def _line(bins: _Bins, gain: float | None) -> tuple[float, float]:
    """By reweighted least squares. Texture only adds variance, so bins far above count less."""
    level, variance, error = bins
    expected, slope = variance, gain or 0.0
    for _ in range(8):
        above = np.maximum(variance / expected - 1, 0) / error
        weights = 1 / ((error * expected) ** 2 * (1 + (above / 2) ** 2))
        spread = level - np.average(level, weights=weights)
        information = weights @ spread**2
        if gain is None:
            slope = weights @ (spread * variance) / information if information else 0.0
        intercept = np.average(variance - slope * level, weights=weights)
        expected = np.maximum(slope * level + intercept, variance.min() / 2)
    # Texture that grows with brightness mimics a gain, which a bright bin far under it refutes.
    is_refuted = np.any((spread > 0) & (variance * (2 + _SIGNIFICANT * error) < expected))
    if gain is None and (is_refuted or slope * math.sqrt(information) < _SIGNIFICANT):
        return _line(bins, 0.0)
    return slope, float(intercept)


def _misfit(bins: _Bins, gain: float, intercept: float) -> float:
    return float(np.sum((((gain * bins.level + intercept) / bins.variance - 1) / bins.error) ** 2))
