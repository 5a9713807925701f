"""How much the value of a kernel ridge fit at a point is left open by the data."""

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.blas import blas_map
from invprob.compute.threads import spans
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.sketch import covariance, shifted
from invprob.rkhs.span import Span


class Posterior:
    """For the fit within `span` to the rows X, whose weights add up to 1.

    Read as a Gaussian process, the fit has variance d(x)·σ²/n at x, where σ² is that of the noise
    and d(x) = ⟨k(·, x), (C + λ)⁻¹k(·, x)⟩ with C the covariance operator.
    """

    def __init__(self, span: Span, X: Array, weights: Array, lam: float, bias: bool) -> None:
        from scipy.linalg import cholesky
        from scipy.linalg.lapack import dtrtri

        gram, mean = covariance(span, X, weights, len(X))
        if not bias:
            gram += np.outer(mean, mean)
        factor = cholesky(shifted(span, gram, lam, 1.0), lower=True, overwrite_a=True)
        self._whiten = dtrtri(factor, lower=True, overwrite_c=True)[0].T
        self._span, self._lam, self._bias, self._mean = span, lam, bias, mean * bias

    def leverage(self, X: Array, beyond_span: bool) -> Array:
        """d(x) for each row; `beyond_span` adds the part of k(·, x) that the fit cannot use."""
        kernel: Kernel = self._span.kernel

        def part(rows: slice) -> Array:
            features = self._span.features(X[rows])
            whitened = (features - self._mean) @ self._whiten
            d = np.vecdot(whitened, whitened) + self._bias
            if beyond_span:
                left = kernel.diagonal(X[rows].astype(float)) - np.vecdot(features, features)
                d += np.maximum(left, 0) / self._lam
            return np.asarray(d)

        return np.concatenate(blas_map(part, spans(len(X), 256)))
