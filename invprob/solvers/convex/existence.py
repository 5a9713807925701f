"""Refuse data whose loss falls for ever along something that the penalty leaves free."""

import numpy as np

from invprob.compute.arrays import Array, flatten, ratio
from invprob.compute.device import to_host
from invprob.core.space import ArraySpace
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.convex.split import Split

_FAR = 30.0  # a value at which a loss that ever reaches its least has done so


def require_best_f(problem: ConvexProblem) -> None:
    """As when a straight line separates the labels, under a penalty on second differences."""
    if problem.bounds or problem.loss.couples_classes or not isinstance(problem.domain, ArraySpace):
        return
    lowest, highest = problem.slope_limits
    wanted = np.broadcast_to(1.0 * (highest == 0) - (lowest == 0), problem.y.shape)
    far = problem.loss.derivatives(_FAR * wanted, problem.y) if wanted.all() else None
    if far is None or not far[0].all() or not len(images := problem.cached(Split).null_images):
        return
    counts = np.broadcast_to(to_host(problem.weights), wanted.shape).ravel() > 0
    columns = flatten(to_host(images), wanted.ndim)
    columns = np.vstack([columns, np.ones((int(problem.bias), wanted.size))])
    if _has_positive_combination((columns * to_host(wanted).ravel())[:, counts]):
        raise ValueError(
            f"An f that costs no penalty gives every datum the sign that {problem.loss} wants, so "
            "the loss falls for ever as it grows, and there is no best f. Give bounds, or a "
            "penalty that leaves nothing free, such as Quadratic()."
        )


def _has_positive_combination(rows: Array) -> bool:
    if len(rows) == 1:
        return bool(np.all(rows > 0) or np.all(rows < 0))
    from scipy.optimize import nnls

    # It has one unless 0 is a convex combination of the columns.
    rows = rows * ratio(1, abs(rows).max(axis=1, keepdims=True))
    return bool(
        nnls(np.vstack([rows, np.ones(rows.shape[1])]), np.eye(len(rows) + 1)[-1])[1] > 1e-9
    )
