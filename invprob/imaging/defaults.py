"""What `deblur` decides when it is not told: which pixels to distrust, and which prior to use."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from invprob.choosing.rule import Rule
from invprob.compute.arrays import Array, dot, safe_divide
from invprob.imaging import fixed_penalties
from invprob.imaging.defects import with_ceiling, with_noise_model, without_fainter_outliers
from invprob.imaging.noise.model import NoiseModel
from invprob.imaging.observation import Observation, Request
from invprob.imaging.photons import restorer as photons
from invprob.imaging.pilot import pilot
from invprob.solvers.noise import Covariance

_LEAST_SIDE = 16  # pixels: two patches
# A Gaussian field, for which a quadratic penalty is right, has differences of kurtosis 3.
_HEAVY_TAILED = 3.5
_LEAST_LAM = 1e-6  # under which there is too little noise for a prior to matter


def with_defaults(
    observation: Observation, request: Request, saturation: Any, is_differentiated: bool
) -> tuple[Observation, Request]:
    """A fixed penalty or a numeric λ states the problem, and that is solved as it stands.
    Otherwise defects are sought and, if no argument belongs to another solver, a prior chosen."""
    level, penalty = _level(saturation), request.penalty
    # The model of defects is one of real pixels with independent noise.
    is_ordinary = observation.frames.dtype.kind == "f" and not isinstance(
        observation.noise, Covariance
    )
    is_left_open = penalty == "auto" and isinstance(request.lam, str | Rule)
    is_left_open = is_left_open and is_ordinary and request.loss is None and not is_differentiated
    is_adaptive = penalty not in ("auto", *fixed_penalties.PENALTIES)
    if is_adaptive and not is_ordinary:
        raise ValueError(
            f'penalty="{penalty}" needs a real image with independent noise. For a complex one, or '
            'a Covariance, pass penalty="gradient".'
        )
    if is_left_open or is_adaptive or isinstance(observation.noise, NoiseModel):
        observation = with_noise_model(observation, level)
    else:
        observation = replace(observation, saturation=None if level == math.inf else level)
    observation = with_ceiling(observation, is_given=level is not None)

    is_linear = (observation.gamma or 1) == 1
    may_choose = is_left_open and request.is_plain
    if may_choose and is_linear and photons.suits(observation):
        penalty = "log"
    if penalty != "log":
        observation = without_fainter_outliers(observation)
    if penalty == "auto":
        is_photograph = may_choose and (not is_linear or _has_edges(observation))
        penalty = "patches" if is_photograph else "gradient"
    if not is_linear and penalty != "patches":
        raise ValueError(
            f'gamma is {observation.gamma:g}, which only penalty="patches" can undo. Pass that, or '
            "deblur image**gamma and take the root of the result."
        )
    return observation, replace(request, penalty=penalty)


def _level(saturation: Any) -> float | None:
    """None if it is to be found, and infinity if there is none."""
    if saturation is None:
        return math.inf
    if isinstance(saturation, str) and saturation == "auto":
        return None
    if isinstance(saturation, str | bool) or np.ndim(saturation) or not saturation > -math.inf:
        raise ValueError(
            f'saturation is {saturation!r}. Give the level at which pixels clip, "auto" or None.'
        )
    return float(saturation)


def _has_edges(observation: Observation) -> bool:
    """Whether the pilot's detail is heavy-tailed, as that of objects with outlines is."""
    shape = observation.frames.shape
    if len(shape) not in (2, 3) or min(shape[-2:]) < _LEAST_SIDE:
        return False
    first = observation.cached(pilot)
    kurtoses = [_kurtosis(scene[observation.margin.frame]) for scene in first.scenes.values()]
    return first.solution.lam > _LEAST_LAM and float(np.median(kurtoses)) > _HEAVY_TAILED


def _kurtosis(f: Array) -> float:
    """Of the differences along rows and along columns, on average."""
    total = 0.0
    for differences in f[..., 1::2, :] - f[..., :-1:2, :], f[..., 1::2] - f[..., :-1:2]:
        differences = differences - differences.mean()
        squares = (differences / (float(abs(differences).max()) or 1.0)) ** 2
        total += float(safe_divide(dot(squares, squares) * squares.size, float(squares.sum()) ** 2))
    return total / 2
