"""Kernels, their operators and the estimators on a device, against the same calls on NumPy."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import invprob as ip
from invprob import kernels
from invprob.compute.device import to_host
from invprob.estimators import KernelClassifier, KernelRegressor
from invprob.rkhs.warped import Warped

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(400, 3)), rng.normal(size=(30, 3))
Y = np.sin(X).sum(axis=1) + rng.normal(size=400) / 10
H = ip.RKHS(kernels.Gaussian(1.5))
KERNELS = [
    kernels.Gaussian([1.0, 2.0, 3.0]),
    2 * kernels.Laplacian() + kernels.Linear(),
    kernels.Matern(2.5) * kernels.Polynomial(3),
    kernels.PeriodicSobolev(),
    Warped.ranked(kernels.Periodic(2.0).on([0, 2]) + 3 * kernels.Laplacian(), X, columns=[1, 2, 0]),
    kernels.Custom(lambda x, z: np.exp(np.dot(x, z.T) / 9)),
]


@pytest.fixture
def unstored(monkeypatch):
    """Small problems then take the paths of large ones."""
    for name in "sampling._DIRECT_POINTS", "sampling._CACHED_POINTS", "nystrom._STORED_ENTRIES":
        monkeypatch.setattr(f"invprob.rkhs.{name}", 0)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: type(kernel).__name__)
def test_kernels(put, agree, kernel):
    v = (X[:, :2] + 1j * X[:, 1:]).T
    agree(kernel(put(NEW), X), kernel(NEW, X))
    agree(kernel.diagonal(put(NEW)), kernel.diagonal(NEW))
    agree(kernel.matvec(NEW, X, put(v)), kernel.matvec(NEW, X, v))
    x, y = X.astype(np.float32), Y.astype(np.float32)
    agree(kernel.matvec(put(x), put(x), put(y)), kernel.matvec(x, x, y), 1e-5)


def test_a_function_answers_where_it_is_asked(put, agree):
    f, host = H.function(put(X), put(Y)), H.function(X, Y)
    agree((2 * f - host)(put(NEW)), host(NEW))
    agree(host(put(NEW)), host(NEW))
    agree(f.coefficients, Y)
    np.testing.assert_allclose(f(NEW), host(NEW))
    np.testing.assert_allclose(H.norm(f), H.norm(host))


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("lam", [1e-4, "auto"])
def test_ridge(put, agree, request, is_large, lam):
    if is_large:
        request.getfixturevalue("unstored")
    options = {"bias": True, "weights": np.arange(400) % 3, "tol": 1e-14}
    found = ip.tikhonov(ip.Sampling(H, put(X)), put(Y), lam, **options)
    expected = ip.tikhonov(ip.Sampling(H, X), Y, found.lam, **options)
    agree(found.f(put(NEW)), expected.f(NEW), 1e-5)


@pytest.mark.parametrize("selection", ["uniform", "leverage", "pivoted"])
def test_nystrom(put, agree, unstored, selection):
    g, options = np.stack([Y, X[:, 0]]), {"bias": True, "weights": np.arange(400) % 3}
    A, B = (ip.Nystrom(H, x, 50, selection=selection) for x in (put(X), X))
    found = ip.tikhonov(A, put(g), 1e-5, tol=1e-12, **options)
    expected = ip.tikhonov(B, g, 1e-5, tol=1e-12, **options)
    assert found.converged and found.iterations <= expected.iterations + 1
    agree(A.function(found.f)(put(NEW)), B.function(expected.f)(NEW), 1e-4)


@pytest.mark.parametrize("centers", [None, 100])
def test_points_and_data_may_be_apart(put, unstored, centers):
    def objective(x, y):
        A = ip.Nystrom(H, x, centers) if centers else ip.Sampling(H, x)
        return ip.tikhonov(A, y, 1e-3).objective

    assert [objective(put(X), Y), objective(X, put(Y))] == pytest.approx([objective(X, Y)] * 2)


@pytest.mark.parametrize("centers", [None, 100])
def test_vectors_stay_on_the_device(put, stays, unstored, monkeypatch, centers):
    monkeypatch.setattr("invprob.rkhs.sketch._FEWEST_BUCKETS", 0)
    monkeypatch.setattr("invprob.rkhs.sketch._BUCKETS_PER_CENTRE", (1, 1))
    narrow = ip.RKHS(kernels.Laplacian())
    A = ip.Nystrom(narrow, put(X), centers) if centers else ip.Sampling(narrow, put(X))

    def solve(steps):
        with pytest.warns(match="max_iter"):
            return ip.tikhonov(A, put(Y), 1e-6, weights=put(1 + Y**2), bias=True, max_iter=steps)

    stays(solve, many=8)


@pytest.mark.parametrize(("bandwidth", "is_single"), [(0.5, True), (4.0, False)])
def test_float32_gives_no_worse_model_at_small_lam(put, unstored, bandwidth, is_single):
    x, y = X.astype(np.float32), Y.astype(np.float32)
    space, lam = ip.RKHS(kernels.Gaussian(bandwidth)), 1e-9
    A = ip.Nystrom(space, put(x), np.repeat(x[:60], 1 if is_single else 2, axis=0))
    found = ip.tikhonov(A, put(y), lam)
    best = ip.tikhonov(ip.Nystrom(space, x.astype(float), x[:60]), y.astype(float), lam)
    f = A.function(found.f).to_device_of(None)
    assert A.span.tolerates_single == is_single
    assert found.converged
    objective = (np.mean((f(x.astype(float)) - y) ** 2) + lam * space.norm(f) ** 2) / 2
    assert objective == pytest.approx(best.objective, rel=1e-3)


@pytest.mark.parametrize("centers", [None, 60])
@pytest.mark.parametrize(
    ("kind", "loss", "y"),
    [
        (KernelRegressor, "square", X[:, :2] * Y[:, None]),
        (KernelRegressor, "huber", Y),
        (KernelClassifier, "hinge", 1 * (Y > 0)),
        (KernelClassifier, "logistic", np.digitize(Y, [-1, 1])),
    ],
    ids=["square", "huber", "hinge", "softmax"],
)
def test_estimators(put, kind, loss, y, centers):
    options = {"bandwidth": 1.5, "lam": 1e-3, "loss": loss, "centers": centers, "tol": 1e-7}
    found = kind(**options).fit(put(X[:150]), put(y[:150]))
    expected = kind(**options).fit(X[:150], y[:150])
    assert found.objective_ == pytest.approx(expected.objective_, rel=1e-5)
    np.testing.assert_allclose(found.predict(put(NEW)), expected.predict(NEW), atol=1e-2)


def test_a_model_is_used_without_its_device(put, tmp_path):
    model = KernelRegressor(centers=50).fit(put(X), put(Y))
    f = ip.tikhonov(ip.Sampling(H, put(X)), put(Y), 1e-3).f
    ip.save(model, tmp_path / "model"), ip.save(f, tmp_path / "f")
    expected = model.predict(NEW, return_std=True), to_host(f(put(NEW)))
    (tmp_path / "pickle").write_bytes(pickle.dumps((model, f, NEW, *expected)))
    script = """if True:
        import pathlib, pickle, sys, numpy as np, invprob as ip
        model, f, X, predictions, values = pickle.loads(pathlib.Path("pickle").read_bytes())
        for model, f in (model, f), (ip.load("model"), ip.load("f")):
            np.testing.assert_allclose(model.predict(X, return_std=True), predictions)
            np.testing.assert_allclose(f(X), values)
        assert not {"torch", "cupy"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_device_is_named(traffic):
    pytest.importorskip("torch")
    found = KernelRegressor(device="cpu").fit(X, Y)
    assert X.size in traffic.up
    np.testing.assert_allclose(found.predict(NEW), KernelRegressor().fit(X, Y).predict(NEW))
    with pytest.raises(ValueError, match="device is 'cuda:99'"):
        KernelRegressor(device="cuda:99").fit(X, Y)
    with pytest.raises(ValueError, match="precomputed"):
        KernelRegressor("precomputed", device="cpu").fit(H.kernel(X), Y)


def test_nystrom_on_a_device_asks_for_no_memory_on_the_host(put, monkeypatch):
    monkeypatch.setattr("invprob.compute.memory._ALWAYS_FITS", 1e5)
    monkeypatch.setattr("invprob.compute.memory.spare_memory", lambda: 1e5)
    points = np.random.default_rng(0).normal(size=(300, 2))
    model = KernelRegressor(bandwidth=1.0, lam=1e-4, centers=50)
    with pytest.raises(MemoryError, match="50 centres"):
        model.fit(points, points[:, 0])
    points, targets = put(points), put(points[:, 0])
    assert model.fit(points, targets).score(points, targets, put(np.ones(300))) > 0.9
