"""The default rule."""

import numpy as np

from invprob.compute.arrays import Array, ratio
from invprob.selection.classical import GCV, UPRE, Discrepancy, LeaveOneOut, RobustGCV, Whiteness
from invprob.selection.rule import Rule, Verdict, deepest_valley, minimum, valleys
from invprob.selection.separation import separate
from invprob.selection.sweep import Sweep

# With fewer degrees of freedom, a valley may be one component that the truth happens to lack.
_MANY = 50
# Noise that seems to vanish at high frequencies is believed only to this power of its fall.
_BELIEF = 0.7


class Auto(Rule):
    """Minimise the expected error of f, within limits that robust GCV and whiteness set.

    The error is that of a model of the data's spectrum: a power law for the signal, plus noise
    that is white unless the residual shows otherwise, and no less than `noise` if that is given.
    """

    name = "expected_error"

    def decide(self, sweep: Sweep) -> Verdict:
        model, lams = sweep.model, sweep.lams
        others = {rule.name: rule.decide(sweep).lam for rule in _consulted(sweep)}
        robust = _first_valley(sweep, RobustGCV())
        others[RobustGCV.name] = robust.lam
        if sweep.variance is None and _is_flat(sweep):
            doubt = "the operator treats all components alike, so signal and noise look the same"
            return Verdict(float(lams[0]), robust.criterion, doubt, others)
        at = int(np.searchsorted(lams, robust.lam))
        colour, guesses, low, high = _colour(sweep, at), [at], 0.0, np.inf
        if not robust.doubt:
            # Robust GCV is hard to beat with few components kept, and oversmooths with many.
            low = robust.lam / float(np.clip(sweep.dof[at] / 5, 1, 30))
            high = 3 * robust.lam
        correlated = False
        if model.frequency is None and colour > 1:
            # Correlated data tell as much as so many times fewer independent ones.
            low = high = _first_valley(sweep, RobustGCV(1 / (1 + 9 * colour))).lam
        elif model.frequency is not None and sweep.dof[at] >= _MANY:
            others[Whiteness.name] = whitest = deepest_valley(lams, sweep.whiteness).lam
            # A residual of few components looks white whatever the noise.
            is_telling = not robust.doubt and sweep.residual_dof[at] > 0.3 * sweep.size
            correlated = not is_telling or colour > 1 or sweep.whiteness.min() > 1.3
            if correlated:
                guesses = [int(np.argmax(sweep.dof < share * sweep.size)) for share in (0.02, 0.2)]
                low = min(robust.lam, whitest) / (1 if colour > 1 else 10)
                high = max(high, 3 * whitest) if is_telling and colour < 2 else np.inf

        signal, noise = separate(sweep, guesses, correlated)
        ideal = signal / (signal + noise.max() * (noise / noise.max()) ** _BELIEF)
        verdict = minimum(lams, np.sqrt(sweep.distance(sweep.kept - ideal)))
        others[self.name] = verdict.lam
        lam = max(min(verdict.lam, np.inf if sweep.variance else high), low)
        if model.skewness > 3:
            lam = _for_compact_sources(sweep, lam, signal)
        doubt = verdict.doubt if lam == verdict.lam else ""
        if not doubt and sweep.variance is None and np.interp(lam, lams, sweep.residual_dof) < 1:
            doubt = "no part of the data is clearly noise"
        variance = float(np.average(noise, weights=model.count))
        return Verdict(lam, verdict.criterion, doubt, others, variance)


class Prediction(Rule):
    """For samples: leave-one-out where it is at hand, and else GCV."""

    def decide(self, sweep: Sweep) -> Verdict:
        rule = LeaveOneOut() if sweep.model.leave_one_out and sweep.is_tikhonov else GCV()
        self.name = UPRE.name if sweep.variance else rule.name
        verdicts = {r.name: r.decide(sweep) for r in (*_consulted(sweep), RobustGCV(), rule)}
        others = {name: verdict.lam for name, verdict in verdicts.items()}
        return verdicts[self.name]._replace(others=others)


def _consulted(sweep: Sweep) -> list[Rule]:
    return [GCV()] if sweep.variance is None else [GCV(), UPRE(), Discrepancy()]


def _first_valley(sweep: Sweep, rule: RobustGCV) -> Verdict:
    """The first broad valley from above, beyond which correlated noise may give a deeper one."""
    curve = rule.criterion(sweep)
    found = valleys(curve)
    broad = found[sweep.dof[found] >= _MANY]
    return minimum(sweep.lams, curve, int(broad.max(initial=np.argmin(curve))))


def _is_flat(sweep: Sweep) -> bool:
    values = sweep.model.values[sweep.model.count > 0.01]
    return bool(values.min() > values.max() / 2)


def _filtered_noise(sweep: Sweep, shares: Array) -> Array:
    """The `peakedness` of white noise under these filters, or more if the nodes are not waves."""
    count = sweep.model.count
    return ratio(count.sum() * ((shares**2) ** 2 @ count), (shares**2 @ count) ** 2)


def _colour(sweep: Sweep, at: int) -> float:
    """How much more peaked the noise's spectrum is than a white one; 1 unless that is clear."""
    # Cubing shuts out the signal that the residual itself still holds.
    shares = sweep.rejected[at : at + 1] ** 3
    colour = float(ratio(sweep.peakedness(shares), _filtered_noise(sweep, shares))[0])
    return colour if colour > 1.1 + 6 / np.sqrt(1 + sweep.residual_dof[at]) else 1.0


def _for_compact_sources(sweep: Sweep, lam: float, signal: Array) -> float:
    """The least error over an empty sky would smooth its few sources away. So λ is lowered, the
    more the emptier the sky, until their peaks can be expected to rise by a third."""
    model = sweep.model
    amplitudes = model.count * np.sqrt(signal)
    restored = sweep.kept @ ratio(amplitudes, np.sqrt(model.gain / model.gain.max()))
    enough = float(np.interp(-4 / 3, -restored / amplitudes.sum(), sweep.lams))
    return min(lam, max(enough, lam / (model.skewness / 3) ** 4))
