import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.svm import SVR

import invprob as ip
from invprob.estimators import KernelRegressor

rng = np.random.default_rng(0)
X, T = rng.normal(size=(150, 3)), rng.normal(size=(100, 3))


def truth(x):
    return np.sin(2 * x[:, 0]) + x[:, 1]


y = truth(X) + 0.1 * rng.normal(size=len(X))
PLAIN = {"bandwidth": 1.5, "lam": 1e-3, "standardize": False}
MODELS = [KernelRegressor(), KernelRegressor(centers=50), KernelRegressor(loss="huber", lam=1e-4)]


def rms(a):
    return np.sqrt(np.mean(a**2))


@pytest.mark.parametrize(
    ("kernel", "theirs"),
    [
        ("gaussian", {"kernel": "rbf", "gamma": 1 / 4.5}),
        ("laplacian", {"kernel": "laplacian", "gamma": 1 / 1.5}),
        ("polynomial", {"kernel": "poly", "gamma": 1 / 2.25}),
    ],
)
def test_it_is_kernel_ridge_with_several_outputs_and_weights(kernel, theirs):
    Y, w = np.column_stack([y, y**2]), np.random.default_rng(1).random(len(X))
    ours = KernelRegressor(kernel, **PLAIN, fit_intercept=False).fit(X, Y, w)
    expected = KernelRidge(alpha=w.sum() * 1e-3, **theirs).fit(X, Y, w).predict(T)
    assert_allclose(ours.predict(T), expected, atol=1e-8)


def test_it_is_support_vector_regression():
    ours = KernelRegressor(**PLAIN, loss="epsilon_insensitive", epsilon=0.2, tol=1e-9).fit(X, y)
    theirs = SVR(C=1 / 0.15, gamma=1 / 4.5, epsilon=0.2, tol=1e-7).fit(X, y)
    assert_allclose(ours.predict(T), theirs.predict(T), atol=1e-3)
    assert len(ours.centers_) == len(theirs.support_)


@pytest.mark.parametrize("centers", [None, 40])
def test_named_precomputed_and_own_kernels_agree(centers):
    options = {"standardize": False, "centers": centers, "lam": 1e-3}
    expected = KernelRegressor("laplacian", 3.0, **options).fit(X, y)
    for kernel in laplacian_kernel, ip.kernels.Laplacian(3.0):
        assert_allclose(
            KernelRegressor(kernel, **options).fit(X, y).predict(T), expected.predict(T)
        )
    model = KernelRegressor("precomputed", **options).fit(laplacian_kernel(X), y)
    assert_allclose(model.predict(laplacian_kernel(T, X)), expected.predict(T))
    assert_allclose(model.loo_residuals(laplacian_kernel(X), y), expected.loo_residuals(X, y))
    assert len(pickle.dumps(model)) < 10_000


@pytest.mark.parametrize("model", MODELS)
def test_units_and_constant_columns_change_nothing(model):
    expected = clone(model).fit(X, y).predict(T)
    assert rms(expected - truth(T)) < 0.25

    def changed(x, constant):
        return np.column_stack([np.full(len(x), constant), x * [1000, 1, 1e-6] + [0, 1e4, 0]])

    model = clone(model).fit(changed(X, 0.1), y + 1000)
    assert_allclose(model.predict(changed(T, 7.0)) - 1000, expected, atol=1e-6)


@pytest.mark.parametrize("loss", ["square", "absolute", "huber"])
def test_automatic_fits_scale_with_y(loss):
    small, large = (KernelRegressor(loss=loss).fit(X[:60], y[:60] * s) for s in (1e-8, 1e8))
    assert_allclose(small.predict(T) * 1e8, large.predict(T) / 1e8, atol=1e-2)


@pytest.mark.parametrize("model", MODELS)
def test_weights_drop_and_repeat_rows(model):
    w = np.random.default_rng(1).integers(4, size=len(X))
    weighted = clone(model).fit(X, np.where(w, y, 1e9), sample_weight=w)
    repeated = clone(model).fit(X.repeat(w, axis=0), y.repeat(w))
    assert_allclose(weighted.predict(T), repeated.predict(T), atol=1e-7)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("centers", [None, 100])
def test_float32_near_1000_with_tiny_lam_is_as_good_as_float64(standardize, centers):
    x, t = ((a + 1000).astype(np.float32) for a in (X, T))
    model = KernelRegressor(bandwidth=2.0, lam=1e-10, standardize=standardize, centers=centers)
    single = clone(model).fit(x, y.astype(np.float32))
    double = model.fit(x.astype(float) - 1000, y.astype(np.float32).astype(float))
    assert single.converged_ and single.predict(t).dtype == np.float32
    assert_allclose(single.predict(t), double.predict(t.astype(float) - 1000), atol=1e-4)


def test_it_is_a_gaussian_process():
    model = KernelRegressor(**PLAIN, fit_intercept=False).fit(X, np.column_stack([y, 3 * y]))
    process = GaussianProcessRegressor(RBF(1.5), alpha=0.15, optimizer=None).fit(X, y)
    noise = np.sqrt(0.15 * y @ process.alpha_ / len(y))
    expected = noise * np.sqrt(1 + process.predict(T, return_std=True)[1] ** 2 / 0.15)
    assert_allclose(model.predict(T, return_std=True)[1], np.outer(expected, [1, 3]), rtol=1e-6)


