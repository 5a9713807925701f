"""Deblur with a wrong PSF, and from a coarser grid: the error, its bound, and λ(δ) as δ → 0."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save
from skimage import data, transform

import invprob as ip

N = 64
truth = transform.resize(data.camera(), (N, N))
noise = np.random.default_rng(0).normal(size=(N, N))


def blur(width):
    profile = np.exp(-(np.arange(-15, 16) ** 2) / (2 * width**2))
    return ip.Convolution(np.outer(profile, profile) / profile.sum() ** 2, (N, N), "periodic")


A = blur(2.0)
exact = ip.ExactProblem(A, A @ truth)


def wrong_psf(level):
    """The PSF is too wide by the fraction `level`, and the noise is a third of that."""
    return ip.Approximation(blur(2.0 * (1 + level)), A @ truth + level / 3 * noise, exact=exact)


def coarser_grid(step):
    """Only every step-th pixel is seen, and stands for step² of them: another data space."""
    keep = step * ip.Downsample((N, N), step)
    return ip.Approximation(keep @ A, keep @ (A @ truth + 0.003 * noise), exact=exact)


figure, panels = plt.subplots(2, 3, figsize=(13, 8), layout="constrained")
lams = np.geomspace(1e-5, 1, 11)
cases = {"PSF 3% too wide": wrong_psf(0.03), "every second pixel": coarser_grid(2)}
for (curve, picture), (title, approx) in zip(panels[:, :2], cases.items(), strict=True):
    solutions = [approx.solve(lam) for lam in lams]
    bounds = [approx.error_bound(sol) for sol in solutions]
    curve.loglog(lams, [bound.total for bound in bounds], label="bound")
    curve.loglog(lams, [exact.error(sol.f) for sol in solutions], "k", label="true error")
    curve.loglog(lams, [bound.approximation for bound in bounds], ":", label="S(λ)")
    sol = approx.solve()
    curve.axvline(sol.lam, color="0.7", label="λ(δ)")
    curve.set(title=title, xlabel="λ", ylabel="‖Af − Pg‖")
    curve.legend()
    picture.imshow(sol.f, cmap="gray", vmin=0, vmax=1)
    picture.set(title=f"restored at λ(δ) = {sol.lam:.2g}", xticks=[], yticks=[])

levels, rows = np.geomspace(1e-5, 1e-1, 5), []
for approx in map(wrong_psf, levels):
    sol, naive = approx.solve(), approx.solve(0.0)
    rows.append([approx.error_bound(sol).total, exact.error(sol.f), exact.error(naive.f)])
    rows[-1] += [np.linalg.norm(sol.f - truth), np.linalg.norm(naive.f - truth)]
bound, error, naive_error, distance, naive_distance = np.transpose(rows)
panels[0, 2].loglog(levels, bound, label="bound at λ(δ)")
for panel, title, good, bad in [
    (panels[0, 2], "‖Af − Pg‖", error, naive_error),
    (panels[1, 2], "‖f − truth‖", distance, naive_distance),
]:
    panel.loglog(levels, good, "k", label="λ(δ)")
    panel.loglog(levels, bad, "r--", label="λ = 0")
    panel.set(title=f"{title} as the errors vanish", xlabel="relative error of the PSF's width")
    panel.legend()
save(figure, "wrong_psf")
