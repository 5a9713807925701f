"""The public solver for any convex loss and penalty."""

import warnings
from typing import Any

from numpy.typing import ArrayLike

from invprob.convex.penalties import Penalty, Quadratic
from invprob.convex.regression import Square
from invprob.core.options import require_number
from invprob.core.solution import ConvergenceWarning
from invprob.core.space import Vector
from invprob.solvers.convex.driver import solve
from invprob.solvers.convex.least_squares import is_least_squares, with_dual
from invprob.solvers.convex.method import ConvexSolution
from invprob.solvers.convex.planner import METHODS
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.driver import Callback
from invprob.solvers.tikhonov import tikhonov

_SQUARE, _QUADRATIC = Square(), Quadratic()


def minimize(
    A: Any,
    g: ArrayLike,
    lam: Any = "auto",
    *,
    loss: Any = _SQUARE,
    penalty: Penalty = _QUADRATIC,
    bounds: Any = None,
    weights: ArrayLike | None = None,
    noise: float | None = None,
    bias: bool = False,
    method: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    x0: Vector | None = None,
    callback: Callback | None = None,
) -> ConvexSolution:
    """Minimise Σ wᵢ·loss((Af)ᵢ + bias, gᵢ) + λ·penalty(f), with f within `bounds`."""
    problem = ConvexProblem(
        A, g, loss=loss, penalty=penalty, bounds=bounds, weights=weights, bias=bias
    )
    if is_least_squares(problem) and method not in METHODS:
        quadratic = problem.penalty
        assert isinstance(quadratic, Quadratic)
        return with_dual(
            problem,
            tikhonov(
                A,
                g,
                lam,
                L=quadratic.L,
                prior=quadratic.prior,
                weights=weights,
                noise=noise,
                bias=bias,
                method=method,
                tol=tol,
                max_iter=max_iter,
                x0=getattr(x0, "f", x0),
                callback=callback,
            ),
        )
    problem.require_minimiser()
    lam = require_number(lam, "lam")
    solution = solve(
        problem, lam, method=method, tol=tol, max_iter=max_iter, x0=x0, callback=callback
    )
    if not solution.converged:
        warnings.warn(solution.message, ConvergenceWarning, stacklevel=2)
    return solution
