"""Super-resolution of one picture in one call."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, dot
from invprob.compute.boundary import without_gradient
from invprob.compute.device import as_array, native
from invprob.compute.memory import require_memory
from invprob.core.options import require_count
from invprob.core.solution import Solution, for_the_user
from invprob.functions.patches import Patches
from invprob.imaging.denoise import denoise
from invprob.operators.convolution import Convolution
from invprob.operators.pointwise import Downsample

_MISFIT = 0.01  # of the image's deviation: how far the means of the fine pixels may be from it
_BYTES = 80  # for each value of the result, at least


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
    factor = require_count(factor, "factor")
    clean = denoise(image, noise, strength=strength, mask=mask, channel_axis=channel_axis)
    axes = clean.settings["channel_axis"]
    first = tuple(range(len(axes)))
    coarse = np.moveaxis(as_array(clean.f), axes, first)
    colours, frame = coarse.shape[: len(axes)], coarse.shape[len(axes) :]
    fit = _finer(coarse.reshape(-1, *frame), factor)
    f = np.moveaxis(fit.f.reshape(colours + fit.f.shape[1:]), first, axes)
    outcome = {
        name: getattr(fit, name) for name in ("iterations", "converged", "method", "message")
    }
    settings = {"factor": factor, **clean.settings}
    return for_the_user(replace(clean, f=f, settings=settings, **outcome))


def _finer(channels: Array, factor: int) -> Solution:
    """For channels along the first axis. One that is all NaN stays so."""
    from invprob.solvers.minimize import minimize

    enlarged = min(channels.ndim - 1, 2)
    block = (1,) * (channels.ndim - enlarged) + (factor,) * enlarged
    shape = tuple(n * k for n, k in zip(channels.shape, block, strict=True))
    require_memory(
        _BYTES * math.prod(shape),
        f"Enlarging to {' × '.join(map(str, shape[1:]))} pixels",
        "Crop the image, or lower the factor.",
    )
    mean = channels.mean(axis=tuple(range(1, channels.ndim)), keepdims=True)
    detail = np.where(np.isnan(mean), 0, channels - mean)
    unit = math.sqrt(dot(detail, detail) / detail.size) or 1.0
    box = Convolution(np.full(block, factor**-enlarged), shape, center=[k - 1 for k in block])
    g = native((detail / unit).astype(np.float32))
    fit = minimize(
        Downsample(shape, block) @ box, g, penalty=Patches(channel_axis=0), noise=_MISFIT
    )
    return replace(fit, f=mean + unit * as_array(fit.f).astype(channels.dtype))
