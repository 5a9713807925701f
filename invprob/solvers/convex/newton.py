"""Newton's method for a quadratic penalty: on the loss if it is smooth, else on its envelope.

A line search works on the values, so it costs no product with A.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, in_precision, ratio
from invprob.compute.device import as_array, is_array
from invprob.convex.line_search import line_minimum
from invprob.core.space import ArraySpace
from invprob.solvers.convex.curvature import Curvature
from invprob.solvers.convex.directions import DualSide, PrimalSide, is_smooth
from invprob.solvers.convex.envelope import Envelope
from invprob.solvers.convex.method import Method, Start, Step
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.convex.quadratic import is_unconstrained_quadratic

_INNER_ACCURACY = 0.3  # the multipliers move once a step gains less than this share of their move
_SHORT_STEP = 0.8
_CAUTION = 0.3  # the share of unforeseen curvature that is carried to the next step
_PATIENCE = 100  # steps without a better estimate; a step that gains only rounding counts for ten


def newton(problem: ConvexProblem, lam: float) -> Method | None:
    if (
        not is_unconstrained_quadratic(problem)
        or np.iscomplexobj(problem.g)
        or not problem.A.is_real
    ):
        return None
    is_dual = problem.least_squares.L is None and not isinstance(problem.domain, ArraySpace)
    side = (DualSide if is_dual else PrimalSide)(problem, lam)
    name = "newton" if problem.cached(is_smooth) else "newton with multipliers"
    return Method(name, lambda start: _Newton(side, start).steps(), default_tol(problem))


def default_tol(problem: ConvexProblem) -> float:
    return (
        1e-6 if problem.y.dtype == problem.g.dtype and problem.least_squares.eps < 1e-10 else 1e-4
    )


class _Newton:
    def __init__(self, side: PrimalSide | DualSide, start: Start | None) -> None:
        self.side, self.problem = side, side.problem
        y, space = self.problem.y, self.problem.codomain
        self.x: Any = side.start(start)
        if self.problem.loss.couples_classes and is_array(self.x):
            self.x -= self.x.mean(axis=0)
        self.image = np.zeros_like(y) if start is None else side.image(self.x)
        self.bias = np.zeros(space.batch_shape(y) + (1,) * space.ndim)
        multipliers = np.zeros_like(y)
        if start is not None:
            self.bias += start.bias.reshape(self.bias.shape)
            if start.dual is not None:
                multipliers -= in_precision(start.dual, float) * ratio(1, self.problem.weights)
        self.envelope, self.caution = None, np.zeros(())
        if not self.problem.cached(is_smooth):
            # The data's spread about their centre sets the width, not their distance from 0.
            self.envelope = Envelope(self.problem, self.values, multipliers)
            self._fit_bias()
            self.envelope = Envelope(self.problem, self.values, multipliers)

    @property
    def values(self) -> Array:
        return as_array(self.image + self.side.offset + self.bias)

    def steps(self) -> Iterator[Step]:
        side, problem = self.side, self.problem
        best, waited = np.inf, 0
        while waited < _PATIENCE:
            self._fit_bias()
            s, h = self._derivatives(self.values)
            h = np.maximum(h, self.caution)
            if side.L is not None:
                # Some curvature must hold the null space of L.
                h = np.maximum(h, 1e-10 * h.max()) if h.any() else h + self._typical_curvature(s)
            H, force = Curvature(problem, h), problem.weights * s
            shift = H.bias_for(force)
            balanced = force - H.full(shift)
            gradient = side.gradient(self.x, self.image, balanced, H)
            z, penalty_gap = side.candidate(self.x, balanced, gradient)
            z = problem.feasible(z) if H.couples else z
            penalty = side.lam * side.dot(self.x, side.pull(self.x, self.image)) / 2
            point = problem.point(None, self.bias, self.values, z, penalty, penalty_gap)
            estimate = min(point.error, 1e100)
            yield Step(
                estimate, partial(side.unknown, self.x), partial(side.certify, self.x, self.bias, z)
            )
            gain = self._move(side.direction(gradient, H), H, shift)
            size = penalty + float(np.sum(abs(force * self.values)))
            is_rounding = gain <= 1e-16 * min(size, point.objective - problem.least_loss)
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
        return float(np.sum(self.problem.weights * self._slopes(u + t * change) * change))

    def _typical_curvature(self, s: Array) -> float:
        """That of a parabola with these slopes and this loss."""
        weights, loss = self.problem.weights, self.problem.loss
        excess = np.sum(weights * loss.value(self.values, self.problem.y)) - self.problem.least_loss
        return float(ratio(np.sum(weights * s**2), 2 * excess))

    def _fit_bias(self) -> None:
        """A line search on the bias alone, which also serves where the loss has no curvature."""
        if not self.problem.bias:
            return
        u = self.values
        s, h = self._derivatives(u)
        if not h.any():
            h = h + self._typical_curvature(s)
        change = -Curvature(self.problem, h).bias_for(self.problem.weights * s)
        if abs(change).max() > 1e-12 * abs(u).max():
            self.bias = self.bias + change * line_minimum(
                partial(self._slope_along, u, change), 1e-6
            )

    def _move(self, direction: Any, H: Curvature, shift: Array) -> float:
        """Go to the minimum along the direction, and return about what that gained."""
        side, u = self.side, self.values
        image = side.image(direction)
        bias = -shift - H.bias_for(H.full(image))
        change = image + bias
        linear = side.lam * side.dot(direction, side.pull(self.x, self.image))
        quadratic = side.lam * side.dot(direction, side.pull(direction, image))

        def slope(t: float) -> float:
            return self._slope_along(u, change, t) + linear + t * quadratic

        t = line_minimum(slope, 0.1)
        if t < _SHORT_STEP and not H.couples:
            # The step fell short at bends that H did not see. The next ones allow for them.
            reach = min(1, 10 * t) * change
            secants = ratio((self._slopes(u + reach) - self._slopes(u)) * reach, reach**2)
            self.caution = _CAUTION * np.maximum(self.caution, secants)
        else:
            self.caution = np.zeros(())
        self.x, self.image = self.x + t * direction, self.image + t * image
        self.bias = self.bias + t * bias
        return -slope(0.0) * max(t, 1) / 2
