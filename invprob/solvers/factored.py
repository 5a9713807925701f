"""Direct methods for an operator that is, or can be made, a dense matrix."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from invprob.compute.arrays import EPS, Array, flatten, in_precision, ratio, real_dot
from invprob.compute.device import beside, is_array, to_host
from invprob.core.dense import has_matrix_form, materialise, numerical_rank
from invprob.core.space import Vector
from invprob.solvers.certificate import Method, Step, certify, has_certificate
from invprob.solvers.dual import dual_cholesky
from invprob.solvers.problem import Problem

# Above these, in multiply-adds, iterating is the better bet.
_MAX_DENSE_WORK = 2e11
_MAX_SPARSE_WORK = 1e9
# One refinement squares the error of the normal equations, to the level of QR's.
_MIN_RECIPROCAL_CONDITION = 1e-8


def is_worth_factoring(problem: Problem) -> bool:
    matrix = problem.A.matrix() if has_matrix_form(problem.A) else None
    if matrix is None:
        return False
    rows, columns = matrix.shape
    if problem.L is not None:
        if not has_matrix_form(problem.L):
            return False
        rows += problem.L.codomain.size
    limit = _MAX_DENSE_WORK if is_array(matrix) else _MAX_SPARSE_WORK
    return bool(rows * columns * min(rows, columns) <= limit and rows * columns <= 2**27)


def offered_matrix(problem: Problem, lam: float) -> Method | None:
    """Cholesky on the shorter side if that loses no digits, else QR."""
    if not is_worth_factoring(problem):
        return None
    M = data_matrix(problem)
    if lam > 0 and problem.L is None and len(M) < M.shape[1]:
        gram = M @ M.conj().T
        if lam >= _MIN_RECIPROCAL_CONDITION * np.trace(gram).real:
            return dual_cholesky(problem, lam, gram)
        return _svd(problem, lam, M)
    return _cholesky(problem, lam, M) or _qr(problem, lam, M)


def qr(problem: Problem, lam: float) -> Method:
    """QR of [A; √λL], or its SVD if its columns are dependent."""
    return _qr(problem, lam, data_matrix(problem))


def svd(problem: Problem, lam: float) -> Method:
    """The SVD of A, or of [A; √λL] for a general L."""
    return _svd(problem, lam, data_matrix(problem))


def data_matrix(problem: Problem) -> Array:
    """The matrix of the whitened operator, with the bias projected out."""
    M = materialise(problem.whitened, problem.g)
    if problem.bias is None:
        return M
    return flatten(
        problem.bias.apply(M.T.reshape(-1, *problem.codomain.shape)), problem.codomain.ndim
    ).T


def _stacked(problem: Problem, lam: float, M: Array) -> Array:
    if lam == 0:
        return M
    penalty = np.eye(M.shape[1]) if problem.L is None else materialise(problem.L)
    return np.vstack([M, np.sqrt(lam) * penalty])


def _cholesky(problem: Problem, lam: float, M: Array) -> Method | None:
    from scipy.linalg import get_lapack_funcs

    if lam == 0:
        return None
    H = to_host(M.conj().T @ M)
    if problem.L is None:
        H[np.diag_indices_from(H)] += lam
    else:
        penalty = materialise(problem.L)
        H = H + lam * (penalty.conj().T @ penalty)
    scales = np.sqrt(H.diagonal().real)
    H *= np.outer(ratio(1, scales), ratio(1, scales))
    factor, condition = get_lapack_funcs(("potrf", "pocon"), (H,))
    R, failed = factor(H)
    if failed or condition(R, abs(H).sum(axis=0).max())[0] < _MIN_RECIPROCAL_CONDITION:
        return None
    R *= scales

    def solve(g: Array) -> Array:
        f = _divide(R, _divide(R, M.conj().T @ g, "C"))
        gradient = M.conj().T @ (g - M @ f) - lam * (
            f if problem.L is None else penalty.conj().T @ (penalty @ f)
        )
        return f + _divide(R, _divide(R, gradient, "C"))

    return _direct("cholesky", problem, lam, solve, lambda r: _divide(R, r, "C"))


def _qr(problem: Problem, lam: float, M: Array) -> Method:
    from scipy.linalg import get_lapack_funcs, qr

    if problem.L is None and len(M) < M.shape[1]:
        return _svd(problem, lam, M)
    stacked = _stacked(problem, lam, to_host(M))
    rows, n = stacked.shape
    data = to_host(problem.data).reshape(-1, len(M)).T
    # Factoring the data along with the matrix gives Qᴴg without forming Q.
    augmented = np.hstack([stacked, np.pad(data, ((0, rows - len(M)), (0, 0)))])
    triangle = qr(augmented, mode="raw", overwrite_a=True, check_finite=False)[1][:n]
    R, rotated = triangle[:, :n], triangle[:, n:]
    [condition] = get_lapack_funcs(("trcon",), (R,))
    # The rank must not depend on the columns' units.
    if rows < n or condition(R * ratio(1, np.linalg.norm(R, axis=0)))[0] < 10 * n * EPS:
        return _svd(problem, lam, M)
    return _direct("qr", problem, lam, lambda _: _divide(R, rotated), lambda r: _divide(R, r, "C"))


def _svd(problem: Problem, lam: float, M: Array) -> Method:
    damping = lam if problem.L is None else 0.0
    matrix = M if problem.L is None else _stacked(problem, lam, M)
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    rank = len(values) if damping else numerical_rank(values, max(matrix.shape))
    left, values, right = left[: len(M), :rank], values[:rank, None], right[:rank]

    def solve(g: Array) -> Array:
        return right.conj().T @ (left.conj().T @ g * (values / (values**2 + damping)))  # type: ignore[no-any-return]

    def half_inverse(r: Array) -> Array:
        inside = right @ r
        outside = (r - right.conj().T @ inside) * ratio(1, np.sqrt(damping))
        return np.vstack([inside / np.sqrt(values**2 + damping), outside])

    return _direct(
        "svd", problem, lam, solve, half_inverse if damping or rank == M.shape[1] else None
    )


def _divide(R: Array, columns: Array, transpose: str = "N") -> Array:
    from scipy.linalg import solve_triangular

    return np.asarray(solve_triangular(R, to_host(columns), trans=transpose, check_finite=False))


def _direct(
    name: str,
    problem: Problem,
    lam: float,
    solve: Callable[[Array], Array],
    half_inverse: Callable[[Array], Array] | None,
) -> Method:
    """A method from maps on columns: data ↦ f, and r ↦ Tr with TᴴT = H⁻¹."""
    batch = problem.codomain.batch_shape(problem.data)

    def energy(r: Array) -> Any:
        assert half_inverse is not None
        whitened = half_inverse(r.reshape(-1, problem.domain.size).T).T
        return real_dot(whitened, whitened, 1).reshape(batch)

    def steps(_: Vector | None) -> Iterator[Step]:
        columns = solve(in_precision(problem.data, float).reshape(-1, problem.codomain.size).T)
        f = beside(columns.T.reshape(batch + problem.domain.shape), problem.g)
        yield Step(
            np.zeros(()), lambda: f, lambda: certify(problem, lam, f, half_inverse and energy)
        )

    return Method(
        name, steps, has_certificate(problem, lam) or (lam > 0 and half_inverse is not None)
    )
