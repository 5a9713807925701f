"""The compiled loops of `projection`.

The integral of a row up to x is a + b·x within each pixel. The loops over lines keep a table of
these pairs for a few rows at a time, and follow each line down it in fixed-point arithmetic.
The pairs of several images lie side by side, so one vector operation serves them all.
Their arrays are made outside, since Numba takes longer to compile `numpy.zeros` than a loop.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from invprob.compute.jit import compiled
from invprob.compute.loop_limits import BESIDE, CHUNK, LINE, STEEPEST
from invprob.compute.simd import from_tuple, item, load, load_like, store, zeros_like

_TERMS = 16  # rows that are shifted and summed while they stay in the cache
_ROWS = 8  # rows in a table
_REACH = STEEPEST * _ROWS  # columns that a line can move within a table
_MARGIN = 2 * _REACH  # entries on either side of a row
_POINT = 40  # binary digits of a fraction

# This compiles sooner than a call.
_inlined: Callable[[Any], Any] = numba.njit(inline="always")


def workspace(count: int, width: int) -> tuple[Any, Any, Any]:
    """For the loops over lines: the table, the rows' weights, and the pairs (1, 0) and (0, 1).

    The pairs are repeated for each image, as tuples, whose length sets that of the loops' vectors.
    """
    shape = _ROWS, width + 2 * _MARGIN, count, 2
    table = np.zeros(math.prod(shape) + LINE // 8)
    table = table[-table.ctypes.data % LINE // 8 :][: math.prod(shape)].reshape(shape)
    return table, np.empty((2, _ROWS)), ((1.0, 0.0) * count, (0.0, 1.0) * count)


@compiled
def add_shifted(out: Any, padded: Any, shifts: Any, weights: Any) -> None:
    """`shifted_sums`. Each row of `padded` begins, and each of `out` ends, with a spare chunk."""
    lanes, stride = CHUNK // out.itemsize, padded.shape[1]
    count, terms = weights.shape
    for first in range(0, terms, _TERMS):
        last = min(first + _TERMS, terms)
        for i in range(count):
            least = most = shifts[i, first]
            for j in range(first, last):
                least, most = min(least, shifts[i, j]), max(most, shifts[i, j])
            for c in range(max(0, -most), min(out.shape[1], stride - least) - lanes, lanes):
                sums, j = load(out, i * out.shape[1] + c, CHUNK), first
                while j < last:
                    at = lanes + c + item(shifts, i * terms + j)
                    if 0 < at < stride:
                        weight = item(weights, i * terms + j)
                        sums = sums + load(padded, j * stride + at, CHUNK) * weight
                    j += 1
                store(out, i * out.shape[1] + c, sums)


@_inlined
def _fill_weights(weights: Any, distance: float, is_squared: bool) -> None:
    """Each row's weight, without and with a factor of its distance."""
    for r in range(_ROWS):
        d = distance + r
        weight = 0.0 if -BESIDE < d < BESIDE else 1 / (d * d if is_squared else d)
        weights[0, r], weights[1, r] = weight, weight * d


@_inlined
def _path(x: float, slope: float, width: int) -> tuple[int, int]:
    """A line's first place in a table and its step to the next row, in fixed point."""
    start = min(max(x, -_REACH), width + _REACH - 1) + _MARGIN
    return int(start * 2.0**_POINT), int(slope * 2.0**_POINT) + ((width + 2 * _MARGIN) << _POINT)


@compiled
def add_left_masses(masses: Any, images: Any, pencils: Any, work: Any) -> None:
    """`images` is [image, row, column], and `masses` has two terms for each line and image."""
    (count, height, width), (rows, columns, bounds, slopes) = images.shape, pencils
    table, weights, picks = work
    a, b = from_tuple(picks[0]), from_tuple(picks[1])
    lanes = len(picks[0])
    for top in range(0, height, _ROWS):
        for r in range(_ROWS):
            for c in range(count):
                mass = 0.0
                for j in range(width + _MARGIN):
                    value = images[c, top + r, j] if j < width and top + r < height else 0.0
                    table[r, _MARGIN + j, c, 0] = mass - j * value
                    table[r, _MARGIN + j, c, 1] = value
                    mass += value
        for s in range(len(rows)):
            distance, column = top - rows[s], columns[s]
            _fill_weights(weights, distance, False)
            for k in range(bounds[s], bounds[s + 1]):
                slope = item(slopes, k)
                at, step = _path(column + slope * distance, slope, width)
                weighted = plain = zeros_like(a)
                for r in range(_ROWS):
                    pairs = load_like(table, lanes * (at >> _POINT), a)
                    weighted, plain = weighted + pairs * item(weights, r), plain + pairs
                    at += step
                terms = weighted * (a + b * column) + plain * (b * slope)
                store(masses, lanes * k, load_like(masses, lanes * k, a) + terms)


@compiled
def fill_left(images: Any, values: Any, power: int, pencils: Any, work: Any) -> None:
    """The transpose, with each of the `values` given twice."""
    (count, height, width), (rows, columns, bounds, slopes) = images.shape, pencils
    table, weights, picks = work
    a, b = from_tuple(picks[0]), from_tuple(picks[1])
    lanes = len(picks[0])
    for top in range(0, height, _ROWS):
        for entry in range(0, table.size, lanes):
            store(table, entry, zeros_like(a))
        for s in range(len(rows)):
            distance, column = top - rows[s], columns[s]
            _fill_weights(weights, distance, power == 2)
            for k in range(bounds[s], bounds[s + 1]):
                slope, value = item(slopes, k), load_like(values, lanes * k, a)
                at, step = _path(column + slope * distance, slope, width)
                fixed, moving = (a + b * column) * value, b * slope * value
                for r in range(_ROWS):
                    entry = lanes * (at >> _POINT)
                    pairs = load_like(table, entry, a) + fixed * item(weights, r)
                    store(table, entry, pairs + moving * item(weights, _ROWS + r))
                    at += step
        for r in range(min(_ROWS, height - top)):
            for c in range(count):
                beyond = 0.0
                for j in range(width + _MARGIN - 1, -1, -1):
                    here, moment = table[r, _MARGIN + j, c, 0], table[r, _MARGIN + j, c, 1]
                    if j < width:
                        images[c, top + r, j] = beyond + (moment - j * here)
                    beyond += here
