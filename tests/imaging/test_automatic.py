"""The automatic λ of the gradient penalty, on data as instruments and files give them."""

import io
from functools import partial

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image
from scipy import ndimage
from skimage import data as samples

import invprob as ip
from benchmarks.choice import classes
from invprob.imaging import frames
from tests.imaging.scenes import BLURRED, CAMERA, SHAKE, SHARP, observe, rms

deblur = partial(ip.deblur, penalty="gradient")


def as_jpeg(image):
    file = io.BytesIO()
    Image.fromarray(np.uint8(np.rint(255 * image.clip(0, 1)))).save(file, "JPEG", quality=85)
    return np.array(Image.open(file)) / 255


def resampled(image):
    return ndimage.shift(ndimage.shift(image, 0.5, mode="nearest"), -0.5, mode="nearest")


@pytest.mark.parametrize("spoil", [as_jpeg, resampled])
@pytest.mark.parametrize("psf", [ip.psfs.gaussian(1.5), ip.psfs.disc(3), ip.psfs.motion(9, 30)])
def test_noise_that_is_not_white(spoil, psf):
    blurred, sharp = observe(CAMERA, psf, noise=0.01)
    blurred = spoil(blurred)
    best = min(rms(deblur(blurred, psf, lam).f - sharp) for lam in (0.005, 0.015, 0.05))
    assert rms(deblur(blurred, psf).f - sharp) < min(1.15 * best, 0.9 * rms(blurred - sharp))


@pytest.mark.parametrize("scale", [255, 1e-8])
def test_the_choice_ignores_the_units(scale):
    plain, scaled = deblur(BLURRED, SHAKE), deblur(scale * (BLURRED - 0.5), SHAKE)
    assert scaled.lam == pytest.approx(plain.lam, rel=0.02)
    assert scaled.choice.noise == pytest.approx(plain.choice.noise * scale, rel=0.02)


@pytest.mark.parametrize("scale", [1e-22, 1e22])
def test_single_precision_in_physical_units(scale):
    plain, scaled = (deblur(np.float32(unit * BLURRED), SHAKE) for unit in (1, scale))
    np.testing.assert_allclose(scaled.f / scale, plain.f, atol=2e-3)


def test_missing_pixels_barely_move_the_choice():
    holed = np.where(np.random.default_rng(1).random(BLURRED.shape) < 0.05, np.nan, BLURRED)
    holed[30:60, 70:100] = np.nan
    assert 1 / 2 < deblur(holed, SHAKE).lam / deblur(BLURRED, SHAKE).lam < 2


def test_weights_beat_no_weights_where_the_noise_is_uneven():
    sigma = np.where(np.random.default_rng(1).random((60, 70)) < 0.3, 0.05, 0.005)
    image, sharp = BLURRED[:60, 60:130], SHARP[:60, 60:130]
    image = image + sigma * np.random.default_rng(2).normal(size=sigma.shape)
    weighted = deblur(image, SHAKE, weights=sigma**-2).f
    assert rms(weighted - sharp) < 0.8 * rms(deblur(image, SHAKE).f - sharp)


