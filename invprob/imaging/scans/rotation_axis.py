"""Where on the detector the rotation axis is, from the data alone.

Each method gives an estimate and about how many detectors it may be off; the surest one wins.
"""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array
from invprob.core.options import outside, require_number
from invprob.imaging.scans.axis_moments import Estimate, from_moments
from invprob.imaging.scans.faults import find_faults
from invprob.imaging.scans.sample import Sample, sample_of
from invprob.imaging.scans.sinograms import as_sinogram, filled
from invprob.operators.radon_geometry import as_fan, as_radians, is_full_turn, round_the_turn

_DOUBTFUL = 2.0  # detectors
_MIRROR_DOUBT = 0.5  # detectors, from one pair of opposite views
_WIDEST_MISS = math.pi / 4  # two views further than this from opposite mirror nothing
_LEAST_OVERLAP = 0.05  # of a view with its mirrored opposite
_STEEPEST = 0.25  # the rise of the background over the detector, in the largest line integral
_LEAST_RING = 0.02  # of the largest line integral: a fainter one does not sway the axis
_LEAST_DRIFT = 0.1  # detectors over the stack; less does not show


class AxisWarning(UserWarning):
    """The data do not decide where the rotation axis is."""


def find_axis(
    sinogram: Any,
    angles_deg: ArrayLike,
    fan: tuple[float, float] | None = None,
    detector_size: float = 1,
) -> Any:
    """The detector index at which the rotation axis is seen, for a sinogram or a stack of them.

    It is one number, or an array with one for each slice if the axis drifts over the stack.

    In a parallel beam, the n-th moments of the views about the true axis hold only the harmonics
    n, n − 2, … of the angle. That serves from three angles on if the detector sees the whole
    object. Otherwise the axis is where opposite views mirror each other. In a fan beam the mean
    view of a full turn is symmetric; with less, the rays are sorted into parallel views, which
    takes `detector_size`. Stripes, zingers and a sloping flat field are allowed for.

    >>> angles = np.arange(0, 180, 20)
    >>> spot = 40.25 + 9 * np.cos(np.deg2rad(angles))[:, None]
    >>> round(find_axis(np.exp(-((np.arange(64) - spot) ** 2) / 8), angles), 2)
    40.25
    """
    g, angles = as_sinogram(sinogram, angles_deg), as_radians(angles_deg)
    return axis_of_stack(sample_of(g, angles), angles, fan, detector_size)


def axis_of_stack(sample: Sample, angles: Array, fan: Any, detector_size: float) -> Any:
    fan, batch = as_fan(fan), sample.batch
    pitch = require_number(detector_size, "detector_size") / fan[1] if fan else 0.0
    slices, estimates = sample.cleaned.copy(), []
    for raw, g in zip(filled(sample.raw), slices, strict=True):
        found = _estimate(g, angles, pitch)
        if abs((raw - g).mean(axis=0)).max() > _LEAST_RING * abs(g).max():
            # Rings about the axis were taken for stripes, and can now be told from them.
            g[:] = find_faults(raw, angles, found.axis).removed_from(raw)
            found = _estimate(g, angles, pitch)
        estimates.append(found)
    if len(slices) > 1:
        if line := _drift(sample.places % batch[-1], *np.transpose(estimates)):
            return np.broadcast_to(line[0] + line[1] * np.arange(batch[-1]), batch).copy()
        found = _estimate(slices.mean(axis=0, dtype=float), angles, pitch)
    doubt, axis = found
    middle = (slices.shape[-1] - 1) / 2
    axis = axis if abs(axis - middle) > doubt else middle
    if doubt > _DOUBTFUL:
        warnings.warn(
            f"These views do not fix the rotation axis. It is taken at detector {axis:.1f}; the "
            "object is cut off, or the angles are few. A wrong axis draws arcs: give axis.",
            AxisWarning,
            stacklevel=outside(),
        )
    return float(axis)


