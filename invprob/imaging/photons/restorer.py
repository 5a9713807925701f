"""Restoration of stars and fluorescence: the Poisson loss under a prior on log f."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from invprob.compute.arrays import reuse_freed_memory
from invprob.compute.device import on_device, to_host
from invprob.compute.memory import require_memory
from invprob.core.options import outside, require_callback
from invprob.core.solution import ConvergenceWarning, Solution, for_the_user, joined
from invprob.functions.regression import Poisson
from invprob.imaging.blur import blur
from invprob.imaging.frames import Batch
from invprob.imaging.noise.model import NoiseModel
from invprob.imaging.observation import Observation, Request
from invprob.imaging.photons.choice import is_photon_scene
from invprob.imaging.photons.frame import PhotonFrame
from invprob.imaging.photons.scale import PhotonScale, Transfer
from invprob.solvers.noise import Covariance

_NEGATIVE = 0.5  # of its sum: the noise of a measured psf stays under this
_ARRAYS = 14  # of the grid's size, in single precision


def suits(observation: Observation) -> bool:
    """Whether the image has stars, or photon noise in a stack or on a dark ground.

    Lights in an 8-bit colour photograph look like stars, but its values are not linear in light.
    """
    frames, ndim = observation.frames, len(observation.frames.shape)
    if ndim < 2 or _unsupported(observation, Request()):
        return False
    batch = next(frames.batches(observation.margin.grid))
    g, weights = to_host(frames.gather(observation.image, batch)), to_host(batch.weights)
    is_colour = frames.channel_axes == (2,) and frames.series_shape in ((3,), (4,))
    if is_colour and len(np.unique(g.ravel()[:: g.size // 2**14 | 1])) <= 256:
        return False
    noise = NoiseModel().fitted(g, observation.psf, weights)
    return is_photon_scene(g, weights, observation.psf, noise)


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
            frame = PhotonFrame(observation, Batch([index], batch.weights))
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


def _unsupported(observation: Observation, request: Request) -> list[str]:
    is_numeric = np.asarray(to_host(request.lam)).dtype.kind in "iuf"
    bounds = request.bounds
    given = {
        "complex data": observation.frames.dtype.kind == "c",
        "psf with negative lobes": np.minimum(observation.psf, 0).sum() < -_NEGATIVE,
        "loss but Poisson()": request.loss not in (None, Poisson()),
        "rule for lam": not (is_numeric or request.lam == "auto"),
        "bounds for each pixel": isinstance(bounds, tuple | list) and any(map(np.ndim, bounds)),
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
