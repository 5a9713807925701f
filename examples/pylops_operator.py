"""Undo a blur that grows across the picture: the operator is PyLops's, and λ is automatic."""

import numpy as np
import pylops
from _gallery import save
from _pictures import compare
from skimage import data

import invprob as ip

truth = data.camera()[60:188, 180:308] / 255
offsets = np.arange(-12, 13)
streaks = np.exp(-0.5 * (offsets / np.linspace(1, 4, 8)[:, None]) ** 2)
A = pylops.signalprocessing.NonStationaryConvolve1D(
    truth.shape, streaks / streaks.sum(axis=1, keepdims=True), np.arange(8, 128, 16)
)
blurred = A @ truth + 0.005 * np.random.default_rng(0).normal(size=truth.shape)

sol = ip.tikhonov(A, blurred, L=ip.Gradient(truth.shape), tol=1e-5)
print(sol)
save(compare(truth, {"blurred": blurred, f"λ = {sol.lam:.2g}": sol.f}), "pylops_operator")
