"""Find the decay times in a sum of exponentials, and look at how λ was chosen."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

import invprob as ip

t, times = np.logspace(-2, 3, 300), np.logspace(-1.5, 2.5, 100)
A = np.exp(-t[:, None] / times)
truth = sum(
    height * np.exp(-((np.log10(times / peak) / 0.35) ** 2))
    for peak, height in ((0.5, 1), (20, 0.6))
)
g = A @ truth + 0.01 * np.random.default_rng(0).normal(size=t.shape)

sol = ip.tikhonov(A, g)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.semilogx(t, g, ".", markersize=3)
left.set(title="decay", xlabel="t")
right.semilogx(times, truth, "k--", label="truth")
right.semilogx(times, sol.f, label=f"tikhonov, λ = {sol.lam:.2g}")
right.semilogx(times, ip.tsvd(A, g).f, label="truncated SVD")
right.set(title="distribution of decay times", xlabel="decay time")
right.legend()
save(figure, "inverse_laplace")
save(sol.plot(), "inverse_laplace_choice")
