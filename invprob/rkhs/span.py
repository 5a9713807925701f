"""The functions spanned by some centres, in an orthonormal basis."""

import numpy as np

from invprob.compute.arrays import Array, ratio
from invprob.compute.blas import serial_blas
from invprob.compute.threads import spans
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.points import frozen_points

_REDUNDANT = 1e-11  # the share of k(z, z) that the other centres must leave for z to be kept


class Span:
    """The basis L⁻¹·k(Z, ·), where K(Z, Z) = LLᵀ. Centres that add only rounding are dropped.

    All methods act on the last axis.
    """

    def __init__(self, kernel: Kernel, candidates: Array) -> None:
        from scipy.linalg.lapack import dpstrf, dtrtri

        K = kernel(candidates, dtype=float)
        lengths = np.sqrt(np.maximum(K.diagonal(), 0))
        K *= ratio(1, lengths)
        K *= ratio(1, lengths)[:, None]
        lower, order, rank, _ = dpstrf(K.T, tol=_REDUNDANT, lower=True, overwrite_a=True)
        if rank == 0:
            raise ValueError(f"{kernel} vanishes at every centre, so they span no function.")
        kept = order[:rank] - 1
        self.kernel, self.centers = kernel, frozen_points(candidates[kept])
        inverse, _ = dtrtri(lower[:rank, :rank], lower=True, overwrite_c=True)
        self._inverse = np.tril(inverse)
        self._inverse /= lengths[kept]

    def __len__(self) -> int:
        return len(self.centers)

    def coordinates(self, values: Array) -> Array:
        """The coordinates of the function that takes these values at the centres."""
        out = np.empty(values.shape, np.result_type(values, float))
        with serial_blas():  # by blocks, which skips the zeros and, unlike SciPy, frees the GIL
            for block in spans(len(self), 256):
                rows = self._inverse[block, : block.stop]
                np.matmul(values[..., : block.stop], rows.T, out=out[..., block])
        return out

    def coefficients(self, coordinates: Array) -> Array:
        """c such that Σ cⱼ·k(·, zⱼ) has these coordinates, in double precision."""
        with serial_blas():
            return np.asarray(coordinates @ self._inverse)

    def features(self, X: Array) -> Array:
        """The basis functions at X, of shape (len(X), len(self))."""
        return self.coordinates(self.kernel(X, self.centers, dtype=float))
