"""Covariances, samples, derivatives and importances, against Gaussian processes written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import SelectFromModel
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from invprob.estimators import KernelClassifier, KernelRegressor

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(150, 2)), rng.normal(size=(70, 2))
y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=len(X))
PLAIN = {"kernel": "gaussian", "bandwidth": 1.5, "lam": 1e-3, "standardize": False}
RIDGE = 1e-3 * len(X)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("memory", [2.0, 3e-4], ids=["exact", "within a span"])
def test_the_covariance_is_that_of_a_gaussian_process(intercept, memory):
    model = KernelRegressor(**PLAIN, fit_intercept=intercept).fit(X, np.column_stack([y, 3 * y]))
    kernel = RBF(1.5) + ConstantKernel(1e6 if intercept else 1e-12)
    process = GaussianProcessRegressor(kernel, alpha=RIDGE, optimizer=None).fit(X, y)
    expected = model.noise_[0] ** 2 / RIDGE * process.predict(NEW, return_cov=True)[1]
    model.set_params(memory=memory)
    of_function = model.predict(NEW, return_cov=True, include_noise=False)[1]
    assert_allclose(of_function, expected[..., None] * [1, 9], atol=1e-4 * expected.max())
    of_rows = model.predict(NEW, return_cov=True)[1]
    assert_allclose(of_rows - of_function, np.eye(70)[..., None] * model.noise_**2, atol=1e-12)
    assert_allclose(of_rows.diagonal().T, model.predict(NEW, return_std=True)[1] ** 2)


def test_a_nystrom_model_has_about_the_exact_covariance():
    x = rng.normal(size=(3000, 2))
    g = np.sin(x[:, 0]) + rng.normal(size=len(x))
    exact, nystrom = (
        KernelRegressor(**PLAIN, centers=centers).fit(x, g).predict(NEW, False, True, False)[1]
        for centers in (None, 300)
    )
    assert np.linalg.norm(nystrom - exact) < 0.2 * np.linalg.norm(exact)


def test_samples_have_the_mean_and_the_covariance():
    model = KernelRegressor(**PLAIN).fit(X, np.column_stack([y, 3 * y]))
    mean, covariance = model.predict(NEW[:4], return_cov=True, include_noise=False)
    draws = model.sample_y(NEW[:4], 20_000, include_noise=False)
    assert draws.shape == (4, 2, 20_000)
    assert_allclose(draws.mean(axis=-1), mean, atol=0.01)
    assert_allclose(np.cov(draws[:, 1]), covariance[..., 1], atol=0.03 * covariance.max())
    assert abs(np.corrcoef(draws[0])[0, 1]) < 0.03
    noisy = model.fit(X, y).sample_y(NEW[:4], 20_000)
    assert_allclose(noisy.std(axis=1), model.predict(NEW[:4], return_std=True)[1], rtol=0.03)


def test_derivatives_and_their_deviations_in_closed_form():
    model = KernelRegressor(**PLAIN, fit_intercept=False).fit(X, y)
    inverse = np.linalg.inv(RBF(1.5)(X) + RIDGE * np.eye(len(X)))
    slopes = (X - NEW[:, None]).swapaxes(1, 2) / 1.5**2 * RBF(1.5)(NEW, X)[:, None]
    variances = model.noise_**2 / RIDGE * (1 / 1.5**2 - np.vecdot(slopes @ inverse, slopes))
    gradient, std = model.gradient(NEW, return_std=True)
    assert_allclose(gradient, slopes @ inverse @ y, atol=1e-7)
    assert_allclose(std, np.sqrt(variances), rtol=1e-4)


def table():
    rng = np.random.default_rng(1)
    days = 60 * rng.random(400)
    frame = pd.DataFrame(
        {
            "grams": np.r_[np.nan, 1000 * rng.normal(size=399)],
            "city": rng.choice(["Oslo", "Lima", "Pune"], 400),
            "id": [f"row {k}" for k in range(400)],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
        }
    )
    return frame, frame["grams"].fillna(0) / 1000 + 3 * (frame["city"] == "Oslo"), days


def test_derivatives_are_in_the_units_of_each_column():
    frame, g, days = table()
    model = KernelRegressor("gaussian", 12.0, 1e-9).fit(frame, g + np.sin(2 * np.pi * days / 7))
    gradient = model.gradient(frame)
    assert np.isnan(gradient[0, 0]) and np.isnan(gradient[:, 1:3]).all()
    assert_allclose(gradient[1:, 0], 1e-3, rtol=0.02)
    assert_allclose(gradient[1:, 3], 2 * np.pi / 7 * np.cos(2 * np.pi * days[1:] / 7), atol=0.05)


@pytest.mark.parametrize("centers", [None, 100])
def test_importances_are_the_shares_of_variance_of_an_additive_function(centers):
    frame, g, _ = table()
    model = KernelRegressor("gaussian", 12.0, 1e-7, centers=centers).fit(frame, g)
    variances = np.array([frame["grams"].var() / 1e6, 9 * np.var(frame["city"] == "Oslo"), 0, 0])
    assert_allclose(model.feature_importances_, variances / variances.sum(), atol=0.04)


def test_a_classifier_has_derivatives_and_importances():
    labels = np.digitize(X[:, 1], [-0.5, 0.5])
    model = KernelClassifier("linear", 1.0, 1e-2, standardize=False).fit(X, labels)
    slopes = model.decision_function(np.eye(2)) - model.intercept_
    assert_allclose(model.gradient(NEW[:3]), [slopes] * 3, atol=1e-7)
    assert SelectFromModel(model, prefit=True).get_support().tolist() == [False, True]


def test_what_has_no_posterior_says_so():
    with pytest.raises(ValueError, match="square loss"):
        KernelRegressor(**PLAIN, loss="huber").fit(X, y).sample_y(NEW)
    with pytest.raises(ValueError, match="return_std or return_cov"):
        KernelRegressor(**PLAIN).fit(X, y).predict(NEW, True, True)
    assert not hasattr(KernelRegressor("precomputed").fit(X @ X.T, y), "feature_importances_")
