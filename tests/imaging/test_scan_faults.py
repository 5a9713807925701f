"""Scans as instruments give them: stripes, zingers, a drifting axis, and many slices."""

from functools import partial

import numpy as np
import pytest
from skimage import data
from skimage.transform import resize

import invprob as ip
from invprob.core import limits
from invprob.imaging.scans.sinograms import filled

N, AXIS = 96, 49.3
HALF_TURN, TURN = np.arange(0, 180, 2.0), np.arange(0, 360, 4.0)
Y, X = np.ogrid[-1 : 1 : 2j * N, -1 : 1 : 2j * N]
BODY = np.hypot(X, Y) < 0.8
OBJECTS = {
    "discs": BODY * 0.5 + (np.hypot(X - 0.3, Y) < 0.2) - 0.5 * (np.hypot(X, Y + 0.4) < 0.1),
    "ring": 0.3 * BODY + (abs(np.hypot(X, Y) - 0.5) < 1.5 / N),
    "rings": BODY * (1.0 + (np.sin(np.hypot(X, Y) * N / 2.2) > 0)),
    "wire": 1.0 * (np.hypot(X, Y) < 2 / N),
    "beads": 0.02 * BODY + (np.hypot(abs(X) - 0.4, Y - 0.3) < 1.6 / N),
    "bricks": BODY * resize(data.brick() / 255, BODY.shape),
}


def scan(name="discs", angles=HALF_TURN, axis=AXIS, detectors=N, fan=None, seed=0):
    """Line integrals up to 2, from finer pixels and with noise of 0.01; and the image."""
    fine = OBJECTS[name]
    g = ip.Radon(fine.shape, angles, detectors, axis=axis, pixel_size=0.5, fan=fan) @ fine
    noise = 0.01 * np.random.default_rng(seed).normal(size=g.shape)
    return 2 * g / g.max() + noise, 2 * fine.reshape(N, 2, N, 2).mean(axis=(1, 3)) / g.max()


def psnr(f, truth):
    return 10 * np.log10(np.ptp(truth) ** 2 / np.mean((f - truth) ** 2))


def spoilt(g):
    """With uneven gains, a wide stripe, a stuck detector and zingers; and the offsets."""
    rng = np.random.default_rng(1)
    offsets = 0.02 * rng.normal(size=N)
    offsets[30:32] += 0.3
    g = g + offsets
    g[:, 58] = 1.5
    g[rng.integers(len(g), size=20), rng.integers(N, size=20)] -= 0.8
    return g, offsets


@pytest.mark.parametrize(("angles", "fan"), [(HALF_TURN, None), (TURN, None), (TURN, (300, 300))])
def test_stripes_and_zingers_are_fitted(angles, fan):
    clean, truth = scan(angles=angles, fan=fan)
    g, offsets = spoilt(clean)
    sol = ip.reconstruct(g, angles, fan=fan)
    assert psnr(sol.f, truth) > 35
    assert np.flatnonzero(sol.ignored.all(axis=0)).tolist() == [58]
    assert 17 <= np.delete(sol.ignored, 58, axis=1).sum() <= 20
    # The image can stand in for offsets that vary slowly, so only their steps are known.
    assert np.diff(np.delete(sol.offsets - offsets, 58)).std() < 0.4 * 0.02 * 2**0.5
    direct = partial(ip.fbp, angles_deg=angles, axis=AXIS, fan=fan)
    assert psnr(direct(g), truth) > psnr(direct(g, clean=False), truth) + 6


@pytest.mark.parametrize("name", OBJECTS)
def test_a_clean_scan_is_not_harmed(name):
    g, truth = scan(name)
    for method in ip.reconstruct, ip.fbp:
        results = [method(g, HALF_TURN, axis=AXIS, clean=clean) for clean in (True, False)]
        cleaned, plain = (psnr(getattr(result, "f", result), truth) for result in results)
        assert cleaned > plain - 0.2
    assert ip.find_axis(g, HALF_TURN) == pytest.approx(AXIS, abs=0.1)


