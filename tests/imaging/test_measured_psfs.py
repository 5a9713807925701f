"""What `deblur` does to a psf as it comes, and with one for each channel."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from scipy import ndimage
from skimage import data as pictures

import invprob as ip
from benchmarks.star_fields import error, gaussian, moffat, sampled
from invprob.imaging.optics.measured import calibrated

SCENE = pictures.camera()[100:164, 200:272] / 255
Y, X = np.ogrid[-12:13, -12:13]


@pytest.mark.parametrize("shift", [(1, 0), (0, -2), (-8, 6)])
def test_a_bead_off_the_centre_of_its_crop_does_not_shift_the_image(shift):
    bead = ip.psfs.gaussian(1.5)
    image = ndimage.convolve(SCENE, bead)
    crop = np.roll(np.pad(bead, 12), shift, (0, 1))
    expected = ip.deblur(image, bead, 1e-3, boundary="reflect").f
    np.testing.assert_allclose(
        ip.deblur(image, crop, 1e-3, boundary="reflect").f, expected, atol=1e-3
    )
    assert calibrated(crop, center=(18, 18)).changes == []


@pytest.mark.parametrize("sigmas", [(1.6, 2.0), (2.0, 1.2, 1.2)])
def test_a_noisy_bead_on_a_cameras_offset(sigmas):
    profile, shape = gaussian(*sigmas), [33] * len(sigmas)
    bead = sampled(profile, shape)
    counts = np.random.default_rng(0).poisson(100 + 5000 * np.roll(bead, 3, 0) / bead.max())
    psf, _, changes = calibrated(counts.astype(np.uint16))
    assert error(psf, profile) < 0.05 and error(psf, profile, order=1) < 0.1 and psf.min() >= 0
    assert float(changes[0].split()[-1]) == pytest.approx(100, abs=1)
    assert calibrated(psf).changes == []


def shakes(count):
    """Random paths of a hand, each about its centroid or about the middle of its extent."""
    rng = np.random.default_rng(0)
    for k in range(count):
        path = np.cumsum(np.cumsum(rng.normal(size=(200, 2)), 0) + rng.normal(0, 5, 2), 0)
        path *= rng.uniform(2, 12) / np.ptp(path, axis=0).max()
        path -= path.mean(axis=0) if k % 2 else (path.min(axis=0) + path.max(axis=0)) / 2
        yield sum(np.exp(-((Y - y) ** 2 + (X - x) ** 2) / 0.8) for y, x in path)


def unchanged():
    z, y, x = np.ogrid[-16:16, -16:16, -16:16]
    cone = 1 + 2.0 * abs(z)
    lens = {"na": 1.3, "wavelength": 0.5, "index": 1.515, "spacing": (0.3, 0.1, 0.1)}
    coma = gaussian(1.5, 1.5)(Y, X) + 0.15 * gaussian(3, 4)(Y, X - 5)
    rng = np.random.default_rng(0)
    for shake in shakes(60):
        low, high = np.quantile(np.argwhere(shake > 0.01 * shake.max()), [0, 1], axis=0).astype(int)
        reach = np.maximum(12 - low, high - 12)
        yield from [shake, shake[*map(slice, 12 - reach, 13 + reach)]]
    yield from [
        (np.hypot(y, x) <= cone) / cone**2,
        ip.psfs.microscope(**lens, shape=(32, 16, 16)),
        ip.psfs.microscope(**lens, sample_index=1.33, depth=15, shape=(31, 31, 31)),
        coma,
        np.roll(coma, -2, axis=1),
        np.exp(-X / 3 - Y**2 / 4) * (X >= 0),
        1.0 * (X >= 0) * (X < 5) * (Y >= 0) * (Y < 5),
        np.roll(np.pad(ip.psfs.motion(9, 30), 8), 3, axis=1),
        1.0 * (X == 2) * (Y == -3),
        np.exp(-((np.arange(41) - 25) ** 2) / 8),
        gaussian(2, 2)(Y[1:] - 0.5, X[:, 1:] - 0.5),
        sampled(moffat(3, 1.1), (15, 15)),
        sampled(gaussian(10, 10), (9, 9)),
        ip.psfs.airy(2),
        np.ones((9, 9)),
        rng.random((9, 9)),
        gaussian(1.5, 1.5)(Y, X) + 0.01 * rng.normal(size=(25, 25)),
    ]


def test_shake_and_psfs_that_are_computed_or_asymmetric_pass_unchanged():
    assert [k for k, psf in enumerate(unchanged()) if calibrated(psf).changes] == []


def test_published_psfs_pass_unchanged_and_are_recovered_from_a_careless_crop(data):
    stacks = [
        tifffile.imread(data / f"microscopy/{x}.tif") for x in ("hollow_bead_psf", "bars_kernel")
    ]
    hubble = [fits.getdata(data / "astro/AEGIS_F814w_PSF_images_01.fits", k) for k in range(3)]
    with np.load(data / "levin/kernels.npz") as file:
        kernels = [np.flip(kernel) for kernel in file.values()]
    assert not any(calibrated(psf).changes for psf in stacks + hubble + kernels)
    changes = calibrated(stacks[0][4:, :-6] + 100).changes
    assert changes == ["less an offset of 100", "centred on (28, 32, 32)"]


@pytest.mark.parametrize("factors", [(0.5, 0.5), (1.3, 0.7), (1, 2.5)])
def test_resampling_to_finer_or_coarser_pixels(factors):
    def on_pixels(sigmas):
        return ip.psfs.binned(ip.psfs.gaussian(np.multiply(sigmas, 9)), 9)

    psf = calibrated(on_pixels(np.multiply(factors, 2.4)), oversampling=factors).psf
    assert error(psf, gaussian(*[np.sqrt(2.4**2 + 1 / 12)] * 2)) < 0.015


def test_a_dark_psf_on_a_bright_background_is_refused():
    with pytest.raises(ValueError, match="Invert it"):
        ip.deblur(SCENE, 255 - 255 * gaussian(1.5, 1.5)(Y, X), 1.0)


PSFS = [sampled(gaussian(s, s), (13, 13)) for s in (0.8, 1.3, 1.9)]
COLOUR = np.dstack([ndimage.convolve(SCENE, psf) for psf in PSFS])
COLOUR += 0.01 * np.random.default_rng(0).normal(size=COLOUR.shape)


@pytest.mark.parametrize(
    ("psf", "options"),
    [(PSFS, {}), ([np.pad(PSFS[0], 2), *PSFS[1:]], {}), (np.dstack(PSFS), {"channel_axis": -1})],
)
def test_each_channel_has_its_own_psf_mask_and_lam(psf, options):
    mask, lams = np.random.default_rng(1).random(COLOUR.shape) < 0.01, [0.01, 0.02, 0.005]
    sol = ip.deblur(COLOUR, psf, lams, mask=mask, tol=1e-10, **options)
    for k, own in enumerate(PSFS):
        alone = ip.deblur(COLOUR[..., k], own, lams[k], mask=mask[..., k], tol=1e-10)
        np.testing.assert_allclose(sol.f[..., k], alone.f, atol=2e-3)
    assert sol.member_lams.tolist() == lams and len(sol.psf) == 3


def test_the_settings_of_channels_in_a_series_ask_for_the_same_result():
    series = np.stack([np.moveaxis(COLOUR, -1, 0)] * 2)
    sol = ip.deblur(series, PSFS, channel_axis=(0, 1))
    assert np.std(sol.f - SCENE) < 0.8 * np.std(series - SCENE)
    np.testing.assert_allclose(ip.deblur(series, **sol.settings).f, sol.f, atol=0.01)
    with pytest.raises(ValueError, match="one psf for each channel"):
        ip.deblur(series, [*PSFS, PSFS[0]], channel_axis=(0, 1))
