"""Differentiable maps between arrays, and their compositions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from invprob.compute.arrays import Array, require_finite
from invprob.compute.boundary import without_gradient
from invprob.compute.device import as_array, native, to_device_of, to_host
from invprob.compute.tracking import KeepsTensors
from invprob.core.adapters import FunctionPair, asoperator, is_nonlinear, is_operator
from invprob.core.algebra import Identity, on_grid_of
from invprob.core.checks import own_generator
from invprob.core.finite_differences import FiniteDifferences
from invprob.core.limits import MEASURED_UNKNOWNS, is_measurable
from invprob.core.operator import LinearOperator, Map
from invprob.core.space import ArraySpace, SpaceLike, as_space
from invprob.operators.measured import between, measured
from invprob.operators.pointwise import Diagonal
from invprob.operators.torch_derivatives import derivatives_at, is_tensor, tensor_for


class Linearisation(NamedTuple):
    """F(f + h) ≈ value + jacobian @ h."""

    value: Array
    jacobian: LinearOperator


class NonlinearOperator(KeepsTensors):
    """A differentiable map F between arrays, which `tikhonov` and `minimize` take as their A.

    `jacobian(f)` returns the derivative at f, as anything that is a linear operator here. A matrix
    acts on flattened arrays. If it is left out, the derivative of a function of PyTorch tensors
    comes from autograd. That of any other function comes from central differences, if the
    function acts entry by entry or has at most 4,096 unknowns. The other arguments are those of
    `FunctionOperator`.

    `F(f)` evaluates it. For operators or matrices A and B, `A @ F`, `F @ B`, `F @ G`, `F + G`
    and `2 * F` are nonlinear operators, whose Jacobians keep the structure of their linear parts.
    Put a SciPy or PyLops operator through `asoperator` first.

    In a solve, `max_iter` (by default 1,000), `callback` and `sol.iterations` count Gauss–Newton
    steps, and `tol` limits what one more step promises, as a share of the objective. The members
    of a batch are solved one by one, each with its own λ.

    >>> F = np.array([[1.0, 1.0]]) @ NonlinearOperator(np.square, domain=2, codomain=2)
    >>> value, J = F.linearised([1.0, 3.0])
    >>> value, (J.H @ np.ones(1)).round(6)
    (array([10.]), array([2., 6.]))
    """

    __array_ufunc__ = None

    domain: ArraySpace
    codomain: ArraySpace

    def __init__(
        self,
        forward: Map,
        domain: SpaceLike,
        codomain: SpaceLike,
        jacobian: Callable[[Any], Any] | None = None,
        *,
        dtype: DTypeLike | None = None,
        like: Any = None,
    ) -> None:
        if not all(isinstance(as_space(space), ArraySpace) for space in (domain, codomain)):
            raise TypeError("A NonlinearOperator maps arrays to arrays. Give their shapes.")
        if not (jacobian is None or callable(jacobian)) or is_operator(jacobian):
            raise TypeError("jacobian must be a function, from f to the linear operator at f.")
        like = tensor_for(forward, domain, dtype) if like is None else like
        with np.errstate(all="ignore"):
            self._map = FunctionPair(forward, None, domain, codomain, dtype=dtype, like=like)
        self._map.name = type(self).__name__
        self.domain, self.codomain = self._map.domain, self._map.codomain
        self._forward, self._given_jacobian = forward, jacobian

    @property
    def eps(self) -> float:
        """The rounding unit of its arithmetic."""
        return max(float(np.finfo(space.dtype).eps) for space in (self.domain, self.codomain))

    @without_gradient("Call its forward function, written in PyTorch.")
    def __call__(self, f: Any) -> Any:
        """F(f). Leading axes are a batch."""
        return native(self.apply(self.domain.element(f, "f")))

    def apply(self, f: Array) -> Array:
        """F(f) as a new array in f's precision, which may hold NaN or infinity."""
        if f.dtype.kind == "c" and not self.domain.is_complex:
            raise ValueError(
                f"{self} takes real arrays, but got a complex one. Pass dtype=complex to it."
            )
        return as_array(self._map.apply(f))

    def point(self, f: Any, name: str) -> Array:
        """One finite array of the domain, or an error about the argument called `name`."""
        x = require_finite(self.domain.element(f, name), name)
        if x.shape != self.domain.shape:
            raise ValueError(f"{name} has shape {x.shape}. Give one array of {self.domain.shape}.")
        return x + 0j if self.domain.is_complex else x

    def linearised(self, f: Any) -> Linearisation:
        """F(f), and the Jacobian at f as a linear operator between F's spaces."""
        f = self.point(f, "f")
        with np.errstate(all="ignore"):
            value = require_finite(self.apply(f), f"The result of {self}", "Choose another f.")
            return Linearisation(native(value), self.jacobian_at(f))

    def jacobian_at(self, f: Array) -> LinearOperator:
        """The Jacobian alone. Unlike `linearised`, it does not check f."""
        like = self._map.like
        own = native(to_device_of(f, like).astype(self.domain.dtype))
        if self._given_jacobian:
            J = self._checked(self._given_jacobian(own))
        elif is_tensor(like):
            maps = derivatives_at(self._forward, own)
            J = FunctionPair(*maps, self.domain, self.codomain, like=like)
            J = self._diagonal(J.apply, np.ones(f.shape)) or J
        else:
            J = self._by_differences(FiniteDifferences(self.apply, to_host(f), self.eps))
        return between(J, self.domain, self.codomain)

    def _checked(self, given: Any) -> LinearOperator:
        try:
            J = asoperator(given, like=self._map.like)
        except (TypeError, ValueError) as error:
            raise type(error)(f"The jacobian of {self} returned no operator. {error}") from None
        for own, space in (J.domain, self.domain), (J.codomain, self.codomain):
            if getattr(own, "shape", None) not in (space.shape, (space.size,)):
                raise ValueError(
                    f"The jacobian of {self} returned {J}. Return an operator between the same "
                    f"shapes, or a {self.codomain.size} × {self.domain.size} matrix."
                )
        return J

    def _by_differences(self, differences: FiniteDifferences) -> LinearOperator:
        steps = differences.steps
        if diagonal := self._diagonal(differences.along, steps, differences.rounding):
            return diagonal
        if not is_measurable(self.domain, self.codomain):
            raise ValueError(
                f"{self} has no Jacobian, and is too large for finite differences: the limit is "
                f"{MEASURED_UNKNOWNS:,} unknowns, and fewer with many data. Pass jacobian=, a "
                "function from f to a linear operator; or compose linear operators and entrywise "
                "maps with @; or write the forward map in PyTorch and pass a tensor as like=."
            )

        def column(unit: Array) -> Array:
            return differences.along(steps * unit) / float(np.sum(steps * abs(unit)))

        return measured(column, self.domain, self.codomain, f"The Jacobian of {self}")

    def _diagonal(self, along: Map, steps: Array, rounding: float = 0) -> LinearOperator | None:
        """The Jacobian, if a second direction confirms that it acts entry by entry."""
        if self.domain.shape != self.codomain.shape:
            return None
        slopes = along(steps + 0j if self.domain.is_complex else steps) / steps
        direction = steps * self.domain.random(own_generator()) / 4
        actual, norm = along(direction), self.codomain.unweighted().norm
        is_diagonal = norm(actual - slopes * direction) <= self.eps**0.4 * norm(actual) + rounding
        return Diagonal(slopes) if is_diagonal and np.isfinite(slopes).all() else None

    def __matmul__(self, other: Any) -> Any:
        is_matrix = np.ndim(other) == 2 and np.shape(other) != self.domain.shape
        if is_nonlinear(other) or is_operator(other) or is_matrix:
            return _Composition(self, _as_nonlinear(other))
        return self(other)

    def __rmatmul__(self, other: Any) -> "NonlinearOperator":
        return _Composition(_Linear(on_grid_of(asoperator(other), self.codomain)), self)

    def __add__(self, other: Any) -> "NonlinearOperator":
        return _Sum(self, _as_nonlinear(other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> "NonlinearOperator":
        return self + -_as_nonlinear(other)

    def __mul__(self, factor: complex) -> "NonlinearOperator":
        return _Composition(_Linear(Identity(self.codomain) * factor), self)

    __rmul__ = __mul__

    def __neg__(self) -> "NonlinearOperator":
        return self * -1

    def __repr__(self) -> str:
        return f"NonlinearOperator({self.domain} -> {self.codomain})"


def _as_nonlinear(thing: Any) -> NonlinearOperator:
    return thing if isinstance(thing, NonlinearOperator) else _Linear(asoperator(thing))


class _Linear(NonlinearOperator):
    def __init__(self, A: LinearOperator) -> None:
        if not (isinstance(A.domain, ArraySpace) and isinstance(A.codomain, ArraySpace)):
            raise TypeError(f"A NonlinearOperator combines with maps of arrays only, not with {A}.")
        self._A, self.domain, self.codomain = A, A.domain, A.codomain

    def apply(self, f: Array) -> Array:
        return as_array(self._A.apply(f))

    def jacobian_at(self, f: Array) -> LinearOperator:
        return self._A

    def __repr__(self) -> str:
        return repr(self._A)


class _Composition(NonlinearOperator):
    """f ↦ outer(inner(f))."""

    def __init__(self, outer: NonlinearOperator, inner: NonlinearOperator) -> None:
        if not outer.domain.matches(inner.codomain):
            raise ValueError(
                f"Cannot compose {outer} @ {inner}: the right one's output does not fit."
            )
        self._outer, self._inner = outer, inner
        precision = min(np.finfo(s.dtype).dtype for s in (outer.codomain, inner.codomain))
        # A real linear operator passes complex arrays on.
        takes_either = [
            isinstance(part, _Linear) and not (part.domain.is_complex or part.codomain.is_complex)
            for part in (outer, inner)
        ]
        source, target = outer if takes_either[1] else inner, inner if takes_either[0] else outer
        self.domain = inner.domain.with_dtype(precision, source.domain.is_complex)
        self.codomain = outer.codomain.with_dtype(precision, target.codomain.is_complex)

    def apply(self, f: Array) -> Array:
        return self._outer.apply(self._inner.apply(f))

    def jacobian_at(self, f: Array) -> LinearOperator:
        outer, inner = self._outer.jacobian_at(self._inner.apply(f)), self._inner.jacobian_at(f)
        return between(outer @ inner, self.domain, self.codomain)


class _Sum(NonlinearOperator):
    """f ↦ F(f) + G(f), between the spaces of F."""

    def __init__(self, F: NonlinearOperator, G: NonlinearOperator) -> None:
        if not (F.domain.matches(G.domain) and F.codomain.matches(G.codomain)):
            raise ValueError(f"Cannot add {F} and {G}: their spaces differ.")
        self._parts = F, G
        precision = min(np.finfo(part.codomain.dtype).dtype for part in self._parts)
        is_complex = F.codomain.is_complex or G.codomain.is_complex
        self.domain, self.codomain = F.domain, F.codomain.with_dtype(precision, is_complex)

    def apply(self, f: Array) -> Array:
        F, G = self._parts
        return F.apply(f) + G.apply(f)

    def jacobian_at(self, f: Array) -> LinearOperator:
        F, G = self._parts
        return between(F.jacobian_at(f) + G.jacobian_at(f), self.domain, self.codomain)
