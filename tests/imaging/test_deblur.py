import numpy as np
import pytest
from scipy import ndimage

import invprob as ip
from invprob.compute import memory
from invprob.imaging import frames
from tests.imaging.scenes import BLURRED, CAMERA, SHAKE, SHARP, observe, rms


def dense_solution(image, psf, lam, weights):
    """The minimiser under a reflecting boundary, from SciPy's convolution and differences."""
    units = np.eye(image.size).reshape(-1, *image.shape)
    A = np.array([ndimage.convolve(unit, psf).ravel() for unit in units]).T
    differences = [np.diff(units, axis=k).reshape(image.size, -1) for k in range(1, units.ndim)]
    H = A.T * weights.ravel() @ A + lam * sum(D @ D.T for D in differences)
    return np.linalg.solve(H, A.T @ (weights * image).ravel()).reshape(image.shape)


def test_weights_and_mask_give_the_stated_minimiser():
    rng = np.random.default_rng(1)
    image, weights, mask = (
        BLURRED[:13, :11],
        rng.uniform(0.2, 5, (13, 11)),
        rng.random((13, 11)) < 0.1,
    )
    sol = ip.deblur(
        image, 7 * SHAKE, 0.02, boundary="reflect", weights=weights, mask=mask, tol=1e-14
    )
    np.testing.assert_allclose(
        sol.f, dense_solution(image, SHAKE, 0.02, weights * ~mask), atol=1e-6
    )


@pytest.mark.parametrize("penalty", ["gradient", "laplacian", "identity"])
def test_restores_up_to_the_edge(penalty):
    sol = ip.deblur(BLURRED, SHAKE, 1e-3, penalty=penalty)
    assert sol.converged and sol.f.shape == BLURRED.shape
    assert rms(sol.f - SHARP) < rms(BLURRED - SHARP) / (1.2 if penalty == "identity" else 3)


@pytest.mark.parametrize(("scale", "offset"), [(255, 0), (65535, 0), (1e-8, 0), (1e8, -5e7)])
def test_units_are_kept_and_nothing_is_clipped(scale, offset):
    plain = ip.deblur(BLURRED, SHAKE, 1e-3).f
    scaled = ip.deblur(scale * BLURRED + offset, SHAKE, 1e-3).f
    np.testing.assert_allclose((scaled - offset) / scale, plain, atol=1e-9)


def test_integers_do_not_wrap_and_single_precision_stays():
    step = np.repeat(np.array([[0, 255]], np.uint8), 16, axis=1).repeat(8, axis=0)
    f = ip.deblur(step, ip.psfs.gaussian(1), 1e-3).f
    assert f.dtype == np.float64 and f.min() < -1 and f.max() > 256
    assert ip.deblur(step.astype(">f4"), ip.psfs.gaussian(1), 1e-3).f.dtype == np.float32


def test_unequal_edges_and_a_cut_object_do_not_ring():
    y, x = np.indices((110, 130))
    scene = x / 130 + np.exp(-((y - 8) ** 2 + (x - 60) ** 2) / 200)
    blurred, sharp = observe(scene, ip.psfs.disc(6), noise=0)
    assert abs(ip.deblur(blurred, ip.psfs.disc(6), 1e-3).f - sharp).max() < 0.03
    assert abs(ip.deblur(blurred, ip.psfs.disc(6), 1e-3, boundary="periodic").f - sharp).max() > 0.5


def slope(shape, psf):
    """A blurred plane that rises by 25 a pixel along the last axis, under noise of 1."""
    grid = np.indices(np.add(shape, psf.shape) - 1)
    return observe(100 + 25.0 * grid[-1] + 3 * grid[0], psf, noise=1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lam": 0.3},
        {"lam": 0.5, "penalty": "laplacian"},
        {"lam": 0.3, "bounds": (0, None)},
        {"lam": 0.3, "loss": ip.losses.Huber(2)},
    ],
)
@pytest.mark.parametrize("shape", [(200,), (60, 70), (12, 20, 30)])
def test_a_steep_slope_does_not_tie_opposite_edges(shape, options):
    psf = ip.psfs.gaussian([1.3] * len(shape))
    image, plane = slope(shape, psf)
    assert rms(ip.deblur(image, psf, **options).f - plane) < 1


