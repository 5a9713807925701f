"""Pixels that no blur explains: clipped highlights, hot pixels and impulse noise."""

import math
from dataclasses import replace

import numpy as np

from invprob.compute.arrays import Array, dot
from invprob.compute.device import as_array, to_device_of
from invprob.imaging.frames import Batch, NothingObserved
from invprob.imaging.noise.model import NoiseModel
from invprob.imaging.observation import Observation
from invprob.imaging.pilot import pilot
from invprob.operators.convolution import Convolution

_WINDOW = 7  # pixels a side, over which the usual size of a residual is taken
_ISOLATED = 5.0  # times that size: 4σ of Gaussian noise, if the pixel itself did not raise it
_HARMLESS = 0.05  # of the residual's energy: outliers with less than this hardly move λ
_MAX_ROUNDS = 4


def with_noise_model(observation: Observation, saturation: float | None) -> Observation:
    """With the noise and, if None, the ceiling fitted, and without the plain outliers."""
    frames, psf, known = observation.frames, observation.psf, NoiseModel.of(observation.noise)
    values, observed = frames.values(observation.image), frames.observed
    known = known if saturation is None else replace(known, saturation=saturation)
    model = known.fitted(values, psf, observed)
    level = None if model.saturation == math.inf else model.saturation
    observation = replace(observation, noise_model=model, saturation=level)
    if observation.seeks_outliers:
        outliers = np.zeros_like(observed)
        for index in np.ndindex(frames.series_shape):
            outliers[index] = model.outlying(values[index], psf, observed[index])
        if outliers.any():
            observation = replace(observation, frames=frames.without(outliers), has_outliers=True)
    return observation


def with_ceiling(observation: Observation, is_given: bool) -> Observation:
    """With the pixels that reach its `saturation` marked as clipped."""
    frames, level = observation.frames, observation.saturation
    if level is None:
        return observation
    clipped = frames.values(observation.image).real >= level
    if is_given and np.all(clipped | ~frames.observed):
        raise NothingObserved(
            f"Every pixel of image is at or above saturation = {level:g}, so there is nothing to "
            "restore. Give the level in the image's own units."
        )
    return replace(observation, frames=frames.with_clipped(clipped))


def without_fainter_outliers(observation: Observation) -> Observation:
    """Other outliers hide among the scene's edges, or pass for highlights. The pilot's residual
    shows them, so it is solved again without them until those that are left do no harm."""
    is_suspect = observation.has_outliers or observation.frames.has_clipped
    for _ in range(_MAX_ROUNDS if is_suspect and observation.seeks_outliers else 0):
        frames, scenes = observation.frames, observation.cached(pilot).scenes
        fitted, outliers, harm = frames.without_clipped().observed, ~frames.observed, 0.0
        for index, scene in scenes.items():
            residual = observation.data(Batch([index], None)) - as_array(observation.blur @ scene)
            size = np.where(fitted[index], abs(residual), np.maximum(residual, 0))
            size = np.where(frames.observed[index], size, 0)
            size = (size / (float(size.max()) or 1.0)).astype(np.float32)
            usual = np.maximum(local_mean(size, _WINDOW), float(np.mean(size, where=fitted[index])))
            outliers[index] = size > _ISOLATED * usual
            size *= fitted[index]
            harm = max(harm, dot(size * outliers[index], size) / (dot(size, size) or 1.0))
        observation = observation.without(outliers, is_alike=harm < _HARMLESS)
        if harm < _HARMLESS:
            break
    return observation


def local_mean(x: Array, sides: int | tuple[int, ...]) -> Array:
    """Over a box about each pixel."""
    box = np.ones(np.broadcast_to(sides, x.ndim))
    return as_array(Convolution(to_device_of(box / box.size, x), x.shape) @ x)
