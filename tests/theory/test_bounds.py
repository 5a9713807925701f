from dataclasses import replace

import numpy as np
import pytest
from numpy.linalg import norm

import invprob as ip
from tests.theory.dense import Dense, random_problem

NAMES = ["a posteriori", "a priori", "coarse", "refined", "refined a posteriori"]


def loosened(sol, rng):
    noise = rng.normal(size=sol.f.shape) * norm(sol.f) * 10 ** rng.uniform(-6, 0)
    return replace(sol, f=sol.f + noise)


def tightness(seed):
    """Check every bound on one random problem; return the smallest over the true error."""
    rng = np.random.default_rng(seed)
    dense, lam = random_problem(rng)
    approx = ip.Approximation(dense.A_delta, dense.g_delta, exact=(dense.A, dense.g))
    sol = approx.solve(lam)
    sol = loosened(sol, rng) if seed % 3 == 0 else sol
    h = sol.f - dense.regularised(lam)
    for kind, error, perturbation in [
        ("solution", norm(sol.f - dense.solution), norm(h)),
        ("data", dense.error(sol.f), norm(dense.A @ h)),
    ]:
        named = [approx.error_bound(sol, name, norm=kind) for name in NAMES]
        for bound in named:
            assert bound.total >= error, (seed, bound)
            assert bound.perturbation >= perturbation * (1 - 1e-7), (seed, bound)
            assert np.isfinite(bound.total) != bool(bound.reason)
        smallest = approx.error_bound(sol, norm=kind)
        assert smallest.total == min(bound.total for bound in named)
    return smallest.total / error


@pytest.mark.parametrize("count", [150, pytest.param(1400, marks=pytest.mark.slow)])
def test_no_bound_is_violated_and_the_smallest_is_tight(count):
    assert np.median([tightness(seed) for seed in range(count)]) <= 1.3


