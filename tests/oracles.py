"""Dense algebra that the library is tested against. It uses nothing but `A @ f`."""

import numpy as np


def matrix_of(A):
    units = np.eye(A.domain.size).reshape(-1, *A.domain.shape)
    return np.stack([np.ravel(A @ unit) for unit in units], axis=1)


def weights_of(space):
    return np.broadcast_to(1.0 if space.weights is None else space.weights, space.shape).ravel()


class DenseProblem:
    """½Σw|Af + b − g|² + (λ/2)‖L(f − prior)‖² as one least-squares problem in (f, b)."""

    def __init__(self, A, g, lam, L=None, prior=None, weights=None, bias=False):
        n = A.domain.size
        root = np.sqrt(weights_of(A.codomain) * (1 if weights is None else np.ravel(weights)))
        if L is None:
            penalty = np.diag(np.sqrt(lam * weights_of(A.domain)))
        else:
            penalty = np.sqrt(lam * weights_of(L.codomain))[:, None] * matrix_of(L)
        prior = np.zeros(n) if prior is None else prior.ravel()
        self.matrix = np.block(
            [
                [root[:, None] * matrix_of(A), bias * root[:, None]],
                [penalty, np.zeros((len(penalty), 1))],
            ]
        )
        self.data = np.concatenate([root * g.ravel(), penalty @ prior])
        self.best = np.linalg.lstsq(self.matrix, self.data, rcond=1e-12)[0]
        # One refinement in extended precision, since certificates are tested down to rounding.
        wide = self.matrix.astype(np.result_type(self.matrix, np.longdouble))
        inverse = np.linalg.pinv(self.matrix, rtol=1e-12)
        gradient = wide.conj().T @ (self.data - wide @ self.best)
        self.best = self.best + inverse @ (inverse.conj().T @ gradient.astype(self.best.dtype))
        self.f, self.bias = self.best[:-1].reshape(A.domain.shape), self.best[-1]
        self.minimum = self.objective(self.f, self.bias)

    def objective(self, f, bias):
        return np.linalg.norm(self.matrix @ np.append(f, bias) - self.data) ** 2 / 2

    def excess(self, f, bias):
        """objective − minimum, without the cancellation."""
        return np.linalg.norm(self.matrix @ (np.append(f, bias) - self.best)) ** 2 / 2
