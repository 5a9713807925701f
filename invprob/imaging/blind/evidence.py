"""How well a psf explains a picture's power spectrum: one score for psfs of every kind.

The expected power is |K(ω)|²·scene(ω) + noise(ω). The scene is a power law that may depend on
direction, the noise is smooth along |ω|, and both are fitted for each psf. The score is Whittle's
log-likelihood, with heavy tails because a picture's lines and patterns make peaks in its spectrum.

`choosing.parameters` has the evidence for any operator. It averages the spectrum over cells that
hide the close zeros by which a wide disc or a shake is known, and so does not serve here.
"""

from typing import NamedTuple

import numpy as np

from invprob.choosing.power_spectra import ramps
from invprob.compute import fft
from invprob.compute.arrays import Array, Shape, squared_modulus
from invprob.imaging.blind.pyramid import Regions

SOFTNESS = 0.4
"""Even a sharp photograph has a Gaussian blur of about this σ, which is no part of the psf."""

# The scene's power falls as ω to this power. It is less for stars, so the prior has heavy tails.
_SLOPE, _SLOPE_SPREAD, _SLOPE_DEGREES = 2.4, 0.07, 60
# The prior deviations of the terms of ln(scene): by direction, of their slopes along ln ω, and of
# the squared softness. Stiffer ones let a wall of bricks pass for a blur.
_ANISOTROPY, _ANISOTROPY_SLOPE, _SOFTNESS_SPREAD = 0.5, 0.12, 0.012
# Those of the slopes of ln(noise) between these |ω|, and of an unknown ln(level).
_COLOUR, _UNKNOWN = 0.3, 10.0
_NOISE_KNOTS = np.array([0.7, 1.4, 2.2, 4.5])
# The power in one frequency follows a Lomax distribution of this shape.
_TAIL = 5
_PEAK = 10  # times the expected power, which 0.1% of the frequencies reach by chance
# About so many frequencies are read, equally many at each |ω|, so scores suit any size of picture.
_FREQUENCIES = 4000
_FEWEST_PERIODS = 3
# No model is trusted below this share of the picture's variance.
_FLOOR = 4e-6
_MAX_STEPS, _TOLERANCE, _LONGEST_STEP = 20, 2.0, 2.0


class _Fit(NamedTuple):
    score: float
    noise: float
    ratio: Array
    """Of the power to the expected power, at the frequencies that are read."""


class Spectrum:
    """The periodogram of regions of a picture of variance 1."""

    def __init__(self, regions: Regions) -> None:
        self.side = min(regions.values.shape[1:])
        self.grid: Shape = tuple(map(fft.fast_length, regions.values.shape[1:]))
        self.power, self._lag_window = _periodogram(regions, self.grid)
        down, right = (w.ravel() for w in np.broadcast_arrays(*frequencies(self.grid)))
        radius, angle = np.hypot(down, right), np.arctan2(down, right)
        draws = np.random.default_rng(0).random(radius.size)
        self._used = np.flatnonzero(
            (radius > _FEWEST_PERIODS * 2 * np.pi / self.side)
            & (draws * radius < 1.3 * _FREQUENCIES / radius.size)
        )
        radius, angle = radius[self._used].astype(float), angle[self._used]
        self._power, self._is_coarse = (
            self.power.ravel()[self._used],
            radius <= np.quantile(radius, 0.1),
        )
        self._gradient_power = self._power * radius**2
        self._scene = radius**-_SLOPE * np.exp(-((SOFTNESS * radius) ** 2))
        self._scene_terms, self._noise_terms = _scene_terms(radius, angle), _noise_terms(radius)

    def score(self, psf: Array) -> float:
        """ln p(spectrum | psf), but for a constant."""
        return self._fit(psf).score

    def noise(self, psf: Array) -> float:
        """The noise's variance at middle frequencies, if this is the psf."""
        return self._fit(psf).noise

    def share_in_peaks(self, psf: Array) -> float:
        """How much of the gradient's power is in peaks that this psf and the model leave out."""
        return float(np.average(self._fit(psf).ratio > _PEAK, weights=self._gradient_power))

    def _gain(self, psf: Array) -> Array:
        """|K|², as the taper shows it."""
        gain = squared_modulus(transfer_function(psf, self.grid))
        lags = fft.inverse_fourier(gain.astype(np.complex64), self.grid, True) * self._lag_window
        return np.asarray(fft.fourier(lags, self.grid, True).real.ravel()[self._used].clip(1e-12))

    def _fit(self, psf: Array) -> _Fit:
        """By Fisher scoring in the standard normal coefficients z of the scene and the noise."""
        blurred, split = self._gain(psf) * self._scene, len(self._scene_terms)
        z = np.zeros(split + len(self._noise_terms))
        z[0] = np.mean(np.log(self._power / blurred)[self._is_coarse]) / _UNKNOWN
        z[split] = np.log(np.quantile(self._power, 0.2)) / _UNKNOWN
        precision, terms = np.ones(len(z)), np.vstack([self._scene_terms, self._noise_terms])
        for _ in range(_MAX_STEPS):
            signal = blurred * np.exp(z[:split] @ self._scene_terms)
            noise = np.exp(z[split:] @ self._noise_terms)
            expected = signal + noise
            ratio = self._power / expected
            precision[1] = 1 / (1 + z[1] ** 2 / _SLOPE_DEGREES)
            prior = z @ z - z[1] ** 2 + _SLOPE_DEGREES * np.log1p(z[1] ** 2 / _SLOPE_DEGREES)
            cost = np.sum(np.log(expected) + (_TAIL + 1) * np.log1p(ratio / _TAIL)) + prior / 2
            J = np.vstack(
                [self._scene_terms * (signal / expected), self._noise_terms * (noise / expected)]
            )
            slope = J @ ((_TAIL + 1) * ratio / (_TAIL + ratio) - 1) - precision * z
            step = np.linalg.solve(_TAIL / (_TAIL + 2) * J @ J.T + np.diag(precision), slope)
            if step @ slope < _TOLERANCE:
                cost -= step @ slope / 2
                break
            z += step / max(1, abs(step @ terms).max() / _LONGEST_STEP)
        return _Fit(-float(cost), float(np.exp(z[split] * _UNKNOWN)), ratio)