def test_the_edges_are_found_behind_gaps_and_outliers():
    psf = ip.psfs.disc(4)
    image, plane = slope((70, 80), psf)
    image[:, :6] = image[20:30, -4:] = np.nan
    image[40, -1] = image[0, 30] = 1e5
    f = ip.deblur(image, psf, 0.05, loss=ip.losses.Huber(2), tol=1e-9).f
    assert rms((f - plane)[:, 6:]) < 1.5


@pytest.mark.parametrize(
    ("penalty", "lam"), [("gradient", 0.02), ("laplacian", 0.02), ("identity", 0.02), ("tv", 0.002)]
)
def test_one_edge_does_not_feel_the_level_of_the_other(penalty, lam):
    image = BLURRED[:40, :90]
    raised = image + 30 * (1 + np.tanh(np.arange(-60, 30) / 3))
    tol = 1e-4 if penalty == "tv" else 1e-7
    plain, f = (ip.deblur(x, SHAKE, lam, penalty=penalty, tol=tol).f for x in (image, raised))
    assert abs(f - plain)[:, :10].max() < 0.01


def test_the_identity_penalty_does_not_pull_the_margin_to_zero():
    f = ip.deblur(BLURRED + 4, SHAKE, 1e-3, penalty="identity").f
    assert rms(f - 4 - SHARP) < 0.6 * rms(BLURRED - SHARP)


def test_the_identity_penalty_is_a_wiener_filter_away_from_the_edges():
    unknown, periodic = (
        ip.deblur(BLURRED, SHAKE, 0.1, penalty="identity", boundary=boundary, tol=1e-10).f
        for boundary in ("unknown", "periodic")
    )
    np.testing.assert_allclose(unknown[60:-60, 60:-60], periodic[60:-60, 60:-60], atol=1e-4)


