"""Diagonalisations of AᴴA, and how those of several operators combine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from invprob.compute.arrays import Array, squared_modulus
from invprob.compute.device import as_array, beside
from invprob.core.bases import Basis, Fourier


@dataclass(frozen=True)
class Spectrum:
    """AᴴA = Uᴴ·diag(values)·U, where U is the transform of `basis`.

    `values` broadcasts to the basis's coefficients; a single number holds in every basis.
    If A itself is diagonal, A = Uᴴ·diag(symbol)·U, build the spectrum with `of_symbol`:
    it is then kept through products and sums, and solves are faster and more accurate.

    >>> shift = Spectrum.of_symbol(Fourier((4,)), np.fft.fft([0, 2, 0, 0]))
    >>> shift.values
    array([4., 4., 4., 4.])
    """

    basis: Basis
    values: Array
    symbol: Array | None = None

    @staticmethod
    def of_symbol(basis: Basis, symbol: Array) -> "Spectrum":
        return Spectrum(basis, as_array(squared_modulus(symbol)), symbol)

    @property
    def is_uniform(self) -> bool:
        return np.ndim(self.values) == 0

    def scaled(self, factor: Array) -> "Spectrum":
        """The spectrum of factor·A."""
        spectrum = self.unfolded() if factor.dtype.kind == "c" else self
        symbol = None if spectrum.symbol is None else as_array(factor.item() * spectrum.symbol)
        return Spectrum(spectrum.basis, as_array(abs(factor.item()) ** 2 * spectrum.values), symbol)

    def near(self, x: Array) -> "Spectrum":
        """The same spectrum on x's device."""
        symbol = None if self.symbol is None else beside(self.symbol, x)
        return Spectrum(self.basis, beside(self.values, x), symbol)

    def unfolded(self) -> "Spectrum":
        """The same spectrum in a basis that also takes complex arrays."""
        basis = self.basis
        if not (isinstance(basis, Fourier) and basis.half):
            return self
        symbol = None if self.symbol is None else basis.unfold(self.symbol)
        return Spectrum(Fourier(basis.shape), basis.unfold(self.values), symbol)


def in_one_basis(spectra: Sequence[Spectrum | None], real: bool) -> list[Spectrum] | None:
    """The spectra in a basis that they share, for real or complex arrays; None if there is none."""
    known = [spectrum for spectrum in spectra if spectrum is not None]
    if len(known) < len(spectra):
        return None
    if not real or len({s.basis for s in known if not s.is_uniform}) > 1:
        known = [spectrum.unfolded() for spectrum in known]
    bases = {s.basis for s in known if not s.is_uniform} or {known[-1].basis}
    if len(bases) > 1:
        return None
    [basis] = bases
    return [replace(spectrum, basis=basis) for spectrum in known]
