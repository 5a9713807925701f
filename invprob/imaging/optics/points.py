"""The psf as the average of the stars or beads in an image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, Shape, as_floating, safe_divide
from invprob.compute.device import to_host
from invprob.core.options import require_count
from invprob.imaging.optics.background import MAD_TO_SIGMA, denoised
from invprob.imaging.optics.detection import Points, find_points
from invprob.imaging.optics.shapes import offsets
from invprob.operators.varying import VaryingConvolution

_MAX_COLOURS = 4
_MOST_VALUES = 2**22  # in the cutouts of the brightest points, which are enough
_MOST_POINTS = 150
_ROUNDS = 6
_BLOCK = 8  # pixels a side, over which a background is averaged
_TAPS = 6  # on each side, of the Lanczos kernel that shifts a cutout
_MODEL_ERROR = 0.05  # of a pixel's light, by which two images of a point may differ
_TOLERATED_ALIASING = 0.02
_OUTLYING = 2.0  # deviations of the local residual, at which a pixel has a quarter of its weight
_UNMEASURED = 6  # times the noise of the psf's best measured pixels
# Beyond so many widths, no psf is brighter than this share of its core over their square.
_OWN, _WINGS = 1.5, 0.5
_UNLIKE = 0.3  # a relative misfit at which the peaks are not images of one point


def from_points(
    image: Any,
    size: int | Sequence[int] | None = None,
    *,
    grid: int | Sequence[int] | None = None,
    mask: ArrayLike | None = None,
    saturation: float | None = None,
) -> Any:
    """The psf of a 2-D or 3-D image of stars or beads, averaged about their sub-pixel centres.

    The points are the peaks of the smallest common width, which leaves out galaxies, clumps and
    hot pixels. Each is fitted as flux·psf(x − centre) + a sloping background, in turn with the psf.
    Robust weights set aside its neighbours' pixels, and all of a point that is really two.

    Args:
        image: (y, x) or (z, y, x). A last axis of up to four colours is averaged. NaN and masked
            pixels are ignored.
        size: The psf's odd length, or one for each axis. The default is six widths and a margin.
        grid: For a psf that varies over the field: the number of cells along y and x, or one
            number for each axis. The result is then a `VaryingConvolution`, which `deblur` takes.
        mask: True where a pixel is to be ignored.
        saturation: Points that reach this level are left out. By default it is the image's
            maximum, if several pixels have that value.

    >>> sky = np.random.default_rng(0).normal(100, 1, (64, 64))
    >>> y, x = np.indices(sky.shape)
    >>> for row, column in (20.3, 15.1), (40.8, 45.5):
    ...     sky += 500 * np.exp(-((y - row) ** 2 + (x - column) ** 2) / (2 * 1.5**2))
    >>> psf = from_points(sky, size=13)
    >>> round(float(2 * np.pi * psf.max()) ** -0.5, 1)  # σ
    1.5
    """
    image = _intensities(image, mask)
    if grid is None:
        cells = [_found(image, saturation, "image")]
    else:
        counts = _per_axis(grid, image.ndim, "grid", least=1)
        counts[:-2] = counts[:-2] if np.ndim(grid) else 1
        cells = [_found_in_cell(image, cell, counts, saturation) for cell in np.ndindex(*counts)]
    widest = np.max([points.fwhm for points in cells], axis=0)
    margin = 6 if image.ndim == 2 else 12  # for the cones of defocus
    radii = np.minimum(np.ceil(3 * widest) + margin, (np.array(image.shape) - 1) // 2)
    if size is not None:
        radii = _per_axis(size, image.ndim, "size", least=5) // 2
        if np.any(radii >= image.shape) or not np.all(np.mod(size, 2)):
            raise ValueError(f"size is {size!r}. Give odd lengths, under twice the image's.")
    levelled = image if image.ndim == 2 else image - _levels(image)
    psfs = [_average(levelled, points, radii.astype(int)) for points in cells]
    if grid is None:
        return psfs[0]
    return VaryingConvolution(np.reshape(psfs, (*counts, *psfs[0].shape)), image.shape)


def _found_in_cell(image: Array, cell: Shape, counts: Array, saturation: float | None) -> Points:
    starts, stops = (np.add(cell, end) * image.shape // counts for end in (0, 1))
    part, place = image[*map(slice, starts, stops)], f"Cell {cell} of the grid"
    points = _found(part, saturation, place, ", or a coarser grid")
    return points._replace(peaks=points.peaks + starts)


def _intensities(image: Any, mask: ArrayLike | None) -> Array:
    """One grey image, with NaN where it was not observed."""
    values = image if np.ma.isMaskedArray(image) else to_host(as_floating(image, "image"))
    if values.dtype.kind == "c":
        raise ValueError("image is complex, but a psf spreads real intensity. Pass abs(image)**2.")
    values = np.ma.filled(np.ma.masked_invalid(values.astype(float)), np.nan)
    if mask is not None:
        if np.shape(mask) not in (values.shape, values.shape[:-1]):
            raise ValueError(f"mask has shape {np.shape(mask)}. Give it the shape {values.shape}.")
        values[np.asarray(to_host(mask), bool)] = np.nan
    if values.ndim > 2 and values.shape[-1] <= _MAX_COLOURS:
        values = values.mean(axis=-1)
    if values.ndim not in (2, 3) or np.isnan(values).all():
        raise ValueError(
            f"image has shape {values.shape} and {np.isfinite(values).sum():,} observed pixels. "
            "Pass one plane or one stack of one channel."
        )
    return np.asarray(values)


def _levels(stack: Array) -> Array:
    """The background of each plane, such as a coverslip's glow, from its darker parts."""
    depth, *plane = stack.shape
    rows, columns = np.minimum(plane, _BLOCK)
    whole = stack[:, : plane[0] // rows * rows, : plane[1] // columns * columns]
    blocks = np.ma.masked_invalid(whole).reshape(depth, -1, rows, plane[1] // columns, columns)
    means = blocks.mean(axis=(2, 4)).reshape(depth, -1)
    # A lateral slope would blur the quantile.
    means = means - np.ma.median(means, axis=0)  # type: ignore[no-untyped-call]
    return np.reshape(
        [np.quantile(x.compressed(), 0.2) if x.count() else 0 for x in means], (-1, 1, 1)
    )


def _per_axis(value: Any, ndim: int, name: str, least: int) -> Array:
    if np.shape(value) not in ((), (ndim,)):
        raise ValueError(f"{name} is {value!r}. Give one integer, or one for each of {ndim} axes.")
    return np.array([require_count(n, name, least=least) for n in np.broadcast_to(value, ndim)])


def _found(image: Array, saturation: float | None, place: str, remedy: str = "") -> Points:
    points = None if np.isnan(image).all() else find_points(image, saturation)
    if points is None or not len(points.peaks):
        raise ValueError(
            f"{place} has no unsaturated star or bead that stands clear of the noise and is wider "
            f"than a pixel. Use an image with bright points on a darker background{remedy}."
        )
    return points


def _average(image: Array, points: Points, radii: Array) -> Array:
    """Alternate between the robust mean of the aligned cutouts and each one's fit to that mean."""
    from scipy import ndimage

    shape = tuple(2 * radii + 1)
    count = min(max(_MOST_VALUES // math.prod(shape), 5), _MOST_POINTS)
    grid = np.reshape(np.broadcast_arrays(*offsets(*radii)), (len(shape), -1))
    distance = np.linalg.norm(grid.T / points.fwhm, axis=1)
    core = distance < 1
    cutouts = [_Cutout(image, peak, grid, distance) for peak in points.peaks[:count]]
    shapes = np.array([cutout.shape_of_point() for cutout in cutouts])
    # The first guess is the lower median of the brighter points, since neighbours only add light.
    brightest = np.argsort([-cutout.flux for cutout in cutouts])[: max(len(cutouts) // 3, 5)]
    psf = np.quantile(shapes[brightest], 0.5, axis=0, method="lower")
    regions = ndimage.label(psf.reshape(shape) > psf[core].max() / 2)[0].ravel()
    is_ridge = distance[regions == regions[len(psf) // 2]].max() > 2.5
    for cutout in cutouts:
        cutout.hide_neighbours(distance, points.fwhm)
    psf *= np.any([cutouts[k].observed for k in brightest], axis=0)
    spread = np.median(
        [cutout.noise / cutout.flux for cutout in cutouts[: len(brightest)]]
    ) * np.ones(len(psf))
    for _ in range(_ROUNDS):
        model = psf.reshape(shape)
        slopes = np.reshape(np.gradient(model), grid.shape)
        top = np.maximum(psf - psf[core].max() / 2, 0) * core
        drift = grid @ top / top.sum()
        misfits = np.array([cutout.fit(psf, spread, slopes, core) for cutout in cutouts])
        typical = max(np.quantile(misfits, 0.25), _MODEL_ERROR / 5)
        for cutout in cutouts:
            cutout.move(drift)
        shapes = np.array([cutout.shape_of_point() for cutout in cutouts])
        weights = np.array([cutout.precision() for cutout in cutouts])
        aliasing = np.array([cutout.aliasing(points.fwhm) for cutout in cutouts])
        weights /= (1 + (misfits / (2 * typical)) ** 4 + (aliasing / _TOLERATED_ALIASING) ** 4)[
            :, None
        ]
        shares = safe_divide(weights, weights.sum(axis=0))
        psf = np.sum(shares * shapes, axis=0)
        spread = np.sqrt(np.square([cutout.noise / cutout.flux for cutout in cutouts]) @ shares**2)
    if typical > _UNLIKE or is_ridge:
        raise ValueError(
            "The image's peaks are unlike each other, or lie on lines, so they are not images of "
            "a point. Use an image with brighter stars or beads, or else psfs.estimate."
        )
    return _cleaned(psf, spread, grid, points.fwhm)


def _cleaned(psf: Array, spread: Array, grid: Array, fwhm: Array) -> Array:
    """The flat mean of the cutouts as a psf, given the deviation of each of its pixels."""
    # Where only faint points are in the frame, their neighbours would pass for light.
    is_measured = (spread > 0) & (spread < _UNMEASURED * np.quantile(spread[spread > 0], 0.1))
    is_measured |= np.linalg.norm(grid.T / fwhm, axis=1) < 2
    # A slope that all points share is still in their mean. It shows about the focal plane.
    radius, plane = np.hypot(*grid[-2:]), np.vstack([np.ones(len(psf)), grid[-2:]])
    is_in_focus = (abs(grid[:-2].T) < fwhm[:-2] / 2).all(axis=1)
    is_far, noise = is_measured & is_in_focus & (radius >= np.median(radius)), 0.0
    for _ in range(3 if is_far.any() else 0):
        deviations = abs(psf[is_far] - np.median(psf[is_far]))
        noise = MAD_TO_SIGMA * float(np.median(deviations))
        psf = psf - _fitted(plane[:, is_far], psf[is_far], 1.0 * (deviations <= 2 * noise)) @ plane
    radii, spread = grid.max(axis=1), np.maximum(spread * is_measured, noise)
    return denoised(
        (psf * is_measured).reshape(2 * radii + 1), spread.reshape(2 * radii + 1), radii
    )


class _Cutout:
    """The pixels about one point, flattened and aligned with it, and their model."""

    def __init__(self, image: Array, peak: Array, grid: Array, distance: Array) -> None:
        radii = grid.max(axis=1)
        self._shape, self._plane = tuple(2 * radii + 1), np.vstack([np.ones(len(distance)), grid])
        self._image, self._centre = image, peak.astype(float)
        self._hidden = np.zeros(len(distance), bool)
        self._sample()
        self._weights = self.observed * (distance >= np.quantile(distance, 0.5)) * 1.0
        for _ in range(3):
            self._background = _fitted(self._plane, self._values, self._weights) @ self._plane
            residual = self._values - self._background
            self.noise = self._deviation(residual[self._weights > 0])
            self._weights = (self._weights > 0) * self._trust(residual / self.noise)
        light = residual * (distance < 1)
        top = np.maximum(light - light.max() / 2, 0)
        self._step = safe_divide(grid @ top, top.sum())
        self.move(0)
        self.flux = float((self._values - self._background)[distance < 0.6].mean())
        self._weights = self.observed / self.noise**2

    def hide_neighbours(self, distance: Array, fwhm: Array) -> None:
        """Ignore what lies around pixels that are too bright to be the point's own wings."""
        from scipy import ndimage

        smooth = ndimage.uniform_filter(self.shape_of_point().reshape(self._shape), 3).ravel()
        limit = _WINGS / np.maximum(distance, 1) ** 2 + 2 * self.noise / abs(self.flux)
        is_beside = np.hypot(*self._plane[-2:] / fwhm[-2:, None]) > _OWN
        is_neighbour = (is_beside & (smooth > limit) & self.observed).reshape(self._shape)
        around = ndimage.maximum_filter(is_neighbour, 2 * np.rint(fwhm).astype(int) + 1)
        self._hidden = around.ravel() & (distance > _OWN)
        self.observed &= ~self._hidden

    def shape_of_point(self) -> Array:
        return np.asarray((self._values - self._background) / self.flux)

    def precision(self) -> Array:
        """Of each pixel of `shape_of_point`."""
        return np.asarray(self._weights * self.observed * max(self.flux, 0) ** 2)

    def aliasing(self, fwhm: Array) -> float:
        """About the relative error of interpolation, which is 0 for a point on a pixel's centre."""
        at_nyquist = np.exp(-1.3 * fwhm)  # roughly the transform of a star's profile
        return float(np.linalg.norm(at_nyquist * np.sin(np.pi * self._centre)))

    def fit(self, psf: Array, spread: Array, slopes: Array, core: Array) -> float:
        """One Gauss–Newton step in flux, centre and background. Returns the core's misfit.

        Only the core is fitted: the noise of the psf's many faint pixels would bias the flux.
        """
        light, used = self._values - self._background, core & self.observed
        columns = np.vstack([psf, slopes])[:, used]
        weights = np.hypot(self.noise, _MODEL_ERROR * self.flux * psf[used]) ** -2
        coefficients = _fitted(columns, light[used], weights)
        self.flux = float(coefficients[0])
        self._step = np.clip(safe_divide(-coefficients[1:], self.flux), -0.5, 0.5)
        deviation = np.hypot(self.noise, _MODEL_ERROR * self.flux * psf)
        trust = self._trust((light - self.flux * psf) / np.hypot(deviation, self.flux * spread))
        # Inside the core a residual tells of the centre and the flux, not of a neighbour.
        self._weights = np.where(core, 1, trust) / deviation**2
        residual, weights = self._values - self.flux * psf, trust * self.observed * ~core
        self._background = _fitted(self._plane, residual, weights) @ self._plane
        misfit = np.linalg.norm(light[used] - coefficients @ columns)
        return float(misfit / np.linalg.norm(self.flux * psf[used]))

    def move(self, drift: Any) -> None:
        """Take the fitted step, and that by which the psf itself is off its middle."""
        self._centre += self._step + drift
        self._sample()

    def _sample(self) -> None:
        """Interpolate the image on the grid about the centre. Gaps take the nearest value."""
        from scipy import ndimage

        nearest, taps = np.rint(self._centre).astype(int), np.arange(-_TAPS, _TAPS + 1)
        reaches = np.array(self._shape) // 2 + _TAPS
        index = [at + x for at, x in zip(nearest, offsets(*reaches), strict=True)]
        inside = [np.clip(x, 0, n - 1) for x, n in zip(index, self._image.shape, strict=True)]
        values = self._image[*inside]
        missing = np.isnan(values)
        if missing.any():
            values = values[*ndimage.distance_transform_edt(missing, None, False, True)]
        for axis, shift in enumerate(self._centre - nearest):
            missing |= index[axis] != inside[axis]
            kernel = np.sinc(taps - shift) * np.sinc((taps - shift) / (_TAPS + 0.5))
            values = ndimage.correlate1d(values, kernel / kernel.sum(), axis)
        window = (slice(_TAPS, -_TAPS),) * values.ndim
        self._values, self.observed = (
            values[window].ravel(),
            ~(missing[window].ravel() | self._hidden),
        )

    def _deviation(self, residual: Array) -> float:
        """The robust deviation of the noise, which exact or quantised data must not bring to 0."""
        floor = max(float(abs(residual).mean()) / 4, 1e-5 * float(np.ptp(self._values)))
        return max(MAD_TO_SIGMA * float(np.median(abs(residual))), floor)

    def _trust(self, ratio: Array) -> Array:
        """A redescending weight, by the residual around each pixel."""
        from scipy import ndimage

        power = ndimage.uniform_filter((ratio**2 * self.observed).reshape(self._shape), 3).ravel()
        return np.asarray(1 / (1 + (power / _OUTLYING**2) ** 2) ** 2)


def _fitted(columns: Array, values: Array, weights: Array) -> Array:
    """The coefficients of weighted least squares, for a few columns that are given as rows."""
    weighted = columns * weights
    gram = weighted @ columns.T
    scales = safe_divide(1, np.sqrt(gram.diagonal()))
    return np.asarray(
        scales * np.linalg.lstsq(gram * np.outer(scales, scales), scales * (weighted @ values))[0]
    )
