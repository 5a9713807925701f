"""The weighted covariance of the features of many rows, from one pass over them."""

import numpy as np

from invprob.compute.arrays import Array, ratio
from invprob.compute.blas import blas_map
from invprob.compute.threads import spans
from invprob.rkhs.low_rank import ROUNDING
from invprob.rkhs.span import Span

_TASK_DEPTH = 64  # rows of each bucket that are read at a time
_TASK_BUCKETS = 256
_HELD_BUCKETS = 4096


def covariance(span: Span, X: Array, weights: Array, buckets: int) -> tuple[Array, Array]:
    """About Σ wᵢ(φᵢ − φ̄)(φᵢ − φ̄)ᵀ, in its lower triangle, and the mean φ̄ of the features φᵢ.

    The rows are dealt into buckets and added up with random signs, so that no rare row is missed,
    as it would be by a subsample. With a bucket for each row of positive weight, both are exact.
    """
    used, m = np.flatnonzero(weights), len(span)
    buckets = min(buckets, len(used))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(used))

    def dealt(values: Array) -> Array:
        return np.pad(values, (0, -len(values) % buckets)).reshape(-1, buckets).T

    rows, signed = dealt(used), dealt(np.sqrt(weights[used]) * signs)
    centers = span.centers.astype(float, copy=False)

    def features(task: tuple[Array, Array]) -> Array:
        rows, signed = task
        sums = np.zeros((len(rows), m))
        for part in spans(rows.shape[1], _TASK_DEPTH):
            points = X[rows[:, part].ravel()].astype(float, copy=False)
            sums += span.kernel._group_sums(points, centers, signed[:, part])
        return span.coordinates(sums)

    def accumulate(band: slice) -> None:
        gram[band, : band.stop] += held[:, band].T @ held[:, : band.stop]

    gram, cross, constant = np.zeros((m, m)), np.zeros(m), signed.sum(axis=1)
    for chunk in spans(buckets, _HELD_BUCKETS):
        tasks = spans(chunk.stop - chunk.start, _TASK_BUCKETS)
        held = np.vstack(blas_map(features, [(rows[chunk][t], signed[chunk][t]) for t in tasks]))
        blas_map(accumulate, spans(m, 128)[::-1])
        cross += np.einsum("i,ij->j", constant[chunk], held)
    mean = ratio(cross, np.sum(constant**2))
    gram -= np.outer(cross, mean)
    return gram, mean


def shifted_factor(span: Span, gram: Array, lam: float, total: float) -> Array:
    """R with RᵀR = total·gram + λI, or with a larger λ if the rounding in `gram` hides this one."""
    from scipy.linalg import cholesky

    shifted = total * gram
    rounding = ROUNDING * total * span.kernel.diagonal(span.centers).mean()
    shifted.flat[:: len(span) + 1] += max(lam, rounding) + ROUNDING * shifted.diagonal()
    return np.asarray(cholesky(shifted.T, overwrite_a=True, check_finite=False))
