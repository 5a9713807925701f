"""Every limit on the sizes that a method is used for. Work is counted in multiply-adds."""

from invprob.compute.device import is_array
from invprob.compute.memory import fits_in_memory
from invprob.core.algebra import is_trusted
from invprob.core.operator import LinearOperator
from invprob.core.space import ArraySpace

PROBED_UNKNOWNS = 512
"""A black box becomes a matrix by a call for each unknown. An iteration takes about so many."""

MEASURED_UNKNOWNS = 4096
"""With no adjoint or Jacobian there is no iteration, so a call for each of so many is accepted."""

PICTURE = 128**2
"""More unknowns than this are looked at as a picture, rather than read one by one."""

DENSE_UNKNOWNS = 2048
"""A dense matrix with so many columns is decomposed in a few seconds."""

DENSE_ENTRIES = 2**25
"""A dense copy of an operator, made only for speed, takes at most 270 MB."""

CHOLESKY_SIDE = 8192
"""A Cholesky factorisation of this size takes seconds, and cannot be interrupted."""

DECOMPOSED_SIDE = 12288
"""QR and the SVD take minutes at this size, so they are refused beyond it even if asked for."""

QR_WORK = 2e11
"""Above this an iteration is a better bet than QR."""

SVD_WORK = QR_WORK / 10
"""The same for the SVD, which takes ten times as long."""

SPARSE_WORK = 1e9
"""Both limits for a sparse matrix, whose iterations are far cheaper."""

NARROW_BAND = 64
"""A band of this width is factored for the cost of a few products, at any length."""

FULL_BAND = 600
"""Up to this width BLAS factors a full band sooner than SuperLU does a sparse matrix."""

SPARSE_ENVELOPE = 4e8
"""Unknowns times bandwidth. A sparse factorisation of this size takes some seconds."""

DUAL_BLOCK_ROWS = 2000
"""Up to here, factoring a block of AAᴴ at every Newton step beats an approximate inverse."""

CLASS_ENTRIES = 2**27
"""The dense factors of all classes of a Newton step take at most 1 GB together."""

FORMED_COLUMNS = 4096
"""The Gram matrix of a working set is formed, for its products alone, up to this size."""

ACTIVE_SET_FIRST, ACTIVE_SET_FREE = 600, 6000
"""The active-set method frees one unknown a step. It is quick for so many, and can hold so many."""

SLAB_VOXELS = 2**21
"""A volume is reconstructed in slabs of this size, whose solve takes under 1 GB."""

NULLITY = 32
"""A penalty's null space is held as dense vectors, up to this many."""


def has_matrix_form(A: LinearOperator) -> bool:
    """Whether A maps real arrays to real ones, or is complex-linear between complex ones."""
    return (
        isinstance(A.domain, ArraySpace)
        and isinstance(A.codomain, ArraySpace)
        and A.domain.is_complex == A.codomain.is_complex
        and (A.is_real or is_trusted(A) or A.is_complex_linear)
    )


def is_small(A: LinearOperator) -> bool:
    """Whether A is worth holding as a dense matrix, and factoring again and again."""
    if not has_matrix_form(A) or A.domain.size * A.codomain.size > DENSE_ENTRIES:
        return False
    return bool(A.domain.size <= (PROBED_UNKNOWNS if A.matrix() is None else DENSE_UNKNOWNS))


def is_worth_probing(A: LinearOperator) -> bool:
    """Whether A's matrix costs less than the products of a few Newton steps, whatever A is."""
    return bool(2 * A.domain.size <= PROBED_UNKNOWNS and A.domain.size * A.codomain.size <= 2**22)


def is_measurable(domain: ArraySpace, codomain: ArraySpace) -> bool:
    """Whether a map between these spaces can become a matrix, by a call for each unknown."""
    return domain.size <= MEASURED_UNKNOWNS and domain.size * codomain.size <= DENSE_ENTRIES


def is_worth_decomposing(A: LinearOperator, work: float, more_rows: int = 0) -> bool:
    """Whether A offers a matrix whose decomposition is within `work`, if it is dense, and fits."""
    matrix = A.matrix() if has_matrix_form(A) else None
    if matrix is None:
        return False
    rows, columns = matrix.shape[0] + more_rows, matrix.shape[1]
    is_cheap = rows * columns * min(rows, columns) <= (work if is_array(matrix) else SPARSE_WORK)
    return bool(is_cheap and fits_in_memory(5 * 8 * rows * columns))


MAX_COLOURS = 4
"""A last axis of an image that is no longer than this is taken for its colours."""
