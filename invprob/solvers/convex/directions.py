"""A Newton step is a weighted Tikhonov problem, solved by CG on whichever side is an array.

The preconditioners are those of `tikhonov`, with the loss's curvature for weights.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, ratio
from invprob.compute.cholesky import cholesky_solver
from invprob.compute.device import as_array, beside, to_host
from invprob.core.dense import has_matrix_form, materialise
from invprob.core.krylov import conjugate_gradient
from invprob.core.operator import Map
from invprob.core.space import Space, Vector
from invprob.solvers.convex.curvature import Curvature
from invprob.solvers.convex.gram import cost_of_forming, formed
from invprob.solvers.convex.method import Point
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.convex.quadratic import Dual, Primal
from invprob.solvers.matrices import is_worth_factoring
from invprob.solvers.preconditioners import primal_preconditioner
from invprob.solvers.problem import Problem

_FORCING = 1e-2  # the share of a step's gain that CG may leave
_MAX_CG_STEPS = 300
_CLASS_CG_STEPS = 60  # cost about as much as tying the classes together exactly
_EARLY_CG_STEPS = 6  # with an offered preconditioner, in the first Newton steps on a smooth loss
_DIRECT_ROWS = 2000  # up to here factoring a block of AAᴴ beats an approximate inverse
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

        space, gain, limit = _Joint(self.form.domain), 0.0, _MAX_CG_STEPS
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
            is_settled = count * (state.decrease - gain) <= 10 * _FORCING * state.decrease
            needed = _FORCING if is_settled else _FORCING**3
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
            inverse = _for_each_class(self._inverse, H.diagonal)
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
            return _solver(gram, self.lam * (self.L is None), self._column)
        root, is_wide = np.sqrt(weights[rows]), len(weights) < columns
        M = self.matrix if len(rows) == len(weights) else self.matrix[rows]
        gram = self.problem.cached(_row_products)[rows][:, rows] if is_wide else M @ M.T
        gram *= np.outer(root, root)
        # Woodbury's difference cancels entirely once the condition number nears 1/ε.
        shift = max(self.lam, 1e-12 * float(gram.diagonal().sum()))
        inner = _solver(gram, shift)

        def inverse(r: Array) -> Array:
            explained = (root * inner(root * (r.reshape(-1, columns) @ M.T))) @ M
            return as_array(r - explained.reshape(r.shape)) / shift

        return inverse


def _row_products(problem: ConvexProblem) -> Array:
    M = materialise(problem.least_squares.A, problem.g)
    return as_array(M @ M.T)


class DualSide(Dual):
    """(HK + λ)δ = −gradient for the coefficients, made symmetric by δ = δ₀ + Rx."""

    _rung = 0
    """The first way to precondition classes that has not yet proved too weak."""

    def gradient(self, x: Array, image: Array, force: Array, H: Curvature) -> Array:
        """The coefficients of the objective's gradient."""
        return force + self.lam * x

    def point(self, x: Array, bias: Array, values: Array, force: Array, gradient: Array) -> Point:
        z = (
            self.problem.feasible(self.lam * x)
            if self.problem.loss.couples_classes
            else self.lam * x
        )
        return self._rough_point(x, bias, values, z, 0.0)

    def direction(self, _: Array, gradient: Array, H: Curvature) -> Array:
        # Any split gradient = Rρ − λδ₀ is exact. Data without curvature must go to δ₀.
        lam, scale = self.lam, H.scale
        curved = scale > 1e-14 * scale.max()
        rho = H.project(curved * gradient * ratio(1, np.sqrt(scale)))
        flat = (H.root(rho) - gradient) / lam
        if curved.all() and abs(flat).max() <= 1e-9 * abs(gradient).max() / lam:
            flat = np.zeros_like(flat)
        flat_image = self.image(flat)
        most = (self.dot(rho, rho) + lam * self.dot(flat, flat_image)) / 2

        def product(x: Array) -> Array:
            return H.root_transpose(self.image(H.root(x))) + lam * x

        def solve(inverse: Map | None, limit: int) -> tuple[Array, bool]:
            precondition = inverse and (lambda r: H.project(inverse(H.project(r))))
            steps = conjugate_gradient(product, b, _Joint(self.problem.codomain), precondition)
            for count, state in enumerate(steps):
                # By duality, this much is the most that the step can gain.
                gain = max(most - lam * float(state.decrease), 1e-15 * most)
                if (is_solved := state.squared_residual / 2 <= _FORCING * gain) or count == limit:
                    break
            return as_array(flat + H.root(state.x)), bool(is_solved)

        b = -rho - H.root_transpose(flat_image)
        if not H.couples:
            return solve(self._inverse(H.diagonal), _MAX_CG_STEPS)[0]
        # Classes share each product with K but not its factors, so the cheapest way goes first.
        ladder: list[tuple[Callable[[], Map | None], int]] = [
            (lambda: None, self._factoring_cost),
            (lambda: _for_each_class(self._inverse, H.diagonal), _MAX_CG_STEPS),
        ]
        if (
            self.problem.codomain.size <= _DIRECT_ROWS
            and self.A.dual_block(np.arange(1)) is not None
        ):
            ladder[1] = ladder[1][0], _CLASS_CG_STEPS
            ladder.append((lambda: self._inverse_for_all_classes(H), _MAX_CG_STEPS))
        while True:
            build, limit = ladder[self._rung]
            step, is_solved = solve(build(), limit)
            if is_solved or self._rung == len(ladder) - 1:
                return step
            self._rung += 1

    def _inverse_for_all_classes(self, H: Curvature) -> Map:
        """Exact but for the bias: the classes' own inverses, less what would move them together."""
        inverses: list[Any] = [self._inverse(weights) for weights in H.scale]
        roots, apart = H.root_h, _stacked(inverses)
        units = np.eye(roots[0].size, like=roots).reshape(-1, *roots[0].shape)
        schur = sum(
            root * inverse(root * units) for root, inverse in zip(roots, inverses, strict=True)
        )
        together = _solver(schur.reshape(len(units), -1), 0.0)

        def solve(r: Array) -> Array:
            x = apart(r)
            return as_array(x - apart(roots * together((roots * x).sum(axis=0))))

        return solve

    @cached_property
    def _factoring_cost(self) -> int:
        """In products for all classes. Reading a stored K costs as much as 8 classes do."""
        classes, rows = len(self.problem.y), self.problem.codomain.size
        if self.A.dual_matrix() is not None:
            return min(rows, _DIRECT_ROWS) * classes // (4 * (classes + 8))
        self.A.dual_block(np.arange(1))  # an operator that is asked for entries may store them
        return 8 * classes

    def _inverse(self, weights: Array) -> Map | None:
        rows = np.flatnonzero(weights)
        if not len(rows):
            return lambda r: r / self.lam
        block = self.A.dual_block(to_host(rows)) if len(rows) <= _DIRECT_ROWS else None
        if block is None:
            return self.A.dual_preconditioner(weights, self.lam)
        root = np.sqrt(weights.ravel()[rows])
        block = beside(block, root)
        block *= root
        block *= root[:, None]
        inner = _solver(block, self.lam)

        def solve(r: Array) -> Array:
            out = r.reshape(-1, weights.size) / self.lam
            out[:, rows] = inner(r.reshape(out.shape)[:, rows])
            return out.reshape(r.shape)

        return solve


