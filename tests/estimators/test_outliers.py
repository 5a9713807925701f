import numpy as np
import pytest
from numpy.testing import assert_allclose

import invprob as ip
from invprob.estimators import KernelRegressor


def truth(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] / 2


def table(n=300):
    rng = np.random.default_rng(0)
    X, T = rng.normal(size=(n, 3)), rng.normal(size=(1000, 3))
    return X, truth(X) + 0.1 * rng.normal(size=n), T


def error(model, T):
    return np.mean(abs(model.predict(T) - truth(T)))


@pytest.mark.parametrize(
    ("loss", "count", "size"),
    [("huber", 30, 3), ("huber", 30, 1e4), ("absolute", 15, 1e12), ("pinball", 60, 30)],
)
def test_outlying_targets_do_not_move_a_robust_fit(loss, count, size):
    X, y, T = table()
    y[:count] += size
    model = KernelRegressor(loss=loss).fit(X, y)
    assert model.converged_ and error(model, T) < 0.08


@pytest.mark.parametrize("is_signal", [False, True])
def test_pulled_targets_leave_the_minimiser_and_its_objective(is_signal):
    X, y, T = table(80)
    y += 100 * (X[:, 0] > 1.2 if is_signal else np.arange(80) < 8)
    loss, lam = ip.losses.Huber(0.2), 1e-6 if is_signal else 1e-3
    options = {"lam": lam, "loss": loss, "tol": 1e-10}
    model = KernelRegressor(bandwidth=2.0, standardize=False, **options).fit(X, y)
    sol = ip.minimize(ip.Sampling(ip.RKHS(ip.kernels.Gaussian(2.0)), X), y, bias=True, **options)
    assert_allclose(model.predict(T), sol.f(T) + sol.bias, atol=0.01)
    assert model.objective_ == pytest.approx(sol.objective, rel=1e-8)


@pytest.mark.parametrize("kernel", ["gaussian", "matern52"])
@pytest.mark.parametrize(("count", "code"), [(3, 1e9), (30, -9999)])
def test_a_code_for_missing_values_does_not_hide_a_feature(kernel, count, code):
    X, y, T = table()
    X[:count, 0] = code
    assert error(KernelRegressor(kernel).fit(X, y), T) < 0.08


def test_a_linear_fit_to_raw_timestamps():
    X, y, T = table()
    plain, shifted = (
        KernelRegressor("linear", standardize=False).fit(X + offset, y).predict(T + offset)
        for offset in (0, 1.7e9)
    )
    assert_allclose(shifted, plain, atol=1e-2)
