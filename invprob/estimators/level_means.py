"""Target encoding: a column of very many levels becomes the mean target of each row's level."""

import math

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.rkhs.repeats import hashes

_FOLDS = 10
_MOST_TARGETS = 4  # principal components of many outputs or classes
_TRIMMED = 0.005  # of each tail of the targets, so that an outlier cannot hide the levels' effects
_TREND_ROWS = 20_000
_DISTINCT_ROWS = 100  # with fewer, a row's content, and so its fold, would give its target away


class LevelMeans:
    """Means of what a linear fit to the other features leaves of y."""

    def __init__(self, features: Array, y: Array, weights: Array, has_labels: bool) -> None:
        self.weights = weights / weights[weights > 0].mean()
        targets = _targets(y, self.weights, has_labels)
        self.residuals = targets - _trend(features, targets, self.weights)
        self.keys = hashes(np.column_stack([features, targets]))

    def of(self, codes: Array, levels: int) -> tuple[Array, Array]:
        """For each level its means, and for each row those that the other folds give its level.

        They shrink to 0 as under a random-effects model. There is no column for a target whose
        levels differ by no more than chance.
        """
        cells, w = codes * _FOLDS + self._folds(len(np.unique(codes))), self.weights

        def sums(values: Array) -> Array:
            return np.bincount(cells, w * values, levels * _FOLDS).reshape(levels, _FOLDS)

        mass, means, held_out = sums(np.ones(len(w))), [], []
        total = mass.sum(axis=1)
        for residual in self.residuals.T:
            parts = sums(residual)
            whole = parts.sum(axis=1)
            prior = _prior_rows(total, whole, w @ residual**2, int(np.count_nonzero(w)))
            others = (whole[:, None] - parts) / (total[:, None] - mass + prior)
            if (of_rows := others.ravel()[cells]).any():
                means.append(whole / (total + prior))
                held_out.append(of_rows)
        return np.reshape(means, (-1, levels)).T, np.reshape(held_out, (-1, len(w))).T

    def _folds(self, levels: int) -> Array:
        """Copies of a row share a fold, or each would see its own target."""
        keys = self.keys
        if len(np.unique(keys)) < min(levels, _DISTINCT_ROWS):
            keys = np.random.default_rng(0).permutation(len(keys))
        return (keys % _FOLDS).astype(int)


def _prior_rows(mass: Array, sums: Array, squares: float, rows: int) -> float:
    """The variance within levels over that between them, by one-way analysis of variance."""
    levels = np.count_nonzero(mass)
    if not 1 < levels < rows:
        return math.inf
    explained = np.sum(safe_divide(sums**2, mass))
    within, between = (squares - explained) / (rows - levels), explained / (levels - 1)
    # Two standard deviations of the F ratio, if the levels had no effect.
    if (
        between <= within * (1 + 2 * math.sqrt(2 / (levels - 1) + 2 / (rows - levels)))
        or not between
    ):
        return math.inf
    typical_mass = (rows - mass @ mass / rows) / (levels - 1)
    return float(max(within * typical_mass / (between - within), 1e-3))


def _targets(y: Array, weights: Array, has_labels: bool) -> Array:
    """Centred, uncorrelated columns."""
    if has_labels:
        classes, codes = np.unique(y, return_inverse=True)
        common = np.argsort(-np.bincount(codes, weights), kind="stable")[: 4 * _MOST_TARGETS]
        targets = (codes[:, None] == common[: max(len(classes) - 1, 1)]).astype(float)
    else:
        targets = np.asarray(y, float).reshape(len(y), -1)
        low, high = np.quantile(targets[weights > 0], [_TRIMMED, 1 - _TRIMMED], axis=0)
        targets = np.where(low < high, np.clip(targets, low, high), targets)
    targets = _standardised(targets, weights)
    if targets.shape[1] <= _MOST_TARGETS:
        return targets
    return np.asarray(
        targets @ np.linalg.eigh(targets.T * weights @ targets)[1][:, -_MOST_TARGETS:]
    )


def _trend(features: Array, targets: Array, weights: Array) -> Array:
    """A ridge fit, with a prior under which the features together explain half of the variance."""
    X, some = _standardised(features, weights), slice(None, None, len(weights) // _TREND_ROWS + 1)
    weighted = X[some].T * weights[some]
    normal = weighted @ X[some] + X.shape[1] * np.eye(X.shape[1])
    return np.asarray(X @ np.linalg.solve(normal, weighted @ targets[some]))


def _standardised(X: Array, weights: Array) -> Array:
    centred = X - X[weights.argmax()]
    centred -= weights @ centred / weights.sum()
    return safe_divide(centred, np.sqrt(weights @ centred**2 / weights.sum()))
