"""The posterior distribution of the unknown."""

from collections.abc import Callable
from functools import cached_property, partial
from numbers import Integral
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, finite_array, in_precision
from invprob.compute.boundary import without_gradient
from invprob.compute.device import as_array, is_array, native, to_device_of, to_host
from invprob.compute.memory import require_memory
from invprob.compute.tracking import Deferred
from invprob.convex.least_squares import is_least_squares, quadratic_twin
from invprob.convex.problem import ConvexProblem
from invprob.core.adapters import as_functionals, is_nonlinear
from invprob.core.operator import LinearOperator
from invprob.core.options import require_count, require_number
from invprob.core.solution import Solution
from invprob.core.space import ArraySpace
from invprob.functions.bounds import Bounds
from invprob.functions.penalty import as_penalty
from invprob.functions.quadratic import Quadratic
from invprob.functions.regression import Square
from invprob.inference import plots
from invprob.inference.laplace import fitted_exactly, laplace
from invprob.inference.parameters import WithParameters
from invprob.inference.spread import Gaussian, Members, Spread
from invprob.inference.widening import stiffening, widening
from invprob.linear.normal import Normal
from invprob.quadratic.problem import Problem, pose
from invprob.rkhs.sampling import Sampling
from invprob.solvers.minimize import minimize
from invprob.solvers.noise import whitened
from invprob.solvers.nonlinear.solve import nonlinear_problem
from invprob.solvers.tikhonov import tikhonov

_no_gradient = without_gradient("Only the solution has one: solve for perturbed data instead.")


def posterior(
    A: Any,
    g: ArrayLike,
    lam: Any = "auto",
    *,
    L: Any = None,
    prior: Any = None,
    weights: ArrayLike | None = None,
    noise: Any = None,
    bias: Any = False,
    constraints: Any = None,
    loss: Any = None,
    penalty: Any = None,
    bounds: Any = None,
    **options: Any,
) -> "Posterior":
    """`tikhonov`'s solution with its error bars: f has the covariance σ²(A*WA + λL*L)⁻¹.

    That is the posterior if a datum of weight 1 has Gaussian noise of variance σ², and each entry
    of L(f − prior) has the variance σ²/λ. Unless `noise` gives σ, it is the rule's estimate or,
    at a given λ, the most likely one at that λ. The arguments are those of `tikhonov`.
    If a rule chooses λ, the deviations allow for f being rougher or smoother than that λ implies.
    A given λ gives the formula as it stands.

    Given a `loss`, a `penalty` or `bounds`, the solution is that of `minimize`, and the posterior
    a Laplace approximation about it. A `NonlinearOperator` is linearised at the solution. For a
    `Parametrized` the error bars include the uncertainty of its parameters.

    The Laplace approximation takes Fisher's information for `Poisson` and `Logistic`, with the
    gain of counts estimated, and the sandwich formula for other losses, so that outliers do not
    widen the intervals. `Softmax` is refused. A group v of `L1`, `GroupL1` or `TotalVariation` gets
    the variance b‖v‖ + b², where b is the scale of the Laplace prior. A denoiser or a penalty of
    your own is replaced by a Gaussian prior, which does not know the error that the term causes.
    Intervals and samples are clipped to the bounds.

    >>> post = posterior(np.eye(2), [2.0, 4.0], lam=3.0, noise=1.0)
    >>> post.solution.f, post.std
    (array([0.5, 1. ]), array([0.5, 0.5]))
    """
    terms = {"L": L, "prior": prior, "weights": weights, "bias": bias, "constraints": constraints}
    convex = {"loss": loss, "penalty": penalty, "bounds": bounds}
    convex = {name: term for name, term in convex.items() if term is not None}
    solve: Callable[..., Solution] = minimize if convex else tikhonov
    solution = solve(A, g, lam, noise=noise, **terms, **convex, **options)
    used = A(**solution.parameters) if solution.parameters else A
    post = posterior_about(solution, used, g, noise=noise, **terms, **convex)
    if solution.parameters:
        terms |= {"L": solution.L or L, "noise": noise, **convex, **options}
        again = partial(solve, g=g, lam=solution.member_lams, **terms)
        post._spread = WithParameters(post._spread, A, solution, again)
    return post


