"""Many small Hermitian positive definite Toeplitz systems at once."""

from collections.abc import Callable
from functools import partial

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, squared_modulus
from invprob.compute.constant import Constant
from invprob.compute.device import on_device
from invprob.compute.threads import spans

# Transforms up to this order are matrix products, on chunks too small for BLAS to start threads.
_SMALL_ORDER, _CHUNK_WORK = 48, 2**16
_CHUNK_SIZE = 2**15


class ToeplitzInverse:
    """T⁻¹ for each first column `columns[:, k...]`, in O(p²) time and O(p) memory apiece.

    Levinson's recursion finds a with Ta = e₁·E. By the formula of Ammar and Gader,
    T⁻¹ = (SCᴴ + SᴴC)/2E for the circulant C and the skew-circulant S with first column a.
    """

    def __init__(self, columns: Array) -> None:
        order = len(columns)
        columns = np.ascontiguousarray(columns).reshape(order, -1)
        a = np.zeros_like(columns)
        a[0] = 1
        # The shift keeps the matrices definite in spite of rounding.
        power = columns[0].real + 1e-13 * order * columns[0].real.max()
        for k in range(1, order):
            reflection = -np.sum(columns[k:0:-1] * a[:k], axis=0) / power
            a[: k + 1] += reflection * a[k::-1].conj()
            power = power * (1 - squared_modulus(reflection))
        a /= np.sqrt(2 * power)
        # A skew-circulant matrix is a circulant one between these phases.
        phases = np.exp(1j * np.pi * np.arange(order) / order)[:, None]
        self._phases = Constant(phases)
        self._spectra = Constant(fft.along("fft", np.stack([a * phases, a]), order, 1))
        self._matrices = None
        if order <= _SMALL_ORDER:
            matrices = [change(np.eye(order, dtype=complex)) for change in _changes(phases)]
            self._matrices = Constant(np.stack(matrices))

    def apply(self, x: Array) -> Array:
        """T⁻¹x, for x shaped as the columns after any batch axes."""
        skew, circulant = self._spectra.near(x)
        order, count = skew.shape
        if self._matrices:
            changes = [matrix.__matmul__ for matrix in self._matrices.near(x)]
            step = _CHUNK_WORK // order**2
        else:
            changes, step = _changes(self._phases.near(x)), _CHUNK_SIZE // order
        into, across, back = changes
        systems = x.reshape(-1, order, count)
        solved = np.empty_like(systems)
        for chunk in spans(count, count if on_device(x) else step):
            s, c = skew[:, chunk], circulant[:, chunk]
            # The two terms nearly cancel, so they are formed in double precision.
            y = into(systems[..., chunk].astype(complex))
            solved[..., chunk] = back(s * across(c.conj() * y) + s.conj() * across(c * y))
        return solved.reshape(x.shape)


def _changes(phases: Array) -> list[Callable[[Array], Array]]:
    """Of basis: into C's eigenvectors, across to S's, and back. Each overwrites its columns."""
    forward, inverse = (partial(fft.along, n, length=len(phases), axis=-2) for n in ("fft", "ifft"))
    return [forward, lambda x: forward(phases * inverse(x)), lambda x: phases.conj() * inverse(x)]
