"""The primal-dual iteration for Σ Fₖ(Kₖf), in a metric M ⪰ Σ σₖ·KₖᴴKₖ:

    ŷₖ = prox of σₖFₖ* at yₖ + σₖKₖf,        f̂ = f − M⁻¹ Σ Kₖᴴ(2ŷₖ − yₖ),

after which (f, y) moves towards (f̂, ŷ) and beyond. With equality in M this is ADMM, and with a
scalar M it is the method of Chambolle and Pock. It converges for any steps σ, and is fastest when
σₖ is about ‖Δyₖ‖/‖KₖΔf‖, the ratio of the distances to the solution. So σₖ follows that ratio
of the distances lately travelled, at intervals that grow.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, in_precision
from invprob.convex.loss import Numbers
from invprob.convex.penalties import Quadratic
from invprob.convex.terms import Term, dot
from invprob.solvers.convex.method import Start
from invprob.solvers.convex.split import Split

_RELAXATION = 1.8
_FIRST_INTERVAL = 4
_MAX_CHANGE = 5.0
_MAX_RANGE = 1e6


class Memory(NamedTuple):
    """What a later solve with the same terms can start from, besides f and the data's dual."""

    lam: float
    duals: list[Array]
    steps: list[float]


class Splitting:
    """The state of the iteration. `f`, `bias` and `duals` are the latest candidates."""

    def __init__(
        self, split: Split, lam: float, start: Start | None, precision: Any, count: int = 0
    ) -> None:
        problem = split.problem
        self.split, self.lam, self.count = split, lam, count
        self.precision = np.dtype(precision)
        self._regularisers = split.regularisers(lam, precision)
        self.terms: list[Term] = [split.misfit(precision), *self._regularisers]
        self._axes = tuple(range(-problem.codomain.ndim, 0))
        f, bias = split.flat[:2] if start is None else start[:2]
        self._f = split.unknown(f, precision)
        self._images = [K.apply(self._f) for K in (problem.A, *split.operators)]
        self._bias = in_precision(np.asarray(bias), precision).astype(self._images[0].dtype)
        self._images[0] += self._spread(self._bias)
        self._duals = [np.zeros_like(image) for image in self._images]
        self._natural = self.steps = _first_steps(split, lam)
        if start is not None:
            self._resume(start)
        self._ahead, self.bias = self._f.copy(), self._bias
        self.duals = [y.copy() for y in self._duals]
        self._begin_interval(factor=True)

    def _resume(self, start: Start) -> None:
        if start.dual is not None:
            self._duals[0] -= start.dual
        memory = start.memory
        shapes = [y.shape for y in self._duals[1:]]
        if not isinstance(memory, Memory) or [y.shape for y in memory.duals] != shapes:
            return
        growth = self.lam / memory.lam
        for y, old in zip(self._duals[1:], memory.duals, strict=True):
            y += old if np.iscomplexobj(y) else old.real
        if not isinstance(self.split.problem.penalty, Quadratic):
            self._duals[1] *= growth
        self.steps = [memory.steps[0], *(step * growth**0.75 for step in memory.steps[1:])]

    @property
    def f(self) -> Array:
        """It is within the bounds, and the zeros that a penalty on its entries makes are exact."""
        if not (self.split.has_pointwise_term and self.count):
            return self._ahead
        step = self.steps[-1]
        return self._regularisers[-1].prox(self._ahead + self.duals[-1] / step, 1 / step)

    @property
    def values(self) -> Array:
        """Af + bias as the iteration holds it. It is changed in place."""
        return self._images[0]

    def start(self) -> Start:
        """Where to resume from."""
        return Start(
            self.f, self.bias, -self.duals[0], Memory(self.lam, self.duals[1:], self.steps)
        )

    def advance(self) -> None:
        self.count += 1
        relaxation = _RELAXATION if self.count > 1 else 1.0
        pulls, self.duals = [], []
        for term, y, image, step in zip(
            self.terms, self._duals, self._images, self._entry_steps, strict=True
        ):
            trial = step * image
            trial += y
            new = term.dual_prox(trial, step)
            change = new - y
            pulls.append(new + change)
            change *= relaxation
            y += change
            self.duals.append(new)
        df, dbias, changes = self.descend(pulls)
        self._ahead, self.bias = self._f - df, self._bias - dbias
        self._bias = self._bias - relaxation * dbias
        self._f -= relaxation * df
        for image, change in zip(self._images, changes, strict=True):
            change *= relaxation
            image -= change
        if self.count >= self._interval_end:
            self._adapt()

    def descend(self, pulls: Sequence[Array]) -> tuple[Array, Array, list[Array]]:
        """M⁻¹ Σ Kₖᴴyₖ as a change of f and of the bias, with its image under each Kₖ."""
        operators = self.split.operators
        r = operators[0].apply_transpose(pulls[1])
        if len(operators) > 1:
            r += pulls[2]
        df, image = self._solve(pulls[0], r)
        dbias = np.zeros_like(self._bias)
        if self._border:
            column, column_image, complement = self._border
            dbias = (pulls[0] - self._entry_steps[0] * image).sum(self._axes) / complement
            df = df - self.split.problem.domain.scale(dbias, column)
            image = image + self._spread(dbias) * (1 - column_image)
        return df, dbias, [image, *(K.apply(df) for K in operators)]

    def repaired(self, count: int) -> list[Array]:
        """Dual variables that are nearer to Σ Kₖᴴyₖ = 0, by accelerated alternating projections."""
        duals = previous = self.duals
        for k in range(count):
            ahead = [y + k / (k + 3) * (y - old) for y, old in zip(duals, previous, strict=True)]
            moves = zip(ahead, self._entry_steps, self.descend(ahead)[2], strict=True)
            moved = [y - step * change for y, step, change in moves]
            previous = duals
            duals = [F.confine(*y) for F, *y in zip(self.terms, moved, self.duals, strict=True)]
        return duals

    def _spread(self, bias: Array) -> Array:
        return np.expand_dims(bias, self._axes)

    def _begin_interval(self, factor: bool) -> None:
        self._interval_end = self.count + max(_FIRST_INTERVAL, self.count // 3)
        self._marks = [(y.copy(), v.copy()) for y, v in zip(self._duals, self._images, strict=True)]
        self._mark = self._f.copy()
        if not factor:
            return
        metric = self.split.metric
        first = in_precision(np.asarray(self.steps[0] * metric.rows), self.precision)
        self._entry_steps: list[Numbers] = [first, *self.steps[1:]]
        self._solve = metric.inverse(self.steps, self.precision)
        self._border = None
        if self.split.problem.bias:
            # The bias is one more row and column of M, eliminated through its Schur complement.
            rows = first + np.zeros_like(self._duals[0])
            column, image = self._solve(rows, np.zeros_like(self._f))
            complement = (rows * (1 + 1e-4 - image)).sum(self._axes).real
            self._border = column, image, complement

    def _adapt(self) -> None:
        steps = []
        images = [v - old for v, (_, old) in zip(self._images, self._marks, strict=True)]
        for k, moved in enumerate(self.split.metric.sizes(self._f - self._mark, images)):
            dy = self._duals[k] - self._marks[k][0]
            rows = self.split.metric.rows if k == 0 else 1.0
            travelled = dot(dy / rows, dy)
            if not math.isfinite(travelled + moved):
                raise ValueError(
                    "The iteration became NaN or infinite. Test the operators with check_operator "
                    "and the loss with check_loss, or rescale the problem if its numbers overflow."
                )
            step, natural = self.steps[k], self._natural[k]
            if travelled or moved:
                change = (travelled / moved / step**2) ** 0.25 if moved else _MAX_CHANGE
                step *= min(max(change, 1 / _MAX_CHANGE), _MAX_CHANGE)
            steps.append(min(max(step, natural / _MAX_RANGE), natural * _MAX_RANGE))
        # A new metric has its price, and the rate is flat about the best steps.
        is_new = any(
            not 2 / 3 < new / old < 1.5 for new, old in zip(steps, self.steps, strict=True)
        )
        self.steps = steps if is_new else self.steps
        self._begin_interval(is_new)


def _first_steps(split: Split, lam: float) -> list[float]:
    curvature, gain, roughness, size = split.scales
    step = lam if isinstance(split.problem.penalty, Quadratic) else lam / size
    on_bounds = 0.1 * math.sqrt(step * roughness * curvature * gain)
    if split.G is None:
        return [curvature, step + on_bounds]
    return [curvature, step, *[on_bounds] * split.has_pointwise_term]
