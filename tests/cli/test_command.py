import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage
from skimage import data as samples

import invprob as ip
from invprob.cli import methods

SCENE = samples.camera()[100:148, 200:260]
PSF = np.array([[0, 1, 0, 0], [0, 6, 2, 0], [1, 3, 9, 0]], np.uint8)
OPTIONS = ("--psf", "gaussian:1", "--lam", "0.01")


@pytest.fixture(autouse=True)
def inputs(command):
    Image.fromarray(SCENE).save("in.png")
    Image.fromarray(PSF).convert("RGB").save("psf.png")
    np.save("in.npy", SCENE.astype(float))


@pytest.mark.parametrize(
    ("arguments", "psf", "options"),
    [
        ("gaussian:1.5", ip.psfs.gaussian(1.5), {}),
        ("gaussian:2,0.5", ip.psfs.gaussian([2, 0.5]), {}),
        ("disc:2 --penalty laplacian", ip.psfs.disc(2), {"penalty": "laplacian"}),
        ("motion:7,-30 --boundary reflect", ip.psfs.motion(7, -30), {"boundary": "reflect"}),
        ("airy:1.5", ip.psfs.airy(1.5), {}),
        ("moffat:6,3 --oversampling 3", ip.psfs.moffat(6, 3), {"oversampling": 3}),
        ("psf.png", PSF, {}),
        ("psf.png --flip-psf", PSF[::-1, ::-1], {}),
        ("psf.png --center 2,2", PSF, {"center": (2, 2)}),
        ("psf.png --center 2,2 --flip-psf", PSF[::-1, ::-1], {"center": (0, 1)}),
        ("psf.png --saturation 200", PSF, {"saturation": 200}),
        ("psf.png --penalty tv --nonnegative", PSF, {"penalty": "tv", "bounds": (0, None)}),
        ("psf.png --poisson", PSF, {"loss": ip.losses.Poisson(), "bounds": (0, None)}),
        ("psf.png --weights in.png", PSF, {"weights": SCENE}),
    ],
)
def test_options_reach_the_library(command, arguments, psf, options):
    assert (
        command("in.npy", "--lam", "0.01", "-o", "out.npy", "--psf", *arguments.split()).status == 0
    )
    assert_allclose(np.load("out.npy"), ip.deblur(SCENE, psf, 0.01, **options).f, atol=1e-6)


def test_clipped_values_are_counted(command):
    f = np.rint(ip.deblur(SCENE.astype("f4"), ip.psfs.gaussian(1), 0.001).f)
    out = command("in.png", "--psf", "gaussian:1", "--lam", "0.001", "-o", "out.png").out
    clipped = np.count_nonzero((f < 0) | (f > 255))
    assert clipped and f"{clipped} values clipped" in out and out.count("\n") == 1
    assert_array_equal(Image.open("out.png"), np.clip(f, 0, 255))
    assert "clipped" not in command("in.png", *OPTIONS, "-o", "out.tif", "--float").out
    assert tifffile.imread("out.tif").min() < -1


def test_alpha_is_kept_and_what_it_hides_is_ignored(command):
    alpha = np.where(np.arange(60) < 20, 0, SCENE).astype(np.uint8)
    Image.fromarray(np.dstack([np.where(alpha, 200, 0).astype("u1")] * 3 + [alpha])).save("a.png")
    assert command("a.png", *OPTIONS, "-o", "out.png").status == 0
    assert_array_equal(Image.open("out.png"), np.dstack([np.full((48, 60, 3), 200), alpha]))


def test_a_mask_file_serves_every_colour(command):
    colour = samples.astronaut()[:48, :60].astype(float)
    np.save("colour.npy", colour)
    Image.fromarray(SCENE > 150).save("mask.png")
    assert command("colour.npy", *OPTIONS, "--mask", "mask.png", "-o", "out.npy").status == 0
    expected = ip.deblur(colour, ip.psfs.gaussian(1), 0.01, mask=SCENE > 150).f
    assert_allclose(np.load("out.npy"), expected)


