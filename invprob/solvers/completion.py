"""Problems that would be diagonal if no datum were missing, such as a blur seen through a frame.

For complete data y the minimum is ½⟨y, Ry⟩, with R = λLᴴL/(AᴴA + λLᴴL) diagonal too. The missing
data u that cost least solve R_uu·y_u = −R_uo·y_o, and the solution for the data so completed is
the exact minimiser. CG finds y_u at one pair of transforms a step.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array, flatten, ratio, trailing
from invprob.core.krylov import conjugate_gradient
from invprob.core.space import ArraySpace, Vector
from invprob.core.spectrum import Spectrum
from invprob.solvers.bands import missing_data_preconditioner
from invprob.solvers.certificate import Method, Point, Step, bounded, relative
from invprob.solvers.problem import Problem
from invprob.solvers.spectral import Filter


class Incomplete(NamedTuple):
    """A problem laid out on the grid of its complete data."""

    data: Spectrum
    penalty: Spectrum
    g: Array
    """The whitened data, with 0 where they are missing."""
    observed: Array


def on_complete_grid(problem: Problem) -> Incomplete | None:
    """The problem as a diagonal one with missing data, if it is one. Weight 0 means missing."""
    root = problem.root.max()
    if problem.bias or not np.all((problem.root == root) | (problem.root == 0)):
        return None
    whole, index = problem.A.completion() or (problem.A, ())
    spectra = problem.joint_spectra(whole if root == 1 else root * whole)
    if spectra is None or spectra[0].symbol is None:
        return None
    data, penalty = spectra
    # Only a free constant is provided for: it is the first coefficient, and A must keep it.
    free = np.flatnonzero(penalty.values <= 1e-28 * penalty.values.max())
    if len(free) and (
        free.any()
        or data.basis.name not in ("fft", "dct")
        or data.values.flat[0] <= 1e-20 * data.values.max()
    ):
        return None
    g = np.zeros(problem.codomain.batch_shape(problem.g) + data.basis.shape, problem.g.dtype)
    g[..., *index] = problem.g
    observed = np.zeros(data.basis.shape, bool)
    observed[index] = problem.root > 0
    return Incomplete(data, penalty, g, observed)


class Completion:
    """The system for the missing data at one λ."""

    def __init__(self, problem: Problem, lam: float, grid: Incomplete) -> None:
        self._problem, self._grid = problem, grid
        self.H = H = Filter(problem, lam, grid.data, grid.penalty)
        self._basis = H.basis
        self._missing = np.flatnonzero(~grid.observed)
        self._space = ArraySpace(len(self._missing))
        gains = ratio(H.penalty, H.diagonal)
        self._gains = H.working(gains)
        self._precondition = missing_data_preconditioner(
            H.basis, gains, grid.observed, self._missing
        )

    def _scatter(self, values: Array, onto: Array) -> Array:
        flatten(onto, len(self._basis.shape))[..., self._missing] = values
        return onto

    def _gather(self, x: Array) -> Array:
        return flatten(x, len(self._basis.shape))[..., self._missing]

    def coefficients(self, fill: Array) -> Array:
        """The transform of the data completed with `fill`."""
        return self._basis.analyse(self._scatter(fill, self._grid.g.copy()))

    def _solution(self, completed: Array) -> Array:
        assert self.H.symbol is not None
        f = self.H.symbol.conj() * completed
        f *= self.H.inverse
        return f

    def _fills(self, start: Array | None) -> Iterator[tuple[Array, Array, Array]]:
        """CG's iterates from `start` or the data's mean, with their ‖residual‖² and objective."""
        H, basis, g = self.H, self._basis, self._grid.g
        if start is None:
            mean = flatten(g, len(basis.shape)).sum(-1) / np.count_nonzero(self._grid.observed)
            start = np.repeat(np.asarray(mean, g.dtype)[..., None], len(self._missing), axis=-1)
        completed = self.coefficients(start)
        misfit = completed * self._gains
        cost = basis.dot(completed, misfit) / 2
        b = -self._gather(H.synthesise(misfit))
        del completed, misfit
        empty = np.zeros_like(g)

        def product(fill: Array) -> Array:
            coefficients = basis.analyse(self._scatter(fill, empty))
            coefficients *= self._gains
            return self._gather(H.synthesise(coefficients))

        for state in conjugate_gradient(product, b, self._space, self._precondition):
            objective = np.maximum(cost - state.decrease, self._problem.eps * cost)
            yield start + state.x, state.squared_residual, objective

    def rough_fill(self, start: Array | None) -> Array:
        """Missing data that are good enough to judge the spectrum of the rest by."""
        previous = np.inf
        for fill, _, objective in islice(self._fills(start), 100):  # noqa: B007
            if objective.sum() > (1 - 1e-3) * previous:
                break
            previous = objective.sum()
        return fill

    def steps(self, f: Vector | None) -> Iterator[Step]:
        H = self.H
        start = None if f is None else self._gather(H.synthesise(H.symbol * self._basis.analyse(f)))
        # The certificate weighs a residual at the missing data by about this much.
        weight = float(np.mean(ratio(H.power, H.penalty)))
        for fill, squared_residual, objective in self._fills(start):
            estimate = relative(self._problem, weight * squared_residual / 2, objective)
            yield Step(estimate, partial(self._iterate, fill), partial(self._certify, fill))

    def _iterate(self, fill: Array) -> Array:
        return self.H.synthesise(self._solution(self.coefficients(fill)))

    def _certify(self, fill: Array) -> Point:
        """The gap of `certificate.certify`, from the coefficients that are at hand."""
        H, basis, observed = self.H, self._basis, self._grid.observed
        assert H.symbol is not None
        f = self._solution(self.coefficients(fill))
        misfit = self._grid.g - H.synthesise(H.symbol * f)
        misfit *= observed
        axes = tuple(range(-observed.ndim, 0))
        if H.penalty.flat[0] <= 1e-28 * H.penalty.max():
            offset = misfit.sum(axis=axes, keepdims=True) / int(np.count_nonzero(observed))
            np.subtract(misfit, offset, out=misfit, where=observed)
            first = trailing([slice(1)] * observed.ndim)
            f[first] += offset * (observed.size**0.5 / H.symbol.flat[0]).item()
        r = basis.analyse(misfit)
        pull = H.working(H.penalty) * f
        objective = (basis.dot(r, r) + basis.dot(f, pull)) / 2
        r = r * H.symbol.conj()
        r -= pull
        gap = (
            basis.dot(r, r * H.working(ratio(1, H.penalty * (H.penalty > 1e-28 * H.penalty.max()))))
            / 2
        )
        return bounded(self._problem, H.synthesise(f), np.zeros_like(objective), objective, gap)


def completion(problem: Problem, lam: float) -> Method | None:
    """Fill in the missing data by CG, then solve directly."""
    grid = on_complete_grid(problem) if lam > 0 else None
    if grid is None or grid.observed.all():
        return None
    return Method(f"{grid.data.basis.name} completion", Completion(problem, lam, grid).steps, True)
