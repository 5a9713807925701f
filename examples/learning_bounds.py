"""Learning as an approximate inverse problem: the two errors, the levels, and two bounds."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save

import invprob as ip

rng = np.random.default_rng(0)
H = ip.RKHS(ip.kernels.PeriodicSobolev())
truth, sigma = H.function([0.0], [1.0]), 0.5
kappa = float(H.norm(truth))
S = ip.Sampling(H, (np.arange(400) + 0.5) / 400)
population = ip.ExactProblem(S, S @ truth)


def draw(n):
    x = rng.choice(S.points[:, 0], n)
    y = truth(x) + sigma * rng.choice([-1, 1], n)
    return ip.Approximation(ip.Sampling(H, x), y, exact=population)


figure, (split, levels, bounds) = plt.subplots(1, 3, figsize=(15, 4.4), layout="constrained")

approx, lams = draw(500), np.geomspace(1e-4, 1, 13)
solutions = [approx.solve(lam) for lam in lams]
ideal = [ip.tikhonov(S, S @ truth, lam).f for lam in lams]
bias = np.array([population.approximation_error(lam) for lam in lams])
sampling = [S.codomain.norm(S @ (sol.f - f)) for sol, f in zip(solutions, ideal, strict=True)]
errors = [population.error(sol.f) for sol in solutions]
split.loglog(lams, bias, label="S(λ)")
split.loglog(lams, sampling, label="sampling term")
split.loglog(lams, bias + sampling, label="their sum")
split.loglog(lams, errors, "k--", label="true error")
split.set(title="The two errors, n = 500", xlabel="λ", ylabel="L² error")

for name in "coarse", "a posteriori", "refined":
    bounds.loglog(
        lams, [approx.error_bound(sol, name).total for sol in solutions], ".-", label=name
    )
sample = ip.RandomSample(500, kappa, target_bound=kappa**2 + sigma)
for name, d in [
    ("coarse", [None] * len(lams)),
    ("refined", [ip.leverage(S, x).maximum for x in lams]),
]:
    totals = [
        sample.learning_bound(lam, population, max_leverage=each).total
        for lam, each in zip(lams, d, strict=True)
    ]
    bounds.loglog(lams, totals, ":", label=f"{name}, 95%, before the data")
bounds.loglog(lams, errors, "k--", label="true error")
bounds.set(title="Bounds from measured and from random levels", xlabel="λ", ylim=(0.01, 1000))

sizes = np.array([8, 32, 128, 512, 2048])
measured = [np.mean([(a.delta1, a.delta2) for a in map(draw, [n] * 8)], axis=0) for n in sizes]
samples = [ip.RandomSample(n, kappa, kappa**2 + sigma) for n in sizes]
levels.loglog(sizes, measured, "o-", label=["δ1", "δ2"])
levels.set_prop_cycle(None)
levels.loglog(sizes, [(s.delta1(), s.delta2()) for s in samples], ":", label=["95% bound"] * 2)
levels.set(title="The levels fall as 1/√n", xlabel="n")

for panel in split, levels, bounds:
    panel.legend()
save(figure, "learning_bounds")
