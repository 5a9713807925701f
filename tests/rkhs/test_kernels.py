import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata
from sklearn.gaussian_process import kernels as reference
from sklearn.metrics import pairwise

from invprob.rkhs.kernels import (
    Custom,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    PeriodicSobolev,
    Polynomial,
)
from invprob.rkhs.warped import Warped

LENGTHS = np.array([0.5, 1.0, 3.0])


def sobolev(X, Z):
    t = (X[:, None] - Z) % 1
    return np.prod(np.cosh(t - 0.5) / (2 * np.sinh(0.5)), axis=-1)


CASES = {
    "gaussian": (Gaussian(2), reference.RBF(2.0)),
    "per feature": (Gaussian(LENGTHS), reference.RBF(LENGTHS)),
    **{
        f"matern {nu}": (Matern(nu, LENGTHS), reference.Matern(LENGTHS, nu=nu))
        for nu in (0.5, 1.5, 2.5)
    },
    "laplacian": (Laplacian(2), lambda X, Z: pairwise.laplacian_kernel(X, Z, gamma=0.5)),
    "linear": (Linear(LENGTHS), lambda X, Z: (X / LENGTHS) @ (Z / LENGTHS).T),
    "polynomial": (Polynomial(3, 0.5, 2), lambda X, Z: (0.5 + X @ Z.T / 4) ** 3),
    "sobolev": (PeriodicSobolev(), sobolev),
    "periodic on a column": (
        Periodic(1.7, 0.8).on([1]),
        lambda X, Z: reference.ExpSineSquared(0.8, 1.7)(X[:, [1]], Z[:, [1]]),
    ),
    "custom": (Custom(pairwise.cosine_similarity), pairwise.cosine_similarity),
    "algebra": (
        np.float64(3) * Gaussian(2) * Linear() + Matern(0.5) * 2,
        lambda X, Z: 3 * reference.RBF(2.0)(X, Z) * (X @ Z.T) + 2 * reference.Matern(nu=0.5)(X, Z),
    ),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "m"), [(7, 5), (801, 170)])
@pytest.mark.parametrize("name", CASES)
def test_matrix_product_and_diagonal(name, n, m, dtype):
    kernel, oracle = CASES[name]
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3)).astype(dtype)
    for Z in rng.normal(size=(m, 3)).astype(dtype), X:
        K = oracle(X.astype(float), Z.astype(float))
        v = rng.normal(size=(2, 1, len(Z))).astype(dtype)
        pairs = [(kernel(X, Z), K), (kernel.matvec(X, Z, v), v @ K.T)]
        for ours, theirs in [*pairs, (kernel.diagonal(X), K.diagonal())] if Z is X else pairs:
            assert ours.dtype == dtype and ours.shape == theirs.shape
            assert abs(ours - theirs).max() <= 100 * np.finfo(dtype).eps * abs(theirs).max()


@pytest.mark.parametrize("name", ["gaussian", "matern 0.5", "laplacian", "polynomial"])
@pytest.mark.parametrize(("d", "vectors"), [(3, 40), (170, 1)])
def test_tiles_serve_many_features_and_many_vectors(name, d, vectors):
    kernel, oracle = (Matern(0.5), reference.Matern(nu=0.5)) if "0.5" in name else CASES[name]
    rng = np.random.default_rng(0)
    X, v = rng.normal(size=(600, d)) / d**0.5, rng.normal(size=(vectors, 600))
    K = oracle(X, X)
    assert_allclose(kernel(X), K, atol=1e-13)
    assert_allclose(kernel.matvec(X, X, v), v @ K, atol=1e-11)
    assert_allclose(kernel.matvec(X[50:], X, v), v @ K[:, 50:], atol=1e-11)


def test_periodic_sobolev_has_its_stated_eigenvalues():
    values = np.linalg.eigvalsh(PeriodicSobolev()(np.arange(400) / 400) / 400)[::-1]
    assert_allclose(values[:5], 1 / (1 + 4 * np.pi**2 * np.array([0, 1, 1, 4, 4])), rtol=1e-3)


def test_periodic_sobolev_product_on_a_line():
    rng = np.random.default_rng(0)
    X, v = rng.normal(size=(60, 1)).round(1), rng.normal(size=(2, 40))
    assert_allclose(PeriodicSobolev().matvec(X, X[:40], v), v @ sobolev(X[:40], X), atol=1e-13)


@pytest.mark.parametrize("n", [50, 500])
@pytest.mark.parametrize("kernel", [Gaussian(0.3), Matern(0.5), Laplacian()])
def test_float32_features_near_1000_are_as_good_as_centred_ones(kernel, n):
    X = (1000 + np.random.default_rng(0).normal(size=(n, 4))).astype(np.float32)
    assert_allclose(kernel(X), kernel(X.astype(float) - 1000), atol=2e-6)


