"""A problem that stands in for another, and what its solutions are worth."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.core.adapters import asoperator
from invprob.core.choice import Choice, ChoiceWarning
from invprob.core.options import require_number, require_option
from invprob.core.solution import Solution
from invprob.operators.parametrized import Parametrized
from invprob.solvers.tikhonov import tikhonov
from invprob.theory import bounds, rules
from invprob.theory.bounds import Candidate, ErrorBound
from invprob.theory.equation import Equation
from invprob.theory.exact import ExactProblem
from invprob.theory.family import Family
from invprob.theory.knowledge import Knowledge
from invprob.theory.levels import Epsilons
from invprob.theory.reference import Reference, SourceCondition

_BOUNDS = (*bounds.FROM_DELTAS, *bounds.FROM_EPSILONS, "residual")
_RULES = ("auto", "a priori", "discrepancy", "normal discrepancy")


class Approximation:
    """(A_δ, g_δ) in place of an exact problem Af = g, which may have another data space.

    Its levels are δ1 ≥ ‖A_δ*A_δ − A*A‖ and δ2 ≥ ‖A_δ*g_δ − A*g‖. Say what you know of them:

    - `delta1` and `delta2` themselves, and perhaps `epsilons`, a function λ ↦ (ε1, ε2);
    - `exact=(A, g)`, against which they are measured;
    - `operator_error` ≥ ‖A_δ − A‖ (0 by default), with `data_error` ≥ ‖g_δ − Pg‖ or with the
      standard deviation `noise` of white Gaussian noise, which is bounded at this `confidence`;
    - a `Parametrized` that holds the exact operator as `A_delta`, with `data_error` or `noise`.
      A_δ is then in the middle of the ranges, and the levels are the largest over them.

    A total error also needs `exact`, a `source` condition or the data's error. Norms carry the
    spaces' weights, times `weights` for g_δ. A batch is one problem, with norms over all of it.

    An `operator_error` a and a `data_error` d give δ1 = a(2‖A_δ‖ + a), δ2 = ‖A_δ‖d + a(‖g_δ‖ + d),
    ε1 = 2a/√λ + a²/λ and ε2 = d + a‖g_δ‖/√λ. `noise` assumes that g is in the range of A. A family
    is measured at 9 values of one parameter, 5 each of two, or 3 each of more, with a margin from
    the second differences.

    >>> approx = Approximation([[1.1]], [2.0], exact=([[1.0]], [2.1]))
    >>> round(approx.delta1, 6), round(approx.delta2, 6)
    (0.21, 0.1)
    >>> sol = approx.solve(lam=1.0)
    >>> round(approx.exact.error(sol.f), 3), round(approx.error_bound(sol).total, 3)
    (1.105, 1.205)
    """

    def __init__(
        self,
        A_delta: Any,
        g_delta: ArrayLike,
        *,
        delta1: float | None = None,
        delta2: float | None = None,
        epsilons: Callable[[float], tuple[float, float]] | None = None,
        exact: ExactProblem | tuple[Any, ArrayLike] | None = None,
        operator_error: float | None = None,
        data_error: float | None = None,
        noise: float | None = None,
        confidence: float = 0.99,
        source: SourceCondition | None = None,
        weights: ArrayLike | None = None,
        rng: np.random.Generator | int = 0,
    ) -> None:
        family = A_delta if isinstance(A_delta, Parametrized) else None
        A = family(**family.values(0.5)) if family else asoperator(A_delta)
        self._equation = Equation(A, g_delta, weights, rng)
        self._arguments = A, np.array(g_delta), None if weights is None else np.array(weights)
        self._known = Knowledge(self._equation, (delta1, delta2), epsilons, source)
        if family:
            if exact is not None or operator_error is not None or data_error is noise is None:
                raise ValueError(
                    "A Parametrized says how wrong the operator may be, and nothing of the data. "
                    "Pass `data_error` or `noise`, even if it is 0, but no `exact` or "
                    "`operator_error`."
                )
            levels = Family(family, self._equation, g_delta, weights, rng)
            self._known.span(levels, data_error, noise, confidence)
        else:
            if exact is not None:
                self._known.compare(A, exact, rng)
            self._known.convert(operator_error, data_error, noise, confidence)
        self._known.require_levels()

    @property
    def delta1(self) -> float:
        """A bound on ‖A_δ*A_δ − A*A‖. A measured one has a margin of about 1% at most."""
        return self._known.delta1

    @property
    def delta2(self) -> float:
        """A bound on ‖A_δ*g_δ − A*g‖."""
        return self._known.delta2

    def epsilons(self, lam: float) -> Epsilons:
        """(ε1, ε2): the same two errors relative to A*A + λI. At most δ1/λ and δ2/√λ."""
        return self._known.epsilons(require_number(lam, "lam"))

    @property
    def exact(self) -> ExactProblem:
        """The exact problem, with Pg, S(λ) and the true error of a solution."""
        if self._known.exact is None:
            raise AttributeError("The exact problem is not known. Pass exact=(A, g).")
        return self._known.exact

    def solve(
        self, lam: float | str = "auto", *, tau: float | None = None, **options: Any
    ) -> Solution:
        """The Tikhonov solution at a given λ, or at that of a rule. `options` go to `tikhonov`.

        - "a priori" minimises the a-priori bounds, and needs `source` or `exact`. If ‖f†‖ ≤ R,
          then ‖Af − Pg‖ ≤ R·√(2δ1 + δ2/R). With `exact` it can take minutes on a large problem.
        - "discrepancy" solves ‖A_δf − g_δ‖ = τ(data_error + operator_error·‖f‖), with τ = 1.
          Then ‖f‖ ≤ ‖f†‖.
        - "normal discrepancy" solves (λ − τδ1)‖f‖ = τδ2, with τ = 2. Then ‖f‖ ≤ ‖f†‖·τ/(τ − 1),
          and ‖Af − Pg‖² ≤ ‖f†‖(δ2 + δ1‖f‖)·τ(τ + 1)/(τ − 1).

        "auto" is the first of these that what is known allows. Data within their error of 0 give
        f = 0. If a discrepancy has no root, a `ChoiceWarning` states the least residual, and λ is
        the largest that comes within 5% of it.
        """
        A, g, weights = self._arguments
        if not isinstance(lam, str):
            options.setdefault("weights", weights)
            return tikhonov(A, g, lam, **options)
        if changes := [name for name in ("L", "prior", "bias", "weights") if name in options]:
            raise ValueError(
                f"The rules for λ hold for the problem as stated, which {changes[0]}= changes. "
                "Give lam as a number."
            )
        choice = self._choose(require_option(lam, _RULES, "lam"), tau)
        has_signal = choice.doubt != rules.NO_SIGNAL
        if choice.doubt and has_signal and (self.delta1 or self.delta2):
            warnings.warn(choice.doubt, ChoiceWarning, stacklevel=2)
        solution = tikhonov(A, g, choice.lam, weights=weights, **options)
        return replace(solution, f=solution.f * float(has_signal), choice=choice)

    def _choose(self, rule: str, tau: float | None) -> Choice:
        known, conversion = self._known, self._known.conversion
        has_reference = known.exact is not None or known.source is not None
        if rule == "auto":
            rule = "a priori" if has_reference else _RULES[2 if conversion else 3]
        if rule == "a priori":
            if not has_reference:
                raise ValueError('lam="a priori" needs S(λ). Pass `source` or `exact`.')

            def bound(name: str) -> Callable[[float], ErrorBound]:
                return lambda lam: self._bound(name, "data", lam, Candidate())

            refined = bound("refined") if known.has_epsilons else None
            return rules.least_bound(self._equation, bound("a priori"), refined)
        is_plain = rule == "discrepancy"
        factor = require_number((1.0 if is_plain else 2.0) if tau is None else tau, "tau")
        if factor < 1 or (factor == 1 and not is_plain):
            raise ValueError(f"tau is {tau}, too small for the {rule} rule's guarantee. Raise it.")
        if is_plain and not conversion:
            raise ValueError('lam="discrepancy" needs `data_error` or `noise`. Pass one of them.')

        def excess(lam: float, misfit: float, norm: float) -> float:
            if is_plain and conversion:
                return misfit - factor * (conversion.data_error + conversion.operator_error * norm)
            return (lam - factor * self.delta1) * norm - factor * self.delta2

        return rules.discrepancy(rule, self._equation, excess)

    def error_bound(
        self, sol: Solution, name: str = "smallest", *, norm: str = "data"
    ) -> ErrorBound:
        """A bound on ‖Af − Pg‖, or on ‖f − f†‖ if `norm` is "solution", for f = sol.f.

        `name` is "a posteriori", "a priori", "coarse", "refined", "refined a posteriori" or
        "residual". If its hypothesis fails the bound is infinite, and `reason` says why.

        The residual of f is recomputed, so the bound holds however f was found. The effect of a
        loose solve, or of another penalty, prior, loss or weights, is in the solver's term. To keep
        that small, give data weights to `Approximation`, and for a prior p solve for f − p, with
        the data g_δ − A_δp and g − Ap. Where λ is within rounding of 0, the bound is infinite.

        In the solution norm, the bounds from δ1 and δ2 have the factor 1/λ on δ2 + ‖r‖ + δ1·(their
        bound on the solution's norm), and the refined ones are divided by √λ.
        """
        require_option(name, ("smallest", *_BOUNDS), "name")
        require_option(norm, bounds.NORMS, "norm")
        f, misfit = bounds.measure(self._equation, sol)
        found = [
            self._residual_bound(norm, sol.lam, f, misfit)
            if each == "residual"
            else self._bound(each, norm, sol.lam, f)
            for each in (_BOUNDS if name == "smallest" else [name])
        ]
        best = min(found, key=lambda bound: (bound.total, bound.perturbation))
        return replace(best, confidence=self._known.confidence)

    def _bound(self, name: str, norm: str, lam: float, f: Candidate) -> ErrorBound:
        known = self._known
        if lam <= known.smallest_lam:
            reason = f"It needs λ > {known.smallest_lam:.3g}, clear of the rounding in A*A."
            return bounds.infinite(name, norm, lam, Reference(), reason)
        reference = known.reference(lam)
        if name in bounds.FROM_DELTAS:
            bound = bounds.from_deltas(name, norm, lam, known.delta1, known.delta2, reference, f)
        else:
            bound = bounds.from_epsilons(name, norm, lam, known.epsilons(lam), reference, f)
        return replace(bound, assumptions=(*known.assumptions, *bound.assumptions))

    def _residual_bound(self, norm: str, lam: float, f: Candidate, misfit: float) -> ErrorBound:
        """The triangle inequality through g_δ, in which ‖A_δf − g_δ‖ takes the place of S(λ)."""
        conversion = self._known.conversion
        if conversion is None or norm != "data":
            reason = "It is a bound in the data norm, and needs `data_error` or `noise`."
            return bounds.infinite("residual", norm, lam, Reference(), reason)
        return ErrorBound(
            name="residual",
            norm=norm,
            lam=lam,
            approximation=misfit,
            terms={"operator": conversion.operator_error * f.norm, "data": conversion.data_error},
            assumptions=tuple(self._known.assumptions),
        )
