"""Solve a Tikhonov problem at a given λ, in as much precision as that takes."""

from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import DTypeLike

from invprob.compute.arrays import EPS, in_precision
from invprob.compute.device import is_array, native, to_host
from invprob.core.driver import Callback, Method, Run, verdict, worst
from invprob.core.limits import PICTURE
from invprob.core.options import require_callback
from invprob.core.solution import Solution
from invprob.core.space import Vector
from invprob.linear.certificate import ROUNDING_MARGIN, Point, residuals, tolerance
from invprob.linear.constrained import Constrained
from invprob.linear.planner import invert
from invprob.quadratic.bias import reported_bias
from invprob.quadratic.problem import Derived, Problem
from invprob.quadratic.sensitivity import USED, Hessian

ROUGH_TOL = 1e-5
"""Good enough to choose λ by."""

# Single precision that has not converged by then is held back by its rounding.
_SINGLE_STEPS = 1000
# An operator that computes in single precision stalls within so many times the data's rounding.
_SINGLE_MARGIN = 30
_SETTLED = 1e-3  # of the objective, whose change is the square of what an eye could see


def solve(
    problem: Problem,
    lam: float,
    *,
    method: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    x0: Vector | None = None,
    callback: Callback | None = None,
) -> Solution:
    """Solve without a warning if that fails. `tikhonov` describes the arguments."""
    variables, callback = problem.variables, require_callback(callback)
    shown = callback and (lambda x: callback(native(variables.restore(x * 1.0))))
    may_settle = tol is None and lam > 0 and _is_large_and_matrix_free(problem)
    run = Run[Point](
        tolerance(problem.normal, tol), max_iter, shown, _SETTLED if may_settle else None
    )
    # Only a start at 0 leads to the least-squares solution of minimum norm.
    start = problem.guess if x0 is None else variables.reduce(x0, "x0")
    working = (
        problem.in_double_precision() if problem.constraints and _is_single(problem) else problem
    )
    run.follow(_method(working, lam, method), start if lam > 0 else None)
    # A restart from the true residual removes the drift of a recurrence.
    previous = np.inf
    while not run.is_over and (_is_single(working) or worst(run.best.error) < previous / 2):
        chosen, previous, f = run.method, worst(run.best.error), run.best.f
        if _is_single(working):
            working = problem.in_double_precision()
            chosen = _method(working, lam, method)
        # A point that is no better than 0 may have grown along a null vector.
        run.follow(chosen, None if previous >= 1 else in_precision(f, float) if is_array(f) else f)
    best = run.best
    if working is not problem:
        best = _after_rounding(working, lam, best, problem.g.dtype)
    solution = report(problem, lam, best, run.tol, run.method.name, run.interruption)
    if run.has_settled and not solution.converged:
        solution = replace(solution, converged=True, message=run.message)
    return replace(solution, iterations=run.iterations, history=tuple(run.history))


def _is_large_and_matrix_free(problem: Problem) -> bool:
    normal = problem.normal
    is_large = normal.has_array_data and getattr(normal.domain, "size", 0) > PICTURE
    return is_large and not (problem.constraints or normal.A.samples) and normal.A.matrix() is None


def _is_single(problem: Problem) -> bool:
    return bool(np.finfo(problem.g.dtype).bits == 32)


def hessian(problem: Problem, lam: float, method: str = "auto") -> Hessian:
    """With the inverse that `method` names."""
    # Constraints need an inverse that they can apply many times.
    members = problem.squared_data.size * (
        problem.constraints.c.size + 1 if problem.constraints else 1
    )
    inverse = invert(problem.normal, lam, method, members)
    if problem.constraints:
        inverse = Constrained(inverse, problem.constraints)
    return Hessian(inverse, problem.variables.scaled, problem.constraints)


def _method(problem: Problem, lam: float, name: str) -> Method[Point]:
    H = hessian(problem, lam, name)
    if (used := USED.get()) is not None and not isinstance(problem, Derived):
        used[lam] = H
    method = H.inverse.method(problem)
    limit = _SINGLE_STEPS if _is_single(problem) else None
    return method._replace(steps=lambda start: islice(method.steps(start), limit))


def report(
    problem: Problem, lam: float, best: Point, tol: float, method: str, interruption: str = ""
) -> Solution:
    """A certified point as the user's solution, in the precision of the data."""
    converged, message = worst(best.error) <= tol, verdict(best, tol, interruption)
    if not (converged or interruption or best.gap is None) and problem.normal.eps > EPS:
        limit = np.maximum((_SINGLE_MARGIN * problem.rounding) ** 2, tol * best.objective)
        converged = bool(np.all(best.gap <= limit))
    f = problem.variables.restore(best.f)
    if converged and best.gap is not None and np.any(best.gap > tol * best.objective):
        message = "Converged: the gap is no more than rounding to the data's precision can cause."
    return Solution(
        f=in_precision(f, problem.g.dtype) if is_array(f) else f,
        bias=reported_bias(problem.arguments["bias"], in_precision(best.bias, problem.g.dtype))[()],
        lam=lam,
        objective=float(best.objective.sum()),
        member_objectives=best.objective,
        gap=None if best.gap is None else float(best.gap.sum()),
        converged=converged,
        iterations=0,
        method=method,
        message=message,
    )


def _after_rounding(double: Problem, lam: float, point: Point, dtype: DTypeLike) -> Point:
    """A point of the problem in double precision, with its gap widened by what the objective
    rises by once the user's f and the bias are rounded."""
    f = double.variables.restore(point.f)
    if point.gap is None or not is_array(f):
        return point
    state = residuals(
        double, lam, double.variables.reduce(in_precision(f, dtype), "f"), refit=False
    )
    # The best bias for f leaves a residual that is orthogonal to any change of the bias.
    change = to_host(in_precision(point.bias, dtype)) - state.bias
    objective = state.objective + double.normal.cost_of_bias(change)
    # The rise is a difference, which has lost digits.
    rise = 1.01 * np.maximum(objective - point.objective, 0)
    rise += ROUNDING_MARGIN * double.rounding * np.sqrt(objective)
    return point._replace(objective=objective, gap=np.minimum(point.gap + rise, objective))
