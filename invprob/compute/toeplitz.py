"""Many small Hermitian positive definite Toeplitz systems at once."""

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, in_precision, squared_modulus
from invprob.compute.constant import Constant
from invprob.compute.device import as_array, on_device
from invprob.compute.threads import spans

# Transforms up to this order are matrix products, on chunks too small for BLAS to start threads.
_SMALL_ORDER, _CHUNK_WORK = 64, 2**16


class ToeplitzInverse:
    """T⁻¹ for each first column `columns[:, k...]`, in O(p²) time and O(p) memory apiece.

    Levinson's recursion finds a with Ta = e₁·E. By the formula of Ammar and Gader,
    T⁻¹ = (SCᴴ + SᴴC)/2E for the circulant C and the skew-circulant S with first column a.
    """

    def __init__(self, columns: Array) -> None:
        self._order = order = len(columns)
        columns = columns.reshape(order, -1)
        a = np.zeros_like(columns)
        a[0] = 1
        # The shift keeps the matrices definite in spite of rounding.
        power = columns[0].real + 1e-13 * order * columns[0].real.max()
        for k in range(1, order):
            reflection = -np.einsum("i...,i...->...", columns[k:0:-1], a[:k]) / power
            a[: k + 1] += reflection * a[k::-1].conj()
            power = power * (1 - squared_modulus(reflection))
        a /= np.sqrt(2 * power)
        # A skew-circulant matrix is a circulant one between these phases.
        self._phases = Constant(np.exp(1j * np.pi * np.arange(order) / order)[:, None])
        self._matrices: list[Constant] = []
        if order <= _SMALL_ORDER:
            stages = [self._stage(k, np.eye(order, dtype=complex)) for k in range(3)]
            self._matrices = list(map(Constant, stages))
        self._spectra = [
            Constant(fft.along("fft", x, order, 0)) for x in (a * self._phases.value, a)
        ]

    def _stage(self, k: int, x: Array) -> Array:
        """0: into C's eigenvectors. 1: from those to S's. 2: from those back. It overwrites x."""
        if self._matrices:
            return as_array(self._matrices[k].near(x) @ x)
        if k:
            phases = self._phases.near(x)
            x = fft.along("ifft", x, self._order, -2) * (phases if k == 1 else phases.conj())
        return x if k == 2 else fft.along("fft", x, self._order, -2)

    def apply(self, x: Array) -> Array:
        """T⁻¹x, for x shaped as the columns after any batch axes."""
        skew, circulant = (spectrum.near(x) for spectrum in self._spectra)
        order, count = skew.shape
        systems = x.reshape(-1, order, count)
        solved = np.empty_like(systems)
        step = count if on_device(x) else max(16, _CHUNK_WORK // order**2)
        for chunk in spans(count, step):
            s, c = skew[:, chunk], circulant[:, chunk]
            # The two terms nearly cancel, so they are formed in double precision.
            y = self._stage(0, in_precision(systems[..., chunk], float).copy())
            y = s * self._stage(1, c.conj() * y) + s.conj() * self._stage(1, c * y)
            solved[..., chunk] = self._stage(2, y)
        return solved.reshape(x.shape)
