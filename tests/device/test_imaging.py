"""`deblur`, `reconstruct` and the command give on a device what they give in NumPy."""

import os

import numpy as np
import pytest

import invprob as ip
from invprob.cli.main import main

pytestmark = pytest.mark.slow
unfinished = pytest.mark.filterwarnings("ignore::invprob.ConvergenceWarning")

PSF = ip.psfs.gaussian(1.2)
DISC = np.hypot(*np.ogrid[-24:24, -22:26]) < 12
NOISE = np.random.default_rng(0).standard_normal((48, 48, 3))
IMAGE = (ip.Convolution(PSF, DISC.shape) @ (50 + 100 * DISC))[..., None] + NOISE
HOLED = IMAGE.copy()
HOLED[5:14, 8:20, 1] = HOLED[..., 2] = np.nan
ANGLES = np.arange(0, 180, 10)
SINOGRAM = ip.Radon(DISC.shape, ANGLES, 48) @ DISC + 0.1 * NOISE[:18, :, 0]

CASES = {
    "colours": (IMAGE.astype(np.float32), {}),
    "bytes": (IMAGE[..., 0].astype(np.uint8), {"boundary": "reflect"}),
    "holes": (HOLED, {}),
    "weights": (IMAGE, {"lam": 0.1, "mask": NOISE > 2.5, "weights": 1.0 + DISC, "x0": IMAGE}),
    "uneven": (IMAGE[..., 0], {"weights": np.exp(NOISE[..., 1]) * (NOISE[..., 2] < 1)}),
    "tv": (IMAGE[..., 0], {"lam": 1.0, "penalty": "tv", "bounds": (0, None)}),
}


@pytest.mark.parametrize("name", CASES)
def test_deblur_agrees(name, put, agree):
    image, options = CASES[name]
    moved = {key: put(x) if isinstance(x, np.ndarray) else x for key, x in options.items()}
    expected, found = ip.deblur(image, PSF, **options), ip.deblur(put(image), put(PSF), **moved)
    assert found.lam == pytest.approx(expected.lam, rel=0.01)
    agree(found.f[..., 0], expected.f[..., 0], 1e-4)
    agree(found.f[found.f == found.f], expected.f[~np.isnan(expected.f)], 1e-4)


@pytest.mark.parametrize(
    "options", [{"saturation": 140.0, "background": 10.0 + DISC}, {"weights": 1.0 + 3 * DISC}]
)
def test_photon_counts_agree(options, put, agree):
    moved = {key: put(x) if isinstance(x, np.ndarray) else x for key, x in options.items()}
    expected = ip.deblur(HOLED, PSF, penalty="log", **options)
    found = ip.deblur(put(HOLED), put(PSF), penalty="log", **moved)
    agree(found.f[..., :2], expected.f[..., :2], 2e-3)  # its steps are in single precision


@pytest.mark.parametrize(
    ("options", "copies"),
    [({"penalty": "gradient"}, 5), ({"lam": 1.0, "penalty": "tv", "bounds": (0, None)}, 0)],
)
def test_deblur_brings_no_image_to_the_host(options, copies, put, traffic):
    image = np.kron(IMAGE[..., 0], np.ones((3, 3))) + NOISE.repeat(3, axis=2).reshape(144, 144)
    ip.deblur(put(image), np.ones((3, 3)), **options)
    # Set-up reads which pixels were observed, as booleans, once for each λ.
    assert sum(size >= image.size for size in traffic.down) <= copies


def test_tomography_agrees(put, agree):
    g = SINOGRAM.astype(np.float32)
    agree(ip.fbp(put(g), put(ANGLES)), ip.fbp(g, ANGLES), 1e-4)
    expected, found = ip.reconstruct(g, ANGLES), ip.reconstruct(put(g), put(ANGLES))
    assert (found.axis, found.lam) == pytest.approx((expected.axis, expected.lam), rel=1e-3)
    agree(found.f, expected.f, 1e-3)


@unfinished
def test_reconstruct_copies_no_vector_inside_the_loop(put, stays):
    g = put(SINOGRAM)
    stays(lambda steps: ip.reconstruct(g, ANGLES, tol=0, max_iter=steps))


def test_the_command_takes_a_device(tmp_path, traffic, capsys):
    pytest.importorskip("torch")
    device = os.environ.get("INVPROB_DEVICE", "cpu").replace("cupy", "cuda")
    np.save(tmp_path / "in.npy", IMAGE[..., 0])

    def run(name, *options):
        paths = str(tmp_path / "in.npy"), "-o", str(tmp_path / name)
        return main(["deblur", *paths, "--psf", "gaussian:1.2", *options])

    assert run("host.npy") == 0 and not traffic.up
    assert run("device.npy", "--device", device) == 0 and traffic.up
    found, expected = (np.load(tmp_path / name) for name in ("device.npy", "host.npy"))
    np.testing.assert_allclose(found, expected, 1e-5)  # patches are filtered in single precision
    assert run("none.npy", "--device", "cuda:99") != 0
    assert "device is 'cuda:99'" in capsys.readouterr().err


def test_slices_with_their_own_gaps(put, agree):
    stack = np.stack([SINOGRAM, 2 * SINOGRAM])
    stack[0, 3], stack[1, :, 9] = np.nan, np.nan
    found, expected = (ip.reconstruct(g, ANGLES) for g in (put(stack), stack))
    agree(found.f, expected.f, 1e-3)
    agree(found.values, expected.values, 1e-3)


@pytest.mark.parametrize("kind", ["weights", "reflect", "one hole"])
def test_large_frames_take_the_same_short_cuts(put, agree, kind):
    rng = np.random.default_rng(0)
    image, psf = rng.random((250, 260)), ip.psfs.motion(7, 50)
    options = {
        "weights": {"weights": rng.lognormal(size=image.shape)},
        "reflect": {"boundary": "reflect"},
        "one hole": {
            "boundary": "periodic",
            "mask": np.pad(np.ones((8, 8)), [(99, 143), (9, 243)]),
        },
    }[kind]
    agree(
        ip.deblur(put(image), psf, 0.1, **options).f, ip.deblur(image, psf, 0.1, **options).f, 1e-4
    )


@pytest.mark.parametrize(
    "image",
    [
        IMAGE[:20, :22].astype(np.float32),
        HOLED[:17, :16],
        np.random.default_rng(0).poisson(IMAGE[16:40, :24, 0] / 20),
        IMAGE[24, :, 0],
    ],
    ids=["colours", "holes", "counts", "signal"],
)
def test_denoise_agrees(image, put, agree):
    found, expected = ip.denoise(put(image)).f, ip.denoise(image).f
    agree(found[found == found], expected[~np.isnan(expected)], 1e-3)


def test_enlarge_agrees(put, agree):
    image = IMAGE[10:20, 10:22, 0]
    agree(ip.enlarge(put(image), 2).f, ip.enlarge(image, 2).f, 1e-3)


@pytest.mark.parametrize("varies", [False, True], ids=["for each channel", "over the field"])
def test_deblur_with_several_psfs_agrees(varies, put, agree):
    psfs = [np.roll(PSF, k, axis=0) + PSF for k in (-1, 0, 1)]
    psf = ip.VaryingConvolution([psfs], DISC.shape) if varies else psfs
    expected, found = (ip.deblur(image, psf, 0.1, tol=1e-10).f for image in (IMAGE, put(IMAGE)))
    agree(found, expected, 1e-4)
