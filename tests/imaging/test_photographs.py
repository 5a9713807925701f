"""`deblur` with its defaults on photographs, and on scenes that the prior of patches would harm."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data as samples

import invprob as ip
from benchmarks import photographs
from benchmarks.scenes import captured, psnr
from tests.imaging.scenes import CAMERA, SHAKE, observe, rms

DISC = ip.psfs.disc(3)
FACE = CAMERA[20:130, 30:140]
COLOUR = samples.astronaut()[60:160, 160:260] / 255


def gain(image, psf, truth, **options):
    """Over the gradient penalty, in dB."""
    gradient = ip.deblur(image, psf, penalty="gradient")
    return psnr(ip.deblur(image, psf, **options).f, truth) - psnr(gradient.f, truth)


@pytest.mark.parametrize(
    ("scene", "psf", "noise", "least"),
    [
        (FACE, SHAKE, 0.01, 2.0),
        (FACE, DISC, 0.03, 0.9),
        (FACE, ip.psfs.gaussian(1.6), 0.01, 0.85),
        (COLOUR, DISC, 0.01, 1.9),
    ],
)
def test_patches_beat_the_gradient(scene, psf, noise, least):
    image, truth = observe(scene, psf[..., None] if scene.ndim == 3 else psf, noise)
    assert gain(image, psf, truth) > least


def test_the_solution_says_what_was_used_and_how_to_ask_again():
    image, truth = observe(FACE, DISC, 0.01)
    sol = ip.deblur(image, DISC)
    assert (sol.penalty, sol.gap, sol.converged) == ("patches", None, True)
    assert [sol.noise, sol.choice.noise] == pytest.approx([0.01, 0.01], rel=0.1)
    assert rms(ip.deblur(image, **sol.settings).f - sol.f) < 0.03 * rms(sol.f - truth)
    smoother = ip.deblur(image, **sol.settings | {"lam": 4 * sol.lam}).f
    assert rms(np.diff(smoother)) < 0.97 * rms(np.diff(sol.f))

    released = ip.deblur(image, DISC, 2 * sol.lam)
    assert released.penalty == "gradient" and released.gap is not None
    assert rms(released.f - truth) < 0.8 * rms(image - truth)


@pytest.mark.parametrize(("factor", "offset"), [(1e-8, 0), (65535, 1000)])
def test_the_units_do_not_matter(factor, offset):
    image, truth = observe(FACE[:70, :70], DISC, 0.01)
    plain, scaled = ip.deblur(image, DISC).f, ip.deblur(factor * image + offset, DISC).f
    assert rms((scaled - offset) / factor - plain) < 0.05 * rms(plain - truth)


@pytest.mark.parametrize(
    "scene",
    [
        ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(110, 110)), 4) * 2,
        0.15 * np.random.default_rng(1).normal(size=(110, 110)),
        samples.page()[:110, :110] / 255,
        samples.grass()[:110, :110] / 255,
        samples.camera()[200] / 255,
    ],
    ids=["smooth", "noise", "text", "grass", "signal"],
)
def test_other_scenes_take_no_harm(scene):
    psf = DISC if scene.ndim == 2 else DISC.sum(axis=0)
    image, truth = observe(scene, psf, 0.01)
    assert gain(image, psf, truth) > -0.2


def test_hot_pixels_cost_nothing():
    image, truth = observe(FACE, DISC, 0.004)
    clean = psnr(ip.deblur(image, DISC).f, truth)
    image[40, 40], image[70, 15], image[5, 90] = 16, 1.5, -1
    assert psnr(ip.deblur(image, DISC).f, truth) > clean - 0.2


def test_gaps_are_filled_in():
    image, truth = observe(FACE, DISC, 0.01)
    image[np.random.default_rng(1).random(image.shape) < 0.1] = np.nan
    assert gain(image, DISC, truth) > 1.6


def test_a_ceiling_is_found_and_its_highlights_do_not_ring():
    image, truth = observe(1.5 * FACE, DISC, 0.004)
    picture, truth = np.uint8(np.rint(255 * image.clip(0, 1))), truth.clip(0, 1)
    found, ignored = (ip.deblur(picture, DISC, saturation=s) for s in ("auto", None))
    assert found.settings["saturation"] == 255
    assert psnr(found.f.clip(0, 255) / 255, truth) > psnr(ignored.f.clip(0, 255) / 255, truth) + 5


@pytest.mark.parametrize("penalty", ["auto", "gradient"])
def test_clipped_pixels_stay_bright(penalty):
    psf = ip.psfs.disc(4)
    image = observe(1.3 * samples.camera()[60:200, 256:400] / 255, psf, 0.01)[0].clip(0, 1)
    f = ip.deblur(image, psf, penalty=penalty, saturation=0.98).f
    assert observe(f, psf, 0)[0][image[4:-4, 4:-4] >= 0.98].min() > 0.92


def test_a_psf_that_is_not_exact_is_allowed_for():
    image, truth = observe(CAMERA, ip.psfs.motion(11, 36), 0.002)
    psf = ip.psfs.motion(11, 30)
    sol, trusting = (ip.deblur(image, psf, psf_error=error) for error in (None, 0))
    assert sol.model_error > sol.noise == pytest.approx(0.002, rel=0.3)
    assert psnr(sol.f, truth) > psnr(trusting.f, truth) + 0.3


@pytest.mark.parametrize("gamma", [1.0, 2.2])
def test_a_photograph_is_deblurred_in_the_light_in_which_it_was_blurred(gamma):
    light, truth = observe(CAMERA**gamma, DISC, 0)
    image = light ** (1 / gamma) + 0.003 * np.random.default_rng(0).normal(size=light.shape)
    sol, other = ip.deblur(image, DISC), ip.deblur(image, DISC, gamma=3.2 - gamma)
    assert sol.settings["gamma"] == gamma
    assert psnr(sol.f, truth ** (1 / gamma)) > psnr(other.f, truth ** (1 / gamma)) + 4


def test_bounds_are_kept():
    f = ip.deblur(observe(FACE, DISC, 0.01)[0], DISC, bounds=(0.1, 0.7)).f
    assert (f.min(), f.max()) == pytest.approx((0.1, 0.7))
    assert 0.1 <= f.min() <= f.max() <= 0.7


@pytest.mark.parametrize("options", [{"std": True}, {"tol": 1e-4}, {"lam": "gcv"}])
def test_an_option_of_the_linear_solver_selects_it(options):
    assert ip.deblur(observe(FACE[:40, :40], SHAKE)[0], SHAKE, **options).penalty == "gradient"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "patches", "std": True}, "cannot use this std"),
        ({"penalty": "patches", "lam": 0}, "no prior"),
        ({"penalty": "patches", "bounds": (1, 0)}, "in that order"),
        ({"penalty": "patches", "image": FACE + 1j}, "real image"),
        ({"penalty": "patches", "image": FACE[0], "psf": [1, 2, 1]}, "2 or 3 axes"),
        ({"penalty": "tv", "gamma": 2.2}, "gamma"),
        ({"psf_error": -1}, "psf_error"),
        ({"saturation": "high"}, "saturation"),
        ({"saturation": -1}, "own units"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ip.deblur(**{"image": FACE[:40, :40], "psf": SHAKE} | options)


@pytest.mark.slow
def test_captured_photographs(data):
    scores = [score(ip.deblur(image, psf).f) for _, image, psf, score in list(captured())[::3]]
    assert np.mean(scores) > 32.7


@pytest.mark.slow
def test_clipped_lights_and_outliers_are_restored_as_well_as_published(data):
    for row in photographs.highlights():
        assert float(row["default"]) > float(row["published"])
