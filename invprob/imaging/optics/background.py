"""The background and the noise around the image of a point."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.imaging.optics.shapes import unit_sum

MAD_TO_SIGMA = 1.4826
_SCALES = (0.8, 1.6, 3.2)  # of the Gaussians that split a psf into bands
_SIGNIFICANT = 4.5  # standard deviations, which noise exceeds at one pixel in 150,000


class FarField(NamedTuple):
    level: float
    noise: float
    fall: float
    """By how much the level is higher about a third nearer to the point, beyond the noise."""


def far_field(spot: Array, centre: Any) -> FarField:
    """The level in the corners of a point's image, over the planes that defocus has not reached."""
    y, x = (np.arange(n) - at for n, at in zip(spot.shape[-2:], centre[-2:], strict=True))
    radius = np.hypot(y[:, None], x)
    near, middle, far = np.quantile(radius, [0.45, 0.65, 0.8])
    corners, focus = spot[..., radius >= far], tuple(centre[:-2])
    noise, levels = float(corners[focus].std()), corners.mean(axis=-1)
    error = noise * np.sqrt(2 / corners.shape[-1])
    is_dark = levels <= levels[focus] + 3 * error
    ring = spot[focus][(radius >= near) & (radius <= middle)]
    fall = max(abs(ring.mean() - levels[focus]) - 2 * error, 0)
    return FarField(float(np.mean(levels, where=is_dark)), noise, float(fall))


def denoised(psf: Array, noise: Any) -> Array:
    """The psf with sum 1, smoothed wherever its detail is lost in noise of this deviation.

    The noise of its many faint pixels would otherwise outweigh its few bright ones. Each band of
    an undecimated pyramid is kept near where it is significant.
    """
    from scipy import ndimage

    if not np.any(noise):
        return unit_sum(psf)
    *details, coarse = _bands(psf)
    *gains, coarse_gain = map(np.linalg.norm, _bands(np.pad(np.ones([1] * psf.ndim), 13)))
    result = coarse.copy()
    for band, gain, scale in zip(details, gains, _SCALES, strict=True):
        is_significant = abs(band) > _SIGNIFICANT * gain * noise
        result += band * ndimage.maximum_filter(is_significant, 2 * round(scale) + 1)
    # Light is kept about the peak, as far as it stands above the noise and the depth of the dips.
    dips = coarse[coarse < 0]
    floor = np.maximum(np.sqrt(np.sum(dips**2) / max(len(dips), 1)), 1.5 * coarse_gain * noise)
    regions = ndimage.label(coarse > 2 * floor)[0]
    return unit_sum(np.maximum(result, 0) * (regions == regions.flat[result.argmax()]))


def _bands(x: Array) -> list[Array]:
    """Differences of Gaussians and the remainder, from fine to coarse. They sum to x."""
    from scipy import ndimage

    levels: list[Any] = [x, *(ndimage.gaussian_filter(x, scale) for scale in _SCALES), 0]
    return [finer - coarser for finer, coarser in itertools.pairwise(levels)]
