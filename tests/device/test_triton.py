"""The device's sums against their NumPy twins, with Triton's kernels and without.

Without a card the kernels run in Triton's interpreter, and are compiled for an H100 but not run.
"""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import invprob as ip
from invprob.compute import projection, radial
from invprob.compute.device import as_array, to_device, to_host
from invprob.compute.radial_profile import Profile

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
HAS_CARD = torch.cuda.is_available()
# Triton reads this as it is imported.
os.environ.setdefault("TRITON_INTERPRET", "0" if HAS_CARD else "1")

PROFILES = {
    "gaussian": Profile(),
    "laplacian": Profile(manhattan=True),
    "matern12": Profile(root=True),
    "matern32": Profile(root=True, linear=1.0),
    "matern52": Profile(root=True, linear=1.0, quadratic=1 / 3),
}
ERRORS = {np.float32: 1e-5, np.float64: 1e-12}
every_profile = pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
every_dtype = pytest.mark.parametrize("dtype", ERRORS)


@pytest.fixture(params=["plain", pytest.param("triton", marks=pytest.mark.slow)])
def move(request, monkeypatch):
    """Puts an array where the path under test takes it."""
    torch.set_num_threads(1)
    if request.param == "triton":
        pytest.importorskip("triton")
        monkeypatch.setattr("invprob.compute.tensors.runs_triton", lambda x: True)
        if os.environ.get("INVPROB_DEVICE") == "cupy":
            cupy = pytest.importorskip("cupy")
            return lambda x: as_array(cupy.asarray(x))
    return lambda x: to_device(x, "cuda" if HAS_CARD and request.param == "triton" else "cpu")


def check_product(move, profile, scale, X, Z, v):
    K = radial.plain_matrix(profile, scale, X, Z, np.dtype(float))
    found = to_host(radial.product(profile, scale, move(X), move(Z), move(v)))
    assert found.dtype == v.dtype
    assert abs(found - v @ K.T).max() <= ERRORS[v.dtype.type] * (abs(v) @ K.T).max()


@every_profile
@every_dtype
@pytest.mark.parametrize(("d", "batch"), [(1, 1), (10, 2), (28, 17)])
def test_products(move, profile, dtype, d, batch):
    rng = np.random.default_rng(0)
    X, Z, scale = rng.normal(size=(70, d)), rng.normal(size=(67, d)), rng.uniform(1, 3, d) / d
    check_product(move, profile, scale, X, Z, rng.normal(size=(batch, 67)).astype(dtype))


@every_dtype
@pytest.mark.parametrize(("n", "m", "d"), [(1, 1, 2), (3, 1300, 3), (140, 5, 90), (5, 5, 130)])
def test_products_of_any_size(move, dtype, n, m, d):
    rng = np.random.default_rng(1)
    X, Z, v = rng.normal(size=(n, d)), rng.normal(size=(m, d)), rng.normal(size=(2, m))
    check_product(move, Profile(), np.full(d, d**-0.5), X, Z, v.astype(dtype))


def test_slabs_add_up(move, monkeypatch):
    monkeypatch.setattr("invprob.compute.radial_device._SLAB_POINTS", 20)
    X, Z = np.random.default_rng(2).normal(size=(2, 45, 3))
    check_product(move, Profile(), np.ones(3), X, Z, Z.T.astype(np.float32))


@every_profile
@every_dtype
def test_every_entry_is_accurate_among_outliers(move, profile, dtype):
    """Close pairs at every distance from the centre, far beyond the range of float16."""
    rng = np.random.default_rng(3)
    radii = np.append(np.zeros(16), [1, 2, 3, 3.5, 5, 15, 30, 60, 100, 200, 300, 1e5, 1e9, 1e20])
    Z = 1e6 + radii[:, None] * [0.6, 0.0, 0.8] + rng.normal(size=(30, 3)) / 5
    X = np.vstack([Z, Z + rng.normal(size=Z.shape) / 3])
    check_product(move, profile, np.ones(3), X, Z, np.eye(30, dtype=dtype))


