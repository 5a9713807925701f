"""Where on the detector the rotation axis is, from the data alone.

Each method gives an estimate and about how many detectors it may be off; the surest one wins.
"""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array
from invprob.core.options import require_number
from invprob.imaging.sinograms import as_sinogram, filled
from invprob.operators.radon_geometry import as_fan, as_radians, round_the_turn

_DOUBTFUL = 2.0  # detectors
_MIRROR_DOUBT = 0.5  # detectors, from one pair of opposite views
_WIDEST_MISS = math.pi / 4  # two views further than this from opposite mirror nothing
_LEAST_OVERLAP = 0.05  # of a view with its mirrored opposite
_BRIGHTEST_AIR = 0.2  # of the largest line integral


class AxisWarning(UserWarning):
    """The data do not decide where the rotation axis is."""


class _Estimate(NamedTuple):
    doubt: float
    axis: float


def find_axis(
    sinogram: Any,
    angles_deg: ArrayLike,
    fan: tuple[float, float] | None = None,
    detector_size: float = 1,
) -> float:
    """The detector index at which the rotation axis is seen, for a sinogram or a stack of them.

    In a parallel beam the centre of mass of a view swings about the axis like a sine, which
    serves from three angles on if the detector sees the whole object. Otherwise the axis is
    where opposite views mirror each other. In a fan beam the mean view of a full turn is
    symmetric; with less, the rays are sorted into parallel views, which takes `detector_size`.

    >>> angles = np.arange(0, 180, 20)
    >>> spot = 40.25 + 9 * np.cos(np.deg2rad(angles))[:, None]
    >>> round(find_axis(np.exp(-((np.arange(64) - spot) ** 2) / 8), angles), 2)
    40.25
    """
    g, angles = filled(as_sinogram(sinogram, angles_deg)), as_radians(angles_deg)
    g = g.reshape(-1, *g.shape[-2:]).mean(axis=0, dtype=float)
    middle: float = (g.shape[1] - 1) / 2
    if not np.ptp(g, axis=1).any():
        return middle
    g /= g.flat[np.argmax(abs(g))]
    if fan := as_fan(fan):
        pitch = require_number(detector_size, "detector_size") / fan[1]
        doubt, axis = _from_mean_view(g, angles) or _from_parallel_rays(g, angles, pitch)
    else:
        doubt, axis = _from_centres_of_mass(g, angles)
        if doubt > _MIRROR_DOUBT / math.sqrt(len(g)):
            doubt, axis = min((doubt, axis), _from_opposite_views(g, angles))
    axis = axis if abs(axis - middle) > doubt else middle
    if doubt > _DOUBTFUL:
        warnings.warn(
            f"These views do not fix the rotation axis. It is taken at detector {axis:.1f}; the "
            "object is cut off, or the angles are few. A wrong axis draws arcs: give axis.",
            AxisWarning,
            stacklevel=2,
        )
    return axis


