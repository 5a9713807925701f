"""Problems that would be diagonal if no datum were missing, such as a blur seen through a frame.

For complete data y the minimum is ½⟨y, Ry⟩, with R = λLᴴL/(AᴴA + λLᴴL) diagonal too. The missing
data u that cost least solve R_uu·y_u = −R_uo·y_o, and the solution for the data so completed is
the exact minimiser. CG finds y_u at one pair of transforms a step.

A datum g of weight w < 1 is partly missing: it moves to y = g + s·t with s = √(1 − w), at a cost
of w·t²/2. So the system in general is (SRS + W)t = −SRg.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array, flatten, in_precision, ratio, real_dot, trailing
from invprob.compute.device import as_array
from invprob.core.krylov import conjugate_gradient
from invprob.core.operator import Index, Map
from invprob.core.space import ArraySpace, Vector
from invprob.core.spectrum import Spectrum
from invprob.solvers.bands import missing_data_preconditioner
from invprob.solvers.certificate import Method, Point, Step, bounded, relative
from invprob.solvers.interpolation import interpolated
from invprob.solvers.problem import Problem
from invprob.solvers.spectral import invert, synthesised

# The preconditioner takes data with less than this share of the largest weight for missing.
_NEGLIGIBLE_WEIGHT = 1e-4
# Above this mean share, allowing for the weights costs more than the steps that it saves.
_NEARLY_EVEN = 0.25


class Incomplete(NamedTuple):
    """A problem laid out on the grid of its complete data."""

    data: Spectrum
    penalty: Spectrum
    g: Array
    """The data, whitened by the largest weight, with 0 where they are missing."""
    weights: Array
    """As shares of the largest; boolean if all are 0 or 1."""
    window: Index
    """Where on the grid the problem's data lie."""

    @property
    def is_masked(self) -> bool:
        return self.weights.dtype == np.bool_

    @property
    def trusted(self) -> Array:
        return self.weights if self.is_masked else self.weights > _NEGLIGIBLE_WEIGHT


def on_complete_grid(problem: Problem) -> Incomplete | None:
    """The problem as a diagonal one with missing data, if it is one."""
    if problem.bias:
        return None
    root = problem.root.max()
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
    g = np.zeros(
        problem.codomain.batch_shape(problem.g) + data.basis.shape, problem.g.dtype, like=problem.g
    )
    g[..., *index] = problem.g
    if np.all((problem.root == root) | (problem.root == 0)):
        weights = np.zeros(data.basis.shape, bool, like=g)
        weights[index] = problem.root > 0
    else:
        g[..., *index] *= ratio(root, problem.root)
        weights = np.zeros(data.basis.shape, g.real.dtype, like=g)
        weights[index] = (problem.root / root) ** 2
        # The steps grow as the root of the ratio between the largest weight and a typical one.
        if weights.mean(where=weights > 0) < 10 * _NEGLIGIBLE_WEIGHT:
            return None
    return Incomplete(data, penalty, g, weights, index)


