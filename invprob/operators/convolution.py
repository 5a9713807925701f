"""N-d convolution, with an exact adjoint for each boundary."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute import fft
from invprob.compute.arrays import Array, Shape, dtype_of, finite_array, in_precision, trailing
from invprob.compute.device import as_array, contiguous, on_device, place, to_device_of
from invprob.compute.stencil import convolved
from invprob.core.bases import Cosine, Fourier
from invprob.core.operator import Index, LinearOperator
from invprob.core.options import require_option
from invprob.core.space import ArraySpace, ShapeLike, as_shape
from invprob.core.spectrum import Spectrum

BOUNDARIES = ("valid", "periodic", "reflect", "zero")
_FEW_TAPS = 48  # are summed sooner than a transform is taken


class Convolution(LinearOperator):
    """(Af)[i] = Σₖ psf[k]·f[i + center − k], on arrays f of this shape.

    Beyond its edge f is taken to be "periodic", "zero", or its mirror image ("reflect":
    c b a | a b c). "valid" assumes nothing, and keeps only the shape − psf.shape + 1 outputs
    that f determines. `center` is psf.shape // 2 unless given. The psf is not normalised.

    A periodic convolution is solved by the FFT, and a reflecting one with a psf that is
    symmetric along each axis by the DCT.

    >>> (Convolution([1, 2, 3], 4, boundary="zero") @ np.array([0, 1, 0, 0])).round(9) + 0
    array([1., 2., 3., 0.])
    """

    trusted = batched = stationary = True

    def __init__(
        self,
        psf: ArrayLike,
        shape: ShapeLike,
        boundary: str = "reflect",
        *,
        center: ShapeLike | None = None,
    ) -> None:
        self.psf, shape = in_precision(finite_array(psf, "psf"), float).copy(), as_shape(shape)
        self.boundary = require_option(boundary, BOUNDARIES, "boundary")
        if self.psf.ndim != len(shape) or not self.psf.size:
            raise ValueError(
                f"psf has shape {self.psf.shape} but f has shape {shape}. Give the psf as many "
                "axes as f, of length 1 where there is no blur."
            )
        self.center = _checked_center(center, self.psf.shape)
        n, size, after = np.array(shape), np.array(self.psf.shape), np.array(self.center)
        before = size - 1 - after
        if boundary == "valid" and np.any(size > n):
            raise ValueError(
                f"psf of shape {self.psf.shape} does not fit inside f of shape {shape}, so no "
                'output is "valid". Enlarge the shape, or choose another boundary.'
            )
        # The output is a window of a periodic convolution on a grid that is large enough.
        start, length, needed = {
            "periodic": (0 * n, n, n),
            "valid": (before, n - size + 1, n),
            "zero": (0 * n, n, n + np.maximum(before, after)),
            "reflect": (before, n, n + size - 1),
        }[boundary]
        self._margins = list(zip(before, after, strict=True))
        self._has_few_taps = np.count_nonzero(self.psf) <= _FEW_TAPS and (
            np.prod((n + size - 1) / n) <= 2
        )
        self._window = tuple(slice(int(s), int(s + m)) for s, m in zip(start, length, strict=True))
        grid = shape if boundary == "periodic" else tuple(fft.fast_length(int(m)) for m in needed)
        self._basis = Fourier(grid, half=self.psf.dtype.kind == "f")
        self._transfers: dict[object, Array] = {}
        # The spectrum is worked out where the psf was given.
        self._psf = to_device_of(self.psf, psf)
        super().__init__(
            ArraySpace(shape, self.psf.dtype), ArraySpace(length.tolist(), self.psf.dtype)
        )

    def _transfer(self, like: Array) -> Array:
        key = place(like), dtype_of(like.dtype, False)
        if key not in self._transfers:
            psf, basis = to_device_of(in_precision(self.psf, like.dtype), like), self._basis
            self._transfers[key] = fft.transfer_function(psf, self.center, basis.shape, basis.half)
        return self._transfers[key]

    def _convolved(self, x: Array, adjoint: bool = False) -> Array:
        """x convolved or correlated with the psf, in the first entries of the result."""
        if on_device(x) or not self._has_few_taps:
            transfer = self._transfer(x)
            return self._basis.filter(transfer.conj() if adjoint else transfer, x)
        psf, center = self.psf, self.center
        if adjoint:
            psf, center = np.flip(psf).conj(), tuple(np.subtract(psf.shape, center) - 1)
        return convolved(x, psf, center, wrap=self.boundary == "periodic")

    def _forward(self, f: Array) -> Array:
        if self.boundary == "reflect":
            f = self._padded(f, "symmetric")
        return contiguous(self._convolved(f)[trailing(self._window)])

    def _adjoint(self, g: Array) -> Array:
        if self.boundary in ("valid", "reflect"):
            g = self._padded(g, "constant")
        f = self._convolved(g, adjoint=True)
        if self.boundary == "reflect":
            f = folded_margins(f[trailing(map(slice, g.shape[-self.psf.ndim :]))], self._margins)
        return contiguous(f[trailing(map(slice, self.domain.shape))])

    def _parameter_gradient(self, f: Array, y: Array) -> Array:
        """The correlation of y with f, at the psf's offsets."""
        f = self._padded(f, "symmetric") if self.boundary == "reflect" else f
        y = self._padded(y, "constant") if self.boundary in ("valid", "reflect") else y
        basis = Fourier(self._basis.shape, half=f.dtype.kind == y.dtype.kind == "f")
        spectrum = basis.analyse(y) * basis.analyse(f).conj()
        gradient = basis.synthesise(spectrum.reshape(-1, *basis.coefficient_shape).sum(axis=0))
        for axis, (size, n) in enumerate(zip(self.psf.shape, basis.shape, strict=True)):
            gradient = gradient.take((np.arange(size) - self.center[axis]) % n, axis)
        return as_array(gradient * float(np.prod(basis.shape)) ** 0.5)  # the basis is orthonormal

    def _padded(self, x: Array, mode: Any) -> Array:
        return as_array(np.pad(x, [(0, 0)] * (x.ndim - self.psf.ndim) + self._margins, mode))

    def spectrum(self) -> Spectrum | None:
        return self._spectrum

    @cached_property
    def _spectrum(self) -> Spectrum | None:
        if self.boundary == "periodic":
            return Spectrum.of_symbol(self._basis, self._transfer(self._psf))
        if self.boundary == "reflect" and self.is_symmetric:
            shape = self.domain.shape
            return Spectrum.of_symbol(
                Cosine(shape), fft.cosine_symbol(self.psf, self.center, shape)
            )
        return None

    @property
    def is_symmetric(self) -> bool:
        """Whether the psf is even along each axis about its origin."""
        centred = np.pad(self.psf, [(max(b - a, 0), max(a - b, 0)) for b, a in self._margins])
        rounding = 4 * np.finfo(float).eps * abs(centred).max()
        return all(
            abs(centred - np.flip(centred, k)).max() <= rounding for k in range(centred.ndim)
        )

    def completion(self) -> tuple[LinearOperator, Index] | None:
        if self.boundary != "valid":
            return None
        return Convolution(
            self.psf, self.domain.shape, "periodic", center=self.center
        ), self._window


def _checked_center(center: ShapeLike | None, shape: Shape) -> Shape:
    if center is None:
        return tuple(n // 2 for n in shape)
    index = np.atleast_1d(np.asarray(center))
    if (
        index.dtype.kind not in "iu"
        or index.shape != (len(shape),)
        or np.any((index < 0) | (index >= shape))
    ):
        raise ValueError(f"center is {center!r}. Give the index of one entry of the {shape} psf.")
    return tuple(index.tolist())


def folded_margins(padded: Array, margins: list[tuple[int, int]], mode: Any = "symmetric") -> Array:
    """The adjoint of `np.pad` along the last axes. It overwrites `padded`."""
    for axis, (before, after) in enumerate(margins, -len(margins)):
        n = padded.shape[axis] - before - after
        source = np.pad(np.arange(n), (before, after), mode)
        padded = padded.swapaxes(0, axis)
        if mode != "constant":
            for position in (*range(before), *range(before + n, before + n + after)):
                padded[before + source[position]] += padded[position]
        padded = padded[before : before + n].swapaxes(0, axis)
    return padded
