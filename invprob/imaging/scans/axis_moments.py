"""The rotation axis of a parallel beam that sees the whole object, from the views' moments.

About the true axis, the n-th moment of a view holds only the harmonics n, n − 2, … of the angle
(Helgason and Ludwig). For n = 1 that says that the centre of mass swings like a sine. But a sloping
flat field shifts the centre of mass just as the axis does; the higher moments tell the two apart.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legder, legvander

from invprob.compute.arrays import Array, safe_divide

_BRIGHTEST_AIR = 0.2  # of the largest line integral
_LEAST_ERROR = 1e-5  # likewise
_POOLED = 4  # degrees of freedom that each moment's variance borrows from the median one
_HIGHEST_MOMENT = 48


class Estimate(NamedTuple):
    doubt: float
    """About how many detectors it may be off."""
    axis: float


def from_moments(g: Array, angles: Array) -> Estimate:
    """The centres of mass give a start, and the higher moments refine it."""
    views, detectors = g.shape
    cells, rim = np.arange(detectors), max(detectors // 64, 1)
    sines = np.column_stack([np.ones(views), np.cos(angles), np.sin(angles)])
    ends = np.column_stack([g[:, :rim].mean(axis=1), g[:, -rim:].mean(axis=1)])
    # An imperfect flat field leaves the air at some level, which would pull on the axis.
    air = np.median(ends, axis=0)
    air *= abs(air) < _BRIGHTEST_AIR
    g = g - np.linspace(air[0], air[1], detectors)
    mass = g.sum(axis=1).mean()
    if mass <= 0 or np.linalg.matrix_rank(sines) < 3:
        return Estimate(math.inf, (detectors - 1) / 2)
    shares = np.linalg.pinv(sines)[0]
    axis = cells.mean() + shares @ g @ (cells - cells.mean()) / mass
    # What is cut off is taken to fade over a tenth of the detector.
    lost = abs(shares @ (ends - air)).sum() * detectors / 20 / mass * detectors / 2
    if lost > detectors / 20 or not 0 < axis < detectors - 1:
        return Estimate(detectors / 4, float(np.clip(axis, 0, detectors - 1)))
    scatter, axis = _most_consistent(g, angles, axis, rim)
    return Estimate(float(scatter + lost), axis)


def _most_consistent(g: Array, angles: Array, axis: float, rim: int) -> Estimate:
    """Gauss–Newton steps for the axis, and for the two ends of a straight background."""
    views, detectors = g.shape
    degree = int(np.clip(min(views - 2, detectors // 4), 1, _HIGHEST_MOMENT))
    orders, cells = np.arange(degree + 1), np.arange(detectors)
    # The first n + 1 columns of a parity's basis span the harmonics that moment n may hold.
    waves = [np.exp(1j * np.outer(angles, orders[parity::2])).view(float) for parity in (0, 1)]
    bases = [np.linalg.qr(x)[0] for x in (np.delete(waves[0], 1, axis=1), waves[1])]
    lines = np.stack([np.linspace(1, 0, detectors), np.linspace(0, 1, detectors)])
    air_error = math.sqrt(np.mean(g.mean(axis=0)[np.r_[: rim + 1, -rim - 1 : 0]] ** 2))
    norms = np.sqrt(orders + 0.5)
    derivatives = np.pad(legder(np.diag(norms)), [(0, 1), (0, 0)]) / norms[:, None]

    def forbidden(moments: Array) -> Array:
        rest = moments.copy()
        for parity, basis in enumerate(bases):
            is_allowed = np.arange(basis.shape[1])[:, None] <= orders[parity::2]
            rest[:, parity::2] -= basis @ (is_allowed * (basis.T @ moments[:, parity::2]))
        return rest

    for _ in range(3):
        radius = max(axis, detectors - 1 - axis) + 1
        P = legvander((cells - axis) / radius, degree) * norms / math.sqrt(radius)
        moments, ones = g @ P, np.ones((views, degree + 1))
        wrong = forbidden(moments)
        # A shift adds to each moment some of the lower ones. Their noise must not count as signal.
        slopes = (moments - wrong) @ derivatives / radius
        columns = [*map(forbidden, (slopes, *(lines @ P)[:, None] * ones)), wrong]
        doubt, step = _fit(np.stack(columns).T, forbidden(ones).T, air_error)
        axis += float(np.clip(step, -detectors / 20, detectors / 20))
        if abs(step) < 0.1:
            break
    return Estimate(doubt, axis)


def _fit(moments: Array, constants: Array, air_error: float) -> tuple[float, float]:
    """The first coefficient of the regression of moments[..., 3] on the rest, after its error.

    Stripes add to each moment a multiple of its row of `constants`, so that direction is weighted
    down by their variance. It and each moment's noise are read from the residual.
    """
    orders, views = constants.shape
    lengths = np.sum(constants**2, axis=1)
    units = safe_divide(constants, np.sqrt(lengths)[:, None]) * (lengths > 1e-9)[:, None]
    along = np.einsum("nv,nvk->nk", units, moments)
    across = np.linalg.qr(moments - units[..., None] * along[:, None], "r")
    freedoms = np.maximum(views - 2 - np.arange(orders), 1)
    noises, stripes, air_variance = np.ones(orders), 0.0, 1.0
    for _ in range(4):
        rows = np.vstack(
            [
                *across / np.sqrt(noises)[:, None, None],
                along / np.sqrt(noises + stripes * lengths)[:, None],
                # The air at the ends has shown the background, which decides if the views are few.
                np.eye(4)[1:3] / math.sqrt(air_variance),
            ]
        )
        inverse = np.linalg.pinv(rows[:, :3])
        fit = np.append(-inverse @ rows[:, 3], 1)
        own = np.sum((across @ fit) ** 2, axis=1)
        common = np.median(own / freedoms) + _LEAST_ERROR**2
        noises = (own + _POOLED * common) / (freedoms + _POOLED)
        # An excess is no noise but a smooth error, as of beam hardening, and does not average out.
        noises *= np.maximum(noises / common, 1)
        excess = np.sum((along @ fit) ** 2) - noises[1::2].sum()
        stripes = max(float(safe_divide(excess, lengths.sum())), 0)
        air_variance = air_error**2 + _LEAST_ERROR**2
    return float(np.linalg.norm(inverse[0])), -float(fit[0])
