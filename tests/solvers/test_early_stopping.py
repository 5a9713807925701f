import numpy as np
import pytest
from scipy.sparse.linalg import lsqr

import invprob as ip
from tests.catalogue import TALL, black_box
from tests.oracles import matrix_of

G = np.random.default_rng(0).normal(size=14)
U, S, VT = np.linalg.svd(TALL, full_matrices=False)


def filtered(kept):
    return VT.T @ (kept / S * (U.T @ G))


def test_given_counts_apply_their_filters():
    np.testing.assert_allclose(
        ip.landweber(TALL, G, 7, step_size=0.02).f, filtered(1 - (1 - 0.02 * S**2) ** 7)
    )
    np.testing.assert_allclose(
        ip.iterated_tikhonov(TALL, G, 5.0, 3).f, filtered(1 - (5 / (5 + S**2)) ** 3)
    )
    np.testing.assert_allclose(ip.tsvd(TALL, G, 4).f, filtered(np.arange(9) < 4))
    np.testing.assert_allclose(ip.cgls(TALL, G, 4).f, lsqr(TALL, G, atol=0, btol=0, iter_lim=4)[0])


def test_truncation_of_an_offered_spectrum_is_that_of_the_matrix():
    A = ip.Convolution([1, 4, 2], 14, "periodic")
    sol = ip.tsvd(A, G, 4)
    assert sol.iterations == 5
    np.testing.assert_allclose(sol.f, ip.tsvd(matrix_of(A), G, 5).f)


METHODS = {
    "landweber": ip.landweber,
    "cgls": ip.cgls,
    "tsvd": ip.tsvd,
    "iterated": lambda A, g, count, **options: ip.iterated_tikhonov(A, g, 0.3, count, **options),
}


@pytest.mark.parametrize("rule", ["auto", "robust_gcv", "discrepancy", "quasi_optimality"])
@pytest.mark.parametrize("kind", ["matrix", "black box", "blur"])
@pytest.mark.parametrize("method", METHODS)
def test_rules_stop_near_the_best_count(method, kind, rule):
    problem = ip.problems.phillips(160)
    A = black_box(problem.A) if kind == "black box" else problem.A
    if kind == "blur":
        A = ip.Convolution(problem.A[80], 160, "periodic")
    g = A @ problem.f + 0.05 * np.random.default_rng(1).normal(size=160)
    given = ip.rules.Discrepancy(1.0) if rule == "discrepancy" else rule
    sol = METHODS[method](A, g, given, noise=0.05 if rule == "discrepancy" else None)
    counts = np.unique(np.geomspace(1, 300 if method == "landweber" else 20, 12).astype(int))
    best = min(np.linalg.norm(METHODS[method](A, g, k).f - problem.f) for k in counts)
    assert np.linalg.norm(sol.f - problem.f) < 3 * best
    np.testing.assert_allclose(sol.f, METHODS[method](A, g, sol.iterations).f, atol=1e-9)
    assert sol.gap is None


@pytest.mark.parametrize("method", METHODS)
def test_what_is_unpenalised_is_fitted_from_the_start(method):
    weights = np.arange(14) % 3
    g = np.where(weights > 0, TALL @ (np.arange(9) + 2.0) + 5, np.nan)
    terms = {"L": ip.Gradient(9), "prior": np.arange(9), "weights": weights, "bias": True}
    sol = METHODS[method](TALL, g, 1, **terms)
    np.testing.assert_allclose(sol.f, np.arange(9) + 2.0)
    assert sol.bias == pytest.approx(5)


@pytest.mark.parametrize("method", ["landweber", "cgls", "tsvd"])
def test_functions_are_learned(method):
    rng = np.random.default_rng(2)
    X = rng.uniform(-3, 3, 200)
    Sn = ip.Sampling(ip.RKHS(ip.kernels.Gaussian()), X)
    sol = METHODS[method](Sn, np.sin(X) + 0.2 * rng.normal(size=200), "auto")
    assert np.std(sol.f(X) - np.sin(X)) < 0.07


def test_a_step_that_diverges_is_refused():
    with pytest.raises(ValueError, match="diverges"):
        ip.landweber(TALL, G, 5, step_size=2.1 / S[0] ** 2)