def _drift(places: Array, doubts: Array, axes: Array) -> tuple[float, float] | None:
    """The intercept and the slope of a line through the slices' axes, if they show a slope."""
    from scipy.special import stdtrit

    is_sure = doubts < min(_DOUBTFUL, 5 * np.median(doubts) + _LEAST_DRIFT)
    places, doubts, axes = (x[is_sure] for x in (places, doubts, axes))
    if len(np.unique(places)) < 2:
        return None
    weights = 1 / (doubts**2 + (_LEAST_DRIFT / 10) ** 2)
    place, axis = (np.average(x, weights=weights) for x in (places, axes))
    spread = weights @ (places - place) ** 2
    slope = weights @ ((places - place) * axes) / spread
    # The doubts are only rough, so the scatter about the line corrects them, if it can be seen.
    misfit, freedom = weights @ (axes - axis - slope * (places - place)) ** 2, len(axes) - 2
    error = math.sqrt((misfit + 2) / (freedom + 2) / spread)
    if abs(slope) < max(stdtrit(freedom + 2, 0.999) * error, _LEAST_DRIFT / np.ptp(places)):
        return None
    return float(axis - slope * place), float(slope)


def _estimate(g: Array, angles: Array, pitch: float) -> Estimate:
    """`pitch` is the angle that a middle cell of a fan spans, or 0 for a parallel beam."""
    if not np.ptp(g, axis=1).any():
        return Estimate(_DOUBTFUL, (g.shape[1] - 1) / 2)
    g = g.astype(float) / g.flat[np.argmax(abs(g))]
    if pitch:
        found = _from_parallel_rays(g, angles, pitch)
        # The mean view is the rougher guide, but needs neither the whole object nor the pitch.
        rough = _from_mean_view(g, angles) or found
        return min(found, rough) if abs(found.axis - rough.axis) < _MIRROR_DOUBT else rough
    found = from_moments(g, angles)
    if found.doubt > _MIRROR_DOUBT / math.sqrt(len(g)):
        return min(found, _from_opposite_views(g, angles))
    return found


