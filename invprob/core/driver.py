"""The one loop that runs every method: it steps, certifies, hands over and reports."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from invprob.compute.arrays import Array
from invprob.core.options import require_callback, require_count
from invprob.core.progress import Progress
from invprob.core.space import Vector

Callback: TypeAlias = Callable[[Vector], object]

MAX_ITER = 10_000
STALLED = "rounding errors allow no further progress"
# An estimate that has fallen this far, while the certified error has not halved, has lost touch.
_DRIFT = 100
# A run has settled once the last third of at least so many steps has hardly changed the objective.
# Its iterates then look alike, and the remaining digits would cost several times more.
_SETTLING_STEPS = 20


class Certified(Protocol):
    """A candidate with its certificate. For a batch the numbers are arrays."""

    @property
    def error(self) -> Array | float:
        """What `tol` limits: the relative gap or, without one, the relative residual."""

    @property
    def gap(self) -> Array | float | None: ...

    @property
    def start(self) -> Any:
        """What a method needs to go on from here."""


Point = TypeVar("Point", bound=Certified)


class Step(NamedTuple, Generic[Point]):
    """One iterate of a method: cheap to make, and certified only on demand."""

    estimate: Array | float
    """A guess at the error. It need only fall in proportion to it."""
    iterate: Callable[[], Vector]
    certify: Callable[[], Point]
    objective: tuple[Any, Any] | None = None
    """Its value and what a change of it is relative to, if they are at hand."""


class Method(NamedTuple, Generic[Point]):
    """A way to solve one problem at one λ."""

    name: str
    steps: Callable[[Any], Iterator[Step[Point]]]
    """From a start, or None. It yields that start first, and ends if it can do no more."""
    successor: "Callable[[], Method[Point] | None] | None" = None
    """The method that goes on if the steps end short of `tol`."""


def step_limit(max_iter: int | None) -> int:
    return MAX_ITER if max_iter is None else require_count(max_iter, "max_iter", least=0)


def worst(errors: Array | float) -> float:
    """The largest over a batch."""
    return float(errors if isinstance(errors, float) else errors.max())


def ending_on_best(steps: Iterator[Step[Point]]) -> Iterator[Step[Point]]:
    """The steps, and then the best once more if rounding has carried the last ones away from it.

    Each step must stay valid after the next is made.
    """
    best = last = None
    for last in steps:
        yield last
        best = last if best is None or worst(last.estimate) <= worst(best.estimate) else best
    if best is not None and best is not last:
        yield best


class Run(Generic[Point]):
    """A solve, which may follow several methods in turn and keeps the best point of all."""

    best: Point
    method: Method[Point]
    """The last one followed."""

    def __init__(
        self,
        tol: float,
        max_iter: int | None = None,
        callback: Callback | None = None,
        settled: float | None = None,
    ) -> None:
        """With `settled`, the run also ends once its objective changes by less than this share."""
        self._settled, self.has_settled = settled, False
        self.tol, self._max_iter = tol, step_limit(max_iter)
        self._callback = require_callback(callback)
        self.iterations = 0
        self.history: list[float] = []
        self.interruption = ""
        """What cut the solve short, if anything did."""

    @property
    def converged(self) -> bool:
        return self.has_settled or worst(self.best.error) <= self.tol

    @property
    def is_over(self) -> bool:
        return self.converged or bool(self.interruption)

    def follow(self, method: Method[Point], start: Any = None) -> Point:
        """Run the method and its successors until one meets `tol`, and return the best point."""
        with Progress(method.name, self.tol) as progress:
            while True:
                self.method = method
                start = self._last_point(method.steps(start), progress).start
                successor = None if self.is_over or not method.successor else method.successor()
                if successor is None:
                    return self.best
                method = successor

    def _last_point(self, steps: Iterator[Step[Point]], progress: Progress) -> Point:
        target, least_error, estimate_then = self.tol, math.inf, math.inf
        objectives: dict[int, Any] = {}
        for count, step in enumerate(steps):
            estimate, point = worst(step.estimate), None
            self._record(step, estimate, is_start=not count)
            progress.update(self.iterations, estimate)
            if self._settled and step.objective:
                objectives[count], scale = step.objective
                earlier = max((k for k in objectives if 3 * k <= 2 * count), default=0)
                # A method that has only just taken over may still be gathering speed.
                if self.iterations >= _SETTLING_STEPS and earlier >= _SETTLING_STEPS // 3:
                    change = abs(objectives[earlier] - objectives[count])
                    self.has_settled = bool(np.all(change <= self._settled * scale))
            if self.interruption or self.has_settled or estimate <= target:
                point = self._certify(step)
                error = worst(point.error)
                if error <= least_error / 2:
                    least_error, estimate_then = error, estimate
                if self.is_over or _DRIFT * estimate < estimate_then:
                    break
                target = estimate * min(max(0.7 * self.tol / error, 1 / _DRIFT), 0.8)
        return self._certify(step) if point is None else point

    def _record(self, step: Step[Point], estimate: float, is_start: bool) -> None:
        self.iterations += not is_start
        self.history.append(estimate)
        # A direct method has only one step, whose estimate is 0.
        if self._callback and not (is_start and estimate):
            try:
                self._callback(step.iterate())
            except StopIteration:
                self.interruption = "the callback ended the solve"
        if self.iterations >= self._max_iter:
            self.interruption = self.interruption or f"max_iter = {self._max_iter} was reached"

    def _certify(self, step: Step[Point]) -> Point:
        point = step.certify()
        if not hasattr(self, "best") or self._is_better(point):
            self.best = point
        return point

    def _is_better(self, point: Point) -> bool:
        """By the gap itself, since a point that has gone astray inflates what it is relative to."""
        old, new = worst(self.best.error), worst(point.error)
        if min(old, new) <= self.tol or point.gap is None or self.best.gap is None:
            return new <= old
        return bool(np.sum(point.gap) <= np.sum(self.best.gap))

    @property
    def message(self) -> str:
        if self.has_settled and worst(self.best.error) > self.tol:
            return "Converged: the objective has stopped falling. Pass tol for more digits."
        return verdict(self.best, self.tol, self.interruption)


def verdict(point: Certified, tol: float, interruption: str = "") -> str:
    """Why a solve stopped at this point."""
    measure = "the relative residual" if point.gap is None else "the relative gap"
    found = f"{measure} is {worst(point.error):.2g}"
    if worst(point.error) <= tol:
        return f"Converged: {found}, within tol = {tol:.2g}."
    return f"Not converged: {found}, above tol = {tol:.2g}, and {interruption or STALLED}."
