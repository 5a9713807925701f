"""`deblur` and `denoise` on an image that is too large to restore at once."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ParamSpec

import numpy as np

from invprob.compute.arrays import floating
from invprob.compute.memory import require_memory
from invprob.core.solution import Solution
from invprob.imaging import tiles
from invprob.imaging.frames import NothingObserved
from invprob.imaging.overlaps import Layout
from invprob.imaging.tiles import (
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

Arguments = ParamSpec("Arguments")


def in_tiles_if_large(
    layout_of: Callable[[Any, dict[str, Any]], Layout | None],
) -> Callable[[Callable[Arguments, Solution]], Callable[Arguments, Solution]]:
    """Let a function of an image take a Dask array, and work through a large array in tiles.

    `layout_of` gets the image and the other arguments, which it may put into a standard form. It
    gives None if the image is to be restored whole.
    """

    def decorate(function: Callable[Arguments, Solution]) -> Callable[Arguments, Solution]:
        names = inspect.signature(function).parameters

        @wraps(function)
        def dispatch(*args: Any, **keywords: Any) -> Solution:
            arguments = dict(zip(names, args, strict=False)) | keywords
            image = arguments.pop("image", None)
            is_large = isinstance(image, np.ndarray) and image.size > tiles.TILE_VALUES
            layout = layout_of(image, arguments) if is_large or is_lazy(image) else None
            if layout is None or arguments.keys() - names:
                return function(*args, **keywords)
            if is_large:
                require_memory(
                    image.size * floating(image.dtype).itemsize,
                    f"The result for an image of shape {image.shape}",
                    "Pass it as a Dask array, or in parts with the settings of the first.",
                )
            whole: Callable[..., Solution] = partial(function, image, **arguments)
            if is_large and len(tiling(image.shape, layout.overlaps(arguments))) == 1:
                return whole()
            tiled = TiledImage(dispatch, image, layout, arguments, tiles.TILE_VALUES)
            # Only a solve of the whole can be certified.
            if is_large and tiled.model.gap is not None:
                return whole(penalty=tiled.model.penalty)
            return tiled.solution()

        return dispatch

    return decorate


class TiledImage:
    """`function(image, **arguments)`, with the model that it chooses on a sample.

    The image is anything with a shape that windows can be cut from.
    A tile has about `limit` values. With None, the sample and the only tile are the whole image.
    """

    def __init__(
        self,
        function: Callable[..., Solution],
        image: Any,
        layout: Layout,
        arguments: dict[str, Any],
        limit: int | None,
    ) -> None:
        self.image, self._axes, self._given = image, layout.axes, arguments
        self._series = tuple(axis for axis in range(len(image.shape)) if axis not in layout.axes)
        self._overlaps = layout.overlaps(arguments)
        self._restore = partial(_restore_if_observed, function)
        self.sample = self._whole = (slice(None),) * len(image.shape)
        self.tiles = [Tile(self._whole, self._whole)]
        if limit:
            self.sample = sample_window(self._observed, image.shape, self._overlaps, limit)
        self._maps = {k: v for k, v in arguments.items() if k in _MAPS and _is_map(v)}
        if isinstance(arguments.get("psf"), VaryingConvolution):
            self._maps["psf"] = arguments["psf"]
        arguments = arguments | self._maps_in(self.sample) | {"channel_axis": self._series}
        values, arguments = _computed((image[self.sample], arguments))
        self.model = function(values, **arguments)
        if limit:
            overlaps = layout.overlaps(arguments | self.model.settings)
            self.tiles = tiling(image.shape, overlaps, limit)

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
        long = tuple(k for k, axis in enumerate(self._series) if self._overlaps[axis] == 0)
        for name in settings.keys() & set(_MAPS) - self._maps.keys():
            if np.ndim(of_frames := settings[name]) and name != "bounds":
                settings[name] = np.broadcast_to(np.median(of_frames, long, keepdims=True), series)
        return settings | self._maps_in(window)

    def _maps_in(self, window: Window) -> dict[str, Any]:
        cut = partial(self._cut, window=window)
        return {k: tuple(map(cut, x)) if k == "bounds" else cut(x) for k, x in self._maps.items()}

    def _cut(self, x: Any, window: Window) -> Any:
        """The part for a window of what has a value for each pixel, or for each frame."""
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


def _is_map(x: Any) -> bool:
    return isinstance(x, Solution | tuple | list) or bool(np.ndim(x))


def _computed(things: tuple[Any, Any]) -> tuple[Any, Any]:
    if not is_lazy(things[0]):
        return things
    import dask

    return dask.compute(*things)  # type: ignore[no-any-return]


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
