"""Deblurring with no psf given: python -m benchmarks.blind.

The method was tuned on the captured photographs, and on simulations and crops of the
pictures in scikit-image and scikit-learn. The simulations here use none of those pictures.
"""

from pathlib import Path

import numpy as np
import skimage
import sklearn.datasets
from scipy import fft, ndimage, signal
from skimage import data

import invprob as ip
from benchmarks.harness import data_folder, main, timed
from benchmarks.scenes import blurred, captured, jpeg, photographs, psnr, read, shake, white

BORDER = 15


def aligned_psnr(f, truth):
    """Without the border, at the best shift: a psf is known only up to one."""
    inner = truth[BORDER:-BORDER, BORDER:-BORDER]
    match = 2 * signal.correlate(f, inner, "valid") - signal.correlate(f**2, 0 * inner + 1, "valid")
    shift = np.array(np.unravel_index(match.argmax(), match.shape), float) - BORDER
    spectrum = fft.fft2(np.pad(f, BORDER, "reflect"))
    inside = np.s_[2 * BORDER : -2 * BORDER, 2 * BORDER : -2 * BORDER]
    for _ in range(4):
        moved = fft.ifft2(ndimage.fourier_shift(spectrum, -shift)).real
        slopes = np.transpose([slope[inside].ravel() for slope in np.gradient(moved)])
        shift += 0.7 * np.linalg.lstsq(slopes, (inner - moved[inside]).ravel())[0]
    return psnr(moved[inside], inner)


def compared(name, cases):
    """A row for cases (image, true psf, truth)."""
    results = []
    for image, psf, truth in cases:
        image = image.astype(np.float32)
        seconds, blind = timed(lambda image=image: ip.deblur(image).f, repeats=1)
        pictures = image, blind, ip.deblur(image, psf).f
        results.append([*(aligned_psnr(f, truth) for f in pictures), seconds])
    before, blind, known, seconds = np.transpose(results)
    return {
        "blur": name,
        "cases": len(results),
        "input dB": before.mean(),
        "no psf dB": blind.mean(),
        "true psf dB": known.mean(),
        "worst loss dB": (known - blind).max(),
        "worse than input": np.count_nonzero(blind < before - 0.005),
        "longest s": seconds.max(),
    }


def really_shaken():
    """The 16 captured Levin photographs, with no psf and with the measured one"""
    folder = data_folder("levin") / "sharp"
    cases = ((image, psf, read(folder / f"{name[:3]}.png")) for name, image, psf, _ in captured())
    yield compared("captured", cases)


def random_shake(length, rng):
    """The trace of a smooth random path whose longer side has this length."""
    velocity = ndimage.gaussian_filter1d(rng.standard_normal((2, 400)), rng.uniform(15, 60))
    path = np.cumsum(velocity + 0.6 * velocity.std() * rng.standard_normal((2, 1)), axis=1)
    path = (path - path.mean(axis=1, keepdims=True)) * (length - 1) / np.ptp(path, axis=1).max()
    reach = int(abs(path).max()) + 2
    rows, columns = np.maximum(1 - abs(np.arange(-reach, reach + 1)[:, None] - path[:, None]), 0)
    return rows @ columns.T / path.shape[1]


def simulated():
    """Simulated blurs of six photographs, with 1% noise. All shake and half of the rest is JPEG"""
    rng, scenes = np.random.default_rng(1), list(photographs().values())

    def cases(psfs, noises):
        for number, psf in enumerate(psfs):
            image, truth = blurred(scenes[number % len(scenes)], psf)
            yield noises[number // len(scenes) % len(noises)](image, rng), psf, truth

    shakes = [*map(shake, range(1, 9)), *(random_shake(n, rng) for n in rng.uniform(7, 29, 28))]
    yield compared("shake", cases(shakes, [jpeg(quality, 0.01) for quality in (75, 85, 95)]))
    either = [white(0.01), jpeg(85, 0.01)]
    radii, sigmas = (rng.permutation(np.geomspace(*ends, 12)) for ends in ((2, 30), (1, 5)))
    yield compared("discs of radius 2 to 30", cases(map(ip.psfs.disc, radii), either))
    yield compared("Gaussians of σ 1 to 5", cases(map(ip.psfs.gaussian, sigmas), either))


def sharp():
    """Twenty sharp pictures: the PSNR of the result against its input"""
    names = "astronaut camera chelsea coffee coins brick grass gravel moon page ihc motorcycle_left"
    paths = [Path(skimage.data_dir, f"{name}.png") for name in names.split()]
    paths += sorted(Path(sklearn.datasets.__file__).with_name("images").glob("*.jpg"))
    scores = []
    for picture in [*map(read, paths), *photographs().values()]:
        sol = ip.deblur(picture.astype(np.float32))
        scores.append(np.inf if sol.psf.size == 1 else psnr(sol.f, picture))
    yield {"pictures": len(scores), "unchanged": np.isinf(scores).sum(), "worst dB": min(scores)}


def large():
    """A shaken mosaic of photographs, of 3000 × 4000 pixels in colour"""
    rng = np.random.default_rng(0)
    tiles = [x[:400, :500] for x in (data.astronaut(), data.coffee(), data.rocket())]
    scene = np.block([[[tiles[rng.integers(3)][::k, ::-k]] for _ in range(9)] for k in (1, -1) * 4])
    psf = random_shake(45, rng)
    image = signal.oaconvolve(scene.astype("f4"), psf[..., None].astype("f4"), "valid")[
        :3000, :4000
    ]
    image = np.clip(image + 2 * rng.standard_normal(image.shape, "f4"), 0, 255).astype(np.uint8)
    seconds, found = timed(lambda: ip.psfs.estimate(image), repeats=1)
    cosine = signal.correlate(found, psf).max() / np.linalg.norm(found) / np.linalg.norm(psf)
    yield {"estimate s": seconds, "cosine with the true psf": cosine}


if __name__ == "__main__":
    main(really_shaken, simulated, sharp, large)
