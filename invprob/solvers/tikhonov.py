"""The public Tikhonov solver."""

import warnings
from typing import Any

from numpy.typing import ArrayLike

from invprob.core.options import require_number
from invprob.core.solution import ConvergenceWarning, Solution
from invprob.core.space import Vector
from invprob.solvers.driver import Callback, solve
from invprob.solvers.problem import Problem


def tikhonov(
    A: Any,
    g: ArrayLike,
    lam: Any = "auto",
    *,
    L: Any = None,
    prior: Vector | None = None,
    weights: ArrayLike | None = None,
    noise: float | None = None,
    bias: bool = False,
    method: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    x0: Vector | None = None,
    callback: Callback | None = None,
) -> Solution:
    """Minimise ½Σ wᵢ|(Af)ᵢ + bias − gᵢ|² + (λ/2)‖L(f − prior)‖².

    >>> import numpy as np
    >>> tikhonov(np.eye(2), [2.0, 4.0], lam=1.0).f
    array([1., 2.])
    """
    lam = require_number(lam, "lam", allow_zero=True)
    problem = Problem(A, g, L=L if lam else None, prior=prior, weights=weights, bias=bias)
    solution = solve(
        problem, lam, method=method, tol=tol, max_iter=max_iter, x0=x0, callback=callback
    )
    if not solution.converged:
        warnings.warn(solution.message, ConvergenceWarning, stacklevel=2)
    return solution
