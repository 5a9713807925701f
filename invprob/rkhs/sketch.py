"""The weighted covariance of the features of many rows, from one pass over them."""

import numpy as np

from invprob.compute.arrays import Array, in_precision, safe_divide
from invprob.compute.blas import blas_map, serial_blas
from invprob.compute.cholesky import cholesky_solver
from invprob.compute.device import on_device, to_device_of
from invprob.compute.threads import spans
from invprob.core.operator import Map
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.low_rank import ROUNDING
from invprob.rkhs.span import Span

_BUCKETS_PER_CENTRE = 4, 32  # beyond the second, more buckets hardly save a step
_FEWEST_BUCKETS = 4096
_SKETCH_WORK = 64  # multiply-adds on the buckets for each kernel value: about two passes' time
_TASK_DEPTH = 64  # rows of each bucket that are read at a time
_TASK_BUCKETS = 256
_HELD_BUCKETS = 1024
_BAND = 128


def bucket_count(span: Span, rows: int = 0) -> int:
    """Where a pass over the rows is dear, more buckets save passes."""
    fewest, most = (count * len(span) for count in _BUCKETS_PER_CENTRE)
    return max(fewest, min(_SKETCH_WORK * rows // len(span), most), _FEWEST_BUCKETS)


def deal(weights: Array, buckets: int, seed: int = 0) -> tuple[Array, Array]:
    """The rows of positive weight and ±√weight, both of shape (buckets, rows in a bucket)."""
    used = np.flatnonzero(weights)
    buckets = min(buckets, len(used))
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], len(used))

    def dealt(values: Array) -> Array:
        return np.pad(values, (0, -len(values) % buckets)).reshape(-1, buckets).T

    return dealt(used), dealt(np.sqrt(weights[used]) * signs)


def bucket_sums(kernel: Kernel, centers: Array, X: Array, rows: Array, signed: Array) -> Array:
    """Σ signed·k(x, centres) over each bucket of rows."""
    sums = np.zeros((len(rows), len(centers)), like=X)
    for part in spans(rows.shape[1], _TASK_DEPTH):
        points = X[rows[:, part].ravel()].astype(float, copy=False)
        sums += kernel._group_sums(points, centers, signed[:, part])
    return sums


@serial_blas()
def covariance(
    span: Span, X: Array, weights: Array, buckets: int, raw: bool = False
) -> tuple[Array, Array]:
    """About Σ wᵢ(φᵢ − φ̄)(φᵢ − φ̄)ᵀ, in its lower triangle, and the mean φ̄ of the features φᵢ.

    The rows are dealt into buckets and added up with random signs, so that no rare row is missed,
    as it would be by a subsample. With a bucket for each row of positive weight, both are exact.
    `raw` features are the kernel values themselves. They cost half as much as those of the
    orthonormal basis, but their covariance has the square of its condition number.
    """
    rows, signed = deal(to_device_of(weights, X), buckets)
    buckets, m, centers = len(rows), len(span), span.centers.astype(float, copy=False)

    def fill(part: slice) -> None:
        sums = bucket_sums(span.kernel, centers, X, rows[chunk][part], signed[chunk][part])
        held[part] = sums if raw else span.coordinates(sums)

    def accumulate(band: slice) -> None:
        gram.T[band, band.start :] += held[:, band].T @ held[:, band.start :]

    # Transposed, it is in LAPACK's order.
    gram, cross, constant = np.zeros((m, m), like=X).T, np.zeros(m, like=X), signed.sum(axis=1)
    held = np.empty((min(buckets, _HELD_BUCKETS * (4 if on_device(X) else 1)), m), like=X)
    for chunk in spans(buckets, len(held)):
        held = held[: chunk.stop - chunk.start]
        blas_map(fill, spans(len(held), _TASK_BUCKETS), on=X)
        blas_map(accumulate, spans(m, _BAND), on=X)
        cross += constant[chunk] @ held
    mean = safe_divide(cross, np.sum(constant**2))
    for band in spans(m, _BAND):
        gram.T[band, band.start :] -= mean[band, None] * cross[band.start :]
    return gram, mean


def shifted(span: Span, gram: Array, lam: float, total: float) -> Array:
    """total·gram + λI, or with a larger λ if the rounding in `gram` hides this one."""
    out, diagonal = total * gram, np.diag_indices(len(span))
    rounding = ROUNDING * total * span.kernel.diagonal(span.centers).mean()
    out[diagonal] += max(lam, rounding) + ROUNDING * out[diagonal]
    return out


def shifted_solve(span: Span, gram: Array, lam: float, total: float) -> Map:
    """The inverse of `shifted`, acting on batches."""
    divide = cholesky_solver(shifted(span, gram, lam, total).T)

    def solve(r: Array) -> Array:
        with serial_blas():
            return in_precision(divide(r), r.dtype)

    return solve


def raw_solve(span: Span, gram: Array, lam: float, total: float) -> Map:
    """The same from the raw covariance G, as Lᵀ(total·G + λK)⁻¹L with the centres' K = LLᵀ."""
    Z = span.centers.astype(float, copy=False)
    matrix = span.kernel(Z)
    matrix *= lam / total
    matrix += gram.T
    divide = cholesky_solver(matrix)

    def solve(r: Array) -> Array:
        with serial_blas():
            c = divide(span.kernel.matvec(Z, Z, span.coefficients(r)))
            return in_precision(span.coordinates(span.kernel.matvec(Z, Z, c)) / total, r.dtype)

    return solve


def slack(span: Span, gram: Array | None, lam: float, total: float, depth: int) -> float | None:
    """A bucket of k rows has at most k times their second moment, by Cauchy and Schwarz.

    A raw covariance, whose rounding is known to be small, is given as None.
    """
    size = (0 if gram is None else np.trace(gram)) + span.kernel.diagonal(span.centers).mean()
    return None if lam < 100 * ROUNDING * total * size else 1.1 * depth
