"""The restorer of `deblur` for the prior "patches"."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, reuse_freed_memory, trailing
from invprob.compute.device import as_array, on_device
from invprob.compute.memory import require_memory
from invprob.core.solution import Solution, for_the_user
from invprob.imaging.frames import Batch, Index
from invprob.imaging.observation import Observation, Request
from invprob.imaging.photograph import splitting
from invprob.imaging.photograph.data_term import DataTerm
from invprob.imaging.photograph.model import Model, echo_variance, model_and_start

# Colours are restored together unless their noise, or their contrast, differs by more than this.
_LIKE_NOISE, _LIKE_CONTRAST = 2.0, 4.0
_LEAST_NOISE = 1e-5  # of a frame's range: single precision resolves no less, so the pilot stands
_MAX_WEIGHT = 10.0  # times the usual one, since few steps cannot fit a pixel more closely
_ARRAYS = 20  # of the grid's size, in single precision


def restore(observation: Observation, request: Request) -> Solution:
    """From the pilot, by half-quadratic splitting for each grey frame or triple of colours."""
    _require_supported(observation, request)
    reuse_freed_memory()
    model, start = model_and_start(observation, request)
    f, loss = as_array(start.solution.f).copy(), 0.0
    for indices in _groups(model, list(start.scenes)):
        scenes = np.stack([start.scenes[index] for index in indices])
        loss += _restore_group(observation, model, request.bounds, indices, scenes, f)
    if request.bounds:
        f = np.clip(f, *_limits(request.bounds))

    lams = sorted(float(model.lam[index]) for index in start.scenes)
    lam, scale = (x if np.ptp(x) else float(x.flat[0]) for x in (model.lam, model.scale))
    allowed = float(np.median([model.deviation[index] for index in start.scenes]))
    noise = None if observation.frames.is_weighted else observation.pixel_noise
    solution = Solution(
        f=f,
        bias=0.0,
        lam=lams[len(lams) // 2],
        member_lams=lam,
        objective=loss,
        gap=None,
        converged=True,
        iterations=splitting.STEPS,
        method="half-quadratic splitting",
        message=f"All {splitting.STEPS} steps were taken. No gap certifies this prior's result.",
        choice=model.choice,
        model_error=None if noise is None else math.sqrt(max(allowed**2 - noise**2, 0)),
        settings={"lam": lam, "scale": scale, "psf_error": model.psf_error, "gamma": model.gamma},
    )
    return for_the_user(solution)


def _groups(model: Model, indices: list[Index]) -> Iterator[list[Index]]:
    """The first three along a last axis of three or four are colours."""
    left = set(indices)
    for index in indices:
        group, colours = [index], [(*index[:-1], k) for k in range(3)]
        if model.lam.shape[-1:] in ((3,), (4,)) and index[-1] == 0 and left >= set(colours):
            noise, contrast = (x[index[:-1]][:3] for x in (model.deviation, model.scale))
            if noise.max() < _LIKE_NOISE * noise.min():
                group = colours if contrast.max() < _LIKE_CONTRAST * contrast.min() else group
        if index in left:
            yield group
            left -= set(group)


def _restore_group(
    observation: Observation,
    model: Model,
    bounds: Any,
    indices: list[Index],
    scenes: Array,
    result: Array,
) -> float:
    """Write these frames into `result`, from the pilot's `scenes`, and return their loss."""
    frames, batch = observation.frames, Batch(indices, None)
    usual = frames.usual_weight(indices)
    lam = math.exp(np.mean([np.log(model.lam[index]) for index in indices])) / usual
    sigma = float(np.mean([model.deviation[index] for index in indices]))
    unit, zero = sigma / math.sqrt(usual), float(scenes.mean()) if model.gamma == 1 else 0.0
    if not unit or unit <= _LEAST_NOISE * float(scenes.max() - scenes.min()):
        return 0.0

    def in_noise_units(x: Any) -> Array:
        return as_array(((x - zero) / unit).astype(np.float32))

    weights = np.stack([frames.weights_of(index) for index in indices]).astype(np.float32)
    weights = np.minimum(weights / usual, _MAX_WEIGHT)
    g = np.where(weights > 0, in_noise_units(observation.data(batch).reshape(weights.shape)), 0)
    scenes = in_noise_units(scenes)
    if model.psf_error:
        echoes = echo_variance(observation, scenes.mean(axis=0), model.psf_error)
        weights = weights / np.maximum(weights * echoes.astype(np.float32), 1)
    data = DataTerm(observation, g, weights, frames.clipped_in(indices), model.gamma)
    limits = bounds and in_noise_units(np.array(_limits(bounds))).tolist()
    f = splitting.restored(data, scenes, data.expected_error(lam), limits)
    inside = f[trailing(observation.margin.frame)].astype(frames.dtype)
    frames.scatter(inside * unit + zero, batch, result)
    return data.value(f) * sigma**2


def _limits(bounds: Any) -> tuple[float, float]:
    lowest, highest = bounds
    return -math.inf if lowest is None else lowest, math.inf if highest is None else highest


def _require_supported(observation: Observation, request: Request) -> None:
    frames, grid = observation.frames, observation.margin.grid
    if len(grid) not in (2, 3):
        raise ValueError(
            f'penalty="patches" needs frames of 2 or 3 axes, but these have shape {frames.shape}. '
            'Pass penalty="gradient" or "tv".'
        )
    if request.solver_options:
        raise ValueError(
            f'penalty="patches" takes a fixed number of steps within bounds that are two numbers, '
            f'and cannot use this {" or ".join(request.solver_options)}. Pass penalty="gradient" '
            'or "tv".'
        )
    if request.bounds and not np.less_equal(*_limits(request.bounds)):
        raise ValueError(f"bounds is {request.bounds}. Give (lowest, highest), in that order.")
    if not on_device(observation.image):
        require_memory(
            4 * _ARRAYS * math.prod(grid) * min(math.prod(frames.series_shape), 3),
            f"Deblurring a frame on a grid of {' × '.join(map(str, grid))} pixels",
            "Pass overlapping parts of the image with sol.settings, or crop the psf.",
        )
