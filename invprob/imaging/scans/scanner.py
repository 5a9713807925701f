"""The geometry of a scan from its data: the axis, and a grid that holds the object and fits."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, Shape, finite_array
from invprob.compute.device import on_device
from invprob.compute.memory import require_memory
from invprob.core.options import require_number, require_option
from invprob.core.space import ShapeLike
from invprob.imaging.scans.noise import noise_level
from invprob.imaging.scans.rotation_axis import axis_of_stack
from invprob.imaging.scans.sample import Sample
from invprob.operators.radon_geometry import (
    Geometry,
    as_fan,
    as_geometry,
    as_radians,
    is_full_turn,
    magnification,
)

_SHADE = 0.05  # of the largest line integral
_BEYOND_THE_DETECTOR = 1.6  # how far an object that the detector cuts off is taken to reach
_HALF_ACQUISITION = 0.1  # of the detector: an axis further from its middle was put there on purpose
_WIDEST = 2  # margin, in widths of the image or the detector


def scan_geometry(
    sample: Sample,
    angles_deg: ArrayLike,
    axis: Any,
    shape: ShapeLike | None,
    pixel_size: float | None,
    detector_size: float,
    fan: tuple[float, float] | None,
) -> tuple[Geometry, Any]:
    """That of a typical slice, and the axis: one number, or one for each slice.

    By default there is a pixel for each ray at the axis.
    """
    angles, detectors = as_radians(angles_deg), sample.cleaned.shape[-1]
    if isinstance(axis, str):
        require_option(axis, ["auto"], "axis, unless it is a detector index,")
        axis = axis_of_stack(sample, angles, fan, detector_size)
    axes = _checked_axes((detectors - 1) / 2 if axis is None else axis, sample.batch, detectors)
    typical = float(np.median(axes))
    if pixel_size is None:
        pixel_size = require_number(detector_size, "detector_size") / magnification(as_fan(fan))
    if shape is None:
        offset = math.ceil(abs(typical - (detectors - 1) / 2))
        is_half = offset > _HALF_ACQUISITION * detectors and is_full_turn(angles)
        shape = (detectors + 2 * offset * is_half,) * 2
    scan = as_geometry(shape, angles_deg, detectors, typical, pixel_size, detector_size, fan)
    return scan, axes if axes.ndim else typical


def _checked_axes(axis: Any, batch: Shape, detectors: int) -> Array:
    axes = finite_array(axis, "axis")
    if axes.shape not in ((), batch) or axes.dtype.kind == "c":
        raise ValueError(
            f"axis has shape {axes.shape}, but the slices have {batch}. Give one detector index, "
            "which may be fractional, or one for each slice."
        )
    if len(wrong := axes[(axes < -0.5) | (axes > detectors - 0.5)]):
        raise ValueError(
            f"axis is {wrong[0]:g}, outside the {detectors} detectors, so no ray meets the middle "
            "of the image. Give the detector index of the axis, not its offset from the middle."
        )
    return np.asarray(axes, float)


def require_room(sinogram: Any, g: Array, shape: Shape, arrays: int, working: int) -> None:
    """Refuse unless so many `arrays` for every slice, and `working` ones for one, fit in memory."""
    slices = math.prod(g.shape[:-2])
    if not on_device(sinogram):
        require_memory(
            (arrays * slices + working) * math.prod(shape) * g.itemsize,
            f"Reconstructing {slices:,} × {shape[0]:,} × {shape[1]:,} pixels",
            "Pass fewer slices at a time, or a smaller shape with a larger pixel_size.",
        )


def overhang(g: Array, scan: Geometry) -> int:
    """The pixels to add on each side so that the grid holds all that casts a shadow.

    Matter outside it would be piled up along its rim, and bias the inside.
    """
    g = g.reshape(-1, *g.shape[-2:]).mean(axis=0)
    cells = np.arange(scan.detectors)
    tilts = scan.tilts(cells)
    reach = abs(scan.fan[0] * np.sin(tilts) if scan.fan else scan.offsets(cells))
    reach[[0, -1]] *= _BEYOND_THE_DETECTOR
    normals = scan.angles[:, None] - (tilts if scan.fan else 0)
    across, up = abs(np.cos(normals)), abs(np.sin(normals))
    spare = reach / scan.pixel_size - (across * scan.shape[1] + up * scan.shape[0]) / 2
    shade = g - _SHADE * abs(g).max()
    if not np.any((shade > 0) & (spare >= 1)):
        return 0
    shaded = shade > 5 * noise_level(g, scan.angles)
    margin = np.max(spare / (across + up), where=shaded, initial=0)
    if scan.fan:
        to_source = scan.fan[0] / scan.pixel_size - math.hypot(*scan.shape) / 2 - 1
        margin = min(margin, to_source / math.sqrt(2))
    if margin > _WIDEST * max(scan.detectors, *scan.shape):
        raise ValueError(
            f"The object reaches {margin:.0f} pixels beyond the {scan.shape} image, too many to "
            "solve for. Give pixel_size and detector_size in one unit, or enlarge the pixels."
        )
    return int(margin)