@every_profile
def test_group_sums(move, profile):
    rng = np.random.default_rng(7)
    X, Z, factors = rng.normal(size=(3 * 35, 4)), rng.normal(size=(9, 4)), rng.normal(size=(3, 35))
    X[40] = 1e4
    found = radial.group_sums(profile, np.ones(4), move(X), move(Z), move(factors))
    expected = radial.group_sums(profile, np.ones(4), X, Z, factors)
    np.testing.assert_allclose(to_host(found), expected, atol=1e-12)


@every_profile
def test_matrices(move, profile):
    rng = np.random.default_rng(4)
    X, Z, scale = 1e9 + rng.normal(size=(70, 5)), 1e9 + rng.normal(size=(33, 5)), rng.random(5)
    found = radial.matrix(profile, scale, move(X), move(Z), np.dtype(float))
    expected = radial.plain_matrix(profile, scale, X, Z, np.dtype(float))
    np.testing.assert_allclose(to_host(found), expected, rtol=1e-13)


@every_dtype
@pytest.mark.parametrize("fan", [None, (30, 50)])
def test_radon(move, dtype, fan):
    rng = np.random.default_rng(5)
    A = ip.Radon((9, 14), [0, 20, 45, 90, 133, 250], 33, axis=14.3, detector_size=0.9, fan=fan)
    f, g = rng.random((2, 9, 14)).astype(dtype), rng.random((2, 6, 33)).astype(dtype)
    for apply, x in (A.apply, f), (A.apply_transpose, g):
        found, expected = to_host(apply(move(x))), apply(x)
        assert found.dtype == dtype
        assert abs(found - expected).max() <= ERRORS[dtype] * expected.max()


def test_sums_longer_than_a_block(move):
    rng = np.random.default_rng(6)
    tables = rng.random((5, 140)), rng.integers(-200, 200, (3, 5), np.int32), rng.random((3, 5))
    found = projection.shifted_sums(*map(move, tables), 150)
    np.testing.assert_allclose(to_host(found), projection.plain_shifted_sums(*tables, 150))

    values, points = rng.random(150), (np.array([-9.0, 6.1]), np.array([2.0, 5.0]))
    pencils = projection.Pencils(*points, np.array([0, 80, 150]), rng.uniform(-2, 2, 150))
    found = projection.spread_left(move(values), pencils, (7, 8), 2)
    expected = projection.plain_spread_left(values, pencils, (7, 8), 2)
    np.testing.assert_allclose(to_host(found), expected, atol=1e-12)


@pytest.mark.slow
def test_kernels_compile_for_an_h100(tmp_path):
    """The interpreter accepts code that the compiler does not."""
    pytest.importorskip("triton")
    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-W", "error", __file__], env=os.environ | settings, check=True)


def compile_instead_of_running():
    import triton
    from triton.backends.compiler import GPUTarget

    from invprob.compute import tensors

    def build(kernel, *arguments, warmup, **options):
        compiled = run(kernel, *arguments, warmup=True, **options)
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= 227 * 1024

    card = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(card)
    run, triton.JITFunction.run = triton.JITFunction.run, build
    tensors.runs_triton = lambda x: True


if __name__ == "__main__":
    compile_instead_of_running()
    for name, d, batch, precision in [
        ("gaussian", 90, 1, np.float32),
        ("gaussian", 3, 5, np.float64),
        ("matern52", 200, 5, np.float32),
        ("laplacian", 1, 1, np.float64),
    ]:
        points = to_device(np.outer([0, 0, 0, 30 / d**0.5, 1e3], np.ones(d)), "cpu")
        vectors = to_device(np.ones((batch, 5), precision), "cpu")
        radial.product(PROFILES[name], np.ones(d), points, points, vectors)
    radial.matrix(PROFILES["matern32"], np.ones(1), points, points, np.dtype(float))
    for beam in None, (30, 50):
        scan = ip.Radon((1, 8), [0, 90], fan=beam)
        scan.apply_transpose(scan.apply(to_device(np.ones((1, 8), np.float32), "cpu")))
