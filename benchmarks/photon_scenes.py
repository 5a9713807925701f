"""Simulated skies and fluorescent samples, and Richardson–Lucy to compare with."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, signal

import invprob as ip

SAMPLES = ("shells", "filaments", "nuclei", "spots", "vesicles")


class Case(NamedTuple):
    image: np.ndarray
    psf: np.ndarray
    truth: np.ndarray


def sample(kind, shape, rng):
    """Fluorescent structures, with a peak of 1, that thin out towards the edges."""
    f, size = np.zeros(shape), np.array(shape)
    pixels = np.indices(shape).reshape(len(shape), -1).T
    crowd = max(1, round(np.prod(shape[-2:]) / 48**2))
    if kind in ("shells", "nuclei", "vesicles"):
        for _ in range(4 * crowd):
            radii = rng.uniform(5, 10) * np.array([0.5, 1, 1])[-len(shape) :]
            centre = rng.uniform(0.2, 0.8, len(shape)) * size
            r = np.linalg.norm((pixels - centre) / radii, axis=1).reshape(shape)
            outside = (r - 1) * radii[-1]
            profile = {
                "shells": np.exp(-(outside**2)),
                "nuclei": np.clip(0.5 - outside, 0, 1),
                "vesicles": abs(outside) < 0.7,
            }[kind]
            f = np.maximum(f, rng.uniform(0.4, 1) * profile)
        if kind == "nuclei":
            grain = ndimage.gaussian_filter(rng.normal(size=shape), 1.2)
            f *= np.exp(0.3 * grain / grain.std())
        return f / f.max()
    for _ in range((10 if kind == "filaments" else 60) * crowd):
        path = rng.uniform(0.1, 0.9, (1, len(shape))) * size
        if kind == "filaments":
            heading = rng.normal(size=len(shape)) + np.cumsum(
                0.08 * rng.normal(size=(150, len(shape))), axis=0
            )
            heading *= np.array([0.3, 1, 1])[-len(shape) :]
            path = path + np.cumsum(0.3 * heading / np.linalg.norm(heading, axis=1)[:, None], 0)
        path = path[np.all((path >= 0) & (path < size), axis=1)]
        np.add.at(f, tuple(path.astype(int).T), rng.uniform(0.3, 1))
    f = ndimage.gaussian_filter(f, 0.7)
    return f / f.max()


def stack(kind, mode, photons, seed, shape=(24, 48, 48), background=0.01, read=0.0):
    """The brightest voxel expects so many `photons`, and the `background` is a share of them."""
    rng = np.random.default_rng(seed)
    size = [min(n - 1, 25 if mode == "widefield" else 13) for n in shape]
    spacing = (0.16, 0.07, 0.07) if mode == "widefield" else (0.13, 0.05, 0.05)
    psf = ip.psfs.microscope(
        na=1.4, wavelength=0.52, spacing=spacing[-len(shape) :], index=1.515, mode=mode, shape=size
    )
    # The sample fades towards the frame, as Richardson–Lucy assumes that nothing lies beyond it.
    f = sample(kind, shape, rng)
    for ramp in np.ix_(*(np.minimum(np.arange(n), np.arange(n)[::-1]) for n in shape)):
        f *= np.clip((ramp - 1) / 4, 0, 1)
    light = signal.fftconvolve(f, psf, "same").clip(0)
    scale, level = photons / light.max(), background * photons
    image = rng.poisson(scale * light + level) + read * rng.normal(size=shape)
    return Case(image.astype(np.float32), psf, scale * f + level)


def stars_on_a_galaxy(seed, n=192):
    """(case, the truth without its stars, the stars' positions)."""
    rng = np.random.default_rng(seed)
    psf = ip.psfs.moffat(rng.uniform(2.6, 4), rng.uniform(2.5, 4))
    y, x = np.indices((n, n)) - n / 2
    level = np.exp(rng.uniform(np.log(20), np.log(500)))
    sky = level * (1 + rng.uniform(2, 10) * np.exp(-np.hypot(y, x * rng.uniform(1, 2)) * 8 / n))
    corners = np.array([(1, 1), (1, 3), (3, 1), (3, 3), (2, 2.6)]) * n / 4
    stars = tuple((corners + rng.uniform(-8, 8, corners.shape)).astype(int).T)
    truth = sky.copy()
    truth[stars] += 2600 * np.sqrt(level) * rng.permutation(np.geomspace(1, 15, len(corners)))
    image = rng.poisson(ip.Convolution(psf, truth.shape) @ truth)
    return Case(image.astype(np.float32), psf, truth), sky, stars


def star_field(seed, n=192):
    """Sparse to crowded, on a sky of 2 to 2,000 photons, with or without a galaxy. The brightest
    star's peak is up to 30 to 1,000 times the sky's noise."""
    rng = np.random.default_rng(seed)
    psf = ip.psfs.moffat(2 * 3 ** rng.random(), rng.uniform(2.5, 5))
    y, x = np.indices((n, n)) - n / 2
    level, count = 2 * 1000 ** rng.random(), int(8 * 100 ** rng.random())
    truth = level * (1 + rng.choice([0, 3, 30]) * np.exp(-np.hypot(y, 1.5 * x) * 8 / n))
    brightest = 30 * 33 ** rng.random() * np.sqrt(level) / psf.max()
    places = tuple(rng.integers(n, size=(2, count)))
    np.add.at(truth, places, brightest * 0.01 ** np.sqrt(rng.random(count)))
    image = rng.poisson(ip.Convolution(psf, truth.shape) @ truth) + rng.normal(0, 2, truth.shape)
    return Case(image.astype(np.float32), psf, truth)


def richardson_lucy(image, psf):
    """Its iterates, in single precision, by real transforms on all cores.

    The scene ends at the frame, which allows the smallest grid on which nothing wraps around.
    """
    shape = zip(image.shape, psf.shape, strict=True)
    grid = [fft.next_fast_len(n + size // 2, real=True) for n, size in shape]
    kernel = np.zeros(grid, np.float32)
    kernel[tuple(map(slice, psf.shape))] = psf / psf.sum()
    transfer = fft.rfftn(np.roll(kernel, [-(n // 2) for n in psf.shape], range(psf.ndim)))
    conjugate, frame = transfer.conj(), tuple(map(slice, image.shape))

    def filtered(x, gains):
        spectrum = fft.rfftn(x, grid, workers=-1)
        spectrum *= gains
        return fft.irfftn(spectrum, grid, workers=-1, overwrite_x=True)[frame]

    image = np.maximum(image, 0, dtype=np.float32)
    f = np.full_like(image, image.mean())
    norm, tiny = 1 / filtered(np.ones_like(image), conjugate), 1e-6 * image.mean()
    while True:
        f = f * filtered(image / np.maximum(filtered(f, transfer), tiny), conjugate) * norm
        yield f


def after(steps, iterates):
    return next(itertools.islice(iterates, steps - 1, None))


def psnr(f, truth):
    return float(10 * np.log10(truth.max() ** 2 / np.mean((f - truth) ** 2)))
