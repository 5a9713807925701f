"""Super-resolution of one picture in one call."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.boundary import without_gradient
from invprob.compute.device import as_array, native
from invprob.compute.memory import require_memory
from invprob.core.options import require_count
from invprob.core.solution import Solution, for_the_user
from invprob.functions.patches import Patches
from invprob.imaging.denoise import denoise
from invprob.operators.convolution import Convolution
from invprob.operators.pointwise import Downsample

_MISFIT = 0.01  # of a channel's deviation: how far the result's own pixels may be from the data
_ARRAYS = 20  # of the result's size are held at once


@without_gradient("For one, use tikhonov with Downsample @ Convolution.")
def enlarge(
    image: Any,
    factor: int,
    *,
    noise: Any = None,
    strength: float = 1.0,
    mask: ArrayLike | None = None,
    channel_axis: int | tuple[int, ...] | None = None,
) -> Solution:
    """A picture with `factor` times as many rows and columns, with sharp edges and without noise.

    Each pixel of the denoised image is taken for the mean of factor × factor finer ones, and these
    are found under `penalties.Patches`. A stack keeps its slices, and a signal gets more samples.
    The other arguments are those of `denoise`; `noise=0` keeps the grain.

    >>> edge = np.tri(16)
    >>> enlarge(edge, 3).f.shape
    (48, 48)
    """
    from invprob.solvers.minimize import minimize

    factor = require_count(factor, "factor")
    clean = denoise(image, noise, strength=strength, mask=mask, channel_axis=channel_axis)
    axes = clean.settings["channel_axis"]
    first = tuple(range(len(axes)))
    coarse = np.moveaxis(as_array(clean.f), axes, first)
    series, frame = coarse.shape[: len(axes)], coarse.shape[len(axes) :]
    factors = (
        [1] * (len(frame) - 1) + [factor]
        if len(frame) == 1
        else [1] * (len(frame) - 2) + [factor] * 2
    )
    fine = tuple(n * k for n, k in zip(frame, factors, strict=True))
    coarse = coarse.reshape(-1, *frame)
    shape, factors = (len(coarse), *fine), (1, *factors)
    require_memory(
        _ARRAYS * 4 * int(np.prod(shape, dtype=float)),
        f"A result of shape {series + fine}",
        "Crop the image.",
    )

    mean = coarse.mean(axis=tuple(range(1, coarse.ndim)), keepdims=True)
    detail = np.where(np.isnan(mean), 0, coarse - mean)
    unit = float(np.sqrt(np.mean(detail**2))) or 1.0
    pixel = Convolution(
        np.full(factors, 1 / np.prod(factors)), shape, center=np.subtract(factors, 1)
    )
    A, g = Downsample(shape, factors) @ pixel, native((detail / unit).astype(np.float32))
    fit = minimize(A, g, penalty=Patches(channel_axis=0), noise=_MISFIT)
    f = (mean + unit * as_array(fit.f).astype(coarse.dtype)).reshape(series + fine)
    outcome = {
        name: getattr(fit, name) for name in ("iterations", "converged", "method", "message")
    }
    settings = {"factor": factor, **clean.settings}
    return for_the_user(replace(clean, f=np.moveaxis(f, first, axes), settings=settings, **outcome))
