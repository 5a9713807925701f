"""A Newton step for an unknown that is an array: a weighted Tikhonov problem.

The preconditioners are those of `tikhonov`, with the loss's curvature for weights.
"""

from functools import cached_property
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, ratio
from invprob.compute.device import as_array, beside
from invprob.core.dense import has_matrix_form, materialise
from invprob.core.krylov import conjugate_gradient
from invprob.core.operator import Map
from invprob.solvers.convex.curvature import Curvature
from invprob.solvers.convex.gram import cost_of_forming, formed
from invprob.solvers.convex.method import Point
from invprob.solvers.convex.newton_system import (
    FORCING,
    MAX_CG_STEPS,
    Joint,
    for_each_class,
    shifted_solver,
)
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.convex.quadratic import Primal
from invprob.solvers.matrices import is_worth_factoring
from invprob.solvers.preconditioners import primal_preconditioner
from invprob.solvers.problem import Problem

_EARLY_CG_STEPS = 6  # with an offered preconditioner, in the first Newton steps on a smooth loss
_PROBED_UNKNOWNS = 256  # up to here any operator is made a matrix, by one call per unknown
_FEW_CG_STEPS, _USUAL_CG_STEPS = 6, 25  # with an old factor, and with none
_CLASS_ENTRIES = 2**27  # in the dense factors of all classes together


class PrimalSide(Primal):
    """(AᴴHA + λLᴴL)δ = −gradient."""

    _steps_taken, _is_offered = 0, False
    _kept: Map | None = None
    _spent = 0
    """CG's steps since the preconditioner that is kept was made."""
    _column: Any = None
    """a, such that letting the bias follow takes aaᴴ from AᴴHA. It shares the gradient's pass."""

    def gradient(self, x: Any, image: Array, force: Array, H: Curvature) -> Any:
        """Of the objective, given `force`, the loss's gradient in the values."""
        if self.problem.bias and not H.couples and H.diagonal.any():
            both = self.form.transpose(np.stack([force, H.diagonal / np.sqrt(H.diagonal.sum())]))
            transposed, self._column = both[0], both[1]
        else:
            transposed, self._column = self.form.transpose(force), None
        return transposed + self.lam * self.pull(x, image)

    def point(self, x: Any, bias: Array, values: Array, force: Array, gradient: Any) -> Point:
        """With about the gap that `certify` would find."""
        gap = self.penalty_gap(gradient)
        gap = self.dot(gradient, gradient) / (2 * self.lam) if gap is None else gap
        return self._rough_point(x, bias, values, -force, gap)

    def direction(self, _: Any, gradient: Any, H: Curvature) -> Any:
        def product(x: Any) -> Any:
            if H.couples:
                out = self.A.apply_transpose(H.reduced(self.image(x)))
            elif self._column is None:
                out = self.A.primal_product(x, H.diagonal)
            else:
                out = self.A.centred_product(x, H.diagonal, self._column)
            return out + self.lam * self.pull(x, H.diagonal)

        space, gain, limit = Joint(self.form.domain), 0.0, MAX_CG_STEPS
        # A factor serves later steps too, until CG has spent on them twice what it cost.
        is_due = self._kept is None and self._factoring_cost <= _USUAL_CG_STEPS
        if self._spent < 2 * self._factoring_cost and not is_due:
            limit = self._factoring_cost
        else:
            self._kept, self._spent = self._preconditioner(H), 0
        steps = conjugate_gradient(product, -gradient, space, self._kept)
        self._steps_taken += 1
        if self._is_offered and not H.couples and self.problem.is_smooth:
            # The curvature is about to change, so a fresh gradient gains more than further steps.
            limit = min(max(_EARLY_CG_STEPS, self._steps_taken**2 // 4), limit)
        for count, state in enumerate(steps):
            if count == 0:
                first = state.squared_residual
            is_settled = count * (state.decrease - gain) <= 10 * FORCING * state.decrease
            needed = FORCING if is_settled else FORCING**3
            if state.squared_residual <= needed * first or count == limit:
                break
            gain = float(state.decrease)
        self._spent += count
        return state.x

    @property
    def _factoring_cost(self) -> int:
        """In products. The curvature of an envelope jumps, so its old factors are of no use."""
        if self.matrix is None or not self.problem.is_smooth or self.L is not None:
            return 0
        rows, columns = self.matrix.shape
        is_cheap = rows < columns and self._kept is not None
        cost = cost_of_forming(min(rows, columns))
        return 0 if is_cheap or cost < _FEW_CG_STEPS else cost

    @cached_property
    def matrix(self) -> Array | None:
        """A as a dense matrix, if factoring it at every step is affordable."""
        is_small = (
            has_matrix_form(self.A)
            and (self.L is None or has_matrix_form(self.L))
            and self.A.domain.size <= _PROBED_UNKNOWNS
            and self.A.domain.size * self.A.codomain.size <= 2**22
        )
        return (
            materialise(self.A, self.problem.g)
            if is_small or is_worth_factoring(self.form)
            else None
        )

    @cached_property
    def _penalty_matrix(self) -> Array:
        assert self.L is not None
        L = materialise(self.L, self.problem.g)
        return self.lam * L.T @ L

    def _preconditioner(self, H: Curvature) -> Map | None:
        if not H.couples:
            return self._inverse(H.diagonal)
        size = getattr(self.form.domain, "size", None)
        if size is None:
            return None
        if len(H.diagonal) * size**2 <= _CLASS_ENTRIES:
            inverse = for_each_class(self._inverse, H.diagonal)
        else:
            inverse = self._inverse(H.diagonal.mean(axis=0))
        # Adding one function to every class changes no loss, and the penalty wants none added.
        return inverse and (lambda r: _centred(inverse(_centred(r))))

    def _inverse(self, weights: Array) -> Map | None:
        if self.matrix is None:
            if not weights.any():
                return None
            if self.L is None and (offered := self.A.primal_preconditioner(weights, self.lam)):
                self._is_offered = True
                return offered
            probe = self.problem.codomain.random(np.random.default_rng(0)).astype(float)
            own = self.A.codomain.weights
            weights = weights if own is None else weights * ratio(1, own)
            return primal_preconditioner(
                Problem(self.A, beside(probe, weights), L=self.L, weights=weights), self.lam
            )
        weights, columns = weights.ravel(), self.matrix.shape[1]
        rows = np.flatnonzero(weights)
        if self.L is not None or len(rows) >= columns:
            gram = formed(self.matrix, weights)
            if self.L is not None:
                gram += self._penalty_matrix
            return shifted_solver(gram, self.lam * (self.L is None), self._column)
        root, is_wide = np.sqrt(weights[rows]), len(weights) < columns
        M = self.matrix if len(rows) == len(weights) else self.matrix[rows]
        gram = self.problem.cached(_row_products)[rows][:, rows] if is_wide else M @ M.T
        gram *= np.outer(root, root)
        # Woodbury's difference cancels entirely once the condition number nears 1/ε.
        shift = max(self.lam, 1e-12 * float(gram.diagonal().sum()))
        inner = shifted_solver(gram, shift)

        def inverse(r: Array) -> Array:
            explained = (root * inner(root * (r.reshape(-1, columns) @ M.T))) @ M
            return as_array((r - explained.reshape(r.shape)) / shift)

        return inverse


def _row_products(problem: ConvexProblem) -> Array:
    M = materialise(problem.least_squares.A, problem.g)
    return as_array(M @ M.T)


def _centred(x: Array) -> Array:
    return as_array(x - x.mean(axis=0))
