"""The same solver and the same bound serve an image and a regression."""

import matplotlib.pyplot as plt
import numpy as np
from _gallery import save
from skimage import data, transform

import invprob as ip


def solve_and_bound(A_delta, g_delta, A, g):
    approx = ip.Approximation(A_delta, g_delta, exact=(A, g))
    sol = approx.solve()
    bound, error = approx.error_bound(sol), approx.exact.error(sol.f)
    print(bound)
    return sol.f, f"λ = {sol.lam:.2g}: error {error:.2g} ≤ {bound.total:.2g}"


rng = np.random.default_rng(0)

image = transform.resize(data.camera(), (256, 256))
streak = np.eye(11) / 11
A = ip.Convolution(streak, image.shape, "periodic")
A_delta = ip.Convolution(streak * rng.uniform(0.97, 1.03, streak.shape), image.shape, "periodic")
blurred = A @ image + 0.005 * rng.normal(size=image.shape)
restored, image_title = solve_and_bound(A_delta, blurred, A, A @ image)

H = ip.RKHS(ip.kernels.Matern(2.5, bandwidth=0.2))
nodes, x = np.linspace(0, 1, 500), rng.random(400)
target, y = np.sin(10 * nodes**2), np.sin(10 * x**2) + 0.2 * rng.normal(size=x.size)
f, fit_title = solve_and_bound(ip.Sampling(H, x), y, ip.Sampling(H, nodes), target)

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
for panel, picture, title in (left, blurred, "blurred"), (middle, restored, image_title):
    panel.imshow(picture, cmap="gray", vmin=0, vmax=1)
    panel.set(title=title, xticks=[], yticks=[])
right.plot(x, y, ".", color="0.7", label="sample")
right.plot(nodes, target, "k--", label="truth")
right.plot(nodes, f(nodes), label="fit")
right.set(title=fit_title, xlabel="x")
right.legend()
save(figure, "one_theory")
