"""Denoising a 1-D signal by the DCT of sliding windows (Yaroslavsky, 1996)."""

from collections.abc import Iterator

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import to_device_of
from invprob.compute.patch_arrays import cosines

_LENGTHS = 4, 8, 16, 32, 64, 128, 256
_OVERLAP = 16  # windows of each length that cover a sample
_THRESHOLD = 2.9  # deviations


def filter_windows(signals: Array, sigma: float) -> Array:
    """The signals along the last axis, less white noise of deviation `sigma`.

    A hard threshold gives the pilot of a Wiener filter. Windows of all lengths are averaged by the
    noise that each passes, so long ones prevail on smooth stretches, and short ones at steps.
    """
    mean = signals.mean(axis=-1, keepdims=True)
    whitened = (signals - mean) / sigma
    return mean + sigma * _filtered(whitened, _filtered(whitened, None))  # type: ignore[no-any-return]


def _filtered(signals: Array, pilot: Array | None) -> Array:
    margin, count = _LENGTHS[-1], signals.shape[-1]
    widths = [(0, 0)] * (signals.ndim - 1) + [(margin, margin)]
    padded = np.pad(signals, widths, "symmetric")
    guide = padded if pilot is None else np.pad(pilot, widths, "symmetric")
    sums, weights = np.zeros_like(padded), np.zeros_like(padded)
    for length in (n for n in _LENGTHS if n <= max(count, _LENGTHS[0])):
        basis = to_device_of(cosines(length).astype(signals.dtype), signals)
        shape = *signals.shape[:-1], -1, length
        for span in _tilings(length, margin, count):
            power = (guide[..., span].reshape(shape) @ basis.T) ** 2
            gains = (
                (power > _THRESHOLD**2).astype(power.dtype)
                if pilot is None
                else power / (power + 1)
            )
            gains[..., 0] = 1
            windows = (gains * (padded[..., span].reshape(shape) @ basis.T)) @ basis
            weight = np.broadcast_to((gains**2).mean(axis=-1, keepdims=True) ** -2, windows.shape)
            sums[..., span] += (weight * windows).reshape(*shape[:-1])
            weights[..., span] += weight.reshape(*shape[:-1])
    return sums[..., margin:-margin] / weights[..., margin:-margin]  # type: ignore[no-any-return]


def _tilings(length: int, margin: int, count: int) -> Iterator[slice]:
    """Spans of whole windows that cover the signal, each shifted against the last."""
    for shift in range(0, length, max(length // _OVERLAP, 1)):
        yield slice(margin - shift, margin + count + -(count + shift) % length)
