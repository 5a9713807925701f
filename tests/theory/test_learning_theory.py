import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.linalg import norm
from scipy.optimize import minimize

import invprob as ip
from tests.oracles import matrix_of, weights_of
from tests.theory.dense import Dense, features

SOBOLEV = ip.RKHS(ip.kernels.PeriodicSobolev())
CENTRE = SOBOLEV.function([0.0], [1.0])


def grid(m):
    return ip.Sampling(SOBOLEV, (np.arange(m) + 0.5) / m)


@pytest.mark.parametrize("m", [800, pytest.param(5000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("lam", [0.1, 0.01, 0.001])
def test_the_closed_forms_of_the_periodic_sobolev_kernel(lam, m):
    a, S = math.sqrt(1 + 1 / lam), grid(m)
    dimension = 1 / (2 * a * lam * math.tanh(a / 2))
    error = math.sqrt(1 / (4 * a**3 * math.tanh(a / 2)) + 1 / (8 * a**2 * math.sinh(a / 2) ** 2))
    assert ip.ExactProblem(S, S @ CENTRE).approximation_error(lam) == pytest.approx(error, rel=1e-3)
    assert ip.leverage_at(S, lam, grid(3)) == pytest.approx(dimension, rel=1e-3)
    found = ip.leverage(S, lam)
    tolerance = 1e-3 if found.is_exact else 0.05
    assert (found.effective_dimension, found.maximum) == pytest.approx([dimension] * 2, tolerance)


def learning_curve_slope():
    rng, sizes, errors = np.random.default_rng(0), [64, 128, 256, 512, 1024], []
    for n in sizes:
        x, squares = rng.random((12, n)), []
        for points in x:
            y = CENTRE(points) + 0.5 * rng.choice([-1, 1], (20, n))
            f = ip.tikhonov(ip.Sampling(SOBOLEV, points), y, 0.5 / math.sqrt(3 * n)).f
            squares.append((grid(200) @ (f - CENTRE)) ** 2)
        errors.append(np.sqrt(np.mean(squares)))
    return np.polyfit(np.log(sizes), np.log(errors), 1)[0]


def test_the_learning_curve_falls_as_n_to_the_minus_three_eighths():
    assert learning_curve_slope() == pytest.approx(-0.375, abs=0.04)


def test_kernel_ridge_and_risk_minimisation_and_the_primal_solve_agree():
    rng = np.random.default_rng(0)
    x, y, lam = rng.random(30), rng.normal(size=30), 0.05
    H = ip.RKHS(ip.kernels.Matern(1.5, 0.3))
    K, [Phi] = H.kernel(x), features(H.kernel, x)
    ridge = K @ np.linalg.solve(K + 30 * lam * np.eye(30), y)
    risk = minimize(
        lambda w: np.mean((Phi @ w - y) ** 2) + lam * w @ w,
        np.zeros(Phi.shape[1]),
        jac=lambda w: 2 * Phi.T @ (Phi @ w - y) / 30 + 2 * lam * w,
        hess=lambda w: 2 * Phi.T @ Phi / 30 + 2 * lam * np.eye(len(w)),
        method="trust-exact",
        tol=1e-14,
    )
    assert Phi @ risk.x == pytest.approx(ridge, abs=1e-12)
    for method in "auto", "cg":
        sol = ip.tikhonov(ip.Sampling(H, x), y, lam, method=method, tol=1e-26)
        assert sol.f(x) == pytest.approx(ridge, abs=1e-12)


CONSTANT = ip.RKHS(ip.kernels.Linear())


def test_the_covariance_is_a_mean_over_the_sample():
    f = ip.tikhonov(ip.Sampling(CONSTANT, np.ones(10)), np.ones(10), 1.0).f
    assert f([1.0]) == pytest.approx(0.5)


def test_a_singular_kernel_matrix_has_many_coefficients_for_one_function():
    f = ip.tikhonov(ip.Sampling(CONSTANT, np.ones(2)), [1.0, 0.0], 0.5).f
    assert f.coefficients == pytest.approx([2 / 3, -1 / 3])
    assert CONSTANT.norm(f - CONSTANT.function(np.ones(2), [1 / 6, 1 / 6])) < 1e-7


def test_the_levels_do_not_vanish_at_low_confidence():
    """With one point, δ1 = 3/4 and δ2 = 1 surely, above ln(1/η)/√n = 0.69 at η = ½."""
    sample = ip.RandomSample(1, kappa=1, target_bound=1, confidence=0.5)
    four = ip.Approximation(np.eye(4)[:1], [0.0], exact=(np.eye(4) / 2, np.zeros(4)))
    signs = ip.Approximation([[1.0]], [1.0], exact=([[1.0]], [0.0]))
    assert math.log(2) < four.delta1 == pytest.approx(0.75) and four.delta1 < sample.delta1()
    assert math.log(2) < signs.delta2 < sample.delta2()
    assert math.log(2) / math.sqrt(1.01) < signs.epsilons(0.01)[1] < sample.epsilon2(1 / 1.01)


def test_epsilon1_grows_with_the_logarithm_of_the_dimension():
    m, n = 10**4, 10**6
    counts = np.random.default_rng(0).multinomial(n, np.full(m, 1 / m))
    exact = ip.Identity(m) / math.sqrt(m), np.zeros(m)
    approx = ip.Approximation(ip.Diagonal(np.sqrt(counts / n)), np.zeros(m), exact=exact)
    bound = ip.RandomSample(n, 1, 1).epsilon1(m)
    assert math.sqrt(m / n) * math.log(20) < approx.epsilons(1e-8).epsilon1 < bound


def test_the_learning_bound_scales_with_the_targets():
    """k ≡ 1 and Y = ±1000: the error is |mean y|/2, and no bound free of η holds."""
    errors = abs(2 * np.random.default_rng(0).binomial(100, 0.5, 20_000) - 100) * 10 / 2
    assert np.mean(errors > 1 / 10 + 1000 / 10) > 0.03
    population = ip.ExactProblem([[1.0]], [0.0])
    bound = ip.RandomSample(100, 1, 1000, confidence=0.999).learning_bound(1.0, population)
    assert np.mean(errors > bound.total) <= 0.001


def test_the_refined_learning_bound_needs_epsilon1_below_one():
    """Fitting pure noise with 50 features and 50 points has an error far above √(d∞/n)·ln 20."""
    rng = np.random.default_rng(0)
    X, y = rng.choice([-1, 1], (100, 50, 50)) / math.sqrt(50), rng.choice([-1, 1], (100, 50, 1))
    w = np.linalg.solve(X.mT @ X / 50 + 1e-8 * np.eye(50), X.mT @ y / 50)
    assert np.mean(norm(w, axis=(1, 2)) / math.sqrt(50) > 3.0) > 0.9
    bound = ip.RandomSample(50, 1, 1).learning_bound(1e-8, max_leverage=50)
    assert bound.total == np.inf and "ε1 < 1" in bound.reason


def test_a_sample_can_miss_the_point_of_largest_leverage():
    population = np.diag(np.sqrt([1 - 1e-4, 1e-4]))
    sample = ip.Sampling(CONSTANT, np.tile([1.0, 0.0], (100, 1)))
    assert ip.leverage_at(population, 1e-3, np.eye(2)).max() == pytest.approx(909, abs=1)
    assert ip.leverage(sample, 1e-3).maximum == pytest.approx(1, abs=0.01)
    assert ip.leverage_at(sample, 1e-3, ip.Sampling(CONSTANT, np.eye(2))).max() >= 909


def coverage(kernel, n, lam, confidence, draws):
    """bound/actual for each draw and each probabilistic bound, on a population of 12 points."""
    rng = np.random.default_rng(n)
    nodes, weights = rng.random(12), rng.dirichlet(np.full(12, 3.0))
    target, H, [Phi] = 0.5 * np.sin(6 * nodes), ip.RKHS(kernel), features(kernel, nodes)
    S, root = ip.Sampling(H, nodes, weights), np.sqrt(weights)
    exact, scores = ip.ExactProblem(S, target), ip.leverage(S, lam)
    sample = ip.RandomSample(n, math.sqrt(kernel.diagonal(nodes).max()), 1.0, confidence)
    sizes = {"max_leverage": scores.maximum, "effective_dimension": scores.effective_dimension}
    levels = sample.delta1(), sample.delta2(), sample.epsilon1(**sizes), sample.epsilon2(**sizes)
    before = [sample.learning_bound(lam, exact, **options) for options in ({}, sizes)]
    ratios, spaces = [], (ip.ArraySpace(Phi.shape[1]), ip.ArraySpace(n, weights=1 / n))
    for _ in range(draws):
        drawn = rng.choice(12, n, p=weights)
        X, y = Phi[drawn], target[drawn] + rng.choice([-0.5, 0.5], n)
        dense = Dense(root[:, None] * Phi, root * target, X / math.sqrt(n), y / math.sqrt(n))
        Sn = ip.asoperator(X)
        Sn.domain, Sn.codomain = spaces
        sol = ip.tikhonov(Sn, y, lam)
        after = [sample.data_bound(Sn, y, sol, support=support) for support in (None, Phi)]
        bounds = [*levels, *(b.total for b in before), *(b.perturbation for b in after)]
        error, sampling = dense.error(sol.f), norm(dense.A @ (sol.f - dense.regularised(lam)))
        actual = dense.delta1, dense.delta2, *dense.epsilons(lam), error, error, sampling, sampling
        ratios.append(np.divide(bounds, actual))
    return np.array(ratios)


@pytest.mark.parametrize("draws", [20, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("confidence", [0.5, 0.95])
@pytest.mark.parametrize(
    ("kernel", "n", "lam"),
    [
        (ip.kernels.Matern(0.5, 0.05), 5, 1.0),
        (ip.kernels.Matern(0.5, 0.5), 400, 0.1),
        (ip.kernels.Polynomial(2), 2000, 1e-3),
    ],
    ids=str,
)
def test_each_probabilistic_bound_covers_at_its_level(kernel, n, lam, confidence, draws):
    ratios = coverage(kernel, n, lam, confidence, draws)
    assert np.all(np.mean(ratios >= 1, axis=0) >= confidence)
    assert n < 100 or np.all(np.isfinite(ratios))


def test_the_formulas_by_hand():
    sample = ip.RandomSample(10_000, kappa=2, target_bound=3, confidence=1 - math.exp(-2))
    assert (sample.delta1(), sample.delta2()) == pytest.approx((0.08, 0.18))
    t = 25 * (math.log(40) + 2) / 10_000
    assert sample.epsilon1(25, 4) == pytest.approx(t / 3 + math.sqrt(t * t / 9 + 2 * t))
    assert sample.epsilon2(25, 4) == pytest.approx(3 * (0.02 + 0.02 * 1.4**0.5 + 20 / 30_000))
    # Two levels enter, so each is taken at half the failure probability.
    both = replace(sample, confidence=1 - 2 * math.exp(-2)).learning_bound(1.0)
    assert both.perturbation == pytest.approx((0.18 + 0.08 * 1.5) / (2 * math.sqrt(0.92)))


@pytest.fixture
def fitted():
    x = np.random.default_rng(0).integers(8, size=500) / 8
    Sn, y = ip.Sampling(SOBOLEV, x), np.cos(6 * x)
    return Sn, y, ip.tikhonov(Sn, y, 0.01)


def test_the_support_sharpens_the_data_bound_only_for_a_fixed_lam(fitted):
    sample, support = ip.RandomSample(500, 1.05, 1), ip.Sampling(SOBOLEV, np.arange(8) / 8)
    plain, sharp = sample.data_bound(*fitted), sample.data_bound(*fitted, support=support)
    assert sharp.perturbation < plain.perturbation and sharp.confidence == 0.95
    tuned = ip.Approximation(*fitted[:2], delta1=1e-3, delta2=1e-3).solve()
    assert "in advance" in sample.data_bound(*fitted[:2], tuned, support=support).reason


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((400, 1.05, 1), "rows"), ((500, 1, 1), "kappa"), ((500, 1.05, 0.9), "target_bound")],
)
def test_data_that_contradict_the_assumptions_are_refused(fitted, arguments, message):
    with pytest.raises(ValueError, match=message):
        ip.RandomSample(*arguments).data_bound(*fitted)


@pytest.mark.parametrize("is_complex", [False, True])
def test_leverage_of_a_weighted_matrix(is_complex):
    rng = np.random.default_rng(0)
    M = rng.normal(size=(60, 9)) + (1j * rng.normal(size=(60, 9)) if is_complex else 0)
    spaces = (ip.ArraySpace(k, M.dtype, rng.uniform(0.5, 2, k)) for k in (9, 60))
    A = ip.FunctionOperator(lambda f: M @ f, lambda g: M.conj().T @ g, *spaces)
    M, w = matrix_of(A), weights_of(A.codomain)
    H = M.conj().T * w @ M + 3 * np.diag(weights_of(A.domain))
    values = np.diag(M @ np.linalg.solve(H, M.conj().T)).real
    assert ip.leverage_at(A, 3, A) == pytest.approx(values)
    for probes in None, 40:
        found = ip.leverage(A, 3, probes=probes)
        assert found.values == pytest.approx(values) and found.scores == pytest.approx(w * values)


@pytest.mark.parametrize("boundary", ["periodic", "reflect"])
def test_leverage_of_a_blur(boundary):
    A = ip.Convolution(np.ones((3, 3)) / 9, (6, 8), boundary)
    M = matrix_of(A)
    scores = np.diag(M @ np.linalg.solve(M.T @ M + 0.01 * np.eye(48), M.T))
    assert ip.leverage(A, 0.01).scores.ravel() == pytest.approx(scores)


def test_estimated_leverage_is_close():
    x = np.random.default_rng(0).normal(size=(600, 2))
    Sn = ip.Sampling(ip.RKHS(ip.kernels.Matern(1.5)), x)
    K = Sn.kernel(x)
    scores = np.diag(np.linalg.solve(K + 0.6 * np.eye(600), K))
    found = ip.leverage(Sn, 1e-3, probes=192)
    assert not found.is_exact
    assert found.effective_dimension == pytest.approx(scores.sum(), rel=0.02)
    assert np.median(abs(found.scores / scores - 1)) < 0.1
    assert ip.leverage(Sn, 1e-3).scores == pytest.approx(scores)
