"""Which method solves a convex problem. It reads offers, never the operators' classes."""

import math
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from invprob.convex.active_set import active_set, goes_first, may_take_over
from invprob.convex.method import Method
from invprob.convex.newton.method import newton, projected_newton
from invprob.convex.primal_dual.filtered import filtered_primal_dual
from invprob.convex.primal_dual.method import primal_dual
from invprob.convex.problem import ConvexProblem
from invprob.convex.tolerance import GRID_UNKNOWNS
from invprob.convex.working_set import working_set
from invprob.core.options import require_option


class Candidate(NamedTuple):
    """A method, and when it is planned."""

    build: Callable[[ConvexProblem, float], Method | None]
    """It returns None if it does not apply."""
    needs: str
    largest_grid: float = math.inf
    """A fast transform inverts a grid's operator, but not once a Newton step has weighted it."""
    trial_steps: int | None = None
    """Those that it gets before the active set takes over, where that may."""
    is_first_order: bool = False


# The first that applies is used.
METHODS = {
    "working set": Candidate(
        working_set,
        "a piecewise linear loss, Quadratic() without L or bounds, no bias but a constant, "
        "and in NumPy either blocks of AAᴴ or a large sparse A",
    ),
    "newton": Candidate(
        newton,
        "a Quadratic penalty, real data, and no bounds or constraints",
        largest_grid=GRID_UNKNOWNS,
    ),
    "active set": Candidate(
        active_set, "Square(), a Quadratic penalty, bounds and some thousand unknowns"
    ),
    "projected newton": Candidate(
        projected_newton,
        "a smooth loss but Softmax(), real data, and L1() or Quadratic() or their sum",
        largest_grid=0,
        trial_steps=12,
    ),
    "filtered primal-dual": Candidate(
        filtered_primal_dual,
        "Square() and TotalVariation() on a real image or volume, bounds that are numbers, "
        "no bias, and an A that offers dual_preconditioner",
        is_first_order=True,
    ),
    "primal-dual": Candidate(
        primal_dual, "an array as the unknown", trial_steps=500, is_first_order=True
    ),
}


def plan(problem: ConvexProblem, lam: float, name: str) -> Method:
    if require_option(name, ["auto", *METHODS], "method") == "auto":
        return _first_that_applies(problem, lam)[1]
    if method := METHODS[name].build(problem, lam):
        return method
    raise ValueError(f'method="{name}" needs {METHODS[name].needs}. Use method="auto".')


def plans_first_order(problem: ConvexProblem, lam: float) -> bool:
    return _first_that_applies(problem, lam)[0].is_first_order


def _first_that_applies(problem: ConvexProblem, lam: float) -> tuple[Candidate, Method]:
    exact = None
    for candidate in METHODS.values():
        if getattr(problem.domain, "size", 0) > candidate.largest_grid and problem.is_grid:
            continue
        if (method := candidate.build(problem, lam)) is None:
            continue
        if candidate.build is active_set and not goes_first(problem, lam):
            exact = method if may_take_over(problem, lam) else None
        else:
            return candidate, _followed_by(exact, method, candidate.trial_steps)
    raise ValueError(
        "Bounds, constraints and penalties other than Quadratic need an array as the unknown, "
        f"but A acts on {problem.A.domain}. Use Quadratic() without bounds, or represent f on a "
        "grid."
    )


def _followed_by(exact: Method | None, first: Method, count: int | None) -> Method:
    if exact is None:
        return first
    return first._replace(steps=lambda s: islice(first.steps(s), count), successor=lambda: exact)
