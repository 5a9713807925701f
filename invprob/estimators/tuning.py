"""A kernel's parameters and λ together: the most probable ones, by damped Newton steps."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, reuse_freed_memory
from invprob.compute.blas import blas_map, serial_blas
from invprob.estimators import auto, priors
from invprob.estimators.evidence import Evidence
from invprob.estimators.precomputed import Precomputed
from invprob.estimators.priors import Prior
from invprob.estimators.rows import without_near_copies
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.kernels import Custom, Gaussian
from invprob.rkhs.neighbourhoods import compact_groups

# Two stages: the most rows that each reads, the rows in a block, and the most steps.
ROUGH_ROWS, _ROUGH_BLOCK, _ROUGH_STEPS = 1600, 270, 16
_ROWS, _BLOCK, _STEPS = 10_000, 600, 8
_CAUTIOUS_TURN = 0.3  # a parameter that turns back by this much is damped from then on
_TAILS = 4  # the degrees of freedom of the prior's t distribution
_SCATTERED = 0.1  # the share of a block's rows that lie anywhere, and show it the trend
_LONGEST_STEP = 2.0  # in the logarithm of any parameter
_SETTLED = 0.3  # in nats: a smaller expected gain ends the steps
_LEAST_RIDGE = 1e-8  # λ/w for a median row, in units of k(x, x)
_FOREIGN_RIDGE = 1e-5  # the same for values from elsewhere, which may be single precision
_MODEST_RIDGE = 1e-6
_START_RIDGE = 0.5
_NEGLIGIBLE, _FEW_ROWS = 1e-3, 10  # rows so much lighter than so many others do not count
_OUTLYING = 4.5  # in median residuals: three deviations of normal noise
_ROBUST_ROUNDS = 2
_LOGISTIC_CURVATURE = 1 / 4
# A block's labels support less confidence than all do: λ falls with this power of their number.
_SHARPENING = 0.3
# The parameters of many columns fit some of the noise, so the likeliest λ is this much too small.
_OVERFIT = 2.0


class Tuned(NamedTuple):
    kernel: Kernel
    bandwidth: Any
    lam: float
    """That of the square loss, or of any other loss over its typical curvature."""
    unexplained: float
    """The mean squared leave-one-out residual, as a share of the targets' variance, for a robust
    fit. For others it is 1."""
    modest_lam: float = 0.0
    """Below this, a loss with a kink meets the rounding in the fit's values."""


