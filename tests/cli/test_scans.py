"""`invprob reconstruct`."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import invprob as ip
from invprob.cli import scan
from invprob.cli.file_array import FileArray
from invprob.core import limits
from invprob.imaging.scans.model import ScanModel

ANGLES, AXIS = np.arange(0, 180, 6.0), 21.3
RNG = np.random.default_rng(0)
Z, Y, X = np.ogrid[:5, -19.5:20, -19.5:20]
TRUTH = 0.02 * (np.hypot(X, Y) < 15) + 0.04 * (np.hypot(X - 5 + Z, Y - 4) < 5)
BEAM = RNG.uniform(2e4, 4e4, (5, 40))
LINE_INTEGRALS = (ip.Radon((40, 40), ANGLES, 40, axis=AXIS) @ TRUTH).swapaxes(0, 1)
COUNTS = np.uint16(900 + RNG.poisson(BEAM * np.exp(-LINE_INTEGRALS)))
FLATS = np.uint16([900 + 0.9 * BEAM, 900 + 1.1 * BEAM])
DARKS = np.uint16([np.full((5, 40), 800), np.full((5, 40), 1000)])


@pytest.fixture
def subcommand():
    return "reconstruct"


@pytest.fixture
def volume(command):
    def run(*arguments):
        outcome = command(*arguments, "-o", "volume.tif", "--force")
        assert (outcome.status, outcome.err) == (0, "")
        return tifffile.imread("volume.tif")

    return run


@pytest.fixture(scope="module")
def expected():
    integrals = np.log((FLATS.mean(axis=0) - 900) / (COUNTS - 900.0)).swapaxes(0, 1)
    f = ip.reconstruct(integrals.astype("f4"), ANGLES).f
    assert np.linalg.norm(f - TRUTH) < 0.1 * np.linalg.norm(TRUTH)
    return pytest.approx(f, abs=1e-4)


def data_exchange(name="scan.h5", **changes):
    members = {"data": COUNTS, "data_white": FLATS, "data_dark": DARKS, "theta": ANGLES} | changes
    with h5py.File(name, "w") as file:
        for key, value in members.items():
            if value is not None:
                file[f"exchange/{key}"] = value
    return name


def nxtomo(entry="entry0000"):
    """Darks, a flat, half the views, an invalid frame, the rest, an alignment frame and a flat."""
    wrong = np.zeros_like(COUNTS[:1]) + 5000
    parts = DARKS, FLATS[:1], COUNTS[:15], wrong, COUNTS[15:], wrong, FLATS[1:]
    keys = np.repeat([2, 1, 0, 3, 0, -1, 1], [len(part) for part in parts])
    angles = np.zeros(len(keys))
    angles[keys == 0] = np.deg2rad(ANGLES)
    with h5py.File("scan.nx", "a") as file:
        file[f"{entry}/definition"] = [b"NXtomo"]
        camera = file.create_group(f"{entry}/instrument/pco")
        camera.attrs["NX_class"] = "NXdetector"
        camera.create_dataset("data", data=np.concatenate(parts), compression="gzip")
        camera["image_key"], camera["image_key_control"] = np.maximum(keys, 0), keys
        file[f"{entry}/sample/rotation_angle"] = angles
        file[f"{entry}/sample/rotation_angle"].attrs["units"] = "rad"
    return "scan.nx"


def tiff_folder():
    """Numbers that are not padded, with the flats and darks in the same folder."""
    Path("raw").mkdir()
    for name, frames in {"tomo": COUNTS, "flat": FLATS, "dark": DARKS}.items():
        for k, frame in enumerate(frames):
            tifffile.imwrite(f"raw/{name}_{k}.tif", frame, compression="zlib")
    fields = [[f"--{name}", f"raw/{name}_0.tif", f"raw/{name}_1.tif"] for name in ("flat", "dark")]
    return ["raw", *fields[0], *fields[1], "--angles", "0:180"]


def test_data_exchange_needs_no_option(command, expected):
    outcome = command(data_exchange(), "-o", "volume.tif", "--report", "report.png")
    assert float(re.search(r"axis ([\d.]+)", outcome.out)[1]) == pytest.approx(AXIS, abs=0.1)
    assert tifffile.imread("volume.tif") == expected
    assert Path("report.png").read_bytes().startswith(b"\x89PNG")


def test_data_exchange_in_sinogram_order_and_radians(volume, expected):
    data_exchange(data=COUNTS.swapaxes(0, 1).astype(">u2"), theta=np.deg2rad(ANGLES))
    with h5py.File("scan.h5", "a") as file:
        file["exchange/data"].attrs["axes"] = "y:theta:x"
    assert volume("scan.h5") == expected


@pytest.mark.parametrize("options", [[], ["--max-values", "100"]])
def test_nxtomo_frames_are_sorted_by_their_keys(volume, expected, options, monkeypatch):
    monkeypatch.setattr(scan, "_BATCH_VALUES", 1400)
    assert volume(nxtomo(), *options) == expected


def test_one_of_several_entries_must_be_picked(volume, refused, expected):
    nxtomo("a"), nxtomo("b/tomo_entry")
    assert "/a, /b/tomo_entry" in refused("scan.nx", "-o", "v.tif")
    assert volume("scan.nx", "--entry", "b/tomo_entry") == expected


def test_a_folder_of_tiffs(volume, expected):
    assert volume(*tiff_folder()) == expected


@pytest.mark.parametrize("options", [["--angles", "angles.txt"], ["--angles", "0,174"]])
def test_tiff_stacks(volume, expected, options):
    for name, frames in {"tomo": COUNTS, "flat": FLATS}.items():
        tifffile.imwrite(f"{name}.tif", frames, photometric="minisblack")
    np.savetxt("angles.txt", ANGLES, header="degrees")
    streamed = "--max-values", "1000"
    assert volume("tomo.tif", "--flat", "flat.tif", "--dark", 900, *options, *streamed) == expected


def test_one_sinogram_of_line_integrals(volume):
    tifffile.imwrite("sinogram.tif", LINE_INTEGRALS[:, 2].astype("f4"))
    f = volume("sinogram.tif", "--line-integrals", "--angles", "0:180")
    g = LINE_INTEGRALS[:, 2].astype("f4")
    assert f[0] == pytest.approx(ip.reconstruct(g, ANGLES).f, abs=1e-5)


def test_a_range_of_slices_under_given_settings(volume):
    options = "--slices", "1:4", "--axis", "21,22", "--lam", 0.02, "--no-clean"
    g = ip.sinogram_from_counts(COUNTS, FLATS, DARKS)[1:4]
    f = ip.reconstruct(g, ANGLES, 0.02, axis=[21, 21.5, 22], clean=False).f
    assert volume(data_exchange(), *options) == pytest.approx(f, abs=1e-4)


@pytest.mark.parametrize("spacing", ["auto", "inf"])
def test_rows_outside_the_beam_are_empty(volume, monkeypatch, spacing):
    monkeypatch.setattr(limits, "SLAB_VOXELS", 1)
    counts, flats = COUNTS.copy(), FLATS.copy()
    for frames in counts, flats:
        frames[:, :2] = RNG.poisson(900, frames[:, :2].shape)
    f = volume(data_exchange(data=counts, data_white=flats), "--slice-spacing", spacing)
    assert abs(f[0]).max() < 0.002
    assert np.linalg.norm(f[3:] - TRUTH[3:]) < 0.1 * np.linalg.norm(TRUTH[3:])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"data_white": None}, [], "no flat field"),
        ({"data_white": DARKS, "data_dark": FLATS}, [], "swapped"),
        ({"data_dark": DARKS[..., :30]}, [], "same crop"),
        ({"theta": ANGLES[1:]}, [], "30 projections but 29 angles"),
        ({"data": None}, [], "/exchange/data in scan.h5 is missing"),
        ({"data": h5py.ExternalLink("gone.h5", "/data")}, [], "links to gone.h5"),
        ({"data": LINE_INTEGRALS / 2 + 0.01}, ["--flat", 1, "--dark", 0], "pass --line-integrals"),
        ({"data": np.exp(-LINE_INTEGRALS)}, ["--line-integrals"], "Leave out --line-integrals"),
        ({}, ["--angles", "0:3.14"], "radians"),
        ({}, ["--slices", "7:"], "slices 0:5"),
        ({}, ["--slices", "1-3"], "range such as"),
        ({}, ["--axis", "90"], "outside the 40 detectors"),
        ({}, ["--report", "report.txt"], "cannot be drawn"),
        ({}, ["-o", "v.png"], "Name a .tif"),
        ({}, ["-o", "nowhere/v.tif"], "folder nowhere is missing"),
    ],
)
def test_mistakes_get_one_line(refused, changes, options, message):
    assert message in refused(data_exchange(**changes), "-o", "v.tif", *options)


def test_frames_that_are_not_there_are_not_taken_for_zeros(refused):
    with h5py.File(data_exchange(data=None), "a") as file:
        layout = h5py.VirtualLayout(COUNTS.shape, COUNTS.dtype)
        layout[:] = h5py.VirtualSource("frames.h5", "data", COUNTS.shape)
        file.create_virtual_dataset("exchange/data", layout)
    assert "frames.h5, which is missing" in refused("scan.h5", "-o", "v.tif")
    Path("cut.h5").write_bytes(Path(data_exchange()).read_bytes()[:3000])
    assert "cut short" in refused("cut.h5", "-o", "v.tif")


def test_a_folder_with_a_stray_or_missing_file_is_refused(refused):
    arguments = tiff_folder()
    assert "one series" in refused(*arguments[:4], *arguments[7:], "-o", "v.tif")
    assert "does not say its angles" in refused(*arguments[:7], "-o", "v.tif")
    Path("raw/tomo_9.tif").unlink()
    assert "after raw/tomo_8.tif is missing" in refused(*arguments, "-o", "v.tif")


def test_nothing_is_overwritten_or_left_half_written(command, refused, monkeypatch):
    arguments = tiff_folder()
    assert "an input" in refused(*arguments, "-o", "raw/flat_0.tif", "--force")
    Path("v.tif").write_text("old")
    assert "--force" in refused(*arguments, "-o", "v.tif")

    def interrupt_the_second(model, *arguments, solve=ScanModel.solve, calls=[]):  # noqa: B006
        calls.append(model)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return solve(model, *arguments)

    monkeypatch.setattr(limits, "SLAB_VOXELS", 1)
    monkeypatch.setattr(ScanModel, "solve", interrupt_the_second)
    assert command(*arguments, "-o", "v.tif", "--force", "--lam", 0.01).status == 130
    assert sorted(p.name for p in Path().iterdir()) == ["raw", "v.tif"]
    assert Path("v.tif").read_text() == "old"


def test_a_tall_scan_is_streamed_in_slabs(volume, monkeypatch):
    rows = np.resize([0, 1, 2, 3, 4, 3, 2, 1], 30)
    data_exchange(data=COUNTS[:, rows], data_white=FLATS[:, rows], data_dark=DARKS[:, rows])
    whole, sizes, read = volume("scan.h5"), [], FileArray.__getitem__

    def counted_read(array, window):
        sizes.append(len(values := read(array, window)))
        return values

    monkeypatch.setattr(FileArray, "__getitem__", counted_read)
    monkeypatch.setattr(limits, "SLAB_VOXELS", 1)
    streamed = volume("scan.h5", "--max-values", 1000)
    assert 1 < max(sizes) <= 20
    assert np.linalg.norm(streamed - whole) < 0.01 * np.linalg.norm(whole)


@pytest.mark.slow
def test_the_tooth(volume, data):
    f, raw = volume(data / "ct" / "tooth.h5"), np.load(data / "ct" / "tooth.npz")
    g = ip.sinogram_from_counts(raw["data"], raw["white"], raw["dark"])
    direct = ip.fbp(g, raw["theta_deg"], axis=296, filter="hann", clean=False)
    assert f.shape == (2, 640, 640) and np.corrcoef(f.ravel(), direct.ravel())[0, 1] > 0.985
