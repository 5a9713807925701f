"""Files above --max-values go through in tiles, and come out as they would whole."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from scipy.ndimage import gaussian_filter, minimum_filter

from invprob.cli.file_array import FileArray

OPTIONS = ("--psf", "gaussian:1", "--lam", "0.01")
STREAMED = ("--max-values", "30000")


def scene(shape, dtype=np.uint16):
    values = gaussian_filter(np.random.default_rng(0).random(shape), 1.5)
    return ((values - values.min()) * 250 / np.ptp(values)).astype(dtype)


def with_other_hdus(name, values, **header):
    image = fits.ImageHDU(values, fits.Header({"OBJECT": "M 1"}), name="SCI")
    if header:
        image.scale("int16", **header)
    table = fits.BinTableHDU.from_columns([fits.Column("x", "E", array=[1.5, 2.5])])
    fits.HDUList([fits.PrimaryHDU(), image, table]).writeto(name, checksum=True)


def plane_by_plane(name):
    with tifffile.TiffWriter(name) as file:
        for plane in scene((6, 90, 100)):
            file.write(plane)


def with_alpha(name):
    values = scene((250, 270, 4), np.uint8)
    values[120:126, 130:140, 3] = 0
    tifffile.imwrite(name, values, photometric="rgb", extrasamples=["unassalpha"])


FILES = {
    "plain.tif": lambda name: tifffile.imwrite(name, scene((260, 270))),
    "big-endian.tif": lambda name: tifffile.imwrite(name, scene((260, 270)), byteorder=">"),
    "tiled.tif": lambda name: tifffile.imwrite(
        name, scene((250, 270, 3)), tile=(64, 48), compression="zlib", photometric="rgb"
    ),
    "planar.tif": lambda name: tifffile.imwrite(
        name, scene((3, 250, 270)), photometric="rgb", planarconfig=2, compression="lzw"
    ),
    "imagej.tif": lambda name: tifffile.imwrite(
        name, scene((7, 2, 90, 100)), imagej=True, metadata={"axes": "ZCYX", "spacing": 0.3}
    ),
    "stack.ome.tif": lambda name: tifffile.imwrite(
        name, scene((7, 90, 100), np.float32), metadata={"axes": "ZYX", "PhysicalSizeZ": 0.3}
    ),
    "planes.tif": plane_by_plane,
    "alpha.tif": with_alpha,
    "plain.npy": lambda name: np.save(name, scene((260, 270), float)),
    "fortran.npy": lambda name: np.save(name, np.asfortranarray(scene((6, 90, 100)))),
    "unsigned.fits": lambda name: with_other_hdus(name, scene((260, 270))),
    "float.fits": lambda name: with_other_hdus(name, scene((6, 90, 100), np.float32)),
    "scaled.fits": lambda name: with_other_hdus(name, scene((260, 270), float), bscale=0.5),
}


def contents(name):
    """The values, and what else the file holds."""
    if name.endswith(".npy"):
        return np.load(name), None
    if name.endswith(".fits"):
        with fits.open(name, memmap=False, checksum=True) as hdus:
            image = next(hdu for hdu in hdus if hdu.is_image and hdu.shape)
            header = {k: v for k, v in image.header.items() if not k.endswith("SUM")}
            return image.data, (header, [hdu.data.tolist() for hdu in hdus if not hdu.is_image])
    with tifffile.TiffFile(name) as file:
        series, page = file.series[0], file.pages.first
        kept = series.axes, series.kind, page.photometric, page.extrasamples, file.imagej_metadata
        return series.asarray(), kept


@pytest.mark.parametrize(
    ("name", "suffix", "options"),
    [
        *((name, name[name.index(".") :], ()) for name in FILES),
        ("plain.tif", ".fits", ()),
        ("unsigned.fits", ".fits", ("--float",)),
        ("planar.tif", ".npy", ("--float",)),
    ],
)
def test_a_streamed_file_equals_one_that_is_held(command, name, suffix, options):
    FILES[name](name)
    assert command(name, *OPTIONS, *options, "-o", f"held{suffix}").status == 0
    outcome = command(name, *OPTIONS, *options, *STREAMED, "-o", f"streamed{suffix}")
    assert (outcome.status, outcome.err) == (0, "") and "streamed in" in outcome.out
    (held, header), (streamed, streamed_header) = map(
        contents, [f"held{suffix}", f"streamed{suffix}"]
    )
    assert (streamed.dtype, streamed_header) == (held.dtype, header)
    # The data hardly determine the outermost pixels, or hidden ones and their neighbours.
    seen = minimum_filter(held[..., 3:], 3) > 0 if "alpha" in name else 1
    difference = abs(streamed.astype(float) - held) * seen
    inner = difference[tuple(slice(4, -4) if n > 50 else slice(None) for n in held.shape)]
    assert inner.max() <= 1 and inner.mean() < 0.02 and difference.max() < 4
    assert len(os.listdir()) == 3


def test_the_other_outputs_and_inputs_of_a_streamed_file(command):
    values = scene((260, 270), np.float32)
    values[:, :200] = np.nan
    np.save("in.npy", values + np.random.default_rng(1).normal(size=values.shape))
    np.save("weights.npy", np.ones((260, 1)) * np.linspace(1, 2, 270))
    options = "--psf", "gaussian:1", "--penalty", "gradient", "--keep-nan", "--max-values", "30000"
    outcome = command("in.npy", *options, "--std", "s.npy", "--report", "r.png", "-o", "out.npy")
    assert outcome.status == 0 and f"{260 * 200:,} values ignored" in outcome.out
    for name in "out.npy", "s.npy":
        assert np.array_equal(np.isnan(np.load(name)), np.isnan(values))
    assert Path("r.png").stat().st_size > 10_000


def test_a_streamed_file_that_is_cut_short_is_refused(refused):
    FILES["plain.npy"]("in.npy")
    os.truncate("in.npy", 400_000)
    assert "cut short" in refused("in.npy", *OPTIONS, *STREAMED, "-o", "out.npy")


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.tif", "out.npy", "out.fits"])
def test_a_full_disk_leaves_the_old_output(tmp_path, output):
    resource = pytest.importorskip("resource")
    np.save(tmp_path / "in.npy", scene((260, 270), float))
    (tmp_path / output).write_bytes(b"old")

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    arguments = ["-m", "invprob", "deblur", "in.npy", *OPTIONS, *STREAMED, "-f", "-o", output]
    run = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, preexec_fn=limit, capture_output=True, text=True
    )
    assert run.returncode == 1 and "too large" in run.stderr
    assert (tmp_path / output).read_bytes() == b"old" and len(os.listdir(tmp_path)) == 2


def test_windows_of_a_transposed_file(tmp_path):
    rng, order = np.random.default_rng(0), (2, 0, 3, 1)
    expected = np.zeros((4, 5, 6, 3), ">i2")
    with open(tmp_path / "raw", "w+b") as file:
        file.write(b"head" + expected.tobytes())
        array = FileArray(file, 4, expected.shape, expected.dtype).transpose(order)
        for _ in range(50):
            starts = [rng.integers(n) * rng.integers(2) for n in array.shape]
            window = tuple(slice(start, start + rng.integers(1, 9)) for start in starts)
            view = expected.transpose(order)[window]
            assert np.array_equal(array[window], view)
            view[...] = array[window] = rng.integers(1000, size=view.shape)
    assert (tmp_path / "raw").read_bytes() == b"head" + expected.tobytes()
