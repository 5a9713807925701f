"""λ for least squares within bounds, if there are few unknowns.

`tikhonov`'s rule aims at the error of f, and is the better one while the bounds change little.
Where they hold much of f it has the wrong prior, and the predictive risk takes over.
"""

from dataclasses import replace

import numpy as np

from invprob.choosing.choose import choose
from invprob.compute.arrays import dot, safe_divide
from invprob.convex.least_squares import quadratic_twin
from invprob.convex.problem import ConvexProblem
from invprob.core.choice import Choice
from invprob.quadratic.solve import ROUGH_TOL, solve

# The share of the unbounded solution's norm beyond the bounds at which its λ no longer counts.
# From 0.1 to 0.3 the mean loss on first-kind equations is the same.
_FAR_OUTSIDE = 0.15


def towards_unbounded(choice: Choice, members: list[ConvexProblem], noise: float | None) -> Choice:
    """The choice moved, on a log scale, towards the one that is made without the bounds."""
    first = members[0]
    if first.is_large or not (first.loss.is_square and first.quadratic and first.bounds):
        return choice
    choices, shares = zip(*(_unbounded(member, noise) for member in members), strict=True)
    trust = 1 - np.minimum(np.array(shares) / _FAR_OUTSIDE, 1)
    shift = np.mean(trust * np.log([other.lam / choice.lam for other in choices]))
    doubt = choices[0].doubt if trust.mean() > 0.5 else choice.doubt
    others = choice.others | {"without bounds": choices[0].lam}
    return replace(choice, lam=choice.lam * float(np.exp(shift)), doubt=doubt, others=others)


def _unbounded(problem: ConvexProblem, noise: float | None) -> tuple[Choice, float]:
    assert problem.bounds
    choice = choose(twin := quadratic_twin(problem), "auto", noise)
    f = solve(twin, choice.lam, tol=ROUGH_TOL).f
    outside = f - problem.bounds.clip(f)
    return choice, float(safe_divide(dot(outside, outside), dot(f, f))) ** 0.5
