"""Measuring δ1, δ2, ε1 and ε2 matrix-free, against ARPACK and CG on the same operators."""

import math
import time

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg, eigsh

import invprob as ip
from benchmarks.harness import isolated, main, timed

LAM = 1e-3


def gaussian(width, tilt=0.0):
    y, x = np.mgrid[-8:9, -8:9]
    psf = np.exp(-((x + tilt * y) ** 2 + y**2) / (2 * width**2))
    return psf / psf.sum()


def blurs(size, boundary):
    rng = np.random.default_rng(0)
    A, A_delta = (ip.Convolution(gaussian(w, 0.3), (size, size), boundary) for w in (2.0, 2.1))
    g = A @ rng.random((size, size))
    return A_delta, g + 0.01 * rng.normal(size=g.shape), A, g


def samples(n, kernel):
    rng, H = np.random.default_rng(0), ip.RKHS(kernel)
    x, nodes = rng.normal(size=(n, 3)), rng.normal(size=(2 * n, 3))
    y = np.sin(x.sum(axis=1)) + 0.3 * rng.normal(size=n)
    return ip.Sampling(H, x), y, ip.Sampling(H, nodes), np.sin(nodes.sum(axis=1))


def measure(build, *arguments):
    """The seconds that each level takes, in the order in which a bound needs them."""
    A_delta, g_delta, A, g = build(*arguments)
    A @ (A.H @ g)  # compiled code is loaded before the timing
    approx, row = ip.Approximation(A_delta, g_delta, exact=(A, g)), {}
    for name, job in [
        ("δ1", lambda: (approx.delta1,)),
        ("δ2", lambda: (approx.delta2,)),
        ("ε1, ε2", lambda: approx.epsilons(LAM)),
    ]:
        start = time.perf_counter()
        row[name] = ", ".join(f"{level:.4g}" for level in job())
        row[f"{name} (s)"] = time.perf_counter() - start
    return row


def rows(cases):
    for name, *arguments in cases:
        row, peak = isolated(measure, *arguments)
        yield {"problem": name, **row, "peak (GB)": peak}


def blur():
    """Levels of a Gaussian blur that is 5% too wide, with 1% noise, at λ = 1e-3"""
    cases = [(64, "valid"), (512, "periodic"), (512, "valid")]
    return rows((f"{size}², {boundary}", blurs, size, boundary) for size, boundary in cases)


def learning():
    """Levels of n points against 2n nodes in 3 dimensions, at λ = 1e-3"""
    kernels = {"Gaussian": ip.kernels.Gaussian(), "Matérn 3/2": ip.kernels.Matern(1.5)}
    cases = [(500, "Gaussian"), (3000, "Matérn 3/2"), (10_000, "Gaussian")]
    return rows((f"n = {n}, {name}", samples, n, kernels[name]) for n, name in cases)


def arpack():
    """δ1 and ε1 of a valid 128² blur; SciPy's values (tol 1e-2) are from below, and no bounds"""
    A_delta, g_delta, A, g = blurs(128, "valid")
    first, second = A_delta.to_scipy(), A.to_scipy()
    E, T = first.H @ first - second.H @ second, second.H @ second
    shifted = LinearOperator(T.shape, lambda f: T @ f + LAM * f, dtype=float)
    inverse = LinearOperator(T.shape, lambda z: cg(shifted, z, rtol=1e-4)[0], dtype=float)
    start = np.random.default_rng(0).normal(size=T.shape[0])
    options = {"k": 1, "tol": 1e-2, "v0": start, "return_eigenvectors": False}
    approx = ip.Approximation(A_delta, g_delta, exact=(A, g))
    for level, ours, theirs in [
        ("δ1", lambda: approx.delta1, lambda: eigsh(E, **options)),
        (
            "ε1",
            lambda: approx.epsilons(LAM)[0],
            lambda: eigsh(E, M=shifted, Minv=inverse, **options),
        ),
    ]:
        (seconds, bound), (peer, [value]) = timed(ours, repeats=1), timed(theirs, repeats=1)
        yield {
            "level": level,
            "bound": f"{bound:.5g}",
            "ours (s)": seconds,
            "eigsh": f"{abs(value):.5g}",
            "eigsh (s)": peer,
        }


def leverage():
    """Leverage of a uniform grid under the periodic Sobolev kernel, against its closed form"""
    H, a = ip.RKHS(ip.kernels.PeriodicSobolev()), math.sqrt(1 + 1 / LAM)
    exact = 1 / (2 * a * LAM * math.tanh(a / 2))
    for n in 1000, 20_000:
        S = ip.Sampling(H, np.arange(n) / n)
        seconds, found = timed(lambda S=S: ip.leverage(S, LAM), repeats=1)
        yield {
            "n": n,
            "method": "factored" if found.is_exact else "probes",
            "seconds": seconds,
            "error of N": abs(found.effective_dimension / exact - 1),
            "error of d∞": abs(found.maximum / exact - 1),
        }


if __name__ == "__main__":
    main(blur, learning, arpack, leverage)
