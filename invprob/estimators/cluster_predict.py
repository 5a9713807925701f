"""Predictions for Dask arrays and DataFrames, which are computed when they are needed."""

import copy
import math
from typing import Any

import dask
import dask.array as da
import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from invprob.compute.arrays import Array
from invprob.distributed.tasks import partitions
from invprob.estimators import inputs
from invprob.estimators.settings import on_host
from invprob.estimators.table import header


def predict(model: Any, method: str, X: Any, args: Any, kwargs: Any) -> Any:
    """A method's result as a Dask array, or a tuple of them, with a chunk for each partition."""
    check_is_fitted(model)
    if kwargs.get("return_cov") or any(args[1:2]):
        raise ValueError("return_cov joins all rows, so it cannot be lazy. Pass X.compute().")
    validate_data(model, header(model, X), reset=False, skip_check_array=True)
    # The copy outlives a refit, and takes features, since the names are checked by now.
    model, dtype = copy.copy(model), np.float64 if model.encoding_ else _dtype(X)
    vars(model).pop("feature_names_in_", None)
    encoding, model.encoding_, model.n_features_in_ = model.encoding_, None, len(model.centers_.T)
    example = getattr(model, method)(model.centers_[:1].astype(dtype), *args, **kwargs)
    examples = example if isinstance(example, tuple) else (example,)

    def on_part(model: Any, encoding: Any, part: Any) -> tuple[Array, ...]:
        if len(part) == 0:
            return tuple(row[:0] for row in examples)
        features = inputs.encoded(inputs.checked(part), encoding, model.centers_)
        result = getattr(model, method)(features.astype(dtype, copy=False), *args, **kwargs)
        return result if isinstance(result, tuple) else (result,)

    shared = [dask.delayed(x, traverse=False, pure=False) for x in (model, encoding)]
    calls = [dask.delayed(on_part, pure=False)(*shared, part) for part in partitions(X)]
    lengths = X.chunks[0] if isinstance(X, da.Array) else [math.nan] * len(calls)
    arrays = tuple(
        da.concatenate(
            [
                da.from_delayed(call[k], (length, *row.shape[1:]), row.dtype)
                for call, length in zip(calls, lengths, strict=True)
            ]
        )
        for k, row in enumerate(examples)
    )
    return arrays if isinstance(example, tuple) else arrays[0]


def computed(columns: dict[str, Any]) -> dict[str, Any]:
    """The columns in memory, with their rows in one order.

    The order of the rows after a shuffle differs from one run to the next, so the Dask collections
    among the columns are computed in one graph, in which they share their shuffles.
    """
    lazy = {name: partitions(x) for name, x in columns.items() if dask.is_dask_collection(x)}
    [parts] = dask.compute(lazy, optimize_graph=False)
    return columns | {name: np.concatenate(on_host(parts[name], name)) for name in parts}


def _dtype(X: Any) -> type:
    dtypes = [X.dtype] if isinstance(X, da.Array) else X.dtypes
    return np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64
