"""`penalty="log"` on simulated stars and stacks, beside Richardson–Lucy and the truth."""

import itertools

import numpy as np
import pytest

import invprob as ip
from benchmarks import photon_scenes as scenes

PSF = ip.psfs.moffat(3, 2.5)
Y, X = np.indices((96, 96))
SKY = 60 + 300 * np.exp(-np.hypot(Y - 70, X - 70) / 12)
STARS = {(20, 22): 5e4, (24, 74): 1e5, (62, 60): 3e5}
TRUTH = SKY.copy()
TRUTH[*zip(*STARS, strict=True)] += list(STARS.values())
IMAGE = np.random.default_rng(0).poisson(ip.Convolution(PSF, TRUTH.shape) @ TRUTH).astype(float)
EMPTY = np.s_[50:, :25]


def restored(image=IMAGE, psf=PSF, **options):
    return ip.deblur(image, psf, penalty="log", **options)


@pytest.fixture(scope="module")
def sol():
    return restored()


def fluxes(f):
    return [(f - SKY)[np.hypot(Y - y, X - x) < 8].sum() / flux for (y, x), flux in STARS.items()]


def assert_good_stars(f):
    assert fluxes(f) == pytest.approx([1, 1, 1], abs=0.02)
    assert min(f[at] / IMAGE[at] for at in STARS) > 8
    assert (f - SKY)[EMPTY].std() < 0.8 * (IMAGE - SKY)[EMPTY].std()
    assert (f / SKY).min() > 0.5


def test_stars_sharpen_on_a_quiet_sky(sol):
    assert_good_stars(sol.f)
    assert (sol.penalty, sol.gap, sol.converged) == ("log", None, True)
    assert sol.noise == pytest.approx(IMAGE.mean() ** 0.5, rel=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": 1 / IMAGE},
        {"noise": np.sqrt(IMAGE)},
        {"noise": ip.NoiseModel(read=0, gain=1, offset=0)},
        {"loss": ip.losses.Poisson(), "bounds": (0, None)},
        {"boundary": "reflect"},
    ],
)
def test_what_is_known_of_the_noise_does_no_harm(options):
    assert_good_stars(restored(**options).f)


@pytest.mark.parametrize(("gain", "offset"), [(1e-9, 0), (1e9, 0), (1, -65), (3, 1e4)])
def test_the_result_follows_the_units(sol, gain, offset):
    f = (restored(gain * IMAGE + offset).f - offset) / gain
    assert np.std((f - sol.f) / np.sqrt(sol.f)) < (0.1 if offset < 0 else 0.02)


def test_single_precision_stays_single():
    assert restored(IMAGE.astype(np.float32)).f.dtype == np.float32


def test_the_settings_give_the_same_result_and_a_part_matches(sol):
    assert np.allclose(ip.deblur(IMAGE, **sol.settings).f, sol.f, rtol=1e-3)
    part = ip.deblur(IMAGE[:, 37:], **sol.settings).f
    difference = (part - sol.f[:, 37:]) / np.sqrt(sol.f[:, 37:])
    assert difference[:, 15:].std() < 0.2


def test_settings_from_a_brighter_sky_do_not_clip_a_darker_one(sol):
    assert ip.deblur(IMAGE - 500, **sol.settings).f[EMPTY].mean() == pytest.approx(
        SKY[EMPTY].mean() - 500, abs=1
    )


def test_a_small_dark_cloud_is_not_raised_to_the_sky():
    truth = np.where(np.hypot(Y - 70, X - 15) < 5, 10, TRUTH)
    f = restored(np.random.default_rng(0).poisson(ip.Convolution(PSF, truth.shape) @ truth)).f
    assert f[68:73, 13:18].mean() == pytest.approx(10, abs=5)


def test_a_larger_lam_is_smoother(sol):
    assert (restored(lam=4 * sol.lam).f - SKY)[EMPTY].std() < 0.7 * (sol.f - SKY)[EMPTY].std()


def test_a_background_is_left_out():
    glow = 20.0 + 2 * X
    image = IMAGE + np.random.default_rng(1).poisson(glow)
    f = restored(image, background=glow).f
    assert fluxes(f) == pytest.approx([1, 1, 1], abs=0.02)
    assert (f - SKY)[EMPTY].mean() == pytest.approx(0, abs=1.5)


def test_a_clipped_star_is_at_least_as_bright_as_the_ceiling():
    clipped = np.minimum(IMAGE, 5000)
    assert fluxes(clipped)[2] < 0.7
    f = restored(clipped, saturation=5000).f
    assert fluxes(f)[2] > 0.8
    assert (ip.Convolution(PSF, f.shape) @ f)[62, 60] > 10_000
    assert (f / SKY).min() > 0.6