def _scene_terms(radius: Array, angle: Array) -> Array:
    """Rows that ln(scene) adds, each times a standard normal number. Level and slope lead."""
    harmonics = np.array([wave(n * angle) for n in (2, 4, 6, 8) for wave in (np.cos, np.sin)])
    # Upright and level lines put narrow ridges along the axes.
    ridges = np.array([np.cos(angle), np.sin(angle)]) ** 240
    log_radius = np.log(radius / 0.4)
    return np.vstack(
        [
            np.full(len(radius), _UNKNOWN),
            _SLOPE_SPREAD * log_radius,
            _SOFTNESS_SPREAD * radius**2,
            _ANISOTROPY * harmonics,
            _ANISOTROPY * ridges,
            _ANISOTROPY_SLOPE * harmonics[:4] * log_radius,
        ]
    )


def _noise_terms(radius: Array) -> Array:
    """Likewise for ln(noise). The level is that at the second knot."""
    slopes = ramps(radius, _NOISE_KNOTS) - ramps(_NOISE_KNOTS[1:2], _NOISE_KNOTS)
    return np.vstack([np.full(len(radius), _UNKNOWN), _COLOUR * slopes])


def frequencies(grid: Shape) -> tuple[Array, Array]:
    """An open grid of ω down and to the right, for the half that a real transform keeps."""
    down, right = np.fft.fftfreq(grid[0])[:, None], np.fft.rfftfreq(grid[1])
    return (2 * np.pi * down).astype(np.float32), (2 * np.pi * right).astype(np.float32)


def differences(frames: Array) -> tuple[Array, Array]:
    """∇, down and to the right on a periodic grid."""
    return np.roll(frames, -1, 1) - frames, np.roll(frames, -1, 2) - frames


def gradient_power(grid: Shape) -> Array:
    """The symbol of ∇*∇, with the mean counted as the longest wave."""
    down, right = frequencies(grid)
    symbol = 4 * (np.sin(down / 2) ** 2 + np.sin(right / 2) ** 2)
    symbol[0, 0] = symbol[0, 1]
    return np.asarray(symbol)


def transfer_function(psf: Array, grid: Shape) -> Array:
    centre = tuple(n // 2 for n in psf.shape)
    return fft.transfer_function(psf.astype(np.float32), centre, grid, True)


def _periodogram(regions: Regions, grid: Shape) -> tuple[Array, Array]:
    """The mean power under a taper that hides edges and gaps, and the taper's autocorrelation.

    The gradient is tapered, since its flatter spectrum leaks less than the picture's.
    """
    from scipy import ndimage

    values, observed = regions
    rows, columns = (
        np.sin(np.pi * np.minimum(2 * np.minimum(t, 1 - t), 0.5)) ** 2
        for t in ((np.arange(n) + 0.5) / n for n in values.shape[1:])
    )
    taper = ndimage.gaussian_filter(observed.astype(np.float32), 3, axes=(1, 2))
    taper = np.maximum(2 * taper - 1, 0) ** 2 * np.outer(rows, columns).astype(np.float32)
    gradient = np.stack(differences(values))
    power = squared_modulus(fft.fourier(gradient * taper, grid, True)).sum(axis=(0, 1))
    taper_power = squared_modulus(fft.fourier(taper, grid, True)).sum(axis=0)
    lags = fft.inverse_fourier(taper_power.astype(np.complex64), grid, True)
    energy = np.sum(taper**2) / np.prod(grid)
    return power / (energy * gradient_power(grid)) + _FLOOR, lags / lags[0, 0]
