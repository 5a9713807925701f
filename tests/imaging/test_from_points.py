import numpy as np
import pytest
import tifffile
from astropy.io import fits
from skimage import data as pictures

import invprob as ip
from benchmarks.star_fields import error, field, gaussian, moffat, random_field, sampled

from_points = ip.psfs.from_points


@pytest.mark.parametrize("seed", range(4))
def test_a_crowded_field_with_galaxies_hot_pixels_and_saturation(seed):
    image, profile = random_field(seed)
    psf = from_points(image)
    assert error(psf, profile) < 0.03 and error(psf, profile, order=1) < 0.05
    assert psf.sum() == pytest.approx(1) and psf.min() >= 0


def test_beads_in_a_stack_whose_planes_have_their_own_backgrounds():
    profile = gaussian(1.8, 1.2, 1.5)
    stack = field(profile, (24, 72, 72), 14, np.random.default_rng(1))
    stack[15:] += 60
    assert error(from_points(stack, size=(15, 17, 17)), profile) < 0.03


def test_an_asymmetric_psf_keeps_its_orientation():
    def comet(y, x):
        return gaussian(1.3, 1.3)(y, x) + 0.15 * gaussian(1.5, 1.5)(y - 4, x + 3)

    assert error(from_points(field(comet, (160, 160), 25, np.random.default_rng(0))), comet) < 0.04


def test_units_gaps_and_colour():
    profile = moffat(3.2)
    image = field(profile, (128, 128), 25, np.random.default_rng(1))
    np.testing.assert_allclose(from_points(1e-9 * image - 1e-6), from_points(image), atol=1e-6)
    mask = np.zeros(image.shape, bool)
    mask[:, 40] = mask[60:90, 70:100] = True
    masked = from_points(np.where(mask, 1e6, image), mask=mask)
    assert error(masked, profile) < 0.03
    np.testing.assert_allclose(
        from_points(np.dstack([np.where(mask, np.nan, image)] * 3)), masked, atol=1e-6
    )


def test_a_field_whose_bright_stars_are_saturated():
    profile = moffat(3.5)
    image = field(profile, (200, 200), 80, np.random.default_rng(2), ceiling=3000)
    assert error(from_points(image), profile) < 0.05


def test_a_grid_follows_the_psf_over_the_field():
    rng, profiles = np.random.default_rng(0), [moffat(2.8), moffat(4.5, elongation=1.3)]
    image = np.hstack([field(profile, (160, 160), 30, rng) for profile in profiles])
    A = from_points(image, grid=(1, 2))
    assert A.domain.shape == image.shape and A.psfs.shape[:2] == (1, 2)
    assert all(error(psf, profile) < 0.04 for psf, profile in zip(A.psfs[0], profiles, strict=True))
    with pytest.raises(ValueError, match="coarser grid"):
        from_points(image, grid=12)


def test_one_bead_without_noise():
    profile = gaussian(1.5, 2)
    assert error(from_points(np.pad(sampled(profile, (25, 25)), 15)), profile) < 1e-3


def test_the_stars_of_m51_and_not_its_knots(data):
    image = fits.getdata(data / "astro/M51.fits")
    star = image[402:417, 434:449] - np.median(image[395:425, 425:455])
    psf = from_points(image, size=15)
    assert np.sum(psf**2) == pytest.approx(np.sum((star / star.sum()) ** 2), rel=0.1)


def test_measured_beads(data):
    stack = tifffile.imread(data / "microscopy/confocal_beads.tif")
    psf = from_points(stack, size=(15, 31, 31))
    bead = stack[17:32, 66:97, 60:91]
    assert np.corrcoef(psf.ravel(), bead.ravel())[0, 1] > 0.93


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.random.default_rng(0).normal(size=(99, 99)), {}, "no unsaturated star"),
        (np.zeros((30, 30)), {}, "no unsaturated star"),
        (np.pad([[9.0]], 20), {}, "wider than a pixel"),
        (pictures.camera(), {}, "not images of a point"),
        (np.ones(50), {}, "one plane"),
        (np.full((9, 9), np.nan), {}, "0 observed"),
        (np.ones((9, 9)), {"mask": np.ones(3)}, "mask has shape"),
        (np.pad(ip.psfs.gaussian(1.5), 9), {"size": 8}, "odd"),
    ],
)
def test_bad_input(image, options, message):
    with pytest.raises(ValueError, match=message):
        from_points(image, **options)
