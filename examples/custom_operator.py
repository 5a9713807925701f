"""Differentiate a noisy curve, with an operator made of two functions."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

import invprob as ip

t, step = np.linspace(0, 1, 1000, retstep=True)
integral = ip.FunctionOperator(
    lambda f: step * np.cumsum(f), lambda g: step * np.cumsum(g[::-1])[::-1], t.shape, t.shape
)
ip.check_operator(integral)

speed = np.exp(-(((t - 0.3) / 0.08) ** 2)) + 0.5 * np.sin(5 * t)
position = integral @ speed + 0.002 * np.random.default_rng(0).normal(size=t.shape)
sol = ip.tikhonov(integral, position, L=ip.Gradient(t.shape))
print(sol, f"noise {sol.choice.noise:.2g}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.plot(t, position, ".", markersize=2)
left.set(title="measured position", xlabel="t")
right.plot(t[1:], np.diff(position) / step, color="0.85", label="finite differences")
right.plot(t, speed, "k--", label="truth")
right.plot(t, sol.f, label=f"tikhonov, λ = {sol.lam:.2g}")
right.set(title="speed", xlabel="t", ylim=(-1, 2))
right.legend()
save(figure, "custom_operator")
