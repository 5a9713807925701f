"""The first-order method for an unknown that is an array: any loss, penalty and bounds."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from invprob.compute.arrays import in_precision
from invprob.convex.least_squares import quadratic_twin, with_dual
from invprob.convex.method import Method, Point, Start, Step
from invprob.convex.primal_dual.splitting import Splitting
from invprob.convex.problem import ConvexProblem
from invprob.convex.split import Split
from invprob.convex.split_gap import certify
from invprob.core.space import ArraySpace
from invprob.linear.metric import Factored
from invprob.quadratic.solve import solve

_HUGE = 2**17
_MAX_REPAIRS = 20
_START_TOL, _START_STEPS = 1e-4, 10
# Single precision carries the iteration about this far.
_SINGLE_ERROR, _SINGLE_STEPS = 2e-4, 1000


def primal_dual(problem: ConvexProblem, lam: float) -> Method | None:
    if not isinstance(problem.domain, ArraySpace):
        return None
    split = problem.cached(Split)
    return Method(f"primal-dual ({split.metric.name})", lambda start: _steps(split, lam, start))


def _steps(split: Split, lam: float, start: Start | None) -> Iterator[Step]:
    """A certificate costs several steps, so between them its fall is extrapolated."""
    # A blank image is its own minimiser, and any step would only add rounding to the penalty.
    is_blank = split.flat_fits and split.penalty(split.flat[0]) == 0
    start = start or _without_bounds(split.problem, lam)
    state = Splitting(split, lam, None if is_blank else start, working_precision(split, lam))
    latest: dict[int, Point] = {}

    def certificate() -> Point:
        if state.count not in latest:
            count = 0 if split.problem.loss.couples_classes else state.count // 4
            duals = state.repaired(min(count, _MAX_REPAIRS))
            latest.clear()
            point = certify(split, lam, state.f, state.bias, duals, state.entry_steps)
            latest[state.count] = point._replace(memory=state.start().memory)
        return latest[state.count]

    def iterate() -> Any:
        return in_precision(state.f, split.problem.g.dtype).copy()

    error, then, power, due = math.inf, 1, 2.0, state.count or (6 if start else 22)
    while True:
        count, level = state.count, None
        if count >= due:
            new, level = certificate().error, (certificate().objective, certificate().scale)
            if 0 < new < error < math.inf:
                power = max(math.log(error / new) / math.log(count / then), 2.0)
            is_spent = new < _SINGLE_ERROR or count > _SINGLE_STEPS
            is_spent |= new > 0.8 * error and not split.problem.is_single
            error, then, due = new, count, math.ceil(count * (1.8 if count < 50 else 1.5))
            if state.precision == np.float32 and is_spent:
                state = Splitting(split, lam, state.start(), float, count)
        guess = error * (then / max(count, 1)) ** power
        estimate = certificate().error if is_blank and not count else guess
        yield Step(estimate, iterate, certificate, level)
        state.advance()


def _without_bounds(problem: ConvexProblem, lam: float) -> Start | None:
    """A start from a few of `tikhonov`'s steps, which are cheaper, if only the bounds differ."""
    if not (problem.loss.is_square and problem.quadratic and lam and problem.is_large):
        return None
    fit = with_dual(
        problem, solve(quadratic_twin(problem), lam, tol=_START_TOL, max_iter=_START_STEPS)
    )
    return Start(fit.f, problem.bias.coordinates(fit.bias), fit.dual)


def working_precision(split: Split, lam: float) -> Any:
    """Single if it can hold the numbers, for single data and for the first steps on large ones."""
    problem, scales = split.problem, split.scales
    size, weights = scales.sizes[0], [(lam or 1) * s.weight for s in split.summands]
    fits = all(1e-9 < x < 1e9 for x in (scales.curvature, scales.gain, size, *weights))
    # The signal must not be lost in the digits of an offset.
    f, bias, _ = split.flat
    fits = fits and abs(f).max() + abs(bias).sum() / scales.gain**0.5 < 1e3 * size
    pays = problem.is_single or problem.domain.size >= _HUGE
    return np.float32 if fits and pays and not isinstance(split.metric, Factored) else float
