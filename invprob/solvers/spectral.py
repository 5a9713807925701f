"""Direct solves in a basis that diagonalises both AᴴA and LᴴL: FFT, DCT, Kronecker."""

from collections.abc import Iterator

import numpy as np

from invprob.compute.arrays import EPS, Array, in_precision, ratio
from invprob.core.space import Vector
from invprob.core.spectrum import Spectrum
from invprob.solvers.certificate import Method, Point, Step, bounded, certify, residuals, unbounded
from invprob.solvers.problem import Problem

# Beyond this, normal equations leave too few digits.
_MAX_CONDITION = 1e13


class Filter:
    """H = AᴴA + λLᴴL in a basis where it is diagonal, in the precision of the data."""

    def __init__(self, problem: Problem, lam: float, data: Spectrum, penalty: Spectrum) -> None:
        self.basis, self._problem = data.basis, problem
        self.penalty, self.power = lam * penalty.values, data.values
        self.diagonal = self.power + self.penalty
        self.regular = self.diagonal > (16 * EPS) ** 2 * self.power.max()
        self.inverse = self.working(ratio(1, self.diagonal * self.regular))
        self.symbol = None if data.symbol is None else self.working(data.symbol)

    def working(self, x: Array) -> Array:
        return in_precision(np.asarray(x), self._problem.g.dtype)

    def synthesise(self, coefficients: Array) -> Array:
        f = self.working(self.basis.synthesise(coefficients))
        return f if self._problem.is_complex else f.real


def spectral(problem: Problem, lam: float) -> Method | None:
    """Divide by the diagonal of H."""
    spectra = None if problem.bias else problem.joint_spectra(problem.whitened)
    if spectra is None:
        return None
    H = Filter(problem, lam, *spectra)
    basis = H.basis
    if (
        H.symbol is None
        and np.min(H.diagonal, where=H.regular, initial=np.inf) * _MAX_CONDITION < H.diagonal.max()
    ):
        return None

    def energy(r: Array) -> Array:
        coefficients = basis.analyse(r)
        return basis.dot(coefficients, coefficients * H.inverse)

    def through_gram(start: Vector | None) -> Iterator[Step]:
        state = residuals(problem, lam, start if H.regular.all() else None)
        f = state.f + H.synthesise(basis.analyse(state.gradient) * H.inverse)
        yield Step(np.zeros(()), lambda: f, lambda: certify(problem, lam, f, energy))

    def through_symbol(_: Vector | None) -> Iterator[Step]:
        point = _solve_by_symbol(problem, lam, H)
        yield Step(point.error, lambda: point.f, lambda: point)

    return Method(basis.name, through_gram if H.symbol is None else through_symbol, lam > 0)


def _solve_by_symbol(problem: Problem, lam: float, H: Filter) -> Point:
    """Solve and take the residuals among the coefficients, at one transform each way."""
    assert H.symbol is not None
    basis, adjoint = H.basis, H.symbol.conj()
    misfit = basis.analyse(problem.g)
    f = adjoint * misfit
    f *= H.inverse
    misfit = misfit - H.symbol * f
    pull = H.working(H.penalty) * f
    objective = (basis.dot(misfit, misfit) + basis.dot(f, pull)) / 2
    r = np.multiply(misfit, adjoint, out=misfit)
    r -= pull
    solution, bias = H.synthesise(f), np.zeros_like(objective)
    if lam == 0:
        return unbounded(problem, solution, bias, objective, basis.dot(r, r))
    return bounded(problem, solution, bias, objective, basis.dot(r, r * H.inverse))
