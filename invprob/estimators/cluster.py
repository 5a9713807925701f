"""The estimators on Dask arrays and DataFrames.

A pilot fit on a sample of fixed size finds the bandwidths, λ and the centres, as it does in one
process. The coefficients are then fitted to every row, where the rows are.
"""

import math
from dataclasses import replace
from numbers import Integral
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import validate_data

from invprob.compute.arrays import Array, safe_divide
from invprob.core.options import require_number
from invprob.core.solution import Solution
from invprob.distributed import PartitionedNystrom
from invprob.distributed.reweighted import Reweighted
from invprob.distributed.tasks import keep, total
from invprob.estimators import settings, table
from invprob.estimators.accuracy import solve_to_signal
from invprob.estimators.rows import distinct
from invprob.estimators.target_scale import TargetScale
from invprob.functions import losses
from invprob.rkhs.nystrom import Nystrom
from invprob.rkhs.points import as_points
from invprob.rkhs.space import RKHS
from invprob.rkhs.standardized import Standardized
from invprob.solvers.tikhonov import tikhonov

_SMOOTH = losses.Logistic, losses.Softmax, losses.SquaredHinge


def fit(model: Any, X: Any, y: Any, sample_weight: Any = None) -> Any:
    header, has_labels = table.header(model, X), is_classifier(model)
    if not has_labels:
        model._require_loss_for_options()
    if y is None:
        raise ValueError(f"{type(model).__name__} requires y to be passed, but y is None.")
    is_smooth = has_labels and isinstance(model._given_loss(), _SMOOTH)
    if not (is_smooth or model.loss == "square" or isinstance(model.loss, losses.Square)):
        raise ValueError(
            f'loss is {model.loss!r}, which is not fitted on a cluster. Use "square" (or, to '
            'classify, "logistic" or "squared_hinge"), or fit to a sample and predict lazily.'
        )
    count = int(model.centers) if isinstance(model.centers, Integral) else 0
    size = max(settings.EXACT_ROWS, 3 * count)
    parts = table.read(X, y, sample_weight, has_labels)
    rng = settings.generator(model.random_state)
    sample = table.sample(parts, size, has_labels, rng)
    if len(sample.X) == sample.rows:
        model.fit(sample.X, sample.y, sample.weights)
        validate_data(model, header, skip_check_array=True)
        return model
    validate_data(model, header, skip_check_array=True)
    model.encoding_, parts = table.encoded(parts, has_labels, rng)
    if model.encoding_:
        sample = table.sample(parts, size, has_labels, rng)
    _fit_all_rows(model, parts, sample)
    return model


def _fit_all_rows(model: Any, parts: list[Any], sample: table.Sample) -> None:
    count = settings.center_count(model.centers, sample.rows, model.memory)
    if count is None:
        raise ValueError(
            f'centers=None needs all {sample.rows} rows in one process. Give a count, or "auto".'
        )
    weights, mass, classes = sample.weights, float(sum(sample.totals.values())), None
    if is_classifier(model):
        classes, factors, mass = _weighted_classes(model, sample)
        parts = keep(_with_signs, parts, classes=classes, factors=factors)
        weights = weights * factors[np.searchsorted(classes, sample.y)]
    scaled = table.standardized(parts, sample.X) if model.standardize else None
    pilot, kernel, centers, lam = _pilot(model, sample, weights / mass, count, scaled)

    local = Nystrom(RKHS(kernel), sample.X, centers, weights)
    A = PartitionedNystrom(RKHS(kernel), keep(itemgetter(0), parts), local.span)
    scale = getattr(pilot, "_scale", TargetScale())
    targets = keep(lambda part: scale.forward(np.asarray(part[1].T, float)), parts)
    row_weights = keep(lambda part, unit: part[2] * unit, parts, unit=sample.rows / mass)
    loss, bias = pilot.loss_, model._bias
    points = kernel.transform(local.centers) if scaled else local.centers
    start = local.span.coordinates(pilot.function_.evaluate(points))
    y = np.asarray((sample.y if classes is None else _signs(sample.y, classes, factors)).T, float)
    y = scale.forward(y)
    if not loss.is_square:
        targets, y = keep(_for_loss, targets, loss=loss), _for_loss(y, loss).reshape(y.shape)
        problem = Reweighted(A, targets, row_weights, loss, lam, bias)

    def solve(last: Solution | None, tol: float) -> Solution:
        if loss.is_square:
            x0 = last and last.f
            return tikhonov(A, targets, lam, weights=row_weights, bias=bias, tol=tol, x0=x0)
        f, b = (last.f, last.bias) if last else (start, pilot.intercept_)
        found = problem.solve(np.atleast_2d(f), np.atleast_1d(b), tol)
        return replace(found, f=found.f.reshape(f.shape), bias=found.bias.reshape(f.shape[:-1]))

    if model.tol is None:
        rows = distinct(sample.X, np.atleast_2d(y), weights, weights, by_target=True)
        rows = rows if y.ndim > 1 else replace(rows, targets=rows.targets[0])
        solution = solve_to_signal(solve, local, loss, sample.X, rows)
    else:
        solution = solve(None, model.tol)

    settled = {*pilot.get_params(deep=False), "encoding_", "n_features_in_"}
    vars(model).update({name: value for name, value in vars(pilot).items() if name not in settled})
    model._keep(local, solution, every_center=True)
    if classes is None:
        noise = _noise(A, solution, targets, row_weights)
        model._keep_noise(noise.reshape(sample.y.shape[1:]), sample.rows)


