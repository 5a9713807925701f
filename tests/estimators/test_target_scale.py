"""Targets that vary in proportion to their size are fitted on a Box–Cox scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.kernel_ridge import KernelRidge

import invprob as ip
from invprob.estimators import KernelRegressor

RNG = np.random.default_rng(0)
X, TEST = RNG.uniform(-1, 1, (2, 500, 3))
SLOPES = np.array([1.2, -0.8, 0.5])


def mean(X):
    return 100 * np.exp(X @ SLOPES)


def prices(X, rng=RNG):
    return mean(X) * rng.lognormal(-(0.4**2) / 2, 0.4, len(X))


Y, Y_TEST = prices(X), prices(TEST)


def rms(x):
    return np.sqrt(np.mean(x**2))


@pytest.fixture(scope="module")
def model():
    return KernelRegressor().fit(X, Y)


def test_multiplied_effects_and_noise_are_fitted_on_a_logarithmic_scale(model):
    error, plain = (
        m.predict(TEST) - mean(TEST) for m in (model, KernelRegressor(power=1).fit(X, Y))
    )
    assert model.settings_["power"] == 0 and rms(error) < 0.7 * rms(plain)
    assert abs(error.mean()) < 0.03 * Y.mean()  # the median would be 8% low


def test_the_band_covers_low_and_high_targets_alike(model):
    predicted, std = model.predict(TEST, return_std=True)
    is_covered = abs(predicted - Y_TEST) < 1.96 * std
    for half in predicted < 100, predicted >= 100:
        assert 0.88 < is_covered[half].mean() < 0.995
    covariance = model.predict(TEST[:4], return_cov=True)[1]
    draws = model.sample_y(TEST[:4], 20_000)
    assert_allclose(np.sqrt(covariance.diagonal()), std[:4])
    assert_allclose([draws.mean(axis=1), draws.std(axis=1)], [predicted[:4], std[:4]], rtol=0.03)


def test_slopes_and_residuals_are_in_the_units_of_y(model):
    expected = mean(TEST)[:, None] * SLOPES
    assert rms(model.gradient(TEST) - expected) < 0.4 * rms(expected)
    assert rms(model.loo_residuals(X, Y)) == pytest.approx(rms(Y - mean(X)), rel=0.06)


@pytest.mark.parametrize("noise", [0, 1, 20])
def test_added_effects_and_noise_are_left_alone(noise):
    y = 300 + 100 * X @ SLOPES + noise * np.random.default_rng(1).normal(size=len(X))
    assert KernelRegressor().fit(X, y.clip(0)).settings_["power"] == 1


def test_counts_with_zeros_get_predictions_that_are_not_negative():
    y = np.random.default_rng(1).poisson(mean(X) / 60)
    counts, plain = (KernelRegressor(power=power).fit(X, y) for power in ("auto", 1))
    assert counts.settings_["power"] == 0.5 and counts.predict(3 * TEST).min() >= 0
    assert rms(counts.predict(TEST) - mean(TEST) / 60) < rms(plain.predict(TEST) - mean(TEST) / 60)


def test_a_trend_does_not_explode_beyond_the_data(model):
    assert Y.max() < model.predict([[3, -3, 3]])[0] < 10 * Y.max()


def test_a_given_power_is_ridge_regression_on_the_box_cox_transform():
    options = {"fit_intercept": False, "standardize": False, "bandwidth": 0.5**0.5, "lam": 1e-3}
    fitted = KernelRegressor(power=0.5, **options).fit(X, Y)
    unit = stats.gmean(shifted := Y + Y.mean() / 10)
    oracle = KernelRidge(0.5, kernel="rbf", gamma=1).fit(
        X, unit * stats.boxcox(shifted / unit, 0.5)
    )
    assert_allclose(fitted.function_(TEST), oracle.predict(TEST), atol=1e-6)


def test_the_scale_is_repeated_and_saved_and_follows_the_units(model, tmp_path):
    ip.save(model, tmp_path / "model")
    others = ip.load(tmp_path / "model"), KernelRegressor(**model.settings_).fit(X, Y)
    for other in others:
        assert_allclose(other.predict(TEST), model.predict(TEST), rtol=1e-6)
    assert_allclose(
        KernelRegressor().fit(X, Y / 1e6).predict(TEST) * 1e6, model.predict(TEST), 1e-4
    )


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"power": 0}, Y - 100, "never negative"),
        ({"power": 0.5}, np.c_[Y, Y], "one output"),
        ({"power": 2}, Y, "from 0 to 1"),
        ({"power": 0, "loss": "absolute"}, Y, "square loss"),
        ({"power": "log"}, Y, "power"),
    ],
)
def test_a_power_that_cannot_be_taken_is_refused(options, y, message):
    with pytest.raises(ValueError, match=message):
        KernelRegressor(**options).fit(X, y)
