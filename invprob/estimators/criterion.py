"""The leave-one-out error of kernel ridge regression, as a function of bandwidths and λ.

The rows are cut into groups of close points, each of which is fitted exactly. A row's prediction
rests mostly on its neighbours, so the groups' error follows that of the whole at a cost linear in
n. It is differentiated in λ and in every bandwidth at once, and L-BFGS minimises it.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.blas import blas_map
from invprob.estimators.leave_one_out import LeaveOneOut
from invprob.estimators.precomputed import Precomputed
from invprob.estimators.rows import Rows
from invprob.rkhs.kernels import Custom, Kernel
from invprob.rkhs.neighbourhoods import compact_groups

_HEAVIEST = 8.0  # in median weights: the most that one row's error counts
_NEGLIGIBLE, _FEW_ROWS = 1e-3, 10  # rows so much lighter than so many others set no median
_PRIOR_WIDTH = 0.7  # how far a log-bandwidth is expected to stray from the common one
_CAUTION = 0.015  # the share of the error that is given up to lower that variance e-fold
_RIDGES = 1e-8, 1e6  # the range of λ/w, for a median row and in units of k(x, x)
_FOREIGN_RIDGE = 1e-5  # the least for values from elsewhere, which may be single precision
_START_RIDGE = 0.1


class Criterion:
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

    def weighted(self, factors: Array) -> "Criterion":
        rows = replace(self.rows, weights=self.rows.weights * factors)
        return Criterion(self.kernel, self.X, rows, self._given, self.bias)

    def take(self, index: Array | slice) -> "Criterion":
        return Criterion(self.kernel, self.X[index], self.rows.take(index), self._given, self.bias)

    def grouped(self, theta: Array, size: int) -> "Criterion":
        coordinates = self._kernel(theta)._coordinates(self.X)
        self._groups = compact_groups(coordinates, size, np.random.default_rng(0))
        return self

    def scan(self, shapes: list[Array], size: int) -> Array:
        """The best multiple of any of the shapes, from wider than the data to their spacing."""
        n, d = self.X.shape
        steps = np.arange(math.log(d) / 2, -math.log(n) / d - 1, -1.0)
        best = []
        for shape in shapes:
            ladder = [np.append(np.log(shape) + step, self.start) for step in steps]
            self.grouped(ladder[0], size)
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
