"""The automatic kernel: a weighted sum of a smooth, a rough and a linear term, and any season.

The smooth term is Matérn's on the features as they are. The rough one is Laplacian, on a monotone
function of each feature that starts halfway between the feature and its rank. The slope of that
function is learned on a few intervals, so a threshold can be resolved without roughening the rest.
The L1 distance along it is a sum of distances along ramps, one for each interval, so these slopes
are just the ramps' bandwidths.
"""

import math
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, pairwise
from operator import add, mul
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.estimators import priors
from invprob.estimators.priors import Finished, Prior
from invprob.estimators.season import season
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.kernels import Gaussian, Laplacian, Linear, Matern, Periodic
from invprob.rkhs.warped import Warped, mid_ranks

_RAMPS, _ALL_RAMPS = 6, 240  # for one feature, and for a table
_FARTHEST = 100.0  # in spreads from the median: features are clipped there
_WEIGHTS = 0.5, 0.35, 0.15, 0.5  # to start with: smooth, rough, linear, seasonal

# Prior deviations of logarithms
_WEIGHT = 0.8  # of a term
_RELEVANCE = 0.5  # of a feature's bandwidth: in all terms together, and again in each
_SLOPE = 1.0  # of one ramp
_PHASE = 0.1  # in cycles over the whole series: how well a periodogram places the period


def prior(X: Array, targets: Array, groups: Array) -> Prior:
    """For a table X of which some feature varies. Features of one group share their relevance."""
    width, columns = X.shape[1], np.flatnonzero(np.ptp(X, axis=0) > 0)
    X, groups = X[:, columns], groups[columns]
    count, span = len(set(groups)), float(np.ptp(X[:, 0]))
    terms, owners = _terms(X, columns, count)
    if period := len(columns) == 1 and season(X[:, 0], targets):
        terms.append((Periodic(period) * Gaussian(2 * span)).on(columns))
    kernel = reduce(add, map(mul, _WEIGHTS, terms))

    result = Prior(kernel, partial(_finished, width=width))
    result.allow(_WEIGHT, np.concatenate(result.positions("factor")))
    smooth, rough, linear, *seasonal = result.positions("bandwidth")
    result.scan_widths(np.r_[smooth, rough], X)
    for part in smooth, rough, *seasonal:
        result.allow(priors.COMMON, part, np.array(0))
    if 1 < count <= priors.MOST_GROUPS:
        parts, labels = (smooth, rough, linear), (groups, groups[owners], groups)
        result.allow(_RELEVANCE, np.concatenate(parts), np.concatenate(labels))
        for part, own in zip(parts, labels, strict=True):
            result.allow(_RELEVANCE, part, own)
    result.allow(_SLOPE, rough[np.bincount(owners)[owners] > 1])
    for part in result.positions("period"):
        result.allow(_PHASE * period / span, part)
    return result


def _terms(X: Array, columns: Array, count: int) -> tuple[list[Kernel], Array]:
    """The smooth, rough and linear terms for `count` groups, and the feature of each ramp."""
    scales, centres = priors.spreads(X), np.median(X, axis=0)
    low, high = X.min(axis=0), X.max(axis=0)
    # A trend is followed for as far again as the data reach, but not to a code for "missing".
    reach = centres - _FARTHEST * scales, centres + _FARTHEST * scales
    ends = np.clip([2 * low - high, 2 * high - low], *reach).T
    clipped = tuple(columns), tuple(ends), tuple(ends - centres[:, None])
    pieces = min(max(_ALL_RAMPS // len(columns), 1), _RAMPS)
    ramps = [_ramps(X[:, k], scales[k], ends[k], pieces) for k in range(len(columns))]
    owners = np.repeat(np.arange(len(columns)), [len(own) for own in ramps])
    knots, values = zip(*chain.from_iterable(ramps), strict=True)
    lengths = scales * math.sqrt(count)
    smooth, linear = (Warped(k, *clipped) for k in (Matern(2.5, lengths), Linear(lengths)))
    rough = Warped(Laplacian(np.full(len(owners), count)), tuple(columns[owners]), knots, values)
    return [smooth, rough, linear], owners


def _ramps(x: Array, scale: float, ends: Array, pieces: int) -> list[tuple[Array, Array]]:
    """The knots and values of monotone functions of x, each of which rises on one interval."""
    knots, ranks = mid_ranks(np.clip(x, *ends), np.ones(len(x)))
    if len(knots) <= 2:
        return [(ends, (ends - np.median(x)) / scale)]
    ranks /= np.interp(x, knots, ranks).std()
    mixed = (knots / scale + ranks) / 2
    position = mixed / np.ptp(mixed) + ranks / np.ptp(ranks)
    # The offset keeps rounding from deciding which knot a cut falls on.
    wanted = np.linspace(position[0], position[-1], pieces + 1)[1:-1] + 1e-9
    cuts = np.unique(abs(position[:, None] - wanted).argmin(axis=0))
    cuts = knots[cuts[(cuts > 0) & (cuts < len(knots) - 1)]]
    extended = np.union1d(knots, ends)
    mixed = (extended / scale + np.interp(extended, knots, ranks)) / 2
    bounds = np.searchsorted(extended, [ends[0], *cuts, ends[1]])
    parts = [slice(start, stop + 1) for start, stop in pairwise(bounds)]
    return [(extended[part], mixed[part] - mixed[part][0]) for part in parts]


def _finished(kernel: Any, width: int) -> Finished:
    """Each feature's ramps are joined. The bandwidths pool those of the smooth and linear terms."""
    terms: list[Any] = []
    while hasattr(kernel, "right"):
        kernel, terms = kernel.left, [kernel.right, *terms]
    smooth, rough, linear, *seasonal = kernel, *terms
    rough = replace(rough, kernel=_joined(rough.kernel))
    rates = sum(t.factor / np.square(t.kernel.kernel.bandwidth) for t in (smooth, linear))
    lengths = np.sqrt((smooth.factor + linear.factor) / rates)
    bandwidth = np.full(width, lengths.max())
    bandwidth[list(smooth.kernel.columns)] = lengths
    return reduce(add, [smooth, rough, linear, *seasonal]), bandwidth


def _joined(ramps: Any) -> Warped:
    curves: dict[int, tuple[list[float], list[float]]] = {}
    parts = ramps.columns, ramps.knots, ramps.values, ramps.kernel.bandwidth
    for column, knots, values, length in zip(*parts, strict=True):
        all_knots, heights = curves.setdefault(column, ([knots[0]], [values[0] / length]))
        all_knots += knots[1:]
        heights += list(heights[-1] + (np.array(values[1:]) - values[0]) / length)
    return Warped(Laplacian(), tuple(curves), *zip(*curves.values(), strict=True))
