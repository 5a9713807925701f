"""Learn a function from noisy samples: too little regularisation, about right, and too much."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

import invprob as ip


def truth(x):
    return np.sin(10 * x**2) + x


rng = np.random.default_rng(0)
x = rng.random(120)
y = truth(x) + 0.25 * rng.normal(size=x.size)

H = ip.RKHS(ip.kernels.Matern(nu=2.5, bandwidth=0.2))
Sn = ip.Sampling(H, x)

grid = np.linspace(x.min(), x.max(), 500)
figure, panels = plt.subplots(1, 3, figsize=(13, 3.8), sharey=True, layout="constrained")
for panel, lam in zip(panels, [1e-9, 1e-3, 1e-1], strict=True):
    f = ip.tikhonov(Sn, y, lam).f
    error = np.sqrt(np.mean((f(grid) - truth(grid)) ** 2))
    panel.plot(x, y, ".", color="0.6", label="samples")
    panel.plot(grid, truth(grid), "k--", label="truth")
    panel.plot(grid, f(grid), label="fit")
    panel.set(title=f"λ = {lam:g}:  ‖f‖ = {H.norm(f):.1f},  RMS error {error:.2f}", xlabel="x")
panels[-1].legend()
save(figure, "fit_function")
