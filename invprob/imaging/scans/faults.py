"""The faults of a detector, found in one sinogram: stripes, erratic detectors and zingers.

A stripe is an offset that a detector has in every view. The object looks the same only where it
is a ring about the axis, and such a ring marks both sides of the axis alike. So what has a mirror
image in the axis is left alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.imaging.scans.noise import high_differences, robust_deviation
from invprob.imaging.scans.sinograms import filled
from invprob.operators.radon import Radon
from invprob.operators.radon_geometry import Geometry

LARGEST_OFFSET = 2.5  # standard deviations of its prior
_LEAST_VIEWS, _LEAST_DETECTORS = 8, 24  # with fewer, nothing stands out from the object
_SECTORS = 16  # of the angles; a detail off the axis marks a detector in only one or two
_WINDOW = 11  # detectors of a running median, which sees through five bad ones side by side
_SIGNIFICANT = 4.0  # standard deviations
_NEGLIGIBLE = 1e-3  # of the largest line integral: about the error of square pixels
_MIRROR_SLACK = 3.0  # sampling makes a thin ring up to so many times higher on one side
_SAMPLE = 2**14  # data that show the usual height of a spike
_ALIASED = 0.3  # of a sharp ring's roughness, which sampling keeps from matching its mirror image
_ISOLATED = 4.0  # times the highest spike around it
_AROUND = np.arange(-7, 8)  # the detectors that a spike is compared with
_STUCK = 0.1  # of its neighbours' change over the views, which a working detector exceeds
_STUCK_VIEWS = 64  # are enough to show that change
_ZINGER = 3.0  # times the 99th percentile of all spikes, which is 5σ in white noise


class Faults(NamedTuple):
    """Those of one sinogram."""

    ignored: Array
    """Which data are zingers, or come from an erratic detector."""
    offsets: Array
    """Each detector's offset, as far as the sinogram alone shows it."""
    variances: Array
    """The prior variance of each offset."""

    def removed_from(self, g: Array) -> Array:
        if not (self.ignored.any() or self.offsets.any()):
            return g
        return filled(np.where(self.ignored, np.nan, g - self.offsets.astype(g.dtype)))


def no_faults(g: Array) -> Faults:
    return Faults(np.zeros(g.shape, bool), *np.zeros((2, g.shape[1])))


