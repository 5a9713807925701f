"""Deconvolve stars on a galaxy, and a widefield stack of hollow vesicles."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

import invprob as ip

rng = np.random.default_rng(0)

y, x = np.indices((128, 128))
galaxy = 60 + 400 * np.exp(-np.hypot(y - 70, (x - 60) / 2) / 12)
galaxy[*rng.integers(8, 120, size=(2, 14))] += np.geomspace(3e3, 1e5, 14)
seeing = ip.psfs.moffat(3.5, 2.5)

z, y, x = np.indices((32, 64, 64))
cells = np.full(z.shape, 5.0)
for cz, cy, cx, radius in (16, 22, 20, 10), (16, 40, 42, 13), (16, 48, 16, 6):
    distance = np.sqrt((2 * (z - cz)) ** 2 + (y - cy) ** 2 + (x - cx) ** 2)
    cells += 3000 * np.exp(-((distance - radius) ** 2))
lens = ip.psfs.microscope(
    na=1.4, wavelength=0.52, spacing=(0.16, 0.08, 0.08), index=1.515, shape=(31, 33, 33)
)

figure, rows = plt.subplots(2, 4, figsize=(13, 7), layout="constrained")
for panels, truth, psf in zip(rows, (galaxy, cells), (seeing, lens), strict=True):
    image = rng.poisson(ip.Convolution(psf, truth.shape) @ truth)
    pictures = {
        "counts": image,
        'penalty="gradient"': ip.deblur(image, psf, penalty="gradient").f,
        "default": ip.deblur(image, psf).f,
        "truth": truth,
    }
    for panel, (title, f) in zip(panels, pictures.items(), strict=True):
        plane, limit = (f, 800) if f.ndim == 2 else (f[16], 3000)
        panel.imshow(np.sqrt(plane.clip(0)), cmap="gray", vmin=0, vmax=limit**0.5)
        panel.set(title=title, xticks=[], yticks=[])
save(figure, "stars_and_cells")
