"""The default rule for λ, with what is known of images."""

from collections.abc import Sequence

import numpy as np

from invprob.choosing.auto import Auto
from invprob.choosing.rule import Verdict
from invprob.choosing.sweep import Sweep
from invprob.compute.arrays import Array, flatten, safe_divide

_SPARSE = 3.0  # the skewness from which an image counts as sources on a sky
_SKY_GAIN = 1.4  # of its variance
_ALIKE = 1.6  # a factor in λ that costs about 0.1 dB


class ImageRule(Auto):
    """`Auto` for frames of this `skewness`. It takes the λ of an `earlier` frame if that is about
    as good, so that colours stay in balance and a series does not flicker."""

    name = Auto.name

    def __init__(self, skewness: float, earlier: Sequence[float]) -> None:
        self._skewness, self._earlier = skewness, earlier

    def decide(self, sweep: Sweep) -> Verdict:
        verdict = super().decide(sweep)
        lam = verdict.lam
        if self._skewness > _SPARSE and sweep.model.frequency is not None:
            lam = max(_sharpening(sweep, lam), lam / (self._skewness / _SPARSE) ** 4)
        lam = next((other for other in self._earlier if 1 / _ALIKE < other / lam < _ALIKE), lam)
        low, high = verdict.lam_range or (lam, lam)
        return verdict._replace(lam=lam, lam_range=(min(low, lam), max(high, lam)))


def _sharpening(sweep: Sweep, lam: float) -> float:
    """The λ, no larger than this one, that leaves the sky about as noisy as it was.

    The least error over an empty sky would quieten it, and leave its few sources no sharper.
    """
    model = sweep.model
    # The share rejected at λ is about the noise's.
    noise = sweep.rejected[np.searchsorted(sweep.lams[:-1], lam)] * model.power
    amplified = sweep.kept**2 @ safe_divide(noise, model.gain / model.gain.max())
    return min(lam, float(np.interp(-_SKY_GAIN * noise.sum(), -amplified, sweep.lams)))


def skewness(g: Array, weights: Array | None, ndim: int) -> float:
    """Of frames about their medians, once noise is averaged over blocks of three pixels a side."""
    if ndim < 2 or min(g.shape[-ndim:]) < 12 or g.dtype.kind == "c":
        return 0.0
    if weights is None:
        blocks = _block_sums(g, ndim)
    else:
        counts = _block_sums(1.0 * (weights > 0), ndim)
        blocks = safe_divide(_block_sums(np.where(weights > 0, g, 0), ndim), counts)[
            ..., counts > 0
        ]
    if not blocks.size:
        return 0.0
    excess = blocks - np.median(blocks, axis=-1, keepdims=True)
    squares = excess**2
    return float(safe_divide(np.mean(squares * excess), np.mean(squares) ** 1.5))


def _block_sums(x: Array, ndim: int) -> Array:
    for axis in range(-ndim, 0):
        thirds = np.moveaxis(x, axis, 0)[: x.shape[axis] // 3 * 3]
        x = np.moveaxis(thirds[::3] + thirds[1::3] + thirds[2::3], 0, axis)
    return flatten(x, ndim).astype(float)