def test_integers_complex_coefficients_and_no_points():
    X, K = np.array([0, 255], np.uint8), np.exp(-np.array([[0, 1], [1, 0]]))
    assert_allclose(Laplacian(255).matvec(X, X, [1j, 2]), K @ [1j, 2])
    assert Gaussian().matvec([], X, [1, 1]).shape == (0,)
    assert Gaussian().matvec(X, [], []).tolist() == [0, 0]


@pytest.mark.parametrize("features", [3, 20])
def test_the_passes_of_nystrom_over_a_weighted_sum(features):
    rng = np.random.default_rng(0)
    X, Z, v = (
        rng.normal(size=(800, features)),
        rng.normal(size=(200, features)),
        rng.random((2, 200)),
    )
    weights, mean = rng.random(800), np.array([3.0, -1.0])
    terms = 2 * Gaussian(3) + Warped.ranked(0.5 * Laplacian(9), X) + 0.1 * Linear().on([0, 2])
    for kernel in terms, 3 * terms, 3 * Gaussian(3):
        K = kernel(X, Z)
        assert_allclose(
            kernel._normal(X, Z, v, weights, mean), (v @ K.T - mean[:, None]) * weights @ K
        )
        sums = (weights[:, None] * K).reshape(100, 8, -1).sum(axis=1)
        assert_allclose(kernel._group_sums(X, Z, weights.reshape(100, 8)), sums)


def test_ranks_follow_scipys_and_weights_are_repeats():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.lognormal(0, 3, 500), rng.poisson(1, 500), rng.random(500) < 0.3])
    ranks = Warped.ranked(Linear(), X).transform(X)
    expected = 12**0.5 * ((rankdata(X, axis=0) - 0.5) / 500 - 0.5)
    assert_allclose(ranks[:, 0], expected[:, 0], atol=12**0.5 / 64)
    assert_allclose(ranks[:, 1:], expected[:, 1:], atol=1e-12)
    counts = rng.integers(3, size=500)
    assert Warped.ranked(Linear(), X, counts) == Warped.ranked(
        Linear(), np.repeat(X, counts, axis=0)
    )


def test_the_gradient_in_every_parameter_of_a_nested_kernel():
    rng = np.random.default_rng(0)
    X, M = rng.normal(size=(30, 3)), rng.normal(size=(30, 30))
    kernel = (
        2 * Matern(1.5, LENGTHS) * Periodic([1.3, 2.0], 0.7).on([0, 2])
        + Warped.ranked(Laplacian(2) + Linear(LENGTHS), X) * Polynomial(2)
        + Periodic(3.0, LENGTHS)
        + 0.3 * Custom(pairwise.cosine_similarity)
    )
    theta = kernel._theta
    assert len(theta) == 17 and kernel.parameters["right.factor"] == 0.3
    rises = [
        np.vecdot(M, kernel._with_theta(theta + step)(X) - kernel._with_theta(theta - step)(X))
        for step in 1e-6 * np.eye(len(theta))
    ]
    K, sums = kernel._linearised(X)
    assert_allclose(K, kernel(X))
    assert_allclose(sums(M), np.array(rises) / 2e-6, rtol=1e-6, atol=1e-7)


def test_kernels_are_values():
    kernel = 2 * Gaussian(np.array([1, 2])) + Matern(2.5)
    assert pickle.loads(pickle.dumps(kernel)) == 2 * Gaussian([1.0, 2.0]) + Matern(2.5)
    assert len({kernel, Gaussian(1), Gaussian(1.0), Laplacian(1.0)}) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian(0), "positive"),
        (lambda: Gaussian([1, np.nan]), "positive"),
        (lambda: Gaussian([1, 2])(np.ones((4, 3))), "2 bandwidths"),
        (lambda: Periodic(0), "period is 0"),
        (lambda: Gaussian().on([3])(np.ones((4, 3))), "column 3"),
        (lambda: Gaussian().on(["age"]), "positions"),
        (lambda: (2 * Gaussian()).with_parameters({"bandwidth": 1}), "kernel.bandwidth"),
        (lambda: Matern(2), "nu is 2"),
        (lambda: Polynomial(1.5), "whole degree"),
        (lambda: -1 * Gaussian(), "positive"),
        (lambda: Gaussian()([[0, 1], [np.nan, 2]]), r"index \(1, 0\)"),
        (lambda: Gaussian()(np.ones(3), np.ones((4, 3))), "one point is"),
        (lambda: Gaussian()(np.ones((2, 2, 2))), "one row"),
        (lambda: Gaussian().matvec([1, 2], [1, 2], np.ones((2, 3))), "leading axes"),
        (lambda: Custom(lambda X, Z: X[:, 0])([1, 2]), "all pairs"),
        (lambda: Custom(lambda X, Z: X * Z.T * np.inf)([1, 2]), "finite"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