def test_bands_cover_new_data_and_widen_away_from_them():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(2600, 2))
    g = truth(x) + 0.3 * rng.normal(size=len(x))
    bands = []
    for centers in None, 60:
        model = KernelRegressor(centers=centers).fit(x[:600], g[:600])
        mean, std = model.predict(x[600:], return_std=True)
        assert 0.92 < np.mean(abs(mean - g[600:]) < 1.96 * std) < 0.97
        assert model.predict([[9.0, 9.0]], return_std=True)[1] > 3 * np.median(std)
        bands.append(std)
    assert np.median(abs(bands[1] / bands[0] - 1)) < 0.03


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("centers", [None, X[:20]])
def test_loo_residuals_are_those_of_refits(centers, intercept):
    w = np.r_[0, np.random.default_rng(1).random(len(X) - 1)]
    model = KernelRegressor(**PLAIN, centers=centers, fit_intercept=intercept)
    residuals = model.fit(X, y, w).loo_residuals(X, y, w)
    for i in 0, 1, 77:
        rest = w * (np.arange(len(X)) != i)
        model.set_params(lam=1e-3 * w.sum() / rest.sum()).fit(X, y, rest)
        assert residuals[i] == pytest.approx(y[i] - model.predict(X[i : i + 1])[0], abs=1e-8)


def test_quantiles_counts_and_outliers():
    rng = np.random.default_rng(3)
    x = rng.uniform(-2, 2, size=(300, 1))
    wave = np.sin(2 * x[:, 0])
    g = wave + 0.3 * rng.normal(size=len(x))
    upper = KernelRegressor(loss="pinball", quantile=0.9).fit(x, g).predict(x)
    assert 0.86 < np.mean(g < upper) < 0.94 and rms(upper - wave - 0.384) < 0.15
    counts = KernelRegressor(loss="poisson").fit(x, rng.poisson(np.exp(2 + wave))).predict(x)
    assert rms(np.log(counts) - 2 - wave) < 0.12
    wild = wave + 0.2 * rng.standard_cauchy(len(x))
    for loss in "absolute", "huber":
        assert rms(KernelRegressor(loss=loss).fit(x, wild).predict(x) - wave) < 0.15


def test_many_rows_stay_within_the_budget_and_the_model_is_small(tmp_path):
    np.save(tmp_path / "X.npy", np.random.default_rng(4).normal(size=(100_000, 2)))
    x = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = KernelRegressor(bandwidth=1.0, lam=1e-7, memory=0.002)
    model.fit(x[:30_000], truth(x[:30_000]))  # loads the compiled code, which is not counted
    tracemalloc.start()
    model.fit(x, truth(x))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.method_ == "nystrom" and peak < 2e6 + 40 * 8 * len(x)
    assert rms(model.predict(T[:, :2], return_std=True)[0] - truth(T)) < 0.05
    assert len(pickle.dumps(model)) < 10_000


def test_rows_too_many_to_copy_are_dropped_by_weight():
    x, g = np.vstack([X, X[:9]]), np.column_stack([np.r_[y, y[:9]]] * 2)
    copied, kept = (KernelRegressor(**PLAIN, centers=10, memory=m).fit(x, g) for m in (1, 1e-5))
    assert_allclose(copied.predict(T), kept.predict(T))
    assert_allclose(copied.noise_, kept.noise_)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_features_whose_squares_leave_the_range_of_floats(unit):
    model = KernelRegressor(bandwidth=1.5, lam=1e-3)
    assert_allclose(clone(model).fit(X * unit, y).predict(T * unit), model.fit(X, y).predict(T))


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
def test_outputs_in_different_units_are_fitted_alike(loss):
    small, large = KernelRegressor(loss=loss).fit(X, np.c_[y, 1e4 * y + 5]).predict(T).T
    assert rms(small - truth(T)) < 0.25
    assert_allclose((large - 5) / 1e4, small, atol=1e-2)


def test_a_majority_of_negligible_weight_does_not_steer_the_tuning():
    counts = np.arange(len(X)) < 60
    spoiled = np.where(counts, y, np.random.default_rng(5).normal(size=len(X)))
    faint, dropped = (KernelRegressor().fit(X, spoiled, counts + w).predict(T) for w in (1e-9, 0))
    assert rms(faint - truth(T)) < 1.2 * rms(dropped - truth(T))


@pytest.mark.parametrize("intercept", [True, False])
def test_bands_from_a_few_centres_agree_with_the_exact_ones(intercept):
    model = KernelRegressor(**PLAIN, centers=None, fit_intercept=intercept).fit(X[:, :1], y)
    exact = clone(model).fit(X[:, :1], y).predict(T[:, :1], return_std=True)[1]
    spanned = model.set_params(memory=1e-4).predict(T[:, :1], return_std=True)[1]
    assert_allclose(spanned, exact, rtol=1e-3)
