"""What a penalty is: a convex function F of K(f − prior), or a weighted sum of such terms."""

from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np

from invprob.compute.arrays import EPS, Array, Shape
from invprob.compute.device import as_array, to_device_of, to_host
from invprob.compute.tracking import KeepsTensors
from invprob.core.adapters import is_operator
from invprob.core.operator import LinearOperator
from invprob.core.options import require_number
from invprob.core.space import ArraySpace, Vector
from invprob.functions.loss import Numbers


class Penalty(KeepsTensors):
    """A convex function F of v = Kf, where K is `operator`.

    A penalty of your own defines `value` and `prox`. If it also defines `conjugate`, the solution
    has a duality gap. Each gets a NumPy array of v's shape. Test them with `check_penalty`.
    Penalties can be added, and multiplied by positive numbers.

    >>> class Length(Penalty):
    ...     def value(self, v):
    ...         return np.linalg.norm(v)
    ...
    ...     def prox(self, v, step):
    ...         return v * (1 - step / max(np.linalg.norm(v), step))
    ...
    ...     def conjugate(self, y):
    ...         return 0.0 if np.linalg.norm(y) <= 1 else np.inf
    >>> from invprob import minimize
    >>> minimize(np.eye(2), [3.0, 4.0], lam=1.25, penalty=2 * Length(), tol=1e-10).f.round(3)
    array([1.5, 2. ])
    """

    __array_ufunc__ = None

    operator: Any = None
    """K: anything that is an operator here. None stands for the identity."""

    has_prior = False
    """Whether v is K(f − prior) for the attribute `prior`. A user's may mean something else."""

    power: int | None = None
    """p, if F(v) = Σ|vⱼ|ᵖ/p for p = 1 or 2. Such terms have faster methods."""

    total_variation_spacing: Any = None
    """If the whole penalty is `TotalVariation` with no argument but `spacing`, that spacing."""

    denoises = False
    """Whether `prox` is a denoiser, which need not minimise anything."""

    trusted = False
    """Set by the library's own classes, and never inherited. Such a penalty takes either
    precision and any device, and leaves its input alone."""

    def __init_subclass__(cls) -> None:
        cls.trusted = vars(cls).get("trusted", False)

    def __init__(self, operator: Any = None) -> None:
        self.operator = operator

    def value(self, v: Array) -> float:
        """F(v), which is +∞ outside its domain. An array is summed."""
        raise NotImplementedError(f"{self} must define value(v).")

    def prox(self, v: Array, step: Numbers) -> Array:
        """The x that minimises step·F(x) + ½‖x − v‖². `step` is one positive number."""
        raise NotImplementedError(f"{self} must define prox(v, step).")

    def conjugate(self, y: Array) -> float | None:
        """F*(y) = sup over v of ⟨y, v⟩ − F(v), which may be +∞. None if it is not known."""
        return None

    def __add__(self, other: Any) -> "Penalty":
        if isinstance(other, int) and other == 0:  # the start of Python's sum()
            return self
        return Sum((*self.summands(), *as_penalty(other).summands()))

    __radd__ = __add__

    def __mul__(self, factor: float) -> "Penalty":
        w = require_number(factor, "The factor of a penalty", allow_zero=True)
        summands = self.summands() if w else ()
        return Sum(
            tuple(replace(s, weight=w * s.weight, factors=(*s.factors, factor)) for s in summands)
        )

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Penalty":
        require_number(divisor, "The divisor of a penalty")
        return self * (1 / divisor)

    def __repr__(self) -> str:
        return type(self).__name__

    # What follows is for the solvers. The library's own penalties override it for speed.

    def summands(self) -> tuple["Summand", ...]:
        prior = vars(self)["prior"] if self.has_prior else None
        return (Summand(self if self.trusted else _Checked(self), 1.0, self.operator, prior),)

    def operator_on(
        self, domain: ArraySpace, given: LinearOperator | None
    ) -> LinearOperator | None:
        """K, for a penalty that builds it from the shape of the unknown."""
        return given

    def on(self, space: ArraySpace) -> "Penalty":
        """The same F, checked against the space of v, for arrays with leading batch axes too."""
        return self

    def dual_prox(self, t: Array, step: Numbers, weight: float) -> Array:
        """The prox of step·(weight·F)* at t, by Moreau's identity. It may overwrite t."""
        t -= step * self.prox(t / step, weight / step)
        return t

    def slope(self, v: Array) -> float:
        """The typical size of an entry of F's subgradient, at a v with entries of one size.

        It is 0 for the indicator of a set.
        """
        slope = abs(self.value(v) - self.value(0 * v)) / float(abs(v).sum())
        return slope if slope < np.inf else 0.0

    def curvature(self, v: Array, scale: float) -> Numbers | None:
        """For error bars: c, such that the density exp(−F/scale) is like a Gaussian of variance
        scale/c in each entry, given that v was found. None if it is not known."""
        return None

    def feasible_scale(self, y: Array) -> float:
        """About the largest θ ≤ 1 for which F*(θy) is finite, by bisection on log(1 − θ)."""
        if self.conjugate(y) != np.inf:
            return 1.0
        outside, inside = np.log(16 * EPS), 0.0
        while inside - outside > 0.05:
            middle = (outside + inside) / 2
            if self.conjugate(-np.expm1(middle) * y) == np.inf:
                outside = middle
            else:
                inside = middle
        # The margin keeps the result inside when it is rounded in another order.
        return float(-np.expm1(inside)) * (1 - 4 * EPS)

    @property
    def has_round_dual_domain(self) -> bool:
        """Whether F* is finite on a fair ball about 0, so that scaling down makes y feasible."""
        return False

    def spatial_axes(self, shape: Shape) -> tuple[int, ...] | None:
        """For a denoiser, the axes along which f is smooth, unless that is all of them."""
        return None

    def support(self) -> Array | None:
        """A mask of the entries of v on which F depends, unless that is all of them."""
        return None


