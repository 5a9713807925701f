"""Where the pixels, the source and the detector of a scan are."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, Shape, finite_array
from invprob.core.options import require_number
from invprob.core.space import ShapeLike, as_shape


@dataclass(frozen=True, eq=False)
class Geometry:
    """The checked arguments of `Radon`, with its defaults filled in and the angles in radians."""

    shape: Shape
    angles: Array
    detectors: int
    axis: float
    pixel_size: float
    detector_size: float
    fan: tuple[float, float] | None

    @property
    def spacing(self) -> float:
        """The distance between neighbouring rays at the rotation axis."""
        return self.detector_size / magnification(self.fan)

    @property
    def frequencies(self) -> Array:
        """Those of a view's cosine transform, in cycles per unit length at the axis."""
        return np.arange(self.detectors) / (2 * self.detectors * self.spacing)

    @property
    def overlap(self) -> Array:
        """About how many views see the same wave in the image, at each of `frequencies`."""
        views = len(self.angles) / np.hypot(1, np.pi * self._chord * self.frequencies)
        return np.asarray(np.hypot(1, views))

    @property
    def ray_gain(self) -> float:
        """About the eigenvalue of AAᴴ for a wave that only one view sees."""
        return self.pixel_size**2 / self.spacing * self._chord

    @property
    def _chord(self) -> float:
        return self.pixel_size * math.sqrt(math.prod(self.shape))

    def offsets(self, index: Array) -> Array:
        """The signed distance from where the axis is seen to these places on the detector."""
        return (index - self.axis) * self.detector_size

    def tilts(self, index: Array) -> Array:
        """The angle between the central ray and the rays to these places on the detector."""
        return np.asarray(np.arctan(self.offsets(index) / (self.fan[1] if self.fan else math.inf)))


def as_geometry(
    shape: ShapeLike,
    angles_deg: ArrayLike,
    detectors: int | None,
    axis: float | None,
    pixel_size: float,
    detector_size: float,
    fan: Any,
) -> Geometry:
    shape, fan = as_shape(shape), as_fan(fan)
    if len(shape) != 2:
        raise ValueError(
            f"shape is {shape}, but a slice has two axes. Give (rows, columns); a stack of slices "
            "is a batch, whose axes lead."
        )
    pixel_size = require_number(pixel_size, "pixel_size")
    detector_size = require_number(detector_size, "detector_size")
    if fan and fan[0] < (radius := pixel_size * (math.hypot(*shape) / 2 + 1)):
        raise ValueError(
            f"The source is {fan[0]:g} from the axis, but the image reaches {radius:g} from it, so "
            "the source would pass through. Give fan, pixel_size and detector_size in one unit."
        )
    if fan and detector_size > fan[1] / 2:
        raise ValueError(
            f"detector_size is {detector_size:g}, but the detector is only {fan[1]:g} from the "
            "source, so a cell is no ray. Give fan, pixel_size and detector_size in one unit."
        )
    if detectors is None:
        detectors = math.ceil(2 * shadow(shape, pixel_size, fan) / detector_size)
        detectors += (detectors - shape[1]) % 2
    if not isinstance(detectors, int | np.integer) or detectors < 1:
        raise ValueError(f"detectors is {detectors!r}. Give their number, a positive integer.")
    place = finite_array((detectors - 1) / 2 if axis is None else axis, "axis")
    if place.ndim or place.dtype.kind == "c":
        raise ValueError(f"axis is {axis!r}. Give one detector index, which may be fractional.")
    angles = as_radians(angles_deg)
    return Geometry(shape, angles, int(detectors), float(place), pixel_size, detector_size, fan)


def as_radians(angles_deg: ArrayLike) -> Array:
    angles = np.atleast_1d(finite_array(angles_deg, "angles_deg"))
    if angles.ndim != 1 or not angles.size or angles.dtype.kind == "c":
        raise ValueError(
            f"angles_deg has shape {angles.shape} and dtype {angles.dtype}. Give a list of real "
            "angles, one per view."
        )
    return np.asarray(np.deg2rad(angles.astype(float)))


def round_the_turn(angles: Array) -> tuple[Array, Array]:
    """The order of the views round the circle, and the angle from each in it to the next."""
    order = np.argsort(angles % (2 * np.pi))
    turn = angles[order] % (2 * np.pi)
    return order, np.diff(turn, append=turn[0] + 2 * np.pi)


def is_full_turn(angles: Array) -> bool:
    return bool(round_the_turn(angles)[1].max() <= np.pi / 6)


def radians_suspected(angles: Array) -> str:
    """What to tell someone whose degrees, here converted, look like radians; else nothing."""
    degrees = np.rad2deg(angles)
    if len(degrees) < 4 or not 0 < np.ptp(degrees) < 6.4 or np.allclose(degrees, degrees.round()):
        return ""
    return (
        f"angles_deg runs from {degrees.min():.3g} to {degrees.max():.3g} only, like radians. So "
        "few degrees show an object from one side. Convert radians with numpy.rad2deg."
    )


def as_fan(fan: Any) -> tuple[float, float] | None:
    if fan is None:
        return None
    if np.shape(fan) != (2,):
        raise ValueError(f"fan is {fan!r}. Give (source_to_axis, source_to_detector), or None.")
    to_axis, to_detector = (require_number(distance, "A distance in fan") for distance in fan)
    if to_detector < to_axis:
        raise ValueError(
            f"fan is {fan!r}, which puts the detector between the source and the axis. Give "
            "(source_to_axis, source_to_detector), both measured from the source."
        )
    return to_axis, to_detector


def magnification(fan: tuple[float, float] | None) -> float:
    """How much larger than itself a thing on the axis is on the detector."""
    return fan[1] / fan[0] if fan else 1.0


def shadow(shape: Shape, pixel_size: float, fan: tuple[float, float] | None) -> float:
    """How far along the detector the corners of an image can be seen from the axis."""
    radius = pixel_size * math.hypot(*shape) / 2
    return fan[1] * math.tan(math.asin(radius / fan[0])) if fan else radius
