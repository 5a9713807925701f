"""Weighted sums of the gaps between points, feature by feature."""

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.loop_limits import LINE

_PLAIN_WORK = 2**20  # up to here, loading the compiler costs more than hundreds of plain calls
_FAR = 1e5  # beyond this, expanded squares would cancel


def squared_gaps(x: Array, weights: Array) -> Array:
    """out[k, i] = Σⱼ weights[i, j]·(x[i, k] − x[j, k])². Far coordinates count as equal."""
    x = np.clip(x - np.median(x, axis=0), -_FAR, _FAR)
    first, second = np.split(weights @ np.hstack([x, x**2]), 2, axis=1)
    return np.asarray(x * (x * weights.sum(axis=1)[:, None] - 2 * first) + second).T


def absolute_gaps(x: Array, weights: Array) -> Array:
    """out[k, i] = Σⱼ weights[i, j]·|x[i, k] − x[j, k]|."""
    if weights.size * x.shape[1] <= _PLAIN_WORK:
        return plain_absolute_gaps(x, weights)
    from invprob.compute.gaps_loops import sum_gaps

    out, lanes = np.empty(x.shape[::-1]), LINE // 8
    features = np.ascontiguousarray(np.pad(x.T, ((0, 0), (0, -len(x) % lanes))))
    sum_gaps(out, np.zeros((4, features.shape[1])), np.ascontiguousarray(weights), features)
    return out


def plain_absolute_gaps(x: Array, weights: Array) -> Array:
    return np.array([np.vecdot(weights, abs(column[:, None] - column)) for column in x.T])
