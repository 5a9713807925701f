"""A photograph, and its blurred view through a frame."""

import numpy as np
from scipy import signal
from skimage import data as samples

CAMERA = samples.camera()[60:220, 150:330] / 255
SHAKE = np.array(
    [[0, 0, 1, 2, 0], [0, 3, 5, 0, 0], [0, 4, 6, 1, 0], [2, 1, 0, 0, 0], [3, 0, 0, 0, 0]]
)
SHAKE = SHAKE / SHAKE.sum()


def observe(scene, psf, noise=0.003):
    """The data, and the part of the scene that they show. The scene goes on beyond the frame."""
    blurred = signal.fftconvolve(scene, psf, "valid")
    frame = tuple(
        slice(size - 1 - size // 2, n - size // 2)
        for n, size in zip(scene.shape, psf.shape, strict=True)
    )
    return blurred + noise * np.random.default_rng(0).normal(size=blurred.shape), scene[frame]


def rms(x):
    return np.sqrt(np.mean(np.square(x)))


BLURRED, SHARP = observe(CAMERA, SHAKE)
