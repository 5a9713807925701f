"""Approximate inverses of H, from what A and L offer."""

from invprob.compute.arrays import in_precision
from invprob.core.operator import Map
from invprob.core.space import ArraySpace
from invprob.linear.grids.framed import framed_preconditioner
from invprob.linear.grids.scaled_columns import scaled_columns_inverse
from invprob.linear.grids.stationary_inverse import diagonal_inverse, stationary_inverse
from invprob.linear.normal import Normal
from invprob.linear.sparse import banded_factor, on_columns


def preconditioner(
    normal: Normal, lam: float, stationary: bool = False, probe: bool = True
) -> Map | None:
    """A's own offer, or else the inverse of H's diagonal in a basis that suits A and L.

    `stationary` says that both are known to be so, whatever they declare. The last resort takes
    some twenty products, and `probe` allows it.
    """
    # At λ = 0 a preconditioner would change which least-squares solution is reached.
    if lam == 0:
        return None
    A, L, space = normal.A, normal.L, normal.domain
    offered = A.primal_preconditioner(normal.weights, lam) if L is None else None
    if offered or not isinstance(space, ArraySpace):
        return offered
    if near := A.approximation():
        return preconditioner(normal.changed(A=near), lam, stationary, probe)
    if framed := framed_preconditioner(normal, lam):
        return framed
    if banded := banded_factor(normal, lam):
        # It leaves out the bias, which costs CG one step for each column.
        divide = on_columns(banded, space, space)
        return lambda r: in_precision(divide(r), r.dtype)
    if spectra := normal.spectra(A):
        data, penalty = spectra
        values = normal.weights.mean() * data.values + lam * penalty.values
        return diagonal_inverse(normal, data.basis, values)
    if scaled := scaled_columns_inverse(normal, lam):
        return scaled
    is_stationary = stationary or (A.stationary and (L is None or L.stationary))
    if is_stationary and (inverse := stationary_inverse(normal, lam)):
        return inverse
    if not probe or normal.probed is None:
        return None
    data, penalty = normal.probed
    return diagonal_inverse(normal, data.basis, data.values + lam * penalty.values)
