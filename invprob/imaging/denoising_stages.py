"""The filters that `denoise` runs in turn: a hard threshold, and two Wiener stages."""

from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.compute.device import as_array
from invprob.compute.patches import filter_patches, match_patches
from invprob.compute.sliding_dct import filter_windows
from invprob.imaging.optics.shapes import gaussian
from invprob.operators.convolution import Convolution


class _Stage(NamedTuple):
    kept: float
    """The share of the noise that is put back into the estimate, to be filtered anew."""
    sigma: float
    """The deviation that is assumed for it, relative to the image's."""
    regression: float
    groups: dict[str, int]


# Each stage has its grid of patches shifted, so that its errors differ from those of its pilot.
_FIRST_GROUPS = {"radius": 8, "shift": 1}
_WIENER_STAGES = (
    _Stage(kept=1.0, sigma=0.9, regression=0.6, groups={"size": 16, "radius": 16, "shift": 2}),
    _Stage(kept=0.6, sigma=0.48, regression=0.85, groups={"size": 32, "radius": 20, "shift": 0}),
)
STAGES = 1 + len(_WIENER_STAGES)
# Patches are matched on the estimate with this share of the noise. On a smooth guide the nearest
# ones would be overlapping neighbours, which share their noise.
_GUIDE_NOISE = 0.4
_MEAN_WIDTH = 12.0  # pixels: a Gaussian mean this wide has too little noise to add to the error


def filter_in_stages(noisy: Array, spectra: Array) -> Array:
    """Components with the axes (colours, slices, rows, columns), less noise of these spectra.

    The groups are those of the first component.
    """
    if noisy.shape[2] == 1:
        sigmas = _rms(spectra).ravel().tolist()
        return np.stack([filter_windows(x, s) for x, s in zip(noisy, sigmas, strict=True)])
    # The patches of a group overlap, so smooth noise averages out less than its spectrum says.
    spectra = spectra * np.sqrt(np.maximum(safe_divide(_rms(spectra[:, :2, :2]), _rms(spectra)), 1))
    matches, f = match_patches(noisy[0], **_FIRST_GROUPS), np.empty_like(noisy)
    for k, spectrum in enumerate(spectra[:, None]):
        f[k] = filter_patches(noisy[k], spectrum, matches, basis="haar")
    for kept, sigma, regression, groups in _WIENER_STAGES:
        matches = match_patches(f[0] + _GUIDE_NOISE * (noisy[0] - f[0]), **groups)
        for k, spectrum in enumerate(spectra[:, None]):
            data = f[k] + kept * (noisy[k] - f[k])
            f[k] = filter_patches(data, sigma * spectrum, matches, f[k], regression=regression)
    # Groups prefer typical patches, which under skewed noise, as of few photons, are too dark.
    return f + _local_mean(noisy - f)


def _local_mean(x: Array) -> Array:
    return as_array(Convolution(gaussian(_MEAN_WIDTH), x.shape[2:], "reflect").apply(x))


def _rms(spectra: Array) -> Array:
    return np.sqrt((spectra**2).mean(axis=(1, 2), keepdims=True))  # type: ignore[no-any-return]
