"""Leave-one-out residuals of exact kernel ridge regression, and their derivatives.

With Q the inverse of K + diag(λ/w), less its part along the intercept, the coefficients are α = Qy
and the residual of a row that is left out is αᵢ/Qᵢᵢ.
"""

from collections.abc import Callable

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.threads import spans
from invprob.rkhs.low_rank import ROUNDING


class LeaveOneOut:
    """`ridge` is λ/w for each row, and `share` the part of its weight that is left out.

    K is overwritten. `targets` has the shape (outputs, rows).
    """

    def __init__(
        self, K: Array, targets: Array, ridge: Array, bias: bool, share: Array | float = 1.0
    ) -> None:
        from scipy.linalg.lapack import dpotrf, dpotri

        K.flat[:: len(K) + 1] += np.maximum(ridge, ROUNDING * K.trace())
        factor, failed = dpotrf(K.T, lower=True, overwrite_a=True)
        if failed:
            raise ValueError("The kernel matrix is not positive semi-definite on these rows.")
        Q = dpotri(factor, lower=True, overwrite_c=True)[0].T
        bands = spans(len(Q), 128)
        for band in bands:
            Q[band, : band.start] = Q[: band.start, band].T
            Q[band, band] += np.triu(Q[band, band], 1).T
        if bias:
            ones = Q.sum(axis=0)
            for band in bands:
                Q[band] -= np.outer(ones[band] / ones.sum(), ones)
        self._Q, self._ridge, self._share = Q, ridge, share
        self._alpha = targets @ Q
        self._divisor = share * Q.diagonal() + (1 - share) / ridge
        self.residuals: Array = self._alpha / self._divisor
        self.magnification: Array = 1 / (ridge * self._divisor)
        """By how much leaving a row out enlarges its residual."""

    def pull_back(
        self, slopes: Array, stretch: Array, through_kernel: Callable[[Array], Array]
    ) -> Array:
        """The gradient of a criterion in the kernel's parameters and, last, in log λ.

        `slopes` are its derivatives in the residuals, and `stretch` ≥ 0 that in the logarithm of
        each magnification. `through_kernel` maps the gradient in K to the one in its parameters.
        """
        scatter = stretch - np.sum(slopes * self.residuals, axis=0)
        curvature = stretch / self._divisor
        scaled = self._Q * np.sqrt(curvature * self._share)
        M = scaled @ scaled.T
        pulled = slopes / self._divisor @ self._Q
        M -= np.vstack([pulled, self._alpha]).T @ np.vstack([self._alpha, pulled]) / 2
        in_ridge = M.diagonal() @ self._ridge + np.sum(curvature * (1 - self._share) / self._ridge)
        return np.append(through_kernel(M), in_ridge - scatter.sum())
