"""A psf as it was measured: on a camera's offset, off the centre of its crop, at another spacing.

A psf that was computed, or that is asymmetric on purpose, passes unchanged.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, finite_array
from invprob.compute.device import to_host
from invprob.imaging.optics.background import denoised, far_field
from invprob.imaging.optics.shapes import binned, unit_sum

_SMALLEST_CROP = 7  # pixels a side; a smaller psf is nearly all rim
_NEGLIGIBLE_OFFSET = 0.02  # of the psf's sum
_CORE, _EXTENT, _SKIRT = 0.2, 0.08, 0.02  # of the peak
# The cosine between a spot's core and a Gaussian. Beads have over 0.95; shake has under 0.9 unless
# it is so short that its middle is in the spot.
_LIKE_A_SPOT = 0.92
_STREAK = 3  # times as long as wide
# A psf of even size is often centred between samples, which is half a pixel from its origin.
_OFF_CENTRE = 0.75
_FINE = 4  # samples a pixel, at which summing them blurs by under 1% of a pixel's area


class Calibrated(NamedTuple):
    psf: Array
    """On the image's pixels, with sum 1."""
    center: Any
    changes: list[str]
    """What was done to it, for the user."""


def calibrated(psf: ArrayLike, center: Any = None, oversampling: ArrayLike = 1) -> Calibrated:
    """The psf without its offset, centred unless `center` is given, and on the image's pixels."""
    psf, total = normalised(psf, center)
    changes = []
    if offset := _offset(psf):
        level, noise = offset
        psf = denoised(psf - level, noise, np.unravel_index(psf.argmax(), psf.shape))
        changes.append(f"less an offset of {level * total:.4g}")
    spot = _misplaced_spot(psf) if center is None else None
    is_resampled = np.any(np.not_equal(oversampling, 1))
    if spot is not None:
        origin = np.rint(spot).astype(int).tolist()
        changes.append(f"centred on {tuple(origin)}")
        if not is_resampled:
            psf = centred(psf, origin)
    if is_resampled:
        psf = _resampled(psf, oversampling, center if spot is None else spot)
        # Half a coarse sample may be several of the image's pixels, which would pass for an error.
        center = None if _misplaced_spot(psf) is None else tuple(n // 2 for n in psf.shape)
        factors = " × ".join(f"{x:.3g}" for x in np.ravel(oversampling))
        changes.append(f"resampled from {factors} samples a pixel")
    return Calibrated(psf, center, changes)


def normalised(psf: ArrayLike, center: Any) -> tuple[Array, float]:
    """The psf with sum 1 and the sum that it had, if it is a blur about its origin."""
    psf = to_host(finite_array(psf, "psf")) * np.float64(1)
    if psf.dtype.kind == "c":
        raise ValueError(
            "psf is complex, but a blur spreads real intensity. Pass abs(psf)**2 if it is an "
            "amplitude, or the real part of its inverse transform if it is a transfer function."
        )
    if not psf.ndim or not psf.size:
        raise ValueError(f"psf has shape {psf.shape}. Pass an array, such as psfs.gaussian(2.0).")
    if abs(psf.sum()) <= 1e-6 * abs(psf).sum():
        raise ValueError(
            "psf sums to zero, so it is no blur and cannot be normalised. If its background was "
            "subtracted, less must be; for a filter that removes the mean, use tikhonov."
        )
    if center is None and _is_about_the_corner(psf):
        raise ValueError(
            "psf has its origin in the corner, but it is taken at psf.shape // 2, which would "
            "shift the image. Centre the psf with numpy.fft.fftshift if it wraps around, or give "
            "its center if it is one-sided."
        )
    return unit_sum(psf), float(psf.sum())


def centred(psf: Array, origin: Any) -> Array:
    """The psf padded with zeros, so that this index becomes its middle."""
    beyond = np.subtract(psf.shape, origin) - 1 - origin
    return np.pad(psf, [(max(n, 0), max(-n, 0)) for n in beyond])


def energy_along(psf: Array, axis: int) -> Array:
    return np.asarray(np.einsum(psf, range(psf.ndim), psf, range(psf.ndim), [axis]))


def _is_about_the_corner(psf: Array) -> bool:
    """Whether the energy lies far nearer to the first index, round the ends, than to the middle."""
    to_corner = to_middle = 0.0
    for axis, n in enumerate(psf.shape):
        energy, index = energy_along(psf, axis), np.arange(n)
        to_corner += energy @ np.minimum(index, n - index) ** 2
        to_middle += energy @ (index - n // 2) ** 2
    return max(psf.shape) > 3 and 4 * to_corner < to_middle


def _offset(psf: Array) -> tuple[float, float] | None:
    """The level far from the peak and its noise, if it is flat there: a blur's wings still fall."""
    if psf.ndim < 2 or min(psf.shape[-2:]) < _SMALLEST_CROP:
        return None
    contrast = psf - np.median(psf)
    peak = np.unravel_index(abs(contrast).argmax(), psf.shape)
    level, noise, fall = far_field(psf, peak)
    height = psf[peak] - level
    is_flat = abs(level) > 3 * abs(fall) and abs(height) > max(10 * noise, 20 * abs(fall))
    if not is_flat or abs(level) < max(_NEGLIGIBLE_OFFSET / psf.size, noise / 4):
        return None
    # Patches of light among zeros, such as the ends of a shake, scatter by more than their mean.
    if psf.min() >= 0 and level < 1.5 * noise:
        return None
    if height < 0:
        raise ValueError(
            "psf is dark on a flat, bright background, but a psf is bright where light falls. "
            "Invert it or, if its edges really are bright, add a border of zeros."
        )
    return level, noise


def _misplaced_spot(psf: Array) -> Array | None:
    """The centre of a psf that is one spot, like a bead, and that is not about its middle."""
    if psf.ndim < 2:
        return None
    core = np.maximum(psf - _CORE * psf.max(), 0)
    centre, covariance = _moments(core)
    # An asymmetric psf may have been centred by its peak, its centroid or its extent.
    skirt, middle = np.maximum(psf - _SKIRT * psf.max(), 0), np.array(psf.shape) // 2
    bright = np.argwhere(psf > _EXTENT * psf.max())
    centres = [centre, _moments(skirt)[0], (bright.min(axis=0) + bright.max(axis=0)) / 2]
    if skirt[*middle] and psf.min() >= 0:
        centres.append(_moments(psf)[0])
    nearest = np.clip(middle, np.min(centres, axis=0), np.max(centres, axis=0))
    is_off = abs(nearest - middle) > _OFF_CENTRE
    if not is_off.any() or _is_one_sided(psf) or np.count_nonzero(psf) <= 2**psf.ndim:
        return None
    covariance += np.eye(psf.ndim) / 12  # that of a pixel
    narrow, wide = np.linalg.eigvalsh(covariance[-2:, -2:])
    offsets = np.indices(psf.shape).reshape(psf.ndim, -1).T - centre
    # A Gaussian's core, cut off like this one, has about half of its variance.
    exponent = np.sum(offsets @ np.linalg.inv(2 * covariance) * offsets, axis=1) / 2
    model = np.maximum(np.exp(-exponent) - _CORE, 0)
    is_spot = model @ core.ravel() > _LIKE_A_SPOT * np.linalg.norm(model) * np.linalg.norm(core)
    return centre if is_spot and wide < _STREAK**2 * narrow else None


def _is_one_sided(psf: Array) -> bool:
    """Whether the light starts at the middle along some axis, as in a causal response."""
    for axis, n in enumerate(psf.shape):
        lit = np.flatnonzero(energy_along(psf, axis) > 1e-24 * psf.max() ** 2)
        if (
            len(lit) > 1
            and n // 2 in (lit[0], lit[-1])
            and psf.take(n // 2, axis).max() > (_SKIRT * psf.max())
        ):
            return True
    return False


def _moments(mass: Array) -> tuple[Array, Array]:
    """The mean and the covariance of the indices."""
    points, weights = np.argwhere(mass > 0), mass[mass > 0] / mass[mass > 0].sum()
    mean = weights @ points
    return mean, (points - mean).T * weights @ (points - mean)


def _resampled(psf: Array, oversampling: ArrayLike, center: Any) -> Array:
    """`binned`, after interpolating along the axes whose samples are too coarse for it."""
    from scipy.interpolate import CubicSpline

    factors = finite_array(oversampling, "oversampling")
    if factors.shape not in ((), (psf.ndim,)) or np.any(factors < 1 / 16):
        raise ValueError(
            f"The oversampling is {oversampling!r}. Give one number ≥ 1/16, or one an axis."
        )
    factors = np.array(np.broadcast_to(factors, psf.ndim), float)
    origin = np.array(psf.shape) // 2 if center is None else finite_array(center, "center").ravel()
    splits = np.array([math.ceil(_FINE / x) if x < 2 and x != 1 else 1 for x in factors])
    is_light = psf.min() >= 0
    for axis in np.flatnonzero(splits > 1):
        # Interpolating the running sum keeps the light of each sample within it.
        n, total = psf.shape[axis], np.insert(np.cumsum(psf, axis), 0, 0, axis)
        edges = np.arange(n * splits[axis] + 1) / splits[axis]
        psf = np.diff(CubicSpline(np.arange(n + 1), total, axis)(edges), axis=axis)
    if len(origin) == psf.ndim:
        center = (origin + 0.5) * splits - 0.5
    psf = binned(psf, factors * splits, center)
    return unit_sum(np.maximum(psf, 0)) if is_light and splits.max() > 1 else psf
