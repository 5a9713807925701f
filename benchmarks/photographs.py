"""`deblur` on photographs with no argument but the psf, beside the gradient penalty."""

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data
from sklearn.datasets import load_sample_image

import invprob as ip
from benchmarks.harness import data_folder, isolated, main, timed
from benchmarks.scenes import (
    blurred,
    captured,
    disc,
    gaussian,
    jpeg,
    photographs,
    psnr,
    shake,
    white,
)


def tuning_pictures():
    """Those to which the constants of `imaging/photograph` are fitted. No table uses them."""
    grey = data.camera()[60:316, 150:406], data.coins()[:256, :256], data.brick()[:256, :256]
    colour = data.astronaut()[:256, 100:356], data.chelsea()[:256, 100:356], data.coffee()[50:306]
    return [x / 255 for x in grey] + [x[:, :256].mean(axis=2) / 255 for x in colour]


def colour_pictures():
    pictures = data.rocket(), data.stereo_motorcycle()[0], data.immunohistochemistry()
    pictures += load_sample_image("flower.jpg"), load_sample_image("china.jpg")
    return [x[120:376, 200:456] / 255 for x in pictures]


def grey_pictures():
    return list(photographs().values())


def blurs():
    return {
        "shake": [shake(k) for k in range(1, 9)],
        "disc": [disc(radius) for radius in (2, 3, 5)],
        "Gaussian": [gaussian(sigma) for sigma in (1.0, 1.6, 2.5)],
    }


def cases(pictures, psfs, add_noise):
    """(image, psf, truth) for each picture, under the psfs in turn."""
    rng = np.random.default_rng(0)
    for k, scene in enumerate(pictures):
        psf = psfs[k % len(psfs)]
        image, truth = blurred(scene, psf[..., None] if scene.ndim == 3 else psf)
        yield add_noise(image, rng), psf, truth


def both(image, psf):
    return ip.deblur(image, psf).f, ip.deblur(image, psf, penalty="gradient").f


def compared(scores):
    default, gradient = np.transpose(scores)
    return {
        "default": f"{default.mean():.2f}",
        "gradient": f"{gradient.mean():.2f}",
        "mean gain": f"{np.mean(default - gradient):+.2f}",
        "least gain": f"{min(default - gradient):+.2f}",
    }


def scores_of(problems):
    return [[psnr(f, truth) for f in both(image, psf)] for image, psf, truth in problems]


def simulated():
    """Six grey and five colour photographs of 256² pixels, in dB"""
    pictures, every = grey_pictures() + colour_pictures(), []
    for name, psfs in blurs().items():
        for level in 0.01, 0.03:
            scores = scores_of(cases(pictures, psfs, white(level)))
            every += scores
            yield {"blur": name, "noise": f"{level:.0%}"} | compared(scores)
    yield {"blur": "all", "noise": ""} | compared(every)


def shaken():
    """The 16 captured photographs of Levin et al., with their measured psfs, in dB"""
    yield compared([list(map(score, both(image, psf))) for _, image, psf, score in captured()])


def highlight(name, part):
    return np.asarray(Image.open(data_folder("highlights") / f"{name}_{part}.png")) / 255


def highlights():
    """Clipped lights and outliers, beside the results of Cho, Wang and Lee, in dB"""
    for name in "city", "soldier":
        image, psf, truth, theirs = (
            highlight(name, part) for part in ("blurred", "psf", "truth", "published")
        )
        results = *both(image, psf if psf.ndim == 2 else psf[..., 0]), theirs
        scores = (psnr(f.clip(0, 1)[20:-20, 20:-20], truth[20:-20, 20:-20]) for f in results)
        names = "default", "gradient", "published"
        yield {"picture": name} | {k: f"{x:.2f}" for k, x in zip(names, scores, strict=True)}


def other_scenes():
    """Inputs that are no clean photograph, under shake, a disc and a Gaussian, in dB"""
    rng, psfs = np.random.default_rng(1), [shake(5), disc(3), gaussian(1.6)]
    field = rng.normal(size=(192, 192))
    smooth = ndimage.gaussian_filter(field, 5)
    y, x = np.indices(field.shape) / len(field)
    scenes = {
        "a smooth random field": 0.5 + 0.15 * smooth / smooth.std(),
        "a smooth bump": np.exp(-20 * ((y - 0.4) ** 2 + (x - 0.5) ** 2)),
        "white noise": 0.5 + 0.15 * field,
        "text": data.page()[:, :256] / 255,
        "grass": data.grass()[:192, :192] / 255,
    }
    for name, scene in scenes.items():
        yield {"scene": name} | compared(scores_of(cases([scene] * 3, psfs, white(0.01))))
    rows = cases(data.camera()[100:400:100] / 255, [disc(3).sum(axis=0)], white(0.01))
    yield {"scene": "1-D signals"} | compared(scores_of(rows))
    files = cases(grey_pictures(), psfs, jpeg(85, 0.01))
    yield {"scene": "photographs as JPEG"} | compared(scores_of(files))


def _seconds(shape, penalty):
    psf, picture = shake(1), data.stereo_motorcycle()[0]
    scene = np.pad(picture, [(0, shape[0]), (0, shape[1]), (0, 0)], "wrap")[: shape[0], : shape[1]]
    image = ip.Convolution(psf[..., None], scene.shape, "reflect") @ scene.astype(np.float32)
    image = image + 2.5 * np.random.default_rng(0).standard_normal(image.shape, np.float32)
    image = image.round().clip(0, 255).astype(np.uint8)
    ip.deblur(image[:96, :96], psf, penalty=penalty)
    return timed(lambda: ip.deblur(image, psf, penalty=penalty))[0]


def speed():
    """Seconds and peak memory for a shaken 8-bit colour photograph"""
    for shape in (512, 512), (1024, 1024), (2048, 2048), (3000, 4000):
        (ours, memory), (linear, _) = (isolated(_seconds, shape, p) for p in ("auto", "gradient"))
        row = {"pixels": f"{shape[0]} × {shape[1]}", "default": ours, "gradient": linear}
        yield row | {"ratio": ours / linear, "GB": memory}


if __name__ == "__main__":
    main(simulated, shaken, highlights, other_scenes, speed)