@pytest.mark.parametrize("boundary", ["unknown", "periodic", "reflect", "zero"])
@pytest.mark.parametrize("size", [(3, 3), (4, 6), (1, 2), (40, 33)])
@pytest.mark.parametrize("given", [False, True])
def test_no_shift_on_any_path(boundary, size, given):
    image = np.random.default_rng(0).random((17, 23))
    center = (0, size[1] - 1) if given else None
    psf = np.zeros(size)
    psf[center or (size[0] // 2, size[1] // 2)] = 1
    f = ip.deblur(image, psf, 1e-6, boundary=boundary, center=center).f
    np.testing.assert_allclose(f, image, atol=1e-4)


def test_a_psf_deeper_than_the_stack():
    scene = np.zeros((23, 31, 29))
    scene[11, 14, 17] = 1
    psf = ip.psfs.gaussian([2, 1, 1])
    blurred, sharp = observe(scene, psf, noise=0)
    f = ip.deblur(blurred, psf, 1e-4).f
    assert len(psf) > len(f) and f.argmax() == sharp.argmax() and f.max() > 3 * blurred.max()


@pytest.mark.parametrize(
    "psf", [SHAKE / SHAKE.max(), np.round(28 * 9000 * SHAKE).astype(np.uint16)]
)
def test_the_psf_is_normalised(psf):
    f = ip.deblur(BLURRED, psf, 1e-3).f
    np.testing.assert_allclose(f, ip.deblur(BLURRED, SHAKE, 1e-3).f, atol=1e-9)
    assert f.sum() == pytest.approx(SHARP.sum(), rel=1e-3)


@pytest.mark.parametrize("psf", [ip.psfs.gaussian(2), ip.psfs.disc(5), np.eye(9)[::-1], SHAKE])
def test_a_psf_about_the_corner_is_named(psf):
    ip.deblur(BLURRED, psf, 1.0)
    padded = np.pad(psf, 12)
    with pytest.raises(ValueError, match=r"origin in the corner.*fftshift"):
        ip.deblur(BLURRED, np.fft.ifftshift(padded), 1.0)
    with pytest.raises(ValueError, match="origin in the corner"):
        ip.deblur(BLURRED, np.pad(psf, (0, 60)), 1.0)


def test_an_oversampled_psf():
    blurred, sharp = observe(CAMERA, ip.psfs.gaussian(np.sqrt(1.5**2 + 1 / 12)))
    f = ip.deblur(blurred, ip.psfs.gaussian(6), 1e-3, oversampling=4).f
    assert rms(f - sharp) < 0.7 * rms(blurred - sharp)


def test_nan_and_masked_pixels_are_not_observed():
    bad = np.random.default_rng(2).random(BLURRED.shape) < 0.03
    bad[40:46, 50:56] = bad[:, 99] = True
    holed, spoilt = np.where(bad, np.nan, BLURRED), np.where(bad, np.inf, BLURRED)
    f = ip.deblur(holed, SHAKE, 1e-3).f
    assert rms(f - SHARP) < rms(BLURRED - SHARP) / 2 and np.isnan(holed).sum() == bad.sum()
    for image, options in [
        (spoilt, {"mask": bad}),
        (spoilt, {"weights": ~bad}),
        (np.ma.array(spoilt, mask=bad), {}),
    ]:
        np.testing.assert_array_equal(ip.deblur(image, SHAKE, 1e-3, **options).f, f)


def test_the_callers_mask_is_left_alone():
    image = np.ma.array(np.where(BLURRED > 0.8, np.nan, BLURRED), mask=BLURRED < 0.05)
    ip.deblur(image, SHAKE, 1e-2, mask=np.eye(*BLURRED.shape))
    np.testing.assert_array_equal(image.mask, BLURRED < 0.05)


@pytest.mark.parametrize(
    ("count", "position", "channel_axis"),
    [(3, 2, None), (4, 2, None), (6, 0, None), (6, 2, -1), (2, 1, 1)],
)
def test_channels_are_restored_apart(count, position, channel_axis):
    planes = [BLURRED[7 * k : 7 * k + 30, 60:101] for k in range(count)]
    sol = ip.deblur(np.stack(planes, position), SHAKE, 1e-3, channel_axis=channel_axis, tol=1e-12)
    apart = [ip.deblur(plane, SHAKE, 1e-3, tol=1e-12) for plane in planes]
    np.testing.assert_allclose(sol.f, np.stack([part.f for part in apart], position), atol=1e-5)
    assert sol.objective == pytest.approx(sum(part.objective for part in apart))


def test_each_frame_keeps_its_own_pixels():
    series = np.stack([BLURRED[:40, :50]] * 4).reshape(2, 2, 40, 50)
    series[0, 0, :20] = series[0, 1, 20:] = series[1, 0] = np.nan
    sol = ip.deblur(series, SHAKE, 1e-3, channel_axis=(0, 1))
    apart = {k: ip.deblur(series[k], SHAKE, 1e-3) for k in [(0, 0), (0, 1), (1, 1)]}
    for index, part in apart.items():
        np.testing.assert_allclose(sol.f[index], part.f)
    assert np.isnan(sol.f[1, 0]).all()
    assert sol.gap == pytest.approx(sum(part.gap for part in apart.values()))


@pytest.mark.parametrize("shape", [(1, 1), (1, 20), (20, 1)])
def test_tiny_and_flat_images(shape):
    np.testing.assert_allclose(ip.deblur(np.full(shape, 3.0), SHAKE, 1e-2).f, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"psf": np.ones((3, 3, 3))}, "psf has 3 axes.*channel_axis"),
        ({"image": np.ones((20, 20, 9))}, "psf has 2 axes.*channel_axis"),
        ({"channel_axis": 2}, "channel_axis"),
        ({"psf": [[1, -1]]}, "sums to zero"),
        ({"psf": np.zeros((3, 3))}, "sums to zero"),
        ({"psf": SHAKE + 0j}, "psf is complex"),
        ({"psf": SHAKE * np.nan}, "psf has NaN"),
        ({"psf": 2.0}, "psfs.gaussian"),
        ({"center": (5, 0)}, "center"),
        ({"mask": np.zeros(BLURRED.shape[1])}, "mask has shape"),
        ({"mask": np.zeros(BLURRED.T.shape)}, "mask has shape"),
        ({"mask": np.ones(BLURRED.shape)}, "Every pixel"),
        ({"image": BLURRED * np.nan}, "Every pixel"),
        ({"image": np.where(BLURRED > 0.8, np.inf, 0)}, "infinite at.*index"),
        ({"image": np.ones((0, 9))}, "no pixel"),
        ({"weights": -np.ones(BLURRED.shape)}, "not negative"),
        ({"penalty": "smooth"}, "Choose one of"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        ip.deblur(**{"image": BLURRED, "psf": SHAKE, "lam": 0.01} | arguments)


def test_total_variation_keeps_edges_within_bounds():
    scene = np.kron(np.random.default_rng(0).random((4, 4)) > 0.5, np.ones((12, 12)))
    blurred, sharp = observe(scene, ip.psfs.disc(2.5), noise=0.01)
    colour = np.dstack([blurred, 1 - blurred])
    sol = ip.deblur(colour, ip.psfs.disc(2.5), 1e-3, penalty="tv", bounds=(0, np.ones(sharp.shape)))
    assert (
        sol.converged and sol.f.min() >= 0 and sol.f.max() <= 1 and sol.dual.shape == colour.shape
    )
    smooth = ip.deblur(blurred, ip.psfs.disc(2.5), 2e-3).f
    assert max(rms(sol.f[..., 0] - sharp), rms(1 - sol.f[..., 1] - sharp)) < rms(smooth - sharp) / 3


def test_the_height_of_hot_pixels_at_an_edge_does_not_matter():
    rng = np.random.default_rng(0)
    image, hot = 100 + 20 * rng.random((48, 48)), rng.random((48, 48)) < 0.08
    options = {"penalty": "gradient", "loss": ip.losses.Huber(2), "tol": 1e-8}
    low, high = (ip.deblur(np.where(hot, h, image), SHAKE, 0.1, **options).f for h in (65535, 1e9))
    assert abs(low - high).max() < 0.1 and 80 < high.min() < high.max() < 140


def test_a_robust_loss_passes_over_hot_pixels():
    image, sharp = BLURRED[:40, 60:100].copy(), SHARP[:40, 60:100]
    image[5::9, 4::7] = 1
    f = ip.deblur(image, SHAKE, 0.01, loss=ip.losses.Huber(0.01)).f
    assert rms(f - sharp) < rms(ip.deblur(image, SHAKE, 0.1).f - sharp) / 2


def test_a_warm_start_gives_the_same_answer():
    cold = ip.deblur(BLURRED, SHAKE, 1e-3, tol=1e-12)
    np.testing.assert_allclose(
        ip.deblur(BLURRED, SHAKE, 1e-3, tol=1e-12, x0=SHARP).f, cold.f, atol=1e-4
    )


@pytest.mark.parametrize(("side", "dtype"), [(20, float), (64, np.float32)])
def test_total_variation_leaves_a_blank_image_alone(side, dtype):
    sol = ip.deblur(np.full((side, side), 7.1, dtype), SHAKE, 1.0, penalty="tv", max_iter=50)
    assert sol.converged and not sol.iterations
    np.testing.assert_allclose(sol.f, 7.1, rtol=1e-6)


def test_an_earlier_solution_is_a_start():
    sol = ip.deblur(BLURRED, SHAKE, 1e-2, boundary="zero")
    assert ip.deblur(BLURRED, SHAKE, 1e-2, boundary="zero", x0=sol).iterations <= 1


def test_a_bound_of_the_wrong_shape_is_told_the_frame():
    with pytest.raises(ValueError, match=r"in shape \(9, 8\)"):
        ip.deblur(np.ones((9, 8, 3)), SHAKE, 1.0, bounds=(0, np.ones(3)))


def test_faint_tails_share_a_margin_at_no_cost():
    psf, rng = ip.psfs.airy(3), np.random.default_rng(0)
    scene = np.add.outer(np.arange(124.0), np.arange(124.0)) + 50 * rng.random((124, 124))
    image = ip.Convolution(psf, scene.shape, "valid") @ scene
    grids = set()
    shared, whole = (
        ip.deblur(image, psf, 1e-3, center=center, callback=lambda f: grids.add(f.shape)).f
        for center in (None, (30, 30))
    )
    assert min(grids) == (96, 96) < max(grids)
    assert np.std(shared - scene[30:-30, 30:-30]) < 1.02 * np.std(whole - scene[30:-30, 30:-30])


@pytest.mark.parametrize(
    ("shape", "psf", "options", "message"),
    [
        ((10**5, 10**5), SHAKE, {}, "result .* 40.0 GB .* in parts"),
        ((4, 300, 300), np.ones((3, 3, 3)), {"penalty": "tv"}, "grid of 15 × 320 × 320"),
        ((30, 30, 30), np.ones((151, 151, 151)), {"lam": 1.0}, "crop the psf"),
    ],
)
def test_work_too_large_for_memory_is_refused(shape, psf, options, message, monkeypatch):
    monkeypatch.setattr(memory, "spare_memory", lambda: 2e8)
    with pytest.raises(MemoryError, match=message):
        ip.deblur(np.broadcast_to(np.float32(1), shape), psf, **options)


def test_small_frames_under_a_wide_psf_are_batched_by_their_padded_size(monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_SIZE", 5000)
    sizes, series = [], np.random.default_rng(0).random((5, 6, 6))
    ip.deblur(series, np.ones((31, 31)), 1.0, callback=lambda f: sizes.append(f.size))
    assert 0 < max(sizes) <= 5000


def test_complex_images_keep_both_parts():
    image = BLURRED[:50, :60] + 1j * BLURRED[50:100, 60:120]
    sol = ip.deblur(image, SHAKE)
    parts = [ip.deblur(x, SHAKE, sol.lam).f for x in (image.real, image.imag)]
    assert 1 / 3 < sol.lam / ip.deblur(image.imag, SHAKE).lam < 3
    assert rms(abs(sol.f - parts[0] - 1j * parts[1])) < 1e-3


@pytest.mark.parametrize("lam", [-1, np.nan, "best"])
@pytest.mark.parametrize("penalty", ["gradient", "tv"])
def test_a_bad_lam_is_named(lam, penalty):
    with pytest.raises(ValueError, match="lam"):
        ip.deblur(BLURRED, SHAKE, lam, penalty=penalty)


def test_a_black_image_stays_black():
    assert not ip.deblur(np.zeros((40, 40)), SHAKE).f.any()


def test_the_limit_on_steps_is_reported():
    with pytest.warns(ip.ConvergenceWarning, match="max_iter"):
        assert not ip.deblur(BLURRED, SHAKE, 1e-4, max_iter=1).converged


def test_lam_zero_is_not_called_converged_at_the_tolerance_of_the_eye():
    with pytest.warns(ip.ConvergenceWarning):
        assert not ip.deblur(BLURRED, SHAKE, 0, max_iter=20).converged


def test_a_psf_in_colour_does_not_mix_the_colours():
    image, psf = np.dstack([BLURRED[:30, :30]] * 3), np.dstack([SHAKE] * 3)
    with pytest.raises(ValueError, match=r"in colour.*channel_axis=\(\)"):
        ip.deblur(image, psf, 0.01)
    assert ip.deblur(image, psf, 0.01, channel_axis=()).converged


@pytest.mark.parametrize("name", ["bias", "L", "prior", "lamda"])
def test_arguments_of_other_solvers_are_refused(name):
    with pytest.raises(TypeError, match=f"deblur.*{name}"):
        ip.deblur(BLURRED, SHAKE, **{name: True})


@pytest.mark.parametrize("options", [{"boundary": "zero"}, {"weights": np.float32(2)}])
def test_solves_that_hold_more_arrays_are_refused_sooner(options, monkeypatch):
    monkeypatch.setattr(memory, "spare_memory", lambda: 2e8)
    with pytest.raises(MemoryError, match="overlapping parts"):
        ip.deblur(np.broadcast_to(np.float32(1), (1600, 1600)), SHAKE, 1.0, **options)
