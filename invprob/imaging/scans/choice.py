"""λ for a scan, from its noise and the object's contrast or spectrum, without any solve.

The constants minimise the mean squared error over simulated scans, which
`benchmarks/tomography.py` checks on others.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute import fft
from invprob.compute.arrays import Array, safe_divide
from invprob.compute.device import to_host
from invprob.core.choice import Choice
from invprob.core.options import require_number
from invprob.core.space import as_weights
from invprob.imaging.scans.noise import noise_level
from invprob.operators.radon_geometry import Geometry

_BULK = 0.85  # of an object's mass is no denser than its contrast: small inserts do not count
_NOISE, _GROWTH, _EDGES = 1.6, 0.25, 0.03
_ALIASED = 0.3  # the least penalty on the pixels' shortest wave, over the data's hold on it
_ACROSS = 0.6  # what the differences between slices add to the hold of total variation
_FINEST = 1.5  # radians a pixel; finer waves are mostly aliased
_SPACING, _CLOSEST = 0.42, 0.3
_FURTHEST = 3.0  # slices that are further apart only blur each other
_BOUNDED = 0.6  # bounds take out some of the noise themselves


def choose(
    g: Array,
    scan: Geometry,
    rough: Array,
    penalty: str,
    *,
    is_bounded: bool,
    noise: float | None,
    weights: ArrayLike | None,
) -> Choice:
    """For the sinograms g, of which `rough` is a filtered back-projection."""
    g = g.reshape(-1, *g.shape[-2:])
    # Back-projected errors add in squares, each multiplied by its weight.
    mean, mean_square = _moments_in_shadow(weights, g)
    per_unit_weight = math.sqrt(mean / mean_square)
    if noise is None:
        noise = float(np.median([noise_level(views, scan.angles) for views in g]))
    else:
        noise = per_unit_weight * require_number(noise, "noise", allow_zero=True)
    if penalty == "tv":
        rule, lam = "noise and contrast", _for_variation(scan, to_host(rough), noise)
    else:
        order = int(penalty == "gradient")
        rule, lam = "noise and spectrum", _for_squares(scan, g, noise, order, is_bounded)
    lam = math.sqrt(mean_square) * lam or 1.0
    noise /= per_unit_weight
    return Choice(rule=rule, lam=lam, lams=np.array([lam]), criterion=np.zeros(1), noise=noise)


def share_within_slices(spacing: float) -> float:
    """The factor on λ at which total variation of a volume smooths as much as that of a slice."""
    return 1 / (1 + _ACROSS / spacing)


def spacing_of_slices(g: Array, following: Array, scan: Geometry) -> float:
    """The best spacing for total variation between these slices and the following; inf for none.

    It goes with the ratio of the image's squared changes from slice to slice and from pixel to
    pixel, in the waves that stand above the noise. The views' spectra give both.
    """
    noise = np.median([noise_level(views, scan.angles) for views in g]) ** 2
    mean, change = (
        np.mean(fft.cosine(x.astype(float), 1) ** 2, axis=(0, 1))
        for x in ((g + following) / 2, following - g)
    )
    radians = np.pi * np.arange(len(mean)) / len(mean)
    weights = (
        radians * np.exp(-((radians / _FINEST) ** 2)) * np.maximum(1 - safe_divide(noise, mean), 0)
    )
    across, within = weights @ (change - 2 * noise), weights @ (radians**2 / 2 * (mean - noise / 2))
    spacing = float(_SPACING * across / within) if within > 0 else math.inf
    # Copies of one slice have its noise too, and so tell each other nothing.
    is_copy = np.median(abs(following - g)) <= math.sqrt(noise) / 4
    return math.inf if is_copy or spacing > _FURTHEST else math.hypot(max(spacing, 0), _CLOSEST)


def _for_variation(scan: Geometry, rough: Array, noise: float) -> float:
    """The λ at which total variation just flattens what back-projected errors put into a pixel.

    Noise adds up over the views like their root. The error of drawing an edge in square pixels
    is the same in every view, so it adds up like their number; it goes with the edge's contrast.
    """
    views, fineness = len(scan.angles), scan.pixel_size / scan.spacing
    levels = np.sort(abs(rough), axis=None)
    mass = np.cumsum(levels, dtype=float)
    contrast = float(levels[np.searchsorted(mass, _BULK * mass[-1])])
    from_edges = views * contrast * scan.pixel_size**2 * fineness
    from_noise = noise * scan.pixel_size * math.sqrt(views * max(fineness, 1))
    # Where the noise rivals the contrast only large shapes can be kept, which takes more.
    from_noise *= float(safe_divide(from_noise, from_edges)) ** _GROWTH
    return math.hypot(_NOISE * from_noise, _EDGES * from_edges)


def _for_squares(scan: Geometry, g: Array, noise: float, order: int, is_bounded: bool) -> float:
    """The λ of least expected error, for the squared norm of f's derivative of this order.

    A view's spectrum is a slice of the image's, so the views' mean power shows the signal at each
    frequency. Even without noise, waves as short as the pixels are aliased, and must be damped.
    """
    power = np.mean(fft.cosine(g.astype(float), 1) ** 2, axis=(0, 1))
    cycles = scan.frequencies * scan.pixel_size
    power, overlap, cycles = (x[cycles <= 0.5] for x in (power, scan.overlap, cycles))
    lams = scan.ray_gain * np.geomspace(1e-6, 1e6, 241)
    gains, roughness = scan.ray_gain * overlap, (2 * np.sin(np.pi * cycles)) ** (2 * order)
    kept = gains / (gains + lams[:, None] * roughness)
    errors = (1 - kept) ** 2 * np.maximum(power - noise**2, 0) + (kept * noise) ** 2 / overlap
    from_noise = lams[np.argmin(errors @ (1 / overlap))] * (_BOUNDED if is_bounded else 1)
    shortest_gain = 2 / np.pi * len(scan.angles) * scan.pixel_size**3 / scan.spacing
    return math.hypot(from_noise, _ALIASED * shortest_gain / 4**order)


def _moments_in_shadow(weights: ArrayLike | None, g: Array) -> tuple[float, float]:
    """The mean and the mean square of the weights, over the rays that pass through the object."""
    shadow = abs(g).sum(axis=0, dtype=float)
    given = to_host(as_weights(1 if weights is None else weights, shadow.shape)).astype(float)
    mean, mean_square = (
        float(safe_divide(np.sum(shadow * given**k), shadow.sum())) for k in (1, 2)
    )
    return mean or 1.0, mean_square or 1.0
