"""How small a duality gap a Nyström fit needs by default.

The objective is mostly noise when the signal is weak, so a gap that is a small share of it can
still be a large share of all that the model explains.
"""

from collections.abc import Callable

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import to_host
from invprob.core.solution import Solution
from invprob.estimators.rows import Rows
from invprob.estimators.settings import NYSTROM_TOL
from invprob.functions.losses import Loss
from invprob.rkhs.centers import draw
from invprob.rkhs.nystrom import Nystrom

_SHARE = 1e-3  # of the signal: predictions are then within 3% of their spread of the minimiser's
_FIRST_SQUARE_TOL = 2e-3  # enough if R² > 2/3, and one more step of CG costs less than a restart
_FINEST, _FINEST_WITH_KINKS = 1e-7, 1e-4
_ROWS = 500


def solve_to_signal(
    solve: Callable[[Solution | None, float], Solution],
    A: Nystrom,
    loss: Loss,
    X: Array,
    rows: Rows,
) -> Solution:
    """Call `solve(start, tol)` until the gap is a small share of the signal.

    The signal is half the variance of the fitted values times the loss's curvature, over some of
    these rows of X.
    """
    some, weights = draw(rows.weights, _ROWS, np.random.default_rng(0))
    points, y, weights = X[rows.index[some]], rows.targets[..., some], weights / weights.sum()
    finest = _FINEST if loss.derivatives(np.ones_like(y), y) else _FINEST_WITH_KINKS
    solution, tol = None, _FIRST_SQUARE_TOL if loss.is_square else NYSTROM_TOL
    while True:
        solution = solve(solution, tol)
        u = to_host(A.function(solution.f).evaluate(points))
        u = u + np.asarray(to_host(solution.bias))[..., None]
        mean = np.broadcast_to((u @ weights)[..., None], u.shape)
        bend = loss.value(mean, y) + loss.value(2 * u - mean, y) - 2 * loss.value(u, y)
        allowed, objective = _SHARE * float(np.sum(bend @ weights)) / 2, abs(solution.objective)
        is_enough = not (solution.gap or 0) > max(allowed, finest * objective)
        if is_enough or tol <= finest or not (solution.converged and objective):
            return solution
        tol = max(min(allowed / objective, tol) / 2, finest)
