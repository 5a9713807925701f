"""Newton's steps where the penalty and the bounds act on each entry of f by itself.

A step minimises the loss's parabola, plus the penalty, within the bounds. Under `L1` it moves only
the entries that are not 0 and those that are pulled hardest, and reads only their columns of A.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, in_precision
from invprob.compute.box_qp import Box, descend_by_products
from invprob.compute.device import as_array, beside, is_array, to_host
from invprob.convex.penalties import L1
from invprob.convex.terms import dot
from invprob.solvers.convex.curvature import Curvature
from invprob.solvers.convex.gram import Gram
from invprob.solvers.convex.method import Point, Start
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.convex.split import Split
from invprob.solvers.convex.split_gap import certify, certify_pull

_FRESH_COLUMNS = 100
_NEARLY = 0.9  # an entry whose pull is this share of λ may soon leave 0
# The share of the squared gradient that a step leaves: less once products are cheap.
_LOOSE, _TIGHT = 1e-2, 1e-4


class PointwiseSide:
    """The unknown is f itself. A step goes no further than the parabola's minimum."""

    offset, longest, has_null_space = 0.0, 1.0, True

    def __init__(self, problem: ConvexProblem, lam: float) -> None:
        self.problem, self.lam, self._split = problem, lam, problem.cached(Split)
        [self._term] = self._split.regularisers(lam, float)
        is_l1 = isinstance(problem.penalty, L1)
        self._ridge, prior = 0.0 if is_l1 else lam, problem.least_squares.prior
        self._prior = 0.0 if prior is None else prior
        limits = problem.bounds or (-np.inf, np.inf)
        lowest, highest = (self._split.unknown(x, float).ravel() for x in limits)
        self._box = Box(lowest, highest, lam * is_l1, False)
        self._hessian = problem.cached(_Hessian)

    def start(self, start: Start | None) -> Array:
        f = self._split.unknown(self._prior if start is None else start.f, float)
        return as_array(np.clip(f.ravel(), *self._box[:2]).reshape(f.shape))

    def image(self, f: Array) -> Array:
        return as_array(self.problem.A.apply(f))

    def unknown(self, f: Array) -> Array:
        return in_precision(f * 1.0, self.problem.g.dtype)

    def gradient(self, f: Array, image: Array, force: Array, H: Curvature) -> Array:
        """Of the loss alone."""
        return self._split.transpose(force)

    def point(self, f: Array, bias: Array, values: Array, force: Array, gradient: Array) -> Point:
        return certify_pull(self._split, self.lam, f, bias, values, -force, -gradient)

    def certify(self, f: Array, bias: Array, z: Array) -> Point:
        return certify(self._split, self.lam, f, bias.reshape(()), [-z, 0 * f])

    def direction(self, f: Array, gradient: Array, H: Curvature) -> Array:
        x, gradient = f.ravel(), (gradient + self._ridge * (f - self._prior)).ravel()
        entries = self._hessian.focus(H.diagonal, self._working_set(x, gradient))
        new = descend_by_products(
            lambda v: self._hessian(v) + self._ridge * v,
            self._hessian.diagonal + self._ridge,
            gradient[entries],
            x[entries],
            self._box.part(entries),
            _TIGHT if self._hessian.is_formed else _LOOSE,
        )
        direction = np.zeros_like(x)
        direction[entries] = new - x[entries]
        return direction.reshape(f.shape)

    def _working_set(self, x: Array, gradient: Array) -> Array | None:
        if not self._box.tube:
            return None
        right, left = self._box._replace(tube=0).slopes(x, gradient)
        pulls = to_host(np.where(x == 0, np.maximum(left, -right), np.inf))
        used, pulled = (int(np.count_nonzero(v)) for v in (x, pulls > _NEARLY * self._box.tube))
        size = min(pulled, 2 * used + _FRESH_COLUMNS)
        if len(x) <= max(1.5 * size, 4 * _FRESH_COLUMNS):
            return None
        return np.sort(np.argpartition(-pulls, size)[: size + 1])

    def penalty_slope(self, f: Array, _: Array, step: Array, __: Array) -> Callable[[float], float]:
        """Along the step. `L1` is replaced by its chord, which lies above it."""
        linear = self._box.tube * float((abs(f + step) - abs(f)).sum())
        linear += self._ridge * dot(step, f - self._prior)
        quadratic = self._ridge * dot(step, step)
        return lambda t: linear + t * quadratic


class _Hessian:
    """AᵀHA on some of the entries, with the bias following. It is kept while H stays the same."""

    def __init__(self, problem: ConvexProblem) -> None:
        self._problem, matrix = problem, problem.A.matrix()
        self._matrix = matrix if matrix is None or is_array(matrix) else matrix.tocsc()
        self._weights: Any = None
        self._gram: Gram | None = None
        self._is_whole = False

    @cached_property
    def _gain(self) -> float:
        """The mean of AᵀA's diagonal."""
        probe = self._problem.domain.random(np.random.default_rng(0)).astype(float)
        image = self._problem.A.apply(beside(probe, self._problem.g))
        return float(dot(image, image) / probe.size)

    def focus(self, weights: Array, entries: Array | None) -> Any:
        """Take on this H and at least these entries, and return an index of those taken."""
        if self._is_whole and np.array_equal(weights, self._weights):
            return slice(None)
        problem, M = self._problem, self._matrix
        self._weights, self._is_whole = weights, entries is None or M is None
        index: Any = slice(None) if self._is_whole else entries
        self._column = np.zeros(problem.domain.size, like=weights)[index]
        if problem.bias and weights.any():
            column = problem.A.apply_transpose(weights / np.sqrt(weights.sum()))
            self._column = column.ravel()[index]
        if M is None:
            self.diagonal = np.full_like(self._column, self._gain * float(weights.mean()))
        else:
            M = M if self._is_whole else M.take(entries, 1) if is_array(M) else M[:, entries]
            self._gram = Gram(M, weights.ravel())
            whole = self._gram.diagonal
            self.diagonal = np.maximum(whole - self._column**2, 1e-12 * whole)
            if self.diagonal.sum() < 1e-3 * whole.sum():
                self._gram.precision = float  # the columns' means would drown the rest
        return index

    @property
    def is_formed(self) -> bool:
        return self._gram is not None and self._gram.matrix is not None

    def __call__(self, x: Array) -> Array:
        if self._gram:
            product = self._gram(x)
        else:
            A = self._problem.A
            product = A.primal_product(x.reshape(A.domain.shape), self._weights).ravel()
        return product - dot(self._column, x) * self._column if self._problem.bias else product
