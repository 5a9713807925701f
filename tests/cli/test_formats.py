"""Files as people save them come back as they were meant."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageOps

OPTIONS = ("--psf", "gaussian:1", "--lam", "0.01")
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def noise(shape, dtype=np.uint8):
    top = 255 if np.dtype(dtype).itemsize == 1 else 30000
    return np.random.default_rng(0).integers(1, top, shape).astype(dtype)


def png(path):
    return imagecodecs.png_decode(Path(path).read_bytes())


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("samples", [(), (2,), (3,), (4,)])
def test_png_keeps_depth_and_samples(copy, dtype, samples):
    values = noise((9, 14, *samples), dtype)
    Path("in.png").write_bytes(imagecodecs.png_encode(values))
    copy("in.png", "out.png")
    assert_array_equal(png("out.png"), values, strict=True)


@pytest.mark.parametrize(
    ("mode", "options", "shown"),
    [("P", {}, "RGB"), ("P", {"transparency": 255}, "RGBA"), ("1", {}, "L")],
)
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_palettes_and_bits_become_intensities(copy, mode, options, shown, suffix):
    Image.fromarray(noise((9, 14, 3))).convert(mode).save(f"in.{suffix}", **options)
    copy(f"in.{suffix}", "out.png")
    with Image.open(f"in.{suffix}") as image:
        assert_array_equal(png("out.png")[..., :3], np.array(image.convert(shown))[..., :3])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_orientation_is_applied_once(copy, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = orientation, "Maker"
    Image.fromarray(noise((9, 14, 3))).save(f"in.{suffix}", exif=exif, compression="tiff_lzw")
    copy(f"in.{suffix}", "out.png")
    with Image.open(f"in.{suffix}") as before, Image.open("out.png") as after:
        assert_array_equal(ImageOps.exif_transpose(after), ImageOps.exif_transpose(before))
        assert suffix == "tif" or after.getexif()[0x010F] == "Maker"


@pytest.mark.parametrize("source", ["png", "JPG", "tif"])
@pytest.mark.parametrize("target", ["png", "jpeg", "tiff"])
def test_colour_profile_and_resolution_are_kept(copy, source, target):
    Image.fromarray(noise((9, 14, 3))).save(f"in.{source}", icc_profile=SRGB, dpi=(300, 300))
    copy(f"in.{source}", f"out.{target}")
    with Image.open(f"out.{target}") as image:
        assert image.info["icc_profile"] == SRGB
        assert_allclose(np.array(image.info["dpi"], float), 300, rtol=1e-3)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_keeps_its_colour_model(copy, mode):
    Image.radial_gradient("L").resize((40, 30)).convert(mode).save("in.jpg", progressive=True)
    copy("in.jpg", "out.jpg")
    with Image.open("in.jpg") as before, Image.open("out.jpg") as after:
        assert after.mode == mode
        assert_allclose(np.array(after, float), np.array(before), atol=5)


RGB = {"photometric": "rgb"}
GREY = {"photometric": "minisblack"}
TIFFS = [
    ((9, 14), "u2", {"byteorder": ">", "compression": "lzw", "predictor": True}),
    ((9, 14), "i2", {"compression": "packbits", "bigtiff": True}),
    ((9, 14), "u2", {"bitspersample": 16, "tile": (16, 16)}),
    ((9, 14), "f2", {}),
    ((9, 14), "u4", {}),
    ((9, 14), "f8", {"resolution": (5.5, 5.5), "resolutionunit": "centimeter"}),
    ((3, 9, 14), "u1", RGB | {"planarconfig": "separate"}),
    ((9, 14, 4), "u2", RGB | {"extrasamples": ["assocalpha"]}),
    ((9, 14, 2), "u1", GREY | {"planarconfig": "contig", "extrasamples": ["unassalpha"]}),
    ((9, 14, 4), "u1", {"photometric": "separated"}),
    ((9, 14, 6), "u2", GREY | {"planarconfig": "contig"}),
    ((6, 9, 14), "u2", GREY | {"planarconfig": "separate"}),
    ((3, 9, 14), "f4", GREY),
    ((5, 9, 14), "u1", GREY | {"metadata": None}),
    ((2, 9, 14, 3), "u1", RGB),
    ((1, 2, 1, 9, 14), "u1", GREY),
    ((2, 3, 4, 9, 14), "u2", {"imagej": True, "metadata": {"axes": "TZCYX", "spacing": 0.3}}),
    ((9, 14), "u1", {"imagej": True, "colormap": noise((3, 256), "u2")}),
    ((5, 9, 14, 3), "u1", {"imagej": True, "metadata": {"axes": "TYXS"}}),
    ((5, 9, 14), "f4", {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),
    ((2, 3, 9, 14), "u2", GREY | {"ome": True, "metadata": {"axes": "CZYX"}}),
    ((2, 9, 14, 3), "u1", RGB | {"ome": True, "metadata": {"axes": "TYXS"}}),
]


def assert_same_tiff(first, second):
    with tifffile.TiffFile(first) as before, tifffile.TiffFile(second) as after:
        a, b = before.series[0], after.series[0]
        assert (a.axes, a.shape, a.dtype) == (b.axes, b.shape, b.dtype)
        assert (before.is_imagej, before.is_ome) == (after.is_imagej, after.is_ome)
        assert_allclose(b.asarray(), a.asarray(), atol=0.1 * (a.dtype.kind == "f"))
        has_luts = "LUTs" in (before.imagej_metadata or {})
        for name in ("photometric", "extrasamples", "resolution", "resolutionunit"):
            assert getattr(a.keyframe, name) == getattr(b.keyframe, name) or has_luts
        for key, value in (before.imagej_metadata or {}).items():
            assert key == "ImageJ" or np.array_equal(after.imagej_metadata[key], value)


@pytest.mark.parametrize(("shape", "dtype", "options"), TIFFS)
def test_tiff_keeps_its_layout(copy, shape, dtype, options):
    tifffile.imwrite("in.tif", noise(shape, dtype), **options)
    copy("in.tif", "out.tif")
    assert_same_tiff("in.tif", "out.tif")


def test_ome_keeps_steps_and_channel_names(copy):
    steps = {"PhysicalSizeX": 0.1, "PhysicalSizeXUnit": "µm", "PhysicalSizeZ": 0.4}
    metadata = steps | {"axes": "ZCYX", "Channel": {"Name": ["DAPI", "488"]}}
    tifffile.imwrite("in.ome.tif", noise((5, 2, 9, 14)), metadata=metadata)
    copy("in.ome.tif", "out.ome.tif")
    pixels = tifffile.xml2dict(tifffile.tiffcomment("out.ome.tif"))["OME"]["Image"]["Pixels"]
    assert steps.items() <= pixels.items()
    assert [str(channel["Name"]) for channel in pixels["Channel"]] == ["DAPI", "488"]


def test_tiff_with_white_as_zero_or_jpeg_inside(copy):
    tifffile.imwrite("white.tif", noise((9, 14)), photometric="miniswhite")
    tifffile.imwrite("jpeg.tif", noise((32, 32, 3)), compression="jpeg")
    for name in ("white", "jpeg"):
        copy(f"{name}.tif", f"{name}.png")
    assert_array_equal(png("white.png"), 255 - noise((9, 14)))
    assert_array_equal(png("jpeg.png"), tifffile.imread("jpeg.tif"))


def test_tiff_pages_saved_one_by_one_are_a_stack(copy, refused):
    stack = noise((5, 9, 14))
    for plane in stack:
        tifffile.imwrite("in.tif", plane, append=True)
    copy("in.tif", "out.tif")
    assert_array_equal(tifffile.imread("out.tif"), stack)
    tifffile.imwrite("in.tif", noise((7, 8)), append=True)
    assert "--series" in refused("in.tif", *OPTIONS, "-o", "last.tif")
    copy("in.tif", "last.tif", "--series", "5")
    assert_array_equal(tifffile.imread("last.tif"), noise((7, 8)))


def cards(header):
    changing = ("HISTORY", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX")
    return {key: str(header[key]) for key in header if key not in changing}


def assert_same_fits(first, second):
    raw = {"do_not_scale_image_data": True, "checksum": True}
    with fits.open(first, **raw) as before, fits.open(second, **raw) as after:
        for a, b in zip(before, after, strict=True):
            assert cards(a.header) == cards(b.header)
            if a.is_image and a.data is not None:
                assert_allclose(b.data, a.data, atol=0.1)


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "f4", "f8"])
def test_fits_keeps_header_and_other_hdus(copy, dtype, name):
    image = fits.ImageHDU(noise((1, 9, 14), dtype), fits.Header({"CRVAL1": 266.4}), name="SCI")
    table = fits.BinTableHDU.from_columns([fits.Column("x", "E", array=[1.0])])
    errors = fits.ImageHDU(noise((9, 14), "u2"), name="ERR")
    fits.HDUList([fits.PrimaryHDU(), image, table, errors]).writeto(name, checksum=True)
    assert "HDU 1" in copy(name, "b" + name)
    assert_same_fits(name, "b" + name)
    assert "invprob deblur" in str(fits.getheader("b" + name, 1)["HISTORY"])


def test_scaled_fits_with_blanks(copy):
    raw = noise((9, 14), "i2")
    raw[4, 5] = -32768
    hdu = fits.PrimaryHDU(raw)
    hdu.header.update(BSCALE=0.01, BZERO=1500.0, BLANK=-32768)
    hdu.writeto("in.fits")
    assert "1 value ignored" in copy("in.fits", "same.fits", "--keep-nan")
    assert_same_fits("in.fits", "same.fits")
    copy("in.fits", "float.fits", "--float")
    values, header = fits.getdata("float.fits", header=True)
    assert header["BITPIX"] == -32 and "BSCALE" not in header and np.isfinite(values).all()
    assert_allclose(values[raw > 0], 1500 + 0.01 * raw[raw > 0], rtol=1e-5)


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4"])
def test_tile_compressed_fits(copy, dtype):
    fits.CompImageHDU(noise((9, 14), dtype)).writeto("in.fits.fz")
    copy("in.fits.fz", "out.fits.fz")
    assert_array_equal(fits.getdata("out.fits.fz"), noise((9, 14), dtype))


@pytest.mark.parametrize("shape", [(20,), (9, 14), (9, 14, 3), (2, 3, 9, 14)])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "i8", "f4"])
def test_npy(command, shape, dtype):
    np.save("in.npy", np.asfortranarray(noise(shape, dtype)))
    np.save("psf.npy", np.ones((1,) * min(len(shape), 2)))
    assert command("in.npy", "--psf", "psf.npy", "--lam", "1e-9", "-o", "out.npy").status == 0
    assert np.load("out.npy").dtype == dtype
    assert_allclose(np.load("out.npy"), noise(shape, dtype), atol=0.1)


@pytest.mark.parametrize("source", ["tif", "fits", "npy", "png"])
@pytest.mark.parametrize("target", ["tif", "fits", "npy", "png"])
def test_sixteen_bits_pass_between_formats(copy, source, target):
    np.save("first.npy", noise((9, 14), "u2"))
    copy("first.npy", f"a.{source}")
    copy(f"a.{source}", f"b.{target}")
    copy(f"b.{target}", "last.npy")
    assert_array_equal(np.load("last.npy"), noise((9, 14), "u2"), strict=True)


WRITERS = {
    "a.png": lambda path: Image.fromarray(noise((40, 50))).save(path),
    "a.jpg": lambda path: Image.fromarray(noise((40, 50))).save(path),
    "a.npy": lambda path: np.save(path, noise((40, 50))),
    "a.fits": lambda path: fits.writeto(path, noise((40, 72), "f4")),
    "a.fits.gz": lambda path: fits.writeto(path, noise((40, 72), "f4")),
    "lzw.tif": lambda path: tifffile.imwrite(path, noise((40, 50)), compression="lzw"),
    "pages.tif": lambda path: tifffile.imwrite(
        path, noise((6, 40, 50)), metadata=None, compression="zlib"
    ),
    "imagej.tif": lambda path: tifffile.imwrite(path, noise((6, 40, 50)), imagej=True),
    "a.ome.tif": lambda path: tifffile.imwrite(path, noise((6, 40, 50))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused(refused, name):
    WRITERS[name](name)
    whole = Path(name).read_bytes()
    for share in (0, 0.01, 0.3, 0.6, 0.9):
        Path(name).write_bytes(whole[: int(share * len(whole))])
        assert name in refused(name, *OPTIONS, "-o", "out.npy")


def test_a_tiff_whose_directory_came_last_is_called_cut_short(refused):
    Path("cut.tif").write_bytes(b"II*\0" + (5000).to_bytes(4, "little") + bytes(1000))
    assert "cut short" in refused("cut.tif", *OPTIONS, "-o", "out.npy")


@pytest.mark.parametrize("name", WRITERS)
def test_the_size_limit(refused, name):
    WRITERS[name](name)
    line = refused(name, *OPTIONS, "-o", "out.png", "--max-values", "1000")
    assert "limit of 1,000" in line or "too large for memory. Write a .tif" in line


@pytest.mark.parametrize("side", [6000, 2000])
def test_an_image_too_large_for_memory_is_refused_with_its_size(refused, side, monkeypatch):
    monkeypatch.setattr("invprob.compute.memory.spare_memory", lambda: 1.2e8)
    np.lib.format.open_memmap("wide.npy", "w+", np.uint8, (side, side))
    assert "but only 0.1 GB" in refused("wide.npy", "--psf", "disc:2", "-o", "out.npy")


def test_a_huge_image_is_refused_by_its_header(refused):
    tifffile.imwrite("huge.tif", noise((9, 14)), metadata=None)
    with tifffile.TiffFile("huge.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(10**6)
    assert "cut short" in refused("huge.tif", *OPTIONS, "-o", "out.tif")


@pytest.mark.parametrize(
    "name",
    [
        "16bit.MM.cropped.tif",
        "2ch_ij.tif",
        "32x32x6x12-IJ-LUT.tif",
        "shapes_lzw.tif",
        "shapes_uncompressed_tiled_planar.tif",
    ],
)
def test_real_tiffs(copy, data, name):
    copy(data / "formats" / name, name)
    assert_same_tiff(data / "formats" / name, name)


def test_real_palette_tiff(copy, data):
    copy(data / "formats/shapes_lzw_palette.tif", "out.tif")
    with Image.open(data / "formats/shapes_lzw_palette.tif") as image:
        assert_array_equal(tifffile.imread("out.tif"), image.convert("RGB"))


@pytest.mark.parametrize("kind", ["0g08", "0g16", "2c16", "3p08", "4a08", "6a08"])
def test_real_pngs(copy, data, kind):
    source = data / "formats" / f"basn{kind}.png"
    copy(source, "out.png")
    before, after = png(source), png("out.png")
    seen = before[..., -1] > 0 if "a" in kind else ...
    assert_array_equal(after[seen], before[seen], strict=True)
    with Image.open("out.png") as image:
        assert image.info["gamma"] == 1


def test_real_scaled_fits(copy, data):
    copy(data / "formats/gc_2mass_k.fits", "out.fits")
    assert_same_fits(data / "formats/gc_2mass_k.fits", "out.fits")
