"""From a raw table to finite numbers: what a fit learns of each column."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.memory import require_memory
from invprob.estimators.columns import Column, columns, time_zones
from invprob.estimators.level_means import LevelMeans

MOST_INDICATORS = 32  # for one column; each adds to the cost of every kernel value
_COMMON_SHARE, _COMMON_ROWS = 0.01, 20  # among more levels, what earns one an indicator
CYCLES = {"year": 365.2425, "week": 7.0, "day": 1.0}


class Layout(NamedTuple):
    """What each feature is."""

    source: Array
    """The position of the table's column that it comes from."""
    kind: Array
    """One of "number", "missing", "level" (both 0 or 1), "mean" (of a level's targets), "cycle"."""
    group: Array
    """Features with the same number here are one quantity: a column's levels, or a phase."""

    @staticmethod
    def of_numbers(count: int) -> "Layout":
        return Layout(np.arange(count), np.full(count, "number"), np.arange(count))


_Groups = list[tuple[str, list[str]]]
"""For each group of features, its kind and the endings of its names."""


@dataclass(frozen=True)
class Quantity:
    """A number, a date, a duration, or the rank of a level in `order`. A gap becomes `fill`."""

    fill: float
    kind: str = "number"
    flags_gaps: bool = False
    cycles: tuple[str, ...] = ()
    zone: str | None = None
    order: tuple[str, ...] = ()

    def numbers(self, column: Column) -> Array:
        if self.kind != "ordered":
            return column.numbers(self.kind)
        ranks = _positions(column, self.order)
        return np.where(ranks < len(self.order), ranks, math.nan)

    def features(self, column: Column) -> list[Array]:
        x = self.numbers(column)
        is_gap = np.isnan(x)
        x = np.where(is_gap, self.fill, x)
        phases = [2 * np.pi * (x / CYCLES[name] % 1) for name in self.cycles]
        waves = [wave(phase) * ~is_gap for phase in phases for wave in (np.cos, np.sin)]
        return [x, *waves, *[is_gap] * self.flags_gaps]

    def tangents(self, features: Array) -> Array:
        """The derivatives of `features` in the value, which are NaN at a gap."""
        out = np.zeros_like(features)
        out[:, 0] = 1
        for k, name in enumerate(self.cycles):
            cos, sin = 2 * k + 1, 2 * k + 2
            out[:, [cos, sin]] = features[:, [sin, cos]] * [-1, 1] * 2 * np.pi / CYCLES[name]
        return np.where(self.flags_gaps & (features[:, -1:] == 1), np.nan, out)

    @property
    def groups(self) -> _Groups:
        cycles = [("cycle", [f" ({name} cos)", f" ({name} sin)"]) for name in self.cycles]
        return [("number", [""]), *cycles, *[("missing", [" (missing)"])] * self.flags_gaps]


@dataclass(frozen=True, eq=False)
class Levels:
    """Indicators of the first few `labels`, and `means` for each. An unseen label gets zeros."""

    labels: tuple[str | None, ...] = ()
    indicators: int = 0
    means: Array = field(default_factory=lambda: np.zeros((0, 0)), repr=False)

    def features(self, column: Column) -> list[Array]:
        codes = _positions(column, self.labels)
        means = [np.append(values, 0)[codes] for values in self.means.T]
        return [*(codes == k for k in range(self.indicators)), *means]

    @property
    def groups(self) -> _Groups:
        means = [("mean", [f" (mean {k + 1})"]) for k in range(self.means.shape[1])]
        names = [f" = {label}" for label in self.labels[: self.indicators]]
        return [("level", names), *means] if names else means


