import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.restoration import denoise_nl_means, inpaint_biharmonic

import invprob as ip

GREY = data.camera()[60:188, 150:278] / 255
COLOUR = data.astronaut()[60:156, 160:256] / 255


def psnr(f, truth):
    return -10 * np.log10(np.mean((f - truth) ** 2))


def noisy(x, sigma):
    return x + sigma * np.random.default_rng(0).standard_normal(x.shape)


def denoised(*arguments, **options):
    return ip.denoise(*arguments, **options).f


# What bm3d 4.0.3 reaches on the same data when it is told σ
@pytest.mark.parametrize(
    ("truth", "sigma", "peer"), [(GREY, 0.06, 31.63), (GREY, 0.2, 25.82), (COLOUR, 0.1, 30.12)]
)
def test_it_matches_bm3d_without_being_told_the_noise(truth, sigma, peer):
    solution = ip.denoise(noisy(truth, sigma))
    assert psnr(solution.f, truth) > peer - 0.05
    np.testing.assert_allclose(solution.noise, sigma, rtol=0.06)
    assert (solution.penalty, solution.gap) == ("patches", None)


@pytest.mark.parametrize(("factor", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e6), (255, -40)])
def test_the_units_do_not_matter(factor, offset):
    g = noisy(GREY[:64, :64], 0.1)
    assert np.std((denoised(factor * g + offset) - offset) / factor - denoised(g)) < 2e-4


def test_a_wild_pixel_leaves_the_rest_alone():
    g = noisy(GREY, 0.1).astype(np.float32)
    wild = g.copy()
    wild[3, 3] = 1e8
    found, expected = (psnr(denoised(x, 0.1)[40:], GREY[40:]) for x in (wild, g))
    assert found > expected - 0.05


def test_a_part_with_the_settings_matches_the_whole():
    g = np.random.default_rng(0).poisson(60 * data.astronaut()[:200, 200:260] / 255)
    whole = ip.denoise(g, strength=0.9)
    part = ip.denoise(g[40:], **whole.settings)
    assert np.std(part.f[60:] - whole.f[100:]) < 2e-3 * np.std(g - whole.f)


def test_clipped_noise_leaves_no_bias():
    truth = np.kron([[15, 240], [128, 40]], np.ones((64, 64)))
    g = np.clip(noisy(truth, 40), 0, 255).round().astype(np.uint8)
    f = denoised(g, 40)
    assert f.min() >= 0 and f.max() <= 255
    for block in np.s_[:56, :56], np.s_[:56, 72:]:
        assert abs(np.mean(f[block] - truth[block])) < 2.5 < 7 < abs(np.mean((g - truth)[block]))


def test_clipping_does_not_hide_the_noise_of_a_colour_picture():
    truth = data.astronaut()[80:220, 130:270] / 255
    g = np.clip(noisy(truth, 0.15), 0, 1)
    assert psnr(denoised(g), truth) > psnr(denoised(g, 0.15), truth) - 0.3


@pytest.mark.parametrize("peak", [3, 30])
def test_photon_noise_is_followed_and_flux_is_kept(peak):
    counts = np.random.default_rng(0).poisson(peak * GREY)
    f, as_white = denoised(counts), denoised(counts, np.sqrt(counts.mean()))
    assert psnr(f / peak, GREY) > psnr(as_white / peak, GREY) + 0.3
    assert f.sum() == pytest.approx(counts.sum(), rel=0.02)


def test_counts_of_zero_are_not_taken_for_clipping():
    counts = np.random.default_rng(0).poisson(0.3, (96, 96))
    assert denoised(counts).mean() == pytest.approx(counts.mean(), rel=0.03)


def test_correlated_noise_is_recognised():
    grain = ndimage.gaussian_filter(noisy(0 * GREY, 1.0), 0.7)
    g = GREY + 0.06 * grain / grain.std()
    solution = ip.denoise(g)
    assert solution.noise == pytest.approx(0.06, rel=0.15)
    assert psnr(solution.f, GREY) > psnr(denoised(g, 0.06), GREY) + 0.5


@pytest.mark.parametrize("texture", [data.grass, data.gravel, data.brick])
def test_texture_is_not_taken_for_noise(texture):
    truth = texture()[:128, :128] / 255
    g = noisy(truth, 0.08)
    assert psnr(denoised(g), truth) > psnr(denoised(g, 0.08), truth) - 0.3
    assert psnr(denoised(truth), truth) > 38


def test_odd_colours_cost_nothing():
    g = noisy(COLOUR, 0.1)
    usual, dim = psnr(denoised(g), COLOUR), np.array([1, 1e-3, 1])
    assert psnr(denoised(g * dim) / dim, COLOUR) > usual - 0.02
    with_alpha = denoised(np.dstack([g, np.ones(g.shape[:2])]))
    assert psnr(with_alpha[..., :3], COLOUR) > usual - 0.02
    np.testing.assert_allclose(with_alpha[..., 3], 1, atol=1e-6)
    first = denoised(np.moveaxis(g, -1, 0), channel_axis=0)
    np.testing.assert_allclose(np.moveaxis(first, 0, -1), denoised(g), atol=1e-3)


