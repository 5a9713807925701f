"""Point spread functions. Each sums to 1 and has odd sides, with its origin in the middle.

Lengths are in pixels of the image, unless a function takes the pixels' spacing.
"""

from invprob.imaging.blind.estimation import estimate, refine
from invprob.imaging.optics.microscope import microscope
from invprob.imaging.optics.points import from_points
from invprob.imaging.optics.shapes import airy, binned, disc, gaussian, moffat, motion

__all__ = [
    "airy",
    "binned",
    "disc",
    "estimate",
    "from_points",
    "gaussian",
    "microscope",
    "moffat",
    "motion",
    "refine",
]
