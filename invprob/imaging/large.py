"""`deblur` and `denoise` on an image that is too large to restore at once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, floating
from invprob.compute.device import to_host
from invprob.core.solution import Solution
from invprob.imaging.blur import reach
from invprob.imaging.channels import PerChannel
from invprob.imaging.frames import MAX_COLOURS, NothingObserved
from invprob.imaging.tiles import (
    TILE_VALUES,
    Overlaps,
    Tile,
    Window,
    in_tiles,
    is_lazy,
    sample_window,
    tiling,
)
from invprob.operators.varying import VaryingConvolution

_MAPS = ("mask", "weights", "noise", "background", "bounds", "x0", "lam", "scale")
_OPTIONS = ("std", "tol", "method", "max_iter")
_PRIOR_REACH = 24  # pixels: how far similar patches are sought, and smoothing has an effect
_ECHOES = 3  # in radii of the psf: how far its regularised inverse reaches


class TiledImage:
    """`function(image, **arguments)`, with the model that it chooses on a sample.

    The image is anything with a shape that windows can be cut from. `axes` are those of a frame.
    A tile has about `limit` values. With None, the sample and the only tile are the whole image.
    """

    def __init__(
        self,
        function: Callable[..., Solution],
        image: Any,
        axes: Sequence[int],
        arguments: dict[str, Any],
        limit: int | None = TILE_VALUES,
    ) -> None:
        self.image, self._axes, self._given = image, tuple(axes), arguments
        self._series = tuple(axis for axis in range(len(image.shape)) if axis not in axes)
        self._restore = partial(_restore_if_observed, function)
        self.sample = self._whole = (slice(None),) * len(image.shape)
        self.tiles = [Tile(self._whole, self._whole)]
        if limit:
            self.sample = sample_window(
                self._observed, image.shape, self._overlaps(arguments), limit
            )
        self._maps = {k: v for k, v in arguments.items() if k in _MAPS and _is_map(v)}
        if isinstance(arguments.get("psf"), VaryingConvolution):
            self._maps["psf"] = arguments["psf"]
        arguments = arguments | self._cut(self._maps, self.sample) | {"channel_axis": self._series}
        values, arguments = _computed((image[self.sample], arguments))
        self.model = function(values, **arguments)
        if limit:
            self.tiles = tiling(image.shape, self._overlaps(self.model.settings), limit)

    def solution(self) -> Solution:
        """The whole, which is lazy if the image is."""
        solution = in_tiles(self._restore, self.image, self._arguments, self.tiles, self.model)
        return replace(solution, settings=self._arguments(self._whole))

    def solution_in(self, window: Window, **changes: Any) -> Solution:
        if window == self.sample and not changes:
            return self.model
        return self._restore(self.image[window], **self._arguments(window) | changes)

    def _arguments(self, window: Window) -> dict[str, Any]:
        settings = self.model.settings | {k: self._given[k] for k in _OPTIONS if k in self._given}
        # The sample may hold none of the clipped pixels from which a ceiling is read.
        if settings.get("saturation", 0) is None:
            settings["saturation"] = self._given.get("saturation", "auto")
        series = [len(range(self.image.shape[axis])[window[axis]]) for axis in self._series]
        long = tuple(k for k, axis in enumerate(self._series) if self._is_long(axis))
        for name in settings.keys() & set(_MAPS) - self._maps.keys():
            if np.ndim(of_frames := settings[name]) and name != "bounds":
                settings[name] = np.broadcast_to(np.median(of_frames, long, keepdims=True), series)
        return {**settings, **self._cut(self._maps, window)}

    def _cut(self, x: Any, window: Window) -> Any:
        """The part for a window of what has a value for each pixel, or for each frame."""
        if isinstance(x, dict):
            bounds = (
                {"bounds": [self._cut(b, window) for b in x["bounds"]]} if "bounds" in x else {}
            )
            return {
                name: self._cut(v, window) for name, v in x.items() if name != "bounds"
            } | bounds
        if isinstance(x, VaryingConvolution):
            return x.part(tuple(window[axis] for axis in self._axes))
        x, shape = getattr(x, "f", x), self.image.shape
        x = np.asarray(x) if isinstance(x, list | tuple) else x
        for axes in range(len(shape)), self._axes, self._series:
            lengths = list(zip(np.shape(x), axes, strict=False))
            if 0 < np.ndim(x) == len(axes) and all(n in (1, shape[axis]) for n, axis in lengths):
                return x[tuple(window[axis] if n > 1 else slice(None) for n, axis in lengths)]
        return x

    def _observed(self, window: Window) -> Any:
        mask = self._cut(self._given.get("mask"), window)
        values, mask = _computed((self.image[window], mask))
        if mask is None:
            return values
        if np.ndim(mask) == len(self._axes):
            mask = np.expand_dims(mask, self._series)
        return np.ma.masked_where(np.broadcast_to(mask, values.shape), values)

    def _is_long(self, axis: int) -> bool:
        return bool(self.image.shape[axis] > MAX_COLOURS)

    def _overlaps(self, arguments: dict[str, Any]) -> Overlaps:
        """Colours stay together. So does a frame whose boundary is known, which no cut has."""
        overlaps = dict.fromkeys(filter(self._is_long, self._series), 0)
        if isinstance(psfs := arguments.get("psf"), PerChannel):
            overlaps.pop(psfs.axis, None)
        if arguments.get("boundary", "unknown") == "unknown":
            reach = _reach(arguments.get("psf"), len(self._axes))
            overlaps |= dict(zip(self._axes, _ECHOES * reach + _PRIOR_REACH, strict=True))
        return [overlaps.get(axis) for axis in range(len(self.image.shape))]


def _is_map(x: Any) -> bool:
    return isinstance(x, Solution | tuple | list) or bool(np.ndim(x))


def _computed(things: tuple[Any, Any]) -> tuple[Any, Any]:
    if not is_lazy(things[0]):
        return things
    import dask

    return dask.compute(*things)  # type: ignore[no-any-return]


def _reach(psf: Any, ndim: int) -> Array:
    """How far from its centre, along each axis, the psf has all but its tails."""
    if isinstance(psf, PerChannel):
        return np.asarray(np.max([_reach(own, ndim) for own in psf.values], axis=0))
    if isinstance(psf, VaryingConvolution):
        psf = psf.psfs.max(axis=tuple(range(ndim)))
    if np.ndim(psf) != ndim:
        return np.zeros(ndim, int)
    return np.array([reach(np.asarray(to_host(psf), float), axis) for axis in range(ndim)])


def _restore_if_observed(
    function: Callable[..., Solution], values: Any, **arguments: Any
) -> Solution:
    try:
        return function(values, **arguments)
    except NothingObserved as nothing:
        blank = np.full(values.shape, np.nan, floating(values.dtype))
        outcome: Any = {
            "iterations": 0,
            "method": "none",
            "message": str(nothing),
            "converged": True,
        }
        return Solution(f=blank, std=blank, bias=0.0, lam=0.0, objective=0.0, gap=0.0, **outcome)
