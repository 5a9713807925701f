import numpy as np
import pytest
from skimage import data

import invprob as ip

PATCHES = ip.penalties.Patches()
TRUTH = data.camera()[100:164, 210:274] / 255
SHAPE = TRUTH.shape
KEEP = np.random.default_rng(1).random(SHAPE) < 0.4
PROBLEMS = {
    "inpainting": (ip.Mask(KEEP), 0.01),
    "blur": (ip.Convolution(ip.psfs.disc(2), SHAPE), 0.01),
    "tomography": (ip.Radon(SHAPE, np.arange(0, 180, 7.5)), 0.2),
}


def observed(A, truth, sigma):
    g = A @ truth
    return g + sigma * np.random.default_rng(0).standard_normal(g.shape)


def gain(f, other, truth=TRUTH):
    return 20 * np.log10(np.linalg.norm(other - truth) / np.linalg.norm(f - truth))


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_beats_the_gradient_penalty_at_its_best_weight(name):
    A, sigma = PROBLEMS[name]
    g = observed(A, TRUTH, sigma)
    solution = ip.minimize(A, g, penalty=PATCHES)
    lams = sigma**2 * np.geomspace(10, 1e3, 5)
    assert (
        min(gain(solution.f, ip.tikhonov(A, g, lam, L=ip.Gradient(SHAPE)).f) for lam in lams) > 1.3
    )
    assert solution.converged and solution.gap is None and solution.iterations < 25


def test_exact_data_are_filled_in_and_kept():
    A = ip.Mask(KEEP)
    f = ip.minimize(A, A @ TRUTH, 1e-12, penalty=PATCHES).f
    assert gain(f, ip.tikhonov(A, A @ TRUTH, 1e-6, L=ip.Gradient(SHAPE)).f) > 1.3
    np.testing.assert_allclose(f[KEEP], TRUTH[KEEP], atol=1e-6)


def test_it_follows_the_units_and_keeps_to_bounds():
    A, sigma = PROBLEMS["blur"]
    g = observed(A, TRUTH, sigma)
    f = ip.minimize(A, g, penalty=PATCHES).f
    assert np.std(ip.minimize(1e-3 * A, 1e4 * g, penalty=PATCHES).f / 1e7 - f) < 1e-3
    assert ip.minimize(A, g, penalty=PATCHES, bounds=(None, 0.6), noise=sigma).f.max() <= 0.6


def test_colours_fill_in_each_other():
    truth = data.astronaut()[90:138, 180:228] / 255
    keep = np.random.default_rng(1).random(truth.shape) < 0.4

    def filled(keep, truth):
        return ip.minimize(ip.Mask(keep), ip.Mask(keep) @ truth, 1e-5, penalty=PATCHES).f

    apart = np.dstack([filled(keep[..., k], truth[..., k]) for k in range(3)])
    assert gain(filled(keep, truth), apart, truth) > 3


def test_complex_pictures_and_signals_are_denoised():
    rng = np.random.default_rng(0)
    for truth in TRUTH * np.exp(2j * TRUTH), np.sin(np.arange(400) / 15) + 0j:
        g = truth + 0.1 * (rng.normal(size=truth.shape) + 1j * rng.normal(size=truth.shape))
        f = ip.minimize(ip.Identity(truth.shape), g, penalty=PATCHES, noise=0.1 * 2**0.5).f
        assert gain(f, g, truth) > 6
