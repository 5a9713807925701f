"""A support vector machine: its margin, and the conditions that tie values to dual variables."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save
from sklearn.datasets import make_moons

import invprob as ip

X, labels = make_moons(250, noise=0.28, random_state=0)
y = 2 * labels - 1

Sn = ip.Sampling(ip.RKHS(ip.kernels.Gaussian(0.7)), X)
svm = ip.minimize(Sn, y, lam=1e-3, loss=ip.losses.Hinge(), bias=True)

# A dual variable is 0 beyond the margin, at its limit 1/n inside it, and between the two on it.
margins, shares = y * svm.values, y * svm.dual * len(y)
kinds = {
    "beyond the margin": (shares < 1e-6, "0.6"),
    "inside it": (shares > 1 - 1e-6, "tab:orange"),
    "on it": ((shares >= 1e-6) & (shares <= 1 - 1e-6), "black"),
}

figure, (plane, conditions) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
grid = np.stack(np.meshgrid(np.linspace(-1.8, 2.8, 200), np.linspace(-1.3, 1.8, 200)), axis=-1)
decision = svm.f(grid.reshape(-1, 2)).reshape(200, 200) + svm.bias
plane.contourf(grid[..., 0], grid[..., 1], decision, 20, cmap="RdBu", alpha=0.4)
plane.contour(
    grid[..., 0], grid[..., 1], decision, [-1, 0, 1], colors="k", linestyles=[":", "-", ":"]
)
conditions.plot([margins.min(), 1, 1, margins.max()], [1, 1, 0, 0], color="0.8", zorder=0)
for name, (chosen, colour) in kinds.items():
    for label, marker in (1, "^"), (-1, "o"):
        plane.scatter(*X[chosen & (y == label)].T, s=18, color=colour, marker=marker)
    conditions.scatter(margins[chosen], shares[chosen], s=18, color=colour, label=name)
plane.set(title=f"{np.count_nonzero(shares >= 1e-6)} support vectors among {len(y)} points")
conditions.set(
    title=f"Complementarity: the duality gap is {svm.gap:.0e}",
    xlabel="margin y·u",
    ylabel="dual variable n·y·z",
)
conditions.legend()
save(figure, "support_vector_machine")
