"""One frame under `penalty="log"`: from its values to photon counts, and back."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import as_array, to_device_of, to_host
from invprob.core.driver import step_limit
from invprob.core.progress import counted
from invprob.core.solution import Solution
from invprob.core.space import ArraySpace
from invprob.functions.bounds import as_bounds
from invprob.imaging.frames import Batch
from invprob.imaging.noise.model import NoiseModel
from invprob.imaging.observation import Observation, Request
from invprob.imaging.photons.block_shrinkage import BlockShrinkage
from invprob.imaging.photons.scale import PhotonScale, Survey, Transfer, sky_weight
from invprob.imaging.photons.steps import Counts, Iteration
from invprob.linear.grids.interpolation import interpolated

_STEPS = 36  # as many as about 300 plain ones
_WARM_UP, _FIRST_WEIGHT = 8, 0.02  # the steps after which the weight is chosen, and until then
_AVERAGED = 10  # the last steps, whose blocks lie differently
_THRESHOLD = 0.12  # times ‖psf‖, which is twice the noise that a step brings into √x
_CURVATURE = 0.35  # times λ: more suits solid objects, and less suits spots


class PhotonFrame:
    """A frame's data, noise and levels. The background's least value counts as light of f."""

    def __init__(self, observation: Observation, batch: Batch) -> None:
        self._observation, self.batch = observation, batch
        self._g = observation.frames.gather(observation.image, batch)
        self._background, self._level = None, 0.0
        if observation.background is not None:
            background = observation.frames.gather(observation.background, batch)
            self._level = float(background.min())
            self._background = background - self._level
        g = to_host(self._g if self._background is None else self._g - self._background)
        seen = None if batch.weights is None else to_host(batch.weights) > 0
        if seen is not None and not seen.all():
            g = interpolated(np.where(seen, g, 0), seen)
            self._g = np.where(batch.weights > 0, self._g, to_device_of(g, self._g))
        noise = observation.noise if not observation.frames.is_weighted else None
        self._noise = NoiseModel.of(noise).fitted(to_host(self._g), observation.psf, seen)
        self._survey = Survey(g, observation.blur, self._g)

    def restored(self, request: Request, transfer: Transfer) -> tuple[Solution, PhotonScale]:
        scale, lam = self._model(request, transfer)
        margin, counts, strength = self._observation.margin, self._counts(scale), lam / scale.lam
        threshold = strength * _THRESHOLD * float(np.linalg.norm(self._observation.psf))
        shrink = BlockShrinkage(self._g.shape, threshold, _CURVATURE * lam)
        start = margin.extended(self._start(request.x0, scale))
        iteration = Iteration(counts, start, shrink, *self._limits(request.bounds, scale))
        steps = min(_STEPS, step_limit(request.max_iter))
        interruption = f"max_iter = {steps} was reached"
        for step in counted(range(steps), "step"):
            if step == _WARM_UP and scale.weight is None:
                x, log = iteration.x[margin.frame], iteration.log[margin.frame]
                scale = replace(scale, weight=sky_weight(x, log, iteration.expected, transfer))
            weight = _FIRST_WEIGHT if step < _WARM_UP else strength * scale.weight
            iteration.step(weight, is_averaged=step >= _STEPS - _AVERAGED)
            try:
                if request.callback:
                    request.callback(self._values(iteration.root**2, scale))
            except StopIteration:
                interruption = "the callback ended the solve"
                break
        message = f"All {_STEPS} steps were taken. No gap certifies a minimum under this prior."
        if iteration.steps < _STEPS:
            message = f"Not converged: {interruption} after {iteration.steps} of {_STEPS} steps."
        f, noise = iteration.result()[margin.frame], self._noise.deviation(self._g)
        pearson, mean_square = counts.misfits(iteration.expected)
        solution = Solution(
            f=self._values(f, scale),
            bias=0.0,
            lam=lam,
            objective=pearson / 2,
            gap=None,
            converged=iteration.steps == _STEPS,
            iterations=iteration.steps,
            method="richardson-lucy",
            message=message,
            noise=noise,
            model_error=math.sqrt(max(scale.unit**2 * mean_square - noise**2, 0)),
        )
        return solution, replace(scale, weight=scale.weight or _FIRST_WEIGHT)

    def _model(self, request: Request, transfer: Transfer) -> tuple[PhotonScale, float]:
        scale, index = self._survey.scale(self._noise, transfer), self.batch.indices[0]
        series = self._observation.frames.series_shape
        if request.scale is not None:
            scale = request.scale.of_frame(index, series).under(self._survey.darkest, scale)
        if isinstance(request.lam, str):
            return scale, scale.lam
        return scale, float(self._observation.frames.for_each(request.lam, "lam")[index])

    def _counts(self, scale: PhotonScale) -> Counts:
        saturation, background = self._observation.saturation, self._background
        values = ((self._g - scale.zero) / scale.unit).astype(np.float32)
        clipped = None if saturation is None else self._g >= saturation
        return Counts(
            self._observation.blur,
            values,
            None if background is None else (background / scale.unit).astype(np.float32),
            _reliability(self.batch.weights, values),
            clipped if clipped is not None and clipped.any() else None,
        )

    def _start(self, x0: Any, scale: PhotonScale) -> Array:
        if x0 is None:
            return to_device_of(self._survey.start(scale), self._g)
        x0 = to_device_of(self._observation.frames.gather(x0, self.batch), self._g)
        return as_array(((x0 + self._level - scale.zero) / scale.unit).astype(np.float32))

    def _limits(self, bounds: Any, scale: PhotonScale) -> tuple[float, float]:
        """In photons. The scene is not negative where a background is given."""
        given = as_bounds(bounds, ArraySpace(1), np.zeros(()), is_complex=False)
        lowest, highest = (x.item() for x in given) if given else (-math.inf, math.inf)
        if lowest == -math.inf and self._observation.background is not None:
            lowest = 0.0
        limits = max(lowest + self._level, scale.floor), highest + self._level
        low, high = (float((limit - scale.zero) / scale.unit) for limit in limits)
        return min(low, high), high

    def _values(self, x: Array, scale: PhotonScale) -> Array:
        return as_array(x.astype(self._g.dtype) * scale.unit + (scale.zero - self._level))


def _reliability(weights: Any, counts: Array) -> Any:
    """What the weights say beyond the Poisson loss, which already weighs by 1/counts.

    They may be inverse variances, or relative to the noise model. A pixel counts for less only if
    its weight is under half the median in both readings.
    """
    if weights is None or weights.dtype == bool:
        return None if weights is None else weights.astype(np.float32)
    readings = weights, weights * np.maximum(counts, 1)
    relative, inverse = (w / float(np.median(w[weights > 0])) for w in readings)
    return np.minimum(2 * np.maximum(relative, inverse), 1).astype(np.float32)
