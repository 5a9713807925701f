"""Solve each member of a batch at a given λ, and join the results."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, in_precision
from invprob.compute.device import is_array, native, to_device_of
from invprob.convex.method import ConvexSolution, Point, Start
from invprob.convex.planner import plan
from invprob.convex.problem import ConvexProblem
from invprob.convex.rounding import as_returned
from invprob.convex.tolerance import default_tol
from invprob.core.algebra import is_trusted
from invprob.core.driver import STALLED, Callback, Run
from invprob.core.limits import PICTURE
from invprob.core.options import require_callback, require_number
from invprob.core.solution import Solution
from invprob.core.space import Vector


def solve(
    problem: ConvexProblem,
    lam: float | Array,
    *,
    method: str = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    x0: Vector | Solution | None = None,
    callback: Callback | None = None,
) -> ConvexSolution:
    """Solve at a given λ, without a warning if that fails. `minimize` describes the arguments."""
    require_callback(callback)
    tol = None if tol is None else require_number(tol, "tol", allow_zero=True)
    lams = np.broadcast_to(lam, problem.batch_shape).ravel().tolist()
    runs = [
        _run(member, own, method, start, tol, max_iter, callback)
        for member, own, start in zip(problem.members, lams, _starts(problem, x0), strict=True)
    ]
    points = [
        as_returned(member, own, run.best)
        for member, own, (_, run) in zip(problem.members, lams, runs, strict=True)
    ]
    points = [point._replace(bias=problem.bias.reported(point.bias)) for point in points]
    name, worst = max(runs, key=lambda entry: (not entry[1].converged, entry[1].best.error))

    def stacked(name: str) -> Any:
        arrays = np.stack([getattr(point, name) for point in points])
        return in_precision(arrays.reshape(problem.batch_shape + arrays.shape[1:]), problem.g.dtype)

    gaps = [point.gap for point in points]
    return ConvexSolution(
        f=stacked("f") if is_array(points[0].f) else _batch(problem, points),
        bias=stacked("bias")[()],
        values=stacked("values"),
        dual=stacked("dual"),
        lam=sorted(lams)[len(lams) // 2],
        member_lams=lam,
        objective=sum(point.objective for point in points),
        gap=None if None in gaps else sum(gap or 0.0 for gap in gaps),
        data_gaps=stacked("data_gaps"),
        penalty_gap=sum(point.penalty_gap for point in points),
        converged=worst.converged,
        iterations=max(run.iterations for _, run in runs),
        method=name,
        message=_message(worst),
        history=tuple(worst.history),
        memories=tuple(point.memory for point in points),
    )


def _run(
    problem: ConvexProblem,
    lam: float,
    name: str,
    start: Start | None,
    tol: float | None,
    max_iter: int | None,
    callback: Callback | None,
) -> tuple[str, Run[Point]]:
    # The gap of a black box closes long after its objective has.
    may_settle = (
        tol is None and not is_trusted(problem.A) and getattr(problem.domain, "size", 0) > PICTURE
    )
    method, tol = plan(problem, lam, name), default_tol(problem, lam) if tol is None else tol

    def watch(f: Vector) -> object:
        return callback and callback(native(in_precision(f, problem.g.dtype) if is_array(f) else f))

    run = Run[Point](tol, max_iter, watch if callback else None, tol if may_settle else None)
    run.follow(method, start)
    return method.name, run


def _message(run: Run[Point]) -> str:
    if run.converged or np.isfinite(run.best.objective):
        return run.message
    return (
        "Not converged: some values Af + bias are still outside the loss's domain, and "
        f"{run.interruption or STALLED}. If no f can bring them in, add a bias or give them "
        "weight 0."
    )


def _starts(problem: ConvexProblem, x0: Vector | Solution | None) -> list[Start | None]:
    if x0 is None:
        return [None] * len(problem.members)
    if isinstance(x0, Start):
        return [x0]
    f, bias = (x0.f, x0.bias) if isinstance(x0, Solution) else (x0, 0.0)
    f = problem.variables.checked(f, "x0")
    bias = problem.bias.coordinates(bias, problem.codomain.batch_shape(problem.g))
    dual = getattr(x0, "dual", None)
    dual = (
        to_device_of(dual, problem.g)
        if dual is not None and dual.shape == problem.g.shape
        else None
    )
    starts = [
        Start(f[i] if i and f.shape else f, bias[i], None if dual is None else dual[i])
        for i in np.ndindex(problem.batch_shape)
    ]
    memories = getattr(x0, "memories", ())
    if len(memories) != len(starts):
        return [*starts]
    return [start._replace(memory=memory) for start, memory in zip(starts, memories, strict=True)]


def _batch(problem: ConvexProblem, points: list[Point]) -> Vector:
    """The members' unknowns as one batch, by the space's own arithmetic."""
    if not problem.batch_shape:
        return points[0].f
    units = np.eye(len(points)).reshape(-1, *problem.batch_shape)
    terms = (problem.domain.scale(unit, p.f) for unit, p in zip(units, points, strict=True))
    return reduce(add, terms)
