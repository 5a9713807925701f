"""Many small Hermitian positive definite Toeplitz systems at once."""

from functools import partial

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, in_precision, squared_modulus
from invprob.compute.constant import Constant
from invprob.compute.device import on_device
from invprob.compute.threads import spans

_CHUNK_SIZE, _DEVICE_CHUNK_SIZE = 2**18, 2**24


class ToeplitzInverse:
    """T⁻¹ for each first column `columns[:, k...]`, in O(p²) time and O(p) memory apiece.

    Levinson's recursion finds a with Ta = e₁·E. By the formula of Gohberg and Semencul,
    T⁻¹ = (AAᴴ − BBᴴ)/E for the triangular Toeplitz matrices of a and of its reversal.
    """

    def __init__(self, columns: Array) -> None:
        self._shape, order = columns.shape, len(columns)
        columns = columns.reshape(order, -1)
        a = np.zeros_like(columns)
        a[0] = 1
        # The shift keeps the matrices definite in spite of rounding.
        power = columns[0].real + 1e-13 * order * columns[0].real.max()
        for k in range(1, order):
            reflection = -np.einsum("i...,i...->...", columns[k:0:-1], a[:k]) / power
            a[: k + 1] += reflection * a[k::-1].conj()
            power = power * (1 - squared_modulus(reflection))
        a /= np.sqrt(power)
        length = fft.fast_length(2 * order)
        self._factor = Constant(np.ascontiguousarray(fft.along("fft", a.T, length)))
        # The transform of a's reversal is the conjugate of a's, times this.
        self._reversal = Constant(np.exp(-2j * np.pi * order * np.arange(length) / length))

    def apply(self, x: Array) -> Array:
        """T⁻¹x, for x shaped as the columns after any batch axes."""
        factor, reversal = self._factor.near(x), self._reversal.near(x)
        order, (count, length) = self._shape[0], factor.shape
        forward, inverse = (partial(fft.along, name, length=length) for name in ("fft", "ifft"))
        room = _DEVICE_CHUNK_SIZE if on_device(x) else _CHUNK_SIZE
        systems = x.reshape(-1, order, count).swapaxes(1, 2)
        solved = np.empty_like(systems)
        for chunk in spans(count, max(1, room // (length * len(systems)))):
            a, part = factor[chunk], systems[:, chunk]
            # The two terms nearly cancel, so they are formed in double precision.
            spectrum = forward(in_precision(part, float))
            first, second = (
                c * forward(inverse(c.conj() * spectrum)[..., :order])
                for c in (a, a.conj() * reversal)
            )
            first -= second
            solved[:, chunk] = inverse(first)[..., :order]
        return solved.swapaxes(1, 2).reshape(x.shape)
