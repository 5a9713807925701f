"""Try λ further and further out, until a rule's choice lies among those tried."""

import math

import numpy as np

from invprob.choosing.convex.sweep import TrialSweep
from invprob.choosing.convex.trials import Path
from invprob.choosing.rule import Rule, Verdict
from invprob.core.algebra import is_trusted
from invprob.core.choice import Choice
from invprob.core.limits import PICTURE
from invprob.core.progress import Progress

_REACH = 2.0**24  # from the first λ, either way
_LEVEL = 1e-4  # a criterion that changes by a smaller share has stopped changing
_STEEP = 0.3  # and one that changes by more over the last step is far from its least
_WIDEST_GAP = 5  # between the two λ tried about the choice
# With few data, each entry that joins the fit leaves a dent in the criterion. The walk comes from
# above, so it goes on to this many times below a minimum before it believes it.
_FEW_DATA, _BEYOND = 300, 8
# A picture is final once it fits this share of the data's spread, and a trial has moved it by less
# than this share of its own. Without noise, every rule would go on to ever slower solves.
_FITTED, _UNSEEN = 3e-3, 0.05


def walk(paths: list[Path], rule: Rule, noise: float | None) -> Choice:
    problem = paths[0].problem
    unit_weight, first = (
        problem.normal.unit_weight,
        float(np.median([p.first_lam() for p in paths])),
    )
    tried = [first, first / 2]
    with Progress("choosing lam", 1.0) as progress:
        while True:
            sweep = TrialSweep(paths, tried, None if noise is None else noise**2 * unit_weight)
            verdict, further = _next(sweep, rule.decide(sweep), sorted(tried), first)
            if further is None:
                break
            if further < min(tried) and _is_noise_free(sweep, sorted(tried)):
                verdict = verdict._replace(doubt="")
                break
            progress.update(len(tried), _REACH / max(further / first, first / further))
            tried = [*tried, further]
    is_square = problem.loss.is_square
    return Choice(
        rule=rule.name,
        lam=verdict.lam,
        lams=sweep.lams,
        criterion=verdict.criterion,
        noise=math.sqrt(sweep.implied_variance(verdict.lam) / unit_weight) if is_square else None,
        correlation=verdict.correlation,
        others=verdict.others or {rule.name: verdict.lam},
        doubt=verdict.doubt,
        residual_norms=np.sqrt(sweep.residual) if is_square else None,
        penalty_norms=sweep.penalty if is_square else None,
    )


def _is_noise_free(sweep: TrialSweep, lams: list[float]) -> bool:
    def is_final(path: Path) -> bool:
        f, before = map(path.solution, lams[:2])
        misfit = path.residual(lams[0]) / path.size
        is_fitted = misfit < _FITTED**2 * path.problem.normal.unit_weight * path.problem.y.var()
        return bool(is_fitted and (f - before).std() < _UNSEEN * f.std())

    problem = sweep.paths[0].problem
    is_costly = problem.domain.size > PICTURE and not is_trusted(problem.A)
    is_open = problem.loss.is_square and sweep.variance is None
    return is_costly and is_open and all(map(is_final, sweep.paths))


def _next(
    sweep: TrialSweep, verdict: Verdict, lams: list[float], first: float
) -> tuple[Verdict, float | None]:
    """The verdict as it stands, and the λ to try next if it is not settled."""
    curve = np.interp(lams, sweep.lams, np.nan_to_num(verdict.criterion, posinf=1e300))

    def variation(values: np.ndarray) -> float:
        return float(np.ptp(values) / (abs(values).max() or 1))

    # Above some λ, f may no longer depend on it. A walk that starts there goes down.
    is_flat = variation(curve) < _LEVEL
    if is_flat or verdict.lam <= math.sqrt(lams[0]) * math.sqrt(lams[1]):
        side, end, change = -1, lams[0], variation(curve[:2])
    elif verdict.lam >= math.sqrt(lams[-1]) * math.sqrt(lams[-2]):
        side, end, change = 1, lams[-1], variation(curve[-2:])
    elif sweep.size <= _FEW_DATA and lams[0] > max(verdict.lam / _BEYOND, first / _REACH):
        return verdict, lams[0] / 4
    else:
        below, above = lams[np.searchsorted(lams, verdict.lam) - 1 :][:2]
        return verdict, below * math.sqrt(above / below) if above > _WIDEST_GAP * below else None
    if change < _LEVEL and not is_flat and side < 0 and sweep.variance is None:
        # Bounds hold the solution where the penalty no longer does, so all smaller λ are alike.
        return verdict._replace(doubt=""), None
    distance = max(end / first, first / end)
    if distance >= _REACH:
        return verdict, None
    step = 16 if distance >= 256 else 4 if distance >= 16 or change > _STEEP else 2
    return verdict, end * float(step) ** side
