import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, signal
from skimage import data

import invprob as ip
from invprob.imaging.blind.pyramid import Pyramid

CAMERA = data.camera()[60:280, 150:370].astype(float)
ASTRONAUT = data.astronaut()[20:240, 110:330].astype(float)


def hook():
    """A shake that no reflection or turn maps to itself."""
    t = np.linspace(0, 1, 400)
    rows, columns = 9 * t**3 + 3 * np.sin(5 * t), 13 * t - 6 * t**6
    path = np.histogram2d(rows, columns, 15, [(-2, 13), (-2, 13)])[0]
    path = ndimage.gaussian_filter(path, 0.4)
    return path / path.sum()


def observed(scene, psf, noise=1.5):
    psf = psf.reshape(psf.shape + (1,) * (scene.ndim - psf.ndim))
    image = signal.fftconvolve(scene, psf, "valid")
    return image + noise * np.random.default_rng(0).standard_normal(image.shape)


def compressed(image):
    file = io.BytesIO()
    Image.fromarray(np.clip(image.round(), 0, 255).astype(np.uint8)).save(file, "JPEG", quality=85)
    return np.asarray(Image.open(file))


def likeness(a, b):
    """The cosine between two psfs at their best shift, smoothed to forgive a part of a pixel."""
    a, b = (ndimage.gaussian_filter(np.pad(psf, 3), 0.7) for psf in (a, b))
    return signal.correlate(a, b).max() / np.linalg.norm(a) / np.linalg.norm(b)


def width(psf):
    """The root mean square distance of the light from its centroid."""
    points = np.indices(psf.shape).reshape(psf.ndim, -1)
    return np.sqrt(np.trace(np.atleast_2d(np.cov(points, aweights=psf.ravel(), ddof=0))))


