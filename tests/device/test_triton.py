"""The device's sums against their NumPy twins, with Triton's kernels and without.

Without a card the kernels run in Triton's interpreter, and are compiled for cards but not run.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import invprob as ip
from invprob.compute import projection, radial
from invprob.compute.device import as_array, to_device, to_host
from invprob.compute.device_array import DeviceArray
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


@pytest.fixture(params=["plain", "triton"])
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
    found = projection.spread_left(move(values[None]), pencils, (7, 8), 2)[0]
    expected = projection.plain_spread_left(values, pencils, (7, 8), 2)
    np.testing.assert_allclose(to_host(found), expected, atol=1e-12)


def test_kernels_compile_and_fit_on_cards(tmp_path):
    """The interpreter accepts code that the compiler does not. `make test-triton` tries more."""
    pytest.importorskip("triton")
    settings = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    command = [sys.executable, "-W", "error", script, "--quick"]
    subprocess.run(command, env=os.environ | settings, check=True)


@pytest.fixture
def card(monkeypatch):
    """Whether Triton would be used on a card that is in order, until a test changes something."""
    from invprob.compute import tensors

    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    return lambda: tensors._runs_triton_on.__wrapped__("cuda" if HAS_CARD else "cpu")


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5)),
        lambda patch: patch.setattr(torch.version, "hip", "6.4"),
        lambda patch: patch.setitem(sys.modules, "triton", None),
        lambda patch: patch.setattr("triton.__version__", "3.5.1+git"),
    ],
    ids=["T4", "ROCm", "Windows", "old Triton"],
)
def test_not_every_cuda_device_runs_triton(card, change, monkeypatch):
    assert card()
    change(monkeypatch)
    assert not card()


def test_a_launch_that_fails_gives_way_to_pytorch(card, monkeypatch):
    def launch(*_):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr("invprob.compute.tensors.launch", launch)
    with pytest.warns(RuntimeWarning, match="slower PyTorch.*C compiler"):
        assert not card()


def test_a_flipped_array_of_another_library_reaches_pytorch():
    """NumPy stands for CuPy: both hand their strides to DLPack as they are."""
    rng = np.random.default_rng(8)
    tables = rng.random((5, 9))[::-1, ::-1], rng.integers(-3, 3, (3, 5)), rng.random((3, 5))
    found = projection.shifted_sums(*map(DeviceArray, tables), 8)
    np.testing.assert_allclose(found.native, projection.plain_shifted_sums(*tables, 8))


@pytest.mark.skipif(not HAS_CARD, reason="It needs a card.")
def test_this_card_runs_triton():
    """If not, the library would quietly take the plain path, and the benchmarks would time that."""
    from invprob.compute.tensors import runs_triton

    assert runs_triton(torch.zeros(1, device="cuda"))
