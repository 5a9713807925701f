"""The functions spanned by some centres, in an orthonormal basis."""

import math
from functools import cached_property

import numpy as np

from invprob.compute.arrays import EPS, Array, safe_divide
from invprob.compute.blas import blas_map, fitting_blas, serial_blas
from invprob.compute.device import as_array, on_device
from invprob.compute.threads import spans
from invprob.rkhs.function import Block, KernelFunction
from invprob.rkhs.kernel import Kernel, not_positive_definite
from invprob.rkhs.points import block_size, frozen_points

REDUNDANT = 1e-11  # the share of k(z, z) that the other centres must leave for z to be kept
_SINGLE_ERROR = 3e-7  # of a typical float32 kernel value, as a share of k(z, z)


class Span:
    """The basis L⁻¹·k(Z, ·), where K(Z, Z) = LLᵀ. Centres that add only rounding are dropped.

    All methods act on the last axis.
    """

    def __init__(self, kernel: Kernel, candidates: Array) -> None:
        with serial_blas():
            K = kernel(candidates, dtype=float)
        lengths = np.sqrt(np.maximum(np.einsum("ii->i", K), 0))
        if not lengths.any():
            raise ValueError(f"{kernel} vanishes at every centre, so they span no function.")
        K *= safe_divide(1, lengths)
        K *= safe_divide(1, lengths)[:, None]
        kept, self._inverse = _jittered(K, kernel) if on_device(K) else _pivoted(K)
        self.kernel, self.centers = kernel, frozen_points(candidates[kept])
        self.tolerates_single = on_device(K) and _is_above_single_rounding(self._inverse)
        """Whether a device may iterate with float32 kernel values, whatever λ is."""
        self._inverse *= safe_divide(1, lengths[kept])

    def __len__(self) -> int:
        return len(self.centers)

    @cached_property
    def raw_noise(self) -> float:
        """About what the rounding in a covariance of kernel values adds to one in this basis."""
        sizes = self.kernel.diagonal(self.centers.astype(float, copy=False))
        if not 1e-100 < sizes.max() < 1e100:  # squares might leave the range of floats
            return math.inf
        squares = np.einsum("ij,ij->j", self._inverse, self._inverse)
        return float(EPS * sizes.mean() * (squares @ sizes))

    @cached_property
    def single_noise(self) -> float:
        """About the largest mean square that float32 adds to the values of a function of norm 1."""
        Z = self.centers.astype(float, copy=False)
        if not 1e-6 < self.kernel.diagonal(Z).max() < 1e6:  # products might leave its range
            return math.inf
        c = self.coefficients(_weakest(self._inverse))
        single = self.kernel.matvec(Z, Z, c, dtype=np.float32)
        return float(np.mean((single - self.kernel.matvec(Z, Z, c)) ** 2))

    def coordinates(self, values: Array) -> Array:
        """The coordinates of the function that takes these values at the centres."""
        return _times_lower(values, self._inverse)

    def coefficients(self, coordinates: Array) -> Array:
        """c such that Σ cⱼ·k(·, zⱼ) has these coordinates, in double precision."""
        with serial_blas():
            return as_array(coordinates @ self._inverse)

    def function(self, coordinates: Array) -> KernelFunction:
        return KernelFunction(self.kernel, [Block(self.centers, self.coefficients(coordinates))])

    def features(self, X: Array) -> Array:
        """The basis functions at X, of shape (len(X), len(self))."""
        return self.coordinates(self.kernel(X, self.centers, dtype=float))


def basis(kernel: Kernel, centers: Array, inverse: Array, X: Array) -> Array:
    """L⁻¹·k(centers, x) for each row x, on all cores."""

    def part(rows: slice) -> Array:
        return _times_lower(kernel(X[rows], centers, dtype=float), inverse)

    return np.concatenate(blas_map(part, spans(len(X), block_size(192, X)), on=X))


def _times_lower(values: Array, lower: Array) -> Array:
    """values·lowerᵀ by blocks, which skips the zeros and, unlike SciPy, frees the GIL."""
    out = np.empty(values.shape, np.result_type(values, float), like=values)
    with serial_blas():
        for block in spans(len(lower), 2048 if on_device(values) else 256):
            np.matmul(values[..., : block.stop], lower[block, : block.stop].T, out=out[..., block])
    return out


def _pivoted(K: Array) -> tuple[Array, Array]:
    """The centres to keep, and their L⁻¹."""
    from scipy.linalg.lapack import dpstrf, dtrtri

    with fitting_blas(len(K)):
        lower, order, rank, _ = dpstrf(K.T, tol=REDUNDANT, lower=True, overwrite_a=True)
        inverse, _ = dtrtri(lower[:rank, :rank], lower=True, overwrite_c=True)
    for k in range(1, rank):  # `tril` would take as long as the inversion
        inverse[:k, k] = 0
    return order[:rank] - 1, inverse


def _jittered(K: Array, kernel: Kernel) -> tuple[Array, Array]:
    """Devices do not pivot. A shift of the same size damps what pivoting would drop."""
    from invprob.compute.tensors import inverse_factor

    try:
        return np.arange(len(K)), inverse_factor(K, max(REDUNDANT, 10 * EPS * len(K)))
    except np.linalg.LinAlgError:
        raise not_positive_definite(kernel) from None


def _weakest(inverse: Array) -> Array:
    """The coordinates, of length 1, that need about the largest coefficients."""
    x = np.random.default_rng(0).standard_normal(len(inverse))
    for _ in range(6):
        x = inverse @ (x @ inverse)
        x = x / math.sqrt(np.vdot(x, x))
    return as_array(x)


def _is_above_single_rounding(inverse: Array) -> bool:
    """Whether float32 leaves even the weakest function of the span nearly intact, whatever λ is.

    With unit coefficients that function has values of about σ/√m, where σ is the least eigenvalue
    of the centres' matrix, and rounding adds the error of one kernel value to each.
    """
    c = _weakest(inverse) @ inverse
    return bool(10 * _SINGLE_ERROR * math.sqrt(len(c)) * np.vdot(c, c) < 1)
