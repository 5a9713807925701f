"""Choose λ for an image or a signal from the residuals of a few solves.

The λ that best predicts the data (by generalised cross-validation for the square loss, and on
held-out data for any other) is close to the best when the noise is white, and far too small when
it is correlated. The whitest residual is too smooth, since a good fit always takes up some noise.
So "auto" follows the first, but stays within a factor of the second. If no residual is white, it
also leaves at least as much of the data unexplained as `tikhonov` would, and not far more: the
colour may be unfitted signal, as about bright stars. For counted stars, which look white while
they are still unfitted, the first rule is followed all the way.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, ratio
from invprob.convex.penalties import L1
from invprob.convex.regression import Square
from invprob.core.choice import Choice
from invprob.core.options import require_number
from invprob.core.space import ArraySpace
from invprob.selection.rule import around
from invprob.solvers.choose import choose
from invprob.solvers.convex.method import Start
from invprob.solvers.convex.primal_dual import is_large
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.convex.split import Split
from invprob.solvers.convex.trials import Trial, Trials
from invprob.solvers.problem import Problem

RULES = ("auto", "whiteness", "gcv", "upre", "discrepancy")
_BELOW_WHITEST = 2.0
_COLOURED = 2.6  # a whiteness that no fit to white noise is left with
_TINTED = 2.3  # the same for counts, whose fit never sees the data that judge it
_LITTLE_FREEDOM = 0.05
# A residual of so many times tikhonov's holds signal, and one of so few times hardly any.
_UNFITTED, _FITTED = 4.0, 1.5
_LEVEL = 0.85  # a residual that keeps more than this share has stopped falling
_AS_WHITE, _AS_PREDICTIVE = 1.2, 1.01  # factors within which two λ are as good
_LOCALISED = 9.0  # a kurtosis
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
    trials = Trials(problem, with_risk=rule not in ("whiteness", "discrepancy"))
    if rule == "auto" and not trials.data_are_ordered():
        if not is_square:
            return None
        rule = "gcv" if variance is None else "upre"
    lams, seen, verdicts = _search(trials, rule, variance)
    verdict = verdicts.pop(rule) if rule == "auto" else verdicts[rule]
    names, others = [*verdicts][::-1], {name: other.lam for name, other in verdicts.items()}
    # Bounds that leave the fit little freedom keep the noise down where `tikhonov` could not.
    is_held = problem.bounds is not None and seen.freedom.max() < _LITTLE_FREEDOM
    is_coloured = is_square and is_large(problem) and seen.whiteness.min() > _COLOURED
    is_overruled = verdict.side < 0 or verdict.lam > verdicts[names[0]].lam
    left = np.interp(verdict.lam, lams, seen.residual)
    still_falls = _LEVEL * left > seen.residual[0]
    if rule == "auto" and is_coloured and is_overruled and (still_falls or not is_held):
        least = _quadratic_residual(trials, noise)
        if still_falls and left > _UNFITTED * least:
            verdict = verdict._replace(lam=_descended(trials, _FITTED * least), side=0)
        lams, seen, matched = _search(trials, "discrepancy", least)
        others["tikhonov's residual"] = matched["discrepancy"].lam
        floor = matched["discrepancy"] if seen.residual[0] < least else verdict
        curve = _verdicts(lams, seen, rule, variance, trials)[rule].criterion
        verdict = max(verdict, floor, key=lambda v: v.lam)._replace(criterion=curve)
    implied = np.interp(verdict.lam, lams, ratio(seen.residual, 1 - seen.freedom))
    choice = Choice(
        rule=" and ".join(names) if rule == "auto" else rule,
        lam=verdict.lam,
        lams=lams,
        criterion=verdict.criterion,
        noise=math.sqrt(implied / _mean_weight(problem)) if is_square else None,
        others=others,
        doubt=_doubt(verdict),
        residual_norms=np.sqrt(seen.residual * trials.size),
        penalty_norms=seen.penalty,
    )
    return choice, None if problem.batch_shape else trials.start(verdict.lam)


def _search(
    trials: Trials, rule: str, variance: float | None
) -> tuple[Array, Any, dict[str, _Verdict]]:
    """Try λ further and further out until the rule is content: (λs, their trials, verdicts)."""
    first, is_new = trials.first_lam(), not trials.results
    for lam in (first, first / 2) if is_new else ():
        trials.add(lam)
    while True:
        lams = np.array(sorted(trials.results))
        seen: Any = Trial(*np.transpose([trials.results[lam] for lam in lams]))
        verdicts = _verdicts(lams, seen, rule, variance, trials)
        side = verdicts[rule].side
        end = -1 if side > 0 else 0
        distance = max(lams[end] / first, first / lams[end])
        # A second search only looks for a larger λ.
        if not side or distance >= _REACH or (side < 0 and not is_new):
            return lams, seen, verdicts
        is_far = distance >= 16 or seen.whiteness[end] > _FAR
        trials.add(float(lams[end]) * (16.0 if distance >= 256 else 4.0 if is_far else 2.0) ** side)


def _descended(trials: Trials, enough: float) -> float:
    """The λ at which the residual has fallen to `enough`, or has stopped falling."""
    lam = first = min(trials.results)
    while (residual := trials.results[lam].residual) > enough and lam > first / _REACH:
        trials.add(lam / 4)
        if trials.results[lam / 4].residual > _LEVEL * residual:
            break
        lam /= 4
    return lam


def _verdicts(
    lams: Array, seen: Any, rule: str, variance: float | None, trials: Trials
) -> dict[str, _Verdict]:
    verdicts = {"whiteness": _lowest(lams, seen.whiteness)}
    if rule == "discrepancy":
        curve = np.sqrt(ratio(seen.residual, variance or 0))
        side = int(curve[-1] < 1) - int(curve[0] > 1)
        verdicts[rule] = _Verdict(math.exp(np.interp(1, curve, np.log(lams))), side, curve)
    elif seen.held_out.any():
        verdicts["validation"] = _lowest(lams, seen.held_out)
    elif rule == "gcv" or (rule == "auto" and variance is None):
        verdicts["gcv"] = _lowest(lams, seen.residual / np.maximum(1 - seen.freedom, 1e-3) ** 2)
    elif variance is not None:
        verdicts["upre"] = _lowest(lams, seen.residual + 2 * variance * abs(seen.freedom))
    if rule == "auto":
        white, risk = verdicts.values()
        # A loss that rejects outliers leaves its slopes whitest far above the best λ.
        below = _BELOW_WHITEST ** (1 + ("validation" in verdicts))
        are_counts = "validation" in verdicts and not trials.is_robust
        if are_counts and not _has_stars(seen) and seen.whiteness.min() > _TINTED:
            white, below = _nearly_lowest(lams, seen.whiteness, _AS_WHITE), 1
        verdicts[rule] = _combined(lams, white, below, risk.criterion, trials.size)
        if are_counts and _has_stars(seen):
            predictive = _nearly_lowest(lams, risk.criterion, _AS_PREDICTIVE)
            if predictive.side <= 0 and predictive.lam <= white.lam / below:
                verdicts[rule] = predictive
    return verdicts


def _has_stars(seen: Any) -> bool:
    """Whether the misfit is in a few places, and correlated noise does not show beside it."""
    is_white = seen.whiteness.min() < _TINTED
    return bool((seen.kurtosis.max() if is_white else seen.kurtosis.min()) > _LOCALISED)


def _quadratic_residual(trials: Trials, noise: float | None) -> float:
    """The mean weighted square that `tikhonov` leaves. It models the noise's spectrum."""
    squares = []
    for voter in trials.voters:
        L = None if isinstance(voter.penalty, L1) else voter.cached(Split).G
        prior = voter.least_squares.prior
        problem = Problem(
            voter.A, voter.g, L=L, prior=prior, weights=voter.given_weights, bias=voter.bias
        )
        choice = choose(problem, "auto", noise)
        assert choice.residual_norms is not None
        squares.append(np.interp(choice.lam, choice.lams, choice.residual_norms) ** 2)
    return float(np.mean(squares)) / trials.size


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


def _combined(lams: Array, white: _Verdict, factor: float, curve: Array, size: int) -> _Verdict:
    """The least risk `curve` no more than `factor` below the whitest λ."""
    if white.side > 0 and lams[-1] < _FAR * _lowest(lams, curve).lam:
        return white._replace(criterion=curve)
    floor = 0.0 if white.side else white.lam / factor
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


def _nearly_lowest(lams: Array, curve: Array, factor: float) -> _Verdict:
    """The largest λ tried that is within a factor of the best."""
    k = int(np.flatnonzero(curve <= factor * curve.min())[-1])
    return _Verdict(float(lams[k]), 1 if k == len(lams) - 1 else -1 if k == 0 else 0, curve)
