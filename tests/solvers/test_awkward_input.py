"""What users really bring to a solve."""

import io
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pylops
import pytest
from scipy import sparse

import invprob as ip
from benchmarks.solving import digits, qr_solution
from invprob.core import progress
from tests.catalogue import TALL, black_box

G = np.random.default_rng(0).normal(size=14)
SLOW = black_box(np.diag(np.logspace(0, -4, 200)))


def ridge(matrix, g, lam):
    return np.linalg.solve(
        matrix.conj().T @ matrix + lam * np.eye(matrix.shape[1]), matrix.conj().T @ g
    )


@pytest.mark.parametrize("method", ["auto", "cg", "dual", "qr"])
def test_operators_that_share_memory(method):
    out, back = np.empty(14), np.empty(9)
    reusing = ip.FunctionOperator(
        lambda f: np.dot(TALL, f, out=out), lambda g: np.dot(TALL.T, g, out=back), 9, 14
    )
    in_place = ip.FunctionOperator(*[lambda x: np.multiply(x, 2, out=x)] * 2, 14, 14)
    cases = [(reusing, TALL), (in_place, 2 * np.eye(14)), (pylops.Identity(14), np.eye(14))]
    for A, matrix in cases:
        g, x0 = G.copy(), np.ones(matrix.shape[1])
        sol = ip.tikhonov(A, g, 0.5, method=method, x0=x0, tol=1e-16)
        np.testing.assert_allclose(sol.f, ridge(matrix, G, 0.5), atol=1e-7)
        assert (g == G).all()
        assert (x0 == 1).all()


def test_integers_do_not_wrap_around():
    A, g = np.full((3, 2), 200, np.uint8) - np.eye(3, 2, dtype=np.uint8), np.uint8([255, 0, 250])
    for form in (A, sparse.csr_array(A)):
        np.testing.assert_allclose(ip.tikhonov(form, g, 1).f, ridge(A * 1.0, g * 1.0, 1))


def test_a_real_pylops_operator_keeps_the_imaginary_part():
    A, g = pylops.FirstDerivative(14), G + 1j * G[::-1]
    np.testing.assert_allclose(
        ip.tikhonov(A, g, 0.5, tol=1e-16).f, ridge(A.todense(), g, 0.5), atol=1e-7
    )


def test_an_operator_that_is_only_real_linear_has_a_real_solution():
    A = pylops.signalprocessing.FFT(14, real=True)
    g = A.matvec(G) + 0.1j
    columns = np.array([A.matvec(unit) for unit in np.eye(14)]).T
    expected = ridge(np.vstack([columns.real, columns.imag]), np.append(g.real, g.imag), 0.5)
    f = ip.tikhonov(A, g, 0.5, tol=1e-16).f
    assert f.dtype == float
    np.testing.assert_allclose(f, expected, atol=1e-7)


def failing_after(count):
    calls = itertools.count()
    return ip.FunctionOperator(
        lambda f: TALL @ f * (1 if next(calls) < count else np.nan), lambda g: TALL.T @ g, 9, 14
    )


@pytest.mark.parametrize(
    ("A", "g", "options", "cause"),
    [
        (TALL, np.where(np.arange(14) == 3, np.nan, G), {}, r"g has NaN.*\(3,\)"),
        (np.where(TALL[2, 5] == TALL, np.inf, TALL), G, {}, r"matrix has NaN.*\(2, 5\)"),
        (sparse.csr_array(np.where(TALL[2, 5] == TALL, np.nan, TALL)), G, {}, r"\(2, 5\)"),
        (failing_after(0), G, {}, "forward map.*NaN"),
        (failing_after(4), G, {}, "NaN or infinite during"),
        (np.ones((0, 3)), [], {}, "no entries"),
        (TALL, G[:5], {}, "has shape"),
        (TALL, np.ma.masked_less(G, 0), {}, "masked"),
        (TALL, G, {"lam": -1}, "non-negative"),
        (TALL, G, {"lam": np.nan}, "finite"),
        (TALL, G, {"lam": [1, 2]}, "one finite"),
        (TALL, G, {"tol": -1}, "tol is -1"),
        (TALL, G, {"max_iter": 2.5}, "max_iter is 2.5"),
        (TALL, G, {"L": ip.Gradient(8)}, "Build L for"),
        (TALL, G, {"weights": np.ones(9)}, "one weight per datum"),
        (TALL, G, {"method": "gmres"}, "Choose one of"),
    ],
)
def test_bad_input_is_named(A, g, options, cause):
    with pytest.raises(ValueError, match=cause):
        ip.tikhonov(A, g, **{"lam": 1.0} | options)


@pytest.mark.parametrize("wrap", [np.asarray, black_box])
@pytest.mark.parametrize("lam", [0, 2.0])
def test_degenerate_problems(wrap, lam):
    for A, g in ((TALL, 0 * G), (0 * TALL, G)):
        sol = ip.tikhonov(wrap(A), g, lam)
        assert sol.converged
        assert not sol.f.any()
    assert ip.tikhonov(wrap(np.array([[2.0]])), [6.0], lam).f == pytest.approx(12 / (4 + lam))


@pytest.mark.parametrize("name", ["filip", "longley", "wampler1"])
def test_ill_conditioned_matrices_keep_the_digits_of_qr(data, name):
    problem = np.load(data / "nist" / f"{name}.npz")
    A, y, certified = (problem[key] for key in ("A", "y", "certified"))
    assert digits(ip.tikhonov(A, y, 0).f, certified) > digits(qr_solution(A, y), certified) - 1


def test_the_iteration_limit_warns():
    with pytest.warns(ip.ConvergenceWarning, match="max_iter = 3"):
        sol = ip.tikhonov(SLOW, np.ones(200), 1e-8, max_iter=3)
    assert (sol.converged, sol.iterations) == (False, 3)


def test_a_callback_sees_each_iterate_and_may_stop():
    seen = []

    def watch(f):
        seen.append(f)
        if len(seen) == 4:
            raise StopIteration

    with pytest.warns(ip.ConvergenceWarning, match="callback"):
        sol = ip.tikhonov(SLOW, np.ones(200), 1e-8, callback=watch)
    np.testing.assert_allclose(sol.f, seen[-1])
    assert np.all(np.diff(np.linalg.norm(seen, axis=1)) > 0)


def test_an_interrupt_ends_the_solve():
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ip.tikhonov(SLOW, np.ones(200), 1e-8, callback=interrupt)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_only_in_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    ip.tikhonov(SLOW, np.ones(200), 1e-4)
    assert ("lsqr" in stream.getvalue()) == is_terminal


def test_threads_may_share_an_operator():
    A = ip.Convolution(np.ones((3, 3)), (40, 40), "valid")
    batch = A.codomain.random(np.random.default_rng(1), (8,))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda g: ip.tikhonov(A, g, 0.1).f, batch))
    np.testing.assert_array_equal(found, [ip.tikhonov(A, g, 0.1).f for g in batch])
