"""Exact kernel ridge regression on a few rows, with its leave-one-out residuals.

With Q the inverse of K + diag(λ/w), less its part along the intercept, the coefficients are α = Qy
and the residual of a row that is left out is αᵢ/Qᵢᵢ.
"""

import math
from functools import cached_property

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.compute.blas import invert_lower
from invprob.compute.cholesky import jittered


class LeaveOneOut:
    """`ridge` is λ/w for each row. K is overwritten. `targets` has the shape (outputs, rows)."""

    def __init__(self, K: Array, targets: Array, ridge: Array, bias: bool) -> None:
        from scipy.linalg import cho_solve

        try:
            self._lower = np.linalg.cholesky(jittered(K, ridge))
        except np.linalg.LinAlgError:
            raise ValueError(
                "The kernel's matrix is not positive semi-definite on these rows, so the fit has "
                "no minimum. Use a similarity that is an inner product of features."
            ) from None
        self.log_determinant = 2 * float(np.log(self._lower.diagonal()).sum())
        sides = np.vstack([np.ones(len(K)), targets]).T
        solved = cho_solve((self._lower.T, False), sides, check_finite=False).T
        self._intercept = bias * solved[0] / math.sqrt(solved[0].sum())
        self.log_determinant += bias * math.log(solved[0].sum())
        self.alpha: Array = solved[1:] - np.outer(targets @ self._intercept, self._intercept)

    @cached_property
    def Q(self) -> Array:
        half = invert_lower(self._lower)
        Q: Array = half.T @ half
        Q -= np.multiply(self._intercept[:, None], self._intercept, out=half)
        return Q

    @property
    def residuals(self) -> Array:
        return safe_divide(self.alpha, self.Q.diagonal())
