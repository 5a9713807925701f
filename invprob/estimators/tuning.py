"""Bandwidths and λ together: the stages of the search, from a rough scan to a fine descent."""

import math
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, reuse_freed_memory
from invprob.compute.blas import serial_blas
from invprob.estimators.criterion import Criterion
from invprob.estimators.rows import Rows
from invprob.rkhs.kernels import Kernel

_ROUGH_ROWS = 5000  # for the rough stages, which use groups of half the size
_GROUP = 640
_FREEDOM_COST = 3.0  # in n·log(error); fitting noise alone gains about 2 for each bandwidth
_MODEST_RIDGE = 1e-6
_OUTLYING = 4.5  # in median residuals: three deviations of normal noise
_ROBUST_ROUNDS = 2


class Tuned(NamedTuple):
    bandwidth: Any
    """One for each feature, or None if they were not searched."""
    lam: float
    unexplained: float
    """The mean squared leave-one-out residual, as a share of the targets' variance."""
    modest_lam: float = 0.0
    """Below this, a loss with a kink meets the rounding in the fit's values."""


@serial_blas()
def tune(
    kernel: Kernel,
    X: Array,
    rows: Rows,
    search: str | None,
    lam: float | None,
    bias: bool,
    growth: float = 1.0,
    is_robust: bool = False,
) -> Tuned:
    """`search` is "auto" (a bandwidth per feature), "shared" or None; `lam` is None if it is free.

    X holds the features of `rows`, which come in random order. The result is meant for a fit
    to `growth` times as many. If that fit `is_robust`, rows that it would ignore do not count.
    """
    varies = (np.ptp(X, axis=0) > 0) | (search is None)
    if not varies.any():
        return tune(kernel, X, rows, None, lam, bias)._replace(bandwidth=np.ones(X.shape[1]))
    whole = Criterion(kernel, X[:, varies], rows, lam, bias)
    if len(X) < 3 or whole.scale == 0:
        bandwidth = np.full(X.shape[1], math.sqrt(X.shape[1])) if search else None
        return Tuned(bandwidth, whole.lam(whole.start), 1.0)
    reuse_freed_memory()
    theta, criterion = _search(whole, search, growth), whole
    if is_robust:
        theta, criterion = _without_outliers(whole, theta, search, growth)
    bandwidth = None
    if search:
        bandwidth = np.full(X.shape[1], np.exp(theta[:-1].max()))
        bandwidth[varies] = np.exp(theta[:-1])
    unexplained = criterion.error / whole.scale
    return Tuned(bandwidth, criterion.lam(theta), unexplained, _MODEST_RIDGE * whole.unit)


def _search(whole: Criterion, search: str | None, growth: float) -> Array:
    """θ. Afterwards `whole` holds its groups and its error."""
    rough = whole.take(slice(_ROUGH_ROWS))
    if not search:
        starts = [whole.start + step for step in np.log([1e-4, 1e-2, 1, 1e2])]
        theta = min(starts, key=rough.grouped(whole.start, _GROUP // 2).value)
        return whole.grouped(theta, _GROUP).descend(theta, None, 10)

    common = rough.scan(_shapes(rough.X, search), _GROUP // 2)
    theta = rough.grouped(common, _GROUP // 2).descend(common, None, 5)
    prior = None
    if search == "auto" and len(theta) > 2:
        before = rough.error
        separate = rough.descend(common, common, 12)
        # As in Akaike's criterion, each bandwidth set free must earn its keep.
        if len(rough.X) * math.log(before / rough.error) > _FREEDOM_COST * (len(theta) - 2):
            theta, prior = separate, common
    if is_partial := len(rough.X) < len(whole.X):
        theta = rough.grouped(theta, _GROUP).descend(theta, prior, 10)
    theta = whole.grouped(theta, _GROUP).descend(theta, prior, 7 if is_partial else 14)
    if growth > 1:
        theta = whole.grouped(theta, _GROUP).descend(theta, prior, 12)
        # A smoother's best bandwidth falls as n^(−1/(4 + d)), for d features that it resolves.
        # The centres do not grow with n, so it is at most halved.
        resolved = np.minimum(whole.X.std(axis=0) / np.exp(theta[:-1]), 1) ** 2
        theta[:-1] -= min(round(math.log(growth) / (4 + resolved.sum()), 2), math.log(2))
    return theta


def _without_outliers(
    whole: Criterion, theta: Array, search: str | None, growth: float
) -> tuple[Array, Criterion]:
    """Search again while a few rows make most of the error, and all are better off without them."""
    best, sizes = whole, whole.residuals(theta)
    for _ in range(_ROBUST_ROUNDS):
        is_kept = np.all(sizes <= _OUTLYING * np.median(sizes, axis=1, keepdims=True), axis=0)
        errors = best.votes * (sizes**2).sum(axis=0)
        if errors[is_kept].sum() >= errors.sum() / 2 or 2 * is_kept.sum() <= max(len(errors), 20):
            break
        kept = whole.weighted(np.where(is_kept, 1, 1e-12))
        trial = _search(kept, search, growth)
        smaller = kept.residuals(trial)
        if np.sum((smaller - sizes) @ whole.votes) >= 0:
            break
        theta, best, sizes = trial, kept, smaller
    return theta, best


def _shapes(X: Array, search: str) -> list[Array]:
    """Proportions among the bandwidths that are worth a start, each about the size of the data."""
    deviations = X.std(axis=0)
    if search == "shared":
        return [np.full(len(deviations), np.sqrt(np.mean(deviations**2)))]
    # Outliers inflate a deviation; a rare category has no spread between its quantiles.
    spread = np.ptp(np.quantile(X, [0.05, 0.95], axis=0), axis=0) / 3.3
    # Where many rows hold a code for "missing", only the quartiles see the other values.
    middle = np.ptp(np.quantile(X, [0.25, 0.75], axis=0), axis=0) / 1.35
    spread = np.where((middle > 0) & (spread > 10 * middle), middle, spread)
    plain = np.where(deviations > 0, deviations, 1.0)
    others = [np.where(spread > 0, spread, plain)]
    if not spread.all():
        # So do the pixels at an image's edge, which deviations magnify and ranges do not.
        ranges = np.maximum(np.ptp(X, axis=0), plain)
        others.append(ranges * np.sqrt(np.mean((plain / ranges) ** 2)))
    return [plain, *(shape for shape in others if np.std(np.log(shape / plain)) > 0.1)]