@pytest.mark.parametrize(("sigmas", "apart"), [("1,1", (0, 1, 2)), ("0.7,1,1", (0, 2))])
def test_a_hyperstack_is_blurred_along_depth_only_by_a_3d_psf(command, sigmas, apart):
    stack = np.random.default_rng(0).random((2, 5, 2, 12, 10), np.float32)
    tifffile.imwrite("in.tif", stack, imagej=True, metadata={"axes": "TZCYX"})
    assert (
        command("in.tif", "--psf", f"gaussian:{sigmas}", "--lam", "0.01", "-o", "out.tif").status
        == 0
    )
    psf = ip.psfs.gaussian([float(sigma) for sigma in sigmas.split(",")])
    expected = ip.deblur(stack, psf, 0.01, channel_axis=apart).f
    assert_allclose(tifffile.imread("out.tif"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("bands", "options"), [(2, []), (4, ["--axes", "yxc"]), (7, ["--axes", "YXC"])]
)
@pytest.mark.parametrize("name", ["cube.npy", "cube.tif"])
def test_bands_last(command, bands, options, name):
    cube = np.dstack([np.roll(SCENE, 5 * k, 0) for k in range(bands)]).astype(float)
    np.save("cube.npy", cube)
    tifffile.imwrite("cube.tif", cube, photometric="minisblack")
    Image.fromarray(SCENE > 150).save("mask.png")
    assert command(name, *OPTIONS, *options, "--mask", "mask.png", "-o", "out.npy").status == 0
    expected = ip.deblur(cube, ip.psfs.gaussian(1), 0.01, channel_axis=2, mask=SCENE > 150).f
    assert_allclose(np.load("out.npy"), expected)


def test_a_geotiff_keeps_its_position_and_its_gaps(command):
    tags = [(42113, "s", 0, "-9999", True), (33550, "d", 3, (30, 30, 0), True)]
    flat = np.where(SCENE > 150, -9999, 5).astype("i2")
    tifffile.imwrite("map.tif", flat, extratags=tags)
    assert command("map.tif", *OPTIONS, "--keep-nan", "-o", "out.tif").status == 0
    with tifffile.TiffFile("out.tif") as file:
        assert_array_equal(file.asarray(), flat)
        assert (file.pages[0].nodata, file.pages[0].tags[33550].value) == (-9999, (30, 30, 0))


def test_hdu_picks_the_image_and_its_psf(command):
    for name, first, second in [("in.fits", SCENE.T, SCENE), ("psf.fits", PSF.T, PSF)]:
        fits.HDUList([fits.PrimaryHDU(1.0 * first), fits.ImageHDU(1.0 * second)]).writeto(name)
    command("in.fits", "--psf", "psf.fits", "--lam", "0.01", "--hdu", "1", "-o", "out.fits")
    assert_allclose(fits.getdata("out.fits", 1), ip.deblur(SCENE, PSF, 0.01).f, atol=1e-6)
    assert_array_equal(fits.getdata("out.fits", 0), SCENE.T)


def test_several_inputs_go_on_past_a_bad_one(command):
    Path("bad.png").write_text("no picture")
    outcome = command("in.png", "bad.png", "in.npy", *OPTIONS, "-o", "sharp")
    assert outcome.status == 1 and outcome.out.count("\n") == 2
    assert outcome.err.count("\n") == 1 and "bad.png" in outcome.err
    assert sorted(os.listdir("sharp")) == ["in.npy", "in.png"]


def test_nothing_is_overwritten_unless_told(command, refused):
    Path("out.png").write_text("precious")
    assert "--force" in refused("in.png", *OPTIONS, "-o", "out.png")
    assert Path("out.png").read_text() == "precious"
    assert command("in.png", *OPTIONS, "-o", "out.png", "--force").status == 0
    assert np.shape(Image.open("out.png")) == SCENE.shape


@pytest.mark.parametrize(
    "outputs", ["in.png", ".", "soft.png", "hard.png", "psf.png", "out.png --report in.png"]
)
def test_an_input_is_never_overwritten(refused, outputs):
    os.symlink("in.png", "soft.png")
    os.link("in.png", "hard.png")
    assert "an input" in refused("in.png", "--psf", "psf.png", "--force", "-o", *outputs.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gone.png --psf disc:2 -o out.png", "gone.png is missing"),
        ("in.png --psf gone.tif -o out.png", "gone.tif is missing"),
        ("in.png --psf gauss:2 -o out.png", "neither a file nor"),
        ("in.png --psf disc:2,3 -o out.png", "neither a file nor"),
        ("in.png --psf disc:-2 -o out.png", "radius is -2"),
        ("in.png --psf gaussian:1e9 -o out.png", "limit"),
        ("in.png --psf gaussian:1,1,1 -o out.png", "psf has 3 axes"),
        ("in.png --psf disc:2 -o out.gif", "suffixes"),
        ("in.png --psf disc:2 -o nowhere/out.png", "nowhere is missing"),
        ("in.npy --psf disc:2 -o out.png", "cannot hold float64"),
        ("in.png in.npy --psf disc:2 -o out.png", "no folder"),
        ("in.png ./in.png --psf disc:2 -o sharp", "another output"),
        ("in.png --psf disc:2 -o out.png --lam -1", "positive"),
        ("in.png --psf disc:2 -o out.png --lam best", "lam is 'best'"),
        ("in.png --psf disc:2 -o out.png --mask psf.png", r"psf.png has shape \(3, 4\)"),
        ("in.png --psf disc:2 -o out.png --saturation 0", "Every pixel"),
        ("in.png --psf disc:2 -o out.png --report report.doc", "report cannot"),
        ("in.npy --psf disc:2 -o out.npy --axes ZYX", "--axes ZYX does not fit"),
        ("text.npy --psf disc:2 -o out.npy", "not an image"),
        ("in.png --psf disc:2", "--output"),
    ],
)
def test_one_clear_line(refused, arguments, message):
    np.save("text.npy", [["a"]])
    assert re.search(message, refused(*arguments.split()))


