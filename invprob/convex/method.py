"""What a convex method gives the driver, and what the driver gives the user."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from invprob.compute.arrays import Array
from invprob.core import driver
from invprob.core.solution import Solution
from invprob.core.space import Vector


class Point(NamedTuple):
    """A candidate with its certificate. `ConvexProblem.point` makes it."""

    f: Vector
    bias: Array
    """Coordinates, as `Bias` takes them."""
    values: Array
    dual: Array
    objective: float
    gap: float | None
    data_gaps: Array
    penalty_gap: float
    error: float
    """What `tol` limits: the gap over `scale` or, without a gap, a relative residual."""
    scale: float
    """The objective, less the loss's own minimum and less what outliers add."""
    memory: object = None
    """The rest of a method's state, for a later solve that starts here."""

    @property
    def start(self) -> "Start":
        return Start(self.f, self.bias, self.dual)


class Start(NamedTuple):
    """Where to begin. Its arrays are the caller's, and must not be changed."""

    f: Vector
    bias: Array
    dual: Array | None
    memory: object = None


Step: TypeAlias = driver.Step[Point]
Method: TypeAlias = driver.Method[Point]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ConvexSolution(Solution):
    """A minimiser in three views, with its gap split between the two optimality conditions.

    Under the plain quadratic penalty, ‖f − optimum‖ ≤ √(2·gap/λ). The gap does not bound the bias,
    which need not be unique. It needs the null space of the penalty's operator, of at most 32
    dimensions, which is known if that operator is small, is a banded matrix, offers a `spectrum`,
    or is a well-conditioned frame. Denoising under the square loss needs none.

    For float32 data, `converged` says that f is the rounding of a point that meets `tol`. The gap
    includes what that rounding adds, which on a large offset can be more than `tol`.
    """

    values: Array = field(repr=False)
    """u = Af + bias."""
    dual: Array = field(repr=False)
    """z, feasible for the dual problem. At the optimum −zᵢ/wᵢ is a slope of the loss at uᵢ."""
    data_gaps: Array = field(repr=False)
    """wᵢ[v(uᵢ) + v*(sᵢ) − sᵢuᵢ] with s = −z/w: how far each datum is from that condition."""
    penalty_gap: float = field(repr=False)
    """The rest of the gap: how far Aᴴz is from being a slope of λ·penalty at f."""

    memories: tuple[object, ...] = field(default=(), repr=False)
    """The solver's state for each member of the batch, used if this solution is given as `x0`."""

    @property
    def coefficients(self) -> Array:
        """c = z/λ. Under the plain quadratic penalty f = Aᴴc: for a kernel, Σ cᵢ·k(·, xᵢ)."""
        return self.dual / self.lam
