"""Restoration of stars and fluorescence: the Poisson loss under a prior on log f."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, reuse_freed_memory
from invprob.compute.device import as_array, on_device, to_device_of, to_host
from invprob.compute.memory import require_memory
from invprob.core.driver import step_limit
from invprob.core.options import outside, require_callback, require_number
from invprob.core.progress import counted
from invprob.core.solution import ConvergenceWarning, Solution, for_the_user, joined
from invprob.functions.regression import Poisson
from invprob.imaging.block_shrinkage import BlockShrinkage
from invprob.imaging.blur import blur
from invprob.imaging.default_rule import SPARSE, skewness
from invprob.imaging.frames import Batch
from invprob.imaging.noise_model import NoiseModel
from invprob.imaging.observation import Observation, Request
from invprob.imaging.photon_scale import PhotonScale, Survey, Transfer, evident_weight
from invprob.imaging.photon_steps import Counts, Iteration
from invprob.linear.grids.interpolation import interpolated
from invprob.solvers.noise import Covariance

_STEPS = 36
_WARM_UP, _FIRST_WEIGHT = 8, 0.02  # the steps after which the weight is chosen, and until then
_AVERAGED = 10  # the last steps, whose blocks lie differently
_THRESHOLD = 0.2  # times ‖psf‖, which is twice the noise that a step brings into √x
_CURVATURE = 0.35  # times λ
_NEGATIVE = 0.5  # of its sum: the noise of a measured psf stays under this
_ARRAYS = 14  # of the grid's size, in single precision


def suits(observation: Observation) -> bool:
    """Whether the image is of sources on a dark ground, or is a stack with photon noise.

    Lights in a photograph at night are such sources too, but its values are not linear in light.
    """
    image, frames, ndim = observation.image, observation.frames, len(observation.frames.shape)
    is_colour = frames.channel_axes == (2,) and frames.series_shape in ((3,), (4,))
    if ndim < 2 or _unsupported(observation, Request()):
        return False
    batch = next(frames.batches(observation.margin.grid))
    g, weights = to_host(frames.gather(image, batch)), to_host(batch.weights)
    if is_colour and len(np.unique(g.ravel()[:: g.size // 2**14 | 1])) <= 256:
        return False
    if skewness(g, weights, ndim) > SPARSE:
        return True
    return ndim > 2 and bool(NoiseModel().fitted(g, observation.psf, weights).gain)


def restore(observation: Observation, request: Request) -> Solution:
    """Frame by frame, each with its own noise model and weights."""
    _require_supported(observation, request)
    reuse_freed_memory()
    frames, psf = observation.frames, observation.psf
    if psf.ndim > 2 and not observation.varies:
        # The usual margin would double the size of a stack.
        tight = blur(psf, frames.shape, observation.boundary, observation.center, tight=True)
        observation = replace(observation, blur=tight)
    transfer = Transfer(psf, frames.shape)
    f, parts, scales = frames.blank_image(), {}, {}
    for batch in frames.batches(observation.margin.grid):
        for index in batch.indices:
            frame = _Frame(observation, Batch([index], batch.weights))
            parts[index], scales[index] = frame.restored(request, transfer)
            frames.scatter(parts[index].f, frame.batch, f)
            parts[index] = replace(parts[index], f=f)

    def of_frames(name: str) -> Any:
        table = np.full(frames.series_shape, np.median([getattr(p, name) for p in parts.values()]))
        for index, part in parts.items():
            table[index] = getattr(part, name)
        return table if table.ndim else float(table)

    lams, scale = of_frames("lam"), PhotonScale.stacked(scales, frames.series_shape)
    whole = joined(
        list(parts.values()),
        lam=float(np.median(lams)),
        member_lams=lams,
        noise=of_frames("noise"),
        model_error=float(np.median(of_frames("model_error"))),
        settings={"lam": lams, "scale": scale},
    )
    if not whole.converged:
        warnings.warn(whole.message, ConvergenceWarning, stacklevel=outside())
    return for_the_user(whole)


class _Frame:
    """One frame's data, less the part of the background that varies."""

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
        steps, total, averaged, interruption = min(_STEPS, step_limit(request.max_iter)), 0.0, 0, ""
        for step in counted(range(steps), "step"):
            iteration.step(_FIRST_WEIGHT if step < _WARM_UP else strength * scale.weight)
            if step == _WARM_UP - 1 and scale.weight is None:
                x, log = iteration.x[margin.frame], iteration.log[margin.frame]
                scale = replace(scale, weight=evident_weight(x, log, iteration.expected, transfer))
            if step >= _STEPS - _AVERAGED:
                total, averaged = total + iteration.root**2, averaged + 1
            if request.callback:
                try:
                    request.callback(self._values(iteration.root**2, scale))
                except StopIteration:
                    interruption = "the callback ended the solve"
                    break
        x = iteration.with_the_flux(total / averaged if averaged else iteration.root**2)
        converged = iteration.steps == _STEPS
        message = f"All {_STEPS} steps were taken. No gap certifies a minimum under this prior."
        if not converged:
            reason = interruption or f"max_iter = {steps} was reached"
            message = f"Not converged: {reason} after {iteration.steps} of {_STEPS} steps."
        noise = self._noise.deviation(self._g)
        misfit = (counts.ratio(iteration.expected) - 1) * iteration.expected
        weights = np.ones_like(misfit) if counts.weights is None else counts.weights
        squares, count = float(np.sum(weights * misfit**2)), float(np.sum(weights))
        solution = Solution(
            f=self._values(x[margin.frame], scale),
            bias=0.0,
            lam=lam,
            objective=float(np.sum(weights * misfit**2 / iteration.expected)) / 2,
            gap=None,
            converged=converged,
            iterations=iteration.steps,
            method="richardson-lucy",
            message=message,
            noise=noise,
            model_error=math.sqrt(max(scale.unit**2 * squares / count - noise**2, 0)),
        )
        return solution, scale if scale.weight else replace(scale, weight=_FIRST_WEIGHT)

    def _model(self, request: Request, transfer: Transfer) -> tuple[PhotonScale, float]:
        scale, index = self._survey.scale(self._noise, transfer), self.batch.indices[0]
        series = self._observation.frames.series_shape
        if request.scale is not None:
            scale = request.scale.of_frame(index, series).under(self._survey.darkest, scale)
        if isinstance(request.lam, str):
            return scale, scale.lam
        lam = np.broadcast_to(to_host(request.lam), series)[index]
        return scale, require_number(float(lam), "lam", allow_zero=True)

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
        lowest, highest = bounds or (None, None)
        if lowest is None:
            lowest = -math.inf if self._observation.background is None else 0.0
        highest = math.inf if highest is None else highest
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


