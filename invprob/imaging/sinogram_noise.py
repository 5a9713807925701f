"""The noise of a sinogram, and the weight of total variation that it calls for."""

import math

import numpy as np

from invprob.compute.arrays import Array, ratio
from invprob.operators.radon_geometry import Geometry

_SHADOW = 0.1  # of the largest line integral: rays above it pass through the object
_BIN = 4  # detectors, over which a scintillator may correlate the noise
_BULK = 0.85  # of an object's mass is no denser than its contrast: small inserts do not count
_NOISE, _GROWTH, _EDGES = 1.6, 0.25, 0.03


def tv_weight(scan: Geometry, start: Array, noise: float) -> float:
    """The λ at which total variation just flattens what back-projected errors put into a pixel.

    Noise adds up over the views like their root. The error of drawing an edge in square pixels
    is the same in every view, so it adds up like their number; it goes with the edge's contrast,
    which a rough reconstruction `start` shows. The three constants minimise the mean squared
    error over simulated scans, which `benchmarks/tomography.py` checks on others.
    """
    views, fineness = len(scan.angles), scan.pixel_size / scan.spacing
    levels = np.sort(abs(start), axis=None)
    mass = np.cumsum(levels, dtype=float)
    contrast = float(levels[np.searchsorted(mass, _BULK * mass[-1])])
    from_edges = views * contrast * scan.pixel_size**2 * fineness
    from_noise = noise * scan.pixel_size * math.sqrt(views * max(fineness, 1))
    # Where the noise rivals the contrast only large shapes can be kept, which takes more.
    from_noise *= float(ratio(from_noise, from_edges)) ** _GROWTH
    return math.hypot(_NOISE * from_noise, _EDGES * from_edges)


def noise_level(g: Array, angles: Array) -> float:
    """The standard deviation of white noise that would disturb an image as much as g's does.

    Each estimate errs upwards only: one through fine detail, the other if the object is cut off.
    """
    g = g[np.argsort(angles)].astype(float)
    roughness = math.sqrt(_roughness(g, 1) * _roughness(g, _BIN))
    level = min(roughness, _inconsistency(g, np.sort(angles)))
    return level if level < math.inf else 0.0


def _roughness(g: Array, width: int) -> float:
    """From high differences of the sums of `width` detectors, in the object's shadow."""
    g = g[:, : g.shape[1] // width * width].reshape(len(g), -1, width).sum(axis=2)
    across = 2 if len(g) > 2 else 0
    differences = np.diff(np.diff(g, 4, axis=1), across, axis=0)
    if not differences.size:
        return math.inf
    centres = abs(g[across // 2 : len(g) - across // 2, 2:-2])
    typical = np.median(abs(differences[centres >= _SHADOW * centres.max()])) / 0.6745
    return float(typical) / math.sqrt(math.comb(8, 4) * math.comb(2 * across, across) * width)


def _inconsistency(g: Array, angles: Array) -> float:
    """From the lowest three moments of the views, which any object makes smooth in the angle."""
    if len(g) < 12:
        return math.inf
    polynomials = np.linalg.qr(np.vander(np.linspace(-1, 1, g.shape[1]), 3))[0]
    phases = np.outer(angles, np.arange(min(len(g) // 4, 16) + 1))
    waves, moments = np.hstack([np.cos(phases), np.sin(phases)]), g @ polynomials
    fit, _, rank, _ = np.linalg.lstsq(waves, moments, rcond=1e-8)
    return math.sqrt(np.sum((moments - waves @ fit) ** 2) / (moments.shape[1] * (len(g) - rank)))
