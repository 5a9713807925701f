"""Undo camera shake in a colour photograph, with λ chosen from the data."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save
from scipy.signal import fftconvolve
from skimage import data

import invprob as ip

psf = ip.psfs.motion(17, 30)
scene = data.astronaut()[:300, 80:380] / 255
blurred = fftconvolve(scene, psf[..., None], "valid")
blurred += 0.005 * np.random.default_rng(0).normal(size=blurred.shape)

sol = ip.deblur(blurred, psf)
pictures = {
    "blurred": blurred,
    f"deblur: λ = {sol.lam:.2g}": sol.f,
    "the same, if the scene were periodic": ip.deblur(blurred, psf, sol.lam, boundary="periodic").f,
}
figure, panels = plt.subplots(1, 3, figsize=(13, 4.6), layout="constrained")
for panel, (title, picture) in zip(panels, pictures.items(), strict=True):
    panel.imshow(picture.clip(0, 1))
    panel.set(title=title, xticks=[], yticks=[])
save(figure, "deblur_photograph")
