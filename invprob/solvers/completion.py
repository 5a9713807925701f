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
from invprob.compute.device import as_array, beside
from invprob.core.krylov import conjugate_gradient
from invprob.core.operator import Map
from invprob.core.space import ArraySpace, Vector
from invprob.solvers.bands import missing_data_preconditioner
from invprob.solvers.certificate import Method, Point, Step, bounded, relative
from invprob.solvers.incomplete import Incomplete, on_complete_grid
from invprob.solvers.interpolation import interpolated
from invprob.solvers.problem import Problem
from invprob.solvers.spectral import invert, synthesised

# Above this typical share, allowing for the weights costs more than the steps that it saves.
_NEARLY_EVEN = 0.25


class Guess(NamedTuple):
    """An iterate of CG. It is only valid until the next."""

    fill: Callable[[], Array]
    residual: Array
    objective: Array


class Completion:
    """The system for the missing data at one λ. Under uneven weights all data count as missing."""

    def __init__(self, problem: Problem, lam: float, grid: Incomplete) -> None:
        self._problem, self._grid, self._basis = problem, grid, grid.data.basis
        missing = np.flatnonzero(~grid.weights) if grid.is_masked else np.arange(grid.weights.size)
        self._missing = missing if grid.is_masked else slice(None)
        self._space = ArraySpace(len(missing))
        self._weights = w = 0.0 if grid.is_masked else grid.weights.ravel()
        self._slack = (1 - w) ** 0.5
        gains, trusted = self._diagonalise(lam), grid.trusted
        fill = missing_data_preconditioner(self._basis, gains, trusted, missing, problem.g.dtype)
        self._precondition = self._with_weights(fill) if fill and not grid.is_masked else fill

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
        # The certificate weighs a datum's residual by about this much.
        reach = float(np.mean(ratio(data.values, penalty)))
        self._sensitivity = self._slack * reach / (1 + reach * self._weights)
        return as_array(gains)

    def _with_weights(self, fill: Map) -> Map:
        """Adds the inverse I + S·(R/(I − R) + W)⁻¹·S, with a typical weight in place of W."""
        trusted, typical = (
            beside(self._grid.trusted.ravel(), self._gains),
            self._grid.typical_weight,
        )
        gains = (1 - self._gains) / (self._gains + typical * (1 - self._gains))

        def precondition(r: Array) -> Array:
            z = fill(r)
            z += trusted * r
            if typical < _NEARLY_EVEN:
                z += self._filter(gains, r)
            return as_array(z)

        return precondition

    def _synthesise(self, coefficients: Array) -> Array:
        return synthesised(self._problem, self._basis, coefficients)

    def _gather(self, x: Array) -> Array:
        return flatten(x, len(self._basis.shape))[..., self._missing]

    def _analyse(self, fill: Array, blank: Callable[[Array], Array]) -> Array:
        """The transform of `fill` at the missing data, and of blank(g) at the others."""
        if not self._grid.is_masked:
            return self._basis.analyse(fill.reshape(self._grid.g.shape))
        whole = blank(self._grid.g)
        flatten(whole, len(self._basis.shape))[..., self._missing] = fill
        return self._basis.analyse(whole)

    def _filter(self, gains: Array, t: Array) -> Array:
        """S·(the convolution with these eigenvalues)·S·t."""
        coefficients = self._analyse(self._slack * t, np.zeros_like)
        coefficients *= gains
        filtered = self._gather(self._synthesise(coefficients))
        filtered *= self._slack
        return filtered

    def coefficients(self, fill: Array, weight: float = 1.0) -> Array:
        """The transform of complete data that give the solution for `fill`, at this one weight."""
        coefficients = self._analyse(fill, lambda g: g.copy())
        if weight != 1:
            coefficients *= 1 + self._gains * (1 / weight - 1)
        return coefficients

    def _guesses(self, start: Array | None) -> Iterator[Guess]:
        """CG's iterates, from `start` or from an interpolation."""
        grid, w, s = self._grid, self._weights, self._slack
        first = self._gather(interpolated(grid.g, grid.trusted)) if start is None else start
        t = ratio(first - self._gather(grid.g), s).astype(first.dtype, copy=False)
        coefficients = self.coefficients(first)
        misfit = coefficients * self._gains
        cost = (self._basis.dot(coefficients, misfit) + self._space.dot(w * t, t)) / 2
        del coefficients
        b = -s * self._gather(self._synthesise(misfit)) - w * t
        del misfit, t

        def product(t: Array) -> Array:
            image = self._filter(self._gains, t)
            image += w * t
            return image

        def fill() -> Array:
            return as_array(first + s * state.x)

        for state in conjugate_gradient(product, b, self._space, self._precondition):
            objective = np.maximum(cost - state.decrease, self._problem.eps * cost)
            yield Guess(fill, state.residual, objective)

    def rough_fill(self, start: Array | None) -> Array:
        """Missing data that are good enough to judge the spectrum of the rest by."""
        previous = np.inf
        for guess in islice(self._guesses(start), 100):
            if guess.objective.sum() > (1 - 1e-3) * previous:
                break
            previous = guess.objective.sum()
        return guess.fill()

    def steps(self, f: Vector | None) -> Iterator[Step]:
        start = None
        if f is not None:
            start = self._gather(self._synthesise(self._symbol * self._basis.analyse(f)))
            start += self._weights * (self._gather(self._grid.g) - start)
        for guess in self._guesses(start):
            gap = self._space.dot(guess.residual, self._sensitivity * guess.residual) / 2
            estimate = relative(self._problem, gap, guess.objective)
            yield Step(estimate, partial(self._iterate, guess), partial(self._certify, guess))

    def _solution(self, guess: Guess) -> Array:
        f = self._adjoint_in_place(self.coefficients(guess.fill()))
        f *= self._inverse
        return f

    def _adjoint_in_place(self, coefficients: Array) -> Array:
        np.conjugate(coefficients, out=coefficients)
        coefficients *= self._symbol
        return as_array(np.conjugate(coefficients, out=coefficients))

    def _iterate(self, guess: Guess) -> Array:
        return self._synthesise(self._solution(guess))

    def _certify(self, guess: Guess) -> Point:
        """The gap of `certificate.certify`, from the coefficients that are at hand.

        Under weights the data answer for part of the gradient r. For any d, ⟨r, H⁻¹r⟩ is at most
        ⟨d, Wd⟩ plus the penalty's bound on r − AᴴWd, and CG's residual shows a good d.
        """
        basis, weights, f = self._basis, self._grid.weights, self._solution(guess)
        misfit = self._synthesise(self._symbol * f)
        np.subtract(self._grid.g, misfit, out=misfit)
        if is_free := not self._penalty.flat[0]:
            misfit -= (offset := self._mean(misfit))
            first = trailing([slice(1)] * weights.ndim)
            f[first] += offset * (weights.size**0.5 / self._symbol.flat[0]).item()
        weighted = misfit * weights
        objective = real_dot(misfit, weighted, weights.ndim) / 2
        # Arrays go as soon as they can, since this is the peak of memory.
        del misfit
        gap = np.zeros_like(objective)
        if not self._grid.is_masked:
            d = (self._sensitivity * guess.residual).reshape(weighted.shape)
            d -= self._mean(d) if is_free else 0
            gap = real_dot(d, d * weights, weights.ndim) / 2
            weighted -= d * weights
            del d
        r = self._adjoint_in_place(basis.analyse(weighted))
        del weighted
        pull = self._penalty * f
        objective += basis.dot(f, pull) / 2
        r -= pull
        gap += basis.dot(r, np.divide(r, self._penalty, out=pull, where=self._penalty > 0)) / 2
        del r, pull
        return bounded(self._problem, self._synthesise(f), np.zeros_like(objective), objective, gap)

    def _mean(self, x: Array) -> Array:
        """Under the data's weights, in a shape that broadcasts to x."""
        weights, axes = self._grid.weights, tuple(range(-len(self._basis.shape), 0))
        total = np.sum(x * weights, axes, np.result_type(x, float), keepdims=True)
        return as_array(total / weights.sum(dtype=float)).astype(x.dtype)


def completion(problem: Problem, lam: float) -> Method | None:
    """Fill in the missing data by CG, then solve directly."""
    grid = on_complete_grid(problem) if lam > 0 else None
    if grid is None or np.all(grid.weights == 1):
        return None
    return Method(f"{grid.data.basis.name} completion", Completion(problem, lam, grid).steps, True)
