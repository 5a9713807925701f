"""Images that are larger than memory, and the cost of size."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import data

import invprob as ip
from benchmarks import scenes
from benchmarks.harness import main

CAP = 2 * 10**9
PSF, NOISE = "gaussian:1.2,1.5,1.5", 0.01


def _block():
    """(blurred, truth) of 64 × 512 × 512 values, which go on across their own edges."""
    picture = data.camera() / 255
    truth = np.stack([np.roll(picture, int(20 * np.sin(z * np.pi / 32)), 0) for z in range(64)])
    return ndimage.gaussian_filter(truth, (1.2, 1.5, 1.5), mode="wrap"), truth


def _capped(*arguments):
    """(seconds, peak GB) of the command, with the memory that it may ask for capped."""
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "invprob", *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
        check=True,
    )
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6


def streamed(repeats=30):
    """A float64 stack of 4 GB through the command, under `ulimit -v` of 2 GB, with a 3-D psf"""
    (blurred, truth), rng = _block(), np.random.default_rng(0)
    noise = rng.normal(0, NOISE, blurred.shape)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.npy"), Path(folder, "out.npy")
        with source.open("wb") as file:
            shape = (64 * repeats, 512, 512)
            header = {"descr": "<f8", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for k in range(repeats):
                (blurred + np.roll(noise, 7 * k, 2)).tofile(file)
        options = "--psf", PSF, "--penalty", "gradient", "--axes", "ZYX"
        seconds, peak = _capped("deblur", source, *options, "-o", target)
        part = np.s_[128:224]
        image, f = (np.array(np.load(path, "r")[part]) for path in (source, target))
    whole = ip.deblur(image, ip.psfs.gaussian([1.2, 1.5, 1.5]), penalty="gradient").f
    truth, inner = np.tile(truth, (4, 1, 1))[part], np.s_[16:-16]
    errors = [np.mean((x - truth)[inner] ** 2, axis=(1, 2)) for x in (f, whole)]
    yield {
        "GB": np.prod(shape) * 8 / 1e9,
        "seconds": seconds,
        "peak GB": peak,
        "dB on a part": f"{scenes.psnr(f[inner], truth[inner]):.2f}",
        "that part solved whole": f"{scenes.psnr(whole[inner], truth[inner]):.2f}",
        "worst plane, dB behind": float(10 * np.log10(errors[0] / errors[1]).max()),
    }


if __name__ == "__main__":
    main(streamed)
