"""K ≈ FFᵀ by blocked, randomly pivoted Cholesky factorisation."""

import numpy as np

from invprob.compute.arrays import Array, ratio
from invprob.compute.blas import blas_map, serial_blas
from invprob.compute.threads import spans
from invprob.rkhs.kernel import Kernel

ROWS = 2048  # rows of F in one task
ROUNDING = 1e-13  # below this share of k(x, x), what is left of it is rounding error
_PROPOSALS = 160


class PivotedCholesky:
    """A factor F of at most `max_rank` columns, grown on demand.

    Each round draws pivots with probabilities proportional to `importance` times the diagonal of
    K − FFᵀ, and keeps those that the others do not explain. The draws do not depend on what was
    asked before, so neither does the answer to a request.
    """

    def __init__(self, kernel: Kernel, points: Array, importance: Array, max_rank: int) -> None:
        self.kernel, self.points, self.importance = kernel, points, importance
        self.diagonal = kernel.diagonal(points)
        if self.diagonal.min() < 0:
            raise not_positive_definite(kernel)
        self._columns = np.empty((len(points), max_rank))
        self._rng = np.random.default_rng(0)
        self._rounds = [(0, self.diagonal)]  # the rank and the diagonal of K − FFᵀ after each

    def factor(self, weights: Array, trace: float) -> tuple[Array, float]:
        """The shortest F with Σ wᵢ(K − FFᵀ)ᵢᵢ ≤ trace, or else the longest; and that sum."""
        done = 0
        with serial_blas():
            while True:
                rank, residual = self._rounds[done]
                done += 1
                left = float(weights @ residual)
                if left <= trace or (done == len(self._rounds) and not self._grow()):
                    return self._columns[:, :rank], left

    def _grow(self) -> bool:
        from scipy.linalg.lapack import dpstrf, dtrtri

        rank, residual = self._rounds[-1]
        F, odds = self._columns[:, :rank], self.importance * residual
        room = self._columns.shape[1] - rank
        if room == 0 or not odds.any():
            return False
        drawn = np.unique(self._rng.choice(len(odds), _PROPOSALS, p=odds / odds.sum()))
        known, size = F[drawn], np.sqrt(self.diagonal[drawn])
        block = (self.kernel(self.points[drawn]) - known @ known.T) / size / size[:, None]
        lower, order, count, _ = dpstrf(block, tol=1e-3 * block.diagonal().max(), lower=True)
        count = min(count, room, np.count_nonzero(lower.diagonal()[:count] ** 2 > ROUNDING))
        if count == 0:
            return False
        kept = order[:count] - 1
        whiten = (dtrtri(np.tril(lower[:count, :count]), lower=True)[0] / size[kept]).T
        centres, known = self.points[drawn[kept]], known[kept]

        def extend(rows: slice) -> Array:
            unexplained = self.kernel(self.points[rows], centres)
            unexplained -= F[rows] @ known.T
            new = np.matmul(unexplained, whiten, out=self._columns[rows, rank : rank + count])
            return np.asarray(np.vecdot(new, new))

        residual = residual - np.concatenate(blas_map(extend, spans(len(odds), ROWS)))
        if ratio(residual, self.diagonal).min() < -1e-2:
            raise not_positive_definite(self.kernel)
        residual[residual <= ROUNDING * self.diagonal] = 0
        self._rounds.append((rank + count, residual))
        return True


def not_positive_definite(kernel: Kernel) -> ValueError:
    return ValueError(
        f"The matrix of {kernel} is not positive semi-definite on these points, so the fit has no "
        "minimum. Check that the function is symmetric and a similarity, not a distance."
    )
