"""An upper bound on the norm of a signed sum of Gram operators, from products alone.

Let M = W⁻¹·Σ ±BᵢᴴBᵢ for a positive definite W, and start Lanczos from v = W⁻¹·Σ Bᵢᴴωᵢ with
standard normal ωᵢ. An eigenvector u of M with eigenvalue μ has ⟨u, Wv⟩ = Σ⟨Bᵢu, ωᵢ⟩, which is
normal with variance at least |μ|. So it exceeds q√|μ| in size, except with probability q·√(2/π).
The k-th Lanczos vector is pₖ(M)v/‖v‖ and has length 1, hence q√|μ|·|pₖ(μ)| ≤ ‖v‖, which confines μ.

One random event covers every k, so the run may stop when it likes. No dimension enters, and no
random vector of the domain is needed: a function space has none that is isotropic.
"""

import math
from collections.abc import Sequence

import numpy as np

from invprob.compute.arrays import Array
from invprob.core.operator import Map
from invprob.core.space import ArraySpace, Vector
from invprob.solvers.problem import Problem

FAILURE = 1e-6
"""The probability that one bound is below the norm."""

_MAX_STEPS = 300
_MARGIN, _CHEAP_MARGIN = 1e-2, 1e-9
_CHEAP_WORK = 30_000  # steps times data, below which further digits cost next to nothing


def norm_bound(
    terms: Sequence[tuple[float, Problem]], rng: np.random.Generator, whiten: Map | None = None
) -> float:
    """A bound on ‖W^-½·Σ sign·AᴴA·W^-½‖ over the (sign, problem) terms; `whiten` is W⁻¹."""
    problems = [problem for _, problem in terms]
    space, size = problems[0].domain, sum(problem.codomain.size for problem in problems)
    is_complex = any(problem.is_complex for problem in problems)

    def probe(problem: Problem) -> Vector:
        dtype = complex if is_complex or problem.codomain.is_complex else float
        return problem.transpose(ArraySpace(problem.codomain.shape, dtype).random(rng))

    def normalised(z: Vector) -> tuple[float, Vector, Vector]:
        v = whiten(z) if whiten else z
        length = math.sqrt(max(float(space.dot(z, v)), 0))
        return length, z / (length or 1), v / (length or 1)

    first, *others = map(probe, problems)
    start, z, v = normalised(sum(others, first))
    alphas: list[float] = []
    betas: list[float] = []
    previous, beta, bound = z, 0.0, math.inf
    for step in range(1, _MAX_STEPS + 1):
        alpha, image = 0.0, previous * -beta
        for sign, problem in terms:
            values = problem.whitened.apply(v)
            alpha += sign * float(problem.codomain.dot(values, values))
            image = image + problem.whitened.apply_transpose(sign * values)
        previous, (beta, z, v) = z, normalised(image - z * alpha)
        if not math.isfinite(alpha + beta):
            raise ValueError("The operator's output became NaN or infinite. Look for an overflow.")
        alphas.append(alpha)
        betas.append(beta)
        lower, upper = _bracket(np.array(alphas), np.array(betas), start)
        bound = min(bound, upper)
        if bound <= lower * (1 + (_MARGIN if step * size > _CHEAP_WORK else _CHEAP_MARGIN)):
            break
    return bound


def _bracket(alphas: Array, betas: Array, start: float) -> tuple[float, float]:
    """The largest Ritz value in size, and the t beyond which q√t·|pₖ(±t)| exceeds `start`."""
    ritz = np.linalg.eigvalsh(np.diag(alphas) + np.diag(betas[:-1], -1))
    lower = float(abs(ritz).max())
    if not betas[-1]:
        return lower, lower
    # pₖ(t) = ∏(t − ritz)/∏β grows beyond the Ritz values, so a fine grid brackets its crossing.
    t = lower + max(lower, betas[-1]) * _OFFSETS
    growth = np.minimum(*(np.log(t[:, None] - side * ritz).sum(axis=1) for side in (1, -1)))
    needed = np.log(betas).sum() + math.log(start / (FAILURE * math.sqrt(math.pi / 2)))
    return lower, float(np.min(t, where=growth + np.log(t) / 2 >= needed, initial=math.inf))


_OFFSETS = np.concatenate([np.geomspace(1e-10, 1e-3, 15), np.geomspace(1.2e-3, 1e3, 70)])
