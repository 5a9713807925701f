"""A kernel on standardised features, for points that stay raw."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.rkhs.kernel import Kernel


@dataclass(frozen=True)
class Standardized(Kernel):
    """kernel((x − mean)·factors, (z − mean)·factors). A factor of 0 ignores a feature."""

    kernel: Kernel
    mean: tuple[float, ...] = field(repr=False)
    factors: tuple[float, ...] = field(repr=False)

    def transform(self, X: Array) -> Array:
        if X.shape[1] != len(self.mean):
            raise ValueError(f"The points have {X.shape[1]} features, not {len(self.mean)}.")
        out: Array = np.subtract(X, np.array(self.mean), dtype=float)
        out *= np.array(self.factors)
        return out

    def _both(self, X: Array, Z: Array) -> tuple[Array, Array]:
        x = self.transform(X)
        return x, x if Z is X else self.transform(Z)

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        return self.kernel._matrix(*self._both(X, Z), dtype)

    def _matvec(self, X: Array, Z: Array, v: Array) -> Array:
        return self.kernel._matvec(*self._both(X, Z), v)

    def _group_sums(self, X: Array, Z: Array, factors: Array) -> Array:
        return self.kernel._group_sums(*self._both(X, Z), factors)

    def _normal(self, X: Array, Z: Array, v: Array, weights: Array, mean: Array) -> Array:
        return self.kernel._normal(*self._both(X, Z), v, weights, mean)

    def _diagonal(self, X: Array) -> Array:
        return self.kernel._diagonal(self.transform(X))

    def _coordinates(self, X: Array) -> Array:
        return self.kernel._coordinates(self.transform(X))

    def _is_costly(self, features: int, vectors: int) -> bool:
        return self.kernel._is_costly(features, vectors)
