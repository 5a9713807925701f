"""Deblurring on real files, at scale and with missing pixels: python -m benchmarks.imaging."""

import contextlib
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage, signal
from skimage import data, restoration

import invprob as ip
from benchmarks.harness import data_folder, isolated, main, timed
from benchmarks.scenes import captured, psnr, read
from invprob.cli.main import main as command


def levin():
    """The 16 captured Levin photographs, from PNG to PNG through the command"""
    shots = list(captured())
    variants = {"default": [], "laplacian": ["--penalty", "laplacian"], "tv": ["--penalty", "tv"]}
    yield _levin_row("the input", [(score(image), 0.0) for _, image, _, score in shots])
    with tempfile.TemporaryDirectory() as scratch:
        psf, output = Path(scratch, "psf.npy"), Path(scratch, "out.png")
        for variant, options in variants.items():
            results = []
            for name, _, kernel, score in shots:
                np.save(psf, kernel)
                blurred = data_folder("levin") / "blurred" / name
                seconds, _ = timed(partial(_run, blurred, psf, output, *options), repeats=1)
                results.append((score(read(output)), seconds))
            yield _levin_row(variant, results)


def _levin_row(name, results):
    scores, seconds = np.transpose(results)
    return {
        "penalty": name,
        "mean dB": f"{scores.mean():.2f}",
        "worst dB": f"{scores.min():.2f}",
        "median s": np.median(seconds),
    }


def _run(image, psf, output, *options):
    with contextlib.redirect_stdout(io.StringIO()):
        status = command(["deblur", str(image), "--psf", str(psf), "-fo", str(output), *options])
    assert status == 0


def microscopy():
    """The 32 × 64 × 64 microscopy stack, whose psf is as large: correlation with the truth"""
    stack, psf, truth = (
        tifffile.imread(data_folder("microscopy") / f"bars_{name}.tif")
        for name in ("data", "kernel", "actual")
    )
    lucy = partial(restoration.richardson_lucy, stack / stack.max(), psf / psf.sum(), clip=False)
    methods = {
        "the input": lambda: stack,
        **{f"richardson_lucy, {steps} steps": partial(lucy, steps) for steps in (1, 3, 10, 30)},
        "deblur": lambda: ip.deblur(stack, psf).f,
        "deblur, bounds=(0, None)": lambda: ip.deblur(stack, psf, bounds=(0, None)).f,
    }
    for name, method in methods.items():
        seconds, f = timed(method, repeats=1)
        correlation = float(np.corrcoef(f.ravel(), truth.ravel())[0, 1])
        yield {"method": name, "correlation": correlation, "s": seconds}


def observed(scene, psf, shape, noise):
    """Noisy data of this shape, from the scene continued by its mirror images."""
    needed = np.add(shape, psf.shape) - 1
    scene = np.pad(scene, [(0, n) for n in np.maximum(needed - scene.shape, 0)], "symmetric")
    blurred = signal.oaconvolve(
        scene[tuple(map(slice, needed))].astype("f4"), psf.astype("f4"), "valid"
    )
    return blurred + noise * np.random.default_rng(0).standard_normal(shape, "f4")


def _restore_file(path, form):
    ip.deblur(data.camera()[:64, :64], np.ones((3, 3)))
    return timed(partial(_run, path, form, path.with_name("out.tif")), budget=2)[0]


def _scale(cases, make, form):
    with tempfile.TemporaryDirectory() as scratch:
        for shape in cases:
            path = Path(scratch, "image.tif")
            tifffile.imwrite(path, make(shape))
            seconds, memory = isolated(_restore_file, path, form)
            yield {
                "shape": " × ".join(map(str, shape)),
                "s": seconds,
                "µs a value": 1e6 * seconds / np.prod(shape),
                "peak GB": memory,
            }


def large_photograph():
    """An 8-bit colour photograph through the command, with --psf disc:6"""

    def make(shape):
        blurred = observed(data.astronaut(), ip.psfs.disc(6)[..., None], shape, noise=2)
        return blurred.clip(0, 255).round().astype(np.uint8)

    return _scale([(750, 1000, 3), (3000, 4000, 3)], make, "disc:6")


def large_stack():
    """A 16-bit stack through the command, with --psf gaussian:3,1.5,1.5 (25 × 13 × 13)"""

    def make(shape):
        cells = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(64, 128, 128)), 2.5)
        scene = 500 + 3000 * (cells > 1.5 * cells.std())
        return observed(scene, ip.psfs.gaussian([3, 1.5, 1.5]), shape, noise=30).astype(np.uint16)

    return _scale([(25, 204, 206), (64, 512, 512)], make, "gaussian:3,1.5,1.5")


def missing_pixels():
    """1024 × 1024 with 5% of the pixels NaN: time over that with none missing"""
    shape, rng = (1024, 1024), np.random.default_rng(0)
    patterns = {"scattered": 0, "blobs of 6 px": 2, "of 20 px": 6, "of 80 px": 25}
    fields = {k: ndimage.gaussian_filter(rng.normal(size=shape), s) for k, s in patterns.items()}
    for name, psf in {
        "Gaussian, σ = 2": ip.psfs.gaussian(2),
        "motion, 17": ip.psfs.motion(17, 30),
    }.items():
        image = observed(data.camera() / 255, psf, shape, noise=0.01).astype(float)
        for lam in ("auto", 0.01):
            whole, _ = timed(partial(ip.deblur, image, psf, lam))
            row = {"psf": name, "λ": lam, "none missing, s": whole}
            for pattern, field in fields.items():
                holed = np.where(field > np.quantile(field, 0.95), np.nan, image)
                row[pattern] = timed(partial(ip.deblur, holed, psf, lam), budget=1)[0] / whole
            yield row


def penalties():
    """PSNR in dB with each penalty at its automatic λ: 200 × 200, disc of radius 4, 1% noise"""
    rng = np.random.default_rng(0)
    clouds = ndimage.gaussian_filter(rng.normal(size=(208, 208)), 3)
    scenes = {
        "photograph (camera)": data.camera()[60:268, 150:358] / 255,
        "texture (grass)": data.grass()[:208, :208] / 255,
        "text (page)": np.pad(data.page(), ((0, 17), (0, 0)), "symmetric")[:, :208] / 255,
        "flat regions (phantom)": data.shepp_logan_phantom()[20:228, 96:304],
        "smooth (cell)": data.cell()[270:478, 320:528] / 255,
        "smooth (random field)": (clouds - clouds.min()) / np.ptp(clouds),
    }
    psf = ip.psfs.disc(4)
    for name, scene in scenes.items():
        image, truth = observed(scene, psf, (200, 200), noise=0.01), scene[4:-4, 4:-4]
        row = {"scene": name, "input": f"{psnr(image, truth):.1f}"}
        for penalty in ("gradient", "laplacian", "tv"):
            seconds, sol = timed(partial(ip.deblur, image, psf, penalty=penalty), repeats=1)
            row[penalty] = f"{psnr(sol.f, truth):.1f} ({seconds:.2f} s)"
        yield row


if __name__ == "__main__":
    main(levin, microscopy, penalties, missing_pixels, large_photograph, large_stack)
