"""Newton's method: on the loss if it is smooth, else on its envelope.

A side holds the unknown and its penalty, and solves for each step. The line search works on the
values, so it costs no product with A.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, dot, in_precision, safe_divide
from invprob.compute.device import as_array, is_array
from invprob.convex.method import Method, Start, Step
from invprob.convex.newton.curvature import Curvature
from invprob.convex.newton.dual_side import DualSide
from invprob.convex.newton.envelope import Envelope
from invprob.convex.newton.pointwise import PointwiseSide
from invprob.convex.newton.primal_side import PrimalSide
from invprob.convex.primal_dual.method import primal_dual
from invprob.convex.problem import ConvexProblem
from invprob.convex.quadratic import is_unconstrained_quadratic
from invprob.convex.split import Split
from invprob.core.driver import ending_on_best
from invprob.core.limits import is_small
from invprob.core.space import ArraySpace
from invprob.functions.line_search import line_minimum
from invprob.linear.sparse_matrices import local_matrices

_INNER_ACCURACY = 0.3  # the multipliers move once a step gains less than this share of their move
_SHORT_STEP = 0.8
_PROJECTED_STEPS, _BANDED_STEPS = 20, 20
_DAMPING = 0.3  # the share of the secant curvature that is carried to the next step
_UNSEEN = 1e-9  # a slope of this share of the gap cannot account for it
_PATIENCE = 100  # steps without a better estimate; a step that gains only rounding counts for ten


def newton(problem: ConvexProblem, lam: float) -> Method | None:
    if not (is_unconstrained_quadratic(problem) and problem.is_real):
        return None
    is_dual = problem.normal.L is None and not isinstance(problem.domain, ArraySpace)
    side = (DualSide if is_dual else PrimalSide)(problem, lam)
    name = "newton" if problem.is_smooth else "newton with multipliers"
    # Its preconditioners fail on differences of high order, where a banded metric does not.
    L = problem.normal.L
    is_banded = L is not None and local_matrices([problem.A, L]) is not None
    limit = _BANDED_STEPS if is_banded and problem.is_smooth else None
    return Method(
        name,
        lambda start: ending_on_best(islice(_Newton(side, start).steps(), limit)),
        partial(primal_dual, problem, lam) if is_banded else None,
    )


def projected_newton(problem: ConvexProblem, lam: float) -> Method | None:
    if not (problem.is_real and problem.is_smooth and isinstance(problem.domain, ArraySpace)):
        return None
    split = problem.cached(Split)
    if problem.loss.couples_classes or not split.is_entrywise:
        return None
    if split.l1 and split.l1.prior is not None:
        return None
    side = PointwiseSide(problem, lam)
    # Its inner steps are slow on an ill-conditioned matrix, unlike those of an exact metric.
    limit = _PROJECTED_STEPS if is_small(problem.A) else None
    return Method(
        "projected newton",
        lambda start: ending_on_best(islice(_Newton(side, start).steps(), limit)),
        partial(primal_dual, problem, lam) if limit else None,
    )


class _Newton:
    def __init__(self, side: PrimalSide | DualSide | PointwiseSide, start: Start | None) -> None:
        self.side, self.problem = side, side.problem
        y, space = self.problem.y, self.problem.codomain
        self.x: Any = side.start(start)
        if self.problem.loss.couples_classes and is_array(self.x):
            self.x -= self.x.mean(axis=0)
        self.image = side.image(self.x)
        self.bias = self.problem.bias.zeros(space.batch_shape(y))
        multipliers = np.zeros_like(y)
        if start is not None:
            self.bias += start.bias
            if start.dual is not None:
                multipliers -= in_precision(start.dual, float) * safe_divide(
                    1, self.problem.weights
                )
        self.envelope, self.damping = None, np.zeros(())
        if not self.problem.is_smooth:
            # The data's spread about their centre sets the width, not their distance from 0.
            self.envelope = Envelope(self.problem, self.values, multipliers)
            self._fit_bias()
            self.envelope = Envelope(self.problem, self.values, multipliers)

    @property
    def values(self) -> Array:
        return as_array(self.image + (self.side.offset + self.problem.bias.values(self.bias)))

    def steps(self) -> Iterator[Step]:
        side, problem = self.side, self.problem
        best, waited = np.inf, 0
        self._fit_bias()
        while waited < _PATIENCE:
            s, h = self._derivatives(u := self.values)
            if self.envelope or not h.any():
                self._fit_bias()
                s, h = self._derivatives(u := self.values)
            h = np.maximum(h, self.damping)
            if side.has_null_space or not problem.bias.is_constant:
                # The Hessian must be definite on what the penalty leaves free.
                h = np.maximum(h, 1e-10 * h.max()) if h.any() else h + self._typical_curvature(s)
            H, data_gradient = Curvature(problem, h), problem.weights * s
            shift = H.bias_for(data_gradient)
            balanced = (
                data_gradient - H.full(problem.bias.values(shift))
                if problem.bias
                else data_gradient
            )
            gradient = side.gradient(self.x, self.image, balanced, H)
            point = side.point(self.x, self.bias, u, balanced, gradient)
            estimate = min(point.error, 1e100)
            certify = partial(side.certify, self.x, self.bias, point.dual)
            yield Step(estimate, partial(side.unknown, self.x), certify)
            direction = side.direction(self.x, gradient, H)
            gain = self._move(direction, H, data_gradient, shift, point.error * point.scale)
            size = float(np.sum(abs(data_gradient * self.values)))
            size += abs(point.objective) if point.objective < np.inf else 0
            is_rounding = gain <= 1e-16 * min(size, point.scale)
            if self.envelope:
                s = self.envelope.slopes(self.values)
                if is_rounding or gain <= _INNER_ACCURACY * self.envelope.distance(s):
                    self.envelope.tighten(self.values, s)
            waited = 0 if estimate < 0.9 * best else waited + (10 if is_rounding else 1)
            best = best if waited else estimate

    def _derivatives(self, u: Array) -> tuple[Array, Array]:
        if self.envelope:
            return self.envelope.derivatives(u)
        derivatives = self.problem.loss.derivatives(u, self.problem.y)
        assert derivatives is not None
        return derivatives

    def _slopes(self, u: Array) -> Array:
        return self.envelope.slopes(u) if self.envelope else self._derivatives(u)[0]

    def _slope_along(self, u: Array, change: Array, t: float) -> float:
        return dot(
            self._slopes(u + t * change), np.broadcast_to(self.problem.weights * change, u.shape)
        )

    def _typical_curvature(self, s: Array) -> float:
        """That of a parabola with these slopes and this loss."""
        excess = self.problem.typical_excess(self.values)
        return float(safe_divide(np.sum(self.problem.weights * s**2), 2 * excess))

    def _fit_bias(self) -> None:
        """A line search on the bias alone, which also serves where the loss has no curvature."""
        if not self.problem.bias:
            return
        u = self.values
        s, h = self._derivatives(u)
        if not h.any():
            h = h + self._typical_curvature(s)
        step = -Curvature(self.problem, h).bias_for(self.problem.weights * s)
        change = self.problem.bias.values(step)
        if abs(change).max() > 1e-12 * abs(u).max():
            slope, accuracy = partial(self._slope_along, u, change), 1e-6 if self.envelope else 1e-2
            self.bias = self.bias + step * line_minimum(slope, accuracy)

    def _move(
        self, direction: Any, H: Curvature, data_gradient: Array, shift: Array, gap: float
    ) -> float:
        """Go to the minimum along the direction, and return about what that gained."""
        side, u = self.side, self.values
        image = side.image(direction)
        bias = -shift - H.bias_for(H.full(image))
        change = image + self.problem.bias.values(bias)
        penalty_slope = side.penalty_slope(self.x, self.image, direction, image)
        first = dot(data_gradient, change) + penalty_slope(0)

        def slope(t: float) -> float:
            return self._slope_along(u, change, t) + penalty_slope(t) if t else first

        t = line_minimum(slope, 0.1, side.longest)
        if isinstance(side, DualSide) and not self.envelope and abs(first) < _UNSEEN * gap < np.inf:
            # The gap is in coefficients that K maps to 0. The line search cannot see them, but a
            # whole step puts them right.
            t = 1.0
        if t < _SHORT_STEP and not H.couples:
            # H missed curvature along the step, so the next steps are damped by its secants.
            reach = min(1, 10 * t) * change
            secants = safe_divide((self._slopes(u + reach) - self._slopes(u)) * reach, reach**2)
            self.damping = _DAMPING * np.maximum(self.damping, secants)
        else:
            self.damping = np.zeros(())
        self.x, self.image = self.x + t * direction, self.image + t * image
        self.bias = self.bias + t * bias
        return -first * max(t, 1) / 2
