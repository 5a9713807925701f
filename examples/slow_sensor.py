"""Recover a signal with steps from a sensor that responds slowly, as in the tutorial."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save
from scipy.signal import lfilter

import invprob as ip


def sensor(f):
    return lfilter([0.05], [1, -0.95], f)


A = ip.FunctionOperator(sensor, lambda g: sensor(g[::-1])[::-1], domain=500, codomain=500)
truth = np.repeat([0.0, 1.0, 0.3, 0.8, 0.0], 100)
g = A @ truth + 0.01 * np.random.default_rng(0).normal(size=500)

post = ip.posterior(A, g, L="auto")
sharp = ip.minimize(A, g, penalty=ip.penalties.TotalVariation(), bounds=(0, None))

figure, axes = plt.subplots(1, 3, figsize=(10, 2.6), sharey=True, layout="constrained")
axes[0].plot(g, ".", markersize=2)
axes[1].fill_between(range(500), *post.interval(0.95), alpha=0.3, linewidth=0)
axes[1].plot(post.solution.f)
axes[2].plot(sharp.f)
for ax, title in zip(axes, ["data", "tikhonov, with 95% band", "total variation"], strict=True):
    ax.plot(truth, "k--", linewidth=0.8)
    ax.set(title=title, xlabel="sample")
save(figure, "slow_sensor")
