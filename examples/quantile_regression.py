"""Quantiles of skewed noise whose spread changes, each with its λ chosen by validation."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

import invprob as ip


def signal(x, noise):
    return np.sin(2 * np.pi * x) + (0.15 + 0.6 * x) * noise


rng = np.random.default_rng(0)
x = rng.random(1000)
y = signal(x, rng.exponential(size=x.size))
Sn = ip.Sampling(ip.RKHS(ip.kernels.Gaussian(0.25)), x)

grid = np.linspace(0, 1, 300)
figure, panel = plt.subplots(figsize=(8, 4.5), layout="constrained")
panel.plot(x, y, ".", color="0.7", markersize=4)
for quantile in 0.9, 0.5, 0.1:
    sol = ip.minimize(Sn, y, loss=ip.losses.Pinball(quantile), bias=True)
    label = f"{quantile:.0%} quantile: λ = {sol.lam:.0e}, {np.mean(y < sol.values):.1%} below"
    [line] = panel.plot(grid, sol.f(grid) + sol.bias, label=label)
    panel.plot(grid, signal(grid, -np.log(1 - quantile)), "--", color=line.get_color(), linewidth=1)
panel.set(title="Fitted quantiles, and the true ones dashed", xlabel="x", ylim=(-1.2, 3))
panel.legend()
save(figure, "quantile_regression")
