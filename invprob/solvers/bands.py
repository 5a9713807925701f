"""A preconditioner for a periodic convolution R restricted to the missing data.

A band of missing data that runs all the way round the grid is periodic along its length, so a
transform there leaves one small Toeplitz matrix per frequency, and R is inverted on it exactly.
The preconditioner is the sum of those inverses, one band an axis, and a scalar on the rest.
"""

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, in_precision
from invprob.compute.toeplitz import ToeplitzInverse
from invprob.core.bases import Basis, Fourier
from invprob.core.operator import Map

_MAX_WIDTH = 2048


def missing_data_preconditioner(
    basis: Basis, gains: Array, observed: Array, missing: Array
) -> Map | None:
    """For R with these eigenvalues, on vectors of the entries at the flat indices `missing`."""
    if not isinstance(basis, Fourier):
        return None
    runs = _runs(observed)
    if not runs:
        return None
    kernel = basis.synthesise(np.broadcast_to(gains, basis.coefficient_shape) + 0j)
    unit = observed.size**-0.5
    bands = [_Band(kernel, unit, axis, run, missing) for axis, run in runs.items()]
    elsewhere = np.full(len(missing), 1 / (unit * kernel.flat[0].real))
    for band in bands:
        elsewhere[band.positions] = 0

    def precondition(r: Array) -> Array:
        z = r * in_precision(elsewhere, r.dtype)
        for band in bands:
            z[..., band.positions] += band.solve(r[..., band.positions])
        return z

    return precondition


def missing_bands(observed: Array) -> tuple[Array, int]:
    """Where the bands are, and how many."""
    runs, bands = _runs(observed), np.zeros(observed.shape, bool)
    for axis, run in runs.items():
        np.moveaxis(bands, axis, 0)[run] = True
    return bands, len(runs)


def _runs(observed: Array) -> dict[int, Array]:
    runs = {axis: _longest_missing_run(observed, axis) for axis in range(observed.ndim)}
    return {axis: run for axis, run in runs.items() if 0 < len(run) <= _MAX_WIDTH}


class _Band:
    """The exact inverse of R on one band, held with its short axis first."""

    def __init__(self, kernel: Array, unit: float, axis: int, run: Array, missing: Array) -> None:
        ranges = [run if k == axis else np.arange(n) for k, n in enumerate(kernel.shape)]
        flat = np.ravel_multi_index(np.ix_(*ranges), kernel.shape)
        self.positions = np.searchsorted(missing, _across_first(flat, axis))
        self._along, self._half = self.positions.shape[1:], kernel.dtype.kind == "f"
        column = _across_first(kernel, axis)[: len(run)]
        scale = unit * np.sqrt(column[0].size)
        self._inverse = ToeplitzInverse(scale * fft.fourier(column, self._along, self._half))

    def solve(self, r: Array) -> Array:
        solved = self._inverse.apply(fft.fourier(r, self._along, self._half))
        z = fft.inverse_fourier(solved, self._along, self._half)
        return z if r.dtype.kind == "c" else z.real


def _across_first(x: Array, axis: int) -> Array:
    """x with `axis` first, and at least one axis after it."""
    return x[:, None] if x.ndim == 1 else np.moveaxis(x, axis, 0)


def _longest_missing_run(observed: Array, axis: int) -> Array:
    """The most consecutive positions along `axis`, round the end, at which all is missing."""
    seen = np.flatnonzero(observed.any(axis=tuple(k for k in range(observed.ndim) if k != axis)))
    n = observed.shape[axis]
    lengths = np.diff(seen, append=seen[0] + n) - 1
    return np.asarray((seen[lengths.argmax()] + 1 + np.arange(lengths.max())) % n)
