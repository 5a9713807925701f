"""Half a million rows from a memory map, fitted on 400 centres and saved in a few kilobytes."""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

import invprob as ip
from invprob.estimators import KernelRegressor

rng = np.random.default_rng(0)
points = rng.uniform(-3, 3, size=(500_000, 2))
y = np.sin(2 * np.hypot(*points.T)) + points[:, 0] / 3 + 0.5 * rng.normal(size=len(points))

with tempfile.TemporaryDirectory() as folder:
    rows, saved = Path(folder, "X.npy"), Path(folder, "model.invprob")
    np.save(rows, points)
    ip.save(KernelRegressor(centers=400).fit(np.load(rows, mmap_mode="r"), y), saved)
    model, kilobytes = ip.load(saved), saved.stat().st_size / 1000

grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 200)] * 2), axis=-1)
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.4), layout="constrained")
left.scatter(*points[:4000].T, c=y[:4000], s=6, vmin=-2, vmax=2)
left.set(title="4,000 of the 500,000 rows", aspect="equal")
fit = model.predict(grid.reshape(-1, 2)).reshape(200, 200)
right.imshow(fit, extent=(-3, 3, -3, 3), origin="lower", vmin=-2, vmax=2)
right.plot(*model.centers_.T, "w.", markersize=2)
right.set_title(f"The fit and its {len(model.centers_)} centres: {kilobytes:.0f} kB")
save(figure, "large_fit")
