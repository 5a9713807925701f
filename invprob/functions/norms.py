"""Sums of Euclidean norms: of single entries, of groups of entries, and of gradient vectors."""

import reprlib
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import (
    Array,
    Shape,
    finite_array,
    in_precision,
    safe_divide,
    squared_modulus,
)
from invprob.compute.constant import Constant
from invprob.compute.device import as_array, to_host
from invprob.core.operator import LinearOperator
from invprob.core.space import ArraySpace, ShapeLike, Vector
from invprob.functions.loss import Numbers
from invprob.functions.penalty import Penalty, refuse_weight
from invprob.operators.differences import Gradient, as_axes


class _SumOfNorms(Penalty):
    """Σⱼ wⱼ‖vⱼ‖ over groups j. Its conjugate is 0 where each ‖yⱼ‖ ≤ wⱼ, and +∞ elsewhere."""

    weights: ArrayLike | None = None
    has_prior = True

    def _norms(self, v: Array) -> Array:
        """‖vⱼ‖ for each group, as a new array."""
        raise NotImplementedError

    def _per_entry(self, per_group: Array) -> Array:
        return per_group

    @cached_property
    def _weights(self) -> Constant:
        return Constant(np.asarray(to_host(self.weights), float))

    def _radii(self, scale: Numbers, norms: Array) -> Numbers:
        return scale if self.weights is None else as_array(scale * self._weights.like(norms))

    def _projected(self, y: Array, scale: Numbers) -> Array:
        """y, scaled in place so that each ‖yⱼ‖ ≤ scale·wⱼ."""
        norms = self._norms(y)
        radii = self._radii(scale, norms)
        np.maximum(norms, radii + float(np.finfo(norms.dtype).tiny), out=norms)
        y *= self._per_entry(np.divide(radii, norms, out=norms))
        return y

    def value(self, v: Array) -> float:
        norms = self._norms(v)
        return float((norms if self.weights is None else self._radii(1.0, norms) * norms).sum())

    def prox(self, v: Array, step: Numbers) -> Array:
        return v - self._projected(v * 1.0, step)

    def conjugate(self, y: Array) -> float:
        # The slack covers the rounding of a y that was scaled onto the boundary.
        return np.inf if self.feasible_scale(y) < 1 - 16 * np.finfo(y.dtype).eps else 0.0

    def dual_prox(self, t: Array, step: Numbers, weight: float) -> Array:
        return self._projected(t, weight)

    def feasible_scale(self, y: Array) -> float:
        norms = self._norms(y)
        if self.weights is None:
            return 1 / max(float(norms.max()), 1)
        radii = self._radii(1.0, norms)
        return float(np.where(norms > radii, safe_divide(radii, norms), 1).min())

    def slope(self, v: Array) -> float:
        return 1.0 if self.weights is None else float(self._weights.value.mean())

    def curvature(self, v: Array, scale: float) -> Numbers:
        # exp(−‖v‖/b) is a mixture of Gaussians, whose variance given v has the mean b‖v‖ + b².
        norms = self._norms(v)
        w = self._radii(1.0, norms)
        return self._per_entry(safe_divide(w**2, w * norms + scale))

    @property
    def has_round_dual_domain(self) -> bool:
        return self.weights is None

    def support(self) -> Array | None:
        if self.weights is None or self._weights.value.all():
            return None
        return self._per_entry(self._weights.value > 0)


@dataclass(frozen=True, eq=False)
class L1(_SumOfNorms):
    """Σⱼ |(W(f − prior))ⱼ| for any `operator` W, by default the identity. It makes Wf sparse.

    `L1(Gradient(shape))` is the anisotropic total variation.

    >>> L1().prox(np.array([3.0, -0.5]), 1.0)
    array([2., 0.])
    """

    operator: Any = None
    prior: Vector | None = None
    trusted, power = True, 1

    def __post_init__(self) -> None:
        refuse_weight(self, self.operator)

    def _norms(self, v: Array) -> Array:
        return abs(v)


