"""The inverse of AᴴWA + λLᴴL when A and L are sparse matrices with narrow rows."""

from typing import Any

import numpy as np

from invprob.compute.arrays import Array, in_precision
from invprob.compute.device import is_array
from invprob.compute.memory import fits_in_memory
from invprob.core.checks import own_generator
from invprob.core.dense import has_matrix_form
from invprob.core.operator import LinearOperator, Map
from invprob.solvers.certificate import Method
from invprob.solvers.direct import Columns, as_columns, as_unknown, at_once, refined
from invprob.solvers.problem import Problem

_MAX_WIDTH = 64


def banded(problem: Problem, lam: float) -> Method | None:
    """A direct solve, if the factor is accurate enough to refine and to certify with."""
    inverse = None if problem.bias else _inverse(problem, lam)
    if inverse is None:
        return None
    # The factor errs most on the directions that its inverse magnifies most.
    space = problem.domain
    weak = inverse(space.random(own_generator()))
    if not space.norm(inverse(problem.normal_product(weak, lam)) - weak) < 1e-4 * space.norm(weak):
        return None

    def answer(start: Array | None) -> Any:
        f = (
            as_unknown(problem, inverse(as_columns(problem, problem.rhs)))
            if start is None
            else start
        )
        return refined(problem, lam, in_precision(f, float), inverse)

    return at_once("banded cholesky", answer, True)


def banded_preconditioner(problem: Problem, lam: float) -> Map | None:
    """The same factor. It leaves out the bias, which costs CG one step."""
    inverse = _inverse(problem, lam)
    return inverse and (
        lambda r: in_precision(as_unknown(problem, inverse(as_columns(problem, r))), r.dtype)
    )


def _inverse(problem: Problem, lam: float) -> Columns | None:
    if problem.L is None or lam == 0 or getattr(problem.domain, "ndim", 0) != 1:
        return None
    penalty = _narrow(problem.L)
    data = None if penalty is None else _narrow(problem.whitened)
    if data is None:
        return None
    from scipy.linalg import LinAlgError, cho_solve_banded, cholesky_banded

    H = data.conj().T @ data + lam * (penalty.conj().T @ penalty)
    offsets = range(max(_width(data), _width(penalty)) + 1)
    bands = np.array([np.pad(H.diagonal(-k), (0, k)) for k in offsets])
    try:
        factor = cholesky_banded(bands, lower=True, check_finite=False)
    except LinAlgError:
        return None
    # A pivot that is only rounding means that A and L share a null vector.
    if np.any(abs(factor[0]) ** 2 < 1e-11 * abs(bands[0])):
        return None
    return lambda columns: cho_solve_banded((factor, True), columns, check_finite=False)


def _narrow(A: LinearOperator) -> Any:
    """A's matrix, if it is sparse and each row spans few columns."""
    matrix = A.matrix() if has_matrix_form(A) else None
    if matrix is None or is_array(matrix) or matrix.nnz > _MAX_WIDTH * matrix.shape[0]:
        return None
    matrix = in_precision(matrix.tocsr(), float)
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    width = _width(matrix)
    return matrix if width < _MAX_WIDTH and fits_in_memory(64 * width * matrix.shape[1]) else None


def _width(matrix: Any) -> int:
    """The greatest distance between two entries of a row."""
    filled = np.diff(matrix.indptr) > 0
    first, last = matrix.indptr[:-1][filled], matrix.indptr[1:][filled] - 1
    return int((matrix.indices[last] - matrix.indices[first]).max(initial=0))
