"""Total variation on an image or a volume, for an operator that can roughly invert AAᴴ.

It is the method of Chambolle and Pock, with that inverse as the metric of the data's dual y:

    ŷ = y + (τ·AAᴴ + I)⁻¹(Af − g − y),        f̂ = prox of τ(λ·TV + bounds) at f − τ·Aᴴ(2ŷ − y).

In tomography the inverse is a ramp filter, so each step is a filtered back-projection of the
residual and some denoising. That settles a picture in tens of steps. The prox is inexact, so a
solve that needs many more is handed to the general primal-dual method.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from invprob.compute.arrays import Array, dot, in_precision, safe_divide
from invprob.compute.device import as_array, to_device_of
from invprob.compute.tv_prox import divergence, tv_prox
from invprob.convex.method import Method, Point, Start, Step
from invprob.convex.primal_dual.method import primal_dual
from invprob.convex.problem import ConvexProblem
from invprob.convex.split import Split
from invprob.convex.split_gap import certify
from invprob.core.space import ArraySpace

_RELAXATION = 1.6
_PROX_STEPS = 10
_SMOOTHING = 0.036  # τλ as a share of the image's level, with even weights and a datum per pixel
_SPARSEST = 64  # pixels per datum, beyond which that share grows no more
_SHORTEST = 0.04  # τ at least, times the mean of AᴴA's diagonal
_INTERVAL = 4  # steps between changes of τ
_SETTLED = 12  # steps, after which τ adapts
_STRETCH = 6.0  # by this factor at most
_BALANCE = 2.0
_LOOSENESS = 32  # the penalty's part of the gap, per step of f in units of τλ
_HANDOVER = 300


def filtered_primal_dual(problem: ConvexProblem, lam: float) -> Method | None:
    space, (first, *others) = problem.domain, problem.penalty.summands()
    spacing = first.function.total_variation_spacing
    applies = (
        problem.loss.is_square
        and spacing is not None
        and first.weight == 1
        and first.operator is first.prior is problem.constraints is None
        and not others
        and isinstance(space, ArraySpace)
        and space.ndim in (2, 3)
        and np.size(spacing) in (1, space.ndim)
        and np.all(np.ravel(spacing)[-2:] == 1)
        and not len(problem.bias)
        and space.weights is None
        and problem.is_real
        and not any(limit.ndim for limit in problem.bounds or ())
    )
    if not applies or problem.A.dual_preconditioner(np.ones(()), 1.0) is None:
        return None
    steps, general = partial(_steps, problem, lam), partial(primal_dual, problem, lam)
    return Method("filtered primal-dual", steps, general)


def _steps(problem: ConvexProblem, lam: float, start: Start | None) -> Iterator[Step]:
    state = _State(problem, lam, start)
    while True:
        yield Step(state.estimate, state.f.copy, state.certificate)
        if state.count == _HANDOVER:
            return
        state.advance()


class _State:
    """The iteration, with the largest weight as the unit. `f` is the latest candidate.

    The roots of the weights scale the rows of A and g.
    """

    def __init__(self, problem: ConvexProblem, lam: float, start: Start | None) -> None:
        self._problem, self._split, self._lam = problem, problem.cached(Split), lam
        self._weight, precision = float(problem.weights.max()), problem.g.dtype
        self._roots = in_precision((problem.weights / self._weight) ** 0.5, precision)
        self._evenness = float(problem.weights.mean()) / self._weight
        self._g = self._roots * problem.g
        lowest, highest = problem.bounds or (-math.inf, math.inf)
        self._bounds = float(lowest), float(highest)
        f = self._split.unknown(self._split.flat[0] if start is None else start.f, precision)
        self.f = self._unsmoothed = np.clip(f, *self._bounds)
        self._f, self._field = self.f.copy(), np.zeros((f.ndim, *f.shape), precision, like=f)
        spacing = problem.penalty.summands()[0].function.total_variation_spacing
        self._coupling = 1 / float(np.ravel(spacing)[0])
        self._y, self._back_projection = np.zeros_like(problem.g), np.zeros_like(f)
        if start is not None and start.dual is not None:
            self._y = in_precision(
                start.dual * safe_divide(-1 / self._weight, self._roots), precision
            )
            self._back_projection = problem.A.apply_transpose(self._roots * self._y)
        self._ahead = self._y.copy()
        probe = problem.A.apply(
            to_device_of(np.random.default_rng(0).standard_normal(f.shape, precision), f)
        )
        self._shortest = _SHORTEST * f.size / (dot(probe, probe) or 1.0)
        self._excess = self._stretch = 1.0
        self.count, self._lag, self._travel = 0, math.inf, math.inf
        self._choose_step()

    @property
    def estimate(self) -> float:
        return self._lag + self._travel

    def _choose_step(self) -> None:
        """τλ is a share of f's level, the larger the more is left for the penalty to fill in."""
        f, lam = self.f, self._lam / self._weight
        level = float(safe_divide(dot(f, f), abs(f).sum(dtype=float)))
        share = _SMOOTHING * math.sqrt(min(f.size / self._y.size, _SPARSEST) * self._evenness)
        if self.count >= _SETTLED and self._lag:
            # Long steps let f travel, and short ones let y catch up.
            change = min(max((self._travel / (_BALANCE * self._lag)) ** 0.25, 0.7), 1.4)
            self._stretch = min(max(self._stretch * change, 1 / _STRETCH), _STRETCH)
        self._tau = max(share * level / lam, self._shortest) * self._stretch
        self._smoothing = self._tau * lam
        self._choose_metric()

    def _choose_metric(self) -> None:
        """About (τ·AAᴴ + I)⁻¹, with weights that are on average as heavy as the largest."""
        scale = self._tau * self._excess / (self._evenness * self._weight)
        inverse = self._problem.A.dual_preconditioner(as_array(scale * self._problem.weights), 1.0)
        assert inverse
        self._inverse = inverse

    def advance(self) -> None:
        self.count += 1
        if self.count % _INTERVAL == 0:
            self._choose_step()
        image = self._roots * self._problem.A.apply(self._f)
        misfit = image - self._g
        dy, projected = self._dual_step(misfit - self._y)
        self._ahead = self._y + dy
        self._unsmoothed = self._f - self._tau * (self._back_projection + 2 * projected)
        self.f, self._field = tv_prox(
            self._unsmoothed,
            self._field,
            self._smoothing,
            self._bounds,
            _PROX_STEPS,
            self._coupling,
        )
        df = self.f - self._f
        self._guess_gap(image, misfit, df)
        self._f += _RELAXATION * df
        self._y += _RELAXATION * dy
        self._back_projection += _RELAXATION * projected

    def _guess_gap(self, image: Array, misfit: Array, df: Array) -> None:
        """The data's part of the relative gap, and for the penalty's a multiple of f's step."""
        lag, penalty = misfit - self._ahead, abs(dot(self._ahead, image))
        self._lag = float(safe_divide(dot(lag, lag), dot(misfit, misfit) + 2 * penalty))
        self._travel = _LOOSENESS * math.sqrt(dot(df, df) / df.size) / self._smoothing

    def _dual_step(self, residual: Array) -> tuple[Array, Array]:
        """(Δy, AᴴΔy). The offer may understate AAᴴ; it is scaled up as far as the steps show."""
        dy = self._inverse(residual)
        projected = self._problem.A.apply_transpose(self._roots * dy)
        overshoot = float(
            safe_divide(self._tau * dot(projected, projected) + dot(dy, dy), dot(dy, residual))
        )
        if not math.isfinite(overshoot):
            raise ValueError("The iteration became NaN or infinite. Test A with check_operator.")
        if overshoot <= 1:
            return dy, projected
        self._excess *= 1.05 * overshoot
        self._choose_metric()
        return dy / overshoot, projected / overshoot

    def duals(self) -> list[Array]:
        """Those of the data, the gradient and the bounds, in the objective's own units."""
        duals = [self._weight * self._roots * self._ahead, self._lam * self._field]
        if self._problem.bounds is None:
            return duals
        free = self._unsmoothed + self._smoothing * divergence(self._field, self._coupling)
        return [*duals, (free - np.clip(free, *self._bounds)) * (self._lam / self._smoothing)]

    def certificate(self) -> Point:
        return certify(self._split, self._lam, self.f, self._problem.bias.zeros(), self.duals())
