"""A psf of any shape, found from coarse to fine."""

import math
from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.threads import parallel_map
from invprob.imaging.blind.alternation import Alternation
from invprob.imaging.blind.evidence import Spectrum
from invprob.imaging.blind.pyramid import Pyramid
from invprob.imaging.blind.support import framed, pruned, trimmed, zoomed


class _Settings(NamedTuple):
    lam: float
    """The cost of an edge pixel in the last round, for a picture of variance 1."""
    texture: float
    """As in `Alternation.cartoon`."""
    emphasis: float
    ridge: float
    """As in `Alternation.fitted_psf`."""
    faint: float
    smoothing: float
    """As in `pruned`."""


# Strong textures lead bold settings to a speckled psf, and cautious ones lose its fine detail.
# No one choice suits every picture, so several are tried and the spectrum judges between them.
_BOLD = _Settings(lam=0.005, texture=0.5, emphasis=1.0, ridge=0.003, faint=0.02, smoothing=0.0)
_MODERATE = _Settings(lam=0.0125, texture=0.7, emphasis=0.8, ridge=0.015, faint=0.03, smoothing=0.0)
_CAUTIOUS = _Settings(lam=0.025, texture=1.5, emphasis=0.7, ridge=0.025, faint=0.03, smoothing=0.6)

_STEP = math.sqrt(2)  # between the levels of the pyramid, and between the sizes tried
_SMALLEST_SEARCH, _FIRST_SIZE = 24, 5
# A search ends at the level where its psf would exceed this size. Only the best one goes on.
_LAST_SIZE = 50
_ROUNDS = 6
# Only the strongest edges count at first, since a wrong psf hides the others in ringing.
_FIRST_LAM = 0.5
_LAM_PER_NOISE = 4  # a lower λ would make edges of the noise
_GROWTH = 16  # pixels by which the psf may widen at one level
_SEARCH_PIXELS, _FINISH_PIXELS = 2**17, 2**19
_SMALLEST_REGION, _REGION_PER_SIZE = 256, 5


def find_shake(pyramid: Pyramid, spectrum: Spectrum, size: int, noise: float) -> Array:
    """The best of several searches for a psf of at most this size, each from its own level."""
    count = 1 + max(1, int(math.log(size / _SMALLEST_SEARCH, _STEP)))
    searches = [(size / _STEP**k, (_MODERATE, _CAUTIOUS)[k % 2]) for k in range(count)]
    # Fine textures and text blur to nothing at the levels where the others start.
    searches.append((searches[-1][0] / 2, _MODERATE))
    found = parallel_map(lambda search: _searched(pyramid, *search, noise), searches)
    psf, level = max(
        found, key=lambda result: spectrum.score(zoomed(result[0], _STEP ** result[1]))
    )
    candidates = [zoomed(psf, _STEP**level)]
    for finer in reversed(range(level)):
        lams = np.full(_ROUNDS, _MODERATE.lam)
        psf = _improved(
            pyramid, finer, zoomed(psf, _STEP), size, _MODERATE, lams, noise, _SEARCH_PIXELS
        )
    candidates += [psf, finished(pyramid, psf, size, spectrum.noise(psf))]
    return max(candidates, key=spectrum.score)


def finished(pyramid: Pyramid, psf: Array, size: int, noise: float) -> Array:
    """A psf that is nearly right, with its fine detail."""
    lams = np.full(_ROUNDS, _BOLD.lam)
    return _improved(pyramid, 0, psf, size, _BOLD, lams, noise, _FINISH_PIXELS)


def _searched(
    pyramid: Pyramid, size: float, settings: _Settings, noise: float
) -> tuple[Array, int]:
    """A psf, and the level of the pyramid whose pixels it is on."""
    first, last = (max(0, math.ceil(math.log(size / n, _STEP))) for n in (_FIRST_SIZE, _LAST_SIZE))
    lams = np.geomspace(_FIRST_LAM, settings.lam, (first - last + 1) * _ROUNDS)
    psf = np.ones((1, 1), np.float32)
    for level, own in zip(range(first, last - 1, -1), lams.reshape(-1, _ROUNDS), strict=True):
        psf = zoomed(psf, _STEP) if level < first else psf
        psf = _improved(pyramid, level, psf, size, settings, own, noise, _SEARCH_PIXELS)
    return psf, last


def _improved(
    pyramid: Pyramid,
    level: int,
    psf: Array,
    size: float,
    settings: _Settings,
    lams: Array,
    noise: float,
    pixels: int,
) -> Array:
    """After one round of the alternation for each λ. `size` and `noise` are those at level 0."""
    zoom = _STEP**-level
    size = min(int(size * zoom) + 3, max(psf.shape) + _GROWTH)
    regions = pyramid.regions(zoom, max(_SMALLEST_REGION, _REGION_PER_SIZE * size), pixels)
    problem = Alternation(regions, psf, size)
    for lam in np.maximum(lams, _LAM_PER_NOISE * noise * zoom**2).tolist():
        psf = framed(psf, size)
        scene = problem.cartoon(psf, lam, settings.texture)
        psf = problem.fitted_psf(psf, scene, settings.emphasis, settings.ridge)
        psf = pruned(psf, settings.faint, settings.smoothing)
        problem.fill(psf, scene)
    return trimmed(psf)
