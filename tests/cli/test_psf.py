"""The forms of --psf, and what the command reads of the optics from a file."""

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose
from PIL import Image
from scipy.signal import fftconvolve
from skimage import data

import invprob as ip
from benchmarks.star_fields import error, field, gaussian, moffat, sampled

RNG = np.random.default_rng(0)
STACK = RNG.random((2, 6, 20, 24)).astype("f4")
QUICK = ("--lam", 1, "--penalty", "gradient", "--boundary", "periodic")


@pytest.fixture
def used(command):
    """Runs the command, and returns the psf that it saved and its line."""

    def run(image, *options):
        outcome = command(image, *QUICK, *options, "-fo", "out.tif", "--save-psf", "used.tif")
        assert (outcome.status, outcome.err) == (0, "")
        return tifffile.imread("used.tif"), outcome.out

    return run


def imagej(name, values, dz, pixel, unit="\\u00B5m"):
    metadata = {"axes": "ZCYX" if values.ndim == 4 else "ZYX", "spacing": dz, "unit": unit}
    tifffile.imwrite(
        name, values.astype("f4"), imagej=True, resolution=(1 / pixel,) * 2, metadata=metadata
    )


def test_a_measured_bead_is_freed_of_its_offset_centred_and_resampled(used):
    imagej("in.tif", STACK[0], 0.2, 0.1)
    bead = np.roll(sampled(gaussian(1.5, 4, 4), (15, 61, 61)), (2, -5), (0, 2))
    imagej("bead.tif", 100 + 1e6 * bead, 300, 50, unit="nm")
    psf, line = used("in.tif", "--psf", "bead.tif")
    assert error(psf, gaussian(2.28, 2.02, 2.02)) < 0.02
    assert "offset of 100 and centred on (9, 30, 25) and resampled from 0.667 × 2 × 2" in line
    assert "resampled" not in used("in.tif", "--psf", "bead.tif", "--oversampling", 1)[1]
    assert "0.667 × 3 × 3" in used("in.tif", "--psf", "bead.tif", "--spacing", 0.15)[1]


def test_voxel_sizes_that_cannot_both_be_right_are_refused(refused):
    imagej("in.tif", STACK[0], 0.2, 0.1)
    imagej("bead.tif", ip.psfs.gaussian([1, 1, 1]), 200, 100)
    assert "--oversampling 1" in refused("in.tif", "--psf", "bead.tif", "-o", "out.tif")


def test_a_fits_psf_is_resampled_by_the_pixel_scales(used):
    step, turn = 0.06 / 3600, np.radians(30)
    sky = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}
    sky |= {"CD1_1": -step * np.cos(turn), "CD1_2": step * np.sin(turn)}
    sky |= {"CD2_1": step * np.sin(turn), "CD2_2": step * np.cos(turn)}
    fits.writeto("in.fits", STACK[0, 0], fits.Header(sky))
    fits.writeto("psf.fits", ip.psfs.gaussian(4.5), fits.Header({"PIXELSCL": 0.02}))
    psf, _ = used("in.fits", "--psf", "psf.fits")
    assert_allclose(psf, ip.psfs.binned(ip.psfs.gaussian(4.5), 3), atol=1e-6)


def test_an_ome_file_gives_each_channel_its_microscope(used):
    channels = "".join(
        f'<Channel ID="Channel:0:{k}" EmissionWavelength="{nm}" ExcitationWavelength="{nm - 40}"/>'
        for k, nm in enumerate([460, 620])
    )
    description = f"""<?xml version="1.0"?>
        <OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">
        <Instrument ID="Instrument:0">
        <Objective ID="Objective:0" LensNA="0.3" Immersion="Air"/>
        <Objective ID="Objective:1" LensNA="1.2" Immersion="Water"/></Instrument>
        <Image ID="Image:0"><ObjectiveSettings ID="Objective:1"/>
        <Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="float" SizeX="24" SizeY="20" SizeZ="6"
        SizeC="2" SizeT="1" PhysicalSizeX="0.1" PhysicalSizeY="0.1" PhysicalSizeZ="400"
        PhysicalSizeZUnit="nm">{channels}<TiffData/></Pixels></Image></OME>"""
    tifffile.imwrite("in.ome.tif", STACK, description=description, metadata=None)
    psfs, line = used("in.ome.tif", "--psf", "confocal:pinhole=0.8", "--report", "report.png")
    lens = {"na": 1.2, "index": 1.333, "spacing": (0.4, 0.1, 0.1), "mode": "confocal"}
    red = ip.psfs.microscope(**lens, wavelength=0.62, excitation=0.58, pinhole=0.8)
    assert_allclose(psfs[1], red, atol=1e-9)
    assert psfs[0].max() > 1.5 * red.max() and "wavelength=460" in line
    expected = ip.deblur(STACK[1], red, 1, boundary="periodic").f
    assert_allclose(tifffile.imread("out.tif")[1], expected, atol=1e-5)
    tifffile.imwrite("both.tif", psfs, metadata={"axes": "CZYX"})
    assert_allclose(used("in.ome.tif", "--psf", "both.tif")[0], psfs, atol=1e-12)


