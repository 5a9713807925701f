"""Which rows of a table are equal."""

from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.rkhs.points import row_blocks


def repeats(X: Array) -> Array | None:
    """A key for each row, which equal rows share; or None if all rows differ."""
    for part in X[:, :2], X:  # two features often tell all rows apart
        keys = hashes(part)
        if np.diff(np.sort(keys)).all():
            return None
    return keys


def hashes(X: Array, seed: int = 0) -> Array:
    """64 bits for each row. Among ten million rows, two different ones match once in 400,000."""
    odd = np.random.default_rng(seed).integers(2**64, size=X.shape[1], dtype=np.uint64) | 1

    def mixed(rows: slice) -> Array:
        # Adding 0 turns −0 into 0, and NumPy is quickest along the longer side.
        order: Any = "F" if X.shape[1] < 16 else "C"
        bits = np.add(X[rows], 0.0, dtype=float, order=order).view(np.uint64)
        for _ in range(2):
            bits ^= bits >> 32
            bits *= odd
        return np.asarray((bits ^ bits >> 32).sum(axis=1))

    return np.concatenate([mixed(rows) for rows in row_blocks(X)])
