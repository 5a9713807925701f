"""How a fitted function depends on each column of the table: derivatives and importances."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.compute.threads import spans
from invprob.estimators.encoding import Encoding
from invprob.estimators.uncertainty import Covariance

# Central differences, in spreads of a feature. A variance is a second difference, and loses more.
_STEP, _VARIANCE_STEP = 1e-5, 1e-3
_PAIRS_AT_ONCE = 64
_IMPORTANCE_ROWS, _IMPORTANCE_WORK = (100, 2000), 2e10  # in multiply-adds

Function = Callable[[Array], Array]
"""From features to values, with the outputs last."""


class _Difference(NamedTuple):
    column: int
    above: Array
    below: Array
    width: Array
    """In the column's units, or NaN where it has no value to change."""


def gradient(f: Function, X: Array, encoding: Encoding, centers: Array) -> Array:
    """Of shape (rows, columns, *outputs)."""
    out = np.full((len(X), len(encoding.columns), *f(X[:1]).shape[1:]), np.nan)
    for k, above, below, width in _differences(X, encoding, centers, _STEP):
        out[:, k] = ((f(above) - f(below)).T / width).T
    return out


def gradient_variance(
    covariance: Covariance, X: Array, encoding: Encoding, centers: Array
) -> Array:
    out = np.full((len(X), len(encoding.columns)), np.nan)
    for k, above, below, width in _differences(X, encoding, centers, _VARIANCE_STEP):
        for rows in spans(len(X), _PAIRS_AT_ONCE):
            count = rows.stop - rows.start
            C = covariance(np.vstack([above[rows], below[rows]]), True)
            variances = C.diagonal().reshape(2, count).sum(axis=0) - 2 * C.diagonal(count)
            out[rows, k] = np.maximum(variances, 0) / width[rows] ** 2
    return out


def _differences(
    X: Array, encoding: Encoding, centers: Array, step: float
) -> Iterator[_Difference]:
    X, centers = X.astype(float), centers.astype(float)
    quartiles = np.ptp(np.quantile(centers, [0.25, 0.75], axis=0), axis=0)
    spread = np.where(quartiles > 0, quartiles, np.ptp(centers, axis=0))
    spread = np.where(spread > 0, spread, 1.0)
    for k, features, tangents in encoding.tangents(X):
        is_known = ~np.isnan(tangents[:, 0])
        if is_known.any():
            width = 2 * step / np.max(abs(tangents[is_known]) / spread[features])
            move = np.zeros_like(X)
            move[:, features] = np.nan_to_num(tangents) * width / 2
            above, below = X + move, X - move
            taken = (above - below)[:, features[0]]  # a timestamp's step is rounded
            yield _Difference(k, above, below, np.where(is_known, taken, np.nan))


def importances(f: Function, centers: Array, masses: Array, source: Array, columns: int) -> Array:
    """Total Sobol indices by Jansen's estimator, scaled to add up to 1.

    That is the mean squared change in f when a column is taken from another row. The centres,
    with their masses, stand in for the rows.
    """
    count = int(np.clip(_IMPORTANCE_WORK / columns / centers.size, *_IMPORTANCE_ROWS))
    # Systematic sampling: each centre is taken as often as its mass asks, to within one.
    rows = np.searchsorted(np.cumsum(masses), (np.arange(count) + 0.5) / count * masses.sum())
    X = centers[rows].astype(float)
    others, values, changes = np.random.default_rng(0).permutation(X), f(X), np.zeros(columns)
    for k in np.unique(source):
        changes[k] = np.sum((f(np.where(source == k, others, X)) - values) ** 2)
    return safe_divide(changes, changes.sum())