def test_gaps_are_filled_and_their_values_ignored():
    mask = np.zeros(IMAGE.shape, bool)
    mask[60:80, 5:20] = mask[21] = True
    f = restored(np.where(mask, 1e9, IMAGE), mask=mask).f
    assert_good_stars(f)
    assert np.array_equal(f, restored(np.where(mask, np.nan, IMAGE)).f)


def test_light_weights_discount_their_pixels():
    spoilt, weights = IMAGE.copy(), np.ones(IMAGE.shape)
    spoilt[70:73, 10:13] += 100
    weights[70:73, 10:13] = 1e-3
    assert (restored(spoilt, weights=weights).f - SKY)[EMPTY].max() < 30


def test_each_channel_is_restored_as_it_would_be_alone(sol):
    dim = np.random.default_rng(2).poisson(IMAGE.T / 100).astype(float)
    image = np.stack([IMAGE, np.full_like(dim, np.nan), dim])
    both = restored(image)
    assert np.array_equal(both.f[0], sol.f)
    assert np.isnan(both.f[1]).all()
    assert np.array_equal(both.f[2], restored(dim).f)
    assert np.allclose(ip.deblur(image, **both.settings).f, both.f, 1e-3, equal_nan=True)


def test_bounds_hold():
    f = restored(bounds=(70, 1e4)).f
    assert (f.min(), f.max()) == pytest.approx((70, 1e4), rel=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (17, 9), (50,), (2, 9, 9)])
@pytest.mark.parametrize("level", [0.0, -3.0, 1e6])
def test_a_blank_image_stays_blank(shape, level):
    f = restored(np.full(shape, level), ip.psfs.gaussian([1.0] * len(shape))).f
    assert f == pytest.approx(level, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "mode", "photons", "gain"),
    [("filaments", "widefield", 300, 1.0), ("spots", "confocal", 100, 0.8)],
)
def test_a_stack_beats_the_best_step_of_richardson_lucy(kind, mode, photons, gain):
    image, psf, truth = scenes.stack(kind, mode, photons, seed=1, shape=(20, 40, 40))
    steps = itertools.islice(scenes.richardson_lucy(image, psf), 200)
    best = max(scenes.psnr(f, truth) for f in steps)
    f = restored(image, psf).f
    assert scenes.psnr(f, truth) > best + gain
    assert f.sum() == pytest.approx(truth.sum(), rel=0.02)
    assert f.min() >= -1e-5


def test_a_solve_that_is_cut_short_says_so():
    def stop(f):
        raise StopIteration

    for options, steps in ({"max_iter": 3}, 3), ({"callback": stop}, 1):
        with pytest.warns(ip.ConvergenceWarning, match=f"after {steps} of"):
            short = restored(**options)
        assert (short.converged, short.iterations) == (False, steps)


@pytest.mark.parametrize(
    "options",
    [
        {"std": True},
        {"lam": "gcv"},
        {"lam": -1},
        {"loss": ip.losses.Huber(1)},
        {"scale": 2.0},
        {"bounds": (5, 1)},
        {"lam": [1, 2]},
    ],
)
def test_what_it_cannot_do_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        restored(**options)


def test_the_poisson_loss_takes_a_stray_negative_count():
    counts = np.random.default_rng(0).poisson(3, (24, 24)).astype(float)
    options = {"loss": ip.losses.Poisson(), "bounds": (0, None)}
    counts[9, 9] = 0
    expected = ip.deblur(counts, PSF, 0.1, **options).f
    counts[9, 9] = -1
    assert ip.deblur(counts, PSF, 0.1, **options).f == pytest.approx(expected, abs=0.05)
    with pytest.raises(ValueError, match="Give the background"):
        ip.deblur(counts - 3, PSF, 0.1, **options)


@pytest.mark.parametrize("background", [3.0, np.linspace(1, 5, 32) * np.ones((32, 1))])
def test_the_poisson_loss_takes_a_background(background):
    ip.check_loss(ip.losses.Poisson(background=3.0), np.array([0.0, 1, 7]))
    counts = np.random.default_rng(0).poisson(2 + background, (32, 32))
    options = {"loss": ip.losses.Poisson(), "bounds": (0, None), "background": background}
    assert ip.deblur(counts, PSF, 3.0, **options).f.mean() == pytest.approx(2, abs=0.2)
