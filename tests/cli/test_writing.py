"""An output is whole and faithful, or it is refused before the solve and the old file stays."""

import errno
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps, PngImagePlugin
from skimage import data as samples

import invprob as ip
from invprob.cli import methods

SCENE = samples.camera()[100:148, 200:260]
OPTIONS = ("--psf", "gaussian:1", "--lam", "0.01")
GDAL_METADATA, GDAL_NODATA = 42112, 42113


@pytest.fixture(autouse=True)
def inputs(command):
    Image.fromarray(SCENE).save("in.png")


@pytest.fixture
def no_solve(monkeypatch):
    monkeypatch.setattr(methods, "deblur", lambda *_, **__: pytest.fail("it solved"))


@pytest.mark.parametrize(
    "suffix", ["png", "jpg", "webp", "bmp", "pgm", "tif", "ome.tif", "fits", "fits.gz", "npy"]
)
def test_a_disk_that_fills_at_any_point_keeps_the_old_file(command, refused, suffix):
    resource = pytest.importorskip("resource")
    output = Path(f"out.{suffix}")
    assert command("in.png", *OPTIONS, "-o", output).status == 0
    size, limits = output.stat().st_size, resource.getrlimit(resource.RLIMIT_FSIZE)
    output.write_text("old")
    for limit in (0, size // 2, size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            line = refused("in.png", *OPTIONS, "-o", output, "--force")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert output.name in line and output.read_text() == "old"


def test_ctrl_c_while_writing_keeps_the_old_file(refused, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    Path("out.npy").write_text("old")
    assert "Interrupted" in refused("in.png", *OPTIONS, "-o", "out.npy", "--force")
    assert Path("out.npy").read_text() == "old"


@pytest.mark.parametrize("name", ["out.png", "report.svg"])
def test_a_file_that_appears_during_the_solve_is_kept(command, monkeypatch, name):
    def deblur(*arguments, **options):
        Path(name).write_text("precious")
        return ip.deblur(*arguments, **options)

    monkeypatch.setattr(methods, "deblur", deblur)
    outcome = command("in.png", *OPTIONS, "-o", "out.png", "--report", "report.svg")
    assert outcome.status == 1 and "exists" in outcome.err
    assert Path(name).read_text() == "precious"


def test_links_and_modes_are_kept_and_the_link_names_the_format(command):
    for link, target in [("out.png", "picture"), ("report.pdf", "sheet")]:
        Path(target).touch(0o600)
        Path(link).symlink_to(target)
    assert command("in.png", *OPTIONS, "-o", "out.png", "--report", "report.pdf", "-f").status == 0
    for target, magic in [("picture", b"\x89PNG"), ("sheet", b"%PDF")]:
        assert Path(target).read_bytes().startswith(magic)
        assert Path(target).stat().st_mode & 0o777 == 0o600


def test_a_trailing_slash_makes_a_folder(copy):
    Image.fromarray(SCENE).save("in.gif")
    copy("in.png", "new/sharp/")
    copy("in.gif", "new/sharp/")
    assert sorted(os.listdir("new/sharp")) == ["in.gif.tif", "in.png"]


def test_a_read_only_folder_is_refused_before_the_solve(refused, no_solve, monkeypatch):
    def deny(*_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(os, "open", deny)
    assert "Read-only file system: 'out.png'" in refused("in.png", *OPTIONS, "-o", "out.png")


@pytest.mark.parametrize(
    ("values", "output", "message"),
    [
        (SCENE.astype("i8"), "out.ome.tif", "'int64' not supported"),
        (np.zeros((2, 70000), "u1"), "out.jpg", "65,500 pixels"),
        (np.zeros((17000, 2), "u1"), "out.webp", "16,383 pixels"),
        (np.dstack([SCENE] * 4), "out.bmp", "RGB with alpha"),
        (np.dstack([SCENE] * 3), "out.pgm", "RGB"),
        (np.dstack([SCENE] * 3).astype("u2"), "out.ppm", "uint16"),
        (SCENE, "n" * 300 + ".png", "too long"),
    ],
)
def test_an_unsuitable_output_is_refused_before_the_solve(
    refused, no_solve, values, output, message
):
    np.save("in.npy", values)
    assert message in refused("in.npy", *OPTIONS, "-o", output)


@pytest.mark.parametrize(
    ("shape", "options", "axes"),
    [
        ((3, 9, 14), [], "ZYX"),
        ((3, 9, 14), ["--axes", "TYX"], "TYX"),
        ((2, 3, 9, 14), [], "TZYX"),
        ((9, 14, 1), [], "YX"),
        ((9, 14, 6), ["--axes", "YXC"], "YXS"),
    ],
)
def test_a_plain_stack_becomes_ome(copy, shape, options, axes):
    stack = np.random.default_rng(0).integers(0, 999, shape, "u2")
    tifffile.imwrite("in.tif", stack, photometric="minisblack")
    copy("in.tif", "out.ome.tif", *options)
    with tifffile.TiffFile("out.ome.tif") as file:
        assert file.is_ome and file.series[0].axes == axes
        assert_array_equal(file.asarray(), stack.squeeze())


def test_pages_with_a_description_become_ome(copy):
    pages = [Image.fromarray(SCENE + k) for k in np.arange(3, dtype="u1")]
    pages[0].save("in.tif", save_all=True, append_images=pages[1:], description="dish 4")
    copy("in.tif", "out.ome.tif")
    with tifffile.TiffFile("out.ome.tif") as file:
        assert file.series[0].axes == "ZYX" and ">dish 4<" in file.ome_metadata
        assert_array_equal(file.asarray(), pages)


def test_imagej_colour_as_floats(copy):
    colour = samples.astronaut()[:20, :30]
    tifffile.imwrite("in.tif", colour, imagej=True, resolution=(4, 4), metadata={"unit": "mm"})
    copy("in.tif", "out.tif", "--float")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].resolution == (4, 4) and file.shaped_metadata[0]["unit"] == "mm"
        assert_allclose(file.asarray(), colour.astype("f4"), atol=1e-2, strict=True)


def test_an_imagej_unit_outside_ascii(copy):
    description = "ImageJ=1.54f\nunit=µm\n".encode()
    tifffile.imwrite("in.tif", SCENE, description=description, metadata=None)
    copy("in.tif", "out.tif")
    assert "unit=\\u00B5m" in tifffile.tiffcomment("out.tif")


def test_ome_names_stay_text(copy):
    metadata = {
        "axes": "ZCYX",
        "Name": "007",
        "Description": "1,2 & <3>",
        "Channel": [{"Name": "1e3", "Fluor": "true"}, {"Name": "0488"}],
        "Plane": {"DeltaT": [0.5 * k for k in range(6)]},
    }
    tifffile.imwrite("in.ome.tif", np.ones((3, 2, 9, 14), "u1"), metadata=metadata)
    copy("in.ome.tif", "out.ome.tif")
    before, after = (
        ElementTree.tostring(ElementTree.fromstring(tifffile.tiffcomment(name))[0])
        for name in ("in.ome.tif", "out.ome.tif")
    )
    assert after == before and b'"007"' in after and b'Fluor="true"' in after


def test_png_text_is_kept(copy):
    text = {"Copyright": "© Zoë", "Title": "月", "Comment": "long " * 99}
    chunks = PngImagePlugin.PngInfo()
    for key, value in text.items():
        chunks.add_text(key, value, zip=key == "Comment")
    Image.fromarray(SCENE).save("in.png", pnginfo=chunks)
    copy("in.png", "out.png")
    with Image.open("out.png") as image:
        assert image.text == text


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif"])
def test_xmp_is_kept_without_its_orientation(copy, suffix):
    xmp, exif = b'<x dc:rights="mine" tiff:Orientation="6"/>', Image.Exif()
    exif[0x0112] = 6
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", xmp)
    options = (
        {"tiffinfo": {0x0112: 6, 700: xmp}}
        if suffix == "tif"
        else {"xmp": xmp, "pnginfo": chunks, "exif": exif}
    )
    Image.fromarray(SCENE).save(f"in.{suffix}", **options)
    copy(f"in.{suffix}", f"out.{suffix}")
    with Image.open(f"out.{suffix}") as image:
        assert image.info["xmp"] == b'<x dc:rights="mine" />'
        assert ImageOps.exif_transpose(image).size == SCENE.shape


def test_a_jpeg_comment_and_tiff_text_are_kept(copy):
    Image.fromarray(SCENE).save("in.jpg", comment="roll 7")
    tags = [(33432, "s", 0, "© Zoë".encode(), True)]
    tifffile.imwrite("in.tif", SCENE, description="roll 7", extratags=tags, metadata=None)
    copy("in.jpg", "out.jpg")
    copy("in.tif", "out.tif")
    with Image.open("out.jpg") as image, tifffile.TiffFile("out.tif") as file:
        assert image.info["comment"] == b"roll 7" and file.pages[0].description == "roll 7"
        assert file.pages[0].tags["Copyright"].value == "© Zoë"


def test_gdal_keeps_its_scale_and_drops_stale_statistics(copy):
    scale = '<Item name="SCALE" sample="0" role="scale">0.01</Item><Item name="unit">°C</Item>'
    text = f'<GDALMetadata>{scale}<Item name="STATISTICS_MEAN" sample="0">9</Item></GDALMetadata>'
    tifffile.imwrite("in.tif", SCENE, extratags=[(GDAL_METADATA, "s", 0, text.encode(), True)])
    copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].tags[GDAL_METADATA].value == f"<GDALMetadata>{scale}</GDALMetadata>"


@pytest.mark.parametrize(
    ("dtype", "no_data", "levels", "options"),
    [
        ("u1", 0, (2, 200), []),
        ("u1", 255, (253, 50), []),
        ("i2", 0, (-1, 1), ["--lam", "30"]),
        ("f4", 0, (2, 200), ["--nonnegative"]),
    ],
)
def test_only_missing_pixels_are_written_as_no_data(command, dtype, no_data, levels, options):
    values = np.where(SCENE > 100, *levels).astype(dtype)
    values[:2, :2] = no_data
    tifffile.imwrite("in.tif", values, extratags=[(GDAL_NODATA, "s", 0, str(no_data), True)])
    for output, extra in [("out.tif", []), ("exact.npy", ["--float"])]:
        assert not command("in.tif", *OPTIONS, *options, *extra, "--keep-nan", "-o", output).status
    result, exact = tifffile.imread("out.tif"), np.load("exact.npy")
    assert_array_equal(result == no_data, values == no_data)
    assert_allclose(result, exact.clip(0, 255) if dtype == "u1" else exact, atol=1)


def test_alpha_may_equal_the_no_data_value(copy):
    values = np.dstack([SCENE.clip(1)] * 3 + [np.where(SCENE > 9, 255, 128).astype("u1")])
    values[..., :3] = values[..., :3].clip(1, 254)
    tags = [(GDAL_NODATA, "s", 0, "255", True)]
    tifffile.imwrite("in.tif", values, photometric="rgb", extratags=tags)
    copy("in.tif", "out.tif")
    assert_array_equal(tifffile.imread("out.tif"), values)


@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("checksum", [True, "datasum"])
def test_no_fits_checksum_goes_stale(command, kind, checksum):
    hdus = [fits.PrimaryHDU(), kind(SCENE), kind(SCENE.T)]
    fits.HDUList(hdus).writeto("in.fits", checksum=checksum)
    assert command("in.fits", *OPTIONS, "-o", "out.fits").status == 0
    with fits.open("out.fits", disable_image_compression=True) as after:
        assert all(hdu.verify_datasum() and hdu.verify_checksum() for hdu in after)
        assert "ZDATASUM" not in after[1].header
        assert "DATASUM" in after[1].header or kind is fits.CompImageHDU


@pytest.mark.parametrize(
    ("dtype", "compression", "options"),
    [
        ("u2", {}, ["--float"]),
        ("f4", {}, []),
        ("f8", {"quantize_method": 1}, []),
        ("i2", {"compression_type": "HCOMPRESS_1", "hcomp_scale": 900}, []),
        ("i2", {"compression_type": "PLIO_1"}, []),
    ],
)
def test_tile_compression_loses_nothing(command, dtype, compression, options):
    counts = np.random.default_rng(0).normal(900, 600, (32, 40)).clip(0).astype(dtype)
    hdus = [fits.CompImageHDU(counts, **compression), fits.CompImageHDU(counts.astype("f4"))]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto("in.fz")
    for output in ("out.fz", "out.npy"):
        assert command("in.fz", *OPTIONS, *options, "-o", output).status == 0
    assert_array_equal(fits.getdata("out.fz", 1), np.load("out.npy"))
    assert_array_equal(fits.getdata("out.fz", 2), fits.getdata("in.fz", 2))


@pytest.mark.parametrize("dtype", ["u4", "u8", "i8"])
def test_small_values_survive_in_wide_fits_integers(copy, dtype):
    fits.writeto("in.fits", SCENE.astype(dtype))
    copy("in.fits", "out.fits")
    values = fits.getdata("out.fits")
    assert values.dtype.name == np.dtype(dtype).name and np.array_equal(values, SCENE)
