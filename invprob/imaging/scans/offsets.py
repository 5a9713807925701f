"""Each detector's offset as an unknown beside the image.

Let one detector have weights w, residuals r, and an offset s with a Gaussian prior. The least of
Σw(r − s)² + σ²s²/variance over s is Σw(r − (1 − κ)·r̄)², where r̄ is the weighted mean over the
views and 1/κ² = 1 + variance·Σw/σ². So the offsets are not iterated for: the operator and the
data both keep only the share κ of each detector's mean.
"""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, in_precision, safe_divide
from invprob.compute.constant import Constant
from invprob.compute.device import as_array, to_device_of, to_host
from invprob.convex.method import Start
from invprob.convex.primal_dual.filtered import filtered_primal_dual
from invprob.convex.problem import ConvexProblem
from invprob.core.operator import LinearOperator, Map
from invprob.functions.norms import TotalVariation
from invprob.functions.regression import Square
from invprob.imaging.scans.choice import choose
from invprob.imaging.scans.faults import LARGEST_OFFSET, Faults
from invprob.imaging.scans.fbp import filter_and_back_project
from invprob.operators.radon import Radon

_STEPS = 7  # they settle the offsets; the image is finished by the solve that follows
_TREND = 8.0  # detectors; offsets that vary more slowly than this draw no visible ring
_MODEL_ERROR = 2e-3  # of the largest line integral: the noise that square pixels amount to


class Slice(NamedTuple):
    """One sinogram, ready to be solved for."""

    scanner: Radon
    data: Array
    """Less the offsets, and interpolated where it is ignored."""
    ignored: Array
    offsets: Array
    start: Array
    """A rough image, on the device of the solve."""


def without_faults(
    g: Array, unseen: Array, faults: Faults, A: Radon, weights: Array | None, like: Any
) -> Slice:
    """Fit the offsets together with an image under total variation, and subtract them."""
    data, ignored = faults.removed_from(g), unseen | faults.ignored
    start = filter_and_back_project(to_device_of(data, like), A.geometry, "hann")
    if not faults.variances.any() or ignored.all():
        return Slice(A, data, ignored, faults.offsets, start)
    g = np.where(ignored, data + in_precision(faults.offsets, g.dtype), g)
    choice = choose(data, A.geometry, start, "tv", is_bounded=True, noise=None, weights=weights)
    w = ~ignored * (1.0 if weights is None else weights)
    noise = (choice.noise or 0) ** 2 + w.mean() * (_MODEL_ERROR * abs(data).max()) ** 2
    # What the offsets add to an image is as its noise, so their weight is that of a threshold:
    # 1/deviation, not 1/variance. The latter would flatten all that is round about the axis.
    kept = (1 + w.sum(axis=0) * safe_divide(faults.variances, noise)) ** -0.25
    B, measured = _WithoutOffsets(A, kept, w), to_device_of(g, like)
    problem = ConvexProblem(
        B,
        B.whiten(measured),
        loss=Square(),
        penalty=TotalVariation(),
        bounds=(0, None) if data.min() > -data.max() / 2 else None,
        weights=w if ignored.any() else weights,
    )
    method = filtered_primal_dual(problem, choice.lam)
    assert method
    steps = method.steps(Start(start, problem.bias.zeros(), None))
    start = as_array(next(islice(steps, _STEPS, None)).iterate())
    offsets = (1 - kept**2) * to_host(B.mean(measured - A.apply(start)))
    offsets -= _trend(offsets, (faults.variances <= np.median(faults.variances)) & w.any(axis=0))
    # The limit keeps a true ring, which total variation wears down, out of the offsets.
    limits = LARGEST_OFFSET * np.sqrt(faults.variances)
    offsets = np.clip(offsets, -limits, limits)
    return Slice(A, g - in_precision(offsets, g.dtype), ignored, offsets, start)


def _trend(offsets: Array, is_usual: Array) -> Array:
    """The smooth part of the usual offsets. It belongs to the object: beam hardening, or a level
    that the few steps have not settled. Left in, it would use up their limit."""
    from scipy.ndimage import gaussian_filter1d

    sums, counts = gaussian_filter1d([offsets * is_usual, 1.0 * is_usual], _TREND)
    return safe_divide(sums, counts)


class _WithoutOffsets(LinearOperator):
    """A, less all but the share `kept` of each detector's weighted mean."""

    trusted = stationary = True

    def __init__(self, A: Radon, kept: Array, weights: Array) -> None:
        super().__init__(A.domain, A.codomain)
        self._A, self._most_kept, self._dropped = A, float(kept.max()), Constant(1 - kept)
        self._shares = Constant(safe_divide(weights, weights.sum(axis=0)))

    def mean(self, g: Array) -> Array:
        return as_array((self._shares.like(g) * g).sum(axis=0))

    def whiten(self, g: Array) -> Array:
        return as_array(g - self._dropped.like(g) * self.mean(g))

    def _forward(self, f: Array) -> Array:
        return self.whiten(self._A.apply(f))

    def _adjoint(self, g: Array) -> Array:
        sums = self._dropped.like(g) * g.sum(axis=0)
        return as_array(self._A.apply_transpose(g - self._shares.like(g) * sums))

    def dual_preconditioner(self, weights: Array, lam: float) -> Map:
        """That of A, with a larger gain on the mean view."""
        common, scan = self._A.dual_preconditioner(weights, lam), self._A.geometry
        gains = float(weights.mean()) * scan.ray_gain * scan.overlap
        extra = Constant(1 / (self._most_kept**2 * gains + lam) - 1 / (gains + lam))

        def precondition(r: Array) -> Array:
            mean = fft.cosine(r.mean(axis=-2, keepdims=True), 1) * extra.like(r)
            return as_array(common(r) + fft.cosine(mean, 1, inverse=True))

        return precondition