@_no_gradient
def posterior_about(
    solution: Solution,
    A: Any,
    g: Any,
    *,
    noise: Any = None,
    weights: Any = None,
    bias: Any = False,
    L: Any = None,
    prior: Any = None,
    constraints: Any = None,
    **convex: Any,
) -> "Posterior":
    """For the arguments that `tikhonov` or `minimize` has solved."""
    A, g, weights, bias, noise = whitened(A, g, weights, bias, noise)
    L = L if getattr(solution, "L", None) is None else solution.L
    terms = {"weights": weights, "bias": bias, "constraints": constraints}
    if not (convex or is_nonlinear(A)):
        return gaussian_posterior(pose(A, g, L=L, prior=prior, **terms), solution, noise)
    penalty = as_penalty(convex.get("penalty", Quadratic()), L, prior)
    terms |= {"loss": Square(), **convex, "penalty": penalty}
    if is_nonlinear(A):
        return _approximate(
            *nonlinear_problem(A, A.codomain.element(g, "g"), terms), solution, noise
        )
    problem = ConvexProblem(A, g, **terms)
    if is_least_squares(problem) and solution.member_objectives is not None:
        return gaussian_posterior(quadratic_twin(problem), solution, noise)
    return _approximate(None, problem, solution, noise)


def _approximate(F: Any, problem: ConvexProblem, solution: Any, noise: float | None) -> "Posterior":
    """By Laplace's method. If there is an F, its Jacobian takes the place of the problem's A."""
    batch, is_gaussian = problem.batch_shape, is_least_squares(problem)
    if noise is None and is_gaussian and solution.choice and not batch:
        noise = solution.choice.noise or None
    unit = problem.normal.unit_weight / _parts(problem.g, problem.normal)
    variance = None if noise is None else require_number(noise, "noise") ** 2 * unit
    f = as_array(solution.f) if isinstance(problem.domain, ArraySpace) else solution.f
    values, lams = as_array(solution.values), np.broadcast_to(solution.member_lams, batch)
    found, is_chosen = [], solution.choice is not None
    for index, member in zip(np.ndindex(batch), problem.members, strict=True):
        own = f[index] if batch else f
        if F is not None:
            member = member.changed(A=F.linearised(own)[1])
        found.append(laplace(member, own, values[index], float(lams[index]), variance, is_chosen))
    spreads, variances = zip(*found, strict=True)
    name = "laplace" if not is_gaussian else "gaussian" if F is None else "linearised"
    level = np.sqrt(np.reshape(variances, batch) / unit)
    if noise is None and problem.loss.is_square and solution.choice and not batch:
        # The dispersion also holds what the penalty pulls from the fit, so it overstates σ.
        level = np.asarray(solution.choice.noise or level)
    spread = Members(name, spreads, batch)
    return Posterior(solution, spread, problem.domain, level[()], problem.bounds)


def _parts(g: Array, normal: Normal) -> int:
    """Complex noise puts half its variance into each part, and a real unknown feels one of them."""
    return 2 if g.dtype.kind == "c" and not normal.is_complex else 1


def gaussian_posterior(problem: Problem, solution: Solution, noise: float | None) -> "Posterior":
    """For a problem that has been solved."""
    normal = problem.normal
    parts = _parts(problem.g, normal)
    batch, unit = problem.batch_shape, normal.unit_weight / parts
    if noise is not None:
        variance = np.full(batch, require_number(noise, "noise") ** 2 * unit)
    elif solution.choice and solution.choice.noise and not batch:
        variance = np.full(batch, solution.choice.noise**2 * unit)
    else:
        dimensions = _residual_dimensions(problem, solution, parts)
        variance = np.full(batch, 2 * solution.member_objectives / dimensions)
    wider, stiffer = np.ones(batch), np.ones(batch)
    for choice in filter(None, solution.group_choices or [solution.choice]):
        group = np.broadcast_to(np.equal(solution.member_lams, choice.lam), batch)
        assumed = (choice.noise or 0.0) ** 2 * normal.unit_weight
        if noise is None and assumed and variance[group].any():
            # The rule found the group's mean variance. The objectives only share it out.
            variance[group] *= assumed / parts / variance[group].mean()
        unknowns = getattr(normal.domain, "size", np.inf) * group.sum()
        wider[group] = widening(choice, choice.lam, assumed, unknowns)
        stiffer[group] = stiffening(choice, assumed)
    level = np.sqrt(variance / unit)
    spread = Gaussian(problem, solution.member_lams, variance * wider, stiffening=stiffer)
    return Posterior(solution, spread, problem.variables.A.domain, level[()])


