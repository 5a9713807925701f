"""Simulated fields of stars and beads, whose psf is known in closed form."""

import numpy as np


def moffat(fwhm, beta=2.5, elongation=1.0, angle=0.0):
    """A profile as a function of the offsets (y, x)."""
    alpha = fwhm / (2 * np.sqrt(2 ** (1 / beta) - 1))

    def profile(y, x):
        along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
        return (1 + ((along / elongation) ** 2 + across**2) / alpha**2) ** -beta

    return profile


def gaussian(*sigmas):
    return lambda *offsets: np.exp(
        -sum((x / s) ** 2 for x, s in zip(offsets, sigmas, strict=True)) / 2
    )


def sampled(profile, shape):
    """The true psf in this shape."""
    psf = profile(*np.ix_(*(np.arange(n) - n // 2 for n in shape)))
    return psf / psf.sum()


def error(psf, profile, order=2):
    truth = sampled(profile, psf.shape).ravel()
    return float(np.linalg.norm(psf.ravel() - truth, order) / np.linalg.norm(truth, order))


def field(profile, shape, count, rng, galaxies=0, hot_pixels=0, ceiling=np.inf):
    """Photon counts of points with peaks from 50 to 30,000, on a sky that rises from 100 to 400."""
    grid = np.ix_(*map(np.arange, shape))
    light = (
        np.broadcast_to(100 + 100 * grid[-2] / shape[-2] + 200 * grid[-1] / shape[-1], shape) * 1.0
    )
    for k in range(count + galaxies):
        centre = rng.uniform(0, shape)
        window = tuple(slice(max(int(c) - 40, 0), int(c) + 41) for c in centre)
        offsets = np.ix_(
            *(np.arange(n)[w] - c for n, w, c in zip(shape, window, centre, strict=True))
        )
        widths = np.ones(len(shape)) if k < count else rng.uniform(1.3, 3, len(shape))
        peak = 50 * 600 ** rng.random() ** 2
        light[window] += peak * profile(*(x / w for x, w in zip(offsets, widths, strict=True)))
    image = rng.poisson(light) + rng.normal(0, 3, shape)
    image.flat[rng.integers(image.size, size=hot_pixels)] += rng.uniform(500, 20000, hot_pixels)
    return np.minimum(image, ceiling)


def random_field(seed):
    """A crowded 256 × 256 field with some galaxies, hot pixels and saturation, and its profile."""
    rng = np.random.default_rng(seed)
    fwhm = 2 * 3 ** rng.random()
    profile = moffat(fwhm, rng.uniform(2, 6), rng.uniform(1, 1.5), rng.uniform(0, np.pi))
    count = int(rng.uniform(30, 400) * min(1, 3.5 / fwhm))
    extras = {"galaxies": rng.integers(count // 4), "hot_pixels": rng.integers(60)}
    return field(profile, (256, 256), count, rng, ceiling=rng.uniform(8e3, 4e4), **extras), profile
