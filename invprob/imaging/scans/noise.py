"""The noise of a sinogram, from the data alone."""

import math

import numpy as np

from invprob.compute.arrays import Array

_SHADOW = 0.1  # of the largest line integral: rays above it pass through the object
_BIN = 4  # detectors, over which a scintillator may correlate the noise


def noise_level(g: Array, angles: Array) -> float:
    """The standard deviation of white noise that would disturb an image as much as g's does.

    Each estimate errs upwards only: one through fine detail, the other if the object is cut off.
    """
    g = g[np.argsort(angles)].astype(float)
    roughness = math.sqrt(_roughness(g, 1) * _roughness(g, _BIN))
    level = min(roughness, _inconsistency(g, np.sort(angles)))
    return level if level < math.inf else 0.0


def robust_deviation(x: Array) -> float:
    """The standard deviation of Gaussian numbers about 0, from their median size."""
    return float(np.median(abs(x))) / 0.6745 if x.size else math.inf


def high_differences(x: Array, lag: int = 1) -> Array:
    """Fourth differences along the last axis, scaled so that white noise keeps its variance."""
    for _ in range(4):
        x = x[..., lag:] - x[..., :-lag]
    return x / math.sqrt(math.comb(8, 4))


def _roughness(g: Array, width: int) -> float:
    """From high differences of the sums of `width` detectors, in the object's shadow."""
    g = g[:, : g.shape[1] // width * width].reshape(len(g), -1, width).sum(axis=2)
    across = 2 if len(g) > 2 else 0
    differences = np.diff(high_differences(g), across, axis=0)
    if not differences.size:
        return math.inf
    centres = abs(g[across // 2 : len(g) - across // 2, 2:-2])
    typical = robust_deviation(differences[centres >= _SHADOW * centres.max()])
    return typical / math.sqrt(math.comb(2 * across, across) * width)


def _inconsistency(g: Array, angles: Array) -> float:
    """From the lowest three moments of the views, which any object makes smooth in the angle."""
    if len(g) < 12:
        return math.inf
    polynomials = np.linalg.qr(np.vander(np.linspace(-1, 1, g.shape[1]), 3))[0]
    phases = np.outer(angles, np.arange(min(len(g) // 4, 16) + 1))
    waves, moments = np.hstack([np.cos(phases), np.sin(phases)]), g @ polynomials
    fit, _, rank, _ = np.linalg.lstsq(waves, moments, rcond=1e-8)
    return math.sqrt(np.sum((moments - waves @ fit) ** 2) / (moments.shape[1] * (len(g) - rank)))
