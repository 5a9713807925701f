"""The problem of `minimize`, with all that does not depend on λ, and its duality gap.

For values u = Af + bias, dual variables z and slopes s = −z/w, the gap is

    Σ wᵢ[v(uᵢ) + v*(sᵢ) − sᵢuᵢ]  +  [λP(f) + (λP)*(Aᴴz) − ⟨z, Af⟩],

and each bracket is non-negative, and 0 exactly at the optimum.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import (
    EPS,
    Array,
    as_floating,
    dot,
    in_precision,
    require_finite,
    safe_divide,
    trailing,
)
from invprob.compute.device import as_array, to_device_of, to_host
from invprob.convex.bias import Bias
from invprob.convex.feasible_set import Affine, nearest_feasible
from invprob.convex.method import Point
from invprob.convex.outliers import loss_cap, median, winsorised
from invprob.core.adapters import asoperator
from invprob.core.algebra import on_grid_of
from invprob.core.operator import LinearOperator
from invprob.core.space import ArraySpace, OperatorSpace, Vector, as_weights
from invprob.functions.bounds import as_bounds
from invprob.functions.duality import balanced_in_box, balanced_on_simplex
from invprob.functions.loss import Numbers, as_loss
from invprob.functions.penalty import Penalty, Sum, as_penalty
from invprob.functions.quadratic import Quadratic, as_one_quadratic
from invprob.linear.constraints import Constraints, checked_constraints
from invprob.linear.normal import Normal
from invprob.quadratic.problem import as_data, require_array_data
from invprob.quadratic.variables import Variables

Part = TypeVar("Part")
_SMALL = 2048


class ConvexProblem:
    """min Σ wᵢ·loss((Af)ᵢ + bias, gᵢ) + λ·penalty(f), within `bounds` and with Bf = c.

    Methods get one of the `members`, whose g has no batch axis, save the classes of a loss that
    couples them. `weights` includes the codomain's own, and is 0-d if they are all equal.
    """

    def __init__(
        self,
        A: Any,
        g: ArrayLike,
        *,
        loss: Any,
        penalty: Any,
        bounds: Any = None,
        constraints: Any = None,
        weights: ArrayLike | None = None,
        bias: Any = False,
    ) -> None:
        self.A, self.loss = asoperator(A), as_loss(loss)
        require_array_data(self.A)
        self.penalty: Penalty = as_penalty(penalty)
        if not (summands := self.penalty.summands()):
            raise ValueError("The penalty is 0 times its terms. To do without one, pass lam=0.")
        for summand in summands:
            if summand.operator is not None:
                self.A = on_grid_of(self.A, asoperator(summand.operator).domain)
        self.quadratic = as_one_quadratic(summands, self.A.domain)
        """The whole penalty as one `Quadratic`, if it is one."""
        self.penalty = self.quadratic or self.penalty
        self.domain: OperatorSpace = self.A.domain.unweighted()
        self.codomain: ArraySpace = self.A.codomain.unweighted()
        self.given_weights = None if weights is None else as_weights(weights, self.codomain.shape)
        own = 1 if self.A.codomain.weights is None else self.A.codomain.weights
        given = 1 if self.given_weights is None else self.given_weights
        g = as_data(self.A, g)
        self.weights = to_device_of(as_weights(own * given, self.codomain.shape), g)
        self.g = self._checked_data(g)
        self.bias = Bias(bias, self.codomain, self.weights, self.g)
        is_complex = np.iscomplexobj(self.g) if self.A.is_real else self.A.domain.is_complex
        self.bounds = as_bounds(bounds, self.domain, self.g, is_complex)
        batch = self.codomain.batch_shape(self.g)
        self.constraints: tuple[LinearOperator, Array] | None = None
        if constraints is not None:
            self.constraints = checked_constraints(constraints, self.domain, batch, self.g)
        self._eps = float(np.finfo(self.g.dtype).eps)
        self._cache: dict[object, Any] = {}

    def _checked_data(self, g: Array) -> Array:
        if not self.weights.all():
            # Ignored data may be anything, so a datum that counts stands in for them.
            counts = np.broadcast_to(self.weights, self.codomain.shape) > 0
            first = np.unravel_index(np.argmax(to_host(counts)), counts.shape)
            g = np.where(counts, g, g[trailing(slice(i, i + 1) for i in first)])
        require_finite(g, "g", "Remove them, or give them weight 0.")
        if not self.loss.is_square and (np.iscomplexobj(g) or not self.A.is_real):
            raise ValueError(
                f"{self.loss} compares real numbers, but A or g is complex. Use Square(), or "
                "stack the real and imaginary parts."
            )
        return as_floating(self.loss.targets(g, self.codomain.ndim), "g")

    def require_minimiser(self) -> None:
        """Refuse data whose loss never rises as the bias goes off to one side."""
        if not (self.bias and self.bias.is_constant):
            return
        axes = tuple(range(-self.codomain.ndim, 0))
        for side, limit in zip(("−∞", "+∞"), self.slope_limits, strict=True):
            if np.any(np.all(np.broadcast_to(limit == 0, self.g.shape), axis=axes)):
                seen = "a class has no datum" if self.loss.classifies else "the data are one-sided"
                raise ValueError(
                    f"Under {self.loss} {seen}, so the loss never rises as the bias goes to "
                    f"{side}, and there is no best bias. Give data of every class, or a count "
                    "above 0, with positive weight, or set bias=False."
                )

    def cached(self, build: Callable[["ConvexProblem"], Part]) -> Part:
        """What a method works out from the problem, built once for all λ."""
        if build not in self._cache:
            self._cache[build] = build(self)
        return self._cache[build]  # type: ignore[no-any-return]

    def changed(self, **changes: Any) -> "ConvexProblem":
        """The same problem with other arguments."""
        names = ("A", "g", "loss", "penalty", "bounds", "constraints")
        arguments = {name: getattr(self, name) for name in names}
        arguments |= {"weights": self.given_weights, "bias": self.bias.argument}
        return ConvexProblem(**arguments | changes)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes of g that hold independent problems."""
        return () if self.loss.couples_classes else self.codomain.batch_shape(self.g)

    @cached_property
    def members(self) -> list["ConvexProblem"]:
        """The independent problems of a batch, in C order."""
        if not self.batch_shape:
            return [self]
        return [self._member(index) for index in np.ndindex(self.batch_shape)]

    def _member(self, index: tuple[int, ...]) -> "ConvexProblem":
        def own(prior: Any) -> Any:
            prior = None if prior is None else self.variables.checked(prior, "prior")
            return prior if prior is None or not prior.shape else prior[index]

        penalty = Sum(tuple(replace(s, prior=own(s.prior)) for s in self.penalty.summands()))
        constraints = self.constraints and (self.constraints[0], self.constraints[1][index])
        return self.changed(g=self.g[index], penalty=penalty, constraints=constraints)

    @property
    def is_unconstrained(self) -> bool:
        return self.bounds is None and self.constraints is None

    @cached_property
    def affine(self) -> Affine | None:
        """The equality constraints as a term."""
        return self.constraints and Affine(Constraints(*self.constraints, self.normal.is_complex))

    def nearest_feasible(self, f: Array) -> Array:
        """Within the bounds and the constraints."""
        if self.affine:
            return nearest_feasible(f, self.affine, self.bounds)
        return f if self.bounds is None else self.bounds.clip(f)

    @cached_property
    def variables(self) -> Variables:
        """Those of a quadratic penalty, in double precision."""
        penalty = self.quadratic or Quadratic()
        batch = self.codomain.batch_shape(self.g)
        return Variables(self.A, penalty.L, penalty.prior, batch, self.y)

    @cached_property
    def normal(self) -> Normal:
        """Their normal operator. It is unweighted, so its `transpose` is Aᴴ."""
        normal = Normal(
            self.variables.A,
            self.variables.L,
            like=self.y + 0j if self.codomain.is_complex else self.y,
        )
        normal.check()
        return normal

    @cached_property
    def y(self) -> Array:
        """g in double precision, in which gaps are computed."""
        return as_floating(self.loss.targets(in_precision(self.g, float), self.codomain.ndim), "g")

    @cached_property
    def slope_limits(self) -> tuple[Numbers, Numbers]:
        return self.loss.slope_limits(self.y)

    @property
    def is_real(self) -> bool:
        return self.A.is_real and not np.iscomplexobj(self.g)

    @property
    def is_single(self) -> bool:
        return bool(np.finfo(self.g.dtype).bits == 32)

    @property
    def is_large(self) -> bool:
        """Whether the unknown is looked at as a whole, rather than read entry by entry."""
        return bool(self.domain.size > _SMALL)

    @cached_property
    def is_grid(self) -> bool:
        """Whether A is a convolution or the like, and the data are no labels."""
        A = self.A
        if self.loss.classifies or not isinstance(self.domain, ArraySpace):
            return False
        return A.stationary or A.completion() is not None or A.spectrum() is not None

    @cached_property
    def typical_y(self) -> Array:
        """y for starts and scales, with outliers clipped if the loss bounds their influence."""
        lowest, highest = self.slope_limits
        if self.loss.classifies or not np.all(highest - lowest < np.inf):
            return self.y
        return winsorised(self.y, self.weights, self._eps)

    def typical_excess(self, u: Array) -> float:
        """The loss above its own minimum, for `typical_y`."""
        y = self.typical_y
        excess = self.loss.value(u, y) + self.loss.conjugate(np.zeros_like(y), y)
        return float(np.sum(self.weights * np.where(self.weights > 0, excess, 0)))

    def total_loss(self, u: Array) -> float:
        return float(np.sum(self._losses(u)))

    def _losses(self, u: Array) -> Array:
        losses: Array = self.loss.value(u, self.y)
        if not self.weights.all():
            losses = np.where(self.weights > 0, losses, 0)
        return as_array(self.weights * losses)

    @cached_property
    def is_smooth(self) -> bool:
        return self.loss.derivatives(self.y, self.y) is not None

    @cached_property
    def _least_losses(self) -> Array:
        return as_array(-self.weights * self.loss.conjugate(np.zeros_like(self.y), self.y))

    @cached_property
    def least_loss(self) -> float:
        """The loss's own minimum, −Σ wᵢ·v*(0), from which the gap's scale is measured."""
        least = float(self._least_losses.sum())
        if not np.isfinite(least):
            raise ValueError(
                f"The conjugate of {self.loss} is not finite at 0, so the loss is not bounded "
                "below for these data. Test it with check_loss."
            )
        return least

    def feasible(self, z: Array, columns: Array | None = None) -> Array:
        """A dual point near z, in float64, that is orthogonal to the bias and to `columns`.

        `columns` holds arrays of the codomain along its first axis. Any multiple of the result
        between 0 and 1 is feasible too.
        """
        free = self.bias.basis
        free = free if columns is None else np.concatenate([free, in_precision(columns, float)])
        s = -in_precision(z, float) * safe_divide(1, self.weights)
        if self.loss.couples_classes:
            s = balanced_on_simplex(s, self.y, self.weights, free)
        elif np.iscomplexobj(s):
            root = np.broadcast_to(np.sqrt(self.weights), s.shape).reshape(-1, 1)
            B = free.reshape(len(free), s.size).T
            s -= (B @ np.linalg.lstsq(root * B, root * s.reshape(-1, 1))[0]).reshape(s.shape)
        else:
            s = balanced_in_box(s, self.slope_limits, self.weights, free)
        return as_array(-self.weights * s)

    def point(
        self, f: Vector, bias: Array, values: Array, z: Array, penalty: float, penalty_gap: float
    ) -> Point:
        """Certify f, given `values` = Af + bias, a `feasible` z, λP(f), and the second bracket."""
        u, y = in_precision(values, float), self.y
        s = -z * safe_divide(1, self.weights)
        if not np.iscomplexobj(s):
            s = np.clip(s, *self.slope_limits)
        losses = self._losses(u)
        conjugates, products = self.weights * self.loss.conjugate(s, y), np.real(z.conj() * u)
        gaps = losses + conjugates + products
        gaps = np.maximum(gaps.sum(axis=0) if self.loss.couples_classes else gaps, 0)
        objective, gap = float(losses.sum()) + penalty, float(gaps.sum()) + max(penalty_gap, 0)
        penalty_gap, sizes = max(penalty_gap, 0), abs(losses) + abs(products)
        rounding = 8 * EPS * (float(sizes.sum()) + penalty)
        scale = max(objective - self.least_loss, 0)
        error = _relative(gap, scale, max(8 * rounding, self._rounding_of_values))
        if scale <= self.rounding_of_data:
            error = 0.0
        elif (shares := self._shares(losses)) is not None:
            # Outliers add to the objective a part that f cannot change, which must not loosen tol.
            scale = dot(shares, losses - self._least_losses) + penalty
            noise = 64 * EPS * (dot(shares, sizes) + penalty) + dot(shares, self._rounding_of_each)
            error = max(error, _relative(dot(shares, gaps) + penalty_gap, scale, noise))
        gap += rounding
        return Point(f, bias, values, z, objective, gap, gaps, penalty_gap, error, scale)

    def _shares(self, losses: Array) -> Array | None:
        """Factors that bring each datum's excess loss down to the cap, if any is above it."""
        if self._loss_caps is None:
            return None
        excess = losses - self._least_losses
        if not (excess > self._loss_caps).any() or not float(excess.max()) < np.inf:
            return None
        return safe_divide(self._loss_caps, np.maximum(excess, self._loss_caps))

    @cached_property
    def _loss_caps(self) -> Array | None:
        if self.loss.classifies or self.loss.varies_by_datum:
            return None
        cap = loss_cap(self.loss, self.y, self.weights, self._eps)
        return as_array(cap * self.weights) if cap else None

    @cached_property
    def rounding_of_data(self) -> float:
        """Data that are fitted to their precision leave a loss of up to this."""
        eps = max(self.normal.eps, self._eps)
        return float(self._rise_by_rounding(eps / 2, abs(self.y).mean()).sum())

    @cached_property
    def _rounding_of_values(self) -> float:
        """The gap that the rounding of A's arithmetic leaves."""
        return float(self._rise_by_rounding(self.normal.eps, abs(self.y).mean()).sum())

    @cached_property
    def _rounding_of_each(self) -> Array:
        """The same for each datum, without the share of the outliers' size."""
        return self._rise_by_rounding(self.normal.eps, abs(median(self.y, self.weights)))

    def _rise_by_rounding(self, eps: float, level: Any) -> Array:
        """What each loss would rise by, if values that fit the data erred by eps·(|y| + level)."""
        y = self.y
        if self.loss.classifies:
            return np.zeros(())
        fitted = self.loss.value(y, y)
        is_least = fitted + self.loss.conjugate(np.zeros_like(y), y) <= 0
        rounded = self.loss.value(y + (256 * EPS + eps) * (abs(y) + level), y)
        rise = np.where(is_least, rounded, 0) - np.where(is_least, fitted, 0)
        return as_array(self.weights * abs(rise))


def _relative(gap: float, scale: float, rounding: float) -> float:
    if min(gap, scale) <= rounding < np.inf:
        return 0.0
    return gap / scale if gap < np.inf else np.inf
