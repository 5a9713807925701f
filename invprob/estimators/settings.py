"""From an estimator's parameters to a kernel and a number of centres."""

import math
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import require_unmasked, to_host
from invprob.compute.memory import require_memory
from invprob.core.options import require_number, require_option
from invprob.estimators.precomputed import Precomputed
from invprob.rkhs import kernels
from invprob.rkhs.kernel import Kernel
from invprob.rkhs.nystrom import MATRICES, require_room

_RADIAL = {
    "gaussian": kernels.Gaussian,
    "laplacian": kernels.Laplacian,
    "matern12": partial(kernels.Matern, 0.5),
    "matern32": partial(kernels.Matern, 1.5),
    "matern52": partial(kernels.Matern, 2.5),
}
_NAMED = _RADIAL | {"linear": kernels.Linear, "polynomial": partial(kernels.Polynomial, 3)}

NYSTROM_TOL = 1e-2  # less than the objective loses to a fit on few centres
EXACT_ROWS = 20_000
_EXACT_BYTES = 1.6e9  # the exact solver holds three n × n matrices, but never more than this
_MOST_CENTERS = 4000
_VECTORS = 12  # for each output, in the leanest fit


def is_auto(value: Any, name: str) -> bool:
    return isinstance(value, str) and bool(require_option(value, ["auto"], name))


def kernel_for(model: Any, X: Array) -> tuple[Kernel, str | None]:
    """A kernel to start from, and what is to be learned.

    That is the "kernel" itself, its "parameters", an "auto" or "shared" bandwidth, or None.
    """
    kernel, bandwidth, search = model.kernel, model.bandwidth, None
    if isinstance(bandwidth, str):
        search = require_option(bandwidth, ("auto", "shared"), "bandwidth")
    if model.fit_kernel and not isinstance(kernel, Kernel):
        raise ValueError(
            f"fit_kernel is set, but kernel={kernel!r} has no parameters to start from. Pass a "
            "kernel made of those in invprob.kernels, or leave fit_kernel out."
        )
    if isinstance(kernel, str) and kernel != "precomputed":
        if require_option(kernel, ["auto", *_NAMED, "precomputed"], "kernel") == "auto":
            if search == "auto" and is_auto(model.lam, "lam"):
                return kernels.Gaussian(), "kernel"
            kernel = "gaussian"  # a bandwidth or a λ means nothing beside a kernel yet unknown
        build: Any = _NAMED[kernel]
        if search is None:
            return build(bandwidth=bandwidth), None
        if kernel in _RADIAL:
            return build(), search
        varying = int(np.count_nonzero(X.max(axis=0) > X.min(axis=0)))
        return build(bandwidth=math.sqrt(max(varying, 1))), None
    if search is None:
        raise ValueError(
            f"bandwidth is {bandwidth!r}, but the kernel brings its own. Leave bandwidth at "
            '"auto", or name the kernel, as in kernel="gaussian".'
        )
    if isinstance(kernel, str):
        if X.shape[0] != X.shape[1]:
            raise ValueError(
                'With kernel="precomputed", X must be the square matrix of the training rows, but '
                f"it has shape {X.shape}."
            )
        return Precomputed(X), None
    if not callable(kernel) or isinstance(kernel, type):
        raise TypeError(f"kernel is {kernel!r}. Pass a name, a kernel object or a function.")
    kernel = kernel if isinstance(kernel, Kernel) else kernels.Custom(kernel)
    return kernel, "parameters" if model.fit_kernel else None


def center_count(centers: Any, rows: int, memory: float, on: Any = None) -> int | None:
    """How many centres to use, or None for the exact fit."""
    budget = require_number(memory, "memory") * 1e9
    if centers is None:
        return None
    if is_auto(centers, "centers"):
        is_small = rows <= EXACT_ROWS and min(3 * 8 * rows**2, _EXACT_BYTES) <= budget
        if is_small:
            return None
        centers = automatic_centers(memory)
    count = len(centers) if np.ndim(centers) else centers
    if not isinstance(count, Integral) or int(count) < 1:
        raise ValueError(
            f'centers is {centers!r}. Give a positive count, the points, "auto", or None for the '
            "exact fit."
        )
    count = int(count) if np.ndim(centers) else min(int(count), rows)
    if count > _affordable(memory):
        raise ValueError(
            f"{count} centres need {8e-9 * MATRICES * count**2:.2g} GB, above memory={memory}. "
            f"Raise memory, or use at most {_affordable(memory)} centres."
        )
    require_room(count, "Give fewer `centers`, or a lower `memory` to choose them by.", on)
    return count


def require_room_for_targets(count: int, what: str, rows: int) -> None:
    require_memory(
        8 * _VECTORS * count * rows,
        f"A fit of {count:,} {what} to {rows:,} rows",
        f"Fit fewer {what} at a time, or fewer rows.",
    )


def automatic_centers(memory: float) -> int:
    return min(_affordable(memory), _MOST_CENTERS)


def _affordable(memory: float) -> int:
    return max(int(math.sqrt(memory * 1e9 / 8 / MATRICES)), 1)


def on_host(x: Any, name: str) -> Any:
    """An argument as scikit-learn's checks may take it: they ignore masks, and fail on a card."""
    return require_unmasked(to_host(x), name)


def sample_weights(weights: Any, n: int) -> Array:
    """One checked float64 weight for each of n rows."""
    array = np.asarray(1.0 if weights is None else on_host(weights, "sample_weight"), dtype=float)
    if array.shape not in ((), (n,)):
        raise ValueError(f"sample_weight has shape {array.shape}. Give one for each of {n} rows.")
    if not np.all((array >= 0) & (array < np.inf)):
        raise ValueError("sample_weight must be finite and non-negative.")
    if not array.any():
        raise ValueError("All sample weights are zero, so there is nothing to fit.")
    return np.broadcast_to(array, n)


def generator(seed: Any) -> np.random.Generator:
    is_legacy = isinstance(seed, np.random.RandomState)
    return np.random.default_rng(seed.randint(2**31) if is_legacy else seed)