@dataclass(frozen=True, eq=False)
class Encoding:
    """The features of a table's columns: `transform(X)` computes them, and `names` names them."""

    columns: tuple[str, ...]
    encoders: tuple[Quantity | Levels, ...] = field(repr=False)

    @staticmethod
    def of_numbers(fills: Array) -> "Encoding":
        return Encoding(tuple(map(str, range(len(fills)))), tuple(map(Quantity, fills.tolist())))

    def transform(self, X: Any) -> Array:
        zones = [getattr(encoder, "zone", None) for encoder in self.encoders]
        return _features(self.encoders, columns(X, zones))

    def tangents(self, X: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each quantity its column, its features in X, and their derivatives in its value."""
        source = self.layout.source
        for k, encoder in enumerate(self.encoders):
            if isinstance(encoder, Quantity):
                features = np.flatnonzero(source == k)
                yield k, features, encoder.tangents(X[:, features])

    @property
    def names(self) -> list[str]:
        pairs = zip(self.columns, self.encoders, strict=True)
        return [name + end for name, x in pairs for _, ends in x.groups for end in ends]

    @property
    def layout(self) -> Layout:
        groups = [(k, *group) for k, x in enumerate(self.encoders) for group in x.groups]
        rows = [(k, kind, n) for n, (k, kind, ends) in enumerate(groups) for _ in ends]
        return Layout(*map(np.array, zip(*rows, strict=True)))


def learn(X: Any, y: Array, weights: Array, has_labels: bool) -> tuple[Encoding, Array]:
    """The encoding, and the features to train on, in which no row sees its own target."""
    zones = time_zones(X)
    table = columns(X, zones)
    # The season of a lone time column is the kernel's to find, since it may have any period.
    cycles = list(CYCLES) if len(table) > 1 else []
    encoders = [_encoder(c, weights, zone, cycles) for c, zone in zip(table, zones, strict=True)]
    plain = tuple(encoders)
    means = cache(lambda: LevelMeans(_features(plain, table), y, weights, has_labels))
    held_out = []
    for k, encoder in enumerate(plain):
        if isinstance(encoder, Levels) and len(encoder.labels) > MOST_INDICATORS:
            encoders[k], values = _with_means(encoder, table[k], means)
            held_out.append(values)
    encoding = Encoding(tuple(str(column.name) for column in table), tuple(encoders))
    if not encoding.names:
        raise ValueError(
            f"No column of {list(encoding.columns)} can be a feature: each is empty, or has many "
            "levels that tell nothing of y, as an identifier does. Add other columns."
        )
    features = _features(encoding.encoders, table)
    if held_out:
        features[:, encoding.layout.kind == "mean"] = np.hstack(held_out)
    return encoding, features


def _encoder(
    column: Column, weights: Array, zone: str | None, cycles: list[str]
) -> Quantity | Levels:
    kind = column.natural_kind()
    if kind in ("text", "category"):
        return _levels(column, weights)
    order = tuple(label for label in column.labels if label is not None and kind == "ordered")
    quantity = Quantity(0.0, kind, zone=zone, order=order)
    x, weights = quantity.numbers(column)[weights > 0], weights[weights > 0]
    is_seen = ~np.isnan(x)
    if not is_seen.any():
        return Levels()
    x, weights = x[is_seen], weights[is_seen]
    return replace(
        quantity,
        fill=float(np.quantile(x, 0.5, weights=weights, method="inverted_cdf")),
        flags_gaps=not is_seen.all(),
        cycles=tuple(name for name in cycles if kind == "date" and _repeats(x, CYCLES[name])),
    )


def _repeats(days: Array, period: float) -> bool:
    """Whether the dates cover more than one cycle, and at different phases."""
    phases = np.exp(2j * np.pi * (days / period % 1))
    return bool(np.ptp(days) > period and abs(phases.mean()) < 0.999)


def _levels(column: Column, weights: Array) -> Levels:
    """With the common labels first. The order does not depend on that of the rows."""
    labels = tuple(sorted(set(column.labels), key=lambda label: (label is None, label)))
    codes = _positions(column, labels)
    shares = np.bincount(codes, weights, len(labels)) / weights.sum()
    is_seen = is_common = shares > 0
    if is_seen.sum() > MOST_INDICATORS:
        rows = np.bincount(codes, weights > 0, len(labels))
        is_common = (shares >= _COMMON_SHARE) & (rows >= _COMMON_ROWS)
        is_common[np.argsort(-shares, kind="stable")[MOST_INDICATORS:]] = False
    order = [*np.flatnonzero(is_common), *np.flatnonzero(is_seen & ~is_common)]
    return Levels(tuple(labels[k] for k in order), int(is_common.sum()))


def _with_means(
    levels: Levels, column: Column, means: Callable[[], LevelMeans]
) -> tuple[Levels, Array]:
    """The encoder, and its means for the training rows.

    A level with an indicator keeps one mean. Were it to vary by fold, the two together would
    reveal the fold's own targets.
    """
    codes = _positions(column, levels.labels)
    of_levels, of_rows = means().of(codes, len(levels.labels) + 1)
    of_rows = np.where(codes[:, None] < levels.indicators, of_levels[codes], of_rows)
    labels = levels.labels if of_levels.size else levels.labels[: levels.indicators]
    return Levels(labels, levels.indicators, of_levels[: len(labels)]), of_rows


def _positions(column: Column, labels: tuple[str | None, ...]) -> Array:
    """Where each row's label is among these, or len(labels) if it is not."""
    column, known = column.labelled(), {label: k for k, label in enumerate(labels)}
    return np.array([known.get(label, len(labels)) for label in column.labels])[column.values]


def _features(encoders: tuple[Quantity | Levels, ...], table: list[Column]) -> Array:
    rows, count = len(table[0].values), sum(len(ends) for x in encoders for _, ends in x.groups)
    what = f"Encoding {rows:,} rows as {count:,} features"
    require_memory(16 * rows * count, what, "Pass fewer rows or columns, or a Dask DataFrame.")
    features = [x for e, column in zip(encoders, table, strict=True) for x in e.features(column)]
    return np.array(features, float).reshape(count, rows).T.copy()
