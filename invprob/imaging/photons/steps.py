"""Accelerated Richardson–Lucy steps under the priors of `penalty="log"`.

The unknown x is in photons. Its square root has the same noise everywhere, so that is what is
shrunk and extrapolated. No step size is searched for: each step is local, and a tile takes the same
steps as the whole image.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import as_array
from invprob.compute.threads import parallel_map
from invprob.core.operator import LinearOperator
from invprob.imaging.margin import Margin
from invprob.imaging.photons.block_shrinkage import BlockShrinkage, slabs

DARK = 1e-3  # photons: the least light of a pixel
_UNSEEN = 1e-2  # of a pixel's light: where the data catch less, its steps are damped
_LEAST_FACTOR = 0.2  # by which a step multiplies x
_RELAXATION = 0.7  # Kim and Fessler's second momentum, which is stable up to 1


class Counts(NamedTuple):
    """A frame of photon counts with the Poisson loss of blur(x) + background."""

    blur: LinearOperator
    values: Array
    background: Any = None
    weights: Any = None
    clipped: Any = None
    """True where a count is only a lower bound."""

    def expected(self, x: Array) -> Array:
        m: Array = self.blur.apply(x)
        if self.background is not None:
            m += self.background
        return np.maximum(m, DARK, out=m)

    def ratio(self, expected: Array) -> Array:
        """Of the counts to those expected. Less 1, it is the slope of the likelihood."""
        ratio = self.values / expected
        return ratio if self.clipped is None else np.where(self.clipped & (ratio < 1), 1, ratio)

    def gathered(self, ratio: Array) -> Array:
        weighted = ratio if self.weights is None else ratio * self.weights
        return as_array(self.blur.apply_transpose(weighted))

    def misfits(self, expected: Array) -> tuple[float, float]:
        """Pearson's χ², and the mean square of the residuals."""
        weights = np.ones_like(expected) if self.weights is None else self.weights
        terms = weights * (self.ratio(expected) - 1) ** 2 * expected
        return float(terms.sum()), float(np.sum(terms * expected) / weights.sum())


class Iteration:
    """From `start` on the blur's grid, with x kept between `lowest` and `highest`."""

    def __init__(
        self, counts: Counts, start: Array, shrink: BlockShrinkage, lowest: float, highest: float
    ) -> None:
        self._counts, self._shrink, self._frame = counts, shrink, Margin.of(counts.blur).frame
        self._limits = max(lowest, DARK) ** 0.5, max(highest, DARK) ** 0.5
        seen = counts.gathered(np.ones_like(counts.values))
        self._damping, self._seen = np.maximum(_UNSEEN - seen, 0), np.maximum(seen, _UNSEEN)
        self.root = np.clip(np.sqrt(np.maximum(start, 0)), *self._limits)
        """√x after the latest step."""
        self._ahead, self.x = self.root.copy(), self.root**2
        self.log = np.log(self.x)
        self.steps, self._averaged = 0, 0
        self._total = np.zeros_like(self.x)

    def step(self, weight: float, is_averaged: bool) -> None:
        """On the loss plus (weight/2)·‖∇ log x‖², scaled by a bound on their curvature."""
        self.expected = self._counts.expected(self.x)
        new = self._counts.gathered(self._counts.ratio(self.expected))
        self._in_slabs(lambda rows: self._descend(new, rows, weight))
        self._shrink(new[self._frame], self.steps)
        self._in_slabs(lambda rows: self._extrapolate(new, rows))
        self.root, self.steps = new, self.steps + 1
        if is_averaged:
            self._total += new**2
            self._averaged += 1

    def result(self) -> Array:
        """The average x, after one plain step that gives back the light which was shrunk."""
        x = self._total / self._averaged if self._averaged else self.root**2
        self.expected = self._counts.expected(x)
        factor = self._counts.gathered(self._counts.ratio(self.expected)) + self._damping
        return as_array(np.clip(x * factor / self._seen, *(limit**2 for limit in self._limits)))

    def _in_slabs(self, task: Callable[[slice], None]) -> None:
        parallel_map(task, slabs(self.x))

    def _descend(self, gathered: Array, rows: slice, weight: float) -> None:
        """Turn these rows of `gathered` into those of the next √x."""
        x, factor, bound = self.x[rows], gathered[rows], 4 * gathered.ndim
        diffusion = _neighbours(self.log, rows)
        diffusion -= bound / 2 * self.log[rows]
        diffusion += bound
        diffusion *= weight
        factor += self._damping[rows]
        factor *= x
        factor += diffusion
        factor /= x * self._seen[rows] + bound * weight
        np.sqrt(np.maximum(factor, _LEAST_FACTOR, out=factor), out=factor)
        factor *= self._ahead[rows]

    def _extrapolate(self, new: Array, rows: slice) -> None:
        root, ahead, momentum = new[rows], self._ahead[rows], self.steps / (self.steps + 3)
        np.clip(root, *self._limits, out=root)
        ahead *= -_RELAXATION
        ahead += (1 + momentum + _RELAXATION) * root
        ahead -= momentum * self.root[rows]
        np.clip(np.maximum(ahead, root / 2, out=ahead), *self._limits, out=ahead)
        np.log(np.multiply(ahead, ahead, out=self.x[rows]), out=self.log[rows])


def _neighbours(u: Array, rows: slice) -> Array:
    """For these rows, the sum of each pixel's 2·ndim neighbours. Edges are mirrors."""
    total, inner = np.zeros_like(u[rows]), u[rows]
    for axis in range(u.ndim):
        values, sums = inner.swapaxes(0, axis), total.swapaxes(0, axis)
        sums[1:] += values[:-1]
        sums[:-1] += values[1:]
        sums[0] += values[0] if axis else u[max(rows.start - 1, 0)]
        sums[-1] += values[-1] if axis else u[min(rows.stop, len(u) - 1)]
    return total
