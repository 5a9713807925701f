"""d(x) = ⟨k(·, x), (C + λ)⁻¹k(·, x)⟩ within a span, from one pass over any number of rows.

C is the covariance operator of the rows X, whose weights add up to 1.
"""

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.blas import blas_map
from invprob.compute.threads import spans
from invprob.rkhs.sketch import covariance, shifted
from invprob.rkhs.span import Span


class SpanLeverage:
    """For the fit within `span`. `beyond` adds the part of k(·, x) that the fit cannot use."""

    def __init__(
        self, span: Span, X: Array, weights: Array, lam: float, bias: bool, beyond: bool
    ) -> None:
        from scipy.linalg import cholesky
        from scipy.linalg.lapack import dtrtri

        gram, mean = covariance(span, X, weights, len(X))
        if not bias:
            gram += np.outer(mean, mean)
        factor = cholesky(shifted(span, gram, lam, 1.0), lower=True, overwrite_a=True)
        self._whiten = dtrtri(factor, lower=True, overwrite_c=True)[0].T
        self._span, self._mean, self._bias, self._prior = span, mean * bias, bias, beyond / lam

    def __call__(self, X: Array, whole: bool = False) -> Array:
        """d at each row, or the `whole` matrix of which that is the diagonal."""
        if not whole:
            return np.concatenate(blas_map(self._diagonal, [X[s] for s in spans(len(X), 256)]))
        features = self._span.features(X)
        whitened = (features - self._mean) @ self._whiten
        left = self._span.kernel(X, dtype=float) - features @ features.T
        return np.asarray(whitened @ whitened.T + self._bias + self._prior * left)

    def _diagonal(self, X: Array) -> Array:
        features = self._span.features(X)
        whitened = (features - self._mean) @ self._whiten
        left = self._span.kernel.diagonal(X.astype(float)) - np.vecdot(features, features)
        return np.asarray(np.vecdot(whitened, whitened) + self._bias + self._prior * left.clip(0))
