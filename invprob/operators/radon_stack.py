"""The Radon transform of a volume, whose slices may each have their own rotation axis."""

from collections.abc import Sequence

import numpy as np

from invprob.compute.arrays import Array
from invprob.core.operator import LinearOperator, Map
from invprob.operators.radon import Radon


class RadonStack(LinearOperator):
    """[slice, row, column] to [slice, angle, detector]. Unlike a batch, it is one unknown."""

    trusted = True

    def __init__(self, scanners: Sequence[Radon]) -> None:
        first, depth = scanners[0], len(scanners)
        super().__init__((depth, *first.domain.shape), (depth, *first.codomain.shape))
        self._scanners = scanners

    def _forward(self, f: Array) -> Array:
        return np.stack([A.apply(f[k]) for k, A in enumerate(self._scanners)])

    def _adjoint(self, g: Array) -> Array:
        return np.stack([A.apply_transpose(g[k]) for k, A in enumerate(self._scanners)])

    def dual_preconditioner(self, weights: Array, lam: float) -> Map:
        weights = weights.mean(axis=0) if weights.ndim == 3 else weights
        return self._scanners[0].dual_preconditioner(weights, lam)