@pytest.mark.parametrize("count", [100, pytest.param(700, marks=pytest.mark.slow)])
def test_bounds_from_stated_levels_and_a_source_condition_hold(count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        dense, lam = random_problem(rng, same_space=True)
        order = rng.choice([0.2, 0.5, 0.8, 1.0, 1.5, 2.0])
        U, values, _ = np.linalg.svd(dense.A, full_matrices=False)
        kept = values > 1e-11 * values[0]
        source = ip.SourceCondition(norm(dense.g @ U[:, kept] / values[kept] ** (2 * order)), order)
        levels = [
            {"delta1": dense.delta1, "delta2": dense.delta2},
            {
                "operator_error": norm(dense.A_delta - dense.A, 2),
                "data_error": norm(dense.g_delta - dense.projection),
            },
        ][seed % 2]
        approx = ip.Approximation(dense.A_delta, dense.g_delta, source=source, **levels)
        assert approx.delta1 >= dense.delta1 * (1 - 1e-9) and approx.delta2 >= dense.delta2 * (
            1 - 1e-9
        )
        assert np.all(approx.epsilons(lam) >= np.multiply(dense.epsilons(lam), 1 - 1e-7))
        sol = loosened(approx.solve(lam), rng)
        for name in [*NAMES, "residual"]:
            assert approx.error_bound(sol, name).total >= dense.error(sol.f), (seed, name)
            bound = approx.error_bound(sol, name, norm="solution")
            assert bound.total >= norm(sol.f - dense.solution), (seed, name)


def scalar(g, squared, e):
    """A = 1, with A_δ*A_δ = squared and A_δ*g_δ − A*g = e."""
    root = np.sqrt(squared)
    return ip.Approximation([[root]], [(g + e) / root], exact=([[1.0]], [g]))


def test_the_operator_term_must_scale_with_the_data():
    approx = scalar(g=100.0, squared=1.5, e=0.0)
    sol, S = approx.solve(1.0), approx.exact.approximation_error(1.0)
    assert approx.exact.error(sol.f) == pytest.approx(60)
    assert S + approx.delta1 + approx.delta2 == pytest.approx(50.5)
    assert S + sum(approx.epsilons(1.0)) == pytest.approx(50.25)
    approx = ip.Approximation([[1.5**0.5]], [100 / 1.5**0.5], delta1=0.5, exact=approx.exact)
    totals = [approx.error_bound(sol, name).total for name in NAMES]
    by_hand = [60, 50 + 25 / 2**0.5, 50 + 25 / 2**0.5, 50 + 5000**0.5 / 3, 50 + (4000 / 12) ** 0.5]
    assert totals == pytest.approx(by_hand)


def test_the_refined_bound_needs_its_denominator():
    approx = scalar(g=0.0, squared=0.6, e=10.0)
    sol, epsilons = approx.solve(0.01), approx.epsilons(0.01)
    assert epsilons.epsilon1 == pytest.approx(0.396, abs=1e-3)
    assert sum(epsilons) == pytest.approx(10.35, abs=0.01)
    assert approx.exact.error(sol.f) == pytest.approx(16.39, abs=0.01)
    assert 16.39 < approx.error_bound(sol, "refined").total < 16.5


def test_epsilon1_is_relative_to_the_exact_operator():
    approx = ip.Approximation([[0.0]], [0.0], exact=([[1.0]], [1.0]))
    assert approx.epsilons(0.1).epsilon1 == pytest.approx(1 / 1.1)


@pytest.fixture
def dense():
    rng = np.random.default_rng(0)
    A, g = rng.normal(size=(12, 8)), rng.normal(size=12) + 5
    return Dense(A, g, A + 0.01 * rng.normal(size=A.shape), g + 0.01 * rng.normal(size=12))


@pytest.fixture
def approx(dense):
    return ip.Approximation(dense.A_delta, dense.g_delta, exact=(dense.A, dense.g))


@pytest.mark.parametrize(
    "options",
    [
        {"prior": np.full(8, 9.0)},
        {"L": 10 * np.diff(np.eye(8), axis=0)},
        {"weights": np.arange(12.0) ** 3},
        {"method": "cg", "tol": 0.5},
    ],
)
def test_a_solution_of_another_problem_still_gets_a_true_bound(dense, approx, options):
    sol = approx.solve(1.0, **options)
    bound = approx.error_bound(sol)
    assert dense.error(sol.f) <= bound.total < np.inf
    assert bound.approximation + bound.perturbation - bound.terms["solver"] < dense.error(sol.f)


def test_a_bias_is_refused(approx):
    with pytest.raises(ValueError, match="bias"):
        approx.error_bound(approx.solve(1.0, bias=True))


@pytest.mark.parametrize(
    ("lam", "name", "reason"),
    [(0.0, "smallest", "rounding"), (1e-14, "smallest", "rounding"), (1e-3, "coarse", "2·δ1")],
)
def test_a_failed_hypothesis_gives_infinity_and_the_reason(approx, lam, name, reason):
    bound = approx.error_bound(approx.solve(lam), name)
    assert bound.total == np.inf and reason in bound.reason and reason in str(bound)


def test_levels_alone_bound_only_the_perturbation():
    approx = ip.Approximation(np.eye(2), [3.0, 4.0], delta1=1e-3, delta2=1e-2)
    sol = approx.solve(0.25)
    bound = approx.error_bound(sol, "a posteriori")
    assert bound.perturbation == pytest.approx(1e-2 + 1e-3 * 4)
    assert bound.approximation == bound.total == np.inf and "source" in bound.reason
    assert approx.error_bound(sol).perturbation <= bound.perturbation
    assert any("as given" in assumption for assumption in bound.assumptions)
    assert approx.epsilons(0.25) == pytest.approx((4e-3, 2e-2))
    assert "ε1 < 1" in approx.error_bound(approx.solve(1e-4), "refined").reason


def test_given_epsilons_are_used():
    approx = ip.Approximation([[1.0]], [1.0], delta1=1, delta2=1, epsilons=lambda lam: (0, lam))
    assert approx.error_bound(approx.solve(0.01)).perturbation == pytest.approx(0.01)


def test_weights_of_both_spaces_and_batches_and_complex_numbers():
    rng = np.random.default_rng(1)
    A, change = rng.normal(size=(2, 9, 5)) + 1j * rng.normal(size=(2, 9, 5))
    A_delta, g = A + 0.01 * change, rng.normal(size=(3, 9)) + 1j
    g_delta = g + 0.01 * rng.normal(size=g.shape)
    inner, outer, extra = rng.uniform(0.5, 4, 5), rng.uniform(0.5, 4, 9), rng.uniform(0.9, 1.1, 9)
    extra[0], g_delta[:, 0], outer[0] = 0, np.nan, 1e-4

    def operator(M):
        spaces = ip.ArraySpace(5, complex, inner), ip.ArraySpace(9, complex, outer)
        return ip.FunctionOperator(lambda f: M @ f, lambda g: M.conj().T @ g, *spaces)

    def whitened(M, data, weights):
        root = np.sqrt(weights)
        matrix = np.kron(np.eye(3), root[:, None] * M / np.sqrt(inner))
        return matrix, np.ravel(root * np.nan_to_num(data))

    dense = Dense(*whitened(A, g, outer), *whitened(A_delta, g_delta, outer * extra))
    approx = ip.Approximation(operator(A_delta), g_delta, weights=extra, exact=(operator(A), g))
    assert (approx.delta1, approx.delta2) == pytest.approx((dense.delta1, dense.delta2))
    assert approx.epsilons(2.0) == pytest.approx(dense.epsilons(2.0))
    sol = approx.solve(2.0)
    f, bound = np.ravel(sol.f * np.sqrt(inner)), approx.error_bound(sol)
    assert approx.exact.error(sol.f) == pytest.approx(dense.error(f))
    assert bound.approximation == pytest.approx(dense.error(dense.regularised(2.0)))
    assert dense.error(f) <= bound.total and bound.terms["solver"] < 1e-9
    assert norm(f - dense.solution) <= approx.error_bound(sol, norm="solution").total < np.inf


def test_single_precision_is_measured_in_double(dense):
    single = [x.astype("float32") for x in (dense.A, dense.g, dense.A_delta, dense.g_delta)]
    approx = ip.Approximation(*single[2:], exact=single[:2])
    dense, sol = Dense(*(x.astype(float) for x in single)), approx.solve()
    assert sol.f.dtype == np.float32
    assert approx.delta1 == pytest.approx(dense.delta1, rel=1e-8)
    assert dense.error(sol.f) <= approx.error_bound(sol).total < np.inf


def test_the_bound_on_gaussian_noise_covers_at_its_confidence():
    weights = np.geomspace(1, 0.01, 30)
    approx = ip.Approximation(np.eye(30), np.ones(30), noise=2.0, weights=weights, confidence=0.9)
    bound = approx.error_bound(approx.solve(1.0), "residual")
    norms = np.sqrt(np.random.default_rng(0).normal(0, 2, (4000, 30)) ** 2 @ weights)
    assert np.quantile(norms, 0.9) <= bound.terms["data"] <= 1.5 * np.quantile(norms, 0.9)
    assert bound.confidence == pytest.approx(0.9, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "not both known"),
        ({"delta1": 0.1}, "not both known"),
        ({"delta1": -1, "delta2": 0}, "non-negative"),
        ({"delta1": np.nan, "delta2": 0}, "finite"),
        ({"operator_error": 0.1}, "needs `data_error`"),
        ({"noise": 1, "data_error": 1}, "only one"),
        ({"noise": 1, "delta1": 1}, "need `operator_error`"),
        ({"noise": 1, "confidence": 95}, "below 1"),
        ({"exact": (np.eye(3), np.ones(3))}, "Only the data spaces"),
        ({"exact": (np.eye(2), np.ones((4, 2)))}, "batch"),
        ({"exact": np.eye(2)}, "pair"),
        ({"noise": 1, "source": 3.0}, "SourceCondition"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ip.Approximation(np.eye(2), np.ones(2), **options)
