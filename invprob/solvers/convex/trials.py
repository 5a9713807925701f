"""Rough solves along λ, each started from the nearest one, and what their residuals show."""

import math
from typing import NamedTuple

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, in_precision, ratio, squared_modulus
from invprob.convex.penalties import Quadratic
from invprob.convex.regression import Square
from invprob.convex.terms import dot
from invprob.solvers.convex.driver import solve
from invprob.solvers.convex.method import Start
from invprob.solvers.convex.primal_dual import is_large, working_precision
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.convex.split import Split
from invprob.solvers.convex.splitting import Splitting

_VOTERS = 3
_PROBED_DATA, _MAX_PROBES = 2000, 4
# The probe, and the change of the values at which a solve ends, as shares of the residual.
_PROBE, _SETTLED = 0.2, 0.03
_STRIDE, _MAX_STEPS = 4, 200


class Trial(NamedTuple):
    """What a rule needs to know of one λ, averaged over the members that vote."""

    whiteness: float
    """Mean |r̂|⁴/(mean |r̂|²)² over the residual's Fourier coefficients: 2 for white noise."""
    residual: float
    """The mean weighted square."""
    freedom: float
    """tr(∂u/∂g) as a share of the data, or 0 if it was not asked for."""
    penalty: float


class Trials:
    """The trials of one problem. A batch is represented by a few of its members."""

    def __init__(self, problem: ConvexProblem, with_freedom: bool) -> None:
        members = problem.members
        voters = np.unique(np.linspace(0, len(members) - 1, _VOTERS).astype(int))
        self._paths = [_Path(members[k], with_freedom) for k in voters]
        self.size = self._paths[0].size
        self.results: dict[float, Trial] = {}

    def add(self, lam: float) -> None:
        self.results[lam] = Trial(*np.mean([path.trial(lam) for path in self._paths], axis=0))

    def start(self, lam: float) -> Start:
        """The first member's state near λ."""
        return self._paths[0].nearest(lam)[0]

    def first_lam(self) -> float:
        """About the pull of the noise on the penalty's terms, which is somewhat too large a λ."""
        return float(np.median([path.first_lam() for path in self._paths]))

    def data_are_ordered(self) -> bool:
        """Whether neighbouring data are alike, as on a grid, so that whiteness has a meaning."""
        mean = np.mean([path.whiteness(*path.flat) for path in self._paths])
        return bool(mean > 3 + 10 / math.sqrt(self.size))


class _Path:
    """One member, and copies of it with slightly changed data that measure its freedom."""

    def __init__(self, problem: ConvexProblem, with_freedom: bool) -> None:
        self._problem, self._problems, self._with_freedom = problem, [problem], with_freedom
        self._weights = np.broadcast_to(problem.weights, problem.y.shape)
        self.size = int(np.count_nonzero(self._weights))
        self._starts: dict[float, list[Start]] = {}
        split = problem.cached(Split)
        u, step = split.flat[2], 10 * split.scales.curvature
        self.flat = u, split.misfit(float).dual_prox(step * u, step)

    def first_lam(self) -> float:
        problem, y = self._problem, self.flat[1]
        # Neighbours share their signal, so their difference is mostly noise.
        noise = np.roll(y, 1, axis=-1) - y
        level = float(np.mean(abs(noise))) or float(np.mean(abs(y)))
        signs = np.random.default_rng(0).choice([-level, level], y.shape) * (self._weights > 0)
        pull = problem.least_squares.transpose(signs.astype(y.dtype))
        scale = problem.cached(Split).scales
        lam = 2 * math.sqrt(dot(pull, pull) / pull.size / scale.roughness)
        return (lam / scale.size if isinstance(problem.penalty, Quadratic) else lam) or 1.0

    def nearest(self, lam: float) -> list[Start]:
        return self._starts[min(self._starts, key=lambda known: abs(math.log(known / lam)))]

    def trial(self, lam: float) -> Trial:
        problem, weights = self._problem, self._weights
        starts = self.nearest(lam) if self._starts else [None]
        start, u, count = _rough_solve(problem, lam, starts[0], None)
        residual = dot(u - problem.y, weights * (u - problem.y)) / self.size
        if self._with_freedom and not self._starts:
            self._problems += self._probed(_PROBE * math.sqrt(residual))
        ends, freedoms = [start], []
        for k, probed in enumerate(self._problems[1:], 1):
            end, moved, _ = _rough_solve(probed, lam, starts[k % len(starts)], count)
            probe = probed.y - problem.y
            freedoms.append(ratio(dot(weights * probe, moved - u), dot(weights * probe, probe)))
            ends.append(end)
        self._starts[lam] = ends
        split, f = problem.cached(Split), start.f
        penalty = split.regularisers(1.0, f.dtype)[0].value(split.operators[0].apply(f))
        assert start.dual is not None
        freedom = float(np.mean(freedoms)) if freedoms else 0.0
        return Trial(self.whiteness(u, start.dual), residual, freedom, penalty)

    def _probed(self, size: float) -> list[ConvexProblem]:
        problem, rng = self._problem, np.random.default_rng(0)
        units = [1, -1, 1j, -1j] if np.iscomplexobj(problem.y) else [1, -1]
        count = min(max(_PROBED_DATA // self.size, 1), _MAX_PROBES)
        probes = size * rng.choice(units, (count, *problem.y.shape)) * ratio(1, self._weights**0.5)
        return [problem.changed(g=in_precision(problem.y + p, problem.g.dtype)) for p in probes]

    def whiteness(self, u: Array, dual: Array) -> float:
        """That of the geometric mean of residual and slope: Pearson's residual for counts."""
        residual = self._problem.y - u
        r = residual * np.sqrt(ratio(abs(dual), abs(residual)))
        r = r / (abs(r).max() or 1)
        power = squared_modulus(fft.fourier(r, r.shape, half=not np.iscomplexobj(r)))
        return float(ratio(np.mean(power**2), np.mean(power) ** 2)) or math.inf


def _rough_solve(
    problem: ConvexProblem, lam: float, start: Start | None, count: int | None
) -> tuple[Start, Array, int | None]:
    """(state, values, steps) after `count` steps, or else once the values have settled."""
    if not is_large(problem):
        solution = solve(problem, lam, x0=start, max_iter=10 * _MAX_STEPS)
        end = Start(solution.f, np.asarray(solution.bias), solution.dual, solution.memories[0])
        return end, solution.values, None
    split = problem.cached(Split)
    state = Splitting(split, lam, start, working_precision(split))
    root, y = (in_precision(x, state.precision) for x in (problem.weights**0.5, problem.y))
    # A cold start, and a loss with kinks, creep for longer than their pace suggests.
    settled = _SETTLED if start and isinstance(problem.loss, Square) else _SETTLED / 2
    while state.count < (count or _MAX_STEPS):
        before = state.values.copy()
        for _ in range(_STRIDE):
            state.advance()
        change, residual = abs(root * (state.values - before)), abs(root * (state.values - y))
        # The median residual is that of the noise even among outliers.
        if not count and change.mean() <= settled * _typical(residual):
            break
    end = state.start()
    return end, problem.A.apply(end.f) + end.bias, state.count


def _typical(sizes: Array) -> float:
    sample = sizes.ravel()[:: 2 * (sizes.size // 8192) + 1]
    return float(max(np.median(sample), np.mean(sample) / 10))
