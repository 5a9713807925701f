"""Models from a basis that diagonalises the problem, or would if no data were missing."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from invprob.compute.arrays import (
    EPS,
    Array,
    flatten,
    in_precision,
    ratio,
    squared_modulus,
    trailing,
)
from invprob.compute.device import beside, to_host
from invprob.core.space import Vector
from invprob.core.spectrum import Spectrum
from invprob.selection.model import Refinement, SpectralModel, full_span, patch
from invprob.solvers.completion import Completion, Incomplete, on_complete_grid
from invprob.solvers.interpolation import interpolated
from invprob.solvers.problem import Problem

# Filled-in data have no noise. That can be allowed for while few observed data border on them.
_MAX_BORDERING = 0.35
_MAX_ROUNDS = 10
# Weights average out only under a blur, which damps some component to this share of its power,
# and among this many data.
_BLURRED, _MANY_DATA = 0.1, 1024


class Bins:
    """Coefficients grouped by eigenvalue and frequency, so that rules cost the same at any size."""

    def __init__(self, problem: Problem, data: Spectrum, penalty: Spectrum) -> None:
        self.basis = basis = data.basis
        self._eps = problem.eps
        self.gains, penalties, self._times = (
            beside(np.broadcast_to(x, basis.coefficient_shape), problem.g).ravel()
            for x in (data.values, penalty.values, basis.multiplicity)
        )
        seen = self.gains > (16 * EPS) ** 2 * self.gains.max()
        penalised = penalties > (16 * EPS) ** 2 * penalties.max()
        values = np.divide(
            self.gains, penalties, np.zeros(len(seen), like=seen), where=seen & penalised
        )
        self._scale = float(ratio(self.gains.max(), penalties.mean()))
        keys = _log_bins(values, 8)
        angles = basis.angles if data.symbol is not None else None
        if angles is not None:
            frequency = np.ravel(sum(beside(angle**2, problem.g) for angle in np.ix_(*angles)))
            keys = keys * 512 + _log_bins(frequency, 4)
        free = seen & ~penalised
        keys[free] = 0
        self.free = float(self._times[free].sum())
        occupied = np.bincount(keys) > 0
        occupied[0] = False
        # Node 0 collects the free coefficients, and is dropped.
        self.nodes = np.cumsum(occupied)[keys]
        self.count = self.total(1.0)
        self.values, self.gain = (self.total(x) / self.count for x in (values, self.gains))
        self.frequency = None if angles is None else self.total(frequency) / self.count

    def total(self, amounts: Array | float) -> Array:
        return np.asarray(to_host(np.bincount(self.nodes, self._times * amounts)[1:]))

    def model(
        self, coefficients: Array, observed: float = 1.0, weight: float = 1.0
    ) -> SpectralModel:
        """The model of data with these coefficients and weight, of which a share was observed."""
        powers = squared_modulus(in_precision(coefficients, float)).reshape(-1, len(self.nodes))
        powers *= weight
        squared_power = None
        if self.frequency is not None:
            # The power of a real coefficient varies more than that of a complex one.
            kurtosis = 2 if coefficients.dtype.kind == "c" else 3
            squared_power = self.total(np.einsum("ki,ki->i", powers, powers)) / kurtosis / observed
        # Filling in missing data loses more digits than a direct solve.
        floor = max(1e-12, (100 * self._eps) ** 2) if observed == 1 else max(1e-9, self._eps)
        return SpectralModel(
            values=weight * self.values,
            power=self.total(powers.sum(axis=0)),
            count=self.count * len(powers) * observed,
            gain=weight * self.gain,
            span=full_span(weight * self.values, weight * floor * self._scale),
            free=self.free * len(powers),
            frequency=self.frequency,
            squared_power=squared_power,
        )


def _log_bins(x: Array, per_octave: int) -> Array:
    """Bin numbers from 1 on, read from the bits of x/max(x), with 0 in a bin of its own."""
    shift = 24 - per_octave.bit_length()
    # The odd factor keeps round ratios away from the bins' edges, where rounding would decide.
    bits = (x * (0.9871 / (x.max() or 1))).astype(np.float32).view(np.int32) >> shift
    return bits.astype(np.intp) + 1


def diagonalised(problem: Problem) -> Refinement | None:
    spectra = None if problem.bias else problem.joint_spectra(problem.whitened)
    return None if spectra is None else _diagonalised(problem, *spectra)


def _diagonalised(problem: Problem, data: Spectrum, penalty: Spectrum) -> Refinement:
    bins, basis, g = Bins(problem, data, penalty), data.basis, problem.g
    # Without A's own diagonal, the data are seen through Aᴴ, which hides its faintest components.
    seen = data.values > (0 if data.symbol is not None else 1e-14 * data.values.max())
    inverse = ratio(1, data.values * seen)

    def fit(shares: Array | float) -> Vector:
        f = basis.filter(shares * inverse, problem.rhs)
        return problem.whitened.apply(f if problem.is_complex else f.real)

    def filtered(shares: Array) -> Array:
        outside = shares[:, np.argmin(model.values)]
        patches = []
        for row, level in zip(shares, outside, strict=True):
            inside = beside(np.append(0, row), g)[bins.nodes].reshape(basis.coefficient_shape)
            whole = (level * g + fit(inside - level)).reshape(-1, *problem.codomain.shape)
            patches.append(whole[trailing(patch(problem.codomain.shape))])
        return np.asarray(to_host(np.stack(patches)))

    if data.symbol is not None:
        model = bins.model(basis.analyse(g))
    else:
        model = bins.model(basis.analyse(problem.rhs) * np.sqrt(inverse))
        rest = g - fit(1.0)
        count = model.count * (model.power > 0)
        model = replace(
            model,
            values=np.append(model.values, 0),
            gain=np.append(model.gain, 0),
            power=np.append(model.power, problem.codomain.dot(rest, rest).sum()),
            count=np.append(count, max(g.size - model.free - count.sum(), 0)),
        )
    yield replace(model, filtered=filtered, skewness=_skewness(g, problem.codomain.ndim))


def completed(problem: Problem, roughly: bool = False) -> Refinement | None:
    grid = on_complete_grid(problem)
    if grid is None or grid.data.basis.angles is None:
        return None
    return filled_in(problem, grid, grid.penalty, roughly)


def filled_in(
    problem: Problem, grid: Incomplete, penalty: Spectrum, roughly: bool
) -> Refinement | None:
    """The models for this penalty, of data that are filled in under the grid's own.

    Uneven weights and many scattered gaps are only `roughly` served: the model is that of evenly
    weighted data with the same solution, so its residual is not the problem's own.
    """
    present = grid.trusted
    inner = np.count_nonzero(_eroded(present))
    if grid.is_masked and inner >= (1 - _MAX_BORDERING) * np.count_nonzero(present):
        return _completed(problem, grid, penalty, present)
    is_blur = grid.data.values.min() < _BLURRED * grid.data.values.max()
    if not (roughly and is_blur and problem.observed_count >= _MANY_DATA):
        return None
    # Gaps that chance could leave between scattered data are no holes, but data of weight 0.
    reach = math.ceil((6 / float(present.mean())) ** (1 / present.ndim) / 2)
    return _completed(problem, grid, penalty, _eroded(~_eroded(~present, reach), reach))


def _eroded(x: Array, reach: int = 1) -> Array:
    for _ in range(reach):
        neighbours = (np.roll(x, step, axis) for axis in range(x.ndim) for step in (1, -1))
        x = reduce(np.logical_and, neighbours, x)
    return x


def _completed(problem: Problem, grid: Incomplete, penalty: Spectrum, present: Array) -> Refinement:
    """Fill in the missing data at one λ, and choose the next from the data so completed."""
    bins, share = Bins(problem, grid.data, penalty), float(present.mean())
    weights = _quantiles(grid.weights[present])
    skewness = _skewness(
        interpolated(grid.g, grid.trusted)[..., *grid.window], problem.codomain.ndim
    )
    lam = 0.04 * float(weights.mean() * grid.data.values.max() / grid.penalty.values.mean())
    fill, has_fallen = None, False
    for _ in range(_MAX_ROUNDS):
        system, weight = Completion(problem, lam, grid), _effective_weight(weights, bins, lam)
        fill = system.rough_fill(fill)
        coefficients = system.evened(fill, weight)
        del system
        wanted = yield replace(bins.model(coefficients, share, weight), skewness=skewness)
        # A fill at too large a λ leaves an edge that passes for noise or for signal, so the choice
        # is believed only from a fill at a smaller λ than its own.
        if wanted >= lam and (has_fallen or wanted < 10 * lam):
            return
        has_fallen = wanted < lam
        lam = float(np.clip(wanted / 3, lam / 100, lam * 100))


def _quantiles(weights: Array) -> Array:
    """A few numbers that are distributed like these."""
    if weights.dtype == np.bool_:
        return np.asarray(np.linspace(0, 1, 1000, endpoint=False) < float(weights.mean()), float)
    return np.asarray(np.quantile(to_host(weights), np.linspace(0.0005, 0.9995, 1000)), float)


def _effective_weight(weights: Array, bins: Bins, lam: float) -> float:
    """The one weight that leaves a fitted value as uncertain, on average, as these weights do.

    A datum counts the less, the more its weight exceeds the precision with which the other data
    predict it. This is the coherent potential approximation of a random medium.
    """
    weight = float(weights.mean())
    for _ in range(20 if np.ptp(weights) else 0):
        kept = np.average(bins.values / (bins.values + lam / weight), weights=bins.count)
        weight = float(np.average(weights, weights=1 / (weight * (1 - kept) + kept * weights)))
    return weight


def _skewness(g: Array, ndim: int) -> float:
    """Of an image about its median, once noise is averaged over blocks of three pixels a side."""
    shape = g.shape[g.ndim - ndim :]
    if ndim < 2 or min(shape) < 12 or g.dtype.kind == "c":
        return 0.0
    for axis in range(-ndim, 0):
        thirds = np.moveaxis(g, axis, 0)[: g.shape[axis] // 3 * 3]
        g = np.moveaxis(thirds[::3] + thirds[1::3] + thirds[2::3], 0, axis)
    blocks = flatten(g, ndim).astype(float)
    excess = blocks - np.median(blocks, axis=-1, keepdims=True)
    squares = excess**2
    return float(ratio(np.mean(squares * excess), np.mean(squares) ** 1.5))
