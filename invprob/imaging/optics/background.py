"""The background and the noise around the image of a point."""

from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.imaging.optics.shapes import unit_sum

MAD_TO_SIGMA = 1.4826
# For each σ of smoothing, the deviations that are significant in a plane, which at a coarse scale
# has few independent values. A stack has more, and takes at least 2.5.
_SIGNIFICANT = {0: 3.5, 0.8: 2.5, 1.6: 1.5, 3.2: 0.0}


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
    fall = ring.mean() - levels[focus]
    fall -= np.clip(fall, -2 * error, 2 * error)
    return FarField(float(np.mean(levels, where=is_dark)), noise, float(fall))


def denoised(psf: Array, noise: Any, peak: Any) -> Array:
    """The psf with sum 1, smoothed adaptively for noise of this deviation.

    The noise of its many faint pixels would otherwise outweigh its few bright ones. From fine to
    coarse, each pixel takes the first mean of the remaining pixels around it that is significant.
    Light that is not connected to the peak is dropped.
    """
    from scipy import ndimage

    if not np.any(noise):
        return unit_sum(psf)
    result, remains = np.zeros(psf.shape), np.ones(psf.shape)
    for scale, deviations in _SIGNIFICANT.items():
        total, count = (ndimage.gaussian_filter(x, scale) for x in (psf * remains, remains))
        mean = safe_divide(total, count)
        # The dips show the error of the background too, which smoothing does not reduce.
        dips = np.minimum(mean, 0) * remains
        error = noise * max(2 * np.sqrt(np.pi) * scale, 1) ** (-psf.ndim / 2)
        error = np.maximum(error, np.sqrt(safe_divide(np.sum(dips**2), np.sum(dips < 0) * 1.0)))
        is_lit = (remains > 0) & ndimage.binary_dilation(
            mean > max(deviations, 2.5 * (psf.ndim > 2)) * error
        )
        result[is_lit], remains[is_lit] = mean[is_lit], 0
    regions = ndimage.label(remains == 0)[0]
    return unit_sum(np.maximum(result, 0) * (regions == regions[*peak]))
