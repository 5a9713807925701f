"""The change of variable between the user's unknown and the one that the solvers see."""

from typing import Any

import numpy as np

from invprob.compute.arrays import Array, Shape, in_precision, require_finite
from invprob.compute.device import is_array, to_device_of
from invprob.core.adapters import asoperator
from invprob.core.algebra import Identity, Scaled, is_trusted, on_grid_of
from invprob.core.checks import AdjointWitness, check_exact_offers, own_generator
from invprob.core.operator import LinearOperator
from invprob.core.space import ArraySpace, Space, Vector
from invprob.linear.constraints import Constraints, checked_constraints


class Variables:
    """x = (f − prior)/unit, on which the penalty is ‖Lx‖² in unweighted norms, or ‖x‖².

    `A` and `L` act on x. If either is a matrix and the other acts on a grid, x lies on the grid.
    `like` has the precision and the device of the data, and `batch` is the shape of their batch.
    """

    def __init__(self, A: LinearOperator, L: Any, prior: Any, batch: Shape, like: Array) -> None:
        L = None if L is None else asoperator(L)
        A = A if L is None else on_grid_of(A, L.domain)
        self._given = A
        self._unit = _domain_unit(A.domain) if L is None else None
        self.A: LinearOperator = A if self._unit is None else A @ self._unit
        self.L = None if L is None else checked_penalty(on_grid_of(L, A.domain), A.domain)
        self._batch, self._like = batch, np.zeros(1, like.dtype, like=like)
        self.is_complex = (
            like.dtype.kind == "c" if A.is_real else getattr(A.domain, "is_complex", True)
        )
        self.prior = None if prior is None else self.checked(prior, "prior")

    def checked(self, f: Any, name: str) -> Vector:
        """f as a value of the user's unknown, with the data's batch shape and precision."""
        domain = self.A.domain
        if not isinstance(domain, ArraySpace):
            return domain.element(f, name)
        f, shape = domain.unflattened(f, name, self._batch), self._batch + domain.shape
        if f.shape not in (domain.shape, shape):
            raise ValueError(f"{name} has shape {f.shape}, but the solution has shape {shape}.")
        f = require_finite(to_device_of(f, self._like), name)
        return np.broadcast_to(in_precision(f, self._like.dtype), shape)

    def prior_image(self) -> Array:
        return self._given.apply(self.prior)

    def reduce(self, f: Any, name: str) -> Vector:
        """x for the user's f, as a new vector."""
        f = self.checked(f, name)
        f = f * 1.0 if self.prior is None else f - self.prior
        if self._unit is not None:
            f = f / in_precision(self._unit.factor, f.dtype)
        if is_array(f) and np.iscomplexobj(f) != self.is_complex:
            f = f + 0j if self.is_complex else f.real
        return f

    def scaled(self, x: Vector) -> Vector:
        """The change of f for a change x. This map is its own transpose."""
        return x if self._unit is None else self._unit.apply(x)

    def on_x(self, B: LinearOperator) -> LinearOperator:
        """The map from x to B(f − prior)."""
        return B if self._unit is None else B @ self._unit

    def restore(self, x: Vector) -> Vector:
        """The user's f, which may be x itself."""
        f = self.scaled(x)
        return f if self.prior is None else f + self.prior

    def constraints(self, constraints: Any) -> Constraints:
        """The argument (B, c), as constraints on x."""
        B, c = checked_constraints(constraints, self.A.domain, self._batch, self._like)
        c = c if self.prior is None else c - B.apply(self.prior * np.float64(1))
        return Constraints(self.on_x(B), c, self.is_complex)


def _domain_unit(domain: Space[Any]) -> Scaled | None:
    """The scaling that makes a weighted domain's norm the plain one."""
    if not isinstance(domain, ArraySpace) or domain.weights is None:
        return None
    if not domain.weights.all():
        raise ValueError("The domain has zero weights, so its norm is no penalty. Pass L instead.")
    return Scaled(Identity(domain.shape), domain.weights**-0.5)


def checked_penalty(L: LinearOperator, domain: Space[Any]) -> LinearOperator:
    """L with its codomain's weights folded in, once a user's adjoint and offers are probed."""
    if not L.domain.matches(domain):
        raise ValueError(f"L acts on {L.domain} but A on {domain}. Build L for A's domain.")
    weights = getattr(L.codomain, "weights", None)
    L = L if weights is None else Scaled(L, np.sqrt(weights))
    if not is_trusted(L):
        rng = own_generator()
        check_exact_offers(L, rng)
        probe = L.codomain.random(rng)
        AdjointWitness(L, rng).verify(probe, L.apply_transpose(probe))
    return L
