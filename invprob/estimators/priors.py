"""Priors on the logarithms of a kernel's parameters, which keep a fit from collapsing.

θ = θ₀ + Bz for independent z of Student's t distribution. A column of B moves some parameters
together: all the bandwidths of one term, say, or those of one feature in every term.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.rkhs.kernel import Kernel

_SIZE = 2.5  # the deviation of the log ratio of signal to noise
COMMON = 1.0  # of a log-bandwidth that all features share
_RELEVANCE = 1.0  # of one feature's log-bandwidth about that
_GUESS = 1.5  # of the log of a parameter about the value that the user gave
_PERIOD = 0.002  # of a period, about the best of the shifts below: more would blur the cycles
_PERIOD_SHIFTS = np.linspace(-0.04, 0.04, 81)
_NARROWING = 2.0  # in nats: what the first bandwidths must gain to be narrowed e-fold
MOST_GROUPS = 400  # with more features, all share one relevance

Finished = tuple[Kernel, Any]
"""A kernel, and its bandwidth along each feature if it has one."""


def _as_it_is(kernel: Kernel) -> Finished:
    return kernel, getattr(kernel, "bandwidth", None)


@dataclass
class Prior:
    """Its centre is `kernel`, times the ratio of signal to noise, which is the first parameter."""

    kernel: Kernel
    finish: Callable[[Kernel], Finished] = _as_it_is
    """From the kernel that was tuned to the one that is used."""
    scans: list[tuple[Array, Array, Array]] = field(default_factory=list)
    """Where descent could miss the best basin: positions in θ, shifts to try, and their costs."""
    moves: list[tuple[float, Array]] = field(default_factory=list)

    def positions(self, name: str) -> list[Array]:
        """Where each parameter of `kernel` with this name lies in θ."""
        paths = self.kernel.parameters
        ends = np.cumsum([1, *map(np.size, paths.values())])
        return [np.arange(*ends[k : k + 2]) for k, path in enumerate(paths) if path.endswith(name)]

    def allow(self, deviation: float, positions: Array, groups: Array | None = None) -> None:
        """Let each group of these parameters move as one. By default each is its own group."""
        groups = positions if groups is None else np.broadcast_to(groups, positions.shape)
        self.moves += [(deviation, positions[groups == group]) for group in np.unique(groups)]

    def scan_widths(self, positions: Array, X: Array) -> None:
        """Try these bandwidths at narrower multiples, down to the spacing of the rows."""
        n, d = X.shape
        steps = np.arange(0, math.log(d) / 2 + math.log(n) / d, 1.0)
        self.scans.append((positions, -steps, _NARROWING * steps))

    def basis(self, is_size_free: bool) -> Any:
        """B, as a sparse matrix."""
        from scipy.sparse import csc_array

        moves = [(_SIZE * is_size_free, np.zeros(1, int)), *self.moves]
        deviations, positions = zip(*moves, strict=True)
        sizes = [len(part) for part in positions]
        entries = np.repeat(deviations, sizes), np.concatenate(positions), np.cumsum([0, *sizes])
        return csc_array(entries, shape=(1 + len(self.kernel._theta), len(moves)))


def for_parameters(kernel: Kernel) -> Prior:
    """Every parameter of the user's kernel may move from where it is."""
    prior = Prior(kernel)
    for name, deviation in {"factor": _GUESS, "bandwidth": _GUESS, "period": _PERIOD}.items():
        for part in prior.positions(name):
            prior.allow(deviation, part)
    for position in chain.from_iterable(prior.positions("period")):
        prior.scans.append((position, _PERIOD_SHIFTS, abs(_PERIOD_SHIFTS) / _PERIOD_SHIFTS[-1]))
    return prior


def for_bandwidths(kernel: Any, X: Array, groups: Array | None) -> Prior:
    """A radial kernel with a bandwidth for each of the `groups` of features, or one for all."""
    varies = np.ptp(X, axis=0) > 0
    scales = spreads(X[:, varies])
    if groups is None:
        scales[:] = math.sqrt(np.mean(scales**2))

    def finish(tuned: Any) -> Finished:
        lengths = np.full(len(varies), max(tuned.kernel.bandwidth))
        lengths[varies] = tuned.kernel.bandwidth
        return replace(kernel, bandwidth=lengths), lengths

    start = replace(kernel, bandwidth=scales * math.sqrt(len(scales)))
    prior = Prior(start.on(np.flatnonzero(varies)), finish)
    [lengths] = prior.positions("bandwidth")
    prior.scan_widths(lengths, X[:, varies])
    prior.allow(COMMON, lengths, np.array(0))
    if groups is not None and len(set(groups[varies])) <= MOST_GROUPS:
        prior.allow(_RELEVANCE, lengths, groups[varies])
    return prior


def spreads(X: Array) -> Array:
    """A typical distance along each feature, none of which is constant."""
    deviations, ranges = X.std(axis=0), np.ptp(X, axis=0)
    middle = np.ptp(np.quantile(X, [0.25, 0.75], axis=0), axis=0) / 1.35
    # A deviation is inflated by outliers and codes for "missing", and is too small for a feature
    # that is mostly constant, such as a rare level or a pixel at an image's edge.
    scales = np.where(middle > 0, np.minimum(deviations, 3 * middle), deviations)
    scales = np.where(middle > 0, scales, np.maximum(scales, ranges / 10))
    is_binary = np.all((X.min(axis=0) == X) | (X.max(axis=0) == X), axis=0)
    return np.asarray(np.where(is_binary, ranges / 1.2, scales))
