"""Compressed sensing with PyLops operators: a fifth of the Fourier data, and sparse wavelets."""

import numpy as np
import pylops
from _gallery import save
from _pictures import compare
from skimage import data, transform

import invprob as ip

truth = transform.resize(data.shepp_logan_phantom(), (128, 128))
rng = np.random.default_rng(0)
frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(128)] * 2))
sampled = np.flatnonzero(rng.random(truth.shape) < 1 / (1 + (frequency / 0.17) ** 2) ** 1.2)

fourier = pylops.signalprocessing.FFT2D(truth.shape, norm="ortho")
A = pylops.Restriction(truth.size, sampled, dtype=complex) @ fourier
wavelets = pylops.signalprocessing.DWT2D(truth.shape, wavelet="haar", level=4, dtype=complex)
g = A @ truth + 0.005 * (rng.normal(size=(len(sampled), 2)) @ [1, 1j])

pictures = {
    f"{len(sampled) / truth.size:.0%} of the data, zero-filled": (A.H @ g)
    .reshape(truth.shape)
    .real,
    "sparse wavelets": ip.minimize(A, g, 3e-3, penalty=ip.penalties.L1(wavelets)).f.real,
}
save(compare(truth, pictures), "fourier_wavelet")
