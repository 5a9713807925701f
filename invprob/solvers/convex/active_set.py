"""Bounded least squares with few unknowns, solved exactly whatever its conditioning."""

from collections.abc import Iterator

import numpy as np

from invprob.compute.arrays import EPS, Array
from invprob.compute.device import beside, to_host
from invprob.convex.penalties import Quadratic
from invprob.convex.regression import Square
from invprob.core.dense import materialise
from invprob.solvers.convex.method import Method, Start, Step
from invprob.solvers.convex.metric import is_small
from invprob.solvers.convex.problem import ConvexProblem
from invprob.solvers.convex.split import Split
from invprob.solvers.convex.split_gap import certify

# The method frees one unknown at a time, and for a box it factors anew each time.
_MAX_ONE_SIDED, _MAX_BOXED = 600, 200


def active_set(problem: ConvexProblem, lam: float) -> Method | None:
    is_quadratic = isinstance(problem.loss, Square) and isinstance(problem.penalty, Quadratic)
    if problem.bounds is None or not is_quadratic or np.iscomplexobj(problem.g):
        return None
    split = problem.cached(Split)
    limit = _MAX_ONE_SIDED if _is_one_sided(*problem.bounds) else _MAX_BOXED
    if problem.domain.size > limit or not all(map(is_small, (problem.A, split.operators[0]))):
        return None

    def steps(_: Start | None) -> Iterator[Step]:
        f = beside(problem.cached(Compressed).solve(lam), problem.g)
        residual = problem.A.apply(f) - problem.y
        bias = -np.mean(problem.weights * residual) / problem.weights.mean() * problem.bias
        y = problem.weights * (residual + bias)
        duals = [y, -problem.A.apply_transpose(y)]
        if split.G is not None:
            prior = problem.least_squares.prior
            p = lam * split.G.apply(f if prior is None else f - prior)
            q = duals[1] - split.G.apply_transpose(p)
            assert problem.bounds is not None
            duals[1:] = p, q * (f == np.where(q < 0, *problem.bounds))
        yield Step(0.0, f.copy, lambda: certify(split, lam, f, np.asarray(bias), duals))

    return Method("active set", steps, 1e-5 if problem.g.dtype == np.float32 else 1e-8)


class Compressed:
    """The problem as ‖Rf − c‖² + rest + λ‖L(f − prior)‖², with R no taller than it is wide."""

    def __init__(self, problem: ConvexProblem) -> None:
        self._problem = problem
        root = np.sqrt(np.broadcast_to(to_host(problem.weights), problem.y.shape)).reshape(-1, 1)
        ones = np.ones((len(root), int(problem.bias)))
        columns = np.hstack([ones, materialise(problem.A), to_host(problem.y).reshape(-1, 1)])
        triangle = np.asarray(np.linalg.qr(root * columns, "r"))[problem.bias :, problem.bias :]
        self.R, self.c = triangle[:, :-1], triangle[:, -1]
        self.L = materialise(problem.cached(Split).operators[0])
        if len(self.L) > self.L.shape[1]:
            self.L = np.asarray(np.linalg.qr(self.L, "r"))

    def solve(self, lam: float) -> Array:
        from scipy.optimize import lsq_linear, nnls

        problem, L = self._problem, np.sqrt(lam) * self.L
        assert problem.bounds is not None
        shape, prior = problem.domain.shape, to_host(problem.least_squares.prior)
        lowest, highest = (
            np.broadcast_to(to_host(x), shape).ravel().astype(float) for x in problem.bounds
        )
        matrix = np.vstack([self.R, L])
        data = np.concatenate([self.c, np.zeros(len(L)) if prior is None else L @ prior.ravel()])
        one_sided = _is_one_sided(lowest, highest)
        origin = np.where(np.isinf(lowest), highest, lowest) if one_sided else 0
        f = np.clip(origin, lowest, highest)
        data -= matrix @ f
        # SciPy's tolerances are absolute, so it gets columns and data of length 1.
        lengths, size = np.linalg.norm(matrix, axis=0), np.linalg.norm(data)
        free = (lowest < highest) & (lengths > 0)
        if size and free.any():
            unit = size / lengths[free] * np.where(one_sided & np.isinf(lowest[free]), -1, 1)
            matrix, data = matrix[:, free] * (unit / size), data / size
            if one_sided:
                f[free] += unit * nnls(matrix, data, maxiter=30 * len(f))[0]
            else:
                limits = [(limit - f)[free] / unit for limit in (lowest, highest)]
                fit = lsq_linear(matrix, data, limits, "bvls", EPS, max_iter=30 * len(f))
                choices = [f[free] + unit * fit.x, highest[free], lowest[free]]
                f[free] = np.choose(fit.active_mask.astype(int), choices, mode="wrap")
        return np.reshape(np.clip(f, lowest, highest), shape)


def _is_one_sided(lowest: Array, highest: Array) -> bool:
    return bool(np.all(np.isinf(lowest) != np.isinf(highest)))
