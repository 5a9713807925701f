import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.datasets import load_diabetes, load_digits

import invprob as ip
from benchmarks.tables import split
from invprob.estimators import KernelClassifier, KernelRegressor
from invprob.estimators.criterion import Criterion
from invprob.estimators.rows import distinct
from invprob.estimators.tuning import tune

KERNELS = [ip.kernels.Gaussian(), ip.kernels.Laplacian(), *map(ip.kernels.Matern, (0.5, 1.5, 2.5))]


def rms(a):
    return np.sqrt(np.mean(a**2))


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_gradient_is_that_of_the_error(kernel):
    rng = np.random.default_rng(0)
    X, theta = rng.integers(4, size=(90, 3)) * 1.0, rng.normal(size=4)
    rows = distinct(X, rng.normal(size=(2, 90)), rng.random(90), np.ones(90), by_target=False)
    criterion = Criterion(kernel, X[rows.index], rows, None, True).grouped(theta, 30)
    gradient = criterion._evaluate(theta, with_gradient=True)[1]
    assert_allclose(gradient, approx_fprime(theta, criterion.value, 1e-7), atol=1e-6)


def test_replicates_are_left_out_one_at_a_time():
    rng = np.random.default_rng(1)
    X, y, ones = np.repeat(rng.normal(size=(10, 2)), 3, axis=0), rng.normal(size=30), np.ones(30)
    rows = distinct(X, y[None], ones, ones, by_target=False)
    criterion = Criterion(ip.kernels.Gaussian(), X[rows.index], rows, 0.01, True)
    model = KernelRegressor(bandwidth=1.0, lam=0.01, standardize=False).fit(X, y)
    error = criterion.grouped(criterion.start, 99).value(criterion.start)
    assert error == pytest.approx(np.mean(model.loo_residuals(X, y) ** 2))


def test_irrelevant_features_get_wide_bandwidths():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(900, 8))
    clean = np.sin(3 * X[:, 0]) + X[:, 1]
    y = clean[:400] + 0.2 * rng.normal(size=400)
    model, shared = (KernelRegressor(bandwidth=b).fit(X[:400], y) for b in ("auto", "shared"))
    assert model.bandwidth_[0] < model.bandwidth_[1] < model.bandwidth_[2:].min()
    assert np.ptp(shared.bandwidth_) == 0
    errors = [rms(m.predict(X[400:]) - clean[400:]) for m in (model, shared)]
    assert errors[0] < 0.15 < 0.5 < errors[1]


@pytest.mark.parametrize(
    ("truth", "sample", "limit"),
    [
        (lambda X: np.sin(25 * X[:, 0]), lambda rng: rng.uniform(-2, 2, (900, 1)), 0.12),
        (lambda X: np.tanh(X[:, 0]), lambda rng: rng.standard_cauchy((900, 3)), 0.25),
        (lambda X: 0 * X[:, 0], lambda rng: rng.normal(size=(900, 20)), 0.05),
        (lambda X: X.sum(axis=1), lambda rng: rng.integers(3, size=(900, 2)) * 1.0, 0.05),
    ],
    ids=["fine detail", "heavy tails", "pure noise", "nine distinct rows"],
)
def test_awkward_tables(truth, sample, limit):
    rng = np.random.default_rng(3)
    X = sample(rng)
    model = KernelRegressor().fit(X[:400], truth(X[:400]) + 0.2 * rng.normal(size=400))
    assert rms(model.predict(X[400:]) - truth(X[400:])) < limit


@pytest.mark.parametrize("copies", [np.full(200, 10), np.r_[5000, np.ones(199, int)]])
def test_copies_of_rows_do_not_pass_for_good_predictions(copies):
    rng = np.random.default_rng(4)
    X, T = rng.normal(size=(2, 200, 2))
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=200)
    X, y = X.repeat(copies, axis=0), y.repeat(copies)
    assert rms(KernelRegressor().fit(X, y).predict(T) - np.sin(T[:, 0])) < 0.2
    assert KernelClassifier().fit(X, y > 0).score(T, T[:, 0] > 0) > 0.88


def test_probabilities_on_a_few_distinct_rows():
    rng = np.random.default_rng(5)
    X = rng.integers(4, size=(4000, 2))
    odds = 0.2 + 0.6 * (X.sum(axis=1) % 2)
    model = KernelClassifier().fit(X, rng.random(len(X)) < odds)
    assert rms(model.predict_proba(X)[:, 1] - odds) < 0.05


@pytest.mark.parametrize("n", [1, 2, 3, 30])
def test_constant_targets_and_constant_features(n):
    X = np.random.default_rng(6).normal(size=(n, 2))
    assert_allclose(KernelRegressor().fit(X, np.full(n, 0.1)).predict(X + 1), 0.1)
    assert_allclose(KernelRegressor().fit(0 * X, X[:, 0]).predict(X), X[:, 0].mean())


def test_diabetes():
    X, y, X_test, y_test = split(*load_diabetes(return_X_y=True), 300)
    linear = np.linalg.lstsq(X, y - y.mean())[0]
    ours = rms(KernelRegressor().fit(X, y).predict(X_test) - y_test)
    assert ours < 1.02 * rms(X_test @ linear + y.mean() - y_test)


@pytest.mark.slow
def test_digits():
    X, y = load_digits(return_X_y=True)
    assert KernelClassifier().fit(X[::3], y[::3]).score(X[1::3], y[1::3]) > 0.965


def test_bandwidths_narrow_for_more_rows_by_at_most_half():
    rng = np.random.default_rng(7)
    X, ones = rng.normal(size=(150, 1)), np.ones(150)
    rows = distinct(X, np.sin(3 * X.T) + 0.2 * rng.normal(size=150), ones, ones, by_target=False)
    same, more, many = (
        tune(ip.kernels.Gaussian(), X, rows, "auto", None, True, growth).bandwidth[0]
        for growth in (1.001, 10, 1e6)
    )
    assert_allclose([more / same, many / same], [10**-0.2, 0.5], rtol=0.01)
