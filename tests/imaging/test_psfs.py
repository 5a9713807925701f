import numpy as np
import pytest
from astropy.convolution import AiryDisk2DKernel, Moffat2DKernel
from scipy import ndimage

import invprob as ip
from invprob.imaging import psfs

BUILT = [
    psfs.gaussian(0.1),
    psfs.gaussian([2.2, 1, 0.7]),
    psfs.disc(0.2),
    psfs.disc(3.3),
    psfs.motion(0.5, 10),
    psfs.motion(12.5, 33),
    psfs.airy(1.7),
    psfs.moffat(2.0, 1.01),
]


def moments(psf):
    offsets = np.indices(psf.shape).reshape(psf.ndim, -1).T - np.array(psf.shape) // 2
    return psf.ravel() @ offsets, offsets.T * psf.ravel() @ offsets


@pytest.mark.parametrize("psf", BUILT)
def test_keeps_flux_and_position(psf):
    assert psf.sum() == pytest.approx(1) and psf.min() >= 0
    assert all(n % 2 for n in psf.shape)
    np.testing.assert_allclose(psf, np.flip(psf), atol=1e-12)


def test_gaussian_is_scipys_filter():
    image = np.random.default_rng(0).random((30, 30))
    blurred = ndimage.convolve(image, ip.psfs.gaussian([2.5, 1]))
    np.testing.assert_allclose(blurred, ndimage.gaussian_filter(image, [2.5, 1]))


@pytest.mark.parametrize("radius", [0.6, 2.5, 4.2])
def test_disc_holds_the_area_of_each_pixel(radius):
    psf = psfs.disc(radius)
    n = len(psf)
    fine = (np.arange(100 * n) + 0.5) / 100 - n / 2
    inside = np.hypot(*np.ix_(fine, fine)) <= radius
    area = inside.reshape(n, 100, n, 100).mean(axis=(1, 3))
    np.testing.assert_allclose(psf * np.pi * radius**2, area, atol=3e-3)


def test_motion_along_the_axes_is_a_box():
    np.testing.assert_allclose(psfs.motion(9), np.ones((1, 9)) / 9)
    np.testing.assert_allclose(psfs.motion(9, 90), np.ones((9, 1)) / 9)


@pytest.mark.parametrize("angle", [20, 45, 110])
def test_motion_has_its_length_and_turns_anticlockwise(angle):
    variances, directions = np.linalg.eigh(moments(psfs.motion(21, angle))[1])
    down, right = directions[:, 1]
    assert np.degrees(np.arctan2(-down, right)) % 180 == pytest.approx(angle, abs=0.5)
    assert np.sqrt(12 * variances[1]) == pytest.approx(21, rel=0.02)


def test_airy_and_moffat_are_astropys():
    airy, moffat = psfs.airy(3.2), psfs.moffat(4.0, 3.0)
    gamma = 4.0 / (2 * np.sqrt(2 ** (1 / 3) - 1))
    np.testing.assert_allclose(airy, AiryDisk2DKernel(3.2, x_size=len(airy)).array, atol=1e-12)
    np.testing.assert_allclose(moffat, Moffat2DKernel(gamma, 3.0, x_size=len(moffat)).array)
    middle = len(moffat) // 2
    assert moffat[middle, middle + 2] == pytest.approx(moffat.max() / 2)


@pytest.mark.parametrize("factor", [2, 3, 4, 2.5])
def test_binning_neither_shifts_nor_rescales(factor):
    mean, covariance = moments(psfs.binned(psfs.gaussian(2.0 * factor), factor))
    np.testing.assert_allclose(mean, 0, atol=1e-12)
    assert covariance[0, 0] == pytest.approx(4 + 1 / 12, rel=0.01)


def test_binning_about_a_centre_between_samples():
    fine = np.random.default_rng(0).random((12, 12))
    blocks = fine.reshape(3, 4, 3, 4).sum(axis=(1, 3))
    np.testing.assert_allclose(psfs.binned(fine, 4, (5.5, 5.5)), blocks / fine.sum())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: psfs.gaussian(-1), "sigma is -1"),
        (lambda: psfs.gaussian([1, np.nan]), "sigma is nan"),
        (lambda: psfs.disc(1e9), "limit"),
        (lambda: psfs.motion(5, np.inf), "angle_deg"),
        (lambda: psfs.moffat(3, 1), "beta > 1"),
        (lambda: psfs.binned(np.ones((5, 5)), 0.5), "oversampling"),
        (lambda: psfs.binned(np.ones((5, 5)), 2, (5, 0)), "center"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
