"""Whether a scene is one for the prior on log f: stars, or photon counts on a dark ground."""

from functools import reduce

import numpy as np

from invprob.compute.arrays import Array
from invprob.imaging.default_rule import skewness
from invprob.imaging.noise_model import NoiseModel

# Skewnesses. From the first a frame is sources on a ground, and from the second it is little else.
_SOURCES, _SPARSE = 1.5, 8.0
# The noise's variance in the brightest 1% over that at the median. On a ground that is less dark,
# f ≥ 0 says little, and patches do better.
_DARK = 5.0
_STARRY = 0.08  # of the detail's energy; sparkles in a photograph rarely have half as much
_RINGING = 5.0  # times the noise: a fainter point leaves no visible ring under any prior
_SAMPLE = 2**16
_RING = [(y, x) for y in range(5) for x in range(5) if {y, x} & {0, 4}]


def is_photon_scene(g: Array, weights: Array | None, psf: Array, noise: NoiseModel) -> bool:
    """For frames along the last axes of g. Pixels of weight 0 are ignored."""
    if noise.gain and psf.ndim > 2:
        return True
    skew = skewness(g, weights, psf.ndim)
    if skew > _SPARSE:
        return True
    g = g if weights is None else np.where(weights > 0, g, np.nan)
    if noise.gain and skew > _SOURCES:
        sample = g.ravel()[:: g.size // _SAMPLE | 1]
        ground, sources = noise.variance(np.nanquantile(sample, [0.5, 0.99]))
        if sources > _DARK * ground:
            return True
    return psf.ndim == 2 and _share_of_points(g, psf, noise) > _STARRY


def _share_of_points(g: Array, psf: Array, noise: NoiseModel) -> float:
    """Of the energy of detail at the psf's scale: that in points which are brighter than all of a
    ring about them, less that in darker ones. Edges and lines cross the ring, and add nothing."""
    side = max(2, round(float(np.sum(psf**2)) ** -0.5 / 2))
    rows, columns = (n // side - 4 for n in g.shape[-2:])
    if min(rows, columns) < 1:
        return 0.0
    g = g[..., : (rows + 4) * side, : (columns + 4) * side]
    g = sum(g[..., k::side, :] for k in range(side))
    blocks = sum(g[..., k::side] for k in range(side)).astype(float) / side**2
    centre, *ring = (blocks[..., y : y + rows, x : x + columns] for y, x in [(2, 2), *_RING])
    margin = _RINGING * np.sqrt(noise.variance(centre))
    bright = np.maximum(centre - reduce(np.maximum, ring) - margin, 0)
    dark = np.maximum(reduce(np.minimum, ring) - centre - margin, 0)
    detail = np.nansum((centre - sum(ring) / len(ring)) ** 2)
    return float(np.nansum(bright**2 - dark**2) / detail) if detail else 0.0