def test_a_missing_extra_is_named(refused, monkeypatch):
    monkeypatch.delitem(sys.modules, "invprob.cli.formats.tiff", raising=False)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert "pip install '.[files]'" in refused("in.png", *OPTIONS, "-o", "out.tif")


def test_a_full_gpu_does_not_stop_the_other_inputs(command, monkeypatch):
    class OutOfMemoryError(RuntimeError):
        """Like PyTorch's, which is no MemoryError."""

    def deblur(image, *arguments, **options):
        if image.dtype == np.float32:
            raise OutOfMemoryError("CUDA out of memory.")
        return ip.deblur(image, *arguments, **options)

    monkeypatch.setattr(methods, "deblur", deblur)
    outcome = command("in.png", "in.npy", *OPTIONS, "-o", "sharp")
    assert outcome.status == 1 and os.listdir("sharp") == ["in.npy"]
    assert re.fullmatch("invprob: in.png: .*CUDA out of memory.\n", outcome.err)


def test_a_warning_is_one_line(command, monkeypatch):
    monkeypatch.setattr(
        methods, "deblur", lambda *a, **k: ip.deblur(*a, **k, max_iter=1, tol=1e-30)
    )
    outcome = command("in.npy", *OPTIONS, "-o", "out.npy")
    assert re.fullmatch("invprob: in.npy: warning: Not converged.*\n", outcome.err)


def test_runs_as_a_module_in_an_ascii_terminal():
    arguments = [sys.executable, "-m", "invprob", "deblur", "in.png", *OPTIONS, "-o", "out.png"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "") and "0.01" in done.stdout


@pytest.mark.parametrize("sharp", [np.dstack([SCENE] * 3), np.stack([SCENE] * 2), SCENE.ravel()])
def test_the_report_and_the_summary(command, sharp):
    np.save("psf.npy", ip.psfs.gaussian([1.0] * min(sharp.ndim, 2)))
    np.save("a.npy", sharp + np.random.default_rng(0).normal(0, 10, sharp.shape))
    out = command("a.npy", "--psf", "psf.npy", "-o", "out.npy", "--report", "report.png").out
    model = r"(patches|gradient), λ = \S+, noise = \S+, (gap = \S+|.*no certificate)"
    assert re.fullmatch(rf"a.npy -> out.npy: {model}, \S+ s(, axes .*)?\n", out), out
    assert np.std(Image.open("report.png").convert("L")) > 10


def test_a_captured_photograph_with_its_psf_as_a_picture(command, data):
    blurred, psf = data / "levin/blurred/im1_kernel2_img.png", data / "levin/kernel2_8bit.png"
    assert command(blurred, "--psf", psf, "--flip-psf", "-o", "out.png").status == 0
    sharp = ndimage.shift(np.array(Image.open(data / "levin/sharp/im1.png")) / 255, (-0.5, -2.8))
    error = (np.array(Image.open("out.png")) / 255 - sharp)[6:-6, 6:-6]
    assert -10 * np.log10(np.mean(error**2)) > 31


def test_half_precision_is_clipped_and_not_made_infinite(command):
    np.save("half.npy", np.where(SCENE > 100, 65000, 0).astype(np.float16))
    assert "clipped" in command("half.npy", *OPTIONS, "-o", "out.npy").out
    assert np.isfinite(np.load("out.npy")).all()


def test_an_error_map_is_written_as_floats(command):
    assert command("in.png", "in.npy", *OPTIONS, "-o", "out/", "--std", "out/").status == 0
    expected = ip.deblur(SCENE, ip.psfs.gaussian(1), 0.01, std=True).std
    assert_allclose(np.load("out/in.npy.std.npy"), expected)
    assert_allclose(tifffile.imread("out/in.png.std.tif"), expected, rtol=0.1)
    assert np.asarray(Image.open("out/in.png")).dtype == np.uint8


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("s.png", "float32"),
        ("out.tif", "another output"),
        ("in.npy", "exists"),
        ("a/s.tif", "missing"),
    ],
)
def test_an_error_map_is_refused_before_the_solve(command, monkeypatch, path, complaint):
    monkeypatch.setattr(methods, "deblur", None)
    result = command("in.png", *OPTIONS, "-o", "out.tif", "--std", path)
    assert result.status == 1 and complaint in result.err and not Path("out.tif").exists()


def test_sharpened_beads_keep_their_light_though_the_input_is_8_bit(command):
    rng, beads = np.random.default_rng(0), np.full((80, 80), 2.0)
    beads[20::20, 20::20] += 2500
    image = rng.poisson(ndimage.gaussian_filter(beads, 2)).astype(np.uint8)
    tifffile.imwrite("beads.tif", image)
    assert ": log, " in command("beads.tif", "--psf", "gaussian:2", "-o", "out.tif").out
    f = tifffile.imread("out.tif")
    assert f.max() > 255 and f.sum() == pytest.approx(image.sum(), rel=0.02)
    assert command("beads.tif", "--psf", "gaussian:2", "-o", "out.png").status == 0
