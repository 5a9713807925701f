import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import LinearOperator, cg

import invprob as ip
from invprob.rkhs import preconditioner
from invprob.rkhs.kernels import Custom, Gaussian, Laplacian, Linear, Matern, Polynomial
from invprob.rkhs.low_rank import PivotedCholesky
from invprob.rkhs.neighbourhoods import neighbourhoods

N = 1200
rng = np.random.default_rng(0)
X, y = rng.normal(size=(N, 3)), rng.normal(size=N)
UNIFORM = np.full(N, 1 / N)


def cg_steps(S, weights, lam):
    root = np.sqrt(weights)
    matrix = root[:, None] * S.kernel(S.points) * root + lam * np.eye(N)
    M = LinearOperator((N, N), S.dual_preconditioner(weights, lam), dtype=float)
    steps = []
    cg(matrix, y, M=M, rtol=1e-6, maxiter=50, callback=steps.append)
    return len(steps)


@pytest.mark.parametrize(
    ("kernel", "points", "lam"),
    [
        (Gaussian(2), X, 1e-10),
        (Gaussian(0.2), X, 1e-8),
        (Gaussian(1e-3), X, 1e-6),
        (Laplacian(3), X, 1e-8),
        (Laplacian(3), X, 0.0),
        (Matern(1.5), X[:, :2], 1e-9),
        (Matern(0.5), X.round(), 1e-8),
        (Gaussian(), np.zeros(N), 1e-6),
        (Gaussian(3), 1.7e9 + np.cumsum(abs(y) + 1e6 * (y > 2.5)), 1e-10),
        (Linear(), X * (y > 0)[:, None], 1e-8),
        (Linear(), np.zeros(N), 1.0),
        (Polynomial(3), X, 1e-6),
        (1e8 * Gaussian(0.5) + Linear(), X, 1.0),
    ],
)
def test_cg_needs_few_steps(kernel, points, lam):
    assert cg_steps(ip.Sampling(ip.RKHS(kernel), points), UNIFORM, lam) <= 20


def test_one_operator_serves_other_weights_and_lambdas_and_repeats_itself():
    S = ip.Sampling(ip.RKHS(Gaussian(1)), X)
    first = S.dual_preconditioner(UNIFORM, 1e-2)(y)
    for weights in UNIFORM, UNIFORM * (X[:, 0] > 1), UNIFORM * np.exp(3 * y):
        assert cg_steps(S, weights, 1e-7) <= 20
    assert_array_equal(S.dual_preconditioner(UNIFORM, 1e-2)(y), first)
    assert len(pickle.dumps(S)) < 2 * X.nbytes


@pytest.mark.parametrize("lam", [1e-8, 1e-4, 1])
def test_it_is_symmetric_and_positive_on_batches_of_any_type(lam):
    M = ip.Sampling(ip.RKHS(Laplacian()), X[:600]).dual_preconditioner(np.array(1 / 600), lam)
    matrix = M(np.eye(600))
    assert_allclose(matrix, matrix.T, atol=1e-9 * matrix.max())
    assert np.linalg.eigvalsh(matrix).min() > 0
    v = (y[:600] + 1j * y[600:]).astype(np.complex64)
    assert M(v).dtype == np.complex64
    assert_allclose(M(v), matrix @ v, atol=1e-5 * matrix.max())


def test_a_tight_memory_budget_still_helps(monkeypatch):
    monkeypatch.setattr(preconditioner, "_FACTOR_BYTES", 8 * N * 64)
    assert cg_steps(ip.Sampling(ip.RKHS(Matern(0.5)), X[:, :2]), UNIFORM, 1e-8) <= 30


def test_the_factor_tracks_its_residual_and_stops_at_the_true_rank():
    K = Polynomial(2)(X)
    for F, residual in PivotedCholesky(Polynomial(2), X, UNIFORM, max_rank=100):
        assert_allclose(residual, (K - F @ F.T).diagonal(), atol=1e-9)
    assert F.shape[1] == 10


def test_groups_partition_the_points_and_look_only_backwards():
    seen = set()
    for neighbours, group in neighbourhoods(Gaussian(), X, size=50, reach=120):
        assert set(neighbours) <= seen and seen.isdisjoint(group)
        assert len(group) <= 50 and len(neighbours) == min(120, len(seen))
        seen.update(group)
    assert len(seen) == N


@pytest.mark.parametrize(
    "function",
    [
        lambda X, Z: np.tanh(X * Z.T + 1),
        lambda X, Z: np.exp(-((X - Z.T + 5) ** 2) / 400),
        lambda X, Z: 1.0 * (abs(X - Z.T) < 1.5),  # passes on the sample that Sampling probes
    ],
)
def test_a_function_that_is_no_kernel_is_named(function):
    with pytest.raises(ValueError, match="not symmetric positive semi-definite"):
        S = ip.Sampling(ip.RKHS(Custom(function)), np.arange(N) - N // 2)
        S.dual_preconditioner(UNIFORM, 1e-6)
