"""`NoiseModel` against cameras that are simulated with known parameters."""

import math

import numpy as np
import pytest
from scipy.signal import fftconvolve
from skimage import data

import invprob as ip
from benchmarks.scenes import jpeg

PSF = ip.psfs.disc(3)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def blurred(psf=PSF):
    return fftconvolve(data.camera()[60:260, 150:350] * 1.0, psf, "valid")


@pytest.mark.parametrize("scene", [data.camera, data.gravel, data.brick])
@pytest.mark.parametrize("sigma", [15, 50])
def test_white_noise_on_a_sharp_photograph(scene, sigma, rng):
    model = ip.NoiseModel().fitted(scene() + sigma * rng.normal(size=(512, 512)))
    assert model.read == pytest.approx(sigma, rel=0.06)
    assert (model.gain, model.saturation) == (0, math.inf)


def test_clipping_at_both_ends_is_neither_less_noise_nor_a_gain(rng):
    image = (1.5 * data.camera() - 40 + 25 * rng.normal(size=(512, 512))).clip(0, 255)
    model = ip.NoiseModel().fitted(image.round().astype(np.uint8))
    assert model.read == pytest.approx(25, rel=0.05)
    assert (model.gain, model.saturation) == (0, 255)


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e8])
def test_gain_and_offset_in_any_units(unit, rng):
    model = ip.NoiseModel().fitted(unit * (100 + 2.0 * rng.poisson(blurred())), PSF)
    assert model.gain / unit == pytest.approx(2, rel=0.05)
    assert model.offset / unit == pytest.approx(100, abs=4)


def test_a_given_offset_tells_the_read_noise(rng):
    light = np.linspace(0, 20, 300) ** 2 * np.ones((300, 1))
    image = 100 + 2.0 * rng.poisson(light) + 6 * rng.normal(size=light.shape)
    assert ip.NoiseModel(offset=100).fitted(image).read == pytest.approx(6, rel=0.1)
    assert ip.NoiseModel(read=6, gain=2).fitted(image).offset == pytest.approx(100, abs=2)


def test_a_stack_of_less_than_a_photon_a_voxel(rng):
    light = 0.2 + 5 * np.linspace(0, 1, 48) ** 4 * np.ones((24, 48, 1))
    model = ip.NoiseModel().fitted(rng.poisson(light))
    assert model.variance(np.array([0.2, 5])) == pytest.approx([0.2, 5], rel=0.15)


@pytest.mark.parametrize("missing", [0.05, 0.4])
def test_gaps_and_padding_do_not_count(missing, rng):
    image = np.pad(blurred() + 2 * rng.normal(size=(194, 194)), 40)
    image[rng.random(image.shape) < missing] = np.nan
    assert ip.NoiseModel().fitted(image, PSF).read == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("image", [np.ones((20, 20)), data.horse() * 1.0, np.ones(1)])
def test_a_drawing_has_no_noise(image):
    model = ip.NoiseModel().fitted(image)
    assert (model.read, model.gain, model.saturation) == (0, 0, math.inf)


def test_the_ceiling_of_the_data_lies_under_a_hot_pixel(rng):
    image = np.minimum(20 * blurred() + rng.normal(size=(194, 194)), 4095)
    image[5, 5] = 60_000
    model = ip.NoiseModel().fitted(image, PSF)
    assert model.saturation == 4095


def test_a_ceiling_that_compression_has_softened(rng):
    image = jpeg(90, 0.004)(np.minimum(1.25 * blurred() / 255, 1), rng)
    assert 250 / 255 <= ip.NoiseModel().fitted(image, PSF).saturation < 1
    assert ip.NoiseModel().fitted(jpeg(90, 0.004)(blurred() / 300, rng), PSF).saturation == math.inf


@pytest.mark.parametrize("unit", [1.0, np.float32(1e-25), np.float32(1e25)])
def test_bad_pixels_and_rows_are_found_and_stars_are_not(unit, rng):
    psf = ip.psfs.moffat(2.2, 2.5)
    scene = np.full((128, 128), 200.0)
    scene[*rng.integers(128, size=(2, 40))] += np.geomspace(1e2, 1e6, 40)
    image = rng.poisson(ip.Convolution(psf, scene.shape) @ scene).astype(type(unit)) * unit
    model = ip.NoiseModel().fitted(image, psf)
    assert not model.outlying(image, psf).any()

    bad = np.zeros(image.shape, bool)
    image[30, 60:62], image[0, 0], image[90, 20], image[:, 100] = 3000 * unit, 900 * unit, 0, 0
    bad[30, 60:62] = bad[0, 0] = bad[90, 20] = bad[:, 100] = True
    assert np.array_equal(model.outlying(image, psf), bad)
    assert not ip.NoiseModel(outliers=False).fitted(image).outlying(image, psf).any()


@pytest.mark.parametrize("psf", [PSF, ip.psfs.gaussian(0.8), ip.psfs.motion(9, 30)])
def test_a_photograph_has_no_outliers(psf, rng):
    image = blurred(psf)
    image += rng.normal(size=image.shape)
    assert ip.NoiseModel().fitted(image, psf).outlying(image, psf).mean() < 1e-3


@pytest.mark.parametrize(
    "given", [{"read": -1}, {"gain": np.nan}, {"offset": np.inf}, {"saturation": np.nan}]
)
def test_impossible_parameters_are_named(given):
    with pytest.raises(ValueError, match=next(iter(given))):
        ip.NoiseModel(**given)


def test_stars_under_a_narrow_psf_are_no_hot_pixels():
    rng, psf = np.random.default_rng(3), ip.psfs.gaussian(0.4)
    stars = rng.random((128, 128)) * (rng.random((128, 128)) < 0.02)
    f = ip.deblur(fftconvolve(stars, psf, "same") + 0.01 * rng.normal(size=stars.shape), psf).f
    assert abs(f - stars)[2:-2, 2:-2].max() < 0.2
