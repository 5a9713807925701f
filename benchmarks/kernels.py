"""Kernel products against KeOps, and kernel ridge regression against scikit-learn."""

from functools import partial

import numpy as np

import invprob as ip
from benchmarks import tables
from benchmarks.harness import isolated, main, timed

BANDWIDTH, LAM = 2.0, 1e-6
THREADED_CRASH = 20_000  # rows at which OpenBLAS's threaded Cholesky factorisation fails on AVX-512


def product():
    """Gaussian product on 20,000 points; errors are relative to the largest entry of the result"""
    from pykeops.numpy import LazyTensor
    from scipy.spatial.distance import cdist

    def keops(X, Z, v, bandwidth):
        x, z = (points * X.dtype.type(0.5**0.5 / bandwidth) for points in (X, Z))
        K = (-LazyTensor(x[:, None]).sqdist(LazyTensor(z[None]))).exp()
        return (K * LazyTensor(v[None, :, None])).sum(axis=1, backend="CPU")[:, 0]

    rng = np.random.default_rng(0)
    for dtype in "float32", "float64":
        for d in 3, 10, 28, 100:
            X, Z = rng.normal(size=(2, 20_000, d)).astype(dtype)
            v, bandwidth = rng.normal(size=20_000).astype(dtype), d**0.5
            kernel = ip.kernels.Gaussian(bandwidth)
            keops(X[:500], Z[:500], v[:500], bandwidth)  # both sides compile before they are timed
            kernel.matvec(X[:500], Z[:500], v[:500])
            peer, theirs = timed(partial(keops, X, Z, v, bandwidth))
            square, ours = timed(partial(kernel.matvec, X, X, v))
            two_sets, _ = timed(partial(kernel.matvec, X, Z, v))
            exact = [np.exp(-cdist(X[:200], Y, "sqeuclidean") / (2 * d)) @ v for Y in (X, Z)]
            yield {
                "precision": dtype,
                "d": d,
                "KeOps (s)": peer,
                "K(X, X)v (s)": square,
                "ratio": peer / square,
                "K(X, Z)v (s)": two_sets,
                "ratio, two sets": peer / two_sets,
                "our error": float(abs(ours[:200] - exact[0]).max() / abs(exact[0]).max()),
                "its error": float(abs(theirs[:200] - exact[1]).max() / abs(exact[1]).max()),
            }


def fit_ours(kernel, X, y, X_test):
    kernel.matvec(X[:500], X[:500], y[:500])  # the compiled code is loaded before the timing
    kernel(X[:500])
    seconds, solution = timed(lambda: ip.tikhonov(ip.Sampling(ip.RKHS(kernel), X), y, LAM))
    assert solution.converged
    return seconds, solution.f(X_test), solution.iterations


def fit_peer(options, X, y, X_test):
    from sklearn.kernel_ridge import KernelRidge
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1 if len(X) >= THREADED_CRASH else None):
        seconds, model = timed(lambda: KernelRidge(alpha=len(X) * LAM, **options).fit(X, y))
    return seconds, model.predict(X_test)


def compare_ridge(name, n, kernel, options):
    X, y, X_test, _ = tables.split(*getattr(tables, name)(), n)
    (seconds, ours, steps), memory = isolated(fit_ours, kernel, X, y, X_test[:2000])
    (peer, theirs), peer_memory = isolated(fit_peer, options, X, y, X_test[:2000])
    return {
        "table": name,
        "n": n,
        "kernel": kernel,
        "invprob (s)": seconds,
        "KernelRidge (s)": peer,
        "ratio": peer / seconds,
        "CG steps": steps,
        "largest difference": float(abs(ours - theirs).max()),
        "our GB": memory,
        "its GB": peer_memory,
    }


GAUSSIAN = ip.kernels.Gaussian(BANDWIDTH), {"kernel": "rbf", "gamma": 0.5 / BANDWIDTH**2}


def ridge():
    """Exact kernel ridge regression, λ = 1e-6; differences are on 2,000 other rows"""
    yield compare_ridge("diamonds", 20_000, *GAUSSIAN)


def ridge_elsewhere():
    """The same at other sizes, on other tables, and with a spectrum that decays slowly"""
    for n in 200, 2000, 5000:
        yield compare_ridge("magic", n, *GAUSSIAN)
    yield compare_ridge("flights", 10_000, *GAUSSIAN)
    laplacian = ip.kernels.Laplacian(8.0), {"kernel": "laplacian", "gamma": 1 / 8}
    yield compare_ridge("diamonds", 10_000, *laplacian)


def ridge_whole_table():
    """Exact kernel ridge regression on all the diamonds, whose kernel matrix would take 23 GB"""
    X, y, _, _ = tables.split(*tables.diamonds(), 53_940)
    (seconds, fitted, steps), memory = isolated(fit_ours, GAUSSIAN[0], X, y, X)
    error = float(np.sqrt(np.mean((fitted - y) ** 2)))
    yield {"n": len(X), "s": seconds, "CG steps": steps, "GB": memory, "training RMSE": error}


if __name__ == "__main__":
    main(product, ridge, ridge_elsewhere, ridge_whole_table)
