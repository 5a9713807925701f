"""Half-quadratic splitting with momentum, for frames along the first axis in units of the noise:

    z = denoise(f, t),     f = the minimiser of the data's loss + (ρ/2)‖f − z‖²,     ρ ∝ 1/t².

The level t falls from above the error of the start to below it. The numbers were fitted to the
tuning half of `benchmarks.photographs`.
"""

import math
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import as_array, contiguous
from invprob.compute.patches import filter_patches, match_patches
from invprob.compute.tv_prox import tv_prox
from invprob.imaging.photograph.data_term import DataTerm

STEPS = 6
_FIRST_LEVEL, _LAST_LEVEL = 1.8, 0.55  # times the expected error of the start
_COUPLING, _MOMENTUM, _CAUTIOUS_MOMENTUM = 0.33, 0.9, 0.6
# Beside highlights the start rings, by far more than its expected error.
_WARM_STEPS, _WARM_LEVEL, _WARM_COUPLING = 4, 3.0, 20.0
_REMATCH = 3  # steps
_THRESHOLD = 3.1  # deviations
_WIENER_STEPS, _WIENER_LEVEL, _REGRESSION = 2, 0.9, 0.5
# Total variation mends what cosines do worst, which is an edge with none like it nearby.
_TV_SHARE, _TV_WEIGHT, _TV_STEPS = 0.2, 0.7, 5
_DATA_SHARE = 0.25  # of the last f in the result, which returns some of the faintest texture


def restored(data: DataTerm, start: Array, error: float, bounds: Any = None) -> Array:
    """From a start of about this rms error."""
    levels = np.geomspace(_FIRST_LEVEL, _LAST_LEVEL, STEPS).tolist()
    couplings = [_COUPLING] * STEPS
    if data.has_highlights:
        levels[:0] = np.geomspace(_WARM_LEVEL, _FIRST_LEVEL, _WARM_STEPS, endpoint=False).tolist()
        couplings[:0] = np.geomspace(
            _WARM_COUPLING, _COUPLING, _WARM_STEPS, endpoint=False
        ).tolist()
    momentum = _MOMENTUM if data.is_linear else _CAUTIOUS_MOMENTUM
    denoise, f, z = _Denoiser(start), start, None
    for step, (level, coupling) in enumerate(zip(levels, couplings, strict=True)):
        left = len(levels) - 1 - step
        previous, z = z, _within(bounds, denoise(f, error * level, left, z))
        ahead = z if previous is None else z + momentum * (z - previous)
        f = data.prox(ahead, coupling / (error * levels[step + (left > 0)]) ** 2)
    return _within(bounds, z + _DATA_SHARE * (f - z))


def _within(bounds: Any, f: Array) -> Array:
    return f if bounds is None else as_array(np.clip(f, *bounds))


class _Denoiser:
    """It keeps its groups of patches, and the dual of total variation, from step to step."""

    def __init__(self, f: Array) -> None:
        planes = f.reshape(-1, *f.shape[-2:])
        self._fields = [np.zeros_like(plane, shape=(2, *plane.shape)) for plane in planes]

    def __call__(self, f: Array, level: float, left: int, earlier: Any) -> Array:
        stack = f.reshape(len(f), -1, *f.shape[-2:])
        if earlier is None or left % _REMATCH == _REMATCH - 1:
            self._matches = match_patches(stack, shift=2 * (left % 2 == 0))
        if left >= _WIENER_STEPS:
            z = filter_patches(stack, level, self._matches, threshold=_THRESHOLD)
        else:
            pilot, regression = earlier.reshape(stack.shape), _REGRESSION * (not left)
            z = filter_patches(
                stack, _WIENER_LEVEL * level, self._matches, pilot, regression=regression
            )
        z = z.reshape(f.shape)
        return as_array(z + _TV_SHARE * (self._flattened(f, _TV_WEIGHT * level) - z))

    def _flattened(self, f: Array, weight: float) -> Array:
        planes = []
        for k, plane in enumerate(f.reshape(-1, *f.shape[-2:])):
            plane, self._fields[k] = tv_prox(
                contiguous(plane), self._fields[k], weight, (-math.inf, math.inf), _TV_STEPS
            )
            planes.append(plane)
        return np.stack(planes).reshape(f.shape)
