"""Bandwidths and λ together, by the leave-one-out error of kernel ridge regression.

The rows are cut into groups of close points, each of which is fitted exactly. A row's prediction
rests mostly on its neighbours, so the groups' error follows that of the whole at a cost linear in
n. It is differentiated in λ and in every bandwidth at once, and L-BFGS minimises it.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, reuse_freed_memory
from invprob.compute.blas import blas_map, serial_blas
from invprob.estimators.leave_one_out import LeaveOneOut
from invprob.estimators.precomputed import Precomputed
from invprob.estimators.rows import Rows
from invprob.rkhs.kernels import Custom, Kernel
from invprob.rkhs.neighbourhoods import compact_groups

_ROUGH_ROWS = 5000  # for the rough stages, which use groups of half the size
_GROUP = 640
_HEAVIEST = 8.0  # in median weights: the most that one row's error counts
_NEGLIGIBLE, _FEW_ROWS = 1e-3, 10  # rows so much lighter than so many others set no median
_PRIOR_WIDTH = 0.7  # how far a log-bandwidth is expected to stray from the common one
_FREEDOM_COST = 3.0  # in n·log(error); fitting noise alone gains about 2 for each bandwidth
_CAUTION = 0.015  # the share of the error that is given up to lower that variance e-fold
_RIDGES = 1e-8, 1e6  # the range of λ/w, for a median row and in units of k(x, x)
_FOREIGN_RIDGE = 1e-5  # the least for values from elsewhere, which may be single precision
_MODEST_RIDGE = 1e-6
_START_RIDGE = 0.1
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
    whole = _Criterion(kernel, X[:, varies], rows, lam, bias)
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


def _search(whole: "_Criterion", search: str | None, growth: float) -> Array:
    """θ. Afterwards `whole` holds its groups and its error."""
    rough = whole.take(slice(_ROUGH_ROWS))
    if not search:
        starts = [whole.start + step for step in np.log([1e-4, 1e-2, 1, 1e2])]
        theta = min(starts, key=rough.grouped(whole.start, _GROUP // 2).value)
        return whole.grouped(theta, _GROUP).descend(theta, None, 10)

    common = rough.scan(_shapes(rough.X, search))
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
    whole: "_Criterion", theta: Array, search: str | None, growth: float
) -> tuple[Array, "_Criterion"]:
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


class _Criterion:
    """The error as a function of θ: the log-bandwidths if they are searched, then log(λ/w)."""

    def __init__(self, kernel: Kernel, X: Array, rows: Rows, lam: float | None, bias: bool) -> None:
        self.kernel, self.X, self.rows, self.bias, self._given = kernel, X, rows, bias, lam
        heavy = np.sort(rows.weights)[-min(_FEW_ROWS, 1 + len(X) // 4)]
        counted = rows.weights >= _NEGLIGIBLE * heavy
        typical = float(np.median(rows.weights[counted]))
        self.unit = typical * (float(np.mean(kernel.diagonal(X))) or 1.0)
        votes = np.minimum(rows.weights, _HEAVIEST * typical)
        self.votes = votes / votes.sum()
        self._targets = rows.targets - bias * np.median(rows.targets[:, counted], axis=1)[:, None]
        self._scatter = rows.scatter.sum(axis=0)
        self.scale = self.error = float(self.votes @ (self._targets**2).sum(axis=0))
        self.start = np.log([_START_RIDGE if lam is None else max(lam / self.unit, 1e-300)])
        self._groups: list[Array] = []

    def lam(self, theta: Array) -> float:
        return float(self.unit * np.exp(theta[-1])) if self._given is None else self._given

    def residuals(self, theta: Array) -> Array:
        """The sizes of the leave-one-out residuals, about their median."""
        kernel, out = self._kernel(theta), np.empty(self._targets.shape)

        def fill(group: Array) -> None:
            out[:, group] = self._fit(kernel(self.X[group]), theta, group).residuals

        blas_map(fill, self._groups)
        return np.asarray(abs(out - np.median(out, axis=1, keepdims=True)))

    def weighted(self, factors: Array) -> "_Criterion":
        rows = replace(self.rows, weights=self.rows.weights * factors)
        return _Criterion(self.kernel, self.X, rows, self._given, self.bias)

    def take(self, index: Array | slice) -> "_Criterion":
        return _Criterion(self.kernel, self.X[index], self.rows.take(index), self._given, self.bias)

    def grouped(self, theta: Array, size: int) -> "_Criterion":
        coordinates = self._kernel(theta)._coordinates(self.X)
        self._groups = compact_groups(coordinates, size, np.random.default_rng(0))
        return self

    def scan(self, shapes: list[Array]) -> Array:
        """The best multiple of any of the shapes, from wider than the data to their spacing."""
        n, d = self.X.shape
        steps = np.arange(math.log(d) / 2, -math.log(n) / d - 1, -1.0)
        best = []
        for shape in shapes:
            ladder = [np.append(np.log(shape) + step, self.start) for step in steps]
            self.grouped(ladder[0], _GROUP // 2)
            best += [(self.value(theta), theta) for theta in ladder]
        return min(best, key=lambda pair: pair[0])[1]

    def descend(self, theta: Array, prior: Array | None, steps: int) -> Array:
        """Move each bandwidth, held near a multiple of `prior`; without one, move them together."""
        from scipy.optimize import minimize

        d = len(theta) - 1
        strength = 2 / len(self.X) / _PRIOR_WIDTH**2
        seen: list[tuple[float, float, Array]] = []

        def objective(move: Array) -> tuple[float, Array]:
            point = theta + np.append(np.broadcast_to(move[:-1], d), move[-1])
            error, gradient = self._evaluate(point, with_gradient=True)
            value, gradient = math.log(error / self.scale), gradient / error
            # A fit whose prior variance, error/ridge, is far above that of the targets swings
            # wildly at outlying points, which are too rare for the criterion to have seen.
            swing = max(value - point[-1], 0)
            slope = _CAUTION * swing / math.hypot(1, swing)
            value += _CAUTION * math.hypot(1, swing)
            gradient *= 1 + slope
            gradient[-1] -= slope
            if prior is None:
                gradient = np.array([gradient[:-1].sum(), gradient[-1]])
            else:
                stray = (point - prior)[:-1] - np.mean((point - prior)[:-1])
                value += strength * stray @ stray / 2
                gradient[:-1] += strength * stray
            seen.append((value, error, point))
            return 3 * value, 3 * gradient  # the first step is as long as the gradient

        least = _FOREIGN_RIDGE if isinstance(self.kernel, Custom | Precomputed) else _RIDGES[0]
        ridges = tuple(np.log([least, _RIDGES[1]]) - theta[-1]) if self._given is None else (0, 0)
        limits = [(-5, 5)] * (1 if prior is None else d) + [ridges]
        options = {"maxfun": steps, "ftol": 2e-5, "gtol": 3e-4}
        start = np.zeros(len(limits))
        minimize(objective, start, jac=True, method="L-BFGS-B", bounds=limits, options=options)
        _, self.error, best = min(seen, key=lambda trial: trial[0])
        # Digits that mean nothing would make the fit depend on rounding, and so on the units.
        return np.asarray(theta + np.round((best - theta) * 64) / 64)

    def value(self, theta: Array) -> float:
        return self._evaluate(theta, with_gradient=False)[0]

    def _kernel(self, theta: Array) -> Any:
        kernel: Any = self.kernel
        return replace(kernel, bandwidth=np.exp(theta[:-1])) if len(theta) > 1 else kernel

    def _fit(self, K: Array, theta: Array, group: Array) -> LeaveOneOut:
        ridge, share = self.lam(theta) / self.rows.weights[group], 1 / self.rows.draws[group]
        return LeaveOneOut(K, self._targets[:, group], ridge, self.bias, share)

    def _evaluate(self, theta: Array, with_gradient: bool) -> tuple[float, Array]:
        kernel = self._kernel(theta)

        def term(group: Array) -> tuple[float, Array]:
            X, votes = self.X[group], self.votes[group]
            K = kernel(X)
            fit = self._fit(K.copy(), theta, group)
            squares = (fit.residuals**2).sum(axis=0) + self._scatter[group] * fit.magnification**2
            if not with_gradient:
                return votes @ squares, np.zeros(0)

            def through_kernel(M: Array) -> Array:
                return kernel._bandwidth_gradient(X, K, M) if len(theta) > 1 else np.zeros(0)

            slopes, stretch = 2 * votes * fit.residuals, 2 * votes * squares
            return votes @ squares, fit.pull_back(slopes, stretch, through_kernel)

        errors, gradients = zip(*blas_map(term, self._groups), strict=True)
        return float(sum(errors)) + 1e-20 * self.scale, np.sum(gradients, axis=0)
