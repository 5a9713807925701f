import numpy as np
import pytest
from numpy.testing import assert_allclose

from invprob.estimators import KernelClassifier, KernelRegressor, auto
from invprob.estimators.season import season
from invprob.rkhs.kernels import Gaussian, Linear, Periodic


def rms(a):
    return np.sqrt(np.mean(a**2))


def test_thresholds_on_skewed_features_are_resolved():
    rng = np.random.default_rng(0)
    X = rng.lognormal(sigma=1.5, size=(1500, 4))
    clean = 2.0 * (X[:, 0] > 0.5) * (X[:, 1] > 1) + np.log(X[:, 2]) / 2
    y = clean[:500] + 0.1 * rng.normal(size=500)
    ours, gaussian = (
        rms(KernelRegressor(kernel).fit(X[:500], y).predict(X[500:]) - clean[500:])
        for kernel in ("auto", "gaussian")
    )
    assert ours < min(0.25, gaussian / 2)


def test_joining_the_ramps_leaves_the_kernel_as_it_is():
    rng = np.random.default_rng(1)
    X = np.c_[np.ones(200), rng.lognormal(size=200), rng.integers([2, 5], size=(200, 2))]
    prior = auto.prior(X, X[:, :1].T, np.arange(4))
    theta = prior.kernel._theta
    tuned, T = prior.kernel._with_theta(theta + rng.normal(size=len(theta))), 3 * X - 2
    assert_allclose(prior.finish(tuned)[0](X, T), tuned(X, T), atol=1e-12)


@pytest.mark.parametrize("kind", [KernelRegressor, KernelClassifier])
def test_the_settings_ask_for_the_same_model(kind):
    X = np.random.default_rng(2).normal(size=(80, 2)) * [1, 100]
    y = 1.0 * (X[:, 0] > X[:, 1] / 100)
    model = kind().fit(X, y)
    again = kind(**model.settings_).fit(X, y)
    assert again.kernel_ == model.kernel_
    assert_allclose(again.dual_coef_, model.dual_coef_)


@pytest.mark.parametrize("given", [{"lam": 1e-3}, {"bandwidth": 2.0}, {"bandwidth": "shared"}])
def test_a_number_still_means_the_gaussian_kernel(given):
    X = np.random.default_rng(3).normal(size=(40, 2))
    model = KernelRegressor(**given).fit(X, X[:, 0] ** 2)
    assert model.kernel_ == KernelRegressor("gaussian", **given).fit(X, X[:, 0] ** 2).kernel_
    assert isinstance(model.kernel_.kernel, Gaussian)


@pytest.mark.parametrize("is_regular", [True, False])
def test_a_trend_with_a_season_is_forecast(is_regular):
    rng = np.random.default_rng(4)
    t = np.arange(500.0) if is_regular else np.sort(rng.uniform(0, 500, 500))
    phase = 2 * np.pi * t / 30.4
    y = t / 100 + 0.6 * np.sin(phase) + np.cos(2 * phase) + 0.2 * rng.normal(size=500)
    assert season(t[:400], y[None, :400]) == pytest.approx(30.4, rel=0.01)
    model = KernelRegressor().fit(t[:400, None], y[:400])
    mean, std = model.predict(t[400:, None], return_std=True)
    assert rms(mean - y[400:]) < 0.3 and np.mean(abs(mean - y[400:]) < 1.96 * std) > 0.85


def test_noise_and_random_walks_have_no_season():
    noise = np.random.default_rng(5).normal(size=(50, 1, 300))
    assert not any(season(np.arange(300.0), y) for y in [*noise, *noise.cumsum(axis=2)])


def test_the_parameters_of_a_given_kernel_are_fitted_only_on_request():
    rng = np.random.default_rng(6)
    X = rng.uniform(0, 40, (250, 2))
    y = np.sin(2 * np.pi * X[:, 0] / 5) + X[:, 1] / 10 + 0.1 * rng.normal(size=250)
    guess = (Periodic(5.1) * Gaussian(10)).on([0]) + 0.01 * Linear().on([1])
    model = KernelRegressor(guess, standardize=False).fit(X, y)
    assert model.kernel_ == guess
    fitted = model.set_params(fit_kernel=True).fit(X, y).kernel_.left.kernel
    assert fitted.left.period == pytest.approx(5, abs=0.02) and fitted.right.bandwidth > 50
    assert model.noise_ == pytest.approx(0.1, rel=0.15)
    with pytest.raises(ValueError, match="no parameters"):
        KernelRegressor(fit_kernel=True).fit(X, y)
