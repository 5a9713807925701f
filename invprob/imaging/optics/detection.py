"""Finding the stars or beads of an image: the peaks that share the smallest common width."""

import warnings
from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.imaging.optics.background import MAD_TO_SIGMA

_FWHM = 2.355  # standard deviations
_SCALES = (0.7, 1.5, 3.0)  # of the smoothing; a wide, faint spot needs more
_DETECTED, _CLEAR = 6, 20  # ratios of signal to noise
_MOST = 400  # peaks, the brightest of which are measured
_REACH = 16  # smoothing scales, within which a peak's base is sought
# A peak that is narrower than this many pixels is a hot pixel or a cosmic ray.
_NARROWEST = 1.15
_SPREAD = 0.1  # of the logarithm of the widths of points in one image
_PLATEAU = 3  # pixels at the image's maximum, which chance does not explain


class Points(NamedTuple):
    peaks: Array
    """A row of indices for each, from the brightest down."""
    fwhm: Array
    """Their common width along each axis."""


def find_points(image: Array, saturation: float | None) -> Points:
    """The unsaturated points of an image whose unobserved pixels are NaN."""
    from scipy import ndimage

    missing = np.isnan(image)
    filled = image
    if missing.any():
        filled = image[*ndimage.distance_transform_edt(missing, None, False, True)]
    if saturation is None:
        is_clipped = np.count_nonzero(image == filled.max()) >= _PLATEAU
        saturation = filled.max() if is_clipped else np.inf
    best, best_ratio = Points(np.zeros((0, image.ndim), int), np.zeros(image.ndim)), 0.0
    unusable = missing | (image >= saturation)
    for scale in () if unusable.all() else _SCALES:
        smooth = ndimage.gaussian_filter(filled, scale)
        peaks, ratios = _peaks(smooth, scale, unusable)
        widths = _widths(smooth, peaks, scale)
        is_real = widths[:, -2:].min(axis=1) > _NARROWEST
        if not is_real.any():
            continue
        peaks, ratios, widths = peaks[is_real], ratios[is_real], widths[is_real]
        is_point = _of_the_common_width(widths, ratios)
        if (ratio := ratios[is_point].max()) > best_ratio:
            fwhm = np.average(widths[is_point], axis=0, weights=np.log(ratios[is_point]))
            best, best_ratio = Points(peaks[is_point], fwhm), ratio
        if best_ratio > _CLEAR:
            break
    return best


def _peaks(smooth: Array, scale: float, unusable: Array) -> tuple[Array, Array]:
    """The highest maxima of a band-pass filter, and their ratios to its noise."""
    from scipy import ndimage

    side = 2 * round(2 * scale) + 1
    band = smooth - ndimage.uniform_filter(smooth, 2 * side + 1)
    noise = max(
        MAD_TO_SIGMA * np.median(abs(band[~unusable]), overwrite_input=True), 1e-4 * band.max()
    )
    is_peak = (band > _DETECTED * noise) & (smooth == ndimage.maximum_filter(smooth, side))
    is_peak &= ~ndimage.maximum_filter(unusable, side)
    heights = band[is_peak]
    order = np.argsort(-heights)[:_MOST]
    return np.argwhere(is_peak)[order], heights[order] / noise


def _widths(smooth: Array, peaks: Array, scale: float) -> Array:
    """Each peak's width at half its prominence along each axis, less that of the smoothing.

    All are 0 for a peak that the image's edge cuts.
    """
    from scipy.signal import peak_widths

    widths, reach = np.zeros(peaks.shape), round(_REACH * max(scale, 1.5))
    with warnings.catch_warnings(action="ignore"):  # of a flat peak, whose width is 0
        for k, axis in np.ndindex(peaks.shape):
            start = max(peaks[k, axis] - reach, 0)
            line = smooth[*peaks[k, :axis], start : peaks[k, axis] + reach, *peaks[k, axis + 1 :]]
            # An edge is no base, so beyond it the line drops to its lowest value.
            is_edge = [start == 0, peaks[k, axis] + reach >= smooth.shape[axis]]
            padded = np.pad(line, 1, constant_values=np.where(is_edge, line.min(), line.max()))
            width, _, left, right = np.ravel(peak_widths(padded, [peaks[k, axis] - start + 1]))
            widths[k, axis] = width * (left > 1 and right < len(line))
    is_whole = widths.all(axis=1, keepdims=True)
    return np.asarray(np.sqrt(np.maximum(widths**2 - (_FWHM * scale) ** 2, 1)) * is_whole)


def _of_the_common_width(widths: Array, ratios: Array) -> Array:
    """Galaxies, clumps and blends are wider than points, and each in its own way. So the points
    are the narrowest of the dense clusters of widths, in which bright peaks count for most."""
    logs = np.log(widths)
    distances = abs(logs[:, None] - logs).max(axis=-1) / _SPREAD
    density = np.exp(-(distances**2) / 2) @ (np.minimum(ratios / ratios.max() * 10, 1) ** 2)
    dense = np.flatnonzero(density >= density.max() / 2)
    narrowest = dense[logs[dense].sum(axis=1).argmin()]
    mode = np.argmax(density * (distances[narrowest] < 1.5))
    return np.asarray(distances[mode] < 3)