def test_faint_stripes_are_found_under_beam_hardening():
    g = scan("discs")[0]
    offsets = 0.005 * np.random.default_rng(2).normal(size=N)
    sol = ip.reconstruct(g - 0.15 * g**2 + offsets, HALF_TURN, axis=AXIS)
    assert np.std(sol.offsets - offsets) < 0.7 * offsets.std()


def test_a_ring_about_the_axis_outlasts_the_stripes():
    g, truth = scan("ring")
    f = ip.reconstruct(spoilt(g)[0], HALF_TURN, axis=AXIS).f
    ring = truth > 0.8 * truth.max()
    plain = ip.reconstruct(g, HALF_TURN, axis=AXIS).f
    assert f[ring].mean() == pytest.approx(plain[ring].mean(), rel=0.05)


@pytest.mark.parametrize("fault", ["slope", "hot column", "all"])
@pytest.mark.parametrize(
    ("angles", "fan"),
    [(HALF_TURN, None), (HALF_TURN[::4], None), (TURN, None), (TURN, (300, 300))],
)
def test_the_axis_withstands_a_poor_detector(angles, fan, fault):
    g = scan(angles=angles, fan=fan)[0]
    g = spoilt(g)[0] if fault == "all" else g
    g += np.linspace(0, 0.16, N) * (fault != "hot column")
    g[:, 88] += 3 * (fault != "slope")
    assert ip.find_axis(g, angles, fan) == pytest.approx(AXIS, abs=0.2)


def test_an_axis_that_drifts_is_followed():
    axes = np.linspace(46, 50, 6)
    stack = np.stack([scan(axis=axis, seed=k)[0] for k, axis in enumerate(axes)])
    stack[0] = 0.01 * np.random.default_rng(0).normal(size=stack[0].shape)
    sol, truth = ip.reconstruct(stack, HALF_TURN), scan()[1]
    assert sol.axis == pytest.approx(axes, abs=0.1)
    assert min(psnr(f, truth) for f in sol.f[2:]) > 35
    assert ip.fbp(stack, HALF_TURN, axis=axes)[5] == pytest.approx(
        ip.fbp(stack[5], HALF_TURN, axis=50)
    )
    with pytest.raises(ValueError, match="one for each slice"):
        ip.reconstruct(stack, HALF_TURN, axis=axes[1:])
    steady = np.stack([scan(seed=k)[0] for k in range(6)])
    assert isinstance(ip.find_axis(steady, HALF_TURN), float)


def test_a_half_acquisition_holds_the_whole_object():
    g, truth = scan(angles=TURN, axis=10.3, detectors=58)
    for f in ip.reconstruct(g, TURN).f, ip.fbp(g, TURN):
        assert f.shape == (N, N) and psnr(f, truth) > 27


@pytest.mark.parametrize("method", [ip.reconstruct, ip.fbp])
def test_the_transmission_of_a_weak_absorber_is_refused(method):
    g = scan()[0]
    with pytest.raises(ValueError, match="log"):
        method(np.exp(-0.02 * g) * np.linspace(1, 1.03, N), HALF_TURN)
    # The inside of a pipe is thinner in the middle too.
    offsets = np.arange(N) - 47.5
    pipe = np.sqrt(150**2 - offsets**2) - np.sqrt(140**2 - offsets**2)
    method(np.tile(pipe, (len(HALF_TURN), 1)), HALF_TURN, axis=None)


def test_gaps_are_filled_along_the_detector_and_then_across():
    g = np.random.default_rng(0).random((5, 9))
    g[g < 0.4] = g[2] = np.nan
    found, cells = filled(g), np.arange(9)
    for k in 0, 1, 3, 4:
        known = ~np.isnan(g[k])
        assert found[k] == pytest.approx(np.interp(cells, cells[known], g[k, known]))
    assert found[2] == pytest.approx((found[1] + found[3]) / 2)


FEW = np.arange(0, 180, 9.0)


