"""Deblurring with a psf for each channel, one channel after another."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from invprob.compute.device import as_array, is_array, native
from invprob.compute.tracking import attached
from invprob.core.operator import LinearOperator
from invprob.core.solution import Solution, joined
from invprob.imaging.frames import channel_axes

Arguments = ParamSpec("Arguments")

_PER_PIXEL = ("image", "mask", "weights", "noise", "background", "x0")
_PER_FRAME = ("lam", "scale", "noise")


@dataclass(frozen=True, eq=False)
class PerChannel:
    """An argument of `deblur` that has its own value at each index along an axis of the image."""

    values: tuple[Any, ...]
    axis: int


def by_channel(deblur: Callable[Arguments, Solution]) -> Callable[Arguments, Solution]:
    """Let `deblur` take one psf for each channel."""
    names = inspect.signature(deblur).parameters

    @functools.wraps(deblur)
    def wrapper(*args: Arguments.args, **keywords: Arguments.kwargs) -> Solution:
        arguments = dict(zip(names, args, strict=False)) | keywords
        found = psfs_of(*map(arguments.get, ("image", "psf", "channel_axis")))
        if found is None:
            return deblur(*args, **keywords)
        return _restored_apart(deblur, arguments | {"psf": found[0], "channel_axis": found[1]})

    return wrapper


def psfs_of(image: Any, psf: Any, given: Any) -> tuple[PerChannel, tuple[int, ...]] | None:
    """The channels' psfs and all the axes that are not blurred, if there is a psf for each.

    They are a list, or an array that has the image's axes, with `channel_axis` given.
    """
    is_list = isinstance(psf, list | tuple) and len(psf) > 0
    is_list = is_list and all(is_array(x) or isinstance(x, LinearOperator) for x in psf)
    if not (is_list or isinstance(psf, PerChannel) or (is_array(psf) and given is not None)):
        return None
    shape = np.shape(image)
    if is_array(psf):
        axes = normalize_axis_tuple(given, len(shape), "channel_axis")
        if psf.ndim != len(shape) or not axes:
            return None
        axis = max(axes, key=lambda axis: psf.shape[axis])
        if [psf.shape[k] for k in axes] != [shape[k] if k == axis else 1 for k in axes]:
            raise ValueError(
                f"psf has shape {tuple(psf.shape)} and image has {shape}. For one psf a channel, "
                f"give it the image's length along one of the axes {axes}, and 1 along the others."
            )
        at = [0 if k in axes else slice(None) for k in range(psf.ndim)]
        psfs = (psf[*at[:axis], k, *at[axis + 1 :]] for k in range(shape[axis]))
        return PerChannel(tuple(psfs), axis), axes
    if isinstance(psf, PerChannel):
        return psf, normalize_axis_tuple(given, len(shape), "channel_axis")
    psf_shape = psf[0].domain.shape if isinstance(psf[0], LinearOperator) else psf[0].shape
    # A list of a volume's planes, or of an image's rows, is one psf.
    is_one = len(psf_shape) + 1 == len(shape) and (len(psf) not in shape or len(psf_shape) < 2)
    if (is_one and given is None) or len(psf_shape) + np.size(given or 0) > len(shape):
        return None
    axes = channel_axes(shape, psf_shape, given)
    matching = [axis for axis in axes if shape[axis] == len(psf)]
    if len(matching) != 1:
        raise ValueError(
            f"psf is a list of {len(psf)}, but of the axes {axes} of the {shape} image, "
            f"{len(matching)} have that length. Give one psf for each channel, or one array that "
            "has the image's axes."
        )
    return PerChannel(tuple(psf), matching[0]), axes


def _restored_apart(deblur: Callable[..., Solution], arguments: dict[str, Any]) -> Solution:
    psfs, axes, shape = arguments["psf"], arguments["channel_axis"], np.shape(arguments["image"])
    axis, among_frames = psfs.axis, axes.index(psfs.axis)

    def own(name: str, value: Any, k: int) -> Any:
        value = value.f if isinstance(value, Solution) else value
        if isinstance(value, PerChannel):
            return value.values[k]
        if name in _PER_FRAME and np.shape(value) == tuple(shape[a] for a in axes):
            return _slab(value, among_frames, k)
        is_map = name in _PER_PIXEL and np.ndim(value) == len(shape)
        return _slab(value, axis, k) if is_map and np.shape(value)[axis] > 1 else value

    parts = [
        deblur(**{name: own(name, value, k) for name, value in arguments.items()})
        for k in range(shape[axis])
    ]
    images = {
        name: native(
            np.concatenate([as_array(attached(getattr(part, name))) for part in parts], axis)
        )
        for name in ("f", "std", "dual")
        if all(getattr(part, name, None) is not None for part in parts)
    }
    frames = [1 if a == axis else shape[a] for a in axes]
    lams = [np.broadcast_to(part.member_lams, frames) for part in parts]
    settings = {
        name: _merged([part.settings.get(name) for part in parts], axis)
        for name in dict.fromkeys(name for part in parts for name in part.settings)
    }
    median = sorted(parts, key=lambda part: part.lam)[len(parts) // 2]
    return joined(
        parts,
        **images,
        lam=median.lam,
        choice=median.choice,
        member_lams=np.concatenate(lams, among_frames),
        psf=[part.psf for part in parts],
        settings=settings | {"psf": PerChannel(tuple(p.settings["psf"] for p in parts), axis)},
    )


def _slab(x: Any, axis: int, k: int) -> Any:
    return (x if hasattr(x, "shape") else np.asarray(x))[*[slice(None)] * axis, k : k + 1]


def _merged(values: list[Any], axis: int) -> Any:
    first = values[0]
    is_shared = all(x is first or (isinstance(x, str | tuple) and x == first) for x in values)
    return first if is_shared else PerChannel(tuple(values), axis)
