"""Learning: the levels of an i.i.d. sample with high probability, and the bounds that follow."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import squared_modulus
from invprob.core.options import require_number
from invprob.core.solution import Solution
from invprob.theory import bounds
from invprob.theory.bounds import Candidate, ErrorBound
from invprob.theory.equation import Equation
from invprob.theory.exact import ExactProblem
from invprob.theory.knowledge import failure_of
from invprob.theory.levels import Epsilons
from invprob.theory.leverage import leverage_at
from invprob.theory.reference import Reference, SourceCondition, from_signal

_CHECKED_ROWS = 32
_FIXED = "λ and the kernel were fixed before the sample was seen."
_ANY = "The kernel was fixed before the sample was seen; λ may depend on it."
_LOOSE = "This is a worst case, often tens to hundreds of times the true error."


@dataclass(frozen=True)
class RandomSample:
    """n i.i.d. pairs (X, Y) with k(X, X) ≤ kappa² and |Y| ≤ target_bound, both surely.

    Each method's result holds with probability `confidence`. The two constants are prior
    knowledge: the largest |yᵢ| seen is not one, and Gaussian noise has none. To pick λ or a kernel
    among k candidates where a bound wants it fixed, use the confidence 1 − (1 − confidence)/k.

    These bounds are valid but loose: a few times the true level, and tens to hundreds of times
    the true error. They show rates and give guarantees. To compare models, use held-out data.

    Below, M is `target_bound`, η = 1 − confidence and ℓ = ln(1/η). A bound that needs two levels
    takes each at η/2.

    >>> sample = RandomSample(n=10_000, kappa=1.0, target_bound=1.0)
    >>> round(sample.delta1(), 4), round(sample.delta2(), 4)
    (0.0222, 0.0345)
    """

    n: int
    kappa: float
    target_bound: float
    confidence: float = 0.95

    def __post_init__(self) -> None:
        for name in "n", "kappa", "target_bound":
            require_number(getattr(self, name), name)
        failure_of(self.confidence)

    @property
    def _surprise(self) -> float:
        return -math.log1p(-self.confidence)

    def delta1(self) -> float:
        """κ²(1 + √(ℓ/2))/√n, which bounds ‖Sₙ*Sₙ − S*S‖ by McDiarmid's inequality."""
        return self.kappa**2 * (1 + math.sqrt(self._surprise / 2)) / math.sqrt(self.n)

    def delta2(self) -> float:
        """κM(1 + √(2ℓ))/√n, which bounds ‖Sₙ*y − S*Y‖ by McDiarmid's inequality."""
        size = self.kappa * self.target_bound
        return size * (1 + math.sqrt(2 * self._surprise)) / math.sqrt(self.n)

    def epsilon1(self, max_leverage: float, effective_dimension: float | None = None) -> float:
        """A bound on ε1 at one λ, from bounds on d∞(λ) and N(λ), by Bernstein's inequality.

        It is t/3 + √(t²/9 + 2t), with t = d∞·ln(8(N + 1)/η)/n.
        """
        d, N = _dimensions(max_leverage, effective_dimension)
        t = d * (math.log(8 * (N + 1)) + self._surprise) / self.n
        return t / 3 + math.sqrt(t**2 / 9 + 2 * t)

    def epsilon2(self, max_leverage: float, effective_dimension: float | None = None) -> float:
        """A bound on ε2 at one λ, from bounds on d∞(λ) and N(λ), by Bousquet's inequality.

        It is M·(√(N/n) + √(2ℓ(1 + 4√(d∞N/n))/n) + 2ℓ√d∞/(3n)).
        """
        (d, N), share = _dimensions(max_leverage, effective_dimension), self._surprise / self.n
        deviation = math.sqrt(2 * share * (1 + 4 * math.sqrt(d * N / self.n)))
        return self.target_bound * (
            math.sqrt(N / self.n) + deviation + 2 * share * math.sqrt(d) / 3
        )

    def learning_bound(
        self,
        lam: float,
        known: ExactProblem | SourceCondition | None = None,
        *,
        max_leverage: float | None = None,
        effective_dimension: float | None = None,
    ) -> ErrorBound:
        """A bound on the L² error of kernel ridge regression, before any data are seen.

        S(λ) comes from what is `known`. By default the bound rests on δ1 and δ2, and holds for all
        λ at once. Given the population's d∞(λ), and perhaps N(λ), it rests on ε1 and ε2: it is
        then far smaller, but holds for one λ.
        """
        lam, f = require_number(lam, "lam"), Candidate()
        reference, half = self._reference(lam, known), self._half
        if max_leverage is None and effective_dimension is None:
            levels = half.delta1(), half.delta2()
            return self._label(
                bounds.from_deltas("a priori", "data", lam, *levels, reference, f), _ANY
            )
        d = self.kappa**2 / lam if max_leverage is None else max_leverage
        epsilons = Epsilons(
            half.epsilon1(d, effective_dimension), half.epsilon2(d, effective_dimension)
        )
        bound = bounds.from_epsilons("refined", "data", lam, epsilons, reference, f)
        return self._label(bound, _FIXED, f"The population's d∞(λ) is at most {d:.3g}.")

    def data_bound(
        self,
        Sn: Any,
        y: ArrayLike,
        sol: Solution,
        known: ExactProblem | SourceCondition | None = None,
        *,
        support: Any = None,
    ) -> ErrorBound:
        """A bound on the L² error of a fit, whose `perturbation` needs nothing but the data.

        By default it rests on δ1 and δ2, and survives any choice of λ. `support` is a `Sampling`
        of points among which X surely lies: the sample's leverage there bounds d∞(λ), and the
        bound rests on ε1 and ε2, for a λ fixed in advance. No sample bounds S(λ): unless more is
        `known`, it is only said to be below `target_bound`.
        """
        equation, half = self._checked(Equation(Sn, y)), self._half
        (f, _), lam = bounds.measure(equation, sol), sol.lam
        name = "a posteriori" if support is None else "refined a posteriori"
        if lam <= equation.smallest_lam:
            reason = f"It needs λ > {equation.smallest_lam:.3g}, clear of the rounding in Sₙ*Sₙ."
            return bounds.infinite(name, "data", lam, Reference(), reason)
        reference = self._reference(lam, known)
        if support is None:
            bound = bounds.from_deltas(
                name, "data", lam, half.delta1(), half.delta2(), reference, f
            )
            return self._label(bound, _ANY)
        if sol.choice is not None:
            reason = "It needs λ fixed in advance, but the data chose it. Leave out `support`."
            return bounds.infinite(name, "data", lam, reference, reason)
        # The population's leverage is at most (1 + ε1) times the sample's, and ε1 falls with it.
        seen, d = float(leverage_at(Sn, lam, support).max()), self.kappa**2 / lam
        while (smaller := (1 + half.epsilon1(d)) * seen) < d * (1 - 1e-9):
            d = smaller
        epsilons = Epsilons(half.epsilon1(d), half.epsilon2(d))
        bound = bounds.from_epsilons(name, "data", lam, epsilons, reference, f)
        return self._label(bound, _FIXED, "X surely lies among the points of `support`.")

    @property
    def _half(self) -> "RandomSample":
        """The sample at the confidence that each of two bounds needs, to hold together."""
        return replace(self, confidence=(1 + self.confidence) / 2)

    def _reference(self, lam: float, known: ExactProblem | SourceCondition | None) -> Reference:
        signal = from_signal(lam, self.target_bound)
        if isinstance(known, SourceCondition):
            return signal.sharpened(known.reference(lam, self.kappa**2))
        if not isinstance(known, ExactProblem | None):
            raise TypeError(f"known is {known!r}. Pass an ExactProblem or a SourceCondition.")
        return signal if known is None else signal.sharpened(known.reference(lam))

    def _label(self, bound: ErrorBound, *assumptions: str) -> ErrorBound:
        draw = (
            f"The {self.n} pairs are i.i.d., with k(X, X) ≤ {self.kappa**2:.3g} and "
            f"|Y| ≤ {self.target_bound:.3g} surely. The bound has probability {self.confidence}."
        )
        stated = (draw, *assumptions, *bound.assumptions, _LOOSE)
        return replace(bound, assumptions=stated, confidence=self.confidence)

    def _checked(self, equation: Equation) -> Equation:
        """The equation, unless it contradicts what is stated."""
        weights, space = equation.normal.weights, equation.codomain
        if space.shape != (self.n,) or not np.allclose(weights * self.n, 1, rtol=1e-12, atol=0):
            raise ValueError(
                f"Sn has {space.size} rows of mean weight {weights.mean():.3g}, but the bound is "
                f"for {self.n} rows, each of weight 1/n. Pass an unweighted Sampling of n points."
            )
        slack = (1 + 1e-6) / self.n
        if (
            squared_modulus(equation.g).reshape(-1, self.n).sum(axis=0).max()
            > slack * self.target_bound**2
        ):
            raise ValueError(f"Some |y| exceeds target_bound = {self.target_bound:.3g}. Raise it.")
        rows = equation.A.apply_transpose(np.eye(min(_CHECKED_ROWS, self.n), self.n))
        if equation.domain.dot(rows, rows).max() > slack * self.kappa**2:
            raise ValueError(f"Some k(x, x) exceeds kappa² = {self.kappa**2:.3g}. Raise kappa.")
        return equation


def _dimensions(max_leverage: float, effective_dimension: float | None) -> tuple[float, float]:
    d = require_number(max_leverage, "max_leverage", allow_zero=True)
    N = d if effective_dimension is None else effective_dimension
    return d, require_number(N, "effective_dimension", allow_zero=True)
