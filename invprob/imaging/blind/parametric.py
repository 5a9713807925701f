"""The disc, Gaussian or streak that best explains a spectrum."""

import math
from collections.abc import Callable

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array
from invprob.imaging.blind.evidence import Spectrum
from invprob.imaging.optics.shapes import disc, gaussian, motion

# The ratios of the widths tried. A disc's zeros make its score's peak narrow.
_DISC_STEP, _GAUSSIAN_STEP = 1.06, 1.35
_STREAK_STARTS, _SHORTEST_STREAK = 4, 2.5


def fit_disc(spectrum: Spectrum, size: int) -> Array:
    return fit_width(spectrum, disc, 1.0, size / 2, _DISC_STEP)


def fit_gaussian(spectrum: Spectrum, size: int) -> Array:
    return fit_width(spectrum, gaussian, 0.4, size / 6, _GAUSSIAN_STEP)


def fit_width(
    spectrum: Spectrum, build: Callable[[float], Array], least: float, most: float, step: float
) -> Array:
    """The best `build(width)`: found on a geometric grid, and then between its neighbours."""
    from scipy.optimize import minimize_scalar

    def cost(width: float) -> float:
        return -spectrum.score(build(width))

    widths = np.geomspace(least, most, 2 + int(math.log(most / least, step)))
    best = int(np.argmin(list(map(cost, widths))))
    bounds = widths[max(best - 1, 0)], widths[min(best + 1, len(widths) - 1)]
    return build(minimize_scalar(cost, bounds=bounds, options={"xatol": 0.003 * widths[best]}).x)


def fit_streak(spectrum: Spectrum, size: int) -> Array:
    """A streak's zeros make a dip in the cepstrum at the lag from one of its ends to the other."""
    from scipy.optimize import minimize

    def build(lag: Array) -> Array:
        return motion(
            float(np.clip(np.hypot(*lag), 1, size)), math.degrees(math.atan2(-lag[0], lag[1]))
        )

    def cost(lag: Array) -> float:
        return -spectrum.score(build(lag))

    cepstrum = fft.inverse_fourier(np.log(spectrum.power).astype(np.complex64), spectrum.grid, True)
    lags = np.mgrid[-size : size + 1, : size + 1].reshape(2, -1).T
    lags = lags[(np.hypot(*lags.T) >= _SHORTEST_STREAK) & (np.hypot(*lags.T) <= size)]
    start = min(lags[np.argsort(cepstrum[*lags.T])[:_STREAK_STARTS]], key=cost)
    options = {
        "initial_simplex": start + 0.7 * np.eye(3, 2),
        "xatol": 0.1,
        "fatol": 1,
        "maxfev": 40,
    }
    return build(minimize(cost, start, method="Nelder-Mead", options=options).x)
