"""The one-sided loss of clipped pixels, which only say "at least this bright"."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, dot
from invprob.compute.device import as_array
from invprob.core.operator import LinearOperator
from invprob.core.options import outside
from invprob.core.solution import ConvergenceWarning, Solution
from invprob.imaging.frames import Batch

_MAX_ROUNDS = 20


def one_sided(
    first: Solution,
    solve: Callable[[Any, Any], Solution],
    blur: LinearOperator,
    g: Array,
    batch: Batch,
    tol: float,
) -> Solution:
    """By an active set: `solve(weights, start)` fits the clipped pixels that are predicted too
    dark, and ignores the rest. `first` has ignored them all."""
    latest, weights, steps = first, batch.unclipped_weights, first.iterations
    every = 1.0 if batch.weights is None else batch.weights
    for _ in range(_MAX_ROUNDS):
        residual = g - as_array(blur @ as_array(latest.f))
        wanted = every * (~batch.clipped | (residual > 0))
        residual = np.where(every > 0, residual, 0)
        misplaced = dot(residual, residual * abs(1.0 * wanted - weights))
        if misplaced <= tol * dot(residual, residual * wanted):
            break
        weights, latest = wanted, solve(wanted, latest.f)
        steps += latest.iterations
    else:
        message = f"Not converged: the clipped pixels still changed sides in round {_MAX_ROUNDS}."
        warnings.warn(message, ConvergenceWarning, stacklevel=outside())
        latest = replace(latest, converged=False, message=message)
    # The last solve's gap is that of its own weights, and bounds nothing under the one-sided loss.
    return replace(latest, choice=first.choice, iterations=steps, gap=None)
