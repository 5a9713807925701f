"""Stars and fluorescence under the default `deblur`, beside Richardson–Lucy.

The weights were tuned on seeds under 100. These cases have others.
"""

import itertools

import numpy as np
import tifffile
from astropy.io import fits

import invprob as ip
from benchmarks.harness import data_folder, main, timed
from benchmarks.photon_scenes import (
    SAMPLES,
    after,
    psnr,
    richardson_lucy,
    stack,
    stars_on_a_galaxy,
)

M51_STARS = (61, 464), (66, 378), (130, 223), (273, 403), (409, 441)
PHOTONS = {"widefield": (300, 3000), "confocal": (30, 300)}


def _methods(steps):
    return {
        "deblur": lambda image, psf: ip.deblur(image, psf).f,
        'penalty="gradient"': lambda image, psf: ip.deblur(image, psf, penalty="gradient").f,
        f"Richardson–Lucy, {steps} steps": lambda *data: after(steps, richardson_lucy(*data)),
    }


def stars():
    """Five stars on a galaxy: the worst of 12 simulated skies"""
    weighted = {"weights=1/image": lambda image, psf: ip.deblur(image, psf, weights=1 / image).f}
    for name, method in (_methods(30) | weighted).items():
        scores = []
        for (image, psf, truth), sky, places in map(stars_on_a_galaxy, range(100, 112)):
            f, (y, x) = method(image, psf), np.indices(image.shape)
            distances = np.hypot(y[..., None] - places[0], x[..., None] - places[1])
            empty = (distances.min(axis=-1) > 25) & (sky < np.median(sky))
            flux = np.einsum("yx,yxk->k", f - sky, distances < 8) / (truth - sky)[places]
            noise = (f - sky)[empty].std() / (image - sky)[empty].std()
            scores.append(
                (noise, (f / sky).min(), abs(flux - 1).max(), min(f[places] / image[places]))
            )
        lowest, highest = np.min(scores, axis=0).tolist(), np.max(scores, axis=0).tolist()
        yield {
            "method": name,
            "sky noise / input's": highest[0],
            "darkest / sky": lowest[1],
            "error of flux, %": 100 * highest[2],
            "peak / input's": lowest[3],
        }


def m51():
    """M51, with the psf of its own stars: the range over five of them"""
    image = fits.getdata(data_folder("astro") / "M51.fits").astype(np.float32)
    psf = ip.psfs.from_points(image)

    def near(x, reach):
        return np.array(
            [x[i - reach : i + reach + 1, j - reach : j + reach + 1] for i, j in M51_STARS]
        )

    for name, method in ({"input": lambda image, psf: image} | _methods(30)).items():
        f = method(image, psf)
        peaks = near(f, 8).max(axis=(1, 2)) / near(image, 8).max(axis=(1, 2))
        rings = near(f, 8).min(axis=(1, 2)) / np.median(near(image, 15), axis=(1, 2))
        yield {
            "method": name,
            "peak / input's": f"{peaks.min():.1f} to {peaks.max():.1f}",
            "sky noise": float(f[10:50, 10:60].std()),
            "ring / sky": f"{rings.min():.2f} to {rings.max():.2f}",
        }


def hollow_bead():
    """A measured widefield stack of a hollow bead"""
    folder = data_folder("microscopy")
    image, psf = (tifffile.imread(folder / f"hollow_bead{end}.tif") for end in ("", "_psf"))
    for name, method in ({"input": lambda image, psf: image} | _methods(200)).items():
        f = method(image, psf)
        yield {"method": name, "centre / shell": float(f[25, 31, 31] / f[25, 31].max())}


def stacks():
    """Simulated stacks of 24 × 48 × 48: PSNR over that of Richardson–Lucy's best step up to 200"""
    seeds = itertools.count(100)
    for mode, kind in itertools.product(PHOTONS, SAMPLES):
        row = {"mode": mode, "sample": kind}
        for label, photons in zip(("dim", "bright"), PHOTONS[mode], strict=True):
            image, psf, truth = stack(kind, mode, photons, next(seeds))
            best = max(psnr(f, truth) for f in itertools.islice(richardson_lucy(image, psf), 200))
            row[f"{label}, dB"] = f"{psnr(ip.deblur(image, psf).f, truth) - best:+.1f}"
        yield row


def speed():
    """Seconds, in single precision"""
    cases = {mode: stack("spots", mode, 300, 100, (48, 128, 128)) for mode in PHOTONS}
    cases["stars"] = stars_on_a_galaxy(100, 1024)[0]
    for name, (image, psf, _) in cases.items():
        methods = _methods(200).items()
        seconds = {key: timed(lambda: method(image, psf))[0] for key, method in methods}  # noqa: B023
        yield {"image": f"{name}, {' × '.join(map(str, image.shape))}", **seconds}


if __name__ == "__main__":
    main(stars, m51, hollow_bead, stacks, speed)
