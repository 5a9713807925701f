"""A Gaussian about the solution of a problem that is not least squares.

Each term of the objective is replaced by a quadratic, so that the covariance is φH⁻¹ with

    H = A*·diag(w·h)·A + Σₖ Kₖ*·diag(cₖ)·Kₖ + diag(μ²/φ).

For smooth terms h and c are second derivatives, and this is Laplace's approximation. A kink or a
bound has no second derivative, and an infinite one would give intervals of no width. There the
quadratic has the variance of the density exp(−term/φ) instead.
"""

from typing import Any, NamedTuple

import numpy as np

from invprob.choosing.choose import choose
from invprob.compute.arrays import Array, in_precision, safe_divide, squared_modulus
from invprob.compute.device import as_array, to_device_of, to_host
from invprob.convex.problem import ConvexProblem
from invprob.convex.split import Split
from invprob.core.algebra import Identity, Scaled
from invprob.core.blocks import stack
from invprob.core.choice import Choice
from invprob.core.operator import LinearOperator
from invprob.core.space import Vector
from invprob.functions.penalty import Summand
from invprob.functions.regression import Poisson
from invprob.inference.spread import Gaussian
from invprob.inference.widening import widening
from invprob.linear.nullspace import mean_square_gain
from invprob.operators.differences import Gradient
from invprob.quadratic.problem import Problem, pose

# The approximation itself errs by more than this, so more samples would be wasted.
_GOAL = 0.1
_AT_BOUND = 1e-3  # of the spread of f: first-order methods stop short of a bound
_DISPERSION_STEPS = 30
_MAD_TO_SIGMA = 1.4826


class _Data(NamedTuple):
    """The loss near the fitted values. Each array has an entry for each datum, or one for all."""

    slopes: Array
    curvatures: Array
    misfits: Array
    """Their expectation at the true f is φ·`counts`, for data of weight 1."""
    counts: Any = 1.0


def laplace(
    problem: ConvexProblem,
    f: Vector,
    values: Array,
    lam: float,
    variance: float | None,
    is_chosen: bool,
) -> tuple[Gaussian, float]:
    """The Gaussian and φ, for one problem that is solved by f with `values` = Af + bias.

    `variance` is φ if it is known, and `is_chosen` says that λ came from a rule.
    """
    if problem.loss.couples_classes:
        raise ValueError(
            f"{problem.loss} couples the classes, for which there is no posterior here. Take one "
            "class against the rest, with Logistic()."
        )
    data = _near_the_fit(problem, in_precision(values, float))
    if problem.loss.classifies:
        variance = 1.0
    elif variance is None:
        variance = _dispersion(problem, data, f, lam)

    def posed(L: Any, g: Any = 0) -> Problem:
        given = 1 if problem.given_weights is None else to_device_of(problem.given_weights, values)
        terms = {"bias": problem.bias.argument, "constraints": problem.constraints}
        g = in_precision(0 * problem.g + g, problem.g.dtype)
        return pose(problem.A, g, L=L, weights=given * data.curvatures, **terms)

    def choice(rule: str, L: Any, x: Vector) -> Choice:
        """For the data that make x the solution of a Newton step."""
        working = problem.A.apply(x) - safe_divide(data.slopes, data.curvatures)
        return choose(posed(L, working), rule, (variance / problem.normal.unit_weight) ** 0.5)

    if not variance:  # as in a blank frame
        return Gaussian(posed(None), 1.0, np.zeros(())), 0.0
    wide = variance
    if not problem.quadratic:
        wide = max(variance, _least_dispersion(problem, f, lam))
    elif is_chosen and problem.bounds is None and not problem.loss.classifies:
        L, prior = problem.quadratic.L, problem.variables.prior
        found = choice("evidence", L, f if prior is None else f - prior)
        wide *= widening(found, lam, variance, getattr(problem.domain, "size", np.inf))
    if problem.quadratic and problem.bounds is None:
        return Gaussian(posed(problem.quadratic.L), lam, np.asarray(wide)), variance

    terms, gradient = [], problem.cached(Split).transpose(problem.weights * data.slopes)
    for summand, K, v in _summands(problem, f) if lam else ():
        weight = lam * summand.weight
        if (curvature := summand.function.curvature(v, wide / weight)) is None:
            # Nothing is known of this term's shape, so the data choose a Gaussian prior for it.
            K = Gradient(f.shape) if summand.function.denoises and not summand.operator else K
            terms.append((K, as_array(choice("auto", K, f).lam)))
        else:
            terms.append((K, as_array(weight * curvature)))
            gradient = gradient + K.apply_transpose(weight * curvature * v)
    # Equality constraints take up an unknown part of the gradient.
    if problem.bounds and not problem.constraints:
        held = _curvature_of_bounds(problem, data, f, gradient, wide)
        terms += [(Identity(f.shape), held)] * bool(held.any())
    if not terms:
        return Gaussian(posed(None), 0.0, np.asarray(wide)), variance
    L = _stacked([Scaled(K, np.sqrt(to_host(curvature))) for K, curvature in terms])
    similar = posed(_stacked([float(c.mean()) ** 0.5 * K for K, c in terms])).normal
    return Gaussian(posed(L), 1.0, np.asarray(wide), similar, _GOAL), variance


