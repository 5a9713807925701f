"""Remove the noise from a colour photograph, with nothing known of it."""

import numpy as np
from _gallery import save
from _pictures import compare
from skimage import data

import invprob as ip

truth = data.astronaut()[20:220, 130:330] / 255
noise = np.random.default_rng(0).normal(0, 0.15, truth.shape)
image = np.clip(255 * (truth + noise), 0, 255).astype(np.uint8)

save(
    compare(truth, {"noisy": image / 255, "denoised": ip.denoise(image).f / 255}),
    "denoise_photograph",
)
