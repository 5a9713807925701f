"""The distinct rows of a table, so that repeats and integer weights are one and the same."""

from dataclasses import dataclass, replace

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.rkhs.repeats import hashes, repeats

_ROUNDING = 1e-3  # of a column's mean deviation
_NEIGHBOURS = 16


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of X, in the order of their first appearance, each standing for its repeats."""

    index: Array
    targets: Array
    """The mean over the repeats, of shape (outputs, len(index))."""
    weights: Array
    """They add up to 1."""
    scatter: Array
    """The variance of the targets among the repeats, in the shape of `targets`."""
    draws: Array
    """How many observations a row is: 1 if its repeats agree but for rounding, as copies do."""

    def take(self, index: Array | slice) -> "Rows":
        """Some of the rows. Their weights stay as they are, so that a λ keeps its meaning."""
        return Rows(*(field[..., index] for field in vars(self).values()))


def distinct(X: Array, targets: Array, weights: Array, counts: Array, by_target: bool) -> Rows:
    """Merge rows with equal features (and targets, if `by_target`), and drop those of weight 0.

    `counts` says how often each row was observed.
    """
    used = np.flatnonzero(weights)
    weights = weights[used] / weights.max()
    if (keys := repeats(X)) is None:
        kept = targets[:, used]
        return Rows(used, kept, weights / weights.sum(), np.zeros_like(kept), np.ones(len(used)))
    keys = keys + hashes(targets.T, seed=1) if by_target else keys
    _, first, group = np.unique(keys[used], return_index=True, return_inverse=True)
    order = np.argsort(first)
    index, group = used[first[order]], np.argsort(order)[group]
    total = np.bincount(group, weights)

    def mean(values: Array) -> Array:
        return np.array([np.bincount(group, weights * row) for row in values]) / total

    deviations = targets[:, used] - targets[:, index][:, group]
    shift = mean(deviations)
    scatter = mean((deviations - shift[:, group]) ** 2)
    disagree = np.any(np.sqrt(scatter.T) > _rounding(targets[:, used].T), axis=1)
    draws = np.where(disagree, np.bincount(group, np.ceil(counts[used])), 1)
    return Rows(index, targets[:, index] + shift, total / total.sum(), scatter, draws)


def without_near_copies(X: Array, rows: Rows) -> tuple[Array, Rows]:
    """Merge rows that agree but for rounding, in their features X and in their targets.

    Each would predict the other's noise, and so pass it off as signal.
    """
    table = np.column_stack([X, rows.targets.T])
    table = safe_divide(table - np.median(table, axis=0), _rounding(table))
    order = np.argsort(table @ np.random.default_rng(0).normal(size=table.shape[1]))
    table, first = table[order], np.arange(len(X))
    # Copies are neighbours along any direction, though a few other rows may fall between them.
    for lag in range(1, min(_NEIGHBOURS, len(X))):
        pairs = np.flatnonzero(abs(table[lag:, -1] - table[:-lag, -1]) < 1)
        pairs = pairs[abs(table[pairs + lag] - table[pairs]).max(axis=1) < 1]
        first[order[pairs + lag]] = order[pairs]
    while np.any(first != first[first]):
        first = first[first]
    kept, weights = np.unique(first), np.bincount(first, rows.weights)
    return X[kept], replace(rows.take(kept), weights=weights[kept])


def _rounding(table: Array) -> Array:
    """For each column, the difference below which two values may be one, stored in two ways."""
    return np.asarray(_ROUNDING * np.mean(abs(table - np.median(table, axis=0)), axis=0))