def test_shake_in_a_colour_jpeg():
    image = compressed(observed(ASTRONAUT, hook()))
    sol = ip.deblur(image)
    assert likeness(sol.psf, hook()) > 0.97 > 0.8 > likeness(sol.psf, hook()[::-1, ::-1])
    assert sol.psf.min() >= 0
    assert sol.psf.sum() == pytest.approx(1)
    offset = np.subtract(ndimage.center_of_mass(sol.psf), np.array(sol.psf.shape) // 2)
    assert abs(offset).max() <= 0.5

    def error(f):
        shifts = np.ndindex(15, 15)
        return min(
            np.std(f[8:-8, 8:-8] - ASTRONAUT[8 + i :, 8 + j :][:190, :190]) for i, j in shifts
        )

    assert error(sol.f) < 0.65 * error(image)
    np.testing.assert_allclose(ip.deblur(image, **sol.settings).f, sol.f, atol=1)


@pytest.mark.parametrize(
    "psf", [ip.psfs.disc(9.3), ip.psfs.gaussian(2.2), ip.psfs.motion(13, 32)], ids=range(3)
)
def test_auto_finds_the_kind_and_its_width(psf):
    found = ip.psfs.estimate(observed(CAMERA, psf), size=30)
    assert likeness(found, psf) > 0.993
    assert width(found) == pytest.approx(width(psf), rel=0.06)


@pytest.mark.parametrize("radius", [2.4, 28.0])
def test_radius_of_a_disc(radius):
    image = compressed(observed(data.camera()[:400, 50:450].astype(float), ip.psfs.disc(radius)))
    found = ip.psfs.estimate(image, "disc")
    assert width(found) == pytest.approx(width(ip.psfs.disc(radius)), rel=0.03)


def test_clipped_lights_hot_pixels_gaps_and_a_border_do_not_hide_the_shake():
    rng = np.random.default_rng(1)
    lights = ndimage.gaussian_filter(1e5 * (rng.random(CAMERA.shape) < 2e-4), 1.5)
    image = np.clip(observed(CAMERA + lights, hook()), 0, 255)
    image[rng.random(image.shape) < 1e-3] = 230
    image[150:170, 20:50] = np.nan
    assert likeness(ip.psfs.estimate(np.pad(image, 12), size=24), hook()) > 0.95


@pytest.mark.parametrize("image", [ASTRONAUT, np.full((60, 70), 3.0)])
def test_sharp_or_blank_picture_comes_back_as_it_was(image):
    sol = ip.deblur(image)
    assert sol.psf.shape == (1, 1)
    np.testing.assert_allclose(sol.f, image, atol=0.01)


def test_lines_that_run_one_way_are_not_taken_for_shake():
    wall = data.brick()[100:300, 100:300]
    assert np.std(ip.deblur(wall).f - wall) < 0.025 * 255


@pytest.mark.parametrize(
    "image",
    [
        np.random.default_rng(0).normal(size=(64, 80)),
        np.kron(np.random.default_rng(0).random((16, 16)) > 0.5, np.ones((8, 8))),
        np.tile(np.sin(np.arange(128.0)), (100, 1)),
    ],
    ids=["noise", "tiles", "waves"],
)
def test_spectrum_that_is_no_photographs_is_not_taken_for_a_blur(image):
    assert ip.psfs.estimate(image).shape == (1, 1)


def test_units_do_not_matter():
    image = observed(CAMERA, ip.psfs.gaussian(2.0))
    psfs = [ip.psfs.estimate(x, "gaussian") for x in (image, 1e-30 * image, 1e9 + image)]
    np.testing.assert_allclose(list(map(width, psfs[1:])), width(psfs[0]), rtol=5e-3)


@pytest.mark.parametrize("keyword", ["mask", "weights"])
def test_ignored_pixels_have_no_say(keyword):
    psf = ip.psfs.disc(4.0)
    image = observed(CAMERA, psf)
    ignored = np.zeros(image.shape, bool)
    ignored[60:140, 60:140] = True
    image[ignored] = 1000 * np.random.default_rng(0).random(80 * 80)
    given = {"mask": ignored} if keyword == "mask" else {"weights": 1.0 * ~ignored}
    sol = ip.deblur(image, "disc", 0.01, **given)
    assert width(sol.psf) == pytest.approx(width(psf), rel=0.02)


def test_frames_of_a_series_share_their_psf():
    psf = ip.psfs.disc(3.5)
    scenes = [np.zeros_like(CAMERA), *[CAMERA, ASTRONAUT[..., 1]] * 2]
    found = ip.psfs.estimate(np.stack([observed(x, psf) for x in scenes]), "disc", channel_axis=0)
    assert width(found) == pytest.approx(width(psf), rel=0.02)


def test_stars_give_their_own_width():
    rng = np.random.default_rng(0)
    sky = 100 + (rng.random((256, 256)) < 3e-3) * rng.exponential(3e3, (256, 256))
    psf = ip.psfs.gaussian(1.8)
    assert width(ip.psfs.estimate(observed(sky, psf, 3), size=20)) == pytest.approx(
        width(psf), rel=0.1
    )


def test_large_picture_is_read_where_edges_run_both_ways():
    picture = np.zeros((1, 640, 960), np.float32)
    picture[0, :, :400] = 5 * np.sin(np.arange(400))
    picture[0, 384:512, 640:768] = detail = np.random.default_rng(0).random((128, 128))
    regions = Pyramid(picture, np.ones(picture.shape, bool)).regions(1.0, 128, 128**2)
    np.testing.assert_allclose(regions.values, [detail], atol=1e-6)


@pytest.mark.parametrize("rough", [ip.psfs.gaussian(2.6), ip.psfs.gaussian(1.5)], ids=range(2))
def test_refined_psf_restores_as_well_as_the_true_one(rough):
    psf = ip.psfs.gaussian(2.0)
    image, truth = observed(CAMERA, psf), CAMERA[8:-8, 8:-8]
    true, unrefined, refined = (
        np.std(ip.deblur(image, given, penalty="gradient", refine=refine).f - truth)
        for given, refine in ((psf, False), (rough, False), (rough, True))
    )
    assert refined < 1.05 * true < 0.97 * unrefined


def test_refining_corrects_a_shape_and_keeps_its_origin():
    rough = np.pad(ndimage.rotate(hook(), 20, reshape=False, order=1), [(0, 6), (4, 0)])
    psf = ip.psfs.refine(observed(ASTRONAUT, hook()), rough)
    assert likeness(psf, hook()) > 0.97 > 0.9 > likeness(rough, hook())
    offsets = [np.subtract(ndimage.center_of_mass(k), np.array(k.shape) // 2) for k in (psf, rough)]
    np.testing.assert_allclose(*offsets, atol=0.5)


def test_refining_the_psf_of_a_signal():
    psf = ip.psfs.gaussian([3.0])
    steps = np.repeat(np.random.default_rng(0).random(30), 20)
    found = ip.psfs.refine(observed(steps, psf, 0.003), ip.psfs.gaussian([4.0]))
    assert width(found) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(
    ("image", "arguments", "message"),
    [
        (np.arange(500.0), {}, "only from a 2-D picture"),
        (np.ones((20, 64, 64)), {}, "psfs.microscope"),
        (CAMERA[:30], {}, "at least 48"),
        (CAMERA * 1j, {}, "complex"),
        (CAMERA * np.nan, {}, "Every pixel"),
        (CAMERA, {"psf": "blurry"}, "shake"),
        (CAMERA, {"center": (2, 2)}, "is to be estimated"),
    ],
)
def test_what_cannot_be_estimated_is_named(image, arguments, message):
    with pytest.raises(ValueError, match=message):
        ip.deblur(image, **arguments)


@pytest.mark.parametrize("size", [0, 200])
def test_size_must_fit_the_picture(size):
    with pytest.raises(ValueError, match="size is"):
        ip.psfs.estimate(CAMERA, size=size)
