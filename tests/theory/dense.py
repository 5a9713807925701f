"""The quantities of the theory from their definitions, and random problems to try them on."""

import numpy as np
from numpy.linalg import norm


class Dense:
    """An exact and an approximate problem as plain matrices."""

    def __init__(self, A, g, A_delta, g_delta):
        self.A, self.g, self.A_delta, self.g_delta = A, g, A_delta, g_delta
        self.T = A.conj().T @ A
        self.E = A_delta.conj().T @ A_delta - self.T
        self.e = A_delta.conj().T @ g_delta - A.conj().T @ g
        self.delta1, self.delta2 = norm(self.E, 2), norm(self.e)
        self.solution = np.linalg.pinv(A, rcond=1e-11) @ g
        self.projection = A @ self.solution

    def regularised(self, lam):
        return np.linalg.solve(self.T + lam * np.eye(len(self.T)), self.A.conj().T @ self.g)

    def error(self, f):
        return norm(self.A @ f - self.projection)

    def epsilons(self, lam):
        values, vectors = np.linalg.eigh(self.T)
        whiten = vectors.conj().T / np.sqrt(values + lam)[:, None]
        return norm(whiten @ self.E @ whiten.conj().T, 2), norm(whiten @ self.e)


def random_problem(rng, same_space=False):
    """(problem, λ): rescaled, often rank-deficient, with g outside the range."""
    m, n = rng.integers(1, 8, 2)
    rank = rng.integers(1, min(m, n) + 1)
    U, V = (np.linalg.qr(rng.normal(size=(k, k)))[0][:, :rank] for k in (m, n))
    values = np.append(1, 10 ** rng.uniform(-3, 0, rank - 1))
    A, g = U * values @ V.T, rng.normal(size=m)
    lam, a, d = 10 ** rng.uniform(-4, 1), 10 ** rng.uniform(-5, 0), 10 ** rng.uniform(-5, 0)
    kind = rng.integers(2 if same_space else 3)
    if kind == 0:
        A_delta, g_delta = A + a * rng.normal(size=A.shape), g + d * rng.normal(size=m)
    elif kind == 1:
        # Both errors push along the direction that the solve amplifies most.
        worst = np.argmax(values / (values**2 + lam))
        u, v = U[:, worst], V[:, worst]
        A_delta, g_delta = A + a * values[worst] * np.outer(u, v), g - d * np.sign(u @ g) * u
    else:
        rows = rng.integers(m, size=rng.integers(1, 200))
        share = np.sqrt(m / len(rows))
        A_delta, g_delta = share * A[rows], share * (g[rows] + d * rng.normal(size=len(rows)))
    gain, size = 10 ** rng.uniform(-8, 8, 2)
    return Dense(gain * A, size * g, gain * A_delta, size * g_delta), lam * gain**2


def features(kernel, *sets):
    """For each set of points a matrix Φ, such that the kernel between two sets is ΦΦ′ᵀ."""
    values, vectors = np.linalg.eigh(kernel(np.concatenate(sets)))
    kept = values > 1e-13 * values[-1]
    return np.split(
        vectors[:, kept] * np.sqrt(values[kept]), np.cumsum([len(s) for s in sets[:-1]])
    )
