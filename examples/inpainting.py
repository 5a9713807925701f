"""Fill in a picture of which a third of the pixels are known, and none along two scratches."""

import numpy as np
from _gallery import save
from _pictures import compare
from skimage import data

import invprob as ip

truth = data.camera()[60:260, 150:350] / 255
y, x = np.indices(truth.shape)
keep = (
    (np.random.default_rng(0).random(truth.shape) < 1 / 3) & (abs(y - x) > 3) & (abs(y - 150) > 2)
)

A = ip.Mask(keep)
g = A @ truth
# The data are exact, so λ need only be small.
pictures = {
    "known pixels": A.H @ g,
    "gradient": ip.tikhonov(A, g, 1e-3, L=ip.Gradient(truth.shape)).f,
    "patches": ip.minimize(A, g, 1e-5, penalty=ip.penalties.Patches()).f,
}
save(compare(truth, pictures), "inpainting")
