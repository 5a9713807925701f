"""A kernel on standardised features, for points that stay raw."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array, safe_divide
from invprob.rkhs.kernel import Kernel, Mapped
from invprob.rkhs.points import row_blocks


@dataclass(frozen=True)
class Standardized(Mapped):
    """kernel((x − mean)·factors, (z − mean)·factors). A factor of 0 ignores a feature."""

    kernel: Kernel
    mean: tuple[float, ...] = field(repr=False)
    factors: tuple[float, ...] = field(repr=False)

    def transform(self, X: Array) -> Array:
        if X.shape[1] != len(self.mean):
            raise ValueError(f"The points have {X.shape[1]} features, not {len(self.mean)}.")
        out: Array = np.subtract(X, np.array(self.mean), dtype=float)
        out *= np.array(self.factors)
        return out


def recentred(kernel: Kernel, sample: Array) -> Standardized | None:
    """The kernel about the middle of the points, if their inner products would lose its digits."""
    middle, spread = np.median(sample.astype(float), axis=0), np.ptp(sample.astype(float), axis=0)
    if abs(middle).max() <= 100 * spread.max():
        return None
    return Standardized(kernel, tuple(middle.tolist()), (1.0,) * len(middle))


class Frame(NamedTuple):
    """A centre and units for the features, in which their squares neither cancel nor overflow."""

    origin: Array
    scale: Array

    @staticmethod
    def of(X: Array, index: Array) -> "Frame":
        some = np.sort(X[index[:: len(index) // 256 + 1]].astype(float), axis=0)
        return Frame(some[len(some) // 2], 2.0 ** -np.frexp(some[-1] - some[0])[1])

    def moments(self, X: Array, index: Array, weights: Array) -> Array:
        """Σw, Σwx and Σwx² of each feature over these rows. Those of a table's parts add up."""
        sums = np.zeros((3, X.shape[1]))
        sums[0] = weights.sum()
        for block in row_blocks(X[: len(index)]):
            x, w = (X[index[block]] - self.origin) * self.scale, weights[block]
            sums[1:] += np.einsum("i,ij->j", w, x), np.einsum("i,ij,ij->j", w, x, x)
        return sums

    def standardized(self, kernel: Kernel, moments: Array) -> Standardized:
        """The kernel on features of mean 0 and variance 1, without those that are constant."""
        shift, square = moments[1:] / moments[0]
        factors = safe_divide(self.scale, np.sqrt(np.maximum(square - shift**2, 0)))
        mean = self.origin + shift / self.scale
        return Standardized(kernel, tuple(mean.tolist()), tuple(factors.tolist()))