@serial_blas()
def tune(
    kernel: Kernel,
    search: str | None,
    lam: float | None,
    evidence: Evidence,
    groups: Array,
    is_robust: bool = False,
) -> Tuned:
    """`search` is as `settings.kernel_for` gives it, and `lam` is None if it is free.

    The rows come in random order. If the fit `is_robust`, those that it would ignore do not count.
    """
    weights = evidence.rows.weights
    heavy = np.sort(weights)[-min(_FEW_ROWS, 1 + len(weights) // 4)]
    evidence = evidence.take(np.flatnonzero(weights >= _NEGLIGIBLE * heavy))
    X, rows = without_near_copies(evidence.X, evidence.rows)
    evidence = replace(evidence, X=X, rows=rows)
    prior, evidence = _prior(kernel, search, evidence, groups), evidence.take(slice(_ROWS))
    reuse_freed_memory()
    best = _Search(prior, evidence, lam)
    unexplained = 1.0
    if len(X) >= 3 and evidence.targets.any():
        best.run()
        if is_robust:
            best, unexplained = _without_outliers(best)
    modest = _MODEST_RIDGE * best.evidence.unit * best.diagonal
    if lam is None:
        lam = best.lam / max(len(evidence.X) / _BLOCK, 1) ** (_SHARPENING * evidence.has_labels)
        if search == "kernel" and (varies := np.ptp(X, axis=0) > 0).any():
            lam *= _OVERFIT ** (1 - 1 / len(set(groups[varies])))
    return Tuned(*prior.finish(best.kernel.kernel if search else kernel), lam, unexplained, modest)


@serial_blas()
def rough_cost(evidence: Evidence, groups: Array) -> float:
    """Minus the log evidence and log prior of the automatic kernel, after the rough stage."""
    prior = _prior(Gaussian(), "kernel", evidence, groups)
    search = _Search(prior, evidence, None)
    # These blocks do not depend on the targets, so the costs of two targets can be compared.
    blocks = search.blocks(evidence, _ROUGH_BLOCK)
    search.run(is_rough=True)
    return evidence.cost(search.kernel, blocks) + search.prior_cost


def _prior(kernel: Kernel, search: str | None, evidence: Evidence, groups: Array) -> Prior:
    X = evidence.X
    if search == "parameters":
        return priors.for_parameters(kernel)
    if search is None:
        return Prior(kernel)
    if not np.ptp(X, axis=0).any():
        return Prior(replace(kernel, bandwidth=np.ones(X.shape[1])))  # type: ignore[type-var]
    if search == "kernel":
        return auto.prior(X, evidence.targets, groups)
    return priors.for_bandwidths(kernel, X, groups if search == "auto" else None)


class _Search:
    """Minimises minus the log evidence and log prior of z, where θ = centre + basis·z."""

    def __init__(self, prior: Prior, evidence: Evidence, lam: float | None) -> None:
        self.prior, self.evidence, self.given = prior, evidence, lam
        diagonal = abs(prior.kernel.diagonal(evidence.X))
        self.diagonal = float(np.median(diagonal) or diagonal.mean() or 1.0)
        self._unit = evidence.unit / (_LOGISTIC_CURVATURE if evidence.has_labels else 1)
        self._start = (self._unit / lam if lam else 1 / _START_RIDGE / self.diagonal) * prior.kernel
        self.centre, self.basis = self._start._theta, prior.basis(lam is None)
        self.z = np.zeros(self.basis.shape[1])

    @property
    def kernel(self) -> Any:
        return self._start._with_theta(self.centre + self.basis @ self.z)

    @property
    def lam(self) -> float:
        return float(self._unit / self.kernel.factor)

    @property
    def prior_cost(self) -> float:
        return float((_TAILS + 1) / 2 * np.log1p(self.z**2 / _TAILS).sum())

    def run(self, is_rough: bool = False) -> "_Search":
        rough = self.evidence.take(slice(ROUGH_ROWS))
        rough.unit = self.evidence.unit
        for positions, shifts, costs in self.prior.scans:
            self._scan(positions, shifts, costs)
        self._descend(rough, self.blocks(rough, _ROUGH_BLOCK), _ROUGH_STEPS)
        if len(self.evidence.X) > _ROUGH_BLOCK and not is_rough:
            self._descend(self.evidence, self.blocks(self.evidence, _BLOCK), _STEPS)
        return self

    def blocks(self, evidence: Evidence, size: int) -> list[Array]:
        """Mostly close rows, on which a prediction rests, as in the fit to all of them."""
        n = len(evidence.X)
        if n <= size:
            return [np.arange(n)]
        near = n - int(_SCATTERED * n)
        coordinates = self.kernel._coordinates(evidence.X[:near])
        groups = compact_groups(coordinates, int(size * near / n) + 1, np.random.default_rng(0))
        return [np.r_[group, near + k : n : len(groups)] for k, group in enumerate(groups)]

    def _scan(self, positions: Array, shifts: Array, costs: Array) -> None:
        """Move the prior's centre by the best of these shifts."""
        blocks = self.blocks(self.evidence, _ROUGH_BLOCK)[:1]
        centres = self.centre + np.outer(shifts, np.isin(np.arange(len(self.centre)), positions))

        def cost(centre: Array) -> float:
            return self.evidence.cost(self._start._with_theta(centre), blocks)

        self.centre = centres[np.argmin(costs + blas_map(cost, centres))]

    def _descend(self, evidence: Evidence, blocks: list[Array], steps: int) -> None:
        from scipy.sparse import diags_array

        B, caution, last = self.basis, np.zeros(len(self.centre)), np.zeros(len(self.centre))
        best, least = self.z, math.inf
        for _ in range(steps):
            cost, gradient, curvature = evidence.expansion(self.kernel, blocks, B)
            cost += self.prior_cost
            if cost > least + _SETTLED:
                self.z = best + (self.z - best) / 4
                continue
            best, least = self.z, cost
            precision = (_TAILS + 1) / (_TAILS + self.z**2)
            slope = B.T @ gradient + precision * self.z
            # In a logarithm the gradient adds to the curvature, which also bounds the step.
            damping = B.T @ diags_array(abs(gradient) / 2 + caution) @ B
            hessian = curvature + damping.toarray() + np.diag(precision)
            step = -np.linalg.solve(hessian, slope)
            if step[0] * B[0, 0] > (room := self._room()):
                step[0] = room / B[0, 0]
                step[1:] = -np.linalg.solve(hessian[1:, 1:], slope[1:] + hessian[1:, 0] * step[0])
            move = B @ step
            turns = (move * last < 0) & (abs(move) > _CAUTIOUS_TURN)
            caution, last = np.where(turns, 2 * caution + 2, 0.7 * caution), move
            self.z = best + step / max(1 + turns.any(), abs(move).max() / _LONGEST_STEP)
            if -slope @ step / 2 < _SETTLED:
                break

    def _room(self) -> float:
        """How much the log ratio of signal to noise may still grow before rounding takes over."""
        if self.given:
            return 0.0
        is_foreign = isinstance(self.prior.kernel, Custom | Precomputed)
        size = float(np.mean(self.kernel.diagonal(self.evidence.X[:ROUGH_ROWS]))) or 1.0
        return -math.log(size * (_FOREIGN_RIDGE if is_foreign else _LEAST_RIDGE))


def _without_outliers(search: _Search) -> tuple[_Search, float]:
    """Search again while a few rows make most of the error, and all are better off without them.

    It also gives the share of the variance that the other rows leave unexplained.
    """
    whole = search.evidence

    def errors(search: _Search, is_kept: Array) -> Array:
        weights = whole.rows.weights * np.where(is_kept, 1, 1e-12)
        evidence = replace(whole, rows=replace(whole.rows, weights=weights))
        evidence.unit = search.evidence.unit
        residuals = evidence.residuals(search.kernel, search.blocks(whole, _BLOCK))
        return np.asarray(abs(residuals - np.median(residuals, axis=1, keepdims=True)))

    used = np.ones(len(whole.X), bool)
    sizes = errors(search, used)
    for _ in range(_ROBUST_ROUNDS):
        is_kept = np.all(sizes <= _OUTLYING * np.median(sizes, axis=1, keepdims=True), axis=0)
        squares = used * whole.counts * (sizes**2).sum(axis=0)
        if squares[is_kept].sum() >= squares.sum() / 2 or 2 * is_kept.sum() <= max(len(used), 20):
            break
        trial = _Search(search.prior, whole.take(np.flatnonzero(is_kept)), search.given).run()
        smaller = errors(trial, is_kept)
        if np.sum((smaller - sizes) @ whole.counts) >= 0:
            break
        search, sizes, used = trial, smaller, is_kept
    error = np.average((sizes**2 + whole.rows.scatter).sum(axis=0), weights=used * whole.counts)
    return search, error / np.average((whole.targets**2).sum(axis=0), weights=whole.counts)
