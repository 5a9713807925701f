"""A kernel matrix that the user has computed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.rkhs.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Precomputed(Kernel):
    """Looks its values up: a point is the number of a row."""

    gram: Array

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        return np.asarray(self.gram[np.ix_(X[:, 0].astype(int), Z[:, 0].astype(int))], dtype)

    def _diagonal(self, X: Array) -> Array:
        return np.asarray(self.gram.diagonal()[X[:, 0].astype(int)], float)

    def _coordinates(self, X: Array) -> Array:
        return self._matrix(X, X[:: len(X) // 32 + 1], X.dtype)

    def __repr__(self) -> str:
        return "the precomputed kernel"
