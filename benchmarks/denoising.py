"""`denoise`, `enlarge` and `penalties.Patches`, on other pictures than those they were tuned on."""

import bm3d
import numpy as np
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_image

import invprob as ip
from benchmarks.harness import main, timed
from benchmarks.scenes import correlated, jpeg, photographs, psnr, white

np.trapz = np.trapezoid  # noqa: NPY201  (bm3d 4.0.3 calls it)


def colour_pictures():
    pictures = data.rocket(), data.stereo_motorcycle()[0], data.immunohistochemistry()
    return [x[120:376, 200:456] / 255 for x in (*pictures, load_sample_image("flower.jpg"))]


def grey_pictures():
    return list(photographs().values())


def with_noise(pictures, add):
    rng = np.random.default_rng(0)
    return [(truth, add(truth, rng)) for truth in pictures]


def white_noise():
    """Denoising, in dB. bm3d is given σ, and `denoise` is not"""
    kinds = ("grey", grey_pictures(), bm3d.bm3d), ("colour", colour_pictures(), bm3d.bm3d_rgb)
    for kind, pictures, peer in kinds:
        for sigma in 15, 25, 50:
            pairs = with_noise(pictures, white(sigma / 255))
            ours = np.array([psnr(ip.denoise(g).f, truth) for truth, g in pairs])
            theirs = np.array([psnr(peer(g, sigma / 255), truth) for truth, g in pairs])
            yield {
                "pictures": f"{len(pairs)} {kind}",
                "σ of 255": sigma,
                "denoise": f"{ours.mean():.2f}",
                "bm3d": f"{theirs.mean():.2f}",
                "worst difference": f"{min(ours - theirs):+.2f}",
            }


def camera_noise():
    """Noise that is not white, in dB: `denoise` alone, and told its deviation as if it were"""
    noises = {
        "30 photons at white": lambda x, rng: rng.poisson(30 * x) / 30,
        "σ = 50, clipped": lambda x, rng: np.clip(white(50 / 255)(x, rng), 0, 1),
        "σ = 15, correlated over 0.7 pixels": correlated(15 / 255, 0.7),
        "σ = 10, then JPEG at quality 75": jpeg(75, 10 / 255),
    }
    for name, add in noises.items():
        scores = [
            [psnr(f, truth) for f in (g, ip.denoise(g).f, ip.denoise(g, np.std(g - truth)).f)]
            for truth, g in with_noise(grey_pictures(), add)
        ]
        means = (f"{mean:.1f}" for mean in np.mean(scores, axis=0))
        yield {"noise": name} | dict(zip(("input", "denoise", "as white"), means, strict=True))


def enlarging():
    """Enlarging pictures that were shrunk by a bicubic filter, in dB"""

    def resized(x, side, method):
        return np.asarray(Image.fromarray(x.astype(np.float32)).resize((side, side), method))

    for factor in 2, 4:
        scores = []
        for truth in grey_pictures():
            g = resized(truth, len(truth) // factor, Image.BICUBIC)
            results = ip.enlarge(g, factor).f, resized(g, len(truth), Image.LANCZOS)
            scores.append([psnr(f, truth) for f in results])
        ours, lanczos = np.mean(scores, axis=0)
        yield {"factor": factor, "enlarge": f"{ours:.1f}", "Lanczos": f"{lanczos:.1f}"}


def operators():
    """`minimize` on 128² pixels with automatic λ, in dB"""
    shape = 128, 128
    problems = {
        "30% of the pixels, 1% noise": (
            ip.Mask(np.random.default_rng(1).random(shape) < 0.3),
            0.01,
        ),
        "disc of radius 3, 1% noise": (ip.Convolution(ip.psfs.disc(3), shape), 0.01),
        "tomography, 30 views": (ip.Radon(shape, np.arange(0, 180, 6)), 0.3),
    }
    penalties = {
        "Patches": ip.penalties.Patches(),
        "TotalVariation": ip.penalties.TotalVariation(),
        "gradient": ip.penalties.Quadratic(ip.Gradient(shape)),
    }
    truths = [x[64:192, 64:192].astype(np.float32) for x in grey_pictures()]
    for name, (A, sigma) in problems.items():
        pairs = with_noise(truths, lambda x, rng, A=A, sigma=sigma: white(sigma)(A @ x, rng))
        yield {"problem": name} | {
            key: f"{np.mean([psnr(ip.minimize(A, g, penalty=p).f, x) for x, g in pairs]):.1f}"
            for key, p in penalties.items()
        }


def speed():
    """Seconds to denoise 512² pixels at σ = 25 of 255"""
    kinds = ("grey", data.camera(), bm3d.bm3d), ("colour", data.astronaut(), bm3d.bm3d_rgb)
    for kind, picture, peer in kinds:
        ((_, g),) = with_noise([picture / 255], white(25 / 255))
        ip.denoise(g[:64, :64])
        ours, _ = timed(lambda g=g: ip.denoise(g))
        theirs, _ = timed(lambda g=g, peer=peer: peer(g, 25 / 255))
        yield {"picture": kind, "denoise": ours, "bm3d": theirs, "times faster": theirs / ours}


if __name__ == "__main__":
    main(white_noise, camera_noise, enlarging, operators, speed)
