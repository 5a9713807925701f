"""Classical ill-posed problems: integral equations ∫ K(s, t)·f(t) dt = g(s) on n points.

>>> A, f, g, t = shaw(64)
>>> A.shape, bool(np.linalg.cond(A) > 1e15)
((64, 64), True)
"""

from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.core.checks import Seed
from invprob.core.options import require_count, require_number


class Equation(NamedTuple):
    """The matrix A of a quadrature rule, the true f at the nodes t, and the exact data g = Af."""

    A: Array
    f: Array
    g: Array
    t: Array

    def noisy(self, level: float, rng: Seed = 0) -> Array:
        """g plus white Gaussian noise, whose norm is level·‖g‖."""
        noise = np.random.default_rng(rng).standard_normal(self.g.shape)
        size = require_number(level, "level", allow_zero=True) * np.linalg.norm(self.g)
        return np.asarray(self.g + size / np.linalg.norm(noise) * noise)


def shaw(n: int = 100) -> Equation:
    """Diffraction by a slit: K = (cos s + cos t)²·sinc²(sin s + sin t) on [−π/2, π/2].

    f is two Gaussian peaks. Severely ill-posed.
    """
    s, t, step = _midpoints(-np.pi / 2, np.pi / 2, n)
    kernel = ((np.cos(s) + np.cos(t)) * np.sinc(np.sin(s) + np.sin(t))) ** 2
    return _equation(
        step * kernel, 2 * np.exp(-6 * (t - 0.8) ** 2) + np.exp(-2 * (t + 0.5) ** 2), t
    )


def phillips(n: int = 100) -> Equation:
    """K = φ(s − t) and f = φ on [−6, 6], where φ(x) = 1 + cos(πx/3) for |x| < 3 and else 0."""

    def bump(x: Array) -> Array:
        return np.where(abs(x) < 3, 1 + np.cos(np.pi * x / 3), 0)

    s, t, step = _midpoints(-6, 6, n)
    return _equation(step * bump(s - t), bump(t), t)


def baart(n: int = 100) -> Equation:
    """K = exp(s·cos t) for s in [0, π/2] and t in [0, π], and f = sin t. Severely ill-posed."""
    s, t, step = _midpoints(0, np.pi, n)
    return _equation(step * np.exp(s / 2 * np.cos(t)), np.sin(t), t)


def gravity(n: int = 100, depth: float = 0.25) -> Equation:
    """The pull of a buried line of mass: K = depth/(depth² + (s − t)²)^(3/2) on [0, 1].

    f = sin πt + ½ sin 2πt. The deeper, the more ill-posed.
    """
    s, t, step = _midpoints(0, 1, n)
    kernel = require_number(depth, "depth") / np.hypot(depth, s - t) ** 3
    return _equation(step * kernel, np.sin(np.pi * t) + np.sin(2 * np.pi * t) / 2, t)


def heat(n: int = 100, kappa: float = 1.0) -> Equation:
    """The temperature at a surface from that below it, on [0, 1]. K = k(s − t) for t < s, with
    k(τ) = exp(−1/(4κ²τ))/(2κ√π·τ^(3/2)).

    f is a pulse that peaks at t = 1/8 and then decays exponentially.
    """
    s, t, step = _midpoints(0, 1, n)
    delay, kappa = s + step / 2 - t, require_number(kappa, "kappa")
    kernel = np.exp(-1 / (4 * kappa**2 * abs(delay))) / (
        2 * kappa * np.sqrt(np.pi * abs(delay) ** 3)
    )
    x = 20 * t
    pulse = np.select(
        [x < 2, x < 3], [3 * x**2 / 16, 0.75 + (x - 2) * (3 - x)], 0.75 * np.exp(6 - 2 * x)
    )
    return _equation(step * kernel * (delay > 0), pulse, t)


def second_derivative(n: int = 100) -> Equation:
    """f = g″ with g(0) = g(1) = 0: K = min(s, t)·(max(s, t) − 1), and f = t. Mildly ill-posed."""
    s, t, step = _midpoints(0, 1, n)
    return _equation(step * np.minimum(s, t) * (np.maximum(s, t) - 1), t, t)


def inverse_laplace(n: int = 100) -> Equation:
    """K = exp(−st) for s in (0, 10], and f = exp(−t/2), so that g is nearly 1/(s + ½).

    The nodes t are the squares of evenly spaced points, up to 40.
    """
    s, root, step = _midpoints(0, 1, n)
    t = 40 * root**2
    return _equation(80 * root * step * np.exp(-10 * (s + step / 2) * t), np.exp(-t / 2), t)


def _midpoints(start: float, stop: float, n: int) -> tuple[Array, Array, float]:
    """The midpoint rule's nodes as a column and as a row, and its weight."""
    step = (stop - start) / require_count(n, "n")
    t = start + step * (np.arange(n) + 0.5)
    return t[:, None], t, step


def _equation(A: Array, f: Array, t: Array) -> Equation:
    return Equation(A, f, A @ f, t)
