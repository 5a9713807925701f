"""The one loop that refines a model until a rule's choice on it is settled."""

import numpy as np

from invprob.choosing import classical
from invprob.choosing.auto import Auto, Prediction
from invprob.choosing.model import Refinement
from invprob.choosing.rule import Rule, Verdict
from invprob.choosing.sweep import Setting, Sweep, tikhonov_filter
from invprob.compute.arrays import safe_divide
from invprob.core.choice import Choice
from invprob.core.options import require_option

# A rule that reports so many times the variance given has not been able to believe it.
_CONTRADICTED = 2

NAMED: dict[str, type[Rule]] = {"auto": Auto} | {
    rule.name: rule
    for rule in (
        classical.Discrepancy,
        classical.GCV,
        classical.RobustGCV,
        classical.UPRE,
        classical.LCurve,
        classical.QuasiOptimality,
        classical.Evidence,
        classical.Whiteness,
        classical.LeaveOneOut,
        classical.KFold,
    )
}


def as_rule(rule: str | Rule, name: str, for_prediction: bool) -> Rule:
    """The rule that the argument called `name` stands for."""
    if isinstance(rule, Rule):
        return rule
    require_option(rule, NAMED, name)
    return Prediction() if rule == "auto" and for_prediction else NAMED[rule]()


def search(refinement: Refinement, rule: Rule, setting: Setting) -> Choice:
    model = next(refinement)
    while True:
        has_signal = np.any(model.power[model.values > 0])
        sweep = Sweep(model, setting if has_signal else setting._replace(family=tikhonov_filter))
        if has_signal:
            verdict = rule.decide(sweep)
            if not sweep.is_tikhonov:
                nearest = np.argmin(abs(np.log(sweep.lams / verdict.lam)))
                verdict = verdict._replace(lam=float(sweep.lams[nearest]))
        else:
            # Every λ gives the same solution.
            verdict = Verdict(float(np.median(sweep.lams)), np.zeros_like(sweep.lams))
        try:
            model = refinement.send(verdict.lam)
        except StopIteration as end:
            verdict = verdict._replace(doubt=end.value or verdict.doubt)
            return _record(sweep, rule, verdict, setting.unit_weight)


def _record(sweep: Sweep, rule: Rule, verdict: Verdict, unit_weight: float) -> Choice:
    model, variance = sweep.model, verdict.variance
    if variance is None:
        variance = float(
            np.interp(verdict.lam, sweep.lams, safe_divide(sweep.residual, sweep.residual_dof))
        )
    elif sweep.variance and variance > _CONTRADICTED * sweep.variance:
        ratio = np.sqrt(variance / sweep.variance)
        doubt = f"the data hold {ratio:.2g} times the noise given, so that level was used instead"
        verdict = verdict._replace(doubt=doubt)
    seen = np.flatnonzero((model.values > 0) & (model.count > 0))
    seen = seen[np.argsort(-model.values[seen])]
    return Choice(
        rule=rule.name,
        lam=verdict.lam,
        lams=sweep.lams,
        criterion=verdict.criterion,
        noise=float(np.sqrt(variance / unit_weight)),
        correlation=verdict.correlation,
        lam_range=verdict.lam_range,
        others=verdict.others or {rule.name: verdict.lam},
        doubt=verdict.doubt,
        residual_norms=np.sqrt(sweep.residual),
        penalty_norms=np.sqrt(sweep.penalty),
        dof=sweep.dof - model.free,
        picard=(np.sqrt(model.values[seen]), np.sqrt(model.power[seen] / model.count[seen]))
        if model.is_exact
        else None,
    )
