"""Deblur a picture of which a fifth of the pixels are black or white, without knowing which."""

import numpy as np
from _gallery import save
from _pictures import compare
from skimage import data

import invprob as ip

rng = np.random.default_rng(0)
truth = data.camera()[60:260, 150:350] / 255
psf = ip.psfs.gaussian(2.0)
image = ip.Convolution(psf, truth.shape) @ truth + 0.003 * rng.normal(size=truth.shape)
image = np.where(rng.random(truth.shape) < 0.2, rng.integers(2, size=truth.shape), image)

# The absolute loss pulls equally hard whether a pixel is slightly wrong or wildly so.
pictures = {
    "data": image,
    "square loss": ip.deblur(image, psf, penalty="tv").f,
    "absolute loss": ip.deblur(image, psf, penalty="tv", loss=ip.losses.Absolute()).f,
}
save(compare(truth, pictures), "salt_and_pepper")
