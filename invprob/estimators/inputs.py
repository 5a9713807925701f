"""An estimator's X and y, checked by scikit-learn's conventions and turned into finite numbers."""

import math
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_array, check_consistent_length, validate_data

from invprob.compute.arrays import Array
from invprob.compute.memory import require_memory
from invprob.estimators import columns, sparse
from invprob.estimators.encoding import Encoding, learn
from invprob.estimators.settings import on_host, sample_weights
from invprob.rkhs.points import row_blocks


def training_set(model: Any, X: Any, y: Any, weights: Any) -> tuple[Array, Array, Array]:
    """The features, y and the weights. It sets the model's `encoding_` and the columns' names."""
    options = {} if is_classifier(model) else {"multi_output": True, "y_numeric": True}
    y = validate_data(model, y=on_host(y, "y"), **options)
    X = _table(model, X, reset=True)
    check_consistent_length(X, y)
    weights, model.encoding_ = sample_weights(weights, len(y)), None
    if issparse(X):
        model._sparse_rows, X = X, sparse.row_numbers(X)
    elif not is_encoded(X):
        model.encoding_, X = learn(X, y, weights, is_classifier(model))
    return X, y, weights


def features(model: Any, X: Any) -> Any:
    """Those of new rows. They are sparse if they were in the fit."""
    if model._is_sparse:
        return _table(model, X, reset=False)
    if model.encoding_ is None and _is_one_plain_row(model, X):
        return X
    return encoded(_table(model, X, reset=False), model.encoding_, model.centers_)


def encoded(X: Any, encoding: Encoding | None, centers: Array) -> Array:
    """After a fit to finite numbers, which needed no encoding, a gap is the centres' median."""
    if encoding is None and is_encoded(X):
        return np.asarray(X)
    return (encoding or Encoding.of_numbers(np.median(centers, axis=0))).transform(X)


def checked(X: Any, model: Any = None) -> Any:
    """An array of finite numbers if X is no more than that. Otherwise it may stay a frame."""
    X = on_host(X, "X")
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a LazyFrame, whose rows are not read yet. Pass X.collect().")
    if nw.dependencies.is_into_series(X) or type(X) is dict:
        raise ValueError(
            f"X is a {type(X).__name__}, but a 2-dimensional table is expected. Pass a DataFrame, "
            "such as frame.iloc[[0]] for one row or frame[[name]] for one column."
        )
    is_frame = columns.is_frame(X)
    if is_frame and min(X.shape) > 0 and not columns.is_numeric(X):
        return X
    array = check_array(X, "csr", ensure_all_finite=False, estimator=model, input_name="X")
    if issparse(array):
        what = f"The dense form of these {array.shape[0]:,} rows"
        require_memory(8 * math.prod(array.shape), what, "Pass fewer rows at a time.")
        array = array.toarray()
    return X if is_frame and not is_encoded(array) else array


def is_encoded(X: Any) -> bool:
    return isinstance(X, np.ndarray) and all(np.isfinite(X[rows]).all() for rows in row_blocks(X))


def _table(model: Any, X: Any, reset: bool) -> Any:
    if model._is_precomputed:
        return validate_data(model, on_host(X, "X"), reset=reset)
    if (issparse(X) and sparse.is_wide(X, model.memory)) if reset else model._is_sparse:
        return sparse.as_rows(
            validate_data(model, on_host(X, "X"), reset=reset, accept_sparse="csr")
        )
    table = checked(X, model)
    named = X if columns.is_frame(X) else table
    validate_data(model, named, reset=reset, skip_check_array=True)
    return table


def _is_one_plain_row(model: Any, X: Any) -> bool:
    """Whether X would pass scikit-learn's checks, which take longer than predicting a row."""
    return (
        type(X) is np.ndarray
        and X.dtype.kind == "f"
        and X.shape == (1, model.n_features_in_)
        and not hasattr(model, "feature_names_in_")
        and bool(np.isfinite(X).all())
    )
