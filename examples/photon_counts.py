"""Deconvolve an image of few photons, whose noise grows with its brightness."""

import numpy as np
from _gallery import save
from _pictures import compare
from skimage import data, transform

import invprob as ip

PEAK = 100  # photons in the brightest pixel
truth = transform.resize(data.shepp_logan_phantom(), (160, 160))
psf = ip.psfs.gaussian(1.5)
expected = ip.Convolution(psf, truth.shape) @ (PEAK * truth)
counts = np.random.default_rng(0).poisson(expected.clip(0))

options = {"penalty": "tv", "bounds": (0, None)}
pictures = {
    "counts": counts,
    "square loss": ip.deblur(counts, psf, **options).f,
    "Poisson loss": ip.deblur(counts, psf, loss=ip.losses.Poisson(), **options).f,
}
save(compare(truth, {title: f / PEAK for title, f in pictures.items()}), "photon_counts")
