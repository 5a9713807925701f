"""Projection along the rays that cross the image's rows steeply, or else its columns.

A detector cell sees a strip, and takes from each row the mean of the pixels under that strip.
Each sweep is a sum over the rows, followed by a sparse matrix that gives the cells their shares.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, reuse_freed_memory
from invprob.compute.constant import Constant
from invprob.compute.loop_limits import STEEPEST
from invprob.compute.memory import require_memory
from invprob.compute.projection import Pencils, left_masses, shifted_sums, spread_left
from invprob.compute.threads import thread_count
from invprob.operators.radon_geometry import Geometry

_LONGEST = 2**28  # pixels times rays across one of them, in a sweep: Ctrl-C waits for that long
_TURN = 2**40  # steps round the circle; views at the same step differ only by rounding
_RAY_BYTES, _ROW_BYTES = 90, 50  # that the sweeps hold for a ray, and for a row in one view


class Sweep(ABC):
    """Some rays of a scan. Those that run along the rows see the image `transposed`."""

    rays: Constant
    """Their indices in the flattened sinogram."""

    def __init__(self, geometry: Geometry, transposed: bool) -> None:
        self.transposed = transposed
        self.shape = geometry.shape[:: -1 if transposed else 1]

    def turn(self, image: Array) -> Array:
        """The image as this sweep sees it, and back."""
        return image.T if self.transposed else image

    def steps(self, x: Array, y: Array) -> tuple[Array, Array]:
        """A vector's components along this sweep's rows, and from one row to the next."""
        return (-y, x) if self.transposed else (x, -y)

    @abstractmethod
    def project(self, image: Array) -> Array:
        """The line integrals along `rays`."""

    @abstractmethod
    def back_project(self, values: Array) -> Array:
        """The transpose of `project`."""


class ParallelSweep(Sweep):
    """Parallel rays shear the image: every row is shifted as a whole, which needs no gathering.

    The shifted rows are summed on a grid of half pixels, held as its even and its odd points.
    """

    def __init__(self, geometry: Geometry, transposed: bool, views: Array) -> None:
        super().__init__(geometry, transposed)
        height, width = self.shape
        along, down = self.steps(np.cos(geometry.angles[views]), np.sin(geometry.angles[views]))
        shear = np.outer(down / along, np.arange(height) - (height - 1) / 2)
        margin = math.ceil(abs(shear).max()) + 1
        self._width = width + 2 * margin
        places = (shear + margin)[:, None] - np.array([[0], [0.5]])
        shifts = np.rint(places).reshape(-1, height)
        weights = 1 - 2 * abs(places.reshape(-1, height) - shifts)
        self._shifts = Constant(-shifts.astype(np.int32)), Constant(shifts.T.astype(np.int32, "C"))
        self._weights = Constant(weights), Constant(weights.T.copy())

        # In pixels along the middle row, where point i of the grid spreads over i/2 ± ½.
        cells, scale = np.arange(geometry.detectors), geometry.pixel_size * along[:, None]
        centres = (geometry.offsets(cells) / scale + (width - 1) / 2 + margin)[..., None]
        half = abs(geometry.detector_size / scale)[..., None] / 2
        points = np.clip(np.ceil(2 * (centres - half) - 1), 0, 2 * self._width).astype(int)
        points = points + np.arange(min(math.ceil(4 * half.max() + 2), 2 * self._width))
        overlaps = np.clip(half + 0.5 - abs(points / 2 - centres), 0, np.minimum(2 * half, 1))
        overlaps *= points < 2 * self._width
        points = np.minimum(points, 2 * self._width - 1)
        lines = 2 * np.arange(len(views))[:, None, None] + (points & 1)
        self._shares = _sparse(
            overlaps * (geometry.pixel_size**2 / geometry.detector_size),
            lines * self._width + (points >> 1),
            2 * len(views) * self._width,
        )
        self.rays = Constant((views[:, None] * geometry.detectors + cells).ravel())

    def project(self, image: Array) -> Array:
        shifts, weights = self._shifts[0].near(image), self._weights[0].like(image)
        sums = shifted_sums(self.turn(image), shifts, weights, self._width)
        values: Array = self._shares.like(sums) @ sums.ravel()
        return values

    def back_project(self, values: Array) -> Array:
        shifts, weights = self._shifts[1].near(values), self._weights[1].like(values)
        sums = (self._shares.like(values).T @ values).reshape(-1, self._width)
        return self.turn(shifted_sums(sums, shifts, weights, self.shape[1]))


class FanSweep(Sweep):
    """A strip holds the mass left of one of its edges, less the mass left of the other.

    `rays` has 1, 2 or 4 rows, whose views are turned from the first row's by equal steps round the
    circle. They are the first row's rays through the image turned back, so they are traced once.
    """

    def __init__(self, geometry: Geometry, transposed: bool, rays: Array) -> None:
        super().__init__(geometry, transposed)
        assert geometry.fan
        self.rays, self._turns = Constant(rays.ravel()), len(rays)
        rays = rays[0]
        views, cells = np.divmod(rays, geometry.detectors)
        angles = geometry.angles[views]

        def slopes(index: Array) -> Array:
            heading = angles - geometry.tilts(index)
            along, down = self.steps(-np.sin(heading), np.cos(heading))
            return np.asarray(np.clip(along / down, -STEEPEST, STEEPEST))

        # Neighbouring rays of one view share an edge, and make up a pencil.
        begins = (np.diff(rays, prepend=-2) != 1) | (cells == 0)
        first = np.arange(len(rays)) + np.cumsum(begins) - 1
        edges = np.empty(first[-1] + 2)
        edges[first + 1], edges[first] = slopes(cells + 0.5), slopes(cells - 0.5)
        radius, (height, width) = geometry.fan[0] / geometry.pixel_size, self.shape
        x, y = self.steps(radius * np.sin(angles[begins]), -radius * np.cos(angles[begins]))
        bounds = np.append(first[begins], len(edges))
        self._pencils = Pencils(y + (height - 1) / 2, x + width / 2, bounds, edges)

        heading = angles - geometry.tilts(cells)
        self._secants = 1 / self.steps(-np.sin(heading), np.cos(heading))[1]
        shares = geometry.pixel_size * abs(self._secants) / np.diff(edges)[first]
        self._shares = _sparse(np.outer(shares, [-1, 1]), first[:, None] + [0, 1], len(edges))

    def project(self, image: Array) -> Array:
        quarter = [self.turn(np.rot90(image, -1))] if self._turns == 4 else []
        images = np.stack([self.turn(image), *quarter])
        if self._turns > 1:
            images = np.concatenate([images, images[:, ::-1, ::-1]])
        masses = left_masses(images, self._pencils)
        return np.concatenate([self._shares.near(masses) @ own for own in masses])

    def back_project(self, values: Array, power: int = 1) -> Array:
        """With `power` 2, each term is also divided by its distance in pixels from the source."""
        rows = values.reshape(self._turns, -1)
        rows = rows if power == 1 else rows / self._secants
        edges = np.stack([self._shares.near(values).T @ own for own in rows])
        images = spread_left(edges, self._pencils, self.shape, power)
        if half := self._turns // 2:
            images = np.add(images[:half], images[half:, ::-1, ::-1], dtype=values.dtype)
        total = self.turn(images[0])
        return total + np.rot90(self.turn(images[1])) if half == 2 else total


def plan_sweeps(geometry: Geometry, for_device: bool = False) -> list[Any]:
    """Sweeps that hold every ray once: enough to keep the cores busy, or two for a device."""
    views = len(geometry.angles)
    require_memory(
        views * (_RAY_BYTES * geometry.detectors + _ROW_BYTES * max(geometry.shape)),
        f"Tracing {views:,} views of {geometry.detectors:,} rays",
        "Bin the detectors, or take fewer views.",
    )
    reuse_freed_memory()
    if not geometry.fan:
        parts = _parts(geometry.angles, math.prod(geometry.shape) / 4, for_device)
        return [ParallelSweep(geometry, *part) for part in parts]
    cells, sweeps = np.arange(geometry.detectors), []
    for group in [np.arange(views)[None]] if for_device else _turned_views(geometry):
        rays = (group[..., None] * len(cells) + cells).reshape(len(group), -1)
        headings = np.subtract.outer(geometry.angles[group[0]], geometry.tilts(cells)).ravel()
        if len(group) == 4:
            # A ray that runs along the rows is steep a quarter turn later, so one sweep will do.
            rays = np.where(_is_level(headings), np.roll(rays, -1, axis=0), rays)
            rays, headings = rays[:, np.argsort(rays[0])], 0 * headings
        parts = _parts(headings, max(geometry.shape) * len(group), for_device)
        sweeps += [FanSweep(geometry, transposed, rays[:, part]) for transposed, part in parts]
    return sweeps


def _parts(headings: Array, work: float, for_device: bool) -> Iterator[tuple[bool, Array]]:
    """Whether each sweep is transposed, and its flat indices into `headings`."""
    level = _is_level(headings)
    for transposed in False, True:
        members = np.flatnonzero(level == transposed)
        count = max(round(thread_count() * len(members) / level.size), 1)
        count = min(count, math.ceil(len(members) * work / 2**20))
        count = min(max(count, math.ceil(len(members) * work / _LONGEST)), len(members))
        count = min(count, 1) if for_device else count
        if count:
            yield from ((transposed, part) for part in np.array_split(members, count))


def _is_level(headings: Array) -> Array:
    return np.asarray(abs(np.sin(headings)) > math.sqrt(0.5))


def _turned_views(geometry: Geometry) -> Iterator[Array]:
    """Every view once, in columns of 4 a quarter turn apart, of 2 opposite ones, or alone."""
    steps = np.rint(geometry.angles / (2 * np.pi) * _TURN).astype(int) % _TURN
    left = np.arange(len(steps))
    for count in (4, 2) if geometry.shape[0] == geometry.shape[1] else (2,):
        places = dict(zip(steps[left].tolist(), left.tolist(), strict=True))
        firsts = sorted(place for place in places if place < _TURN // count)
        columns = [[places.get(p + k * _TURN // count, -1) for p in firsts] for k in range(count)]
        group = np.array(columns, int)
        if (group := group[:, np.all(group >= 0, axis=0)]).size:
            left = np.setdiff1d(left, group)
            yield group
    if len(left):
        yield left[None]


def _sparse(values: Array, columns: Array, width: int) -> Constant:
    """The matrix with these entries in each row, which run along the last axis."""
    from scipy.sparse import csr_array

    starts = np.arange(0, values.size + 1, values.shape[-1], dtype=np.int32)
    entries = values.ravel(), columns.ravel().astype(np.int32), starts
    matrix = csr_array(entries, shape=(len(starts) - 1, width))
    matrix.eliminate_zeros()
    return Constant(matrix)
