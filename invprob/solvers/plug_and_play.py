"""Plug-and-play: ADMM in which a denoiser D stands in for a penalty's prox.

    z = D(t, σ),     f = the minimiser of the other terms + (ρ/2)‖f − (2z − t)‖²,     t += f − z,

with ρσ² = λ. If D is a prox, the limit minimises the objective whatever ρ is. A real denoiser
removes artefacts best at a large σ, so σ falls from the size of the image to its final value.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array, dot, in_precision
from invprob.compute.device import as_array, native
from invprob.convex.least_squares import is_least_squares, quadratic_twin, with_dual
from invprob.convex.method import ConvexSolution
from invprob.convex.planner import METHODS
from invprob.convex.problem import ConvexProblem
from invprob.convex.refusals import require_solvable
from invprob.convex.solve import solve
from invprob.convex.split import Split
from invprob.core.choice import Choice
from invprob.core.driver import Callback, Method, Run, Step
from invprob.core.options import require_callback, require_number
from invprob.core.space import ArraySpace
from invprob.functions.penalty import Sum
from invprob.functions.quadratic import Quadratic
from invprob.linear.nullspace import mean_square_gain
from invprob.operators.differences import Gradient
from invprob.quadratic.solve import solve as solve_quadratic

_START = 0.1  # the λ of the pilot fit that is the start, as a share of the final ρ
# A denoiser would take the ripples of an unfinished start for texture, and keep them.
_START_STEPS, _START_TOL = 100, 1e-3
_FALLING_STEPS = 10
_FIRST_SIGMA = 0.5  # as a share of the start's standard deviation
# Likewise, where A hides most of f. The denoiser fills that part in, at a pace that σ sets.
_LEAST_SIGMA = 0.08
_INNER_STEPS, _INNER_TOL = 10, 1e-12
_TOL = 3e-3
_LEAST_SPREAD = 1e-3  # of f about its mean, relative to its norm


class _Point(NamedTuple):
    """The latest solve for f, and the relative length of the step to it."""

    start: ConvexSolution
    error: float
    gap: None = None


class PlugAndPlay:
    """A problem whose penalty has a denoiser among its summands."""

    def __init__(self, problem: ConvexProblem) -> None:
        summands = problem.penalty.summands()
        self._denoiser, *more = (s for s in summands if s.function.denoises)
        is_plain = self._denoiser.operator is self._denoiser.prior is None
        if more or not is_plain or not isinstance(problem.domain, ArraySpace):
            raise ValueError(
                "A penalty can hold one Denoiser or Patches, which acts on an array f itself. Put "
                "any operator, prior or second denoiser into a Denoiser's function."
            )
        self._others = Sum(tuple(s for s in summands if s is not self._denoiser))
        self.problem = problem.changed(penalty=Quadratic())
        require_solvable(self.problem)
        scales = self.problem.members[0].cached(Split).scales
        mean = mean_square_gain(problem.A, problem.y) or scales.gain
        self._evenness = min(mean / scales.gain, 1)
        # The data's curvature, midway between that on the signal and that on noise.
        self._rho = 2 * scales.curvature * math.sqrt(scales.gain * mean)

    @property
    def pilot(self) -> ConvexProblem:
        """The same data under a gradient penalty."""
        shape = self.problem.domain.shape
        L = Gradient(shape, axes=self._denoiser.function.spatial_axes(shape))
        return self.problem.changed(penalty=Quadratic(L))

    def choice(self, smooth: Choice | None, noise: float | None) -> Choice:
        """λ from the noise: as given, or as shown by the `pilot`, for which `smooth` chose.

        The mean of weighted slope times residual is σ² for the square loss, and 1 for any loss
        that is minus a log-likelihood. That is λ for denoising. Where A hides most of f, half of
        it suits deblurring, inpainting and tomography better.
        """
        problem = self.problem
        noise = smooth.noise if smooth else noise
        if noise is not None:
            scale = noise**2
        else:
            assert smooth
            fit = solve(self.pilot, smooth.lam)
            count = int(np.count_nonzero(np.broadcast_to(problem.weights, problem.y.shape)))
            scale = dot(fit.dual, problem.typical_y - fit.values) / count
        lam = (1 + self._evenness) / 2 * scale / self._denoiser.weight
        lam = max(lam, float(np.finfo(np.float32).tiny))
        return Choice(
            rule="noise level", lam=lam, lams=np.array([lam]), criterion=np.zeros(1), noise=noise
        )

    def solve(
        self,
        lam: float,
        start: Any,
        method: str,
        tol: float | None,
        max_iter: int | None,
        callback: Callback | None,
    ) -> ConvexSolution:
        """From an array or a solution. `method` is that of the inner solves."""
        tol = _TOL if tol is None else require_number(tol, "tol", allow_zero=True)
        watch = require_callback(callback) and (lambda f: callback(native(f)))  # type: ignore[misc]
        run = Run[_Point](tol, max_iter, watch)
        name = "plug-and-play"
        fit = run.follow(Method(name, lambda f: self._steps(lam, f, method)), start).start
        objective = self.problem.total_loss(in_precision(as_array(fit.values), float))
        if self._others.parts:
            members = self.problem.changed(penalty=self._others).members
            pairs = zip(members, self._members(fit.f), strict=True)
            objective += lam * sum(member.cached(Split).penalty(f) for member, f in pairs)
        return replace(
            fit,
            lam=lam,
            objective=objective,
            gap=None,
            converged=run.converged,
            iterations=run.iterations,
            method=name,
            message=run.message,
            history=tuple(run.history),
        )

    def _steps(self, lam: float, start: Any, method: str) -> Iterator[Step[_Point]]:
        problem, weight = self.problem, lam * self._denoiser.weight
        denoise = self._denoiser.function.prox
        if start is None:
            start = _roughly(self.pilot, _START * self._rho, None, method, _START_STEPS, _START_TOL)
        f = problem.variables.checked(getattr(start, "f", start), "x0")
        t = in_precision(f, problem.g.dtype)
        deviation = _spread(t) / math.sqrt(t.size)
        last = max(math.sqrt(weight / self._rho), _LEAST_SIGMA * (1 - self._evenness) * deviation)
        first = max(_FIRST_SIGMA * deviation, last)
        falling = np.geomspace(first, last, _FALLING_STEPS).tolist()[:-1] if first > last else []
        fit, relaxation, previous = None, 1.0, math.inf
        sigma = falling.pop(0) if falling else last
        while True:
            z = np.stack([denoise(member, sigma**2) for member in self._members(t)]).reshape(
                t.shape
            )
            rho = weight / sigma**2
            penalty = lam / rho * self._others + Quadratic(prior=2 * z - t)
            fit = _roughly(problem.changed(penalty=penalty), rho, fit or t, method)
            f, change = as_array(fit.f), math.inf
            if sigma == last:
                size = max(_spread(f), _LEAST_SPREAD * dot(f, f) ** 0.5) or 1.0
                change = dot(f - z, f - z) ** 0.5
                # With a true prox the change never grows. Any other D may cycle unless damped.
                relaxation, previous = relaxation / (2 if change > previous else 1), change
                change *= relaxation / size
            point = _Point(fit, change)
            yield Step(change, f.copy, lambda point=point: point)  # type: ignore[misc]
            following = falling.pop(0) if falling else last
            t = f + (t + relaxation * (f - z) - f) * (following / sigma) ** 2
            sigma = following

    def _members(self, f: Array) -> Array:
        return f.reshape(-1, *f.shape[len(self.problem.batch_shape) :])


def _roughly(
    problem: ConvexProblem,
    lam: float,
    start: Any,
    method: str,
    steps: int = _INNER_STEPS,
    tol: float = _INNER_TOL,
) -> ConvexSolution:
    """A few steps from an array or a solution. The outer steps correct what they leave."""
    if not is_least_squares(problem) or method in METHODS:
        return solve(problem, lam, method=method, tol=tol, max_iter=steps, x0=start)
    twin, f = quadratic_twin(problem), getattr(start, "f", start)
    fit = solve_quadratic(twin, lam, method=method, tol=tol, max_iter=steps, x0=f)
    return with_dual(problem, fit)


def _spread(f: Array) -> float:
    return float(dot(f - f.mean(), f - f.mean()) ** 0.5)
