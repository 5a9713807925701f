"""Choose λ for an image or a signal from the residuals of a few solves.

Generalised cross-validation is close to the best when the noise is white, and far too small when
it is correlated. The whitest residual is safe in both cases but too smooth, since a good fit
always takes up some noise. So "auto" follows the first, but stays within a factor of the second.
"""

import math
from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array, ratio
from invprob.convex.regression import Square
from invprob.core.choice import Choice
from invprob.core.options import require_number
from invprob.core.space import ArraySpace
from invprob.selection.rule import around
from invprob.solvers.convex.method import Start
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.convex.trials import Trials

RULES = ("auto", "whiteness", "gcv", "upre", "discrepancy")
_BELOW_WHITEST = 2.0
_REACH = 2.0**20
_FAR = 30.0  # a whiteness that shows λ to be far from the best


class _Verdict(NamedTuple):
    lam: float
    side: int
    """+1 or −1 if λ is at the top or the bottom of those tried, and the rule wants more."""
    criterion: Array


def choose_by_residuals(
    problem: ConvexProblem, rule: str, noise: float | None
) -> tuple[Choice, Start | None] | None:
    """The choice, with a start for the final solve. None if "auto" has nothing to go by."""
    if not isinstance(problem.domain, ArraySpace) or problem.loss.classifies:
        if rule == "auto":
            return None
        raise ValueError(
            f'lam="{rule}" needs measured values and an array as the unknown. Use "validation".'
        )
    variance = _variance(problem, rule, noise)
    is_square = isinstance(problem.loss, Square)
    trials = Trials(problem, with_freedom=is_square and rule in ("auto", "gcv", "upre"))
    if rule == "auto" and not trials.data_are_ordered():
        if not is_square:
            return None
        rule = "gcv" if variance is None else "upre"
    first = trials.first_lam()
    trials.add(first)
    trials.add(first / 2)
    while True:
        lams = np.array(sorted(trials.results))
        white, residual, freedom, penalty = np.transpose([trials.results[lam] for lam in lams])
        verdicts = {"whiteness": _lowest(lams, white)}
        if is_square and rule != "whiteness":
            verdicts |= _of_squares(lams, residual, freedom, variance, rule)
        verdict = _combined(lams, verdicts, trials.size) if rule == "auto" else verdicts[rule]
        end = -1 if verdict.side > 0 else 0
        distance = max(lams[end] / first, first / lams[end])
        if not verdict.side or distance >= _REACH:
            break
        stride = 16.0 if distance >= 256 else 4.0 if distance >= 16 or white[end] > _FAR else 2.0
        trials.add(float(lams[end]) * stride**verdict.side)
    weight = _mean_weight(problem)
    implied = float(np.interp(verdict.lam, lams, ratio(residual, 1 - freedom))) / weight
    choice = Choice(
        rule=" and ".join(reversed(verdicts)) if rule == "auto" else rule,
        lam=verdict.lam,
        lams=lams,
        criterion=verdict.criterion,
        noise=math.sqrt(implied) if is_square else None,
        others={name: other.lam for name, other in verdicts.items()},
        doubt=_doubt(verdict),
        residual_norms=np.sqrt(residual * trials.size),
        penalty_norms=penalty,
    )
    return choice, None if problem.batch_shape else trials.start(verdict.lam)


def _doubt(verdict: _Verdict) -> str:
    if not verdict.side:
        return ""
    wish = "more smoothing, as if the data were noise alone"
    if verdict.side < 0:
        wish = "less smoothing, as if the data had no noise, or more than was given"
    return (
        f"The data do not decide λ: the rule asks for ever {wish}. λ = {verdict.lam:.3g} was "
        "used. Look at sol.choice, and pass lam if you can."
    )


def _variance(problem: ConvexProblem, rule: str, noise: float | None) -> float | None:
    """That of a weighted residual, if it is known."""
    if not isinstance(problem.loss, Square) and (noise is not None or rule not in RULES[:2]):
        given = f'lam="{rule}"' if noise is None else "noise"
        raise ValueError(
            f"{given} describes Gaussian noise and needs the loss Square(), not {problem.loss}. "
            'Use lam="auto" without noise.'
        )
    if noise is None and rule in ("upre", "discrepancy"):
        raise ValueError(f'lam="{rule}" needs noise, the standard deviation of one datum.')
    return None if noise is None else require_number(noise, "noise") ** 2 * _mean_weight(problem)


def _mean_weight(problem: ConvexProblem) -> float:
    return float(np.mean(problem.weights, where=problem.weights > 0))


def _of_squares(
    lams: Array, residual: Array, freedom: Array, variance: float | None, rule: str
) -> dict[str, _Verdict]:
    if variance is None or rule == "gcv":
        return {"gcv": _lowest(lams, residual / np.maximum(1 - freedom, 1e-3) ** 2)}
    if rule != "discrepancy":
        return {"upre": _lowest(lams, residual + 2 * variance * np.maximum(freedom, 0))}
    curve = np.sqrt(residual / variance)
    side = int(curve[-1] < 1) - int(curve[0] > 1)
    return {rule: _Verdict(math.exp(np.interp(1, curve, np.log(lams))), side, curve)}


def _combined(lams: Array, verdicts: dict[str, _Verdict], size: int) -> _Verdict:
    white, *others = verdicts.values()
    floor = 0.0 if white.side else white.lam / _BELOW_WHITEST
    if white.side > 0 or not others:
        return white if white.side else white._replace(lam=floor)
    curve = others[0].criterion
    below = max(int(np.searchsorted(lams, floor, "right")) - 1, 0)
    lam, side, _ = _lowest(lams[below:], curve[below:])
    # A residual that is far from white holds few independent numbers, so its size is uncertain.
    # Bounds can also level it off as λ falls. Then the largest λ that is as good is taken.
    margin = min(math.sqrt(max(white.criterion.min() - 4, 0) / size), 0.1)
    least = below + int(np.argmin(curve[below:]))
    rise = np.maximum.accumulate(curve[least:] / (curve[least] or 1) - 1)
    if margin and rise[-1] > 2 * margin and (side == 0 or rise[1] < margin / 2):
        lam, side = max(lam, math.exp(np.interp(margin, rise, np.log(lams[least:])))), 0
    return _Verdict(lam, side, curve) if lam > floor else _Verdict(floor, 0, curve)


def _lowest(lams: Array, curve: Array) -> _Verdict:
    """The minimum between the points. A plateau, where f no longer depends on λ, is left."""
    k = int(np.argmax(curve <= curve.min() * (1 + 1e-5)))
    if k in (0, len(lams) - 1):
        return _Verdict(float(lams[k]), 1 if k else -1, curve)
    # A residual can grow by orders of magnitude over one step, which no parabola follows.
    x, y = around(lams[k - 1 : k + 2], -ratio(1, curve[k - 1 : k + 2]), 1)
    return _Verdict(float(x[np.argmin(y)]), 0, curve)