def _from_centres_of_mass(g: Array, angles: Array) -> _Estimate:
    views, detectors = g.shape
    sines = np.column_stack([np.ones(views), np.cos(angles), np.sin(angles)])
    rim = max(detectors // 64, 1)
    ends = np.column_stack([g[:, :rim].mean(axis=1), g[:, -rim:].mean(axis=1)])
    # An imperfect flat field leaves the air at some level, which would pull towards the middle.
    air = np.median(ends) if abs(np.median(ends)) < _BRIGHTEST_AIR else 0
    g = g - air
    mass = g.sum(axis=1).mean()
    if mass <= 0 or np.linalg.matrix_rank(sines) < 3:
        return _Estimate(math.inf, (detectors - 1) / 2)
    shares = np.linalg.pinv(sines)[0]
    axis = (detectors - 1) / 2
    for _ in range(3):
        swings = g @ (np.arange(detectors) - axis) / mass
        axis += shares @ swings
    misfit = swings - sines @ np.linalg.lstsq(sines, swings)[0]
    scatter = np.linalg.norm(shares) * np.linalg.norm(misfit) / math.sqrt(max(views - 3, 1))
    # What is cut off is taken to fade over a tenth of the detector.
    lost = abs(shares @ (ends - air)).sum() * detectors / 20
    return _Estimate(float(scatter + lost / mass * detectors / 2), float(axis))


def _from_opposite_views(g: Array, angles: Array) -> _Estimate:
    _, miss = _nearest(angles + np.pi, _around(angles + np.pi, angles), angles)
    closest = abs(miss).min()
    if closest > _WIDEST_MISS:
        return _Estimate(math.inf, (g.shape[1] - 1) / 2)
    meetings = (angles + miss / 2)[abs(miss) <= 1.5 * closest + np.pi / (2 * len(g))]
    # Between the two views, things move in and out of sight at the detector's ends.
    detectors = g.shape[1]
    rim = min(round(2 * closest * detectors), detectors // 16)
    g = g[:, rim : detectors - rim]
    axis = rim + _mirror(_views_at(meetings, g, angles), _views_at(meetings + np.pi, g, angles))
    return _Estimate(_MIRROR_DOUBT / math.sqrt(len(meetings)) + closest * detectors / 12, axis)


def _from_mean_view(g: Array, angles: Array) -> _Estimate | None:
    order, gaps = round_the_turn(angles)
    if gaps.max() > np.pi / 6:
        return None
    mean = (gaps + np.roll(gaps, 1)) @ g[order]
    return _Estimate(0.1 + gaps.max(), _mirror(mean[None], mean[None]))


def _from_parallel_rays(g: Array, angles: Array, pitch: float) -> _Estimate:
    """For part of a turn in a fan beam whose middle cells each span the angle `pitch`."""
    order, gaps = round_the_turn(angles)
    first = angles[np.roll(order, -1)[np.argmax(gaps)]]
    angles = first + (angles - first + 1e-9) % (2 * np.pi)
    g, angles, cells = g[np.argsort(angles)], np.sort(angles), np.arange(g.shape[1])
    found = _Estimate(math.inf, float(cells.mean()))
    for _ in range(2):
        tilts = np.arctan((cells - found.axis) * pitch)
        normals = angles[(angles + tilts[0] >= angles[0]) & (angles + tilts[-1] <= angles[-1])]
        if len(normals) < 4:
            break
        rays = [np.interp(normals + tilt, angles, g[:, k]) for k, tilt in enumerate(tilts)]
        places = found.axis + np.sin(tilts) / pitch
        views = np.array([np.interp(cells, places, view) for view in np.transpose(rays)])
        found = _from_centres_of_mass(views, normals)
    # The errors of views so made are not independent.
    return _Estimate(3 * found.doubt, found.axis)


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


def _mirror(a: Array, b: Array) -> float:
    """The c at which the rows a[i] and b[2c − i] agree best, where both exist."""
    from scipy import fft

    n = a.shape[1]

    def overlap(x: Array, y: Array) -> Array:
        return np.asarray(fft.irfft(fft.rfft(x, 2 * n) * fft.rfft(y, 2 * n))[..., :-1])

    ones = np.ones(n)
    counts = overlap(ones, ones)
    squares = overlap(np.sum(a**2 + b**2, axis=0), ones)
    spread = squares - np.sum(overlap(a + b, ones) ** 2, axis=0) / (2 * counts)
    agreement = 2 * overlap(a, b).sum(axis=0) - squares + spread
    # The small constant keeps an overlap that holds only air from counting as a match.
    score = agreement / (spread + 1e-3 * spread.max())
    best = int(np.argmax(np.where(counts > _LEAST_OVERLAP * n + 1, score, -np.inf)))
    left, peak, right = np.pad(score, 1, "edge")[best : best + 3]
    bend = 2 * peak - left - right
    return float(best + (np.clip((right - left) / (2 * bend), -1, 1) if bend > 0 else 0)) / 2
