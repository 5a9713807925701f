"""A convex problem as a sum Σ Fₖ(Kₖf), with all that does not depend on λ."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import EPS, Array, dot, dtype_of, flatten, in_precision, safe_divide
from invprob.compute.device import as_array, to_device_of
from invprob.convex.problem import ConvexProblem
from invprob.core.adapters import asoperator
from invprob.core.algebra import Identity, Scaled, on_grid_of
from invprob.core.blocks import stack
from invprob.core.operator import LinearOperator
from invprob.functions.penalty import Summand
from invprob.functions.terms import Misfit, Regulariser, Weighted, entrywise_sum
from invprob.linear.metric import Metric, choose_metric
from invprob.linear.normal import Normal
from invprob.quadratic.variables import checked_penalty

_SEEN = 1e-4  # a constant's squared gain as a share of that on noise, from which it is fitted


class Scales(NamedTuple):
    """Rough sizes with the right units, from what a flat f leaves unexplained.

    The lists run over the terms after the first.
    """

    curvature: float
    """Of the weighted loss."""
    gain: float
    """‖Af‖²/‖f‖² on the signal."""
    gains: list[float]
    """The same for each term's operator K, on noise."""
    sizes: list[float]
    """Of one entry of Kf at the solution."""
    slopes: list[float]
    """Of one entry of the term's dual variable, at λ = 1. It is 0 for a constraint."""


class Absorber(NamedTuple):
    """Terms whose dual variables can absorb any residual that is orthogonal to `vectors`."""

    scales: dict[int, float]
    """For each of the terms, the factor on its operator."""
    operators: list[LinearOperator]
    normal: Normal
    """Its L is the stack of those operators."""

    @property
    def vectors(self) -> Any:
        """The null vectors of L, or None if they are unknown."""
        return self.normal.null.vectors

    def preimage(self, residual: Array) -> dict[int, Array]:
        """The least changes Δyₖ with Σ KₖᴴΔyₖ = residual."""
        null, spaces = self.normal.null, [K.codomain for K in self.operators]
        joined = flatten(null.preimage(residual), null.L.codomain.ndim)
        pieces = np.split(joined, np.cumsum([space.size for space in spaces])[:-1], axis=-1)
        return {
            k: scale * piece.reshape(piece.shape[:-1] + space.shape)
            for (k, scale), piece, space in zip(self.scales.items(), pieces, spaces, strict=True)
        }