def _from_opposite_views(g: Array, angles: Array) -> Estimate:
    _, miss = _nearest(angles + np.pi, _around(angles + np.pi, angles), angles)
    closest = abs(miss).min()
    if closest > _WIDEST_MISS:
        return Estimate(math.inf, (g.shape[1] - 1) / 2)
    meetings = (angles + miss / 2)[abs(miss) <= 1.5 * closest + np.pi / (2 * len(g))]
    # Between the two views, things move in and out of sight at the detector's ends.
    detectors = g.shape[1]
    rim = min(round(2 * closest * detectors), detectors // 16)
    g = g[:, rim : detectors - rim]
    pairs = _views_at(meetings, g, angles), _views_at(meetings + np.pi, g, angles)
    # One pair of views that are not quite opposite cannot tell a slope from a shift.
    axis = rim + _mirror(*pairs, may_slope=len(meetings) > 2)
    return Estimate(_MIRROR_DOUBT / math.sqrt(len(meetings)) + closest * detectors / 12, axis)


def _from_mean_view(g: Array, angles: Array) -> Estimate | None:
    if not is_full_turn(angles):
        return None
    order, gaps = round_the_turn(angles)
    mean = (gaps + np.roll(gaps, 1)) @ g[order] / (4 * np.pi)
    return Estimate(0.1 + gaps.max(), _mirror(mean[None], mean[None]))


def _from_parallel_rays(g: Array, angles: Array, pitch: float) -> Estimate:
    """For part of a turn in a fan beam whose middle cells each span the angle `pitch`."""
    order, gaps = round_the_turn(angles)
    first = angles[np.roll(order, -1)[np.argmax(gaps)]]
    angles = first + (angles - first + 1e-9) % (2 * np.pi)
    g, angles, cells = g[np.argsort(angles)], np.sort(angles), np.arange(g.shape[1])
    found = Estimate(math.inf, float(cells.mean()))
    for _ in range(2):
        tilts = np.arctan((cells - found.axis) * pitch)
        normals = angles[(angles + tilts[0] >= angles[0]) & (angles + tilts[-1] <= angles[-1])]
        if len(normals) < 4:
            break
        rays = [np.interp(normals + tilt, angles, g[:, k]) for k, tilt in enumerate(tilts)]
        places = found.axis + np.sin(tilts) / pitch
        views = np.array([np.interp(cells, places, view) for view in np.transpose(rays)])
        found = from_moments(views, normals)
    # The errors of views so made are not independent.
    return Estimate(3 * found.doubt, found.axis)


def _around(targets: Array, angles: Array) -> Array:
    """The indices of the views just before and just after each target, round the turn."""
    order = np.argsort(angles % (2 * np.pi))
    after = np.searchsorted(angles[order] % (2 * np.pi), targets % (2 * np.pi))
    return order[np.stack([after - 1, after % len(order)])]


def _nearest(targets: Array, views: Array, angles: Array) -> tuple[Array, Array]:
    """Of the two `views` for each target the nearer, and the angle from the target to it."""
    offsets = (angles[views] - targets + np.pi) % (2 * np.pi) - np.pi
    nearer = np.argmin(abs(offsets), axis=0)
    return nearer.choose(views), nearer.choose(offsets)


def _views_at(targets: Array, g: Array, angles: Array) -> Array:
    """Views at these angles, on the straight line through the two nearest that were measured."""
    first, near = _nearest(targets, _around(targets, angles), angles)
    # Two views much closer to each other than to the target would only magnify their noise.
    apart = abs(near) + 1e-9
    before, after = (_around(targets + near + side * apart, angles) for side in (-1, 1))
    second, far = _nearest(targets, np.stack([before[0], after[1]]), angles)
    reach = near / np.where(abs(near - far) > apart, near - far, np.inf)
    return np.asarray(g[first] + reach[:, None] * (g[second] - g[first]))


def _mirror(a: Array, b: Array, may_slope: bool = True) -> float:
    """The c at which the rows a[i] and b[2c − i] agree best, where both exist."""
    from scipy import fft

    n = a.shape[1]

    def overlap(x: Array, y: Array) -> Array:
        return np.asarray(fft.irfft(fft.rfft(x, 2 * n) * fft.rfft(y, 2 * n))[..., :-1])

    ones, sums = np.ones(n), np.sum(a + b, axis=0)
    counts = overlap(ones, ones)
    squares = overlap(np.sum(a**2 + b**2, axis=0), ones)
    spread = squares - np.sum(overlap(a + b, ones) ** 2, axis=0) / (2 * counts)
    mismatch = squares - 2 * overlap(a, b).sum(axis=0)

    def best(spread: Array, mismatch: Array) -> tuple[float, float]:
        """The place, and the mean square mismatch there."""
        # The small constant keeps an overlap that holds only air from counting as a match.
        score = (spread - mismatch) / (spread + 1e-3 * spread.max())
        k = int(np.argmax(np.where(counts > _LEAST_OVERLAP * n + 1, score, -np.inf)))
        left, peak, right = np.pad(score, 1, "edge")[k : k + 3]
        bend = 2 * peak - left - right
        shift = np.clip((right - left) / (2 * bend), -1, 1) if bend > 0 else 0
        return float(k + shift) / 2, float(mismatch[k] / counts[k])

    level, level_misfit = best(spread, mismatch)
    if not may_slope:
        return level
    moments = overlap(sums * np.arange(n), ones) - np.arange(2 * n - 1) / 2 * overlap(sums, ones)
    inertia = len(a) * counts**3 / 6
    slopes = np.clip(moments / inertia, -_STEEPEST / n, _STEEPEST / n)
    explained = slopes * (2 * moments - slopes * inertia)
    sloping, misfit = best(spread - explained, mismatch - 2 * explained)
    # A sloping background may refine the match. To move it far, it must fit clearly better.
    return sloping if abs(sloping - level) < _DOUBTFUL or misfit < level_misfit / 2 else level
