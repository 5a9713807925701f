"""Stars and fluorescence under the default `deblur`, beside Richardson–Lucy.

The weights were tuned on seeds under 100. These cases have others.
"""

import itertools

import numpy as np
import tifffile
from astropy.io import fits
from skimage import data as samples

import invprob as ip
from benchmarks import photographs, scenes
from benchmarks.harness import data_folder, main, timed
from benchmarks.photon_scenes import (
    SAMPLES,
    after,
    psnr,
    richardson_lucy,
    stack,
    star_field,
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


def _photographs():
    textures = [x()[256:, 256:] / 255 for x in (samples.brick, samples.gravel, samples.moon)]
    pictures = photographs.grey_pictures() + textures
    pictures += [x.mean(axis=2) for x in photographs.colour_pictures()]
    psfs = list(itertools.chain(*photographs.blurs().values()))
    noises = [scenes.white(0.01), scenes.white(0.03), scenes.correlated(0.01, 0.8)]
    noises += [scenes.jpeg(quality, 0.005) for quality in (50, 70, 80, 90, 95)]
    for k, noise in enumerate(noises):
        yield from photographs.cases(pictures, psfs[k:] + psfs[:k], noise)


def _fluorescence(shape):
    for seed, (mode, kind, _) in enumerate(itertools.product(PHOTONS, SAMPLES, range(4)), 100):
        rng = np.random.default_rng(seed)
        photons, background = 20 * 200 ** rng.random(), 0.003 * 100 ** rng.random()
        yield stack(kind, mode, photons, seed, shape, background, read=2.0)


def choice():
    """How often the default is "log", and the most that the default loses to it where it is not"""
    families = {
        "photographs": _photographs(),
        "star fields": map(star_field, range(100, 160)),
        "fluorescent planes": _fluorescence((128, 128)),
        "fluorescent stacks": _fluorescence((16, 48, 48)),
    }
    for name, cases in families.items():
        taken, losses = 0, []
        for image, psf, truth in cases:
            sol = ip.deblur(image, psf)
            if sol.penalty == "log":
                taken += 1
            else:
                forced = ip.deblur(image, psf, penalty="log").f
                losses.append(psnr(forced, truth) - psnr(sol.f, truth))
        yield {
            "scenes": name,
            '"log"': f"{taken} of {taken + len(losses)}",
            "worst loss, dB": f"{max([0, *losses]):.1f}",
        }


def speed():
    """Seconds, in single precision"""
    cases = {mode: stack("spots", mode, 300, 100, (48, 128, 128)) for mode in PHOTONS}
    cases["stars"] = stars_on_a_galaxy(100, 1024)[0]
    for name, (image, psf, _) in cases.items():
        methods = _methods(200).items()
        seconds = {key: timed(lambda: method(image, psf))[0] for key, method in methods}  # noqa: B023
        yield {"image": f"{name}, {' × '.join(map(str, image.shape))}", **seconds}


if __name__ == "__main__":
    main(stars, m51, hollow_bead, stacks, choice, speed)