def _unsupported(observation: Observation, request: Request) -> list[str]:
    is_numeric = np.asarray(to_host(request.lam)).dtype.kind in "iuf"
    given = {
        "complex data": observation.frames.dtype.kind == "c",
        "psf with negative lobes": np.minimum(observation.psf, 0).sum() < -_NEGATIVE,
        "loss but Poisson()": request.loss not in (None, Poisson()),
        "rule for lam": not (is_numeric or request.lam == "auto"),
        "bounds for each pixel": any(map(np.ndim, request.bounds or ())),
        "Covariance": isinstance(observation.noise, Covariance),
        "std": request.std,
        "method": request.method != "auto",
        "tol": request.tol is not None,
    }
    return [name for name, is_given in given.items() if is_given]


def _require_supported(observation: Observation, request: Request) -> None:
    if refused := _unsupported(observation, request):
        raise ValueError(
            f'penalty="log" takes no {refused[0]}: it is a fixed number of steps on photon counts. '
            'Leave that out, or pass penalty="gradient".'
        )
    if not (request.scale is None or isinstance(request.scale, PhotonScale)):
        raise ValueError(
            f'scale is {request.scale!r}. For penalty="log", take it from the settings of a '
            "solution under that penalty, or leave it out."
        )
    require_callback(request.callback)
    if not on_device(observation.image):
        grid = observation.margin.grid
        require_memory(
            4 * _ARRAYS * math.prod(grid),
            f"Deblurring a frame on a grid of {' × '.join(map(str, grid))} pixels",
            "Pass overlapping parts of the image with sol.settings, or crop the psf.",
        )
