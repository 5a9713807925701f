"""The psf of a fluorescence microscope, by Gibson and Lanni's scalar model."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.core.options import require_number, require_option
from invprob.core.space import as_shape
from invprob.imaging.optics.shapes import offsets, unit_sum

MODES = ("widefield", "confocal")
# Samples of the radial profile in an Airy radius. Linear interpolation then errs by under 0.1%.
_SAMPLES_PER_RADIUS = 32
# A pixel beyond this range of Airy radii is a mistake of units, such as nm beside µm.
_PLAUSIBLE_PIXEL = 0.005, 20
_MAX_NODES = 8000  # of the integral over the pupil


def microscope(
    *,
    na: float,
    wavelength: float,
    spacing: Sequence[float],
    index: float,
    shape: Sequence[int] | None = None,
    mode: str = "widefield",
    sample_index: float | None = None,
    depth: float = 0.0,
    excitation: float | None = None,
    pinhole: float = 1.0,
) -> Array:
    """The image of a point in a fluorescence microscope, summed over each pixel's area.

    A widefield psf is h(r, z) = |∫ J₀(k·s·r)·exp(ik·W(s, z))·s ds|² over 0 ≤ s ≤ na, where
    k = 2π/wavelength and W = depth·√(sample_index² − s²) − z·√(index² − s²). A confocal psf is h at
    the exciting wavelength times the part of h that passes the pinhole. The plane of best focus
    is at shape // 2, and later planes are focused deeper into the sample. Give all lengths in one
    unit.

    Args:
        na: The objective's numerical aperture.
        wavelength: That of the emitted light, in a vacuum.
        spacing: (dz, dy, dx) in the sample, or (dy, dx) for the focal plane alone.
        index: The refractive index of the immersion: 1 for air, 1.33 for water, 1.515 for oil.
        shape: By default enough for the core and the brighter part of the cones. A widefield psf
            never ends along z, so for a thick sample make it as deep as the stack.
        mode: "widefield" or "confocal".
        sample_index: The sample's refractive index, if it differs from the immersion's.
        depth: How far the point lies beyond the coverslip. With `sample_index`, it gives
            spherical aberration.
        excitation: A confocal's exciting wavelength, by default `wavelength`.
        pinhole: The diameter of a confocal's pinhole in Airy units, of 1.22·wavelength/na.

    >>> psf = microscope(na=1.4, wavelength=0.52, spacing=(0.2, 0.1, 0.1), index=1.515)
    >>> psf.shape
    (35, 87, 87)
    """
    from scipy import special

    is_confocal = require_option(mode, MODES, "mode") == "confocal"
    lens = _checked_lens(na, wavelength, index, sample_index, depth)
    exciting = lens._replace(
        wavelength=require_number(wavelength if excitation is None else excitation, "excitation")
    )
    pinhole = require_number(pinhole, "pinhole", allow_zero=True)
    steps = _checked_spacing(spacing, lens)
    focus = lens.best_focus()

    if shape is None:
        height = (3 if is_confocal else 6) * lens.axial_radius + abs(focus - lens.paraxial_focus)
        cone = height * na / index if len(steps) == 3 and not is_confocal else 0
        width = cone + (3 + pinhole if is_confocal else 5) * lens.airy_radius
        reaches = np.divide([height, width, width][-len(steps) :], steps)
        shape = [x.size for x in offsets(*reaches)]
    if len(shape := as_shape(shape)) != len(steps) or not min(shape):
        raise ValueError(f"shape is {shape}. Give a positive length for each axis of spacing.")
    grid = offsets(*(n // 2 for n in shape))
    *planes, y, x = (axis.ravel()[:n] * d for axis, n, d in zip(grid, shape, steps, strict=True))
    z = focus + (planes[0] if planes else np.zeros(1))

    step = min(lens.airy_radius, exciting.airy_radius) / _SAMPLES_PER_RADIUS
    hole = pinhole * lens.airy_radius * is_confocal
    radii = np.arange(0, math.hypot(y[0] - steps[-2], x[0] - steps[-1]) + hole + 2 * step, step)
    profiles = lens.intensity(radii, z)
    if is_confocal:
        nodes, weights = special.roots_sh_legendre(8 + math.ceil(4 * pinhole))
        turns = np.exp(1j * np.pi * (np.arange(2 * len(nodes)) + 0.5) / (2 * len(nodes)))
        points = hole * np.outer(turns, nodes).ravel()
        areas = np.tile(weights * nodes, len(turns))
        profiles = exciting.intensity(radii, z) * _integrated(profiles, step, radii, points, areas)

    nodes, weights = special.roots_legendre(2 + math.ceil(4 * max(steps[-2:]) / lens.airy_radius))
    points = np.add.outer(1j * steps[-2] * nodes, steps[-1] * nodes).ravel() / 2
    pixels = np.add.outer(1j * y, x).ravel()
    psf = _integrated(profiles, step, pixels, points, np.outer(weights, weights).ravel())
    return unit_sum(np.ascontiguousarray(psf.T).reshape(shape))


class _Lens(NamedTuple):
    """An objective that looks into a sample, at one wavelength."""

    na: float
    wavelength: float
    immersion_index: float
    sample_index: float
    depth: float

    @property
    def airy_radius(self) -> float:
        return 0.61 * self.wavelength / self.na

    @property
    def axial_radius(self) -> float:
        """About the distance from the focus to the first minimum along the axis."""
        n = self.immersion_index
        return self.wavelength / (n - math.sqrt(n**2 - self.na**2))

    @property
    def paraxial_focus(self) -> float:
        return self.depth * self.immersion_index / self.sample_index

    def best_focus(self) -> float:
        """Where the axis is brightest. Steep rays focus up to half again as deep as paraxial ones,
        or half as deep."""
        focus, reach = self.paraxial_focus, self.paraxial_focus / 2 + self.axial_radius
        for step in self.axial_radius / np.array([4, 200]):
            z = focus + step * offsets(reach / step)[0]
            focus, reach = float(z[self.intensity(np.zeros(1), z).argmax()]), step
        return focus

    def intensity(self, radii: Array, z: Array) -> Array:
        """h with a row for each radius and a column for each z."""
        from scipy import special

        k = 2 * np.pi / self.wavelength
        # Gauss's rule needs about one node for every two radians of phase across the pupil.
        phase = k * self.na * (radii[-1] + abs(z - self.paraxial_focus).max() + self.depth)
        if (count := 32 + math.ceil(phase / 1.5)) > _MAX_NODES:
            raise ValueError(
                f"The psf's extent and depth come to {phase / k / self.na / self.wavelength:,.0f} "
                "wavelengths, which is too many. Give all lengths in one unit, or a smaller shape."
            )
        nodes, weights = special.roots_sh_legendre(count)
        s = self.na * nodes[:, None]
        # Beyond the critical angle the root is imaginary, and the wave is evanescent.
        path = self.depth * np.emath.sqrt(self.sample_index**2 - s**2)
        path = path - z * np.sqrt(self.immersion_index**2 - s**2)
        pupil = weights[:, None] * s * np.exp(1j * k * path)
        return np.asarray(abs(special.j0(k * radii[:, None] * s.T) @ pupil) ** 2)


def _integrated(
    profiles: Array, step: float, centres: Array, points: Array, weights: Array
) -> Array:
    """Σⱼ weights[j]·h(|centre + points[j]|) for each centre, with positions as complex numbers.

    The rows of `profiles` are h at the multiples of `step`.
    """
    from scipy import sparse

    position = np.minimum(abs(centres[:, None] + points) / step, len(profiles) - 1.5)
    fraction, below = np.modf(position)
    shares = np.hstack([weights * (1 - fraction), weights * fraction])
    columns = np.hstack([below, below + 1]).astype(int)
    starts = np.arange(len(centres) + 1) * shares.shape[1]
    matrix = sparse.csr_array(
        (shares.ravel(), columns.ravel(), starts), shape=(len(centres), len(profiles))
    )
    return np.asarray(matrix @ profiles)


def _checked_lens(na: Any, wavelength: Any, index: Any, sample_index: Any, depth: Any) -> _Lens:
    sample_index = index if sample_index is None else sample_index
    lens = _Lens(
        require_number(na, "na"),
        require_number(wavelength, "wavelength"),
        require_number(index, "index"),
        require_number(sample_index, "sample_index"),
        require_number(depth, "depth", allow_zero=True),
    )
    if na >= index:
        raise ValueError(
            f"na is {na}, but no objective in a medium of index {index} gathers so wide a cone. "
            "Give the index of its immersion: 1.33 for water, 1.515 for oil."
        )
    return lens._replace(depth=0.0) if sample_index == index else lens


def _checked_spacing(spacing: Any, lens: _Lens) -> list[float]:
    if np.shape(spacing) not in ((2,), (3,)):
        raise ValueError(f"spacing is {spacing!r}. Give (dz, dy, dx), or (dy, dx) for one plane.")
    steps = [require_number(step, "spacing") for step in np.asarray(spacing).tolist()]
    low, high = np.multiply(_PLAUSIBLE_PIXEL, lens.airy_radius)
    if not low < min(steps) <= max(steps[-2:]) < high:
        raise ValueError(
            f"spacing is {tuple(steps)} and wavelength is {lens.wavelength:g}, so that the Airy "
            f"disc would have a radius of {lens.airy_radius / steps[-1]:.2g} pixels. Give all "
            "lengths in one unit, and the spacing in the sample rather than on the camera."
        )
    return steps
