"""Models of a black box, by quadrature on the bidiagonalisations of the data and of probes.

After k steps from a vector z, the eigenvalues of the bidiagonal's Gram matrix and the first entries
of its eigenvectors integrate any smooth function of G against z. The Gauss–Radau rule, with a node
at 0, overestimates the residual and the Gauss rule underestimates it: the model holds where the two
agree. Probes of random signs give the traces.
"""

from functools import partial

import numpy as np

from invprob.choosing.model import Refinement, full_span, patch
from invprob.choosing.models.probes import probes
from invprob.choosing.models.quadrature import Estimate, Quadrature
from invprob.choosing.sweep import grid
from invprob.compute.arrays import Array, safe_divide, trailing
from invprob.compute.device import to_host
from invprob.core.krylov import golub_kahan
from invprob.core.progress import Progress
from invprob.linear.standard import StandardForm
from invprob.quadratic.problem import Problem

_MAX_STEPS = 2500
# So short a run has few nodes, which one probe can miss; and more probes then cost little.
_SHORT_RUN, _MORE_PROBES = 20, 14


class _Run:
    """The bidiagonalisation of a batch, with a patch of each left vector for a few members."""

    def __init__(self, form: StandardForm, batch: Array) -> None:
        self._steps, self._is_plain = golub_kahan(form.operator, batch), form.normal.L is None
        self._window = trailing([slice(4), *patch(form.normal.codomain.shape)])
        self._alphas: list[Array] = []
        self._betas: list[Array] = []
        self._patches: list[Array] = []

    def advance(self, steps: int) -> None:
        while len(self._alphas) <= steps:
            beta, u, alpha, _ = next(self._steps)
            self._alphas.append(alpha)
            self._betas.append(beta)
            single = np.complex64 if u.dtype.kind == "c" else np.float32
            self._patches.append(u[self._window].astype(single))

    def quadrature(self, is_radau: bool) -> Quadrature:
        """The Gauss–Radau or the Gauss rule, for the sum over the batch."""
        from scipy.linalg import eigh_tridiagonal

        values, masses, shown = [], [], list[Array]()
        for alpha, beta in zip(np.array(self._alphas).T, np.array(self._betas).T, strict=True):
            last = 0 if is_radau else alpha[-1]
            diagonal = np.append(alpha[:-1], last) ** 2 + np.append(0, beta[1:]) ** 2
            nodes, vectors = eigh_tridiagonal(diagonal, alpha[:-1] * beta[1:])
            values.append(nodes * (nodes > 1e-15 * nodes[-1]))
            masses.append((beta[0] * vectors[0]) ** 2)
            if is_radau and len(shown) < len(self._patches[0]):
                shown.append(vectors * (beta[0] * vectors[0]))
        nodes = np.concatenate(values)
        gains = nodes if self._is_plain else np.ones_like(nodes)
        return Quadrature(nodes, np.concatenate(masses), gains, partial(self._filtered, shown))

    def _filtered(self, shown: list[Array], shares: Array) -> Array:
        size, patches = len(self._patches), np.stack(self._patches)
        members = [
            np.tensordot(
                (shares[:, k * size :][:, :size] @ vectors.T).astype(np.float32), patches[:, k], 1
            )
            for k, vectors in enumerate(shown)
        ]
        return np.asarray(to_host(np.stack(members, axis=1)), np.result_type(patches, float))


def bidiagonalised(problem: Problem) -> Refinement:
    normal, form, members = problem.normal, StandardForm(problem.normal), problem.squared_data.size
    data = _Run(form, form.project(problem.g).reshape(-1, *normal.codomain.shape))
    trace = _Run(form, form.project(probes(problem, 2 if normal.observed_count < 10_000 else 1)))
    dimensions = members * (normal.observed_count - len(form.free))
    steps, previous, has_few_probes = 8, np.inf, True
    with Progress("choosing lam", 1.0) as progress:
        while True:
            for run in data, trace:
                run.advance(steps)
            upper, lower = ([run.quadrature(k) for run in (data, trace)] for k in (True, False))
            span, is_complete = _span(upper, lower, max(1e-13, (100 * normal.eps) ** 2))
            estimate = Estimate(upper[0], upper[1], span, dimensions, members * len(form.free))
            lam = yield estimate.model
            progress.update(steps, span[0] / estimate.depth(lam))
            is_settled = is_complete or (
                span[0] <= estimate.depth(lam) and 0.75 < lam / previous < 1.33
            )
            if is_settled and steps <= _SHORT_RUN and has_few_probes:
                trace = _Run(form, form.project(probes(problem, _MORE_PROBES, 1)))
                has_few_probes = False
            elif is_settled or steps >= _MAX_STEPS:
                return None
            elif estimate.is_free_of_noise(normal, steps):
                return (
                    "no noise shows in their first three digits, and a smaller λ takes far longer"
                )
            else:
                steps, previous = int(1.2 * steps) + 1, lam


def _span(
    upper: list[Quadrature], lower: list[Quadrature], floor: float
) -> tuple[tuple[float, float], bool]:
    """Where the bounds for the data and for the probes agree, and whether that is everywhere."""
    values = np.concatenate([rule.values for rule in upper])
    span = full_span(values, floor * values.max())
    lams = grid(span)

    def residual(rule: Quadrature) -> Array:
        return np.asarray((lams[:, None] / (rule.values + lams[:, None])) ** 2 @ rule.masses)

    # Criteria vary by about the share of the data that is fitted, so errors must be far below it.
    unfitted = safe_divide(residual(upper[1]), upper[1].masses.sum())
    allowed = 0.03 * np.maximum(1 - unfitted, 1e-5)
    holds = np.ones(len(lams), bool)
    for high, low in zip(upper, lower, strict=True):
        holds &= residual(low) >= (1 - allowed) * residual(high)
    first = min(int(np.flatnonzero(~holds).max(initial=-1)) + 1, len(lams) - 5)
    return (float(lams[first]), span[1]), first == 0
