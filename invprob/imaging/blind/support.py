"""Where a psf is not zero: pruning, cropping, padding and scaling it."""

from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.imaging.optics.measured import centred
from invprob.imaging.optics.shapes import offsets, unit_sum

_LIGHTEST_ISLAND = 0.04  # of the psf's sum
_MARGIN = 4  # pixels by which the psf may grow on each side in one round


def pruned(psf: Array, faint: float, smoothing: float) -> Array:
    """Without its noise: light islands, and entries under `faint` times the peak once smoothed."""
    from scipy import ndimage

    smooth = ndimage.gaussian_filter(psf, smoothing, mode="constant")
    psf = psf * (smooth > faint * smooth.max())
    islands, _ = ndimage.label(psf, np.ones((3, 3)))
    masses = np.bincount(islands.ravel(), psf.ravel())
    return unit_sum(psf * (masses >= min(_LIGHTEST_ISLAND * masses.sum(), masses.max()))[islands])


def trimmed(psf: Array) -> Array:
    return psf[tuple(slice(at.min(), at.max() + 1) for at in psf.nonzero())]


def framed(psf: Array, size: int) -> Array:
    """With room to grow, but odd sides of about `size` at most: the brightest part, if need be."""
    psf = trimmed(psf)
    for _ in range(2):
        rows = min(len(psf) + 2 * _MARGIN, size) | 1
        if rows < len(psf):
            start = int(np.convolve(psf.sum(axis=1), np.ones(rows), "valid").argmax())
            psf = psf[start : start + rows]
        spare = rows - len(psf)
        psf = np.pad(psf, [(spare // 2, spare - spare // 2), (0, 0)]).T
    return psf


def zoomed(psf: Array, factor: float) -> Array:
    """Scaled about psf.shape // 2 by linear interpolation."""
    for axis, n in enumerate(psf.shape):
        (new,) = offsets((n // 2 + 1) * factor - 1)
        shares = np.maximum(1 - abs(new[:, None] / factor - (np.arange(n) - n // 2)), 0)
        psf = np.moveaxis(np.tensordot(shares, psf, (1, axis)), 0, axis)
    return unit_sum(psf)


def centroid(psf: Array) -> Array:
    """Relative to psf.shape // 2."""
    from scipy import ndimage

    return np.asarray(ndimage.center_of_mass(psf) - np.array(psf.shape) // 2)


def placed(psf: Array, at: Any = 0.0) -> Array:
    """Padded so that its centroid is within half a pixel of `at`, and no picture is displaced."""
    origin = np.rint(centroid(psf) - at).astype(int) + np.array(psf.shape) // 2
    return unit_sum(np.pad(centred(psf.astype(float), origin), 1))
