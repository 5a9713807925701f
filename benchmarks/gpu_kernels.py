"""Kernel products and Nyström ridge regression on a card. `gpu` runs them."""

import importlib.util
import math
import warnings

import invprob as ip
from benchmarks.harness import timed


def _finished(job):
    """(seconds, result) of a job on the card, after a first run that compiles its kernels."""
    import torch

    def run():
        result = job()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return result

    run()
    return timed(run)


def _normal(shape, seed, device):
    import torch

    return torch.randn(shape, generator=torch.Generator(device).manual_seed(seed), device=device)


def _keops_product(X, Z, v, bandwidth):
    from pykeops.torch import LazyTensor

    x, z = (points / (math.sqrt(2) * bandwidth) for points in (X, Z))
    return (-LazyTensor(x[:, None]).sqdist(LazyTensor(z[None]))).exp() @ v


def _product_row(n, m, d, device):
    X, Z, v = _normal((n, d), 0, device), _normal((m, d), 1, device), _normal((m,), 2, device)
    kernel = ip.kernels.Gaussian(math.sqrt(d))
    exact = kernel(X[:256], Z, dtype=float) @ v.double()
    row = {"features": d}
    jobs = {"invprob": lambda: kernel.matvec(X, Z, v)}
    if importlib.util.find_spec("pykeops"):
        jobs["KeOps"] = lambda: _keops_product(X, Z, v, kernel.bandwidth)
    for name, job in jobs.items():
        seconds, values = _finished(job)
        row[f"{name}, 10¹² entries/s"] = n * m / seconds / 1e12
        row[f"{name}, error"] = float((values[:256] - exact).norm() / exact.norm())
    return row


def products(n=2**20, m=2**17, device="cuda"):
    """Gaussian product in float32, 2²⁰ × 2¹⁷ points, beside KeOps if it is installed"""
    for d in 3, 10, 28, 90:
        yield _product_row(n, m, d, device)


def nystrom(n=5_000_000, m=20_000, device="cuda"):
    """Nyström ridge, 5,000,000 × 28 on the card, 20,000 centres, λ = 1e-7, up to 10 steps"""
    X, noise = _normal((n + n // 50, 28), 0, device), _normal((n + n // 50,), 1, device)
    y = (X[:, :4].sum(dim=1) / 2).sin() + X[:, 4] * X[:, 5] / 2 + noise / 10
    H = ip.RKHS(ip.kernels.Gaussian(4.0))

    def fit(points, targets):
        A = ip.Nystrom(H, points, m)
        with warnings.catch_warnings(action="ignore", category=ip.ConvergenceWarning):
            solution = ip.tikhonov(A, targets, 1e-7, tol=1e-5, max_iter=10)
        return A.function(solution.f), solution.iterations

    for name in "float", "double":
        data = getattr(X[:n], name)(), getattr(y[:n], name)()
        seconds, (f, steps) = _finished(lambda data=data: fit(*data))
        error = float((f(X[n:]) - y[n:]).square().mean().sqrt())
        yield {"data": str(data[0].dtype), "seconds": seconds, "steps": steps, "test RMSE": error}
