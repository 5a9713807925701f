"""Deblur a shaken photograph and a defocused one, with no psf given."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save
from scipy import ndimage, signal
from skimage import data

import invprob as ip

t = np.linspace(0, 1, 500)
trail = np.histogram2d(14 * t**3 + 5 * np.sin(5 * t), 20 * t - 9 * t**6, 23, [(-3, 20)] * 2)[0]
cases = {
    "shaken": (data.astronaut()[:300, 80:380], ndimage.gaussian_filter(trail, 0.4)),
    "out of focus": (data.coffee()[20:320, 130:430], ip.psfs.disc(6.5)),
}
rng = np.random.default_rng(0)
figure, rows = plt.subplots(
    2, 4, figsize=(12, 8), width_ratios=[4, 4, 1.5, 1.5], layout="compressed"
)
for panels, (name, (scene, psf)) in zip(rows, cases.items(), strict=True):
    photo = signal.fftconvolve(scene / 255, psf[..., None] / psf.sum(), "valid")
    photo += 0.005 * rng.standard_normal(photo.shape)

    sol = ip.deblur(photo)

    pictures = {name: photo, "deblur(photo)": sol.f, "sol.psf": sol.psf, "true psf": psf}
    for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
        panel.imshow(picture.clip(0, 1) if picture.ndim == 3 else picture, cmap="gray")
        panel.set(title=title, xticks=[], yticks=[])
save(figure, "unknown_blur")
