"""A Tikhonov problem: the user's arguments, checked and brought to the solvers' form."""

from collections.abc import Callable
from functools import cached_property, singledispatch
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import (
    Array,
    in_precision,
    require_finite,
    require_moderate,
    reuse_freed_memory,
)
from invprob.compute.device import to_device_of
from invprob.compute.memory import require_memory
from invprob.core.adapters import asoperator
from invprob.core.algebra import Identity
from invprob.core.operator import LinearOperator
from invprob.core.space import ArraySpace, Vector, as_weights
from invprob.linear.constraints import Constraints, checked_constraints
from invprob.linear.normal import Normal
from invprob.linear.right_side import RightSide
from invprob.quadratic.bias import bias_columns, is_redundant
from invprob.quadratic.variables import Variables

# No method does with fewer vectors of unknowns.
_LEAST_VECTORS = 3


class Problem(RightSide):
    """A normal operator with its whitened data, from which the prior's image is subtracted.

    `variables` turns a minimiser into that of the user's problem, whose `arguments` are kept.
    """

    constraints: Constraints | None = None
    guess: Vector | None = None
    """A start that the choice of λ has found on its way."""

    def __init__(
        self, normal: Normal, g: Array, variables: Variables, arguments: dict[str, Any]
    ) -> None:
        super().__init__(normal, g)
        self.variables, self.arguments = variables, arguments

    def changed(self, **changes: Any) -> "Problem":
        """The user's problem with other arguments."""
        return pose(**self.arguments | changes)

    def members(self, mask: Array) -> "Problem":
        """The members of the batch that a boolean array of its shape marks."""
        arguments, prior = self.arguments, self.variables.prior
        mask = to_device_of(mask, self.g)
        changes = {"g": arguments["g"][mask], "prior": None if prior is None else prior[mask]}
        if self.constraints:
            terms = arguments["constraints"], self.normal.domain, self.batch_shape, self.g
            B, c = checked_constraints(*terms)
            changes["constraints"] = B, c[mask]
        return self.changed(**changes)

    def in_double_precision(self) -> "Problem":
        return self.changed(g=in_precision(self.arguments["g"], float))

    def with_whitened_data(self, g: Array, keep: Array | None = None) -> "Problem":
        """The same operators for other data and no prior, with each weight multiplied by `keep`."""
        normal = self.normal
        if keep is not None:
            normal = normal.changed(weights=normal.weights * keep)
            g = g * in_precision(np.sqrt(1.0 * keep), g.dtype)
        return Derived(normal, g)

    def derived(self, make: "Callable[[Problem, int], Problem]") -> "Problem":
        """The problem that `make` turns this one into, given a seed for any random data."""
        return make(self, 0)

    @cached_property
    def _prior_size(self) -> Array | float:
        prior = self.variables.prior
        return 0.0 if prior is None else super().size_of(prior)

    def size_of(self, f: Vector) -> Array | float:
        return super().size_of(f) + self._prior_size


class Derived(Problem):
    """A problem that is already in the solvers' form."""

    def __init__(self, normal: Normal, g: Array) -> None:
        identity = Identity(normal.domain)
        variables = Variables(identity, None, None, normal.codomain.batch_shape(g), g)
        variables.is_complex = normal.is_complex
        super().__init__(normal, g, variables, {"bias": False})

    def in_double_precision(self) -> Problem:
        g = in_precision(self.g, float)
        return Derived(self.normal.changed(like=g), g)


def pose(A: Any, g: Any, **terms: Any) -> Problem:
    """The problem for `tikhonov`'s A, g, `L`, `prior`, `weights`, `bias` and `constraints`."""
    return pose_for(asoperator(A), g, **terms)


@singledispatch
def pose_for(
    A: LinearOperator,
    g: ArrayLike,
    *,
    L: Any = None,
    prior: Vector | None = None,
    weights: ArrayLike | None = None,
    bias: Any = False,
    constraints: Any = None,
) -> Problem:
    """An operator whose data are not in this process registers its own way."""
    g = _checked_data(A, g)
    arguments = {"A": A, "g": g, "L": L, "prior": prior, "weights": weights, "bias": bias}
    arguments["constraints"] = constraints
    reuse_freed_memory()
    weights = to_device_of(total_weights(A.codomain, weights), g)
    g = np.where(weights > 0, g, 0) if weights.ndim else g
    require_finite(g, "g", "Remove them, or give them weight 0.")
    g = g + 0j if A.codomain.is_complex else g
    variables = Variables(A, L, prior, A.codomain.batch_shape(g), g)
    columns = bias_columns(bias, A.codomain)
    normal = Normal(variables.A, variables.L, like=g, weights=weights, columns=columns)
    if np.ndim(bias) < 2 and constraints is None and is_redundant(normal):
        normal = normal.changed(columns=None)
    if prior is not None:
        g = g - in_precision(variables.prior_image(), g.dtype)
    if normal.whitened is not normal.A:
        g = g * in_precision(normal.root, g.dtype)
    problem = Problem(normal, g, variables, arguments)
    with np.errstate(over="ignore"):
        if not np.all((problem.squared_data > 1e-280) & (problem.squared_data < 1e280)):
            require_moderate(g, "g")
    normal.check()
    if constraints is not None:
        problem.constraints = variables.constraints(constraints)
    return problem


def require_array_data(A: LinearOperator) -> None:
    if not isinstance(A.codomain, ArraySpace):
        raise ValueError(
            f"The data must be an array in this process, but {A} maps into another space. A "
            "partitioned operator suits only tikhonov and its path, and is composed inside its "
            "blocks."
        )


def total_weights(space: ArraySpace, weights: ArrayLike | None) -> Array:
    """The space's own weights times those given; 0-d if they are all equal."""
    own = np.ones(()) if space.weights is None else space.weights
    if weights is None:
        return own
    return as_weights(own * as_weights(weights, space.shape), space.shape)


def as_data(A: LinearOperator, g: ArrayLike) -> Array:
    """g in the shape of A's results, and real if a complex unknown has real ones."""
    data: Array = A.codomain.unflattened(g, "g")
    is_real_part = getattr(A.domain, "is_complex", False) and not A.codomain.is_complex
    return data.real if is_real_part and np.iscomplexobj(data) and not data.imag.any() else data


def _checked_data(A: LinearOperator, g: ArrayLike) -> Array:
    require_array_data(A)
    data = as_data(A, g)
    if not data.size:
        raise ValueError(f"g has shape {data.shape}, an empty batch. Give at least one problem.")
    unknowns = getattr(A.domain, "size", 0) * (data.size // A.codomain.size)
    require_memory(
        _LEAST_VECTORS * unknowns * data.dtype.itemsize,
        f"Solving for {unknowns:,} unknowns",
        "Use a coarser grid, float32, or smaller batches.",
        on=data,
    )
    return data
