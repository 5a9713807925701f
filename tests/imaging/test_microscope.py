import numpy as np
import pytest
from scipy.signal import fftconvolve

from invprob.imaging import psfs

OIL = {"na": 1.4, "wavelength": 0.52, "index": 1.515}


def error(psf, truth):
    truth = truth / truth.sum()
    return np.linalg.norm(psf - truth) / np.linalg.norm(truth)


def gibson_lanni(z, side, pixel, na, wavelength, index, sample_index=None, depth=0):
    psfmodels = pytest.importorskip("psfmodels")
    indices = {"ni": index, "ni0": index, "ns": sample_index or index}
    return psfmodels.make_psf(
        z, side, dxy=pixel, NA=na, wvl=wavelength, pz=depth, model="scalar", **indices
    )


@pytest.mark.parametrize(
    ("lens", "dz", "pixel"),
    [
        (OIL, 0.2, 0.065),
        ({"na": 1.2, "wavelength": 0.68, "index": 1.33}, 0.3, 0.11),
        ({"na": 0.3, "wavelength": 0.45, "index": 1.0}, 3.0, 0.3),
    ],
)
def test_widefield_is_the_scalar_model(lens, dz, pixel):
    psf = psfs.microscope(**lens, spacing=(dz, pixel, pixel), shape=(15, 31, 31))
    assert error(psf, gibson_lanni(dz * np.arange(-7, 8), 31, pixel, **lens)) < 0.02


@pytest.mark.parametrize(("na", "depth"), [(1.25, 8.0), (1.4, 3.0)])
def test_a_mismatch_of_index_about_the_best_focus(na, depth):
    lens = OIL | {"na": na, "sample_index": 1.33, "depth": depth}
    z = depth + np.arange(-1, 3, 0.01)
    focus = z[gibson_lanni(z, 3, 0.005, **lens)[:, 1, 1].argmax()]
    psf = psfs.microscope(**lens, spacing=(0.25, 0.07, 0.07), shape=(15, 31, 31))
    assert error(psf, gibson_lanni(focus + 0.25 * np.arange(-7, 8), 31, 0.07, **lens)) < 0.04
    assert error(psf, psf[::-1]) > 0.1


@pytest.mark.parametrize("pinhole", [0, 1, 2.5])
def test_confocal_is_excitation_times_what_passes_the_pinhole(pinhole):
    grid = {"spacing": (0.2, 0.015, 0.015), "shape": (7, 161, 161)}
    emitted = psfs.microscope(**OIL, **grid)
    exciting = psfs.microscope(**OIL | {"wavelength": 0.45}, **grid)
    hole = psfs.disc(max(pinhole * 0.61 * 0.52 / 1.4 / 0.015, 0.1))[None]
    psf = psfs.microscope(**OIL, **grid, mode="confocal", excitation=0.45, pinhole=pinhole)
    assert error(psf, exciting * fftconvolve(emitted, hole, "same")) < 0.01


def test_one_plane_is_airys_pattern_in_any_unit():
    psf = psfs.microscope(na=0.5, wavelength=500, spacing=(61, 61), index=1, shape=(201, 201))
    assert error(psf, psfs.airy(10)) < 0.01


def test_an_even_shape_has_its_origin_at_half_its_size():
    options = OIL | {"spacing": (0.2, 0.05, 0.1)}
    even, odd = (psfs.microscope(**options, shape=s) for s in [(8, 20, 12), (9, 21, 13)])
    assert error(even, odd[:-1, :-1, :-1]) < 1e-9
    assert odd[4, 12, 6] == pytest.approx(odd[4, 10, 7], rel=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"wavelength": 520}, "one unit"),
        ({"spacing": (200, 100, 100)}, "one unit"),
        ({"sample_index": 1.33, "depth": 5000}, "one unit"),
        ({"index": 1.33}, "immersion"),
        ({"spacing": 0.1}, "dz, dy, dx"),
        ({"shape": (9, 9)}, "each axis"),
        ({"shape": (999, 999, 999)}, "limit"),
        ({"mode": "sted"}, "confocal"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        psfs.microscope(**OIL | {"spacing": (0.2, 0.1, 0.1)} | change)
