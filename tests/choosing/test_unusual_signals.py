"""The default choice for signals that follow no power law."""

import numpy as np
import pytest
from scipy import ndimage

import invprob as ip

N = 400
TONE = np.sin(2 * np.pi * np.arange(N) / 16)
INTEGRAL = ip.FunctionOperator(np.cumsum, lambda g: np.cumsum(g[::-1])[::-1], N, N)


@pytest.mark.filterwarnings("ignore::invprob.ChoiceWarning")
@pytest.mark.parametrize("level", [0.01, 0.1])
@pytest.mark.parametrize(
    ("A", "L"), [(ip.Identity(N), ip.Gradient(N)), (INTEGRAL, None), (INTEGRAL, ip.Gradient(N))]
)
def test_a_tone_is_not_taken_for_noise(A, L, level):
    g = A @ TONE
    g = g + level * g.std() * np.random.default_rng(0).normal(size=N)
    assert np.linalg.norm(ip.tikhonov(A, g, L=L).f - TONE) < 4 * level * np.linalg.norm(TONE)


@pytest.mark.parametrize(("rows", "columns", "level"), [(100, 10, 0.3), (300, 200, 0.1)])
def test_small_columns_of_a_design_matrix_are_kept(rows, columns, level):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        units = 10 ** rng.uniform(-2, 2, columns)
        X = rng.normal(size=(rows, columns)) * units
        clean = X @ (rng.normal(size=columns) / units)
        f = ip.tikhonov(X, clean + level * clean.std() * rng.normal(size=rows)).f
        assert np.std(X @ f - clean) < 1.5 * level * clean.std()


def test_a_function_may_be_penalised_by_an_operator():
    x = np.linspace(0, 1, 12)
    Sn = ip.Sampling(ip.RKHS(ip.kernels.Laplacian(0.3)), x)
    sol = ip.tikhonov(Sn, x, "discrepancy", L=Sn, noise=0.1)
    assert np.allclose(sol.f(x), x / (1 + sol.lam), atol=1e-4)


@pytest.mark.filterwarnings("ignore::invprob.ChoiceWarning")
@pytest.mark.parametrize("sigma", [0.4, 0.6, 1.0])
@pytest.mark.parametrize("scene", ["stars", "speckle"])
def test_barely_blurred_points_are_not_taken_for_noise(scene, sigma):
    rng = np.random.default_rng(3)
    truth = rng.random((128, 128))
    truth *= rng.random(truth.shape) < (0.02 if scene == "stars" else 1)
    psf = ip.psfs.gaussian(sigma)
    image = ndimage.convolve(truth, psf, mode="wrap") + 1e-3 * rng.normal(size=truth.shape)

    def error(lam):
        return np.linalg.norm(ip.deblur(image, psf, lam, penalty="gradient").f - truth)

    assert error("auto") < 1.3 * min(map(error, np.logspace(-6, -1, 6)))
