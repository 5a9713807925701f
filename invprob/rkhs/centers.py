"""Ways to pick Nyström centres among the rows."""

import math

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.compute.blas import blas_map, invert_lower, serial_blas
from invprob.compute.device import to_device_of, to_host
from invprob.compute.threads import spans
from invprob.core.options import require_option
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.points import block_size
from invprob.rkhs.span import REDUNDANT, Span, basis

SELECTIONS = "uniform", "leverage", "pivoted"
_POOL = 3  # candidates for each centre, where the choice takes m² work a candidate
_BLOCK, _MOST_BLOCKS = 384, 64  # candidates at a time; on a device each block costs a round trip


def draw(weights: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Up to `count` distinct rows, in order, and weights with which they stand for all rows.

    This is priority sampling: a row's chance grows with its weight, and sums are unbiased.
    """
    rows = np.flatnonzero(weights)
    if len(rows) <= count:
        return rows, weights[rows]
    priorities = weights[rows] / (1 - rng.random(len(rows)))
    order = np.argpartition(-priorities, count)
    rows = rows[np.sort(order[:count])]
    return rows, np.maximum(weights[rows], priorities[order[count]])


def select(
    kernel: Kernel, X: Array, weights: Array, count: int, selection: str, rng: np.random.Generator
) -> Array:
    """The indices of at most `count` rows of X."""
    if require_option(selection, SELECTIONS, "selection") == "uniform":
        return draw(weights, count, rng)[0]
    rows, weights = draw(weights, _POOL * count, rng)
    pool = X[rows].astype(float, copy=False)
    if selection == "leverage":
        return rows[draw(_leverages(kernel, to_host(pool), weights, count, rng), count, rng)[0]]
    order = rng.permutation(len(rows))
    # The largest of wᵢ·residualᵢ/Eᵢ, for exponential Eᵢ, is a draw in proportion to wᵢ·residualᵢ.
    odds = weights[order] / rng.exponential(size=len(rows))
    chosen = _pivots(kernel, pool[order], odds, min(count, len(rows)))
    return rows[order[chosen]] if len(chosen) else rows[:1]  # `Span` names a kernel that vanishes


@serial_blas()
def _pivots(kernel: Kernel, X: Array, weights: Array, count: int) -> Array:
    """Pivoted Cholesky factorisation, on one block of the shuffled rows after another.

    Each block gives its share of the centres: those of its rows that the centres so far explain
    least. So a candidate is compared with them only once.
    """
    inverse, chosen = np.zeros((count, count), like=X), np.zeros(0, int)

    def extend(band: slice) -> None:
        inverse[rows, band] = mixed[:, band.start :] @ known[band.start :, band]

    for block in spans(len(X), max(_BLOCK, len(X) // _MOST_BLOCKS)):
        rank, x = len(chosen), X[block]
        share = math.ceil((count - rank) * len(x) / (len(X) - block.start))
        centers, known = X[chosen], inverse[:rank, :rank]
        F = basis(kernel, centers, known, x) if rank else np.zeros((len(x), 0), like=X)
        K = kernel(x)
        sizes = to_host(K.diagonal())
        new, whiten = _greedy(to_host(K - F @ F.T), sizes, weights[block], share)
        whiten, rows = to_device_of(whiten, X), slice(rank, rank + len(new))
        mixed = -whiten @ F[new]
        blas_map(extend, spans(rank, block_size(256, X)), on=X)
        inverse[rows, rows], chosen = whiten, np.append(chosen, block.start + new)
    return chosen


def _greedy(rest: Array, sizes: Array, weights: Array, count: int) -> tuple[Array, Array]:
    """At most `count` pivots of a Schur complement, and the inverse of their Cholesky factor."""
    from scipy.linalg.lapack import dpstrf

    # The jitter keeps later blocks accurate, whose rows may lie far from these pivots.
    rest[np.diag_indices_from(rest)] += REDUNDANT * sizes
    root = np.sqrt(weights / weights.max())
    lower, order, rank, _ = dpstrf(rest * root * root[:, None], tol=0.0, lower=True)
    new = order[: min(count, rank)] - 1
    lower = np.tril(lower[: len(new), : len(new)]) / root[new, None]
    return new, invert_lower(lower) if len(new) else lower


def _leverages(
    kernel: Kernel, X: Array, weights: Array, count: int, rng: np.random.Generator
) -> Array:
    """Ridge leverage scores from a uniform pilot, at a λ where they add up to about `count`."""
    features = Span(kernel, X[draw(weights, -(-count // 2), rng)[0]]).features(X)
    features *= np.sqrt(weights)[:, None]
    outside = np.maximum(weights * kernel.diagonal(X) - np.vecdot(features, features), 0)
    values, vectors = np.linalg.eigh(features.T @ features)
    lam = max(2 * outside.sum() / count, 1e-12 * values[-1])
    return np.asarray((features @ vectors) ** 2 @ safe_divide(1, values + lam) + outside / lam)