def _solver(gram: Array, shift: float, a: Array | None = None) -> Map:
    """r ↦ about (gram + shift − aaᵀ)⁻¹r, for each flattened vector. It overwrites `gram`."""
    if not gram.size:
        return lambda r: r
    diagonal = gram.diagonal()
    # The jitter outweighs the rounding that could make a singular matrix indefinite.
    gram.flat[:: len(gram) + 1] += shift + 1e-12 * np.where(diagonal + shift > 0, diagonal, 1)
    if a is not None:
        gram -= np.outer(a, a)
    return cholesky_solver(gram)


def _for_each_class(build: Callable[[Array], Map | None], weights: Array) -> Map | None:
    inverses = [inverse for inverse in map(build, weights) if inverse]
    return _stacked(inverses) if len(inverses) == len(weights) else None


def _stacked(inverses: list[Any]) -> Map:
    return lambda r: np.stack([inverse(row) for inverse, row in zip(inverses, r, strict=True)])


def _centred(x: Array) -> Array:
    return as_array(x - x.mean(axis=0))


class _Joint(Space):
    """A whole batch as one vector, for classes that a loss couples."""

    def __init__(self, space: Space) -> None:
        self.space = space

    def element(self, x: Any, name: str) -> Vector:
        return self.space.element(x, name)

    def inner(self, x: Vector, y: Vector) -> Array:
        return as_array(np.sum(self.space.dot(x, y)))

    def scale(self, factors: Array, x: Vector) -> Vector:
        return x * float(factors)
