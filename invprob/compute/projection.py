"""The two sums that X-ray projections are made of, each with its transpose.

Large inputs go to the loops of `projection_loops`, and those on a device to `projection_device`.
The plain versions here are the reference for both.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from invprob.compute.arrays import Array, Shape
from invprob.compute.constant import Constant
from invprob.compute.device import on_device
from invprob.compute.loop_limits import BESIDE, CHUNK

COMPILED_WORK = 2**14  # terms of a sum from which it is compiled


def shifted_sums(rows: Array, shifts: Array, weights: Array, width: int) -> Array:
    """out[i, c] = Σⱼ weights[i, j]·rows[j, c + shifts[i, j]] for c < width, with 0 beyond `rows`.

    Its transpose is the same function, of −shifts.T and weights.T.
    """
    if on_device(rows):
        from invprob.compute import projection_device

        return projection_device.shifted_sums(rows, shifts, weights, width)
    if weights.size * width < COMPILED_WORK:
        return plain_shifted_sums(rows, shifts, weights, width)
    from invprob.compute.projection_loops import add_shifted

    lanes, (count, length) = CHUNK // rows.itemsize, rows.shape
    padded = np.zeros((count + 1, lanes + length), rows.dtype)
    padded[:-1, lanes:] = rows
    out = np.zeros((len(weights), width + lanes), rows.dtype)
    add_shifted(out, padded, shifts, weights)
    return out[:, :width]


def plain_shifted_sums(rows: Array, shifts: Array, weights: Array, width: int) -> Array:
    windows = sliding_window_view(np.pad(rows, [(0, 0), (width, width)]), width, axis=1)
    starts = np.clip(shifts, -width, rows.shape[1]) + width
    return np.asarray(np.einsum("ij,ijc->ic", weights, windows[np.arange(len(rows)), starts]))


@dataclass(frozen=True, eq=False)
class Pencils:
    """Sets of lines, each set through one point that lies outside an image.

    Line k of set s, for bounds[s] ≤ k < bounds[s + 1], crosses row r at
    x = columns[s] + slopes[k]·(r − rows[s]), where pixel j of a row spans j ≤ x < j + 1.
    """

    rows: Array
    columns: Array
    bounds: Array
    slopes: Array

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.rows, self.columns, self.bounds, self.slopes

    def lines(self, x: Array) -> Array:
        """The row and column of each line's point, and its slope: shape (3, lines), beside x."""
        return self._lines.near(x)  # type: ignore[no-any-return]

    @cached_property
    def _lines(self) -> Constant:
        points = np.repeat([self.rows, self.columns], np.diff(self.bounds), axis=1)
        return Constant(np.vstack([points, self.slopes]))


def left_masses(images: Array, pencils: Pencils) -> Array:
    """By [image, line]: Σᵣ (the integral of row r left of the line)/(r − its point's row)."""
    if on_device(images):
        from invprob.compute import projection_device

        lines = pencils.lines(images)
        return np.stack([projection_device.left_masses(image, lines) for image in images])
    count, height, width = images.shape
    if height * len(pencils.slopes) < COMPILED_WORK:
        return np.stack([plain_left_masses(image, pencils) for image in images])
    from invprob.compute.projection_loops import add_left_masses, workspace

    terms = np.zeros((len(pencils.slopes), count, 2))
    add_left_masses(terms, np.ascontiguousarray(images), pencils.arrays, workspace(count, width))
    return np.asarray((terms[..., 0] + terms[..., 1]).T)


def spread_left(values: Array, pencils: Pencils, shape: Shape, power: int = 1) -> Array:
    """The transpose of `left_masses`, with the distance to a line's point raised to 1 or 2."""
    if on_device(values):
        from invprob.compute import projection_device

        lines = pencils.lines(values)
        return np.stack([projection_device.spread_left(x, lines, shape, power) for x in values])
    if shape[0] * len(pencils.slopes) < COMPILED_WORK:
        return np.stack([plain_spread_left(x, pencils, shape, power) for x in values])
    from invprob.compute.projection_loops import fill_left, workspace

    images, twice = np.empty((len(values), *shape)), np.stack([values.T] * 2, axis=-1)
    work = workspace(len(values), shape[1])
    fill_left(images, np.ascontiguousarray(twice), power, pencils.arrays, work)
    return images


def plain_left_masses(image: Array, pencils: Pencils) -> Array:
    pixels, fractions, weights = _crossings(pencils, image.shape, 1)
    through = np.cumsum(image, axis=1, dtype=float).ravel()
    masses = through[pixels] - (1 - fractions) * image.ravel()[pixels]
    return np.asarray(np.sum(weights * masses, axis=1))


def plain_spread_left(values: Array, pencils: Pencils, shape: Shape, power: int = 1) -> Array:
    pixels, fractions, weights = _crossings(pencils, shape, power)
    whole, excess = (
        np.bincount(pixels.ravel(), (values[:, None] * w).ravel(), shape[0] * shape[1])
        for w in (weights, weights * (1 - fractions))
    )
    return np.cumsum(whole.reshape(shape)[:, ::-1], axis=1)[:, ::-1] - excess.reshape(shape)


def _crossings(pencils: Pencils, shape: Shape, power: int) -> tuple[Array, Array, Array]:
    """By [line, row]: the flat index of the pixel crossed, the place within it, and the weight."""
    row, column, slope = pencils.lines(pencils.slopes)[..., None]
    rows = np.arange(shape[0])
    distances = rows - row
    x = np.clip(column + slope * distances, 0, shape[1])
    columns = np.minimum(x.astype(int), shape[1] - 1)
    weights = np.where(abs(distances) < BESIDE, np.inf, distances) ** -power
    return rows * shape[1] + columns, x - columns, weights