@pytest.mark.parametrize("batch_size", [2**22, 1])
def test_colours_share_one_lam_even_if_one_is_empty(batch_size, monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_SIZE", batch_size)
    blurred, sharp = observe(samples.astronaut()[60:180, 160:290] / 255, SHAKE[..., None])
    blurred[..., 2] = sharp[..., 2] = 0
    sol = deblur(blurred, SHAKE)
    assert sol.choice.lam == sol.lam and rms(sol.f - sharp) < rms(blurred - sharp) / 2
    np.testing.assert_allclose(sol.f[..., 1], deblur(blurred[..., 1], SHAKE, sol.lam).f, atol=0.02)


@pytest.mark.parametrize("hdu", range(3))
def test_hubble_galaxies_keep_their_flux_and_a_quiet_sky(data, hdu):
    image = fits.getdata(data / "astro/AEGIS_F814w_images_01.fits", hdu)
    f = deblur(image, fits.getdata(data / "astro/AEGIS_F814w_PSF_images_01.fits", hdu)).f
    assert f.sum() == pytest.approx(image.sum(), rel=0.05)
    assert f[2:10].std() < 1.5 * image[2:10].std() and f.max() > 1.2 * image.max()


@pytest.mark.parametrize(("width", "count"), [(4, 5), (8, 30)])
def test_stars_under_a_wide_psf_are_sharpened(width, count):
    rng, psf, stars = np.random.default_rng(0), ip.psfs.gaussian(width), np.zeros((96, 96))
    stars[*rng.integers(2, 94, (2, count))] = rng.uniform(2e3, 5e4, count)
    image = ip.Convolution(psf, stars.shape, "zero") @ stars + rng.normal(size=stars.shape)
    assert ip.deblur(image, psf).f.max() > 2.5 * image.max()


def test_a_survey_map_with_nan_borders(data):
    image = fits.getdata(data / "formats/gc_bolocam_gps.fits")
    sol = deblur(image, ip.psfs.gaussian(1.9))
    assert sol.converged and np.isfinite(sol.f).all() and sol.f.max() > np.nanmax(image)


@pytest.mark.slow
def test_the_microscopy_stack(data):
    stack, psf, truth = (
        tifffile.imread(data / f"microscopy/bars_{name}.tif")
        for name in ("data", "kernel", "actual")
    )
    f = deblur(stack, psf, bounds=(0, None)).f
    assert f.min() >= 0 and np.corrcoef(f.ravel(), truth.ravel())[0, 1] >= 0.55


@pytest.mark.parametrize(
    "weights",
    [
        np.random.default_rng(3).lognormal(size=(90, 100)),
        np.random.default_rng(3).random((90, 100)) < 0.7,
        np.random.default_rng(3).random((90, 100)) < 0.15,
        np.exp(-np.linspace(0, 3, 100)) * np.ones((90, 1)),
    ],
)
def test_uneven_weights_and_many_gaps_get_a_good_lam_without_a_search(weights, monkeypatch):
    monkeypatch.setattr("invprob.choosing.choose.projected", None)
    psf, weights = ip.psfs.gaussian(1.5), 50 * weights
    image, sharp = (x[:90, 40:140] for x in observe(CAMERA, psf, noise=0))
    image += 0.07 * np.random.default_rng(4).normal(size=image.shape) / (weights + 1e-9) ** 0.5
    sol = deblur(image, psf, weights=weights)
    best = min(rms(deblur(image, psf, k * sol.lam, weights=weights).f - sharp) for k in (0.3, 3))
    assert rms(sol.f - sharp) < 1.03 * best


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_huge_weight_changes_little(dtype):
    image, weights = BLURRED[:60, 60:130].astype(dtype), np.ones((60, 70))
    weights[5, 5] = 2
    plain, sol = (deblur(image, SHAKE, weights=w) for w in (weights, weights**27))
    assert sol.lam == pytest.approx(plain.lam, rel=0.3) and rms(sol.f - plain.f) < 3e-3
    assert sol.iterations < 150


def test_the_benchmarks_first_cases_lose_little_and_would_lose_more_at_twice_the_lam():
    losses = []
    for name in "white_noise", "correlated_noise", "jpeg", "long_signals", "denoising":
        for case in classes.cases(name, count=5):
            lam = case.solve().lam
            errors = [case.error(case.solve(lam=k * lam).f) for k in (1, 2, 0.25, 0.5, 4)]
            losses.append(20 * np.log10(np.divide(errors[:2], min(errors))))
    chosen, doubled = np.mean(losses, axis=0)
    assert chosen < 0.2 < doubled


def psnr(f, truth):
    return -20 * np.log10(rms(f - truth))


def test_a_brick_wall_is_enlarged():
    wall = samples.brick()[100:228, 300:428] / 255
    A = ip.Downsample(wall.shape, 2) @ ip.Convolution(np.full((2, 2), 0.25), wall.shape)
    small, L = (
        A @ wall + 0.002 * np.random.default_rng(1).normal(size=(64, 64)),
        ip.Gradient(wall.shape),
    )
    best = psnr(ip.tikhonov(A, small, 1e-3, L=L).f, wall)
    assert psnr(ip.tikhonov(A, small, L=L).f, wall) > best - 0.3


@pytest.mark.parametrize("sigma", [0, 0.02, 0.1])
def test_a_brick_wall_is_filled_in(sigma):
    rng, wall = np.random.default_rng(1), samples.brick()[100:228, 300:428] / 255
    image = np.where(
        rng.random(wall.shape) < 0.5, wall + sigma * rng.normal(size=wall.shape), np.nan
    )
    best = max(psnr(deblur(image, [[1]], lam).f, wall) for lam in np.logspace(-3, 1, 9))
    sol = deblur(image, [[1]])
    assert psnr(sol.f, wall) > best - 0.4
    assert sol.choice.noise == pytest.approx(sigma, rel=0.2, abs=0.006)


def test_an_offset_does_not_mislead_the_identity_penalty():
    image, truth = BLURRED + 4, SHARP + 4
    errors = [
        rms(deblur(image, SHAKE, lam, penalty="identity").f - truth)
        for lam in ("auto", 3e-4, 1e-3, 3e-3)
    ]
    assert errors[0] < 1.05 * min(errors[1:])


def test_a_slope_does_not_move_the_choice():
    sloped = BLURRED + np.add.outer(np.arange(len(BLURRED)), np.arange(BLURRED.shape[1])) / 5
    assert deblur(sloped, SHAKE).lam == pytest.approx(deblur(BLURRED, SHAKE).lam, rel=0.05)


@pytest.mark.parametrize("gaps", [0, 0.4])
def test_a_given_noise_level_is_believed(gaps):
    image = np.where(np.random.default_rng(0).random(BLURRED.shape) < gaps, np.nan, BLURRED)
    low, true, high = (deblur(image, SHAKE, noise=sigma) for sigma in (0.001, 0.003, 0.03))
    assert 1.3 * low.lam < true.lam < high.lam / 10
    assert low.choice.noise == pytest.approx(0.001)
    assert rms(true.f - SHARP) < 1.02 * rms(deblur(image, SHAKE).f - SHARP)


def test_noise_a_little_too_low_is_not_turned_into_detail():
    psf = ip.psfs.gaussian(2)
    image, sharp = observe(CAMERA, psf, noise=0.01)
    low, true = (rms(deblur(image, psf, noise=sigma).f - sharp) for sigma in (0.007, 0.01))
    assert low < 1.05 * true


def test_the_correlation_of_the_noise_is_reported():
    psf = ip.psfs.disc(3)
    clean = observe(CAMERA, psf, noise=0)[0]
    white = np.random.default_rng(0).normal(size=clean.shape)
    for noise in white, ndimage.gaussian_filter(white, 0.7):
        choice = deblur(clean + 0.02 * noise / noise.std(), psf).choice
        assert choice.noise == pytest.approx(0.02, rel=0.15)
        assert choice.correlation == pytest.approx(
            np.mean(noise[1:] * noise[:-1]) / noise.var(), abs=0.1
        )


def bright_and_dim():
    psf, rng = ip.psfs.gaussian(1.5), np.random.default_rng(0)
    counts, truth = observe(100 + np.multiply.outer([6000, 80], CAMERA[:90, 40:140]), psf[None], 0)
    return rng.poisson(counts), psf, truth


@pytest.mark.parametrize("batch_size", [2**22, 1])
def test_a_dim_channel_is_restored_as_well_as_alone(batch_size, monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_SIZE", batch_size)
    counts, psf, truth = bright_and_dim()
    sol = deblur(counts, psf, channel_axis=0)
    for f, channel, sharp in zip(sol.f, counts, truth, strict=True):
        assert rms(f - sharp) < 1.02 * rms(deblur(channel, psf).f - sharp)
    assert sol.lam == sol.choice.lam == sol.member_lams[1] > 10 * sol.member_lams[0]
    again = deblur(counts, psf, sol.member_lams, channel_axis=0).f
    assert rms(again - sol.f) < 0.02 * rms(sol.f - truth)
    smoother = deblur(counts, psf, 2 * sol.lam, channel_axis=0).f
    assert rms(smoother[1] - truth[1]) < rms(counts[1] - truth[1])


def test_like_frames_that_are_solved_apart_share_one_lam(monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_SIZE", 1)
    series = BLURRED + 0.01 * np.random.default_rng(0).normal(size=(6, *BLURRED.shape))
    sol = deblur(series, SHAKE)
    assert sol.member_lams == sol.lam


@pytest.mark.parametrize("shape", [(2,), (2, 1, 1), "frame", "image"])
def test_a_deviation_for_each_pixel_or_channel_is_a_weight(shape):
    image = np.stack([BLURRED[:40, :50], BLURRED[60:100, 60:110]])
    shape = {"frame": image.shape[1:], "image": image.shape}.get(shape, shape)
    sigma = np.random.default_rng(0).uniform(0.003, 0.01, shape)
    weights = (
        np.broadcast_to(sigma.reshape(2, 1, 1) if sigma.size == 2 else sigma, image.shape) ** -2.0
    )
    sol = deblur(image, SHAKE, noise=sigma, channel_axis=0)
    weighted = deblur(image, SHAKE, noise=1, weights=weights, channel_axis=0)
    np.testing.assert_allclose(sol.f, weighted.f, atol=1e-6)


def test_a_covariance_of_white_noise_is_its_deviation():
    image = BLURRED[:50, 60:120]
    covariance = ip.Covariance(0.003**2 * ip.Identity(image.shape))
    sol = deblur(image, SHAKE, noise=covariance, tol=1e-9)
    plain = deblur(image, SHAKE, sol.lam * 0.003**2, tol=1e-9)
    np.testing.assert_allclose(sol.f, plain.f, atol=1e-4)
    assert plain.lam == pytest.approx(deblur(image, SHAKE, noise=0.003).lam, rel=0.5)


def test_a_covariance_of_smoothed_noise_gives_a_sound_picture():
    psf, kernel = ip.psfs.disc(2), np.outer([1, 3, 1], [1, 3, 1]) / 25
    clean, sharp = observe(CAMERA[:70, 40:110], psf, noise=0)
    smoothing = ip.Convolution(kernel, clean.shape)
    image = clean + 0.05 * (smoothing @ np.random.default_rng(0).normal(size=clean.shape))
    sol = deblur(image, psf, noise=ip.Covariance(0.05**2 * smoothing @ smoothing))
    assert sol.converged and rms(sol.f - sharp) < 1.03 * rms(deblur(image, psf).f - sharp)


@pytest.mark.parametrize("depth", [3, 8, 20])
def test_a_thin_strip_gets_a_good_lam(depth):
    psf = ip.psfs.gaussian(1.5)
    image, sharp = observe(np.tile(samples.camera()[150 : 162 + depth] / 255, 3), psf, noise=0.004)
    errors = [rms(deblur(image, psf, lam).f - sharp) for lam in ("auto", 1e-3, 3e-3, 1e-2)]
    assert errors[0] < 1.05 * min(errors[1:])


def test_a_filled_margin_does_not_cancel_faint_noise():
    rng, psf = np.random.default_rng(0), ip.psfs.motion(13, 20)
    stars = rng.random((60, 110)) * (rng.random((60, 110)) < 0.02)
    image, sharp = observe(stars, psf, noise=3e-4)
    errors = [rms(deblur(image, psf, lam).f - sharp) for lam in ("auto", 1e-6, 1e-5, 1e-4)]
    assert errors[0] < 1.2 * min(errors[1:])
