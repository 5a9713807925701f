"""Which scenes the default restores under `penalty="log"`."""

import numpy as np
import pytest
from skimage import data as samples

import invprob as ip
from benchmarks import photon_scenes, scenes
from invprob.imaging.photons.choice import is_photon_scene


def is_taken(image, psf):
    return is_photon_scene(image, None, psf, ip.NoiseModel().fitted(image, psf))


@pytest.mark.parametrize(("quality", "noise"), [(75, 0.01), (85, 0)])
@pytest.mark.parametrize("sigma", [1.0, 1.6, 2.5])
def test_a_jpeg_of_bright_lines_is_no_photon_scene(quality, noise, sigma):
    psf = scenes.gaussian(sigma)
    image, _ = scenes.blurred(samples.brick()[:256, :256] / 255, psf)
    assert not is_taken(scenes.jpeg(quality, noise)(image, np.random.default_rng(0)), psf)


@pytest.mark.parametrize("name", ["camera", "coins", "gravel", "page", "moon"])
def test_a_photograph_is_no_photon_scene(name):
    psf = scenes.disc(3)
    image, _ = scenes.blurred(getattr(samples, name)() / 255, psf)
    assert not is_taken(scenes.white(0.01)(image, np.random.default_rng(0)), psf)


@pytest.mark.parametrize("photons", [4, 1000])
@pytest.mark.parametrize("unit", [1, 1 / 255])
def test_cells_on_a_dark_ground_are_one_however_dim(photons, unit):
    image, psf, _ = photon_scenes.stack("shells", "confocal", photons, seed=0, shape=(128, 128))
    assert ip.deblur(unit * image, psf).penalty == "log"


@pytest.mark.parametrize("fwhm", [2, 6])
def test_crowded_stars_on_a_bright_sky_are_one(fwhm):
    rng, psf = np.random.default_rng(0), ip.psfs.moffat(fwhm, 3)
    scene = np.where(rng.random((128, 128)) < 0.05 / fwhm**2, 2000 / psf.max(), 0) + 1e4
    assert ip.deblur(rng.poisson(ip.Convolution(psf, scene.shape) @ scene), psf).penalty == "log"
