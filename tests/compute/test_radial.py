import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from invprob.compute import radial
from invprob.compute.radial_profile import Profile

PROFILES = [
    Profile(),
    Profile(manhattan=True),
    Profile(root=True),
    Profile(False, True, 1.0, 1 / 3),
]
DOUBLE = np.dtype(float)


def tolerance(dtype):
    return 50 * np.finfo(dtype).eps


def compare(profile, scale, X, Z, dtype, batch=2):
    exact = radial.plain_matrix(profile, scale, X, Z, DOUBLE)
    v = np.random.default_rng(1).normal(size=(batch, len(Z))).astype(dtype)
    K, Kv = radial.matrix(profile, scale, X, Z, v.dtype), radial.product(profile, scale, X, Z, v)
    assert K.dtype == Kv.dtype == dtype
    assert abs(K - exact).max() <= tolerance(dtype)
    assert np.all(abs(Kv - v @ exact.T) <= tolerance(dtype) * (1 + abs(v) @ exact.T))
    return K


@pytest.fixture
def always_compiled(monkeypatch):
    """Small inputs take the compiled loops too, in several tasks."""
    monkeypatch.setattr(radial, "_PLAIN_ENTRIES", 0)
    monkeypatch.setattr(radial, "_TASK_WORK", 2**20)


@pytest.mark.usefixtures("always_compiled")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("profile", PROFILES)
class TestCompiledLoops:
    @pytest.mark.parametrize(
        ("n", "m", "d"), [(1, 1, 1), (1, 531, 2), (35, 3, 5), (17, 1025, 3), (131, 512, 70)]
    )
    def test_ragged_sizes(self, profile, dtype, n, m, d):
        rng = np.random.default_rng(0)
        X, Z, scale = rng.normal(size=(n, d)), rng.normal(size=(m, d)), rng.uniform(1, 2, d) / d
        compare(profile, scale, X, Z, dtype)
        K = compare(profile, scale, Z, Z, dtype, batch=3)
        assert_array_equal(K, K.T)
        assert_array_equal(K.diagonal(), 1)

    @pytest.mark.parametrize("case", ["offset", "timestamps", "outlier", "twins", "far query"])
    def test_awkward_points(self, profile, dtype, case):
        rng = np.random.default_rng(0)
        X = Z = rng.normal(size=(200, 2))
        if case == "offset":
            X += 1e6
        elif case == "timestamps":
            X[:, 0] += 1.7e9 + 1e7 * rng.integers(10, size=200)
        elif case == "outlier":
            X[:2, 0] = 1e30
        elif case == "twins":
            X[100:] = X[:100] + 1e-5 * rng.normal(size=(100, 2))
        else:
            X = np.vstack([Z, [[1e200, 0]]])
        compare(profile, np.array([0.7, 1.3]), X, Z, dtype)

    def test_no_value_is_subnormal_even_when_squared(self, profile, dtype):
        X = np.linspace(0, 60, 400)[:, None]
        K = radial.matrix(profile, np.ones(1), X, X, np.dtype(dtype))
        assert K[K > 0].min() ** 2 >= 0.99 * np.finfo(dtype).tiny

    def test_products_scale_exactly(self, profile, dtype):
        rng = np.random.default_rng(0)
        X, v = rng.normal(size=(90, 2)), rng.normal(size=90)
        units = np.array([[1], [2.0**-100], [2.0**100]])
        out = radial.product(profile, np.ones(2), X, X, (units * v).astype(dtype))
        assert_array_equal(out, units * out[0])


@pytest.mark.usefixtures("always_compiled")
@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, 43), (np.float64, 64)])
def test_exponential_has_a_small_relative_error(dtype, largest):
    r = np.arange(largest * 256)[:, None] / 256
    values = radial.matrix(Profile(manhattan=True), np.ones(1), r, r[:1], np.dtype(dtype))
    assert np.all(abs(values / np.exp(-r) - 1) <= np.finfo(dtype).eps * (4 + r / 4))


@pytest.mark.usefixtures("always_compiled")
def test_the_number_of_threads_does_not_change_a_bit(monkeypatch):
    X = np.random.default_rng(0).normal(size=(700, 3))
    many = radial.product(Profile(), np.ones(3), X, X, X.T)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert_array_equal(radial.product(Profile(), np.ones(3), X, X, X.T), many)


def test_small_inputs_leave_the_compiler_alone():
    script = """
import sys, numpy as np, invprob as ip
X = np.random.default_rng(0).normal(size=(200, 4))
ip.tikhonov(ip.Sampling(ip.RKHS(ip.kernels.Matern()), X), X[:, 0], 1e-3).f(X)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("case", ["offset", "twins", "clusters", "outlier"])
def test_many_features_lose_nothing_to_cancellation(profile, dtype, case):
    rng = np.random.default_rng(0)
    X, scale = rng.normal(size=(60, 200)), rng.uniform(0.03, 0.1, 200)
    if case == "offset":
        X += 1e9
    elif case == "twins":
        X[30:] = X[:30] + np.logspace(-9, 0, 30)[:, None] * rng.normal(size=(30, 200))
    elif case == "clusters":
        X[:, 0] += 1e7 * rng.integers(3, size=60)
    else:
        X[:2, 0] = 1e200
    for Z in X, X[10:]:
        K = radial.matrix(profile, scale, X, Z, np.dtype(dtype))
        exact = radial.plain_matrix(profile, scale, X, Z, DOUBLE)
        assert K.dtype == dtype and abs(K - exact).max() <= tolerance(dtype)
