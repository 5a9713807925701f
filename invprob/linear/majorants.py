"""Upper bounds on KᴴK that are diagonal in a basis with a fast transform."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, dtype_of, in_precision
from invprob.compute.device import as_array, to_device_of
from invprob.core.algebra import Filter
from invprob.core.bases import Basis, Cosine, Fourier, Standard
from invprob.core.krylov import golub_kahan
from invprob.core.operator import LinearOperator
from invprob.core.spectrum import Spectrum
from invprob.linear.grids.stationary_inverse import frequency_response

# The iteration diverges if a norm is a fifth too low. So many steps leave that to 1 case in 10⁴.
_LANCZOS_STEPS, _MARGIN = 20, 1.1


def common_basis(
    operators: Sequence[LinearOperator], own: Spectrum | None, is_complex: bool
) -> Basis:
    """The first basis that an operator offers. `own` is the spectrum behind the first, A."""
    A, *others = operators
    spectra = [own, *(K.spectrum() for K in others)]
    bases = [(s.unfolded() if is_complex else s).basis for s in spectra if s and not s.is_uniform]
    if own and own.basis.name == "diagonal":
        # A mask or a weighting loses less by a bound than a derivative does.
        bases.reverse()
    if bases:
        return bases[0]
    # Operators on images are seldom far from a convolution. Those on vectors may be anything, and
    # complex unknowns with no differences in their penalty are mostly a transform's coefficients.
    is_local = own is None and (A.stationary or (A.domain.ndim > 1 and not is_complex))
    return (Cosine if is_local else Standard)(A.domain.shape)


def in_basis(spectrum: Spectrum, basis: Basis, is_complex: bool) -> Spectrum | None:
    if spectrum.is_uniform:
        symbol = spectrum.symbol
        return Spectrum(basis, spectrum.values, None if symbol is None or symbol.ndim else symbol)
    spectrum = spectrum.unfolded() if is_complex else spectrum
    return spectrum if spectrum.basis == basis else None


def majorant(K: LinearOperator, basis: Basis, is_complex: bool, near: Array) -> Array:
    """Values of a diagonal in `basis` that is at least KᴴK, on the device of `near`."""
    spectrum = K.spectrum()
    if spectrum and (exact := in_basis(spectrum, basis, is_complex)):
        return to_device_of(exact.values, near)
    shape = np.ones(())
    if isinstance(basis, Fourier | Cosine):
        shape = to_device_of(frequency_response(K, basis), near)
        # Boundaries couple the frequencies, so the smallest values are not to be believed.
        shape += shape.mean() or 1
    elif spectrum:
        return np.asarray(spectrum.values.max())
    # The response bounds the numbers that occur, so it shows whether single precision holds them.
    precision = np.float32 if shape.ndim and 1e-24 < shape.mean() < 1e24 else float
    gains = in_precision(as_array(shape**-0.5), precision)
    return shape * _squared_norm(K @ Filter(basis, gains, K.domain), precision, near)


def _squared_norm(K: LinearOperator, precision: Any, near: Array) -> float:
    """A little more than ‖K‖²."""
    start = K.codomain.random(np.random.default_rng(0))
    start = start.astype(dtype_of(precision, K.codomain.is_complex))
    steps: list[tuple[Array, Array]] = []
    for step in islice(golub_kahan(K, to_device_of(start, near)), _LANCZOS_STEPS):
        # An orthogonal transform has shown all of itself after one step. Any larger singular
        # value would add its share of the random start to β, which is about 1/√size.
        if steps and step.beta <= 1e-3 * steps[0][1] / K.codomain.size**0.5:
            break
        steps.append((step.beta, step.alpha))
    beta, alpha = np.transpose(steps)
    return _MARGIN * float(np.linalg.norm(np.diag(alpha) + np.diag(beta[1:], -1), 2)) ** 2
