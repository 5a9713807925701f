"""Ill-conditioned least squares with bounds and many unknowns, against SciPy."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.sparse.linalg import aslinearoperator

import invprob as ip


def spikes(n=640, noise=1e-3):
    rng, t = np.random.default_rng(1), np.arange(n)
    K = np.exp(-((t[:, None] - t) ** 2) / 128)
    return K, K @ (rng.random(n) < 0.02) + noise * rng.normal(size=n)


def stacked(K, g, lam):
    return np.vstack([K, lam**0.5 * np.eye(K.shape[1])]), np.pad(g, (0, K.shape[1]))


@pytest.mark.parametrize("lam", [0, 1e-8])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, aslinearoperator])
def test_blurred_spikes_are_those_of_nnls(form, lam):
    K, g = spikes()
    solution = ip.minimize(form(K), g, lam, bounds=(0, None))
    assert solution.converged and solution.method == "active set"
    np.testing.assert_allclose(solution.f, optimize.nnls(*stacked(K, g, lam))[0], atol=1e-7)


@pytest.mark.parametrize("noise", [0, 1e-5, 1e-2])
@pytest.mark.parametrize("kind", ["shuffled", "wide", "decays", "single"])
def test_the_objective_is_that_of_nnls(kind, noise):
    K, g = spikes(noise=noise)
    if kind == "shuffled":
        K = K[:, np.random.default_rng(0).permutation(len(K))]
    elif kind == "wide":
        K, g = K[::8], g[::8]
    elif kind == "decays":
        K = np.exp(-np.arange(len(g))[:, None] / np.geomspace(0.01, 1e4, 700))
        g = K[:, 300] + K[:, 500] + noise * np.random.default_rng(0).normal(size=len(g))
    else:
        K, g = K.astype(np.float32), g.astype(np.float32)
    solution = ip.minimize(K, g, 0, bounds=(0, None))
    least = optimize.nnls(K.astype(float), g.astype(float), maxiter=10**5)[1] ** 2 / 2
    rounding = (10 * np.finfo(g.dtype).eps + 1e-11) ** 2 * (g @ g)
    assert solution.converged and solution.objective <= least * (1 + 1e-4) + rounding


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_large_offset_is_taken_by_the_bias(noise):
    K, g = spikes(noise=noise)
    solution = ip.minimize(K, g + 1e8, 0, bounds=(0, None), bias=True)
    exact = optimize.nnls(K - K.mean(axis=0), g - g.mean(), maxiter=10**5)[0]
    assert solution.converged
    np.testing.assert_allclose(solution.f, exact, atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_any_bounds_with_weights_a_bias_and_a_prior(seed):
    rng, n = np.random.default_rng(seed), 210
    K, g = spikes(n, 1e-2)
    lowest, highest = rng.choice([-np.inf, -0.1, 0.05], n), rng.choice([0.06, 0.3, np.inf], n)
    weights, prior, lam = rng.random(n) * (rng.random(n) < 0.9), rng.random(n), 1e-3
    L = np.diff(np.eye(n), axis=0) if seed % 2 else np.eye(n)
    penalty = ip.penalties.Quadratic(L if seed % 2 else None, prior)
    options = {"bounds": (lowest, highest), "weights": weights, "bias": True, "penalty": penalty}
    solution = ip.minimize(K, g, lam, method="active set", **options)
    root, L = np.sqrt(weights), lam**0.5 * L
    matrix = np.block([[root[:, None] * K, root[:, None]], [L, np.zeros((len(L), 1))]])
    limits = np.append(lowest, -np.inf), np.append(highest, np.inf)
    exact = optimize.lsq_linear(matrix, np.append(root * g, L @ prior), limits, "bvls", 1e-15)
    assert solution.converged
    np.testing.assert_allclose(np.append(solution.f, solution.bias), exact.x, atol=1e-7)


@pytest.mark.parametrize(("method", "steps"), [("projected newton", 15), ("primal-dual", 300)])
def test_a_weak_gradient_far_from_the_minimum_is_not_convergence(method, steps):
    K, g = spikes(noise=1e-5)
    with pytest.warns(ip.ConvergenceWarning):
        solution = ip.minimize(
            aslinearoperator(K), g, 0, bounds=(0, None), method=method, max_iter=steps
        )
    assert not solution.converged and solution.objective > optimize.nnls(K, g)[1] ** 2


@pytest.mark.parametrize("name", ["baart", "shaw", "gravity", "inverse_laplace"])
def test_bounds_that_the_truth_keeps_do_not_spoil_the_automatic_lam(name):
    equation, losses = getattr(ip.problems, name)(60), []
    for seed in range(4):
        g = equation.noisy(0.01, seed)
        grid = (optimize.nnls(*stacked(equation.A, g, lam))[0] for lam in np.logspace(-8, 0, 25))
        best = min(np.linalg.norm(f - equation.f) for f in grid)
        chosen = ip.minimize(equation.A, g, bounds=(0, None)).f
        losses.append(np.linalg.norm(chosen - equation.f) / best)
    assert max(losses) < 2.2
