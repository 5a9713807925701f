"""Matrix-free methods on the primal side."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from invprob.compute.arrays import EPS, Array
from invprob.core import krylov
from invprob.core.blocks import stack
from invprob.core.driver import Step
from invprob.core.operator import Map
from invprob.core.space import ArraySpace, Vector
from invprob.linear.certificate import (
    Point,
    Residuals,
    certify,
    estimate_error,
    relative_gap,
    residuals,
)
from invprob.linear.inverse import Inverse
from invprob.linear.normal import Normal
from invprob.linear.right_side import RightSide


class ConjugateGradients(Inverse):
    """CG on the normal equations."""

    def __init__(self, normal: Normal, lam: float, precondition: Map | None) -> None:
        super().__init__(normal, lam, "preconditioned cg" if precondition else "cg")
        self.approximate = precondition

    @cached_property
    def _slack(self) -> float | None:
        """What the operator's own preconditioner must be multiplied by to exceed H⁻¹."""
        normal = self.normal
        if self.approximate is None or normal.L is not None or not _is_constant(normal.columns):
            return None
        return normal.A.preconditioner_slack(normal.weights, self.lam)

    def _offered_energy(self, r: Vector) -> Array:
        assert self.approximate and self._slack
        return np.asarray(self._slack * self.normal.domain.dot(r, self.approximate(r)))

    def steps(self, data: RightSide, start: Vector | None) -> Iterator[Step[Point]]:
        first, normal = residuals(data, self.lam, start), self.normal
        precondition = self.approximate
        if precondition is None and normal.eps > EPS and isinstance(normal.domain, ArraySpace):
            # H·gradient could overflow single precision. A power of two rounds nothing.
            precondition = partial(normal.domain.scale, 0.5 ** math.frexp(data.gain + self.lam)[1])
        states = krylov.conjugate_gradient(
            self.product, first.gradient, normal.domain, precondition
        )
        energy = self._offered_energy if self._slack else None
        return _corrections(data, self.lam, first, states, energy)


class LSQR(Inverse):
    """LSQR, on [B; √λL] unless its own damping says the same."""

    def __init__(self, normal: Normal, lam: float) -> None:
        super().__init__(normal, lam, "lsqr")

    def steps(self, data: RightSide, start: Vector | None) -> Iterator[Step[Point]]:
        normal, lam = self.normal, self.lam
        is_stacked = lam > 0 and (start is not None or normal.L is not None)
        if is_stacked and not isinstance(normal.domain, ArraySpace):
            return ConjugateGradients(normal, lam, None).steps(data, start)
        first = residuals(data, lam, start)
        A, g, damping = normal.operator, first.misfit, lam
        if is_stacked:
            penalty, batch = np.sqrt(lam) * normal.null.L, data.batch_shape
            blocks = (block.reshape(*batch, -1) for block in (g, -penalty.apply(first.f)))
            A, damping = stack([A, penalty]), 0.0
            g = np.concatenate(list(blocks), axis=-1).reshape(batch + A.codomain.shape)
        return _corrections(data, lam, first, krylov.lsqr(A, g, damping, first.gradient))


def _is_constant(columns: Array | None) -> bool:
    return columns is None or bool(np.all(columns == columns.flat[0]))


def _corrections(
    data: RightSide,
    lam: float,
    first: Residuals,
    states: Iterator[krylov.Iterate],
    energy: Callable[[Vector], Array] | None = None,
) -> Iterator[Step[Point]]:
    def iterate() -> Vector:
        return first.f + state.x

    for state in states:
        objective = np.maximum(first.objective - state.decrease, data.normal.eps * first.objective)
        estimate = estimate_error(data, lam, state.squared_residual, objective)
        if energy:
            estimate = np.minimum(
                estimate, relative_gap(data, energy(state.residual) / 2, objective)
            )
        level = objective, np.minimum(objective, abs(data.objective_at_zero - objective))
        yield Step(estimate, iterate, lambda: certify(data, lam, iterate(), energy), level)