def find_faults(g: Array, angles: Array, place: Geometry | float = math.inf) -> Faults:
    """`place` is the geometry, or only the axis, or unknown.

    Without the axis, rings about it count as stripes. Without the geometry, small beads cannot be
    told from zingers, so only those that add counts are looked for.
    """
    if len(g) < _LEAST_VIEWS or g.shape[1] < _LEAST_DETECTORS or not (peak := abs(g).max()):
        return no_faults(g)
    scan, axis = (place, place.axis) if isinstance(place, Geometry) else (None, place)
    order = np.argsort(angles, kind="stable")
    views, spikes = g[order], np.empty_like(g)
    spikes[order] = _zingers(views, _NEGLIGIBLE * peak)
    ignored = _unlike_details(spikes, scan) if scan else spikes < 0
    views -= (spikes * ignored)[order]
    parts = np.array_split(views, min(_SECTORS, len(g)))
    sectors = np.array([part.mean(axis=0, dtype=float) for part in parts])

    mean = sectors.mean(axis=0)
    level = math.hypot(robust_deviation(high_differences(mean)), _NEGLIGIBLE * peak)
    deviations = _deviations(sectors)
    offsets = np.median(deviations, axis=0)
    scatter = np.sort(abs(deviations - offsets), axis=0)
    # The squared standard error of a median, from the median absolute deviation.
    doubt = np.pi / 2 * (scatter[len(sectors) // 2] / 0.6745) ** 2 / len(sectors)
    usual = np.hypot(_running_median(scatter[-1:])[0], _NEGLIGIBLE * peak)
    is_erratic = (scatter[-3] > _SIGNIFICANT * usual) & ~_has_mirror_image(scatter[-3], usual, axis)
    is_erratic |= _is_stuck(views, _NEGLIGIBLE * peak)
    sound = offsets * ~is_erratic  # two bad detectors may mirror each other, but are no ring
    is_large = abs(offsets) > _SIGNIFICANT * np.sqrt(level**2 + doubt)
    # At a steep edge the fitted slope errs. A stripe also breaks the order of its neighbours.
    is_large &= 4 * (mean - _running_median(mean[None])[0]) * offsets > offsets**2
    is_large &= ~_is_ring(sound, 2 * level, axis)

    variance = _common_variance(sectors - deviations * (is_large | is_erratic), axis)
    variance *= variance > (_NEGLIGIBLE * peak / 2) ** 2
    # Beside a ring the small stripes stay, since taking them out would wear the ring down.
    limit = LARGEST_OFFSET * math.sqrt(variance)
    chance = LARGEST_OFFSET * np.sqrt(variance + doubt)
    rings = _is_ring(sound * (abs(sound) > chance), chance, axis)
    variances = variance * (np.convolve(rings, np.ones(_WINDOW), "same") == 0)
    variances += is_large * offsets**2
    is_steady = is_large & (scatter[-3] < abs(offsets) / 2)
    offsets = np.where(is_steady, offsets, np.clip(offsets, -limit, limit))
    offsets *= safe_divide(variances, variances + doubt)
    return Faults(ignored | is_erratic, offsets, variances)


def _is_stuck(views: Array, least: float) -> Array:
    """Which detectors change far less than their neighbours, but for a few zingers."""
    levels = np.sort(views[:: math.ceil(len(views) / _STUCK_VIEWS)], axis=0)
    extremes = math.ceil(len(levels) / 32)
    change = levels[extremes:-extremes].std(axis=0)
    return np.asarray(change < _STUCK * (_running_median(change[None])[0] - least))


def _zingers(views: Array, least: float) -> Array:
    """How far each datum lies beyond its neighbours in both directions, where that is unusual."""
    wide = np.pad(views, [(1, 1), (2, 2)], "reflect")
    left, right, earlier, later = wide[1:-1, :-4], wide[1:-1, 4:], wide[:-2, 2:-2], wide[2:, 2:-2]

    def heights(at: Any) -> Array:
        along = _beyond(views[at], left[at], right[at])
        return along - _beyond(along, _beyond(views[at], earlier[at], later[at]), 0)

    sample = abs(heights(np.s_[:: math.ceil(views.size / _SAMPLE)]))
    threshold = _ZINGER * max(float(np.quantile(sample, 0.99)), least)
    sizes = abs(_beyond(views, left, right))
    at = np.divmod(np.flatnonzero(sizes > threshold), views.shape[1])
    found = heights(at)
    # The cusp of a thin shell is higher on one side.
    is_high = found > np.maximum(2 * abs(left[at] - right[at]), threshold)
    i, j, found = (x[is_high | (found < -threshold)] for x in (*at, found))

    # A crack seen edge-on is a spike too, but the adjacent views have its mass, only wider.
    rows, cells = i[:, None], np.clip(j[:, None] + _AROUND, 0, views.shape[1] - 1)
    added = np.sum(views[rows, cells] - (earlier[rows, cells] + later[rows, cells]) / 2, axis=1)
    adjacent = [abs(rows - 1), len(views) - 1 - abs(len(views) - 2 - rows)]
    nearby = np.max([sizes[row, cells].max(axis=1) for row in adjacent], axis=0)
    is_sure = (added / found > 0.5) & (abs(found) > _ISOLATED * nearby)
    # In a scan that surely has zingers, the doubtful spikes are most likely zingers too.
    spikes = np.zeros_like(views)
    spikes[i, j] = found * (is_sure | (3 * is_sure.sum() > len(found) + 3))
    return spikes


def _beyond(x: Array, a: Array, b: Array | float) -> Array:
    """x less the median of the three."""
    return np.asarray(x - np.minimum(np.maximum(x, np.minimum(a, b)), np.maximum(a, b)))


def _unlike_details(spikes: Array, scan: Geometry) -> Array:
    """Where there are spikes, but for those whose rays meet in a point, as a small bead's do."""
    zingers: Array = spikes != 0
    for marks in spikes > 0, spikes < 0:
        expected = np.count_nonzero(marks) / scan.detectors
        unlikely = min(expected + 5 * math.sqrt(expected) + 2, len(marks) / 2)
        if np.count_nonzero(marks) > max(unlikely, len(marks) / 8):
            A = Radon.of(scan)
            votes = A.apply_transpose(marks.astype(np.float32)) * scan.spacing / scan.pixel_size**2
            if (points := votes > unlikely).any():
                zingers &= ~(marks & (A.apply(points.astype(np.float32)) > 0))
    return zingers


def _common_variance(sectors: Array, axis: float) -> float:
    """The variance of the offsets that all detectors have.

    Stripes are the roughness that the first and the second half of the views share, and that has
    no mirror image. Differences over two detectors also show stripes that are as wide.
    """
    first, second = (half.mean(axis=0) for half in np.array_split(sectors, 2))
    mean, variance = (first + second) / 2, 0.0
    for lag in 1, 2:
        roughness, chance, unmirrored = (
            robust_deviation(high_differences(x, lag))
            for x in (mean, (first - second) / 2, _antisymmetric(mean, axis))
        )
        # Each of these squares has a relative standard error of about 3/√detectors.
        shared = min(roughness, unmirrored) ** 2 - (1 + 16 / math.sqrt(len(mean))) * chance**2
        variance = max(variance, shared - (_ALIASED * roughness) ** 2)
    return variance


def _antisymmetric(view: Array, axis: float) -> Array:
    """(view − its mirror image)/√2 where both exist, or the view if that part is short."""
    from scipy.ndimage import map_coordinates

    places = 2 * axis - np.arange(len(view))
    inside = (places >= 0) & (places <= len(view) - 1)
    if inside.sum() < len(view) / 2:
        return view
    mirrored = map_coordinates(view, [places[inside]], order=5, mode="nearest")
    return np.asarray((view[inside] - mirrored) / math.sqrt(2))


def _is_ring(offsets: Array, noise: float, axis: float) -> Array:
    return np.asarray(
        _has_mirror_image(offsets, noise, axis) | _has_mirror_image(-offsets, noise, axis)
    )


def _has_mirror_image(heights: Array, noise: Array | float, axis: float) -> Array:
    """Which positive heights have a like one within a detector of the opposite place."""
    places = np.rint(2 * axis - np.arange(len(heights))) + np.arange(-1, 2)[:, None]
    opposite = np.pad(heights - noise, 1)[np.clip(places + 1, 0, len(heights) + 1).astype(int)]
    return np.asarray((heights > 0) & (heights < _MIRROR_SLACK * opposite.max(axis=0)))


def _deviations(views: Array) -> Array:
    """What is narrow in each view. Slopes, kinks and steps give 0."""
    slopes = np.diff(views, axis=1)
    level = np.cumsum(np.pad(slopes - _running_median(slopes), [(0, 0), (1, 0)]), axis=1)
    return np.asarray(level - _running_median(level))


def _running_median(rows: Array) -> Array:
    from scipy.ndimage import median_filter

    half = _WINDOW // 2
    wide = np.pad(rows, [(0, 0), (half, half)], "reflect")
    # SciPy's filter is several times faster on a 1-D array.
    return np.asarray(median_filter(wide.ravel(), _WINDOW).reshape(wide.shape)[:, half:-half])
