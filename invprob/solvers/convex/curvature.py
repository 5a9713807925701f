"""The Hessian H = RRᵀ of the weighted loss in the values, with the bias eliminated."""

import numpy as np

from invprob.compute.arrays import Array, flatten
from invprob.compute.device import as_array, to_host
from invprob.solvers.convex.problem import ConvexProblem


class Curvature:
    """H is w·h for each datum, or w·(diag h − hhᵀ) where the loss couples classes.

    Letting the bias follow the values turns R into RQ, where Q projects Rᵀ·ones out.
    """

    def __init__(self, problem: ConvexProblem, h: Array) -> None:
        self.couples, self._ndim = problem.loss.couples_classes, problem.codomain.ndim
        self._h, weighted = h, problem.weights * h
        self._root, self._root_h = np.sqrt(weighted), np.sqrt(h)
        self.diagonal: Array = weighted * (1 - h) if self.couples else weighted
        self.scale: Array = weighted
        """w·h, the squares of what R multiplies by."""
        rows = flatten(weighted, self._ndim).reshape(-1, problem.codomain.size)
        gram = np.diag(to_host(rows.sum(axis=1)))
        if self.couples:
            gram -= to_host(rows @ h.reshape(rows.shape).T)
        self._inverse_gram = np.linalg.pinv(gram * problem.bias, 1e-13, hermitian=True)

    def bias_for(self, force: Array) -> Array:
        """The bias b for which H·b has the same total as `force`, in each class."""
        totals = to_host(flatten(force, self._ndim).sum(axis=-1))
        return np.reshape(self._inverse_gram @ totals.ravel(), totals.shape + (1,) * self._ndim)

    def full(self, v: Array) -> Array:
        """Hv, with the bias held still."""
        return self._right(self._left(v))

    def reduced(self, v: Array) -> Array:
        """RQRᵀv."""
        return self.root(self._left(v))

    def root(self, x: Array) -> Array:
        """RQx."""
        return self._right(self.project(x))

    def root_transpose(self, v: Array) -> Array:
        """QRᵀv."""
        return self.project(self._left(v))

    def project(self, x: Array) -> Array:
        """The part of x that RQ does not ignore."""
        if self.couples:
            x = x - self._root_h * (self._root_h * x).sum(axis=0)
        return x - self._left(self.bias_for(self._right(x)))

    def _left(self, v: Array) -> Array:
        return as_array(self._root * (v - (self._h * v).sum(axis=0) if self.couples else v))

    def _right(self, x: Array) -> Array:
        x = self._root * x
        return as_array(x - self._h * x.sum(axis=0)) if self.couples else x