class Split:
    """The data term on A, and the other terms, each on one of the `operators`.

    In order they are the summands of the penalty that have an operator, those that have none, the
    equality constraints, and the entrywise term: the sum of `l1`, `ridge` and the bounds.
    """

    def __init__(self, problem: ConvexProblem) -> None:
        self.problem, self._identity = problem, Identity(problem.domain.shape)
        self.shape = problem.codomain.batch_shape(problem.g) + problem.domain.shape
        self._normal = problem.normal
        if self._normal.A is not problem.A:
            self._normal = self._normal.changed(A=problem.A)
        self.is_complex = self._normal.is_complex
        self.summands = [self._bound(summand) for summand in problem.penalty.summands()]
        self.gap_may_stick = not all(s.function.has_round_dual_domain for s in self.summands)
        self._arrange_terms()

    def _arrange_terms(self) -> None:
        on_f = [s for s in self.summands if s.operator is None]
        first_of_power = {s.function.power: s for s in reversed(on_f)}
        self.l1, self.ridge = first_of_power.get(1), first_of_power.get(2)
        self._entrywise = [s for s in (self.l1, self.ridge) if s]
        self._has_entrywise_term = bool(self._entrywise or self.problem.bounds)
        self._separate = [s for s in self.summands if s.operator is not None]
        self._separate += [s for s in on_f if s not in self._entrywise]

        # Under an Identity the metric may give each entry its own step, which only an entrywise
        # term can take.
        coupled = 1.0 * self._identity
        self.operators: list[LinearOperator] = [s.operator or coupled for s in self._separate]
        self._penalty_terms = list(range(len(self._separate)))
        self.constraint_terms: list[int] = []
        """The indices of the terms that only constrain f."""
        self.direct_terms = [k for k, s in enumerate(self._separate) if s.operator is None]
        """Those of the terms on f itself, but for the equality constraints."""
        if self.problem.constraints:
            self.constraint_terms.append(len(self.operators))
            self.operators.append(coupled)
        if self._has_entrywise_term:
            last = len(self.operators)
            (self._penalty_terms if self._entrywise else self.constraint_terms).append(last)
            self.direct_terms.append(last)
            self.operators.append(self._identity)
        self.is_entrywise = self.operators == [self._identity]

    def _bound(self, summand: Summand) -> Summand:
        """The summand with its operator and prior checked, between unweighted spaces."""
        problem, function = self.problem, summand.function
        K = None if summand.operator is None else asoperator(summand.operator)
        K = function.operator_on(problem.domain, K and on_grid_of(K, problem.domain))
        space = problem.A.domain if K is None else K.codomain
        if space.weights is not None and function.power:
            K = Scaled(K or self._identity, space.weights ** (1 / function.power))
        if K is not None:
            if K.codomain.weights is not None:
                K = Identity(K.codomain.unweighted()) @ K
            K = checked_penalty(K, problem.domain) if self._normal.L is None else K
        if isinstance(K, Identity):
            K = None  # it only named the grid, and the metric takes an Identity's term as entrywise
        prior = None if summand.prior is None else problem.variables.checked(summand.prior, "prior")
        return replace(summand, function=function.on(space), operator=K, prior=prior)

    def regularisers(self, lam: float, precision: Any) -> list[Regulariser]:
        """One for each of the `operators`."""

        def weighted(s: Summand) -> Weighted:
            centre = s.prior if s.prior is None or not s.operator else s.operator.apply(s.prior)
            centre = None if centre is None else in_precision(centre, precision)
            return Weighted(s.function, lam * s.weight, centre)

        problem = self.problem
        terms: list[Regulariser] = [*map(weighted, self._separate), *filter(None, [problem.affine])]
        l1, ridge = (weighted(s) if s and lam else None for s in (self.l1, self.ridge))
        return terms + [entrywise_sum(l1, ridge, problem.bounds)] * self._has_entrywise_term

    def penalty(self, f: Array) -> float:
        terms = self.regularisers(1.0, f.dtype)
        return sum(terms[k].value(self.operators[k].apply(f)) for k in self._penalty_terms)

    @cached_property
    def has_conjugates(self) -> bool:
        zero = self.unknown(0, float)
        return all(
            s.function.has_round_dual_domain or s.function.conjugate(K.apply(zero)) is not None
            for s, K in zip(self._separate, self.operators, strict=False)
        )

    @cached_property
    def absorbers(self) -> list[Absorber]:
        """Each term of the penalty whose null space is known, or else all of them together."""
        if not self.has_conjugates:
            return []
        terms = self._penalty_terms
        singles = [self._absorber({k: 1.0}) for k in terms] if len(terms) > 1 else []
        known = [absorber for absorber in singles if absorber.vectors is not None]
        return known or [self._joint] * (self._joint.vectors is not None)

    @cached_property
    def _joint(self) -> Absorber:
        terms = self._penalty_terms
        slopes = np.array([self.scales.slopes[k] if len(terms) > 1 else 1.0 for k in terms])
        slopes = np.maximum(slopes / (slopes.max() or 1), 1e-6)
        return self._absorber(dict(zip(terms, slopes.tolist(), strict=True)))

    @property
    def normal(self) -> Normal:
        """The unweighted one of A and the penalty's operators. It knows what they leave free."""
        return self._joint.normal

    def _absorber(self, scales: dict[int, float]) -> Absorber:
        operators = []
        for k, scale in scales.items():
            support = self._separate[k].function.support() if k < len(self._separate) else None
            K = self.operators[k] if support is None else Scaled(self.operators[k], support)
            operators.append(K if scale == 1 else scale * K)
        if self._normal.L is not None or operators == [self._identity]:
            return Absorber(scales, operators, self._normal)
        L = stack(operators) if len(operators) > 1 else operators[0]
        return Absorber(scales, operators, self._normal.changed(L=L))

    def transposed_sum(self, ys: Sequence[Array]) -> Array:
        """Σ Kₖᴴyₖ."""
        total: Array = self.operators[0].apply_transpose(ys[0])
        for K, y in zip(self.operators[1:], ys[1:], strict=True):
            total += y if K is self._identity else K.apply_transpose(y)
        return total

    def transpose(self, z: Array) -> Array:
        """Aᴴz, in double precision. A user's adjoint is tested on this very vector."""
        return as_array(self._normal.transpose(z))

    def misfit(self, precision: Any) -> Misfit:
        problem = self.problem
        g = in_precision(problem.y, precision)
        return Misfit(problem.loss, g, problem.weights, problem.slope_limits, self._linear_data)

    @cached_property
    def _linear_data(self) -> Array:
        """Data whose loss is u for u ≥ 0, such as counts of 0, if f ≥ 0 implies Af ≥ 0.

        The limit on their values is then redundant, and would make the dual non-unique.
        """
        problem, none = self.problem, np.zeros((), bool)
        is_bounded = problem.bounds is not None and problem.bounds.lowest.min() >= 0
        if (
            problem.bias
            or not is_bounded
            or not (linear := problem.loss.is_linear(problem.y)).any()
        ):
            return none
        impulses = np.random.default_rng(0).random(self.shape) ** 1000
        image = problem.A.apply(self.unknown(impulses / impulses.max(), float))
        return linear if image.min() >= -100 * self._normal.eps * image.max() else none

    def unknown(self, value: Any, precision: Any) -> Array:
        """A new array with the shape and kind of f."""
        value = value if self.is_complex else np.real(value)
        return to_device_of(np.broadcast_to(value, self.shape), self.problem.g).astype(
            dtype_of(precision, self.is_complex)
        )

    @cached_property
    def metric(self) -> Metric:
        problem = self.problem
        return choose_metric(
            [problem.A, *self.operators], problem.weights, self.is_complex, problem.g
        )

    @cached_property
    def denoising_gain(self) -> float:
        """c, if AᴴA = cI and the loss is the square with equal weights. Otherwise 0."""
        problem = self.problem
        if not problem.loss.is_square or problem.weights.ndim or problem.bias:
            return 0.0
        spectrum = problem.A.spectrum() if problem.y.shape == self.shape else None
        return float(spectrum.values) if spectrum and spectrum.is_uniform else 0.0

    @cached_property
    def flat(self) -> tuple[Array, Array, Array]:
        """(f, bias, Af + bias): a start that is constant, as far as the constraints allow."""
        problem = self.problem
        ones = problem.A.apply(self.unknown(1, float))
        y, weighted = problem.typical_y, problem.weights * ones
        level = safe_divide(np.sum(weighted.conj() * y), dot(weighted, ones))
        # If A all but misses a constant, a huge one would be fitted to its rounding errors.
        level = level * (dot(ones, ones) > _SEEN * ones.size * self._gain_on_noise)
        none, candidates = problem.bias.zeros(problem.codomain.batch_shape(y)), []
        pairs: list[tuple[Any, Array]] = [(level, none), (0, none)]
        for value, bias in pairs + [(0, problem.bias.fit(y))] * bool(problem.bias):
            f = self.unknown(value, float)
            if problem.is_unconstrained or np.array_equal(f, f := problem.nearest_feasible(f)):
                u = ones * (value if self.is_complex else np.real(value))
            else:
                u = problem.A.apply(f)
            candidates.append((f, bias, u + problem.bias.values(bias)))
        return min(candidates, key=lambda candidate: problem.typical_excess(candidate[2]))

    def _probe(self) -> Array:
        return self.unknown(np.random.default_rng(0).uniform(-1, 1, self.shape), float)

    @cached_property
    def _gain_on_noise(self) -> float:
        """The mean square of Af over that of a white f."""
        image = self.problem.A.apply(probe := self._probe())
        return float(dot(image, image) / dot(probe, probe) * probe.size / image.size)

    @cached_property
    def data_gradient_norm(self) -> float:
        """‖AᴴWg‖, the size of the square loss's gradient at f = 0."""
        gradient = self.transpose(self.problem.feasible(self.problem.weights * self.problem.y))
        return float(dot(gradient, gradient) ** 0.5)

    @cached_property
    def gradient_rounding(self) -> float:
        """Relative to that of the data, from which a bias may have taken digits."""
        problem = self.problem
        eps = max(problem.normal.eps, float(np.finfo(problem.g.dtype).eps))
        data = problem.weights * problem.y
        rest = problem.feasible(data) if problem.bias else data
        return 1e3 * EPS + 2 * eps * float(safe_divide(dot(data, data), dot(rest, rest)) ** 0.5)

    @cached_property
    def flat_fits(self) -> bool:
        return bool(np.allclose(self.flat[2], self.problem.y, rtol=1e-6, atol=0))

    @cached_property
    def scales(self) -> Scales:
        problem, u = self.problem, self.flat[2]
        if self.flat_fits:
            u = 0 * u
        residual = (problem.typical_y - u) * (problem.weights > 0)
        squared = dot(residual, residual)
        curvature = float(safe_divide(problem.typical_excess(u), squared))
        if not 0 < curvature < np.inf:
            curvature = float(problem.weights.mean())
        back = self.transpose(residual)
        # The flat f may have explained all that A can, and then the gain on noise stands in.
        gain = max(float(safe_divide(dot(back, back), squared)), self._gain_on_noise / 10) or 1.0
        probe = self._probe()
        images = [K.apply(probe) for K in self.operators]
        gains = [dot(image, image) / dot(probe, probe) or 1.0 for image in images]
        sizes = [(squared / gain / probe.size * own) ** 0.5 / 5 or 1.0 for own in gains]
        slopes = [0.0] * len(images)
        for k in self._penalty_terms:
            v = sizes[k] * np.where(images[k].real < 0, -1.0, 1.0)
            summands = self._separate[k : k + 1] or self._entrywise
            slopes[k] = sum(s.weight * s.function.slope(v) for s in summands)
        return Scales(curvature, gain, gains, sizes, slopes)
