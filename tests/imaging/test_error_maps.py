"""`std=True` in `deblur` and `reconstruct`."""

import numpy as np
import pytest
from scipy import signal
from skimage import data as samples

import invprob as ip
from tests.oracles import matrix_of

RNG = np.random.default_rng(0)
PSF = ip.psfs.disc(2)


def blurred(scene, noise=0.01):
    """An image, and the part of the scene that it shows."""
    image, edge = signal.fftconvolve(scene, PSF, "valid"), len(PSF) // 2
    return image + noise * RNG.normal(size=image.shape), scene[edge:-edge, edge:-edge]


def coverage(solution, truth):
    return np.mean(abs(solution.f - truth) < 1.96 * solution.std)


IMAGE, SCENE = blurred(samples.camera()[100:150, 200:254] / 255)


@pytest.mark.parametrize("boundary", ["periodic", "reflect", "zero"])
def test_against_dense_algebra(boundary):
    image, mask = IMAGE[:12, :14], RNG.random((12, 14)) < 0.1
    solution = ip.deblur(image, PSF, 0.02, boundary=boundary, noise=0.01, mask=mask, std=True)
    A = matrix_of(ip.Convolution(PSF, image.shape, boundary))[~mask.ravel()]
    L = matrix_of(ip.Gradient(image.shape, "periodic" if boundary == "periodic" else "reflect"))
    exact = 0.01 * np.sqrt(np.linalg.inv(A.T @ A + 0.02 * L.T @ L).diagonal())
    assert solution.std.ravel() == pytest.approx(exact, rel=1e-6)


def test_intervals_cover_photographs():
    photographs = samples.camera(), samples.coins(), samples.astronaut()[..., 1]
    pairs = [blurred(scene[80:240, 150:310] / 255) for scene in photographs]
    covered = [coverage(ip.deblur(image, PSF, std=True), truth) for image, truth in pairs]
    assert 0.91 < np.mean(covered) < 0.99


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "laplacian"},
        {"penalty": "identity"},
        {"penalty": "tv"},
        {"penalty": "gradient", "bounds": (0, None)},
        {"loss": ip.losses.Huber(0.02)},
    ],
)
def test_each_model_has_a_map_and_the_same_image(options):
    solution, plain = (ip.deblur(IMAGE, PSF, std=std, **options) for std in (True, False))
    assert plain.std is None and np.array_equal(solution.f, plain.f)
    assert coverage(solution, SCENE) > 0.88
    assert solution.std.min() > 0 and np.median(solution.std) < 4 * np.std(solution.f - SCENE)


@pytest.mark.parametrize("penalty", ["gradient", "tv"])
def test_each_channel_has_its_own_map(penalty):
    noisier = IMAGE + 0.1 * RNG.normal(size=IMAGE.shape)
    colour = np.stack([IMAGE, noisier, np.nan * IMAGE, 0 * IMAGE], -1).astype("f4")
    colour[20:30, 20:30, 0] = np.nan
    std = ip.deblur(colour, PSF, 0.01, penalty=penalty, std=True).std
    assert std.shape == colour.shape and std.dtype == "f4"
    assert np.isnan(std[..., 2]).all() and not std[..., 3].any()
    assert np.median(std[..., 1]) > 2 * np.median(std[..., 0])
    assert std[23:27, 23:27, 0].mean() > 1.1 * np.median(std[..., 0])


@pytest.mark.parametrize("penalty", ["tv", "gradient", "identity"])
def test_a_stack_of_scans(penalty):
    disc, angles = 1.0 * (np.hypot(*np.ogrid[-10:14, -12:12]) < 7), np.arange(0, 180, 10)
    clean = ip.Radon(disc.shape, angles, 24) @ disc
    sinograms = clean + np.reshape([0.1, 0.6], (2, 1, 1)) * RNG.normal(size=(2, *clean.shape))
    sinograms[0, 3, 5] = np.nan
    solution = ip.reconstruct(sinograms, angles, axis=None, penalty=penalty, std=True)
    assert solution.std.shape == (2, 24, 24) and solution.std.min() > 0
    assert coverage(solution, disc) > 0.9 and np.median(solution.std) < 0.5
    alone = ip.reconstruct(sinograms[1], angles, solution.lam, axis=None, penalty=penalty, std=True)
    assert solution.std[1] == pytest.approx(alone.std, rel=0.05)
