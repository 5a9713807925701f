"""The public Tikhonov solver."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.choosing.choose import choose, warn_if_in_doubt
from invprob.choosing.damping import damped
from invprob.choosing.penalty import choose_penalty, is_open
from invprob.choosing.rule import Rule
from invprob.compute.boundary import boundary, without_gradient
from invprob.compute.device import require_unmasked, to_host
from invprob.compute.memory import require_memory
from invprob.core.adapters import asoperator, is_nonlinear
from invprob.core.algebra import on_grid_of
from invprob.core.driver import Callback
from invprob.core.options import outside, require_number
from invprob.core.solution import ConvergenceWarning, Solution, for_the_user
from invprob.core.space import Vector
from invprob.quadratic.path import path
from invprob.quadratic.problem import Problem, pose
from invprob.quadratic.solve import solve
from invprob.solvers.batches import at_own_lams, by_noise_level, has_independent_members
from invprob.solvers.noise import whitened
from invprob.solvers.parametrized import fitted


@boundary
def differentiable(solver: Any, positional: Any, named: Any) -> Any:
    """The decorator of a solver whose solution has a gradient in the tensors that it is given."""
    from invprob.solvers.implicit.call import call_with_gradient  # which loads PyTorch

    return call_with_gradient(solver, positional, named)


@differentiable
def tikhonov(
    A: Any,
    g: ArrayLike,
    lam: Any = "auto",
    *,
    L: Any = None,
    prior: Vector | None = None,
    weights: ArrayLike | None = None,
    noise: Any = None,
    bias: Any = False,
    constraints: Any = None,
    method: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    x0: Vector | None = None,
    callback: Callback | None = None,
) -> Solution:
    """Minimise ½Σ wᵢ|(Af)ᵢ + bias − gᵢ|² + (λ/2)‖L(f − prior)‖².

    With L = I and no weights, f solves (A*A + λI)f = A*g. `sol.gap` bounds how far the objective
    is above its minimum, and `sol.choice` tells how λ was chosen.

    Args:
        A: An operator, a dense or sparse matrix, or a SciPy or PyLops operator. With a
            `NonlinearOperator` the result is a stationary point, found from `x0`, with no gap.
            A `Parametrized` has its parameters fitted first.
        g: The data. Leading axes are a batch of problems. Under "auto", members with unlike
            noise get their own λ, which `sol.member_lams` holds; otherwise they share one.
        lam: λ, where 0 gives the least-squares solution of minimum norm; or a rule that chooses
            it, from `ip.rules` or by name: "auto", "discrepancy", "gcv", "robust_gcv", "upre",
            "lcurve", "quasi_optimality", "evidence", "whiteness", "loo" or "kfold". A batch may
            have an array with a λ for each member.
        L: The penalty's operator, by default the identity. "auto" chooses among the identity and
            differences of a few orders. A list [L₁, L₂, …] gives the penalty Σ wₖ‖Lₖ(f − prior)‖²,
            with w₁ = 1 and the other weights chosen. `sol.L` is the operator that was used.
            If A and L both miss long waves, `lam="auto"` stacks a damping under L, as `sol.L`.
        prior: What f is drawn towards, by default 0.
        weights: They multiply those of A's codomain. A datum of weight 0 is ignored, even if NaN.
        noise: For the rule, the standard deviation of a datum of weight 1. An array with one σ for
            each datum multiplies the weights by 1/σ², and an `ip.Covariance` takes their place.
        bias: True to fit an unpenalised constant too, or a matrix with a row for each datum, whose
            columns are fitted without penalty. `sol.bias` has the constant or their coefficients.
        constraints: (B, c), for an operator or a matrix B. Then f meets Bf = c.
        method: "auto", "spectral", "qr", "svd", "cg", "lsqr" or "dual".
        tol: Stop once gap ≤ tol·objective: by default 1e-8, or 1e-5 in single precision. If there
            is no certificate, stop once ‖r‖ ≤ tol·‖A*g‖ for the normal equations' residual r.
            With None, a slow solve for over 128² unknowns also ends once its objective is level.
        max_iter: The most steps to take, by default 10,000.
        x0: A start. For a linear A it changes the time taken, not the answer.
        callback: Called with each iterate f. It may raise StopIteration to end the solve.

    >>> tikhonov(np.eye(2), [2.0, 4.0], lam=1.0).f
    array([1., 2.])
    """
    is_rule = isinstance(lam, str | Rule)
    A, chosen = fitted(A, g, weights, bias, noise, L, prior=prior, constraints=constraints)
    A, g, weights, bias, noise = whitened(A, g, weights, bias, noise)
    terms = {"prior": prior, "weights": weights, "bias": bias, "constraints": constraints}
    options = {"method": method, "tol": tol, "max_iter": max_iter, "callback": callback}
    if is_nonlinear(A):
        from invprob.solvers.nonlinear.solve import tikhonov_nonlinear

        return tikhonov_nonlinear(A, g, lam, L, terms, noise=noise, x0=x0, **options)
    if is_open(L):
        L, L_weights = choose_penalty(A, g, L, noise, **terms)
        chosen |= {"L": L, "L_weights": L_weights}
    is_default = isinstance(lam, str) and lam == "auto"
    if is_default and L is not None and (with_damping := damped(asoperator(A), asoperator(L))):
        chosen["L"] = L = with_damping
    if (
        not (is_rule or np.ndim(lam))
        and not require_number(lam, "lam", allow_zero=True)
        and L is not None
    ):
        A, L = on_grid_of(asoperator(A), asoperator(L).domain), None
    problem = pose(A, g, L=L, **terms)

    def at(problem: Problem, lam: Any, x0: Vector | None) -> Solution:
        return solve(problem, float(lam), x0=x0, **options)  # type: ignore[arg-type]

    def by_rule(problem: Problem, x0: Vector | None) -> Solution:
        choice = choose(problem, lam, noise)
        return replace(at(problem, choice.lam, x0), choice=choice)

    if not is_rule:
        solution = at_own_lams(problem, lam, at, x0) if np.ndim(lam) else at(problem, lam, x0)
    elif has_independent_members(problem, lam):
        solution = by_noise_level(problem, by_rule, x0)
    else:
        solution = by_rule(problem, x0)
    if solution.choice:
        warn_if_in_doubt(solution.choice)
    if not solution.converged:
        warnings.warn(solution.message, ConvergenceWarning, stacklevel=outside())
    return replace(for_the_user(solution), **chosen)


@without_gradient("Call tikhonov at each λ.")
def tikhonov_path(
    A: Any,
    g: ArrayLike,
    lams: ArrayLike,
    *,
    L: Any = None,
    prior: Vector | None = None,
    weights: ArrayLike | None = None,
    noise: Any = None,
    bias: Any = False,
    constraints: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
) -> list[Solution]:
    """The solution of `tikhonov` at each λ, in the order given, each with its own certificate.

    A matrix is decomposed once, and a black box with L = I is iterated once for all λ.
    Other problems are solved one after another, each from an extrapolation of those before.
    `noise` matters only where it weighs the misfit: as a σ for each datum, or an `ip.Covariance`.

    >>> [sol.f.round(6) for sol in tikhonov_path(np.eye(1), [6.0], [1.0, 2.0])]
    [array([3.]), array([2.])]
    """
    lams = require_unmasked(to_host(lams), "lams")
    if np.ndim(lams) != 1:
        raise ValueError(f"lams has shape {np.shape(lams)}. Give a list of numbers.")
    given = [require_number(lam, "Each of lams", allow_zero=True) for lam in np.asarray(lams)]
    A, g, weights, bias, _ = whitened(A, g, weights, bias, noise)
    options: dict[str, Any] = {
        "prior": prior,
        "weights": weights,
        "bias": bias,
        "constraints": constraints,
    }
    falling = np.array(sorted(set(given) - {0}, reverse=True))
    problem = pose(A, g, L=L, **options)
    each = problem.squared_data.size * getattr(problem.normal.domain, "size", 0) + problem.g.size
    require_memory(
        4 * len(falling) * each * problem.g.dtype.itemsize,
        f"A path of {len(falling):,} solutions",
        "Give fewer lams at a time.",
        on=problem.g,
    )
    found = {s.lam: s for s in path(problem, falling, tol, max_iter)}
    if 0 in given:
        found[0] = solve(
            pose(on_grid_of(asoperator(A), problem.normal.domain), g, **options),
            0.0,
            tol=tol,
            max_iter=max_iter,
        )
    if failed := [s for s in found.values() if not s.converged]:
        where = f"At {len(failed)} of the λ, the largest being {failed[0].lam:.3g}"
        warnings.warn(f"{where}: {failed[0].message}", ConvergenceWarning, stacklevel=outside())
    return [for_the_user(found[lam]) for lam in given]