def test_a_microscope_for_one_plane_without_metadata(used):
    np.save("in.npy", STACK[0, 0])
    psf, _ = used("in.npy", "--psf", "widefield:na=0.8,index=1,wavelength=500", "--spacing", 0.2)
    assert_allclose(psf, ip.psfs.microscope(na=0.8, index=1, wavelength=0.5, spacing=(0.2, 0.2)))


def test_a_psf_for_each_colour(used):
    Image.fromarray((255 * STACK[0, :3]).astype("u1").T).save("in.png")
    psfs, _ = used("in.png", "--channel-psfs", "gaussian:1", "disc:2", "gaussian:0.5")
    assert_allclose(psfs[1], np.pad(ip.psfs.disc(2), 2))


def test_stars_from_the_image_from_another_and_on_a_grid(used):
    profile = moffat(3)
    np.save("sky.npy", field(profile, (96, 160), 40, np.random.default_rng(1)))
    np.save("in.npy", STACK[0, 0])
    psf, line = used("sky.npy", "--psf", "stars")
    assert error(psf, profile) < 0.03 and "psf from the image's stars" in line
    assert_allclose(used("in.npy", "--psf", "stars:sky.npy")[0], psf, atol=1e-12)
    grid, _ = used("sky.npy", "--psf", "stars", "--grid", "1,2", "--report", "report.png")
    assert grid.shape[:2] == (1, 2) and error(grid[0, 1], profile) < 0.05
    first = tifffile.imread("out.tif")
    tifffile.imwrite("grid.tif", grid, metadata={"axes": "RMYX"})
    used("sky.npy", "--psf", "grid.tif")
    assert_allclose(tifffile.imread("out.tif"), first)


def test_masked_points_have_no_say_in_the_psf(used):
    rng, profiles = np.random.default_rng(1), [moffat(4), moffat(2.2)]
    sky = np.hstack([field(profile, (96, 96), 20, rng) for profile in profiles])
    np.save("sky.npy", sky)
    np.save("mask.npy", np.indices(sky.shape)[1] >= 96)
    assert error(used("sky.npy", "--psf", "stars")[0], profiles[0]) > 0.3
    assert error(used("sky.npy", "--psf", "stars", "--mask", "mask.npy")[0], profiles[0]) < 0.04


def test_beads_give_a_psf_with_depth(used):
    profile = gaussian(1.8, 1.2, 1.5)
    imagej("in.tif", field(profile, (24, 72, 72), 14, np.random.default_rng(1)), 0.2, 0.1)
    assert error(used("in.tif", "--psf", "beads")[0], profile) < 0.05


def test_a_saved_psf_has_its_origin_in_the_middle(used):
    np.save("in.npy", STACK[0, 0])
    np.save("psf.npy", [[1, 3]])
    assert_allclose(used("in.npy", "--psf", "psf.npy", "--center", "0,0")[0], [[0, 0.25, 0.75]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--psf widefield:na=1.4", "widefield:index=1.515,wavelength=520"),
        ("--psf widefield:na=0.8,index=1,wavelength=500", "--spacing"),
        ("--psf widefield:wavelength=0.5", "in nm"),
        ("--psf confocal:colour=red", "no setting"),
        ("--psf stars", "no unsaturated star"),
        ("--psf stars:gone.fits", "gone.fits is missing"),
        ("--psf stars --flip-psf", "do not apply"),
        ("--psf disc:2 --grid 3", "--psf stars"),
        ("--channel-psfs disc:2 disc:3", "2 psfs"),
        ("--psf disc:2 --save-psf psf.png", "fractions"),
        ("--psf disc:2 --save-psf in.npy -f", "an input"),
    ],
)
def test_refusals(refused, arguments, message):
    np.save("in.npy", STACK[0, 0])
    assert message in refused("in.npy", "-o", "out.npy", *arguments.split())


@pytest.mark.parametrize("options", [(), ("--psf", "disc"), ("--psf", "disc:5.5", "--refine")])
def test_the_psf_is_found_from_the_photograph(used, options):
    psf = ip.psfs.disc(4.3)
    image = fftconvolve(data.astronaut()[20:148, 150:278], psf[..., None], "valid")
    Image.fromarray(image.round().astype("u1")).save("in.png")
    found, _ = used("in.png", *options)
    assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(psf), rel=0.06)
