"""The few slices of a stack from which its axis, its grid and λ are chosen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, Shape
from invprob.imaging.scans.faults import find_faults
from invprob.imaging.scans.sinograms import filled

_SLICES = 9
_READ = 12  # slices of a stack that is not in memory, each with the next
_LEAST_LEFT = 0.3  # of the mass. If cleaning leaves less, the object is a wire on the axis.


class Sample(NamedTuple):
    raw: Array
    """The slices as they were given, with their NaN."""
    neighbours: Array
    """For each of them, an adjacent slice."""
    cleaned: Array
    places: Array
    """Their flat indices in the stack."""
    batch: Shape
    """The stack's shape, without that of a sinogram."""


def sample_of(g: Array, angles: Array, clean: bool = True) -> Sample:
    """Slices at even steps of the object's mass, since empty ones say nothing about it."""
    stack, depth = g.reshape(-1, *g.shape[-2:]), g.shape[-3] if g.ndim > 2 else 1
    masses = np.cumsum([abs(np.nansum(views, axis=0, dtype=float)).sum() for views in stack])
    places = np.unique(np.searchsorted(masses, masses[-1] * (np.arange(_SLICES) + 0.5) / _SLICES))
    raw = stack[places]
    cleaned = roughly_cleaned(raw, angles) if clean else filled(raw)
    return Sample(raw, stack[_adjacent(places, depth)], cleaned, places, g.shape[:-2])


def sample_by_reading(
    read: Callable[[Any], Array], depth: int, angles: Array, clean: bool
) -> Sample:
    """The same, where `read` gives the slices at some increasing indices."""
    places = np.unique(((np.arange(_READ) + 0.5) / _READ * depth).astype(int))
    indices, order = np.unique([places, _adjacent(places, depth)], return_inverse=True)
    slices, (own, next_to) = read(indices), order.reshape(2, -1)
    sample = sample_of(slices[own], angles, clean)
    return sample._replace(
        neighbours=slices[next_to[sample.places]], places=places[sample.places], batch=(depth,)
    )


def roughly_cleaned(slices: Array, angles: Array) -> Array:
    """Without NaN, and without the faults that show before the axis is known."""
    slices = filled(slices).copy()
    for views in slices:
        cleaned = find_faults(views, angles).removed_from(views)
        if abs(cleaned).sum() > _LEAST_LEFT * abs(views).sum():
            views[:] = cleaned
    return slices


def _adjacent(places: Array, depth: int) -> Array:
    return np.where((places + 1) % depth, places + 1, places - (depth > 1))
