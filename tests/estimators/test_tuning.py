import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

from benchmarks.tables import split
from invprob.estimators import KernelClassifier, KernelRegressor


def rms(a):
    return np.sqrt(np.mean(a**2))


def test_irrelevant_features_get_wide_bandwidths():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(900, 8))
    clean = np.sin(3 * X[:, 0]) + X[:, 1]
    y = clean[:400] + 0.2 * rng.normal(size=400)
    model, shared = (KernelRegressor("gaussian", b).fit(X[:400], y) for b in ("auto", "shared"))
    assert model.bandwidth_[0] < model.bandwidth_[1] < model.bandwidth_[2:].min()
    assert np.ptp(shared.bandwidth_) == 0
    errors = [rms(m.predict(X[400:]) - clean[400:]) for m in (model, shared)]
    assert errors[0] < 0.07 < 0.5 < errors[1]
    default = KernelRegressor().fit(X[:400], y)
    assert default.bandwidth_[:2].max() < default.bandwidth_[2:].min()
    assert rms(default.predict(X[400:]) - clean[400:]) < 0.12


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
    for loss, least in ("logistic", 0.95), ("square", 0.965):
        assert KernelClassifier(loss=loss).fit(X[::3], y[::3]).score(X[1::3], y[1::3]) > least


def test_a_faint_signal_in_a_rare_class_is_ranked_as_well_as_by_logistic_regression():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(6000, 30))
    y = rng.random(6000) < expit(0.6 * X[:, 0] - 0.4 * X[:, 1] - 3)
    peer = LogisticRegressionCV(scoring="neg_log_loss", l1_ratios=[0], use_legacy_attributes=False)
    ours, theirs = (
        roc_auc_score(y[1000:], model.fit(X[:1000], y[:1000]).predict_proba(X[1000:])[:, 1])
        for model in (KernelClassifier(), peer)
    )
    assert ours > max(theirs - 0.02, 0.6)


@pytest.mark.parametrize(("kernel", "digits"), [("auto", 4), ("gaussian", 4), ("auto", None)])
def test_rounded_copies_are_treated_like_exact_ones(kernel, digits):
    rng = np.random.default_rng(8)
    X, T = rng.normal(size=(2, 150, 3))
    y = np.sin(2 * X[:, 0]) + 0.5 * rng.normal(size=150)
    exact = KernelRegressor(kernel).fit(X, y)
    copies = X.round(digits) if digits else X
    rounded = KernelRegressor(kernel).fit(np.r_[X, copies], np.r_[y, y.round(4)])
    assert rms(rounded.predict(T) - exact.predict(T)) < 0.01
    assert rms(rounded.predict(T) - np.sin(2 * T[:, 0])) < 0.22
    assert rounded.noise_ == pytest.approx(exact.noise_, rel=0.01)


@pytest.mark.parametrize("lam", ["auto", 1e-8, 2e-10])
def test_a_few_far_rows_leave_a_linear_classifier_as_it_is(lam):
    rng = np.random.default_rng(0)
    X, T = rng.normal(size=(2, 400, 3))
    y = X[:, 0] - X[:, 1] + 0.3 * np.random.default_rng(1).normal(size=400) > 0
    X[:8] *= 1000
    model = KernelClassifier("linear", lam=lam).fit(X, y)
    assert model.converged_ and model.score(T, T[:, 0] > T[:, 1]) > 0.96


def test_bands_from_twenty_rows_are_about_wide_enough():
    rng, covered = np.random.default_rng(9), []
    for X in rng.normal(size=(40, 220, 2)):
        y = np.sin(X[:, 0]) + 0.5 * rng.normal(size=220)
        mean, std = KernelRegressor().fit(X[:20], y[:20]).predict(X[20:], return_std=True)
        covered.append(np.mean(abs(mean - y[20:]) < 1.96 * std))
    assert 0.89 < np.mean(covered) < 0.98
