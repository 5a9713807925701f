import numpy as np
import pytest
from numpy.linalg import norm

import invprob as ip
from tests.theory.dense import Dense, random_problem


def converted(dense, **options):
    a, d = norm(dense.A_delta - dense.A, 2), norm(dense.g_delta - dense.projection)
    return ip.Approximation(dense.A_delta, dense.g_delta, operator_error=a, data_error=d), a, d


@pytest.mark.filterwarnings("ignore::invprob.ChoiceWarning")
def test_the_discrepancy_principles_keep_their_promises():
    roots = 0
    for seed in range(60):
        dense, _ = random_problem(np.random.default_rng(seed), same_space=True)
        size = norm(dense.solution)
        approx, a, d = converted(dense)
        sol = approx.solve()
        assert sol.choice.rule == "discrepancy"
        assert norm(sol.f) <= size * (1 + 1e-5)
        assert dense.error(sol.f) <= approx.error_bound(sol).total < np.inf
        if not sol.choice.doubt:
            roots += 1
            misfit = norm(dense.A_delta @ sol.f - dense.g_delta)
            assert misfit == pytest.approx(d + a * norm(sol.f), rel=1e-4)

        delta1, delta2 = dense.delta1, dense.delta2
        sol = ip.Approximation(dense.A_delta, dense.g_delta, delta1=delta1, delta2=delta2).solve()
        assert sol.choice.rule == "normal discrepancy"
        assert norm(sol.f) <= 2 * size
        assert dense.error(sol.f) ** 2 <= 6 * size * (delta2 + delta1 * norm(sol.f))
        if not sol.choice.doubt:
            assert sol.lam == pytest.approx(2 * delta1 + 2 * delta2 / norm(sol.f), rel=1e-4)
    assert roots > 40


def test_the_a_priori_rule_minimises_its_bound():
    delta1, delta2, radius = 1e-3, 2e-2, 5.0
    source = ip.SourceCondition(radius)
    approx = ip.Approximation(np.eye(2), [3.0, 4.0], delta1=delta1, delta2=delta2, source=source)
    sol = approx.solve()
    assert (sol.lam - delta1) ** 3 == pytest.approx((delta1 + delta2 / radius) ** 2 * sol.lam, 1e-3)
    assert approx.error_bound(sol).total <= radius * np.sqrt(2 * delta1 + delta2 / radius)


def ill_posed(level, gain=1.0, size=1.0):
    rng = np.random.default_rng(0)
    A = np.diag(np.geomspace(1, 1e-6, 30))
    g = A @ rng.normal(size=30)
    A_delta, g_delta = A + level * rng.normal(size=A.shape), g + level * rng.normal(size=30)
    return Dense(gain * A, size * g, gain * A_delta, size * g_delta)


KNOWLEDGE = {
    "exact": lambda p: {"exact": (p.A, p.g)},
    "levels": lambda p: {"delta1": p.delta1, "delta2": p.delta2},
    "source": lambda p: KNOWLEDGE["levels"](p) | {"source": ip.SourceCondition(norm(p.solution))},
    "norms": lambda p: {
        "operator_error": norm(p.A_delta - p.A, 2),
        "data_error": norm(p.g_delta - p.g),
    },
}


def chosen(dense, known):
    return ip.Approximation(dense.A_delta, dense.g_delta, **KNOWLEDGE[known](dense)).solve()


@pytest.mark.parametrize("known", KNOWLEDGE)
def test_the_error_vanishes_with_the_levels(known):
    problems = [ill_posed(level) for level in (1e-3, 1e-5, 1e-7)]
    errors = [dense.error(chosen(dense, known).f) for dense in problems]
    assert np.all(np.diff(np.log10(errors)) < -0.8)


@pytest.mark.parametrize("known", KNOWLEDGE)
def test_the_choice_follows_the_units(known):
    sol, scaled = chosen(ill_posed(1e-3), known), chosen(ill_posed(1e-3, 1e-8, 1e8), known)
    assert scaled.lam * 1e16 == pytest.approx(sol.lam, rel=1e-5)
    assert scaled.f * 1e-16 == pytest.approx(sol.f, rel=1e-4)


@pytest.mark.parametrize("known", [{"delta1": 0, "delta2": 3}, {"data_error": 6}])
def test_data_within_their_error_of_zero_give_zero(known):
    sol = ip.Approximation(np.eye(2), [3.0, 4.0], **known).solve()
    assert not sol.f.any() and "solution is 0" in sol.choice.doubt


def test_a_discrepancy_without_a_root_is_flagged():
    with pytest.warns(ip.ChoiceWarning, match="least residual is 1"):
        sol = ip.Approximation([[0.0]], [1.0], operator_error=0.1, data_error=0).solve()
    assert sol.f == 0


def test_understated_noise_gives_no_wild_solution():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(400, 20)) * np.geomspace(1, 1e-7, 20)
    noise = 0.01 * rng.normal(size=400)
    with pytest.warns(ip.ChoiceWarning):
        sol = ip.Approximation(A, A.sum(axis=1) + noise, data_error=0.9 * norm(noise)).solve()
    assert norm(sol.f) < norm(np.ones(20))


def test_exact_data_are_solved_exactly():
    sol = ip.Approximation(np.diag([1.0, 0.1]), [1.0, 1.0], delta1=0, delta2=0).solve()
    assert sol.f == pytest.approx([1, 10])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": "a priori"}, "source"),
        ({"lam": "discrepancy"}, "data_error"),
        ({"lam": "gcv"}, "Choose one"),
        ({"tau": 1}, "too small"),
        ({"bias": True}, "as a number"),
    ],
)
def test_a_rule_says_what_it_lacks(options, message):
    with pytest.raises(ValueError, match=message):
        ip.Approximation(np.eye(2), np.ones(2), delta1=0.1, delta2=0.1).solve(**options)
