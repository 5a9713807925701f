"""What the restoration of a photograph reads from the data: its noise, psf error and gamma."""

from typing import Any, NamedTuple

import numpy as np

from invprob.choosing.rule import Rule
from invprob.compute.arrays import Array
from invprob.compute.device import as_array, to_host
from invprob.core.choice import Choice
from invprob.imaging.defects import local_mean
from invprob.imaging.frames import Batch, Index
from invprob.imaging.observation import Observation, Request
from invprob.imaging.photograph.data_term import Gamma
from invprob.imaging.photograph.psf_misfit import LEAST_SIDE, Misfit, psf_misfit
from invprob.imaging.pilot import Pilot, pilot

SRGB = 2.2
_CROP = 768  # pixels a side, which show the psf's error well enough
_BETTER = 0.5  # of the evidence against the psf is the most that may be left in linear light
# A psf's error is no white noise: it echoes the edges, and the prior takes echoes for detail.
_ECHO = 8.0
_WINDOW = 2 / 3  # of the psf's sides: how far from an edge most of its echo lies


class Model(NamedTuple):
    lam: Array
    """For each frame, the gradient penalty's, at which the start is solved."""
    scale: Array
    """For each frame, the size of the scene's differences that converts λ to a `deviation`."""
    psf_error: float
    gamma: float
    choice: Choice | None = None

    @property
    def deviation(self) -> Array:
        """Of the white noise that stands for the pixels' own and the model's usual error."""
        return np.asarray(self.scale * self.lam**0.5)


def model_and_start(observation: Observation, request: Request) -> tuple[Model, Pilot]:
    """What was given, the rest as the data show it, and the pilot at that model's λ."""
    frames, is_rule = observation.frames, isinstance(request.lam, str | Rule)
    given: dict[str, Any] = {"psf_error": observation.psf_error, "gamma": observation.gamma}
    given["lam"] = None if is_rule else frames.for_each(request.lam, "lam")
    given["scale"] = None if request.scale is None else frames.for_each(request.scale, "scale")
    if not is_rule and not given["lam"].all():
        raise ValueError(
            'lam is 0, which leaves no prior. For least squares pass penalty="gradient".'
        )
    known = {name: value for name, value in given.items() if value is not None}
    if known.keys() == given.keys():
        model = Model(**known)
    else:
        is_named = is_rule and request.lam != "auto"
        first = pilot(observation, request.lam) if is_named else observation.cached(pilot)
        model = _fitted(observation, first)._replace(**known)
        if all(choice.lam == model.lam[index] for index, choice in first.choices.items()):
            return model, first
    return model, pilot(observation, model.lam if model.lam.ndim else float(model.lam))


def _fitted(observation: Observation, first: Pilot) -> Model:
    frames, energy = observation.frames, float(np.sum(observation.psf**2))
    gamma, error, start_error = _blur_errors(observation, first)
    lam, variance = np.full(frames.series_shape, first.solution.lam), np.zeros(frames.series_shape)
    for index, choice in first.choices.items():
        weight = frames.usual_weight([index])
        # The start rings unless its λ allows for the error too.
        lam[index] = choice.lam + weight * energy * start_error**2
        noise = observation.pixel_noise if choice.noise is None else choice.noise
        variance[index] = (noise or 0.0) ** 2 * _colour_gain(choice.correlation or 0.0)
        if error:
            echoes = echo_variance(observation, first.scenes[index], error)
            variance[index] += weight * float(np.median(echoes.ravel()[::7]))
    return Model(lam, np.sqrt(variance / lam), error, gamma, first.solution.choice)


def _colour_gain(correlation: float) -> float:
    """The power of noise at the frequencies that are restored, over its variance. It rises with
    the correlation of neighbours, until most of that power lies lower still."""
    return min(1 + 4 * max(correlation, 0), 12 * (1 - correlation) ** 2)


def echo_variance(observation: Observation, scene: Array, psf_error: float) -> Array:
    """What the psf's error adds to each pixel's variance, which grows with the edges nearby."""
    scene, psf = scene.astype(float), observation.psf
    squares = sum((scene - np.roll(scene, 1, axis)) ** 2 for axis in range(scene.ndim))
    # Cropped first, since the differences across the grid's seam are not the scene's.
    edges = as_array(squares)[observation.margin.frame] / scene.ndim
    edges = local_mean(edges, tuple(int(_WINDOW * n / 2) * 2 + 1 for n in psf.shape))
    return as_array(_ECHO * psf_error**2 * float(np.sum(psf**2)) * np.maximum(edges, 0))


def _blur_errors(observation: Observation, first: Pilot) -> tuple[float, float, float]:
    """The gamma, the psf's relative error in that light, and its error on the values themselves."""
    frames, gamma, error = observation.frames, observation.gamma, observation.psf_error
    # Only what neighbours do not share is white noise.
    white = {
        k: c.noise * (1 - abs(c.correlation or 0)) for k, c in first.choices.items() if c.noise
    }
    indices = list(white)[:3]
    can_tell = len(frames.shape) == 2 and min(frames.shape) >= LEAST_SIDE and indices
    if not can_tell or frames.is_weighted or observation.varies or None not in (gamma, error):
        return gamma or 1.0, error or 0.0, error or 0.0
    values = np.stack([_completed(observation, first, index) for index in indices])
    values = (values / max(white[index] for index in indices)).astype(np.float32)

    def misfit(exponent: float) -> Misfit:
        curve = Gamma(exponent)
        variance = np.mean(curve.slope(values) ** 2, axis=0) / len(values)
        return psf_misfit(curve.light(values).mean(axis=0), observation.psf, variance)

    plain = best = misfit(1.0)
    if gamma != 1 and (gamma or plain.error):
        linear = misfit(gamma or SRGB)
        if gamma or linear.evidence < _BETTER * plain.evidence:
            gamma, best = gamma or SRGB, linear
    error = best.error if error is None else error
    return gamma or 1.0, error, error if best is plain else max(error, plain.error)


def _completed(observation: Observation, first: Pilot, index: Index) -> Any:
    """The middle of a frame, with the pilot's prediction where it is missing or clipped."""
    g, frames = observation.data(Batch([index], None)), observation.frames.without_clipped()
    if not frames.observed[index].all():
        g = np.where(frames.observed[index], g, as_array(observation.blur @ first.scenes[index]))
    return to_host(g[*(slice(max(n - _CROP, 0) // 2, (n + _CROP) // 2) for n in g.shape)])