@dataclass(frozen=True, eq=False)
class Summand(KeepsTensors):
    """weight·function(operator(f − prior))."""

    function: Penalty
    weight: float
    operator: Any
    prior: Vector | None
    factors: tuple[Any, ...] = ()
    """The numbers that made the weight, as they were given, since some may be tensors."""


@dataclass(frozen=True, eq=False)
class Sum(Penalty):
    """What adding and scaling penalties gives."""

    parts: tuple[Summand, ...]

    def summands(self) -> tuple[Summand, ...]:
        return self.parts

    def __repr__(self) -> str:
        return " + ".join(f"{part.weight:g} * {part.function}" for part in self.parts) or "0"


class _Checked(Penalty):
    """A user's penalty. It gets copies on the host in double precision, and its results are
    checked."""

    trusted = True

    def __init__(self, own: Any) -> None:
        self.own = own

    def operator_on(
        self, domain: ArraySpace, given: LinearOperator | None
    ) -> LinearOperator | None:
        return self.own.operator_on(domain, given) if isinstance(self.own, Penalty) else given

    def value(self, v: Array) -> float:
        return self._total(self.own.value(host_copy(v)), "value")

    def conjugate(self, y: Array) -> float | None:
        result = self.own.conjugate(host_copy(y)) if hasattr(self.own, "conjugate") else None
        return None if result is None else self._total(result, "conjugate")

    def prox(self, v: Array, step: Numbers) -> Array:
        return checked_like(self.own.prox(host_copy(v), float(step)), v, f"prox of {self}")

    def _total(self, result: Any, name: str) -> float:
        total = float(np.sum(np.real(result)))
        if np.isnan(total) or np.asarray(result).dtype == bool:
            raise ValueError(
                f"{name} of {self} returned {'NaN' if np.isnan(total) else 'a boolean'}. Return a "
                "number: numpy.inf outside its domain, and 0 for 0·ln 0."
            )
        return total

    def __repr__(self) -> str:
        return repr(self.own) if isinstance(self.own, Penalty) else type(self.own).__name__


