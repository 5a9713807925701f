"""Reconstruct a slice from 30 noisy views, on a scanner whose rotation axis is off centre."""

import numpy as np
from _gallery import save
from _pictures import compare
from skimage import data

import invprob as ip

fine = data.shepp_logan_phantom()
truth = fine.reshape(200, 2, 200, 2).mean(axis=(1, 3))
angles = np.arange(0, 180, 6)
# The phantom is projected from finer pixels than it is reconstructed on, as a real object is.
scanner = ip.Radon(fine.shape, angles, detectors=220, axis=103.7, pixel_size=0.5)
photons, attenuation = 50_000, 0.04
counts = np.random.default_rng(0).poisson(photons * np.exp(-attenuation * (scanner @ fine)))

sinogram = ip.sinogram_from_counts(counts, flat=photons)
solution = ip.reconstruct(sinogram, angles, shape=truth.shape)
print(f"axis at detector {solution.axis:.2f}, λ = {solution.lam:.3g}")
pictures = {
    "filtered back-projection": ip.fbp(sinogram, angles, shape=truth.shape) / attenuation,
    "reconstruct": solution.f / attenuation,
}
save(compare(truth, pictures), "sparse_angle_ct")