def test_a_grey_picture_saved_in_colour_is_as_good_as_in_grey():
    g = noisy(GREY, 0.1)
    assert psnr(denoised(np.dstack([g] * 3))[..., 1], GREY) > psnr(denoised(g), GREY) - 0.05


def test_the_slices_of_a_stack_help_each_other():
    truth = np.stack([GREY[k : k + 64, 2 * k : 2 * k + 64] for k in range(5)])
    g = noisy(truth, 0.1)
    assert psnr(denoised(g), truth) > psnr(np.stack([denoised(x) for x in g]), truth) + 0.7


def test_a_signal_beats_the_best_gaussian_filter():
    t = np.linspace(0, 1, 1500)
    truth = np.sin(9 * t) + (t > 0.3) + np.exp(-(((t - 0.7) / 0.005) ** 2))
    g = noisy(truth, 0.1)
    best = max(psnr(ndimage.gaussian_filter(g, width), truth) for width in (1, 1.5, 2, 3, 5))
    g[700:710] = np.nan
    assert psnr(denoised(g), truth) > best + 2.5


def test_gaps_are_filled_in():
    g, gaps = noisy(GREY, 0.05), np.random.default_rng(1).random(GREY.shape) < 0.3
    gaps[20:30, 90:100] = True
    f = denoised(np.where(gaps, np.nan, g))
    peer = denoise_nl_means(inpaint_biharmonic(g, gaps), 5, h=0.04, sigma=0.05)
    assert psnr(f, GREY) > psnr(peer, GREY) + 0.4
    np.testing.assert_array_equal(denoised(np.where(gaps, 1e9, g), mask=gaps), f)
    np.testing.assert_array_equal(denoised(np.ma.masked_array(g, gaps)), f)


def test_a_channel_with_no_pixel_stays_nan():
    g = noisy(COLOUR[:32, :32], 0.1)
    g[..., 1] = np.nan
    for f in denoised(g), ip.enlarge(g, 2).f:
        assert np.isnan(f[..., 1]).all() and np.isfinite(f[..., ::2]).all()


def test_a_lower_strength_keeps_more():
    g = noisy(GREY[:64, :64], 0.1)
    removed = [np.std(g - denoised(g, strength=k)) for k in (0.5, 1, 2)]
    assert removed == sorted(removed)
    np.testing.assert_allclose(denoised(g, 0), g, atol=1e-5)


@pytest.mark.parametrize("shape", [(1,), (5,), (1, 1), (3, 3), (1, 50), (9, 9, 3), (2, 2, 9, 9)])
def test_any_size_keeps_its_shape_and_precision(shape):
    g = noisy(np.zeros(shape), 1.0).astype(np.float32)
    before, f = g.copy(), denoised(g)
    assert (f.shape, f.dtype) == (shape, np.float32) and f.std() <= g.std()
    np.testing.assert_array_equal(g, before)
    np.testing.assert_allclose(denoised(np.full(shape, 7.0)), 7)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (1.0, {}, "no axis"),
        (np.zeros((0, 4)), {}, "no pixel"),
        (np.full((9, 9), np.nan), {}, "nothing to"),
        (np.where(GREY > 0.9, np.inf, GREY), {}, "infinite"),
        (GREY + 1j, {}, "complex"),
        ("photo.png", {}, "names a file"),
        (GREY, {"noise": -1}, "noise"),
        (GREY, {"noise": GREY}, "each pixel"),
        (COLOUR, {"noise": [1, 2]}, "2 channels"),
        (GREY, {"strength": 0}, "strength"),
        (GREY, {"channel_axis": 2}, "channel_axis"),
    ],
)
def test_bad_arguments(image, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ip.denoise(image, **options)


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_enlarging_beats_lanczos_and_agrees_with_the_data(factor):
    def binned(x):
        return x.reshape(96 // factor, factor, 96 // factor, factor).mean(axis=(1, 3))

    truth = GREY[:96, :96]
    f = ip.enlarge(binned(truth), factor, noise=0).f
    lanczos = Image.fromarray(binned(truth).astype(np.float32)).resize((96, 96), Image.LANCZOS)
    assert psnr(f, truth) > psnr(np.asarray(lanczos), truth) + 1
    assert np.std(binned(f) - binned(truth)) < 0.005


def test_enlarging_removes_noise_and_can_be_repeated():
    g = noisy(COLOUR[:64, :64].reshape(32, 2, 32, 2, 3).mean(axis=(1, 3)), 0.08)
    solution = ip.enlarge(g, 2)
    assert (
        psnr(solution.f, COLOUR[:64, :64]) > psnr(ip.enlarge(g, 2, noise=0).f, COLOUR[:64, :64]) + 4
    )
    np.testing.assert_array_equal(ip.enlarge(g, **solution.settings).f, solution.f)


@pytest.mark.parametrize(
    ("shape", "enlarged"), [((20,), (40,)), ((1, 1), (2, 2)), ((2, 9, 8), (2, 18, 16))]
)
def test_only_rows_and_columns_are_enlarged(shape, enlarged):
    assert ip.enlarge(noisy(np.zeros(shape), 1.0), 2).f.shape == enlarged


@pytest.mark.parametrize("factor", [0, 1.5, 10**6])
def test_a_bad_factor_is_refused(factor):
    with pytest.raises((ValueError, TypeError, MemoryError), match="factor"):
        ip.enlarge(GREY[:16, :16], factor)
