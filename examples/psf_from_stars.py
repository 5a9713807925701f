"""Measure a psf from the stars of a crowded field, and deblur the field with it."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

import invprob as ip

rng = np.random.default_rng(0)
y, x = np.indices((160, 160))
light = 100.0 + x
for row, column, peak in zip(
    *rng.uniform(0, 160, (2, 90)), 10 ** rng.uniform(2, 4, 90), strict=True
):
    light += peak * (1 + ((y - row + (x - column) / 3) ** 2 + (x - column) ** 2 / 2) / 8) ** -3
image = rng.poisson(light)

psf = ip.psfs.from_points(image)
sharp = ip.deblur(image, psf, penalty="log").f

figure, panels = plt.subplots(1, 3, figsize=(12, 4))
for panel, title, picture in (panels[0], "image", image), (panels[2], "deblurred", sharp):
    panel.imshow(np.arcsinh(picture / 200), cmap="gray", vmin=0.3, vmax=4)
    panel.set(title=title, xticks=[], yticks=[])
panels[1].imshow(np.sqrt(psf), cmap="inferno")
panels[1].set_title("√psf, from its stars")
save(figure, "psf_from_stars")
