"""Six coarse frames, shifted by fractions of their pixels, give one picture three times as fine."""

import numpy as np
from _gallery import save
from _pictures import compare
from scipy import ndimage
from skimage import data

import invprob as ip

truth = data.page()[:96, :120] / 255
shifts = [(1, 1), (0, 0), (2, 0), (0, 2), (2, 2), (1, 0)]

# A coarse pixel averages 3 × 3 fine ones, and the psf's centre says where it lies.
pixel = np.ones((3, 3)) / 9
coarse = ip.Downsample(truth.shape, 3)
A = ip.stack([coarse @ ip.Convolution(pixel, truth.shape, center=shift) for shift in shifts])
frames = A @ truth + 0.005 * np.random.default_rng(0).normal(size=A.codomain.shape)

pictures = {
    "one frame": frames[0],
    "interpolated": ndimage.map_coordinates(frames[0], np.indices(truth.shape) / 3, mode="nearest"),
    "from six frames": ip.tikhonov(A, frames, L=ip.Gradient(truth.shape)).f,
}
save(compare(truth, pictures), "super_resolution")
