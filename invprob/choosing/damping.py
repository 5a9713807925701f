"""A damping for the long waves that neither A nor L sees.

No λ keeps the noise in those waves from growing without bound, as in seismic inversion, whose
wavelet has no low frequencies. Solvers that stop early never reach them; an exact one does.
"""

import math
from functools import reduce

import numpy as np

from invprob.compute.arrays import Array, Shape
from invprob.core.algebra import Identity, on_grid_of
from invprob.core.blocks import stack
from invprob.core.operator import LinearOperator
from invprob.core.space import ArraySpace
from invprob.linear.nullspace import mean_square_gain

# Squared gains as shares of the operator's mean. First differences pass the longest wave of a
# grid of 2,000 points with the first, and need no damping.
_UNSEEN, _UNPENALISED, _SEEN = 1e-6, 1e-3, 1e-2


def damped(A: LinearOperator, L: LinearOperator) -> LinearOperator | None:
    """[L; √μ·I], if A and L both miss the longest wave on their grid.

    All waves that are too long for A then get the penalty μ of the first that it sees.
    """
    A, L = on_grid_of(A, L.domain), on_grid_of(L, A.domain)
    spaces = A.domain, A.codomain, L.codomain
    if not (all(isinstance(space, ArraySpace) for space in spaces) and L.domain.matches(A.domain)):
        return None
    shape, like = A.domain.shape, np.ones(1)
    frequency = math.pi / max(shape)
    wave = _wave(shape, frequency)
    if _gain(L, wave) > _UNPENALISED * mean_square_gain(L, like):
        return None
    if not _gain(A, wave) < _UNSEEN * (mean := mean_square_gain(A, like)):
        return None
    while frequency < 1 and _gain(A, wave) < _SEEN * mean:
        wave = _wave(shape, frequency := frequency * 2**0.5)
    return stack([L, _gain(L, wave) ** 0.5 * Identity(L.domain)])


def _wave(shape: Shape, frequency: float) -> Array:
    return reduce(np.multiply.outer, (np.cos(frequency * (np.arange(n) + 0.5)) for n in shape))


def _gain(A: LinearOperator, f: Array) -> float:
    image = A.apply(f)
    return float(A.codomain.unweighted().dot(image, image) / np.vdot(f, f))
