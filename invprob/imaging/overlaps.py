"""Along which axes `deblur` and `denoise` act, and how far their tiles must overlap."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, Shape
from invprob.compute.device import to_host
from invprob.imaging import tiles
from invprob.imaging.blur import reach
from invprob.imaging.channels import PerChannel, psfs_of
from invprob.imaging.fixed_penalties import PENALTIES
from invprob.imaging.frames import MAX_COLOURS, channel_axes
from invprob.imaging.tiles import Overlaps, is_lazy
from invprob.operators.varying import VaryingConvolution

_PRIOR_REACH = 24  # pixels: how far similar patches are sought, and smoothing has an effect
_DECAYS = 5  # lengths √λ, over each of which the gradient penalty's influence falls by e
_SLICE_REACH = 2  # slices that help to denoise one
_ECHOES = 3  # in radii of the psf: how far its regularised inverse reaches


class Layout(NamedTuple):
    axes: tuple[int, ...]
    """Those of a frame. The others are passed as `channel_axis`."""
    overlaps: Callable[[dict[str, Any]], Overlaps]
    """For a call with these arguments."""


def for_deblurring(shape: Shape, axes: Sequence[int]) -> Layout:
    return Layout(tuple(axes), partial(_deblurring_overlaps, shape, axes))


def of_deblur_call(image: Any, arguments: dict[str, Any]) -> Layout | None:
    """None for an array in memory whose frames are small, or that is to be one certified solve."""
    psf, channels = arguments.get("psf"), arguments.get("channel_axis")
    if found := psfs_of(image, psf, channels):
        arguments["psf"], channels = found
    elif psf is None or isinstance(psf, str):
        ndim = 2 if channels is None else image.ndim - np.size(channels)
        channels = channel_axes(image.shape, (1,) * ndim, channels)
    else:
        shape = psf.domain.shape if isinstance(psf, VaryingConvolution) else np.shape(psf)
        channels = channel_axes(image.shape, shape, channels)
    layout = for_deblurring(image.shape, [k for k in range(image.ndim) if k not in channels])
    if is_lazy(image):
        return layout
    penalty, lam = arguments.get("penalty", "auto"), arguments.get("lam", "auto")
    is_fixed = penalty in PENALTIES or (penalty == "auto" and not isinstance(lam, str))
    frame = math.prod(n for k, n in enumerate(image.shape) if k in layout.axes or n <= MAX_COLOURS)
    return None if is_fixed or arguments.get("callback") or frame <= tiles.TILE_VALUES else layout


def for_denoising(shape: Shape, axes: Sequence[int]) -> Layout:
    """Colours are filtered together, and the axes before the rows are slices."""
    overlaps = dict.fromkeys(axes, _SLICE_REACH)
    overlaps |= dict.fromkeys([axis for axis in axes if shape[axis] > 1][-2:], _PRIOR_REACH)
    return Layout(tuple(axes), lambda _: [overlaps.get(axis) for axis in range(len(shape))])


def _deblurring_overlaps(shape: Shape, axes: Sequence[int], arguments: dict[str, Any]) -> Overlaps:
    """Colours stay together. So does a frame whose boundary is known, since no cut has that."""
    psf = arguments.get("psf")
    overlaps = {k: 0 for k, n in enumerate(shape) if k not in axes and n > MAX_COLOURS}
    if isinstance(psf, PerChannel):
        overlaps.pop(psf.axis, None)
    if arguments.get("boundary", "unknown") == "unknown":
        rims = _ECHOES * _reach(psf, len(axes)) + _prior_reach(arguments)
        overlaps |= zip(axes, rims.tolist(), strict=True)
    return [overlaps.get(axis) for axis in range(len(shape))]


def _prior_reach(arguments: dict[str, Any]) -> int:
    """The gradient penalty's follows from λ, if the data are not weighted."""
    lam = np.asarray(arguments.get("lam", "auto"))
    is_weighted = any(arguments.get(name) is not None for name in ("weights", "mask", "loss"))
    is_weighted = is_weighted or np.ndim(arguments.get("noise", 0)) > 0
    if arguments.get("penalty") != "gradient" or lam.dtype.kind != "f" or is_weighted:
        return _PRIOR_REACH
    return math.ceil(_DECAYS * math.sqrt(1 + lam.max()))


def _reach(psf: Any, ndim: int) -> Array:
    """How far from its centre, along each axis, the psf has all but its tails."""
    if isinstance(psf, PerChannel):
        return np.asarray(np.max([_reach(own, ndim) for own in psf.values], axis=0))
    if isinstance(psf, VaryingConvolution):
        psf = psf.psfs.max(axis=tuple(range(ndim)))
    if np.ndim(psf) != ndim:
        return np.zeros(ndim, int)
    return np.array([reach(np.asarray(to_host(psf), float), axis) for axis in range(ndim)])