@pytest.fixture(scope="module")
def volume():
    """A noisy scan of a rod that leans, in a ball; with an axis that drifts."""
    z, y, x = np.ogrid[-12:12, -23.5:24, -23.5:24]
    truth = 1.0 * (x**2 + y**2 + z**2 < 400) + (np.hypot(x - z / 4, y - 5) < 6)
    axes = np.linspace(23, 24.5, len(truth))
    g = np.stack(
        [ip.Radon((48, 48), FEW, 48, axis=a) @ f for a, f in zip(axes, truth, strict=True)]
    )
    return (g + 5 * np.random.default_rng(0).normal(size=g.shape)).astype("f4"), axes, truth


def test_slices_help_one_another(volume):
    g, axes, truth = volume
    sol = ip.reconstruct(g, FEW, axis=axes)
    apart = ip.reconstruct(g, FEW, sol.lam, axis=axes)
    assert sol.converged and sol.method == "filtered primal-dual" and sol.penalty == "tv"
    assert psnr(sol.f, truth) > psnr(apart.f, truth) + 1.6
    assert apart.f[3] == pytest.approx(ip.reconstruct(g[3], FEW, sol.lam, axis=axes[3]).f)
    assert ip.reconstruct(g, **sol.settings).f == pytest.approx(sol.f, abs=1e-5)


def test_a_volume_reaches_the_minimum_of_the_general_method(volume):
    g = volume[0][:4, ::2, 12:36:2].astype(float)
    options = {"axis": None, "margin": 0, "slice_spacing": 0.7, "tol": 1e-3}
    quick = ip.reconstruct(g, FEW[::2], 3, **options)
    general = ip.reconstruct(g, FEW[::2], 3, method="primal-dual", **options)
    assert quick.objective == pytest.approx(general.objective, rel=1e-3)


def test_unrelated_slices_are_solved_apart():
    stack = np.stack([scan(name, seed=k)[0] for k, name in enumerate(["discs", "ring", "bricks"])])
    assert ip.reconstruct(stack, HALF_TURN).settings["slice_spacing"] == np.inf
    with pytest.raises(ValueError, match="slice_spacing is 1"):
        ip.reconstruct(stack, HALF_TURN, penalty="gradient", slice_spacing=1)


def test_slabs_leave_no_seam(volume, monkeypatch):
    g, axes, truth = volume
    whole = ip.reconstruct(g, FEW, axis=axes)
    monkeypatch.setattr(limits, "SLAB_VOXELS", 1)
    slabs = ip.reconstruct(g, FEW, axis=axes)
    assert not np.array_equal(slabs.f, whole.f)
    assert (
        max(abs(psnr(a, t) - psnr(b, t)) for a, b, t in zip(slabs.f, whole.f, truth, strict=True))
        < 0.2
    )
    assert psnr(slabs.f, truth) == pytest.approx(psnr(whole.f, truth), abs=0.1)


@pytest.mark.slow
def test_a_dask_array_gives_a_lazy_volume(volume, monkeypatch):
    da = pytest.importorskip("dask.array")
    g, axes, _ = volume
    monkeypatch.setattr(limits, "SLAB_VOXELS", 1)
    weights = np.arange(48) != 30
    sol = ip.reconstruct(da.from_array(g, (5, 7, -1)), FEW, axis=axes, weights=weights)
    assert isinstance(sol.f, da.Array) and sol.f.numblocks[0] > 1 and sol.f.dtype == g.dtype
    assert sol.f.compute() == pytest.approx(ip.reconstruct(g, **sol.settings).f, abs=1e-4)
    assert sol.lam == pytest.approx(ip.reconstruct(g, FEW, axis=axes).lam, rel=0.1)
    with pytest.raises(ValueError, match="Slices come first"):
        ip.reconstruct(da.from_array(g.swapaxes(0, 1)), FEW)


@pytest.mark.slow
def test_the_neutron_scan_has_three_bad_detectors(data):
    counts = pytest.importorskip("tifffile").imread(data / "ct" / "neutron.tif")
    g = ip.sinogram_from_counts(counts, counts[:, :30].mean())
    sol = ip.reconstruct(g, np.linspace(0, 360, 459), tol=1)
    assert np.flatnonzero(sol.ignored.all(axis=0)).tolist() == [139, 314, 346]