class Completion:
    """The system for the missing data at one λ."""

    def __init__(self, problem: Problem, lam: float, grid: Incomplete) -> None:
        self._problem, self._grid, self._basis = problem, grid, grid.data.basis
        self._missing = np.flatnonzero(grid.weights < 1)
        self._space = ArraySpace(len(self._missing))
        gains, trusted = self._diagonalise(lam), grid.trusted
        fill = missing_data_preconditioner(
            self._basis, gains, trusted, self._missing, problem.g.dtype
        )
        self._precondition: Map | None = fill
        self._weights: Array | float = 0.0
        self._slack: Array | float = 1.0
        if not grid.is_masked:
            self._weights = self._gather(grid.weights)
            self._slack = np.sqrt(1 - self._weights)
            self._precondition = fill and self._with_weights(fill, trusted)

    def _with_weights(self, fill: Map, trusted: Array) -> Map:
        """Adds the inverse I + S·(R/(I − R) + W)⁻¹·S, with the mean weight in place of W."""
        typical, is_trusted = float(self._grid.weights.mean(where=trusted)), self._gather(trusted)
        if typical > _NEARLY_EVEN:
            return lambda r: fill(r) + is_trusted * r
        kept = 1 - self._gains
        gains = kept / (self._gains + typical * kept)
        return lambda r: fill(r) + is_trusted * r + self._filter(gains, r)

    def _filter(self, gains: Array, t: Array) -> Array:
        """S·(the convolution with these eigenvalues)·S·t."""
        coefficients = self._analyse(self._slack * t, np.zeros_like(self._grid.g))
        coefficients *= gains
        return self._slack * self._gather(self._synthesise(coefficients))

    def _diagonalise(self, lam: float) -> Array:
        """Keep H's parts in the data's precision, and return R's eigenvalues in double."""
        data, penalty = self._grid.data, as_array(lam * self._grid.penalty.values)
        assert data.symbol is not None
        inverse = invert(data.values + penalty, float(data.values.max()))
        gains = penalty * inverse
        penalty *= penalty > 1e-28 * penalty.max()
        self._symbol, self._inverse, self._gains, self._penalty = (
            in_precision(as_array(x), self._problem.g.dtype)
            for x in (data.symbol, inverse, gains, penalty)
        )
        # The certificate weighs a residual at the missing data by about this much.
        self._sensitivity = float(np.mean(ratio(data.values, penalty)))
        return as_array(gains)

    def _synthesise(self, coefficients: Array) -> Array:
        return synthesised(self._problem, self._basis, coefficients)

    def _gather(self, x: Array) -> Array:
        return flatten(x, len(self._basis.shape)).take(self._missing, -1)

    def _analyse(self, fill: Array, onto: Array) -> Array:
        flatten(onto, len(self._basis.shape))[..., self._missing] = fill
        return self._basis.analyse(onto)

    def coefficients(self, fill: Array) -> Array:
        """The transform of the data completed with `fill`."""
        return self._analyse(fill, self._grid.g.copy())

    def _solution(self, fill: Array) -> Array:
        f = self._adjoint_in_place(self.coefficients(fill))
        f *= self._inverse
        return f

    def _adjoint_in_place(self, coefficients: Array) -> Array:
        np.conjugate(coefficients, out=coefficients)
        coefficients *= self._symbol
        return as_array(np.conjugate(coefficients, out=coefficients))

    def _fills(self, start: Array | None) -> Iterator[tuple[Callable[[], Array], Array, Array]]:
        """Makers of CG's iterates from `start` or a guess, with their ‖residual‖² and objective."""
        grid, w, s = self._grid, self._weights, self._slack
        first = self._gather(interpolated(grid.g, grid.trusted)) if start is None else start
        t = 0 * first if grid.is_masked else (first - self._gather(grid.g)) / s
        coefficients = self.coefficients(first)
        misfit = coefficients * self._gains
        cost = (self._basis.dot(coefficients, misfit) + self._space.dot(w * t, t)) / 2
        del coefficients
        b = -s * self._gather(self._synthesise(misfit)) - w * t
        del misfit, t

        def product(t: Array) -> Array:
            return self._filter(self._gains, t) + w * t

        def fill() -> Array:
            return as_array(first + s * state.x)

        for state in conjugate_gradient(product, b, self._space, self._precondition):
            objective = np.maximum(cost - state.decrease, self._problem.eps * cost)
            yield fill, state.squared_residual, objective

    def _mean(self, x: Array) -> Array:
        """Under the data's weights, in a shape that broadcasts to x."""
        weights, axes = self._grid.weights, tuple(range(-len(self._basis.shape), 0))
        total = np.sum(x * weights, axes, np.result_type(x, float), keepdims=True)
        return as_array(total / weights.sum(dtype=float)).astype(x.dtype)

    def rough_fill(self, start: Array | None) -> Array:
        """Missing data that are good enough to judge the spectrum of the rest by."""
        previous = np.inf
        for fill, _, objective in islice(self._fills(start), 100):  # noqa: B007
            if objective.sum() > (1 - 1e-3) * previous:
                break
            previous = objective.sum()
        return fill()

    def evened(self, fill: Array, weight: float) -> Array:
        """The transform of the data that give the same solution if all have this weight."""
        coefficients = self.coefficients(fill)
        if weight != 1:
            coefficients *= 1 + self._gains * (1 / weight - 1)
        return coefficients

    def steps(self, f: Vector | None) -> Iterator[Step]:
        start = None
        if f is not None:
            start = self._gather(self._synthesise(self._symbol * self._basis.analyse(f)))
            start += self._weights * (self._gather(self._grid.g) - start)
        for fill, squared_residual, objective in self._fills(start):
            estimate = relative(self._problem, self._sensitivity * squared_residual / 2, objective)
            yield Step(estimate, partial(self._iterate, fill), partial(self._certify, fill))

    def _iterate(self, fill: Callable[[], Array]) -> Array:
        return self._synthesise(self._solution(fill()))

    def _certify(self, fill: Callable[[], Array]) -> Point:
        """The gap of `certificate.certify`, from the coefficients that are at hand."""
        basis, weights, f = self._basis, self._grid.weights, self._solution(fill())
        misfit = self._synthesise(self._symbol * f)
        np.subtract(self._grid.g, misfit, out=misfit)
        if not self._penalty.flat[0]:
            misfit -= (offset := self._mean(misfit))
            first = trailing([slice(1)] * weights.ndim)
            f[first] += offset * (weights.size**0.5 / self._symbol.flat[0]).item()
        weighted = misfit * weights
        objective = real_dot(misfit, weighted, weights.ndim) / 2
        # Arrays go as soon as they can, since this is the peak of memory.
        del misfit
        r = self._adjoint_in_place(basis.analyse(weighted))
        del weighted
        pull = self._penalty * f
        objective += basis.dot(f, pull) / 2
        r -= pull
        gap = basis.dot(r, np.divide(r, self._penalty, out=pull, where=self._penalty > 0)) / 2
        del r, pull
        return bounded(self._problem, self._synthesise(f), np.zeros_like(objective), objective, gap)


def completion(problem: Problem, lam: float) -> Method | None:
    """Fill in the missing data by CG, then solve directly."""
    grid = on_complete_grid(problem) if lam > 0 else None
    if grid is None or np.all(grid.weights == 1):
        return None
    return Method(f"{grid.data.basis.name} completion", Completion(problem, lam, grid).steps, True)
