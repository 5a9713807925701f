"""How far the true blur departs from the psf, read from the power spectrum of one frame.

A psf that is exact leaves only noise at the frequencies where its transfer function H dips. An
error δ fills the dips with the scene's own power, so the expected periodogram is

    S·(|H|² + ‖δ‖²) + σ²,

where S, the scene's spectrum, is a power law with its own factor in each cell of frequencies.
‖δ‖² is fitted by Whittle's likelihood. A psf with no dips, such as a Gaussian, reveals nothing.
"""

from typing import NamedTuple

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, squared_modulus

_BAND = 0.2, 2.0  # radians a pixel: the taper leaks below, and noise rules above
_SECTORS, _CELLS_AN_OCTAVE, _SLOPE = 6, 2, 2.8
_RINGS_A_CELL, _GAIN_BINS = 3, 32  # waves are pooled so finely that each pool has one expectation
_ERRORS = np.append(0, np.geomspace(0.01, 0.25, 24)) ** 2
# An error must raise the log-likelihood by this much a wave, since S is only roughly a power law,
# and by this much in all, which chance does not reach.
_TOLERANCE, _SIGNIFICANT = 0.002, 40.0
LEAST_SIDE = 48


class Misfit(NamedTuple):
    error: float
    """The least ‖δ‖/‖psf‖ that the data allow."""
    evidence: float
    """The mean log-likelihood of a wave at the best δ, less that at δ = 0."""


def psf_misfit(frame: Array, psf: Array, variance: Array) -> Misfit:
    """For a 2-D frame on the host with no gaps, and white noise of this variance in each pixel."""
    rows, columns = 2 * np.pi * np.fft.fftfreq(len(frame)), np.fft.rfftfreq(frame.shape[1])
    y, x = np.meshgrid(np.float32(rows), np.float32(2 * np.pi * columns), indexing="ij")
    radius = np.hypot(y, x)
    used = (radius > _BAND[0]) & (radius < _BAND[1])
    power, gain = (s[used] for s in _tapered_spectra(frame, psf, variance))
    radius, angle = radius[used], np.arctan2(y[used], x[used])

    ring = (_RINGS_A_CELL * _CELLS_AN_OCTAVE * np.log2(radius / _BAND[0])).astype(int)
    sector = (_SECTORS * (angle / np.pi + 1) + 0.5).astype(int) % _SECTORS
    level = np.clip(-2 * np.log2(np.maximum(gain, 1e-9)), 0, _GAIN_BINS - 1).astype(int)
    shape = (ring.max() // _RINGS_A_CELL + 1, _RINGS_A_CELL, _GAIN_BINS)
    pool = (sector * shape[0] * _RINGS_A_CELL + ring) * _GAIN_BINS + level

    def pooled(values: Array | float) -> Array:
        """Sums [cell, pool], in which low frequencies count more, as they do in the picture."""
        sums = np.bincount(pool, values / radius, _SECTORS * np.prod(shape))
        return sums.reshape(_SECTORS * shape[0], -1)

    count, law = pooled(1.0), radius**-_SLOPE
    power, signal, scene = (pooled(s) / (count + 1e-30) for s in (power, gain * law, law))
    shapes = signal + _ERRORS[:, None, None] * scene

    def total(values: Array) -> Array:
        return np.asarray(np.sum(count * values, axis=-1, keepdims=True) + 1e-30)

    factors = total(power) / total(shapes)
    for _ in range(6):
        expected = factors * shapes + 1
        factors *= total(shapes * power / expected**2) / total(shapes / expected)
    expected = factors * shapes + 1
    cost = total(np.log(expected) + power / expected).sum(axis=(1, 2)) / count.sum()
    allowed = cost <= cost.min() + max(_TOLERANCE, _SIGNIFICANT / used.sum())
    return Misfit(float(np.sqrt(_ERRORS[allowed][0] / np.sum(psf**2))), float(cost[0] - cost.min()))


def _tapered_spectra(frame: Array, psf: Array, variance: Array) -> tuple[Array, Array]:
    """The periodogram under a Hann taper over that of the noise, and |H|² as the taper blurs it."""
    tapers = [np.hanning(n + 2)[1:-1] for n in frame.shape]
    taper = np.outer(*tapers).astype(np.float32)
    centred = frame - np.float32(np.average(frame, weights=taper))
    power = squared_modulus(fft.fourier(centred * taper, frame.shape, True))
    power /= np.mean(taper**2 * variance)
    lags = tuple(2 * n - 1 for n in psf.shape)
    spectrum = squared_modulus(np.fft.rfft2(psf, lags))
    correlation = np.fft.fftshift(np.fft.irfft2(spectrum, lags))
    overlaps = (
        np.correlate(np.pad(line, n - 1), line) / (line @ line)
        for line, n in zip(tapers, psf.shape, strict=True)
    )
    correlation = (correlation * np.outer(*overlaps)).astype(np.float32)
    centre = tuple(n - 1 for n in psf.shape)
    return power, fft.transfer_function(correlation, centre, frame.shape, True).real.clip(0)
