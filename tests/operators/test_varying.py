import numpy as np
import pytest
from scipy import ndimage
from scipy.interpolate import RegularGridInterpolator
from skimage import data

import invprob as ip
from benchmarks.star_fields import gaussian, sampled

MODES = {"periodic": "wrap", "reflect": "reflect", "zero": "constant"}
SCENE = data.camera()[100:196, 180:292] / 255


def widening(shape, low=1.0, high=2.5):
    widths = np.linspace(low, high, 3)
    psfs = [[sampled(gaussian(y, x), (17, 17)) for x in widths] for y in widths]
    return ip.VaryingConvolution(psfs, shape)


@pytest.mark.parametrize("boundary", MODES)
@pytest.mark.parametrize("size", [(3, 4), (8, 9)])
def test_each_pixel_is_blurred_by_the_psf_interpolated_there(boundary, size):
    rng = np.random.default_rng(0)
    f, psfs = rng.normal(size=(11, 13)), rng.normal(size=(2, 3, *size))
    positions = [[1.5, 8], [-2, 4.2, 10]]
    psf_at = RegularGridInterpolator(positions, psfs)
    expected = np.zeros(f.shape)
    for pixel in np.ndindex(f.shape):
        psf = psf_at(np.clip(pixel, [1.5, -2], [8, 10]))[0]
        expected[pixel] = ndimage.convolve(f, psf, mode=MODES[boundary])[pixel]
    A = ip.VaryingConvolution(psfs, f.shape, boundary, positions=positions)
    np.testing.assert_allclose(A @ f, expected, atol=1e-12)
    ip.check_operator(A)


def test_a_part_blurs_a_crop_as_the_whole_does():
    A, window = widening(SCENE.shape), np.s_[50:, 10:70]
    inner = np.s_[8:, 8:-8]
    np.testing.assert_allclose((A.part(window) @ SCENE[window])[inner], (A @ SCENE)[window][inner])


@pytest.mark.parametrize("boundary", ["unknown", "reflect"])
def test_deblur_beats_the_mean_psf_in_few_steps(boundary):
    A = widening(SCENE.shape)
    image = A @ SCENE + 0.003 * np.random.default_rng(0).normal(size=SCENE.shape)
    sol = ip.deblur(image, A, 1e-3, boundary=boundary)
    mean = ip.deblur(image, A.psfs.mean(axis=(0, 1)), 1e-3, boundary=boundary)
    assert np.std(sol.f - SCENE) < 0.75 * np.std(mean.f - SCENE)
    assert sol.converged and sol.iterations < 150 and sol.psf is A


def test_a_grid_of_equal_psfs_is_one_psf():
    psf = np.random.default_rng(0).random((5, 6))
    A = ip.VaryingConvolution(np.multiply.outer([[1, 2], [3, 4]], psf), SCENE.shape)
    varying, fixed = (ip.deblur(SCENE, x, 0.01, tol=1e-12).f for x in (A, psf))
    np.testing.assert_allclose(varying, fixed, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ip.VaryingConvolution(np.ones((2, 5, 5)), (9, 9)), "axes for the grid"),
        (lambda: ip.VaryingConvolution(np.ones((2, 5)), 9, positions=[[4, 2]]), "rising"),
        (lambda: ip.VaryingConvolution(np.ones((2, 5)) * 1j, 9), "complex"),
        (lambda: ip.deblur(SCENE[1:], widening(SCENE.shape)), "part"),
        (lambda: ip.deblur(SCENE, widening(SCENE.shape), center=(1, 1)), "do not apply"),
        (lambda: ip.deblur(SCENE, ip.Identity(SCENE.shape)), "tikhonov"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_default_lam_is_that_of_the_mean_psf():
    A = widening(SCENE.shape)
    image = A @ SCENE + 0.01 * np.random.default_rng(0).normal(size=SCENE.shape)
    sol, mean = (ip.deblur(image, x, penalty="gradient") for x in (A, A.psfs.mean(axis=(0, 1))))
    assert sol.lam == pytest.approx(mean.lam)


@pytest.mark.slow
def test_tiles_follow_the_grid(monkeypatch):
    import dask.array

    scene = data.camera()[100:164] / 255
    A = widening(scene.shape, 0.8, 1.6)
    whole = ip.deblur(A @ scene, A, 1e-3).f
    monkeypatch.setattr("invprob.imaging.tiles.TILE_VALUES", 2**14)
    tiled = ip.deblur(dask.array.from_array(A @ scene), A, 1e-3).f
    assert tiled.numblocks[1] > 1 and np.std(tiled.compute() - whole) < 2e-3
