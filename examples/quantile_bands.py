"""Quantiles of data whose noise is skewed and grows, where one standard deviation would mislead."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

from invprob.estimators import KernelRegressor

rng = np.random.default_rng(0)
x = rng.uniform(0, 6, 400)
y = 2 * np.sin(x) + (0.2 + x / 6) * rng.exponential(size=x.size)

grid = np.linspace(0, 6, 200)
figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.plot(x, y, ".", color="0.7")
for quantile in 0.9, 0.5, 0.1:
    model = KernelRegressor(loss="pinball", quantile=quantile).fit(x[:, None], y)
    (line,) = axes.plot(grid, model.predict(grid[:, None]), label=f"{quantile:.0%}")
    truth = 2 * np.sin(grid) - (0.2 + grid / 6) * np.log(1 - quantile)
    axes.plot(grid, truth, "--", color=line.get_color(), linewidth=1)
axes.set(xlabel="x", title="Fitted quantiles, and the true ones dashed")
axes.legend()
save(figure, "quantile_bands")
