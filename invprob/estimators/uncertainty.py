"""Error bands and leave-one-out residuals of a square-loss fit."""

from collections.abc import Callable

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.compute.blas import blas_map
from invprob.compute.device import to_host
from invprob.compute.memory import fits_in_memory, require_memory
from invprob.compute.threads import spans
from invprob.core.limits import CHOLESKY_SIDE
from invprob.core.solution import Solution
from invprob.estimators.leave_one_out import LeaveOneOut
from invprob.estimators.rows import Rows
from invprob.estimators.settings import automatic_centers
from invprob.inference.covariance import UnitCovariance
from invprob.linear.normal import Normal
from invprob.rkhs.centers import draw, select
from invprob.rkhs.function import KernelFunction
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.nystrom import Nystrom, require_room
from invprob.rkhs.sampling import Sampling
from invprob.rkhs.space import RKHS
from invprob.rkhs.span import Span
from invprob.rkhs.span_leverage import SpanLeverage

_ROWS_PER_CENTER = 4

Covariance = Callable[[Array, bool], Array]
"""Of the values at some points: the whole matrix, or else its diagonal."""


def masses(A: Sampling | Nystrom) -> Array:
    """The share of the weight that lies at each centre or, for Nyström, nearest to it.

    The centres so weighted stand in for the data, which a model is too small to keep.
    """
    weights = A.codomain.weigh(np.ones(len(A.points)))
    if isinstance(A, Sampling):
        return weights.copy()
    rows, shares = draw(weights, _ROWS_PER_CENTER * len(A.centers), np.random.default_rng(0))
    halves = A.kernel.diagonal(A.span.centers) / 2

    def nearest(block: slice) -> Array:
        K = A.kernel(A.points[rows[block]], A.span.centers)
        K -= halves
        return np.asarray(to_host(np.argmax(K, axis=1)))

    found = blas_map(nearest, spans(len(rows), 1024), on=A.points)
    total = np.bincount(np.concatenate(found), shares, len(A.centers))
    total = np.maximum(total, weights[rows].min())
    return np.asarray(total / total.sum())


def noise(A: Sampling | Nystrom, solution: Solution, rows: Rows) -> Array:
    """The most likely deviation of each output's noise. Its square is twice the objective."""
    twice: Array = np.array([2 * solution.objective])
    if len(rows.targets) > 1 and isinstance(A, Sampling):
        # The dual objective, which needs no product.
        centred = rows.targets - to_host(solution.bias)[:, None]
        twice = solution.lam * np.vecdot(to_host(solution.f.coefficients), centred)
    elif len(rows.targets) > 1:
        fitted = to_host(A.apply(solution.f))
        fitted = fitted if fitted.shape == rows.targets.shape else fitted[:, rows.index]
        residuals = rows.targets - fitted - to_host(solution.bias)[:, None]
        twice = residuals**2 @ rows.weights + solution.lam * A.domain.dot(solution.f, solution.f)
    return np.asarray(np.sqrt(np.maximum(twice, 0) + rows.scatter @ rows.weights))


def posterior(
    f: KernelFunction, weights: Array, lam: float, bias: bool, memory: float
) -> Covariance:
    """The posterior covariance at unit noise, for data at the centres of f. If they are too many,
    within the span of some of them."""
    centers = f.centers.astype(float)
    needed = 2 * 8 * len(centers) ** 2
    if len(centers) <= CHOLESKY_SIDE and needed <= memory * 1e9 and fits_in_memory(needed):
        H, columns = RKHS(f.kernel), np.ones((1, len(centers))) if bias else None
        normal = Normal(Sampling(H, centers), like=np.zeros(1), weights=weights, columns=columns)
        covariance = UnitCovariance(normal, lam)
        return lambda x, whole: covariance.of(
            Sampling(H, x.astype(float)), np.ones((len(x), 1)), whole
        )
    count, rng = min(automatic_centers(memory), len(centers)), np.random.default_rng(0)
    require_room(count, "For error bands, lower the model's `memory`.")
    span = Span(f.kernel, centers[select(f.kernel, centers, weights, count, "pivoted", rng)])
    return SpanLeverage(span, centers, weights, lam, bias, beyond=True)


def nystrom_magnification(
    kernel: Kernel, centers: Array, X: Array, weights: Array, lam: float, bias: bool
) -> Array:
    """By how much leaving a row out enlarges its residual."""
    d = SpanLeverage(Span(kernel, centers), X, weights, lam, bias, beyond=False)
    return safe_divide(1, 1 - weights * d(X))


def exact_residuals(
    kernel: Kernel, X: Array, targets: Array, ridge: Array, bias: bool, memory: float
) -> Array:
    if (needed := 3 * 8e-9 * len(X) ** 2) > memory:
        raise ValueError(
            f"Exact leave-one-out residuals of {len(X)} rows need {needed:.2g} GB, "
            f"above memory={memory}. Raise memory, or fit with a number of centers."
        )
    require_memory(needed * 1e9, "loo_residuals", "Fit with a number of centers.")
    return LeaveOneOut(kernel(X, dtype=float), targets, ridge, bias).residuals
