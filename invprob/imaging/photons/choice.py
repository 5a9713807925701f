"""Whether a scene is one for the prior on log f: stars, or photon counts on a dark ground."""

import math

import numpy as np

from invprob.compute.arrays import Array
from invprob.imaging.default_rule import skewness
from invprob.imaging.noise.model import NoiseModel

_SPARSE = 8.0  # the skewness from which a frame is a few sources and little else
# The noise's variance in the brightest 1% over that at the median. On a ground that is less dark,
# f ≥ 0 says little, and patches do better.
_DARK = 5.0
_STARRY = 1 / 3  # half the `_peakedness` of a lone star; photographs stay under a quarter
_FEW_PHOTONS = 10.0  # to a grey level; the gain that JPEG mimics would mean 30 or more
_SAMPLE = 2**16


def is_photon_scene(g: Array, weights: Array | None, psf: Array, noise: NoiseModel) -> bool:
    """For frames along the last axes of g. Pixels of weight 0 are ignored."""
    if (noise.gain and psf.ndim > 2) or skewness(g, weights, psf.ndim) > _SPARSE:
        return True
    g = g if weights is None else np.where(weights > 0, g, np.nan)
    if _has_dark_ground(g.ravel()[:: g.size // _SAMPLE | 1], noise):
        return True
    plane = psf[np.unravel_index(psf.argmax(), psf.shape)[:-2]]
    width = float(plane.sum() / np.linalg.norm(plane)) / math.sqrt(4 * math.pi)
    return _peakedness(_smoothed(g, max(width / 2, 1.0))) > _STARRY


def _has_dark_ground(sample: Array, noise: NoiseModel) -> bool:
    levels = np.unique(sample[~np.isnan(sample)])
    if not noise.gain or len(levels) < 2:
        return False
    ground, sources = noise.variance(np.nanquantile(sample, [0.5, 0.99]))
    # JPEG wipes the noise off flat parts and leaves a level or two at edges, which mimics a gain.
    # So noise under one step of the quantiser counts only where a step is a few photons.
    step = float(np.diff(levels).min())
    least = 0.0 if step < _FEW_PHOTONS * noise.gain else step**2
    return bool(sources > _DARK * max(ground, least))


def _peakedness(u: Array) -> float:
    """−√2·Σ det H·tr H / Σ‖H‖³ over the Hessians H of each plane.

    A bright round peak counts up to 1, and a dark one down to −1. Edges and lines have det H = 0,
    and the peaks of a random texture cancel its pits.
    """
    yy, xx = np.diff(u[..., 1:-1], 2, axis=-2), np.diff(u[..., 1:-1, :], 2, axis=-1)
    across = u[..., 2:, :] - u[..., :-2, :]
    xy = (across[..., 2:] - across[..., :-2]) / 4
    total = float(np.nansum((xx**2 + yy**2 + 2 * xy**2) ** 1.5))
    return math.sqrt(2) * float(np.nansum((xy**2 - xx * yy) * (xx + yy))) / (total or 1.0)


def _smoothed(g: Array, sigma: float) -> Array:
    """The planes under a Gaussian, sampled to suit it. NaN is skipped, and stays in wide gaps."""
    from scipy.ndimage import gaussian_filter

    step = round(sigma / 1.5)
    rows, columns = (n // step for n in g.shape[-2:])

    def filtered(x: Array) -> Array:
        blocks = x[..., : rows * step, : columns * step].reshape(-1, rows, step, columns, step)
        means = blocks.mean(axis=(2, 4), dtype=float)
        return np.asarray(gaussian_filter(means, (0, sigma / step, sigma / step)))[:, 2:-2, 2:-2]

    if not rows * columns:
        return np.zeros((0, 0))
    seen = ~np.isnan(g)
    if seen.all():
        return filtered(g)
    share = filtered(seen)
    return filtered(np.where(seen, g, 0)) / np.where(share > 0.5, share, np.nan)
