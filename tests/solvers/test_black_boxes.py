"""Large operators that offer nothing, as they come from PyLops."""

import numpy as np
import pylops
import pytest
from scipy import fft, ndimage

import invprob as ip

SHAPE = (140, 130)


def distance(f, reference):
    return np.linalg.norm(f - reference) / np.linalg.norm(reference)


def test_flat_data_are_taken_as_pylops_gives_them():
    A = pylops.Smoothing2D((3, 3), dims=(8, 9))
    g = A @ np.random.default_rng(0).random(72)
    M = A.todense()
    expected = np.linalg.solve(M.T @ M + 0.1 * np.eye(72), M.T @ g).reshape(8, 9)
    assert distance(ip.tikhonov(A, g, 0.1).f, expected) < 1e-4
    assert distance(ip.minimize(A, g, 0.1).f, expected) < 1e-3


def test_real_data_of_a_complex_dtype_from_a_real_transform():
    synthesis = pylops.signalprocessing.FFT(16, real=True).H
    A = pylops.Identity(16, dtype=complex) @ synthesis
    signal = np.random.default_rng(0).normal(size=16)
    f = ip.minimize(A, signal + 0j, 1e-6, penalty=ip.penalties.L1()).f
    assert distance(synthesis @ f, signal) < 1e-3


def seismic_section():
    rng, (depth, offset) = np.random.default_rng(0), np.indices((300, 40))
    truth = np.cumsum(rng.normal(0, 0.25, 400) * (rng.random(400) < 0.1))[depth + offset // 4]
    wavelet = pylops.utils.wavelets.ricker(0.004 * np.arange(21), 20)[0]
    A = pylops.avo.poststack.PoststackLinearModelling(wavelet / 2, nt0=300, spatdims=40)
    g = A @ truth + 0.05 * rng.normal(size=truth.shape)
    return A, g, truth, ndimage.gaussian_filter(truth, 15)


def test_automatic_lam_damps_the_waves_that_neither_operator_sees():
    A, g, truth, background = seismic_section()
    L = pylops.Laplacian(truth.shape)
    solution = ip.tikhonov(A, g, L=L, prior=background)
    undamped = ip.tikhonov(A, g, solution.lam, L=L, prior=background, tol=1e-6)
    errors = [distance(s.f - background, truth - background) for s in (solution, undamped)]
    assert errors[0] < 0.9 and errors[1] > 3
    again = ip.tikhonov(A, g, solution.lam, L=solution.L, prior=background)
    assert distance(again.f, solution.f) < 1e-4


@pytest.mark.parametrize("A", [ip.Gradient(SHAPE), ip.Convolution(ip.psfs.disc(2), SHAPE)])
def test_no_damping_where_the_data_see_long_waves(A):
    rng = np.random.default_rng(0)
    g = A @ ndimage.gaussian_filter(rng.normal(size=SHAPE), 4)
    assert ip.tikhonov(A, g + 0.01 * rng.normal(size=g.shape), L=ip.Laplacian(SHAPE)).L is None


def scrambled(rng):
    """Singular values over four decades, in a basis that no preconditioner knows."""
    signs, gains = rng.choice([-1, 1], SHAPE), 10 ** rng.uniform(-4, 0, SHAPE)

    def analyse(f):
        return fft.dctn(signs * f, norm="ortho")

    def synthesise(c):
        return signs * fft.idctn(c, norm="ortho")

    A = ip.FunctionOperator(
        lambda f: gains * analyse(f), lambda g: synthesise(gains * g), SHAPE, SHAPE
    )
    return A, lambda g, lam: synthesise(gains * g / (gains**2 + lam))


def test_a_slow_solve_ends_once_its_answer_has_stopped_changing():
    rng, lam = np.random.default_rng(0), 1e-4
    A, exact = scrambled(rng)
    g = A @ rng.normal(size=SHAPE) + 0.01 * rng.normal(size=SHAPE)
    default, tight = (ip.tikhonov(A, g, lam, tol=tol) for tol in (None, 1e-8))
    assert default.converged and "stopped falling" in default.message
    assert default.iterations < 0.6 * tight.iterations
    assert distance(default.f, exact(g, lam)) < 0.02 and distance(tight.f, exact(g, lam)) < 2e-4
    assert 0 < default.objective - tight.objective <= default.gap < 0.01 * default.objective


def test_the_choice_of_lam_ends_on_data_without_noise():
    rng = np.random.default_rng(0)
    A, _ = scrambled(rng)
    g = A @ (A.H @ rng.normal(size=SHAPE))
    with pytest.warns(ip.ChoiceWarning, match="no noise shows"):
        solution = ip.tikhonov(A, g)
    assert solution.iterations < 500 and distance(A @ solution.f, g) < 1e-3
