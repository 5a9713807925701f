"""The kernel matrix between many rows and a few centres, as an operator that never stores it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, in_precision
from invprob.compute.blas import blas_map, blas_stream
from invprob.core.operator import LinearOperator
from invprob.core.space import ArraySpace
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.points import row_tasks


class Expansion(LinearOperator):
    """c ↦ K(X, Z)·c in double precision. X is read in blocks, and is some of n rows."""

    trusted = batched = samples = True

    def __init__(self, points: Array, kernel: Kernel, centers: Array, n: int) -> None:
        kernel(points[:1], centers[:1])  # names a mismatch of the features
        super().__init__(len(centers), ArraySpace(len(points), weights=1 / n))
        self.points, self.kernel, self.centers = points, kernel, centers.astype(float)

    def _forward(self, c: Array) -> Array:
        def values(rows: slice) -> Array:
            return self.kernel.matvec(self.points[rows], self.centers, c)

        tasks = row_tasks(self.points, len(self.centers))
        return np.concatenate(blas_map(values, tasks, on=self.points), axis=-1)

    def _adjoint(self, g: Array) -> Array:
        zero = np.zeros((*g.shape[:-1], len(self.centers)), np.result_type(g, float), like=g)
        return self._sum(lambda X, factors: self.kernel.matvec(self.centers, X, factors), g, zero)

    def primal_product(self, c: Array, weights: Array) -> Array:
        if np.iscomplexobj(c):
            return np.asarray(super().primal_product(c, weights))
        return self.normal(c, np.broadcast_to(weights, len(self.points)), np.zeros(c.shape[:-1]))

    def normal(self, c: Array, weights: Array, mean: Array, precision: Any = float) -> Array:
        """KᵀW(Kc − mean), in one pass over kernel values of this precision."""
        flat, unit = c.reshape(-1, len(self.centers)), 2.0 ** math.frexp(float(abs(c).max()))[1]
        v, mean = in_precision(flat / unit, precision), np.ravel(mean) / unit

        def term(X: Array, w: Array) -> Array:
            return self.kernel._normal(X, self.centers, v, w, mean)

        return unit * self._sum(term, weights, np.zeros_like(flat)).reshape(c.shape)

    def _sum(self, term: Callable[[Array, Array], Array], factors: Array, zero: Array) -> Array:
        """Σ term(float64 points, their factors) over blocks of the rows with a non-zero factor."""
        used = np.flatnonzero(factors.reshape(-1, len(self.points)).any(axis=0))

        def task(block: slice) -> Array:
            rows = used[block]
            return term(self.points[rows].astype(float, copy=False), factors[..., rows])

        tasks = row_tasks(self.points[: len(used)], len(self.centers))
        return sum(blas_stream(task, tasks, on=self.points), zero)
