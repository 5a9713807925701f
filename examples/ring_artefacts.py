"""Uneven detectors draw rings and zingers draw streaks, unless they are part of the model."""

import numpy as np
from _gallery import save
from _pictures import compare
from skimage import data

import invprob as ip

fine = data.shepp_logan_phantom()
truth = fine.reshape(200, 2, 200, 2).mean(axis=(1, 3))
angles, attenuation, rng = np.arange(180), 0.04, np.random.default_rng(0)
scanner = ip.Radon(fine.shape, angles, detectors=220, axis=106.2, pixel_size=0.5)

gains = 1 + 0.02 * rng.normal(size=220)  # which the flat field has missed
counts = rng.poisson(20_000 * gains * np.exp(-attenuation * (scanner @ fine)))
counts[:, 70] = 6000  # a detector that is stuck
counts[rng.random(counts.shape) < 0.0005] += 20_000  # zingers

sinogram = ip.sinogram_from_counts(counts, flat=20_000)
solution = ip.reconstruct(sinogram, angles, shape=truth.shape)
print(f"axis at {solution.axis:.2f}, bad detectors {np.flatnonzero(solution.ignored.all(axis=0))}")
as_measured = ip.reconstruct(sinogram, **solution.settings | {"clean": False})
pictures = {"clean=False": as_measured.f / attenuation, "reconstruct": solution.f / attenuation}
save(compare(truth, pictures), "ring_artefacts")
