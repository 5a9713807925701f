"""Regression with error bands, which widen where there are no data."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

from invprob.estimators import KernelRegressor

rng = np.random.default_rng(0)
x = np.concatenate([rng.uniform(0, 4, 70), rng.uniform(6.5, 10, 60)])
y = np.sin(2 * x) + x / 4 + 0.2 * rng.normal(size=x.size)

model = KernelRegressor().fit(x[:, None], y)

grid = np.linspace(-0.5, 11, 400)
mean, std = model.predict(grid[:, None], return_std=True)
figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.fill_between(grid, mean - 1.96 * std, mean + 1.96 * std, alpha=0.25, label="95% of new data")
axes.plot(grid, mean, label="fit")
axes.plot(grid, np.sin(2 * grid) + grid / 4, "k--", linewidth=1, label="truth")
axes.plot(x, y, ".", color="0.4")
axes.set(xlabel="x", title=f"λ = {model.lam_:.1e}, noise {model.noise_:.2f} (truly 0.20)")
axes.legend()
save(figure, "error_bands")
