"""Work that cannot fit is refused before it starts, and so is input that kernels do not take."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import invprob as ip
from invprob.compute import memory
from invprob.estimators import KernelClassifier, KernelRegressor

H = ip.RKHS(ip.kernels.Gaussian())
X = np.random.default_rng(0).normal(size=(5000, 2))
y = np.sin(X[:, 0])


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(memory, "spare_memory", lambda: 50e6)


def fitted():
    return KernelRegressor(bandwidth=1.0, lam=1e-2).fit(X, y)


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: H.kernel(X), r"5,000 × 5,000 kernel matrix needs about 0\.2 GB.*matvec"),
        (lambda: ip.Nystrom(H, X, 4000), "fewer centres"),
        (lambda: ip.Nystrom(H, X, X), "fewer centres"),
        (lambda: KernelRegressor(bandwidth=1.0, lam=1.0, centers=4000).fit(X, y), "`centers`"),
        (lambda: KernelRegressor().fit(X, np.ones((5000, 300))), "300 outputs.*fewer outputs"),
        (lambda: KernelClassifier().fit(X, np.arange(5000) // 10), "500 classes"),
        (lambda: H.kernel.matvec(X, X[:2], np.ones((2000, 2))), "fewer points"),
        (lambda: fitted().loo_residuals(X, y), "number of centers"),
        (lambda: fitted().predict(X[:1], return_std=True), "lower the model's `memory`"),
        (lambda: ip.tikhonov(ip.Sampling(H, X), y, "loo"), "a number for lam"),
        (lambda: ip.leverage(ip.Sampling(H, X), 1e-2, probes=2000), "fewer probes"),
    ],
)
def test_the_size_and_the_alternative_are_named(call, message):
    with pytest.raises(MemoryError, match=message):
        call()


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize(("n", "targets"), [(4000, 1), (5000, 50)])
def test_a_solve_iterates_if_the_matrix_does_not_fit(n, targets):
    sol = ip.tikhonov(ip.Sampling(H, X[:n]), np.tile(y[:n], (targets, 1)), 1e-2, tol=1e-2)
    assert sol.converged and "cg" in sol.method


@pytest.mark.parametrize(
    "use", [H.kernel, lambda X: ip.Sampling(H, X), lambda X: ip.Nystrom(H, X, 5)]
)
def test_sparse_points_are_named(use):
    with pytest.raises(TypeError, match="toarray"):
        use(csr_array(X))


@pytest.mark.parametrize("loss", ["square", "huber", "logistic"])
def test_a_nystrom_fit_is_near_the_minimiser_when_the_signal_is_weak(loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30_000, 4))
    g = 0.1 * np.sin(2 * x[:, 0]) + rng.normal(size=len(x))
    options = {"bandwidth": 1.0, "lam": 1e-3, "centers": 300, "loss": loss}
    if loss == "logistic":
        model, g, values = KernelClassifier(**options), g > 1.5, "decision_function"
    else:
        model, values = KernelRegressor(**options), "predict"
    default, best = (getattr(model.set_params(tol=t).fit(x, g), values)(x) for t in (None, 1e-9))
    assert np.sqrt(np.mean((default - best) ** 2)) < 0.02 * best.std()
