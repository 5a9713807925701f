"""Approximate inverses of AᴴWA + λLᴴL, from what A and L offer."""

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, dtype_of, flatten, in_precision, ratio, trailing
from invprob.compute.device import beside
from invprob.core.bases import Basis, Cosine, Fourier
from invprob.core.operator import LinearOperator, Map
from invprob.core.space import ArraySpace
from invprob.solvers.bands import missing_data_preconditioner
from invprob.solvers.problem import Problem
from invprob.solvers.sparse_factors import banded_preconditioner

_SLANTED = 0.1  # the odd part of an impulse response, as a share of its norm
_PADDING = 8


def primal_preconditioner(problem: Problem, lam: float, stationary: bool = False) -> Map | None:
    """A's own offer, or else the inverse of H's diagonal in a basis that suits A and L.

    `stationary` says that both are known to be so, whatever they declare.
    """
    # At λ = 0 a preconditioner would change which least-squares solution is reached.
    if lam == 0:
        return None
    offered = problem.A.primal_preconditioner(problem.weights, lam) if problem.L is None else None
    if offered or not isinstance(problem.domain, ArraySpace):
        return offered
    if close := _framed(problem, lam) or banded_preconditioner(problem, lam):
        return close
    diagonal = _approximate_diagonal(problem, lam, stationary)
    if diagonal is None:
        return None
    basis, values = diagonal
    values, window = beside(values, problem.g), trailing(map(slice, problem.domain.shape))
    gains = in_precision(
        ratio(1, values * (values > problem.eps**2 * values.max())), problem.g.dtype
    )

    def precondition(r: Array) -> Array:
        filtered = in_precision(basis.filter(gains, r)[window], r.dtype)
        return filtered if problem.is_complex else filtered.real

    return precondition


def _framed(problem: Problem, lam: float) -> Map | None:
    """For part of a periodic convolution B, with L made periodic too. By Woodbury's identity the
    inverse for complete data, H⁻¹, gains H⁻¹Bᴴ·R⁻¹·BH⁻¹, with the R of `completion`."""
    L, offer = problem.L, problem.A.completion()
    if offer is None or L is None or not L.stationary or not problem.A.is_real:
        return None
    whole, index = offer
    spectrum = (np.sqrt(problem.weights.mean()) * whole).spectrum()
    if spectrum is None or spectrum.symbol is None or not isinstance(spectrum.basis, Fourier):
        return None
    basis, spectrum = spectrum.basis, spectrum.near(problem.g)
    assert spectrum.symbol is not None
    penalty = lam * beside(frequency_response(L, basis), problem.g)
    diagonal = spectrum.values + penalty
    observed = np.zeros(basis.shape, bool, like=problem.g)
    observed[index] = problem.weights > 0
    missing = np.flatnonzero(~observed)
    fill = missing_data_preconditioner(basis, ratio(penalty, diagonal), observed, missing)
    if fill is None or problem.is_complex or not diagonal.all():
        return None
    inverse, reach = 1 / diagonal, spectrum.symbol / diagonal

    def precondition(r: Array) -> Array:
        coefficients = basis.analyse(r)
        image = basis.synthesise(reach * coefficients)
        filled = np.zeros_like(image)
        ndim = observed.ndim
        flatten(filled, ndim)[..., missing] = fill(flatten(image, ndim)[..., missing])
        z = inverse * coefficients + reach.conj() * basis.analyse(filled)
        return in_precision(basis.synthesise(z), r.dtype)

    return precondition


def _approximate_diagonal(
    problem: Problem, lam: float, stationary: bool
) -> tuple[Basis, Array] | None:
    A, L, weight = problem.A, problem.L, problem.weights.mean()
    if spectra := problem.joint_spectra(A):
        data, penalty = spectra
        return data.basis, weight * data.values + lam * penalty.values
    own = None if L is None else problem.penalty_spectrum
    if stationary or (A.stationary and (L is None or L.stationary)):
        response = _impulse_response(A)
        is_periodic = own and isinstance(own.basis, Fourier)
        basis = own.basis if own and is_periodic else _basis_for(problem, response)
        data_term = weight * _diagonal(response, basis)
        penalty_term = lam * (1.0 if L is None else frequency_response(L, basis))
        # Boundaries couple the frequencies, so the smallest values are not to be believed.
        floor = 0.1 * np.sqrt(np.max(data_term) * np.mean(penalty_term))
        return basis, data_term + penalty_term + floor
    if own is None or own.is_uniform:
        return None
    gain = np.max(ratio(problem.squared_rhs, problem.squared_data))
    return own.basis, gain + lam * own.values


def _basis_for(problem: Problem, response: Array) -> Basis:
    """Cosines miss a slant in the response, which padded waves keep. They still suit an operator
    that reflects at its edges, and so leaves a constant as it is."""
    centred = response[tuple(slice(1 - n % 2, None) for n in response.shape)]
    odd = max(np.linalg.norm(centred - np.flip(centred, k)) for k in range(centred.ndim))
    if odd > _SLANTED * np.linalg.norm(centred):
        level = abs(problem.A.apply(np.ones_like(response)))
        if level.min() < 0.99 * level.max():
            grid = tuple(n if n == 1 else fft.fast_length(n + _PADDING) for n in response.shape)
            return Fourier(grid, half=not problem.is_complex)
    return Cosine(response.shape)


def frequency_response(A: LinearOperator, basis: Basis) -> Array:
    """The diagonal of AᴴA in a cosine or Fourier basis, if it acts everywhere as at the centre."""
    return _diagonal(_impulse_response(A), basis)


def _impulse_response(A: LinearOperator) -> Array:
    impulse = np.zeros(A.domain.shape, dtype_of(float, A.domain.is_complex))
    impulse[tuple(n // 2 for n in impulse.shape)] = 1
    return A.primal_product(impulse, np.ones(()))  # type: ignore[no-any-return]


def _diagonal(response: Array, basis: Basis) -> Array:
    centre = tuple(n // 2 for n in response.shape)
    if isinstance(basis, Fourier):
        return abs(fft.transfer_function(response, centre, basis.shape, basis.half))
    return abs(fft.cosine_symbol(response, centre, basis.shape))