@dataclass(frozen=True, eq=False)
class GroupL1(_SumOfNorms):
    """Σⱼ wⱼ‖vⱼ‖₂ over groups j of the entries of v = W(f − prior). It makes whole groups 0.

    A group is either the entries along `axes`, or those with one label in `groups`, an array that
    broadcasts to v. `weights` has one number for each group: it broadcasts to the other axes of
    v, or runs over the sorted labels. For groups that overlap, add two terms.

    >>> GroupL1(axes=0).value(np.array([[3.0, 0.0], [4.0, 1.0]]))
    6.0
    >>> GroupL1(groups=["a", "b", "a"], weights=[1, 10]).value(np.array([3.0, 1.0, 4.0]))
    15.0
    """

    operator: Any = None
    _: KW_ONLY
    axes: ShapeLike | None = None
    groups: ArrayLike | None = field(default=None, repr=False)
    weights: ArrayLike | None = field(default=None, repr=False)
    prior: Vector | None = field(default=None, repr=False)
    trusted = True

    def __post_init__(self) -> None:
        refuse_weight(self, self.operator)
        if (self.axes is None) == (self.groups is None):
            raise ValueError(
                "GroupL1 needs either axes, along which the entries form a group, or groups, a "
                "label for each entry. Give one of the two."
            )

    def on(self, space: ArraySpace) -> Penalty:
        if self.groups is None:
            axes = as_axes(self.axes, space.ndim)
            shape = tuple(n for axis, n in enumerate(space.shape) if axis not in axes)
            result = replace(self, axes=tuple(axis - space.ndim for axis in axes))
        else:
            try:
                result = replace(self, groups=np.broadcast_to(to_host(self.groups), space.shape))
            except ValueError:
                raise ValueError(
                    f"groups is {reprlib.repr(self.groups)}, but the penalty acts on the shape "
                    f"{space.shape}. Give one label for each entry, not lists of indices."
                ) from None
            shape = (int(result._labels.value.max()) + 1,)
        if self.weights is None:
            return result
        weights = _as_weights(self.weights, shape)
        return replace(result, weights=weights)

    @cached_property
    def _labels(self) -> Constant:
        """The number of each entry's group, in the shape of `groups`."""
        return Constant(np.unique(np.asarray(self.groups), return_inverse=True)[1])

    def _norms(self, v: Array) -> Array:
        if self.axes is not None:
            return _norms_along(v, self.axes)
        labels = self._labels.near(v)
        rows = squared_modulus(v).reshape(-1, labels.size)
        squares = np.stack([np.bincount(labels.ravel(), row) for row in rows])
        return in_precision(np.sqrt(squares).reshape(*v.shape[: -labels.ndim], -1), v.dtype)

    def _per_entry(self, per_group: Array) -> Array:
        if self.axes is not None:
            return np.expand_dims(per_group, self.axes)
        return per_group[..., self._labels.near(per_group)]


@dataclass(frozen=True, eq=False)
class TotalVariation(_SumOfNorms):
    """Σᵢ wᵢ‖(∇(f − prior))ᵢ‖, the length of the `Gradient` summed over a grid of any dimension.

    It keeps edges, and makes f flat between them. `boundary`, `axes` and `spacing` are those of
    `Gradient`. `weights` broadcasts to f: make it small where an edge is expected. The smallest
    weight sets the gap, so weights that span a factor of 300 can take hundreds of steps.
    For colours that share their edges, use `GroupL1(Gradient(shape, axes=(0, 1)), axes=(0, -1))`.

    >>> TotalVariation().value(Gradient(3) @ np.array([1.0, 3.0, 2.0]))
    3.0
    """

    boundary: str = "reflect"
    axes: ShapeLike | None = None
    spacing: ArrayLike = 1
    weights: ArrayLike | None = field(default=None, repr=False)
    prior: Vector | None = field(default=None, repr=False)
    trusted = True

    def __post_init__(self) -> None:
        refuse_weight(self, self.boundary)
        if self.boundary == "reflect" and self.axes is None and self.weights is None:
            object.__setattr__(self, "total_variation_spacing", self.spacing)

    @property
    def _has_default_gradient(self) -> bool:
        is_unit = bool(np.all(np.equal(self.spacing, 1)))
        return self.boundary == "reflect" and self.axes is None and is_unit

    def operator_on(self, domain: ArraySpace, given: LinearOperator | None) -> LinearOperator:
        if given is None:
            return Gradient(domain.shape, self.boundary, self.axes, self.spacing)
        if given.codomain.shape[1:] != domain.shape or not self._has_default_gradient:
            raise ValueError(
                f"L = {given} would replace the gradient in {self}. Leave L out, or give a "
                "Gradient as L and the boundary, axes and spacing only to that."
            )
        return given

    def on(self, space: ArraySpace) -> Penalty:
        return GroupL1(axes=0, weights=self.weights).on(space)

    def _norms(self, v: Array) -> Array:
        return _norms_along(v, 0)


def _as_weights(weights: ArrayLike, shape: Shape) -> Array:
    array = finite_array(weights, "The penalty's weights")
    sizes = zip(array.shape[::-1], shape[::-1], strict=False)
    fits = array.ndim <= len(shape) and all(size in (1, n) for size, n in sizes)
    if not fits or np.iscomplexobj(array) or array.min() < 0 or not array.any():
        raise ValueError(
            f"The penalty's weights have shape {array.shape} and run from {array.min():g} to "
            f"{array.max():g}. Give numbers that broadcast to {shape}, one for each group or grid "
            "point, with none negative and not all 0."
        )
    return np.broadcast_to(array, shape)


def _norms_along(v: Array, axes: ShapeLike) -> Array:
    first = np.atleast_1d(axes).tolist()
    parts = np.moveaxis(v, first, list(range(len(first))))
    parts = parts.reshape(-1, *parts.shape[len(first) :])
    return as_array(np.sqrt(np.einsum("k...,k...->...", parts.conj(), parts).real))