def _curvature_of_bounds(
    problem: ConvexProblem, data: _Data, f: Array, gradient: Array, variance: float
) -> Array:
    """From a bound with the multiplier μ the density falls at least like exp(−μ·distance/φ)."""
    assert problem.bounds
    near = _AT_BOUND * abs(f - f.mean()).mean()
    is_low, is_high = f - problem.bounds.lowest <= near, problem.bounds.highest - f <= near
    curvature = np.where(gradient > 0, is_low, is_high) * gradient**2 / variance
    if problem.is_grid:
        # Under a blur a pixel can rise unseen only if those beside it fall, which they cannot at a
        # bound. So it has about the variance that it would have if they were known.
        weight = float(np.mean(problem.weights * data.curvatures))
        own = weight * mean_square_gain(problem.A, problem.normal.like)
        curvature = np.maximum(curvature, own * (is_low | is_high))
    return as_array(curvature)


def _stacked(operators: list[LinearOperator]) -> LinearOperator:
    return stack(operators) if len(operators) > 1 else operators[0]


def _least_dispersion(problem: ConvexProblem, f: Array, lam: float) -> float:
    """The φ at which f is typical of the density exp(−λ·penalty/φ), by maximum likelihood.

    A smaller one would say that f is smoother than it has been found to be.
    """
    sizes = [
        s.weight * float(np.mean(c * squared_modulus(v)))
        for s, _, v in _summands(problem, f)
        if (c := s.function.curvature(v, 0.0)) is not None
    ]
    return lam * max(sizes, default=0.0)


def _summands(problem: ConvexProblem, f: Array) -> list[tuple[Summand, LinearOperator, Array]]:
    """Each with its operator K, and v = K(f − prior)."""
    found = []
    for summand in problem.cached(Split).summands:
        K = summand.operator or Identity(problem.domain.shape)
        x = in_precision(f if summand.prior is None else f - summand.prior, float)
        found.append((summand, K, K.apply(x)))
    return found


def _near_the_fit(problem: ConvexProblem, u: Array) -> _Data:
    loss, y = problem.loss, problem.y
    if loss.is_square:
        return _Data(u - y, np.ones(()), squared_modulus(u - y))
    if isinstance(loss, Poisson):
        # Fisher's information, and Pearson's residuals, which find the gain if y is not in photons.
        one = float(y[y > 0].min()) if y.any() else 1.0
        mean = np.exp(u) if loss.link == "log" else u + loss.background
        floor = np.maximum(mean, min(one, float(y.mean()) or one))
        slopes, information = 1 - safe_divide(y, mean), 1 / floor
        if loss.link == "log":
            slopes, information = mean - y, mean
        return _Data(slopes, information, (mean - y) ** 2 / floor, mean / floor)
    slopes, curvatures = loss.derivatives(u, y) or _differences(problem, u)
    if not loss.classifies:
        # The sandwich formula of M-estimators, which takes the mean curvature.
        curvatures = as_array(curvatures[_observed(problem)].mean())
    if not (curvatures.any() and np.isfinite(curvatures).all()):
        raise ValueError(
            f"{loss} has no finite, positive curvature near the fitted values, so they say "
            "nothing of their error. Use a larger lam, or a loss that is smooth there."
        )
    return _Data(slopes, curvatures, safe_divide(slopes**2, curvatures))


def _differences(problem: ConvexProblem, u: Array) -> tuple[Array, Array]:
    """The slopes of a loss with kinks, and its curvature over the width of the noise."""
    loss, y, observed = problem.loss, problem.y, _observed(problem)
    residuals = np.sort(to_host(abs(u - y)[observed]))
    # Such a loss fits some data exactly, and those do not show the noise.
    rest = residuals[residuals > 1e-2 * np.quantile(residuals, 0.75)]
    width = 1.0 if loss.classifies or not rest.size else _MAD_TO_SIGMA * float(np.median(rest))
    step = 1e-3 * width
    with np.errstate(invalid="ignore"):
        slopes = (loss.value(u + step, y) - loss.value(u - step, y)) / (2 * step)
        rise = loss.value(u + width, y) + loss.value(u - width, y) - 2 * loss.value(u, y)
    return slopes, np.maximum(rise, 0) / width**2


def _observed(problem: ConvexProblem) -> Array:
    return np.broadcast_to(problem.weights > 0, problem.g.shape)


def _dispersion(problem: ConvexProblem, data: _Data, f: Vector, lam: float) -> float:
    """φ = misfit / (data − degrees of freedom).

    By MacKay's relation a quadratic penalty leaves λ‖Lf‖²/φ degrees of freedom. Under any other,
    each entry of v counts likewise for c·|v|²/φ, and for at most one.
    """
    observed = _observed(problem)
    misfit = float(np.sum(np.where(observed, problem.weights * data.misfits, 0)))
    count = float(np.sum(observed * data.counts)) - len(problem.bias.basis)
    if not lam:
        free = problem.domain.size
        if problem.bounds:
            free = int(np.sum((f > problem.bounds.lowest) & (f < problem.bounds.highest)))
        count -= free - (problem.constraints[0].codomain.size if problem.constraints else 0)
    if count <= 0:
        raise fitted_exactly()
    if not lam:
        return misfit / count
    if problem.quadratic:
        x, L = problem.variables.reduce(f, "f"), problem.variables.L
        norm = problem.domain.norm(x) if L is None else L.codomain.norm(L.apply(x))
        return (misfit + lam * float(norm) ** 2) / count
    variance, summands = misfit / count, _summands(problem, f)
    for _ in range(_DISPERSION_STEPS if misfit else 0):
        fitted = 0.0
        for summand, _, v in summands:
            weight = lam * summand.weight
            if (curvature := summand.function.curvature(v, variance / weight)) is not None:
                fitted += float(np.minimum(weight * curvature * squared_modulus(v), variance).sum())
        variance, before = (misfit + fitted) / count, variance
        if variance < 1.01 * before:
            break
    return variance


def fitted_exactly() -> ValueError:
    return ValueError(
        "The data are fitted exactly, so they do not show their noise. Pass noise, or a "
        "positive lam."
    )
