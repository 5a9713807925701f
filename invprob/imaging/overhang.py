"""How far a scanned object reaches beyond the image that was asked for."""

import math

import numpy as np

from invprob.compute.arrays import Array
from invprob.imaging.sinogram_noise import noise_level
from invprob.operators.radon_geometry import Geometry

_SHADE = 0.05  # of the largest line integral
_BEYOND_THE_DETECTOR = 1.6  # how far an object that the detector cuts off is taken to reach
_WIDEST = 2  # margin, in widths of the image or the detector


def overhang(g: Array, scan: Geometry) -> int:
    """The pixels to add on each side so that the grid holds all that casts a shadow.

    Matter outside it would be piled up along its rim, and bias the inside.
    """
    g = g.reshape(-1, *g.shape[-2:]).mean(axis=0)
    shaded = g > _SHADE * abs(g).max() + 5 * noise_level(g, scan.angles)
    cells = np.arange(scan.detectors)
    tilts = scan.tilts(cells)
    reach = abs(scan.fan[0] * np.sin(tilts) if scan.fan else scan.offsets(cells))
    reach[[0, -1]] *= _BEYOND_THE_DETECTOR
    normals = scan.angles[:, None] - (tilts if scan.fan else 0)
    across, up = abs(np.cos(normals)), abs(np.sin(normals))
    spare = reach / scan.pixel_size - (across * scan.shape[1] + up * scan.shape[0]) / 2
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