class _PyProximal(Penalty):
    """A `pyproximal.ProxOperator`, which works on flat vectors and has no conjugate."""

    def __init__(self, own: Any) -> None:
        self.own = own

    def value(self, v: Array) -> float:
        result = self.own(v.ravel())
        if isinstance(result, bool | np.bool_):  # an indicator says whether v is in its set
            return 0.0 if result else np.inf
        return float(result)

    def prox(self, v: Array, step: Numbers) -> Array:
        return np.reshape(self.own.prox(v.ravel(), step), v.shape)

    def __repr__(self) -> str:
        return f"pyproximal.{type(self.own).__name__}"


def as_penalty(penalty: Any, operator: Any = None, prior: Vector | None = None) -> Penalty:
    """A `Penalty` from one, from a PyProximal operator, or from any object with the methods.

    Given an `operator` K or a `prior`, the result is f ↦ penalty(K(f − prior)). A PyProximal
    operator gets flat vectors and gives no gap. A solve may not converge if its prox is inexact,
    as that of `pyproximal.TV` is.

    >>> import pyproximal
    >>> as_penalty(pyproximal.L1()).prox(np.array([[3.0, 0.5]]), 1.0)
    array([[2., 0.]])
    """
    if isinstance(penalty, type):
        name = penalty.__name__
        raise TypeError(f"penalty is the class {name}. Pass an instance: {name}().")
    if isinstance(operator, list | tuple) and any(map(is_operator, operator)):
        raise TypeError(
            "L is a list of operators, but minimize has only one λ. Give their weights in a sum, "
            "as in penalty=Quadratic(L1) + 0.1 * Quadratic(L2)."
        )
    if isinstance(penalty, Penalty):
        result: Penalty = penalty
    elif hasattr(penalty, "proxdual") and callable(penalty):
        result = _PyProximal(penalty)
    elif hasattr(penalty, "value") and hasattr(penalty, "prox"):
        result = _Checked(penalty)
        result.operator = getattr(penalty, "operator", None)
    else:
        raise TypeError(
            f"penalty is {penalty!r}. Pass one of invprob.penalties, such as L1() or "
            "Denoiser(fn), a PyProximal operator, or an object with value(v) and prox(v, step). "
            "Join several with +."
        )
    return _composed(result, operator=operator, prior=prior)


def _composed(penalty: Penalty, **arguments: Any) -> Penalty:
    """The penalty with this `operator` or `prior` in each of its terms. None changes nothing."""
    given = {name: value for name, value in arguments.items() if value is not None}
    for summand in penalty.summands():
        if twice := [name for name in given if getattr(summand, name) is not None]:
            raise ValueError(
                f"{summand.function} has its own {twice[0]}, and another was given for the whole "
                "penalty. Give it in one place."
            )
    return Sum(tuple(replace(s, **given) for s in penalty.summands())) if given else penalty


def refuse_weight(penalty: Penalty, first: Any) -> None:
    """Other libraries take a weight as a penalty's first argument."""
    if isinstance(first, Number):
        name = type(penalty).__name__
        raise TypeError(
            f"{name}({first}) takes no weight: that is lam. Write minimize(A, g, lam={first}, "
            f"penalty={name}()), or {first} * {name}() in a sum."
        )


def host_copy(v: Array) -> Array:
    return np.array(to_host(v), complex if np.iscomplexobj(v) else float)


def checked_like(result: Any, v: Array, name: str) -> Array:
    """What a user's function returned for v, as a new array of v's kind."""
    x = as_array(result)
    if x.shape != v.shape or not np.isfinite(x).all():
        seen = "NaN or infinity" if x.shape == v.shape else f"shape {x.shape}"
        raise ValueError(
            f"The {name} returned {seen} for an array of shape {v.shape}. Return finite numbers "
            "of the same shape."
        )
    return to_device_of(x if np.iscomplexobj(v) else x.real, v).astype(v.dtype)
