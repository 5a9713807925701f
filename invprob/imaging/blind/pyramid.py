"""A picture's brightness at any resolution, and the regions of it that tell most about the blur."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from invprob.compute import fft
from invprob.compute.arrays import Array

# Regions start at multiples of this many pixels.
_BLOCK = 32
# A reduced picture's spectrum is rolled off above this share of its band, against ringing.
_PASSBAND = 0.6


class Regions(NamedTuple):
    """Parts of a picture, in shape (count, rows, columns)."""

    values: Array
    observed: Array


class Pyramid:
    """For float32 frames (count, rows, columns) that share a psf, with smoothly filled gaps."""

    def __init__(self, frames: Array, observed: Array) -> None:
        self.shape = frames.shape[1:]
        self._levels = {1.0: Regions(frames, observed)}
        self._tensors: dict[float, Array] = {}

    @cached_property
    def _cosines(self) -> Array:
        return fft.cosine(self._levels[1.0].values, 2)

    def regions(self, zoom: float, side: int, pixels: int) -> Regions:
        """Of the picture at `zoom` ≤ 1: all of it, or its best squares up to so many pixels."""
        if zoom not in self._levels:
            self._levels[zoom] = self._reduced(zoom)
        whole = self._levels[zoom]
        if whole.values.size <= pixels or min(whole.values.shape[1:]) < _BLOCK:
            return whole
        if zoom not in self._tensors:
            self._tensors[zoom] = _structure_tensors(whole)
        tensors = self._tensors[zoom]
        rows, columns = np.minimum(side // _BLOCK, tensors.shape[2:])
        yy, xx, xy = sliding_window_view(tensors, (rows, columns), (2, 3)).sum(axis=(4, 5))
        # The smaller eigenvalue: a blur shows only across an edge, so all directions are needed.
        merit = yy + xx - np.hypot(yy - xx, 2 * xy)
        windows = []
        for _ in range(max(1, round(pixels / (rows * columns * _BLOCK**2)))):
            frame, i, j = np.unravel_index(merit.argmax(), merit.shape)
            if merit[frame, i, j] == -np.inf:
                break
            windows.append(
                np.s_[frame, i * _BLOCK : (i + rows) * _BLOCK, j * _BLOCK : (j + columns) * _BLOCK]
            )
            merit[frame, _overlapping(i, rows), _overlapping(j, columns)] = -np.inf
        return Regions(*(np.stack([x[window] for window in windows]) for x in whole))

    def _reduced(self, zoom: float) -> Regions:
        rows, columns = (max(1, round(n * zoom)) for n in self.shape)
        gain = np.outer(_roll_off(rows), _roll_off(columns))
        gain *= math.sqrt(rows * columns / math.prod(self.shape))
        values = fft.cosine(self._cosines[:, :rows, :columns] * gain, 2, inverse=True)
        i, j = (
            ((np.arange(m) + 0.5) * n / m).astype(int)
            for m, n in zip((rows, columns), self.shape, strict=True)
        )
        return Regions(values, self._levels[1.0].observed[:, i[:, None], j])


def _roll_off(n: int) -> Array:
    beyond = np.maximum(np.arange(n, dtype=np.float32) / n - _PASSBAND, 0) / (1 - _PASSBAND)
    return np.asarray(np.cos(beyond * np.pi / 3))


def _overlapping(start: np.intp, length: int) -> slice:
    """The starts of the windows that share more than a quarter of their length with this one."""
    reach = (3 * length - 1) // 4
    return slice(max(start - reach, 0), start + reach + 1)


def _structure_tensors(picture: Regions) -> Array:
    """Σ of the gradient's products yy, xx and xy in each block: (3, frame, row, column)."""
    values, observed = picture
    count, rows, columns = len(values), *(n // _BLOCK for n in values.shape[1:])
    inside = np.s_[:, : rows * _BLOCK, : columns * _BLOCK]
    down, right = (
        (np.gradient(values[inside], axis=axis) * observed[inside]).reshape(
            count, rows, _BLOCK, columns, _BLOCK
        )
        for axis in (1, 2)
    )
    pairs = (down, down), (right, right), (down, right)
    return np.stack([np.einsum("fiajb,fiajb->fij", *pair) for pair in pairs])
