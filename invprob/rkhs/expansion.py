"""The kernel matrix between many rows and a few centres, as an operator that never stores it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, in_precision
from invprob.core.operator import LinearOperator
from invprob.core.space import ArraySpace
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.points import row_blocks


class Expansion(LinearOperator):
    """c ↦ K(X, Z)·c in double precision. X is read in blocks, and is some of n rows."""

    trusted = batched = samples = True

    def __init__(self, points: Array, kernel: Kernel, centers: Array, n: int) -> None:
        kernel(points[:1], centers[:1])  # names a mismatch of the features
        super().__init__(len(centers), ArraySpace(len(points), weights=1 / n))
        self.points, self.kernel, self.centers = points, kernel, centers.astype(float)

    def _forward(self, c: Array) -> Array:
        X = self.points
        parts = [self.kernel.matvec(X[rows], self.centers, c) for rows in row_blocks(X)]
        return np.concatenate(parts, axis=-1)

    def _adjoint(self, g: Array) -> Array:
        shape = *g.shape[:-1], len(self.centers)
        values = np.zeros(shape, np.result_type(g, float), like=g)
        for rows, X in self._blocks(g):
            values += self.kernel.matvec(self.centers, X, g[..., rows])
        return values

    def primal_product(self, c: Array, weights: Array) -> Array:
        if np.iscomplexobj(c):
            return np.asarray(super().primal_product(c, weights))
        return self.normal(c, np.broadcast_to(weights, len(self.points)), np.zeros(c.shape[:-1]))

    def normal(self, c: Array, weights: Array, mean: Array, precision: Any = float) -> Array:
        """KᵀW(Kc − mean), in one pass over kernel values of this precision."""
        flat, unit = c.reshape(-1, len(self.centers)), 2.0 ** math.frexp(float(abs(c).max()))[1]
        values, flat = np.zeros_like(flat), in_precision(flat / unit, precision)
        for rows, X in self._blocks(weights):
            values += self.kernel._normal(
                X, self.centers, flat, weights[rows], np.ravel(mean) / unit
            )
        return unit * values.reshape(c.shape)

    def _blocks(self, factors: Array) -> Iterator[tuple[Array, Array]]:
        """Indices and float64 points of the rows with a non-zero factor, a block at a time."""
        used = np.flatnonzero(factors.reshape(-1, len(self.points)).any(axis=0))
        for block in row_blocks(self.points[: len(used)]):
            yield used[block], self.points[used[block]].astype(float, copy=False)
