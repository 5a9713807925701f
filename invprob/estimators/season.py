"""The period of a series, from a peak of its periodogram."""

import math

import numpy as np

from invprob.compute.arrays import Array

_FEWEST_CYCLES = 3  # fewer may be a bend in the trend
_MOST_STEPS = 2**17
_PADDING = 8
_BACKGROUND = 41  # independent frequencies, whose median power is the level without a season
_SURPRISE = 8.0  # in nats, beyond the highest peak that is expected of noise
_ROUNDING = 1e-20  # of the series' power
_SIDE_LOBES = 1e-2  # of the highest peak's
_HARMONICS = 7  # a day is the seventh harmonic of a week


def season(times: Array, targets: Array) -> float:
    """The period with which the targets, of shape (outputs, times), repeat; or 0."""
    order = np.argsort(times)
    times, span = times[order], float(np.ptp(times))
    gaps = np.diff(np.unique(times))
    steps = min(round(span / np.median(gaps)), 4 * len(gaps), _MOST_STEPS) + 1
    if steps < 4 * _FEWEST_CYCLES:
        return 0.0
    grid = np.linspace(0, 1, steps)
    series = np.array([np.interp(times[0] + span * grid, times, y[order]) for y in targets])
    trend = np.polynomial.polynomial.polyfit(grid, series.T, 2)
    series -= np.polynomial.polynomial.polyval(grid, trend)
    power = np.sum(abs(np.fft.rfft(series * np.hanning(steps), _PADDING * steps)) ** 2, axis=0)
    threshold = math.log(steps) + _SURPRISE
    # A random walk has most of its power at the low end, but the power of its steps is level.
    of_steps = power * np.arange(len(power)) ** 2
    is_high = (power > threshold * _level(power)) & (of_steps > threshold * _level(of_steps))
    is_high &= power > _ROUNDING * steps * np.vdot(targets, targets)
    peaks = 1 + np.flatnonzero(is_high[1:-1] & (power[1:-1] > np.maximum(power[:-2], power[2:])))
    peaks = peaks[peaks >= _FEWEST_CYCLES * _PADDING]
    if not len(peaks):
        return 0.0
    top = peaks[power[peaks].argmax()]
    peaks = peaks[power[peaks] > _SIDE_LOBES * power[top]]
    multiple = max(k for k in range(1, _HARMONICS + 1) if abs(peaks - top / k).min() <= 2)
    return float(multiple * span / (steps - 1) * _PADDING * steps / top)


def _level(power: Array) -> Array:
    """The mean power of noise about each frequency, from its median."""
    from scipy.ndimage import median_filter

    medians = median_filter(power[::_PADDING], _BACKGROUND, mode="mirror")
    return np.asarray(medians.repeat(_PADDING)[: len(power)] / math.log(2))
