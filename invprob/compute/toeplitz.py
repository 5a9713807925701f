"""Many small Hermitian positive definite Toeplitz systems at once."""

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, in_precision, squared_modulus


class ToeplitzInverse:
    """T⁻¹ for each first column `columns[:, k...]`, in O(p²) time and O(p) memory apiece.

    Levinson's recursion finds a with Ta = e₁·E. By the formula of Gohberg and Semencul,
    T⁻¹ = (AAᴴ − BBᴴ)/E for the triangular Toeplitz matrices of a and of its reversal.
    """

    def __init__(self, columns: Array) -> None:
        from scipy.fft import fft as transform

        self._axis, self._order = -columns.ndim, len(columns)
        a = np.zeros_like(columns)
        a[0] = 1
        # The shift keeps the matrices definite in spite of rounding.
        power = columns[0].real + 1e-13 * self._order * columns[0].real.max()
        for k in range(1, self._order):
            reflection = -np.einsum("i...,i...->...", columns[k:0:-1], a[:k]) / power
            a[: k + 1] += reflection * a[k::-1].conj()
            power = power * (1 - squared_modulus(reflection))
        b = np.roll(a[::-1].conj(), 1, axis=0)
        b[0] = 0
        self._length = fft.fast_length(2 * self._order - 1)
        self._factors = [transform(c / np.sqrt(power), self._length, axis=0) for c in (a, b)]

    def apply(self, x: Array) -> Array:
        """T⁻¹x, for x shaped as the columns after any batch axes."""
        from scipy.fft import fft as forward
        from scipy.fft import ifft as inverse

        options = {"axis": self._axis, "overwrite_x": True, "workers": fft.workers(x.size)}
        head = (..., slice(self._order), *[slice(None)] * (-self._axis - 1))
        # The two terms nearly cancel, so they are formed in double precision.
        spectrum = forward(in_precision(x, float), self._length, **options)
        first, second = (
            factor
            * forward(inverse(factor.conj() * spectrum, **options)[head], self._length, **options)
            for factor in self._factors
        )
        first -= second
        return in_precision(inverse(first, **options)[head], x.dtype)
