"""Photographs, blurs, noise and other inputs that several benchmarks share."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage, signal

import invprob as ip
from benchmarks.harness import data_folder


def read(path):
    return np.asarray(Image.open(path).convert("L")) / 255


def psnr(estimate, truth):
    return -10 * np.log10(np.mean((estimate - truth) ** 2))


def shake(number):
    """One of the 8 camera-shake kernels measured by Levin et al."""
    return np.load(data_folder("levin") / "kernels.npz")[f"k{number}"]


def gaussian(sigma):
    line = signal.windows.gaussian(2 * int(4 * sigma) + 1, sigma)
    return np.outer(line, line) / line.sum() ** 2


def disc(radius):
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    inside = np.clip(radius + 0.5 - np.hypot(x, y), 0, 1)
    return inside / inside.sum()


def photographs():
    """Sharp photographs by name."""
    return {path.stem: read(path) for path in sorted(data_folder("photographs").glob("*.png"))}


def blurred(scene, psf):
    """(what a frame inside the scene records, the part of the scene in that frame)."""
    image = signal.fftconvolve(scene, psf, "valid")
    window = tuple(
        slice((k - 1) // 2, (k - 1) // 2 + n) for k, n in zip(psf.shape, image.shape, strict=True)
    )
    return image, scene[window]


def white(level):
    return lambda image, rng: image + level * rng.standard_normal(image.shape)


def correlated(level, length):
    def add(image, rng):
        noise = ndimage.gaussian_filter(rng.standard_normal(image.shape), length)
        return image + level * noise / noise.std()

    return add


def jpeg(quality, level):
    def compress(image, rng):
        file = io.BytesIO()
        pixels = np.clip(np.round(255 * white(level)(image, rng)), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(file, "JPEG", quality=quality)
        return read(file)

    return compress


def captured():
    """(name, image, psf, score) for each really shaken photograph; score(f) is its PSNR."""
    folder = data_folder("levin")
    for scene, kernel, *shift in np.loadtxt(folder / "registration.csv", delimiter=",", skiprows=1):
        name = f"im{scene:.0f}_kernel{kernel:.0f}_img.png"
        truth = ndimage.shift(read(folder / "sharp" / f"im{scene:.0f}.png"), shift, mode="nearest")

        def score(f, truth=truth):
            return psnr(f[6:-6, 6:-6], truth[6:-6, 6:-6])

        yield name, read(folder / "blurred" / name), shake(int(kernel))[::-1, ::-1], score


def decay():
    """(A, g, T2) for a measured NMR decay: g = Σ f·exp(−t/T2), with times in ms."""
    t, _, real, imaginary = np.loadtxt(data_folder("nmr") / "CPMG_bunter.txt", skiprows=168).T
    echoes, T2 = real + 1j * imaginary, np.logspace(-2, 4, 100)
    return np.exp(-t[:, None] / T2), np.real(echoes * np.exp(-1j * np.angle(echoes[:10].sum()))), T2


class Counted(ip.LinearOperator):
    """A square black box that counts its calls."""

    def __init__(self, forward, adjoint, shape):
        super().__init__(shape, shape)
        self.functions, self.calls = (forward, adjoint), 0

    def _forward(self, f):
        self.calls += 1
        return self.functions[0](f)

    def _adjoint(self, g):
        self.calls += 1
        return self.functions[1](g)

    def calls_of(self, solver, *arguments, **options):
        self.calls = 0
        result = solver(self, *arguments, **options)
        return self.calls, result
