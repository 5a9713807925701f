"""Every operator with every method, against dense algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import invprob as ip
from tests.catalogue import OPERATORS, black_box
from tests.oracles import DenseProblem, matrix_of

METHODS = ["auto", "cg", "lsqr", "dual", "qr", "svd"]
PENALTIES = {
    "none": lambda shape: None,
    "reflect": ip.Gradient,
    "periodic": lambda shape: ip.Gradient(shape, "periodic"),
    "laplacian": ip.Laplacian,
    "diagonal": lambda shape: ip.Diagonal(np.arange(np.prod(shape)).reshape(shape) % 5),
    "unstructured": lambda shape: ip.Diagonal(1 + np.indices(shape)[0]) @ ip.Laplacian(shape),
}


def assert_solves(sol, oracle, tol):
    assert sol.converged
    assert sol.objective == pytest.approx(oracle.objective(sol.f, sol.bias), rel=1e-9)
    # The oracle's minimiser is off by rounding, which enters the excess through its root.
    rounding = 3e-13 * oracle.minimum**0.5
    assert oracle.excess(sol.f, sol.bias) <= (sol.gap**0.5 + rounding) ** 2 * (1 + 1e-6)
    assert sol.gap <= tol * sol.objective


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", OPERATORS)
def test_plain_problem(name, method):
    A = OPERATORS[name]
    g = A.codomain.random(np.random.default_rng(1))
    sol = ip.tikhonov(A, g, 0.3, method=method, tol=1e-16)
    oracle = DenseProblem(A, g, 0.3)
    assert_solves(sol, oracle, 1e-16)
    np.testing.assert_allclose(sol.f, oracle.f, atol=1e-6)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("name", OPERATORS)
def test_each_penalty(name, penalty):
    A = OPERATORS[name]
    g, L = A.codomain.random(np.random.default_rng(2)), PENALTIES[penalty](A.domain.shape)
    assert_solves(ip.tikhonov(A, g, 0.05, L=L), DenseProblem(A, g, 0.05, L), 1e-8)


@st.composite
def problems(draw):
    A = OPERATORS[draw(st.sampled_from(list(OPERATORS)))]
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    method = draw(st.sampled_from(METHODS))
    penalty = "none" if method == "dual" else draw(st.sampled_from(list(PENALTIES)))
    shape = A.codomain.shape
    holes = np.arange(A.codomain.size).reshape(shape) % 5 != 1
    options = {
        "L": PENALTIES[penalty](A.domain.shape),
        "prior": draw(st.sampled_from([None, A.domain.random(rng)])),
        "weights": draw(st.sampled_from([None, rng.uniform(0.1, 3, shape), 2.0 * holes])),
        "bias": draw(st.booleans()),
    }
    g = A.codomain.random(rng) + 3
    if draw(st.booleans()):
        g = g + 1j * A.codomain.random(rng)
    return A, g, 10 ** draw(st.floats(-3, 2)), method, options


@settings(max_examples=600)
@given(problems(), st.booleans())
def test_any_combination(problem, warm):
    A, g, lam, method, options = problem
    x0 = A.domain.random(np.random.default_rng(3)) if warm else None
    sol = ip.tikhonov(A, g, lam, method=method, x0=x0, **options)
    assert_solves(sol, DenseProblem(A, g, lam, **options), 1e-8)


@settings(max_examples=300)
@given(problems(), st.integers(0, 4))
@pytest.mark.filterwarnings("ignore::invprob.ConvergenceWarning")
def test_gap_bounds_the_excess_when_stopped_early(problem, steps):
    A, g, lam, method, options = problem
    sol = ip.tikhonov(A, g, lam, method=method, max_iter=steps, **options)
    oracle = DenseProblem(A, g, lam, **options)
    assert oracle.excess(sol.f, sol.bias) <= sol.gap * (1 + 1e-6) + 1e-25 * oracle.minimum
    assert sol.gap <= 1e-8 * sol.objective or not sol.converged
    assert sol.gap > 1e-14 * sol.objective or sol.converged


@settings(max_examples=300)
@given(problems())
def test_single_precision_stays_single(problem):
    A, g, lam, method, options = problem
    g = g.astype(np.complex64 if np.iscomplexobj(g) else np.float32)
    sol = ip.tikhonov(A, g, lam, method=method, **options)
    oracle = DenseProblem(A, g, lam, **options)
    assert sol.f.dtype == g.dtype
    assert oracle.excess(sol.f, sol.bias) <= 1.1e-5 * oracle.minimum + 1e-13 * np.vdot(g, g).real


@settings(max_examples=200)
@given(problems())
def test_each_member_of_a_batch_meets_the_tolerance(problem):
    A, g, lam, method, options = problem
    batch = np.stack([g, 1e-6 * np.flip(g), 0 * g])[:, None]
    sol = ip.tikhonov(A, batch, lam, method=method, **options)
    assert sol.f.shape == (3, 1, *A.domain.shape)
    for member, f, bias in zip(batch, sol.f, sol.bias, strict=True):
        oracle = DenseProblem(A, member[0], lam, **options)
        assert oracle.excess(f[0], bias[0]) <= 1e-8 * oracle.minimum + 1e-25


@settings(max_examples=200)
@given(problems(), st.sampled_from([2.0**-27, 2.0**27]), st.sampled_from([2.0**-27, 1, 2.0**27]))
def test_solution_scales_with_the_units(problem, g_unit, A_unit):
    A, g, lam, method, options = problem
    options["prior"] = None
    scaled = ip.tikhonov(A_unit * A, g_unit * g, lam * A_unit**2, method=method, **options)
    oracle = DenseProblem(A, g, lam, **options)
    assert oracle.excess(scaled.f * A_unit / g_unit, scaled.bias / g_unit) <= 1e-8 * oracle.minimum


@pytest.mark.parametrize("method", ["auto", "cg", "lsqr", "qr", "svd"])
@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "weighted spaces"])
def test_no_regularisation_gives_the_minimum_norm_solution(name, method):
    A = OPERATORS[name]
    rng = np.random.default_rng(4)
    g = A.codomain.random(rng)
    sol = ip.tikhonov(A, g, 0, method=method, x0=A.domain.random(rng))
    expected = np.linalg.pinv(matrix_of(A), rcond=1e-12) @ g.ravel()
    assert sol.converged
    assert sol.gap is None
    assert np.linalg.norm(sol.f.ravel() - expected) <= 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "penalty", "method"),
    [
        ("periodic", "periodic", "fft"),
        ("algebra", "none", "fft"),
        ("frames", "periodic", "fft"),
        ("symmetric", "laplacian", "dct"),
        ("identity", "reflect", "dct"),
        ("mask", "none", "diagonal"),
        ("kronecker", "none", "kronecker"),
        ("masked blur", "periodic", "fft completion"),
        ("valid", "none", "fft completion"),
        ("mask", "reflect", "dct completion"),
        ("tall", "reflect", "cholesky"),
        ("wide", "none", "dual cholesky"),
        ("periodic", "reflect", "preconditioned cg"),
        ("functions", "none", "lsqr"),
    ],
)
def test_structure_is_used(name, penalty, method):
    A = OPERATORS[name]
    g = A.codomain.random(np.random.default_rng(5))
    assert ip.tikhonov(A, g, 0.1, L=PENALTIES[penalty](A.domain.shape)).method == method


def test_a_frame_with_a_reflecting_penalty_takes_few_steps():
    A = ip.Convolution(np.eye(9) + 0.1, (60, 70), "valid")
    g = A.codomain.random(np.random.default_rng(7))
    L = ip.Gradient((60, 70))
    plain = ip.tikhonov(A, g, 1e-3, L=L, method="lsqr").iterations
    assert ip.tikhonov(A, g, 1e-3, L=L).iterations < plain / 20


def test_a_large_unstructured_penalty_has_no_certificate():
    rng = np.random.default_rng(6)
    L, g = black_box(np.diff(np.eye(600), axis=0)), rng.standard_normal(600)
    sol = ip.tikhonov(black_box(np.eye(600)), g, 2.0, L=L)
    assert sol.gap is None
    assert "no certificate" in repr(sol)
    assert sol.converged
    np.testing.assert_allclose(sol.f, DenseProblem(ip.Identity(600), g, 2.0, L).f, atol=1e-7)


@pytest.mark.parametrize("method", ["spectral", "dual"])
def test_a_method_that_does_not_apply_says_what_it_needs(method):
    with pytest.raises(ValueError, match="needs"):
        ip.tikhonov(np.eye(4), np.ones(4), 1, L=ip.Gradient(4), method=method)


def test_a_large_black_box_gets_threads_for_its_transforms_only_while_it_runs():
    from scipy.fft import get_workers

    from invprob.compute.threads import thread_count

    def report(x):
        return np.full_like(x, get_workers())

    small, large = (ip.FunctionOperator(report, report, n, n) @ np.ones(n) for n in (9, 2**17))
    assert (small[0], large[0], get_workers()) == (1, thread_count(), 1)


@pytest.mark.parametrize("L", [None, ip.Gradient(300)])
def test_a_small_black_box_that_defeats_the_iteration_is_factored(L):
    rng = np.random.default_rng(0)
    M = np.linalg.qr(rng.normal(size=(300, 300)))[0] * np.logspace(0, -7, 300)
    A, g = ip.FunctionOperator(M.dot, M.T.dot, 300, 300), rng.normal(size=300)
    sol = ip.tikhonov(A, g, 1e-12, L=L)
    penalty = np.eye(300) if L is None else np.diff(np.eye(300), axis=0)
    stacked = np.vstack([M, 1e-6 * penalty])
    expected = np.linalg.lstsq(stacked, np.pad(g, (0, len(penalty))))[0]
    assert sol.converged and sol.iterations < 600
    assert np.linalg.norm(sol.f - expected) < 1e-7 * np.linalg.norm(expected)


@pytest.mark.parametrize("lam", [0.01, "auto"])
@pytest.mark.parametrize("boundary", ["valid", "reflect"])
def test_a_bias_that_a_constant_can_stand_for_changes_nothing(boundary, lam):
    rng = np.random.default_rng(0)
    A = ip.Convolution(ip.psfs.disc(2), (64, 70), boundary)
    g = A @ rng.normal(size=(64, 70)).cumsum(axis=0) + 0.1 * rng.normal(size=A.codomain.shape)
    sol, plain = (ip.tikhonov(A, g, lam, L=ip.Gradient((64, 70)), bias=b) for b in (True, False))
    assert sol.bias == 0
    np.testing.assert_allclose(sol.f, plain.f)


def test_a_null_vector_of_both_A_and_a_computed_L_stays_out_of_f():
    A, L = (np.diff(np.eye(300), order, axis=0) for order in (1, 2))
    g = np.random.default_rng(0).normal(size=299)
    expected = np.linalg.lstsq(np.vstack([A, L]), np.pad(g, (0, 298)))[0]
    np.testing.assert_allclose(ip.tikhonov(A, g, 1.0, L=L).f, expected, atol=1e-8)


@pytest.mark.parametrize("has_hole", [False, True])
def test_a_black_box_is_preconditioned_only_if_it_is_a_convolution_throughout(has_hole):
    shape, seen = (90, 84), np.ones((90, 84))
    seen[40:52, 36:48] = not has_hole
    known = ip.Diagonal(seen) @ ip.Convolution(ip.psfs.gaussian(1.0), shape, "zero")
    A = ip.FunctionOperator(known.apply, known.apply_transpose, shape, shape)
    g = A @ np.random.default_rng(0).random(shape)
    sol, plain = ip.tikhonov(A, g, 1e-3), ip.tikhonov(A, g, 1e-3, method="lsqr")
    assert sol.iterations == plain.iterations if has_hole else sol.iterations < plain.iterations / 4
    assert sol.converged and sol.objective == pytest.approx(plain.objective, rel=2e-8)
