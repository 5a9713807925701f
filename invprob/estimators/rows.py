"""The distinct rows of a table, so that repeats and integer weights are one and the same."""

from dataclasses import dataclass

import numpy as np

from invprob.compute.arrays import Array
from invprob.rkhs.repeats import hashes, repeats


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
    """How many observations a row is: 1 if its repeats all agree, as copies of one would."""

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
    draws = np.where(scatter.any(axis=0), np.bincount(group, np.ceil(counts[used])), 1)
    return Rows(index, targets[:, index] + shift, total / total.sum(), scatter, draws)
