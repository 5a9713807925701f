"""The inverse of AᴴWA + λLᴴL when A and L are sparse matrices with narrow rows."""

from typing import Any

import numpy as np

from invprob.compute.arrays import Array, in_precision
from invprob.compute.device import beside, is_array, to_host
from invprob.core.dense import has_matrix_form
from invprob.core.operator import LinearOperator, Map
from invprob.solvers.problem import Problem

_MAX_WIDTH = 64
_MAX_ENTRIES = 2**26


def banded(problem: Problem, lam: float) -> Map | None:
    """A solve by the band's Cholesky factor. It leaves out the bias, which costs CG one step."""
    if problem.L is None or problem.domain.ndim != 1:
        return None
    penalty = _narrow(problem.L)
    data = None if penalty is None else _narrow(problem.whitened)
    if data is None:
        return None
    from scipy.linalg import LinAlgError, cho_solve_banded, cholesky_banded

    H, n = data.conj().T @ data + lam * (penalty.conj().T @ penalty), problem.domain.size
    offsets = range(max(_width(data), _width(penalty)), -1, -1)
    try:
        factor = cholesky_banded([np.pad(H.diagonal(k), (k, 0)) for k in offsets])
    except LinAlgError:
        return None
    # A pivot that is only rounding means that A and L share a null vector.
    if np.any(abs(factor[-1]) ** 2 < 1e-11 * abs(H.diagonal())):
        return None

    def precondition(r: Array) -> Array:
        columns = cho_solve_banded((factor, False), to_host(r).reshape(-1, n).T, check_finite=False)
        return in_precision(beside(columns.T.reshape(r.shape), r), r.dtype)

    return precondition


def _narrow(A: LinearOperator) -> Any:
    """A's matrix, if it is sparse and each row spans few columns."""
    matrix = A.matrix() if has_matrix_form(A) else None
    if matrix is None or is_array(matrix):
        return None
    matrix = matrix.tocsr().astype(np.result_type(matrix.dtype, float))
    matrix.sort_indices()
    return matrix if _width(matrix) < min(_MAX_WIDTH, _MAX_ENTRIES / matrix.shape[1]) else None


def _width(matrix: Any) -> int:
    """The greatest distance between two entries of a row."""
    bounds = np.unique(matrix.indptr)
    return int((matrix.indices[bounds[1:] - 1] - matrix.indices[bounds[:-1]]).max(initial=0))
