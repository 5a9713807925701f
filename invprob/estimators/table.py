"""A table in parts on the workers, and what is learned of it without gathering it."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_X_y

from invprob.compute.arrays import Array
from invprob.distributed.tasks import each, keep, partitions, total
from invprob.estimators import inputs
from invprob.estimators.encoding import Encoding, learn
from invprob.estimators.settings import on_host, sample_weights
from invprob.rkhs.kernels import Linear
from invprob.rkhs.standardized import Frame, Standardized

Part = tuple[Any, Array, Array]
"""X, y and the weights, of rows that have weight. X is a frame until it is encoded."""

_ENCODING_ROWS = 200_000  # enough for the means of thousands of levels


@dataclass
class Sample:
    """The rows of highest priority, and one at least of each label, in the table's order."""

    X: Any
    y: Array
    weights: Array
    places: Array
    """For each row, the number of its part and its position there."""
    priorities: Array
    rows: int
    """How many it was drawn from."""
    totals: Counter[Any]
    """The weight of each label among those. Without labels, all is under None."""


def header(model: Any, X: Any) -> Any:
    """X without its rows."""
    if X.ndim != 2:
        raise ValueError(f"X has {X.ndim} axes. Give one row for each point: X[:, None].")
    if model._is_precomputed:
        raise ValueError('kernel="precomputed" needs X in memory. Name the kernel instead.')
    if model._is_sparse:
        raise ValueError("This model takes wide sparse X, which must be in memory.")
    return np.empty((0, X.shape[1])) if isinstance(X, da.Array) else X._meta


def read(X: Any, y: Any, weights: Any, has_labels: bool) -> list[Any]:
    """Futures of the checked parts that are not empty."""
    features = partitions(X)
    columns = [_aligned(y, X, "y"), _aligned(weights, X, "sample_weight")]
    parts = keep(_checked, features, *columns, has_labels=has_labels)
    parts = [part for part, is_used in zip(parts, each(bool, parts), strict=True) if is_used]
    if not parts:
        raise ValueError("The table has no row of positive weight, so there is nothing to fit.")
    return parts


def _aligned(column: Any, X: Any, name: str) -> list[Any]:
    count = X.numblocks[0] if isinstance(X, da.Array) else X.npartitions
    is_lazy = hasattr(column, "__dask_graph__")
    if not is_lazy and np.ndim(column) == 0:
        return [column] * count
    if isinstance(X, da.Array) and (isinstance(column, da.Array) or not is_lazy):
        column, is_lazy = da.asarray(column), True
        if column.shape[0] == X.shape[0]:
            column = column.rechunk({0: X.chunks[0]})
    if not is_lazy or len(pieces := partitions(column)) != count:
        raise ValueError(
            f"{name} is not split like X, which has {count} partitions, so their rows cannot be "
            "matched. Take both from one DataFrame, or pass arrays of one known length."
        )
    return pieces


def _checked(X: Any, y: Any, weights: Any, has_labels: bool) -> Part | None:
    if len(X) == 0 and len(y) == 0:
        return None
    X = inputs.checked(X)
    options = {"multi_output": not has_labels, "y_numeric": not has_labels}
    y = check_X_y(np.empty((len(X), 1), bool), on_host(y, "y"), **options)[1]
    if has_labels:
        check_classification_targets(y)
    if weights is not None and not np.any(on_host(weights, "sample_weight")):
        return None
    weights = sample_weights(weights, len(X))
    if weights.all():
        return X, y, weights
    used = np.flatnonzero(weights)
    return X.take(used, axis=0), y[used], weights[used]


def encoded(
    parts: list[Any], has_labels: bool, rng: np.random.Generator
) -> tuple[Encoding | None, list[Any]]:
    """The encoding that a large sample gives, and the parts as its features."""
    if all(each(lambda part: inputs.is_encoded(part[0]), parts)):
        return None, parts
    drawn = sample(parts, _ENCODING_ROWS, has_labels, rng)
    encoding, features = learn(drawn.X, drawn.y, drawn.weights, has_labels)
    # The sample's rows keep their held-out means. No other row's target is in any mean.
    is_mean = encoding.layout.kind == "mean"
    in_parts = (drawn.places[:, 0] == number for number in range(len(parts)))
    held_out = [(drawn.places[rows, 1], features[np.ix_(rows, is_mean)]) for rows in in_parts]

    def encode(part: Part, held_out: tuple[Array, Array]) -> Part:
        X = encoding.transform(part[0])
        X[np.ix_(held_out[0], is_mean)] = held_out[1]
        return X, *part[1:]

    return encoding, keep(encode, parts, held_out)


def sample(parts: list[Any], size: int, has_labels: bool, rng: np.random.Generator) -> Sample:
    """About `size` rows, by priority sampling: a row's chance grows with its weight."""
    seeds = rng.integers(2**63, size=len(parts)).tolist()
    merge = partial(_merged, size=size)
    draw = partial(_drawn, size=size, has_labels=has_labels)
    drawn: Sample = total(draw, parts, range(len(parts)), seeds, combine=merge)
    return drawn


def _drawn(part: Part, number: int, seed: int, size: int, has_labels: bool) -> Sample:
    X, y, weights = part
    totals = {None: weights.sum()}
    if has_labels:
        labels, index = np.unique(y, return_inverse=True)
        totals = dict(zip(labels, np.bincount(index, weights), strict=True))
    priorities = weights / (1 - np.random.default_rng(seed).random(len(X)))
    places = np.column_stack([np.full(len(X), number), np.arange(len(X))])
    return _best([X, y, weights, places, priorities], len(X), Counter(totals), size)


def _merged(a: Sample, b: Sample, size: int) -> Sample:
    names = "y", "weights", "places", "priorities"
    columns = [np.concatenate([getattr(a, name), getattr(b, name)]) for name in names]
    return _best([_stacked(a.X, b.X), *columns], a.rows + b.rows, a.totals + b.totals, size)


def _stacked(a: Any, b: Any) -> Any:
    """Parts of numbers are frames only if they have gaps, and parts have their own categories."""
    frames = [x for x in (a, b) if not isinstance(x, np.ndarray)]
    if not frames:
        return np.concatenate([a, b])
    import pandas as pd

    names = frames[0].columns
    both = pd.concat([pd.DataFrame(x, columns=names) for x in (a, b)], ignore_index=True)
    return both.astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))


def _best(columns: list[Any], rows: int, totals: Counter[Any], size: int) -> Sample:
    order = np.argsort(-columns[-1])
    firsts = order[:0] if None in totals else np.unique(columns[1][order], return_index=True)[1]
    kept = np.union1d(order[:size], order[firsts])
    X, y, weights, places, priorities = (column.take(kept, axis=0) for column in columns)
    return Sample(X, y, weights, places, priorities, rows, totals)


def standardized(parts: list[Any], sample: Array) -> Standardized:
    """The features' standardisation, around a kernel that is yet to be replaced."""
    frame = Frame.of(sample, np.arange(len(sample)))
    moments = total(lambda part: frame.moments(part[0], np.arange(len(part[0])), part[2]), parts)
    return frame.standardized(Linear(), moments)
