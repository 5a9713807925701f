"""A kernel on piecewise-linear functions of the features, such as their ranks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.rkhs.kernel import Columns, Kernel

_KNOTS = 64  # between them a rank is off by under 1/64 of the rows
_ROUNDING = 1e-9  # values this close are tied, or their ranks would make a step between them


@dataclass(frozen=True)
class Warped(Columns):
    """kernel(φ(x), φ(z)), where φⱼ(x) = interp(x[columns[j]], knots[j], values[j]).

    The knots increase, and φ is constant beyond them.
    """

    knots: tuple[Any, ...] = field(repr=False)
    values: tuple[Any, ...] = field(repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "knots", "values":
            rows = (tuple(map(float, row)) for row in getattr(self, name))
            object.__setattr__(self, name, tuple(rows))

    @staticmethod
    def ranked(
        kernel: Kernel, X: Array, weights: Array | None = None, columns: Iterable[int] | None = None
    ) -> "Warped":
        """On the mid-ranks of these columns of X. Without ties they have variance 1."""
        columns = tuple(range(X.shape[1]) if columns is None else columns)
        weights = np.ones(len(X)) if weights is None else weights
        tables = [mid_ranks(X[weights > 0, k], weights[weights > 0]) for k in columns]
        return Warped(kernel, columns, *zip(*tables, strict=True))

    def transform(self, X: Array) -> Array:
        x, (first, last, start, slope) = super().transform(X), self._chords
        out: Array = np.minimum(np.maximum(x, first), last)
        out -= first
        out *= slope
        out += start
        for k, knots, values in self._curves:
            out[:, k] = np.interp(x[:, k], knots, values)
        return out

    @cached_property
    def _chords(self) -> tuple[Array, ...]:
        """Lines from the first knot to the last, which serve all features of two knots at once."""
        first, last = np.array([(row[0], row[-1]) for row in self.knots]).T
        start, end = np.array([(row[0], row[-1]) for row in self.values]).T
        return first, last, start, safe_divide(end - start, last - first)

    @cached_property
    def _curves(self) -> list[tuple[int, Array, Array]]:
        pairs = enumerate(zip(self.knots, self.values, strict=True))
        return [(k, np.array(x), np.array(y)) for k, (x, y) in pairs if len(x) > 2]


def mid_ranks(x: Array, weights: Array) -> tuple[Array, Array]:
    """Some of the distinct values of x, at even steps of rank, and their ranks from −√3 to √3."""
    values, group = np.unique(x.astype(float), return_inverse=True)
    is_new = np.r_[True, np.diff(values) > _ROUNDING * np.minimum(abs(values[1:]), np.ptp(values))]
    values, group = values[is_new], (np.cumsum(is_new) - 1)[group]
    shares = np.bincount(group, weights) / weights.sum()
    below = np.cumsum(shares)
    # The offset keeps rounding from deciding which value a quantile falls on.
    inner = np.searchsorted(below, np.arange(1, _KNOTS) / _KNOTS - 1e-9)
    kept = np.unique([0, *inner, len(values) - 1]) if len(values) > _KNOTS else slice(None)
    return values[kept], math.sqrt(12) * (below - shares / 2 - 0.5)[kept]
