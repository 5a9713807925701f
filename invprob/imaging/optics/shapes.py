"""Psfs that one formula gives, in pixels of the image."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, finite_array
from invprob.compute.memory import require_memory
from invprob.core.options import require_number

_MAX_SIZE = 2**26
_BYTES_PER_ENTRY = 32  # while it is built


def gaussian(sigma: float | Sequence[float]) -> Array:
    """exp(−r²/2σ²) out to 4σ. One σ gives a 2-D psf, and a sequence has one σ an axis.

    A full width at half maximum is 2.355σ.

    >>> gaussian(1.5).shape, gaussian([2, 1, 1]).shape
    ((13, 13), (17, 9, 9))
    """
    sigmas = [
        require_number(s, "sigma") for s in np.tile(sigma, 1 if np.ndim(sigma) else 2).tolist()
    ]
    grid = offsets(*(4 * s for s in sigmas))
    return unit_sum(np.exp(-sum((x / s) ** 2 for x, s in zip(grid, sigmas, strict=True)) / 2))


def disc(radius: float) -> Array:
    """A lens out of focus: each pixel holds the area that it shares with the disc.

    >>> disc(2.5).shape
    (5, 5)
    """
    radius = require_number(radius, "radius")
    centres = offsets(radius - 0.5, radius - 0.5)[0].ravel()
    edges = np.append(centres - 0.5, centres[-1] + 0.5) / radius
    x, y = np.ix_(*[np.minimum(abs(edges), 1)] * 2)
    # The unit disc's area within [0, x] × [0, y]: a rectangle, and then what lies under the arc.
    corner = np.minimum(x, np.sqrt(1 - y**2))
    area = corner * y + _area_under_arc(x) - _area_under_arc(corner)
    signed = area * np.outer(np.sign(edges), np.sign(edges))
    return unit_sum(np.maximum(np.diff(np.diff(signed, axis=0), axis=1), 0))


def motion(length: float, angle_deg: float = 0.0) -> Array:
    """Steady motion along a line, turned anticlockwise from the rows when row 0 is on top.

    >>> motion(4)
    array([[0.125, 0.25 , 0.25 , 0.25 , 0.125]])
    """
    reach = (require_number(length, "length") + 1) / 2
    angle = math.radians(finite_array(angle_deg, "angle_deg"))
    cos, sin = round(math.cos(angle), 12), round(math.sin(angle), 12)
    down, right = offsets(reach * abs(sin) + abs(cos) - 1, reach * abs(cos) + abs(sin) - 1)
    along, across = right * cos - down * sin, right * sin + down * cos
    return unit_sum(np.clip(reach - abs(along), 0, 1) * np.maximum(1 - abs(across), 0))


def airy(radius: float) -> Array:
    """(2J₁(x)/x)², the diffraction of a round aperture, whose first dark ring has this radius.

    That radius is 1.22·wavelength·f-number/pixel size. Ten radii, with 98% of the light, are kept.

    >>> airy(2).shape
    (41, 41)
    """
    from scipy import special

    radius = require_number(radius, "radius")
    x = np.hypot(*offsets(10 * radius, 10 * radius)) * special.jn_zeros(1, 1)[0] / radius
    return unit_sum((special.j0(x) + special.jv(2, x)) ** 2)


def moffat(fwhm: float, beta: float = 2.5) -> Array:
    """(1 + r²/α²)^−β, a star seen through the air, with this full width at half maximum.

    It is kept out to where 99.5% of the light lies within, or to ten widths if that is nearer.

    >>> moffat(3).shape
    (33, 33)
    """
    fwhm, beta = require_number(fwhm, "fwhm"), require_number(beta, "beta")
    if beta <= 1:
        raise ValueError(f"beta is {beta}, for which the light is infinite. Give beta > 1.")
    alpha = fwhm / (2 * math.sqrt(2 ** (1 / beta) - 1))
    reach = min(alpha * math.sqrt(200 ** min(1 / (beta - 1), 10) - 1), 10 * fwhm)
    return unit_sum((1 + (np.hypot(*offsets(reach, reach)) / alpha) ** 2) ** -beta)


def binned(psf: ArrayLike, factor: ArrayLike, center: ArrayLike | None = None) -> Array:
    """A psf sampled `factor` times more finely than the image, summed into the image's pixels.

    `factor` is one number or one an axis, and need not be whole. The point at the index `center`
    (psf.shape // 2 by default, and possibly between samples) becomes the middle of the result.

    >>> binned([0, 1, 2, 1, 0], 2)
    array([0.125, 0.75 , 0.125])
    """
    psf, factors = finite_array(psf, "psf"), finite_array(factor, "factor")
    origin = np.array(psf.shape) // 2 if center is None else finite_array(center, "center").ravel()
    if factors.shape not in ((), (psf.ndim,)) or np.any(factors < 1):
        raise ValueError(f"The oversampling is {factor!r}. Give one number ≥ 1, or one an axis.")
    if len(origin) != psf.ndim or np.any((origin < 0) | (origin >= psf.shape)):
        raise ValueError(f"center is {center!r}. Give a position inside the {psf.shape} psf.")
    for axis, step in enumerate(np.broadcast_to(factors, psf.ndim)):
        edges = (np.arange(psf.shape[axis] + 1) - 0.5 - origin[axis]) / step
        pixels = offsets(abs(edges).max() - 0.5)[0]
        shares = np.diff(np.clip(edges - pixels[:, None], -0.5, 0.5))
        psf = np.moveaxis(np.tensordot(shares, psf, (1, axis)), 0, axis)
    return unit_sum(psf)


def offsets(*reaches: float) -> tuple[Array, ...]:
    """An open grid of the whole offsets that cover ±reach along each axis."""
    radii = [max(math.ceil(reach - 1e-9), 0) for reach in reaches]
    size = math.prod(2 * radius + 1 for radius in radii)
    if size > _MAX_SIZE:
        raise ValueError(
            f"The psf would reach {max(reaches):.3g} pixels from its centre, and exceed the limit "
            f"of {_MAX_SIZE:,} entries. Give its width in pixels."
        )
    require_memory(
        _BYTES_PER_ENTRY * size, f"A psf of {size:,} entries", "Give its width in pixels."
    )
    return np.ix_(*(np.arange(-radius, radius + 1) for radius in radii))


def _area_under_arc(x: Array) -> Array:
    return np.asarray((x * np.sqrt(1 - x**2) + np.arcsin(x)) / 2)


def unit_sum(psf: Array) -> Array:
    return np.asarray(psf / psf.sum())
