"""Three exposures, each shaken in another direction: one keeps the detail that another lost."""

import numpy as np
from _gallery import save
from _pictures import compare
from skimage import data

import invprob as ip

truth = data.camera()[60:260, 150:350] / 255
blurs = [ip.Convolution(ip.psfs.motion(15, angle), truth.shape) for angle in (0, 60, 120)]
A = ip.stack(blurs)
frames = A @ truth + 0.01 * np.random.default_rng(0).normal(size=A.codomain.shape)

L = ip.Gradient(truth.shape)
pictures = {
    "first frame": frames[0],
    "restored from it alone": ip.tikhonov(blurs[0], frames[0], L=L).f,
    "from all three": ip.tikhonov(A, frames, L=L).f,
}
save(compare(truth, pictures), "multi_frame")