def _weighted_classes(model: Any, sample: table.Sample) -> tuple[Array, Array, float]:
    """The labels, the factor on the weights of each, and the total weight with those factors."""
    classes = np.unique(sample.y)
    totals = np.array([sample.totals[label] for label in classes])
    factors = np.ones(len(classes))
    if model.class_weight is not None:
        factors = settings.sample_weights(model._class_factors(classes, totals), len(classes))
    return classes, factors, float(factors @ totals)


def _with_signs(part: table.Part, classes: Array, factors: Array) -> table.Part:
    X, y, weights = part
    return X, _signs(y, classes, factors), weights * factors[np.searchsorted(classes, y)]


def _signs(y: Array, classes: Array, factors: Array) -> Array:
    present = classes[factors > 0]
    return np.where(y == present[1] if len(present) == 2 else y[:, None] == present, 1.0, -1.0)


def _for_loss(signs: Array, loss: losses.Loss) -> Array:
    return (signs + 1) / 2 if loss.couples_classes else np.atleast_2d(signs)


def _pilot(
    model: Any, sample: table.Sample, shares: Array, count: int, scaled: Standardized | None
) -> tuple[Any, Any, Array, float]:
    """The fit to the sample; and its kernel, centres and λ, for all rows of raw features."""
    transform = scaled.transform if scaled else np.asarray
    given = as_points(model._given_centers(), "centers") if np.ndim(model.centers) else None
    lam = None if settings.is_auto(model.lam, "lam") else require_number(model.lam, "lam")
    # A row's weight over λ is what matters, and the pilot's weights add up to 1 again.
    pilot = clone(model).set_params(
        standardize=False,
        centers=count if given is None else transform(given),
        lam="auto" if lam is None else lam / shares.sum(),
        tol=None,
        **({"class_weight": None} if is_classifier(model) else {}),
    )
    pilot._pilot_layout = model._layout
    pilot.fit(
        transform(sample.X), sample.y, shares * safe_divide(sample.weights.max(), shares.max())
    )
    del pilot._pilot_layout
    kernel, centers = pilot.function_.kernel, pilot.centers_
    if scaled:
        kernel = replace(scaled, kernel=kernel)
        centers = np.array(scaled.mean) + safe_divide(centers, np.array(scaled.factors))
    return pilot, kernel, centers if given is None else given, lam or pilot.lam_ * shares.sum()


def _noise(A: PartitionedNystrom, solution: Solution, targets: Any, weights: Any) -> Array:
    """The root of twice each output's objective, as in `uncertainty.noise`."""
    if solution.f.ndim == 1:
        return np.array(math.sqrt(2 * solution.objective))
    misfit = total(
        lambda block, u, y, w, bias: block.codomain.weigh((y - u - bias) ** 2) @ w,
        *(A.blocks, A @ solution.f, targets, weights),
        bias=solution.bias[:, None],
    )
    return np.asarray(np.sqrt(misfit + solution.lam * A.domain.dot(solution.f, solution.f)))
