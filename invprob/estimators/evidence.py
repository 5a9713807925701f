"""The marginal likelihood of a kernel, with its gradient and curvature in the kernel's parameters.

The fit is read as a Gaussian process. Numeric targets have Gaussian noise whose size is profiled
out, and labels have a logistic likelihood in Laplace's approximation, each class against the rest.
Rows are cut into blocks that count as independent, so the cost is linear in their number.

The curvature is the average information of Gilmour, Thompson and Cullis (Biometrics, 1995):
½·(∂K α)ᵀQ(∂K α), which is positive semi-definite and costs no more than the gradient.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.blas import blas_map
from invprob.estimators.leave_one_out import LeaveOneOut
from invprob.estimators.rows import Rows
from invprob.rkhs.kernel import Kernel

_HEAVIEST = 8.0  # in median weights: the most that one observation counts
_OUTPUTS = 4  # more are replaced by so many random mixtures of them
_CLASS_FITS = 24  # shared out among the blocks, but each fits at least `_OUTPUTS` classes
_LOGIT_STEP = 4.0  # the most that a Newton step moves a logit away from 0; more can overshoot
_LEAST_VARIANCE = 1e-6  # of a label, however sure its prediction is
_NEWTON_STEPS, _CLOSE = 15, 0.1  # they end at a step of this mean size


class Expansion(NamedTuple):
    """Minus the log evidence, its gradient in θ, and its curvature along the columns of a basis."""

    cost: float
    """Up to a constant. It is NaN for labels, whose logits are too rough to compare two kernels."""
    gradient: Array
    curvature: Array


class _Fit(NamedTuple):
    """The ridge regression of one output or class on one block."""

    ridge: LeaveOneOut
    alpha: Array
    misfit: float  # yᵀQy
    pull: Array  # the gradient in θ gains pullᵀ·∂K·α, as the logits move with the kernel


@dataclass(eq=False)
class Evidence:
    """X holds the features of `rows`. The kernel's factor is its ratio to a median row's noise."""

    X: Array
    rows: Rows
    bias: bool
    has_labels: bool

    def take(self, index: Array | slice) -> "Evidence":
        return replace(self, X=self.X[index], rows=self.rows.take(index))

    @cached_property
    def unit(self) -> float:
        """The weight of a median observation."""
        return float(np.median(self.rows.weights / self.rows.draws))

    @cached_property
    def counts(self) -> Array:
        return np.asarray(np.minimum(self.rows.weights / self.unit, _HEAVIEST * self.rows.draws))

    @cached_property
    def targets(self) -> Array:
        targets = self.rows.targets
        return np.asarray(targets - self.bias * np.median(targets, axis=1, keepdims=True))

    @cached_property
    def logits(self) -> Array:
        """Where the logistic loss was last expanded. Each call of `expansion` improves them."""
        positive = (self.rows.targets + 1) / 2 @ self.counts
        odds = (positive + 0.5) / (self.counts.sum() - positive + 0.5)
        return np.outer(self.bias * np.log(odds), np.ones(len(self.X)))

    def cost(self, kernel: Kernel, blocks: list[Array]) -> float:
        """Minus the log evidence, up to a constant. Labels count as numbers here."""
        fits = [fit for block in blocks for fit in self._gaussian(kernel(self.X[block]), block)]
        misfit = sum(fit.misfit for fit in fits) + self._scatter[np.concatenate(blocks)].sum()
        return self._profiled(misfit, sum(fit.ridge.log_determinant for fit in fits), blocks)

    def residuals(self, kernel: Kernel, blocks: list[Array]) -> Array:
        """The leave-one-out residuals of ridge regression."""
        out = np.empty(self.targets.shape)

        def fill(block: Array) -> None:
            fit = self._ridge(kernel(self.X[block]), block)
            out[:, block] = self.targets[:, block] @ fit.Q / fit.Q.diagonal()

        blas_map(fill, blocks)
        return out

    def expansion(self, kernel: Kernel, blocks: list[Array], basis: Any) -> Expansion:
        classes = max(_CLASS_FITS // len(blocks), _OUTPUTS)

        def terms(block: Array) -> list[Any]:
            K, sums = kernel._linearised(self.X[block])
            fits = (
                self._logistic(K, block, classes) if self.has_labels else self._gaussian(K, block)
            )
            parts = []
            for ridge, alpha, misfit, pull in fits:
                V = sums(alpha)  # ∂K·α, with a row for each parameter
                reduced = basis.T @ V
                information = reduced @ ridge.Q @ reduced.T
                parts.append((V @ alpha, V @ pull, information, misfit, ridge.log_determinant))
            trace = sums(reduce(add, (fit.ridge.Q for fit in fits))).sum(axis=1)
            return [trace, *_totals(parts)]

        totals = _totals(blas_map(terms, blocks))
        trace, explained, pulled, information, misfit, log_determinant = totals
        cost, noise = math.nan, 1.0
        if not self.has_labels:
            misfit += self._scatter.sum()
            cost = self._profiled(misfit, log_determinant, blocks)
            noise = misfit / self._freedom(blocks)
        # The noise follows the kernel's size, and so do the logits: that direction is flatter.
        along = basis.T @ explained
        curvature = (information - np.outer(along, along) / misfit) / noise / 2
        return Expansion(cost, (trace - explained / noise) / 2 + pulled, curvature)

    def _profiled(self, misfit: float, log_determinant: float, blocks: list[Array]) -> float:
        return (self._freedom(blocks) * math.log(max(misfit, 1e-300)) + log_determinant) / 2

    def _ridge(self, K: Array, block: Array) -> LeaveOneOut:
        return LeaveOneOut(K, self._outputs[:, block], 1 / self.counts[block], self.bias)

    def _gaussian(self, K: Array, block: Array) -> list[_Fit]:
        fit = self._ridge(K.copy(), block)
        pairs = zip(fit.alpha, self._outputs[:, block], strict=True)
        return [_Fit(fit, alpha, alpha @ y, 0 * alpha) for alpha, y in pairs]

    def _logistic(self, K: Array, block: Array, classes: int) -> list[_Fit]:
        """For the classes most present here, Newton's last regression of the working response."""
        from scipy.special import expit

        shares, fits = (self.rows.targets[:, block] + 1) / 2, []
        presence = shares.sum(axis=1) / (self.rows.targets + 1).sum(axis=1).clip(1)
        for k in np.argsort(-presence.round(6), kind="stable")[:classes]:
            for _ in range(_NEWTON_STEPS):
                logits = self.logits[k, block]
                p = expit(logits)
                variance = np.maximum(p * (1 - p), _LEAST_VARIANCE)
                ridge = 1 / (self.counts[block] * variance)
                response = logits + (shares[k] - p) / variance
                fit = LeaveOneOut(K.copy(), response[None], ridge, self.bias)
                step = response - ridge * fit.alpha[0] - logits
                limits = np.minimum(logits, 0) - _LOGIT_STEP, np.maximum(logits, 0) + _LOGIT_STEP
                self.logits[k, block] = np.clip(logits + step, *limits)
                if variance @ step**2 <= _CLOSE**2 * variance.sum():
                    break
            # The determinant changes with the logits: Rasmussen and Williams, section 5.5.1.
            leverage = 1 - ridge * fit.Q.diagonal()
            pull = fit.Q @ (ridge * leverage * (0.5 - p))
            fits.append(_Fit(fit, fit.alpha[0], fit.alpha[0] @ response, pull))
        return fits

    @cached_property
    def _outputs(self) -> Array:
        if (count := len(self.targets)) <= _OUTPUTS:
            return self.targets
        mixtures = np.random.default_rng(0).normal(size=(_OUTPUTS, count))
        return np.asarray(mixtures @ self.targets / math.sqrt(count))

    @cached_property
    def _scatter(self) -> Array:
        """The misfit among each row's replicates, which no kernel changes."""
        return np.asarray(len(self._outputs) * self.counts * self.rows.scatter.mean(axis=0))

    def _freedom(self, blocks: list[Array]) -> float:
        draws = sum(self.rows.draws[block].sum() - self.bias for block in blocks)
        return float(len(self._outputs) * draws)


def _totals(parts: list[Any]) -> list[Any]:
    return [sum(terms) for terms in zip(*parts, strict=True)]