def _residual_dimensions(problem: Problem, solution: Solution, parts: int) -> float:
    """The data, less those that are fitted without penalty."""
    normal = problem.normal
    free = len(normal.transposed_bias)
    if not solution.lam:
        free += getattr(normal.domain, "size", normal.observed_count)
        free -= 0 if problem.constraints is None else problem.constraints.B.codomain.size
    elif normal.L is not None and problem.constraints is None and normal.null.vectors is not None:
        free += len(normal.null.vectors)
    if free >= parts * normal.observed_count:
        raise fitted_exactly()
    return parts * normal.observed_count - free


class Posterior(Deferred):
    """The distribution of the unknown about `solution.f`.

    For a function in an RKHS, `std`, the ends of `interval` and `sample` are functions of points,
    and include a constant bias. For complex f, `std` is that of the complex number.
    """

    def __init__(
        self,
        solution: Solution,
        spread: Spread,
        domain: Any,
        noise: Any,
        bounds: Bounds | None = None,
    ) -> None:
        self.solution = solution
        """The estimate, with its λ and its certificate."""
        self.noise = noise
        """σ, for each member of a batch."""
        self._spread, self._domain, self._bounds = spread, domain, bounds
        self._f = as_array(solution.f) if isinstance(domain, ArraySpace) else solution.f

    @property
    def kind(self) -> str:
        """The model's own posterior is "gaussian". "linearised" and "laplace" approximate it."""
        return self._spread.name

    @cached_property
    def _variances(self) -> tuple[Array, float]:
        return self._spread.variances()

    @property
    @_no_gradient
    def std(self) -> Any:
        """The standard deviation of each entry of f."""
        if not is_array(self._f):
            return lambda X: np.sqrt(self._at(X, whole=False)[1])
        std = self._like_f(np.sqrt(self._variances[0]))
        if self._bounds:
            std = np.minimum(std, self._like_f(self._bounds.highest - self._bounds.lowest))
        return native(std)

    @property
    def accuracy(self) -> float:
        """The relative error of `std` as a root mean square, if it is sampled. Otherwise 0."""
        return self._variances[1] if is_array(self._f) else 0.0

    @_no_gradient
    def interval(self, probability: float = 0.95) -> tuple[Any, Any]:
        """(lowest, highest), between which each entry lies with this probability.

        For complex f that holds for the real parts, and for the imaginary parts.
        """
        if require_number(probability, "probability") >= 1:
            raise ValueError(f"probability is {probability}. Give one below 1, such as 0.95.")
        reach = NormalDist().inv_cdf((1 + probability) / 2)
        if not is_array(self._f):
            return self._end(-reach), self._end(reach)
        unit = (1 + 1j) / 2**0.5 if np.iscomplexobj(self._f) else 1
        half = reach * unit * as_array(self.std)
        return self._within_bounds(self._f - half), self._within_bounds(self._f + half)

    def _within_bounds(self, f: Array) -> Any:
        return native(self._bounds.clip(f) if self._bounds else f)

    def _end(self, reach: float) -> Callable[[ArrayLike], Array]:
        def end(X: ArrayLike) -> Array:
            mean, variances = self._at(X, whole=False)
            return np.asarray(mean + reach * np.sqrt(variances))

        return end

    @_no_gradient
    def sample(self, n: int, rng: Any = None) -> Any:
        """n independent draws of f, along a new first axis. `rng` is a seed or a generator.

        For a function, the result takes points and gives joint draws of the values there, which
        are new at each call.
        """
        n, rng = require_count(n, "n"), np.random.default_rng(rng)
        if not is_array(self._f):
            return lambda X: joint_draws(*self._at(X, whole=True), n, rng)
        require_memory(
            3 * n * self._f.size * self._f.dtype.itemsize,
            f"Drawing {n:,} samples",
            "Draw fewer at a time.",
            on=self._f,
        )
        return self._within_bounds(self._f + self._like_f(self._spread.sample(n, rng)))

    @_no_gradient
    def of(self, B: Any, bias: Any = False) -> tuple[Any, Any]:
        """The mean of Bf, and its covariance as a matrix on the flattened Bf.

        B is an operator or a matrix; or one array of f's shape, such as an aperture, for which
        both are numbers. `bias=True` adds the fitted constant to each functional. For a bias of
        several columns, give their values as a matrix with a row for each functional.
        """
        rows = as_functionals(B, self._domain, "B")
        size = rows.codomain.size
        require_memory(
            3 * 8 * size**2,
            f"The covariance of {size:,} functionals",
            "Ask for fewer, or draw samples.",
        )
        mean, covariance = self._moments(rows, bias, whole=True)
        if size == 1 and np.shape(B) == getattr(self._domain, "shape", None) != (1, self._f.size):
            return mean[..., 0][()], covariance[..., 0, 0][()]
        return native(to_device_of(mean, self._f)), native(to_device_of(covariance, self._f))

    @_no_gradient
    def resolution(self, index: Any) -> Any:
        """The resolution kernel k of one entry: but for noise and the prior, f[index] = Σ k·truth.

        It is a row of (A*WA + λL*L)⁻¹A*WA. For a function, `index` is a point, and k a function
        whose inner product with the truth gives the value there.
        """
        space = self._domain
        if not isinstance(space, ArraySpace):
            point = Sampling(space, np.reshape(index, (1, -1)))
            return self._spread.resolution(point.apply_transpose(np.ones(1)))
        index = tuple(index) if np.ndim(index) else (index,)
        unit = np.zeros(space.shape, self._f.dtype)
        if len(index) != space.ndim or not all(
            isinstance(i, Integral) and int(i) in range(-n, n)
            for i, n in zip(index, space.shape, strict=True)
        ):
            raise IndexError(
                f"index is {index}. Give that of one entry of the {space.shape} unknown."
            )
        unit[index] = 1
        return native(self._like_f(self._spread.resolution(to_device_of(unit, self._f)).conj()))

    def plot(self, x: ArrayLike | None = None, probability: float = 0.95) -> Any:
        """A Matplotlib figure: a signal with its band, or an image beside the map of `std`.

        `x` has the positions of a signal's entries, or the points at which to draw a function of
        one variable. Of a volume the middle slice is shown, and of complex f the real part.
        """
        if not is_array(self._f):
            if x is None or np.ndim(x) != 1:
                raise ValueError("Give x, the points at which to draw a function of one variable.")
            points = np.reshape(x, (-1, 1))
            mean, lowest, highest = (
                end(points) for end in (self._end(0.0), *self.interval(probability))
            )
            return plots.bands(x, mean, lowest, highest, probability)
        if sum(n > 1 for n in self._domain.shape) > 1:
            return plots.error_map(to_host(self._f), to_host(self.std))
        size = self._domain.size
        if x is not None and np.shape(x) != (size,):
            raise ValueError(f"x has shape {np.shape(x)}. Give the positions of {size} entries.")
        mean, lowest, highest = (
            to_host(y).reshape(-1, size) for y in (self._f, *self.interval(probability))
        )
        return plots.bands(np.arange(size) if x is None else x, mean, lowest, highest, probability)

    def _like_f(self, x: Array) -> Array:
        return in_precision(to_device_of(x, self._f), self._f.dtype)

    def _at(self, X: ArrayLike, whole: bool) -> tuple[Array, Array]:
        is_constant = np.shape(self.solution.bias) == self._f.shape
        return self._moments(Sampling(self._domain, X), is_constant, whole)

    def _moments(self, B: LinearOperator, bias: Any, whole: bool) -> tuple[Array, Array]:
        mean, offsets = to_host(B.apply(self._f)), None
        if np.ndim(bias) or bias:
            batch = B.codomain.batch_shape(mean)
            fitted = np.reshape(to_host(self.solution.bias), (*batch, -1))
            offsets = finite_array(bias, "bias") if np.ndim(bias) else np.ones((B.codomain.size, 1))
            if offsets.shape != (B.codomain.size, fitted.shape[-1]):
                raise ValueError(
                    f"bias has shape {offsets.shape}. Give a row for each of the "
                    f"{B.codomain.size} functionals, with the {fitted.shape[-1]} columns' values."
                )
            mean = mean + (fitted @ offsets.T).reshape(mean.shape)
        return mean, self._spread.of(B, offsets, whole)

    def __repr__(self) -> str:
        lam, noise = self.solution.lam, np.mean(self.noise)
        return f"Posterior(kind={self.kind!r}, lam={lam:.3g}, noise={noise:.3g})"


def joint_draws(mean: Array, covariance: Array, count: int, rng: np.random.Generator) -> Array:
    values, vectors = np.linalg.eigh(covariance)
    scaled = np.sqrt(np.maximum(values, 0)) * rng.standard_normal((count, *mean.shape))
    return np.asarray(mean + (vectors @ scaled[..., None])[..., 0])
