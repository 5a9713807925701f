"""How a frame's values become photon counts, and the weights that those counts ask for."""

import math
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, Shape
from invprob.compute.device import as_array, to_device_of, to_host
from invprob.compute.fft import cosine, cosine_symbol
from invprob.core.operator import LinearOperator
from invprob.imaging.margin import Margin
from invprob.imaging.noise.model import NoiseModel

_SAMPLE = 2**16
_FREQUENCIES = 2**14
_LAMS = 1e-8, 10.0
_CAP, _CAPPED_MEAN = 9.0, 0.995  # of a χ² with one degree of freedom
_DARK = 0.1  # of the smoothed frame, which shows the sky and its noise
_HAZE = 4.0  # times what one more blur adds to the darkest places may be light from elsewhere
# A sky of more photons is counted as so many. Rings, which go by the ratio to the sky, then stay
# within a few times its noise, whatever pedestal it stands on.
_SKY_PHOTONS = 100.0
_FEWEST_PHOTONS = 0.05
_CORRELATED = 6.0  # times the variance of a pixel: grain beyond that is the scene's
_JUMP = 0.5  # a squared step in log x counts as no more, or a few stars would unsettle the sky
_QUIET = 2.5  # times MacKay's weight, since the sky is smoother than the scene as a whole
_SLIGHT = 0.7  # a weight this small does less for the sky than it does to turn spots into points
_LEAST_PEAK = 1.2  # times a faint star's own, under either prior: they act together
_RESOLUTION = 1e-6  # of the frame's range: single precision resolves no smaller noise


@dataclass(frozen=True, eq=False)
class PhotonScale:
    """The model of `penalty="log"`. Each field is a number, or an array over the channels."""

    zero: Any
    unit: Any
    """A value v counts as (v − zero)/unit photons."""
    floor: Any
    """The least value of the scene."""
    lam: Any
    """The λ at which the priors have the weights that were chosen. They grow in proportion."""
    weight: Any = None
    """That of ½‖∇ log f‖²."""

    @classmethod
    def stacked(cls, scales: dict[Shape, "PhotonScale"], shape: Shape) -> "PhotonScale":
        """From those of the frames at these indices. The others get their median."""
        rows = np.array([astuple(scale) for scale in scales.values()])
        table = np.tile(np.median(rows, axis=0), (*shape, 1))
        for index, row in zip(scales, rows, strict=True):
            table[index] = row
        return cls(*np.moveaxis(table, -1, 0))

    def of_frame(self, index: Shape, shape: Shape) -> "PhotonScale":
        """For a series of this shape. Along an axis of another length, it is the median."""
        table = np.stack(astuple(self), axis=-1)
        if table.ndim != len(shape) + 1:
            table = table.reshape(-1, table.shape[-1])
            return PhotonScale(*np.median(table, axis=0).tolist())
        for k, n in zip(index, shape, strict=True):
            table = table[k] if len(table) == n else np.median(table, axis=0)
        return PhotonScale(*table.tolist())

    def under(self, darkest: float, own: "PhotonScale") -> "PhotonScale":
        """Lowered, if it comes from a part of the image that is nowhere as dark as this."""
        if darkest >= self.floor:
            return self
        return replace(self, zero=self.zero + own.floor - self.floor, floor=own.floor)


class Transfer:
    """|psf|²/|∇|² at a sample of a frame's cosine frequencies: the spectrum of a blurred scene
    whose gradient is white."""

    def __init__(self, psf: Array, shape: Shape) -> None:
        from scipy.signal import correlate

        centre = tuple(n - 1 for n in psf.shape)
        power = cosine_symbol(correlate(psf, psf, method="fft"), centre, shape)
        count = math.prod(shape)
        chosen = np.arange(1, count, count // _FREQUENCIES | 1) if count > 1 else np.zeros(1, int)
        self.index = np.unravel_index(chosen, shape)
        sines = (np.sin(np.pi * k / (2 * n)) for k, n in zip(self.index, shape, strict=True))
        laplacian = sum(4 * sine**2 for sine in sines)
        self.spectrum = np.maximum(power[self.index], 0) / np.maximum(laplacian, 1e-12)
        # The freedom is also the peak of a restored point, and that of a blurred one is the psf's.
        knots, gains = self._freedom
        self.greatest_lam = math.exp(-np.interp(_LEAST_PEAK * psf.max(), gains, knots))
        """Beyond it, a faint star would come out wider than it went in."""

    def lam(self, frame: Array, variance: float) -> float:
        """The gradient penalty's λ that predicts the frame's power where signal and noise meet, as
        only there does λ matter. No coefficient counts as more than a few times its expectation."""
        power = cosine(frame, frame.ndim)[self.index].astype(float) ** 2 / variance
        low, high = np.log(_LAMS)
        for _ in range(14):
            middle = (low + high) / 2
            signal = self.spectrum / math.exp(middle)
            excess = np.minimum(power / (1 + signal), _CAP) - _CAPPED_MEAN
            is_too_smooth = excess @ (signal / (1 + signal) ** 2) > 0
            low, high = (low, middle) if is_too_smooth else (middle, high)
        return min(math.exp(low), self.greatest_lam)

    def freedom(self, precision: Array) -> Array:
        """The degrees of freedom per pixel under a gradient penalty of weight 1/precision."""
        knots, gains = self._freedom
        return np.interp(np.log(precision), knots, gains)

    @cached_property
    def _freedom(self) -> tuple[Array, Array]:
        knots = np.linspace(-12, 20, 33)
        ratios = np.outer(np.exp(knots), self.spectrum[:: len(self.spectrum) // 2048 | 1])
        return knots, np.mean(ratios / (1 + ratios), axis=1)


class Survey:
    """The levels of a frame on the host, with no gaps. The blur is applied beside `like`."""

    def __init__(self, frame: Array, blur: LinearOperator, like: Array) -> None:
        from scipy.ndimage import uniform_filter

        self._median = float(np.median(_sample(frame)))
        self._range = float(np.ptp(frame)) or abs(self._median) or 1.0
        self._is_positive = bool(frame.min() >= 0)
        self._frame = ((frame - self._median) / self._range).astype(np.float32)
        self._smooth = uniform_filter(self._frame, 3)
        blurred = to_host(blur.apply(to_device_of(Margin.of(blur).extended(self._smooth), like)))
        self.darkest = self._value(blurred.min())

        smooth, blurred = _sample(self._smooth), _sample(blurred)
        is_dark = blurred <= np.quantile(blurred, _DARK)
        self._dark = self._value(blurred[is_dark].mean())
        haze = _HAZE * self._range * max(float(np.mean((blurred - smooth)[is_dark])), 0)
        self._lowest = self.darkest - haze - (self._dark - self.darkest) / 2
        detail = (smooth - _sample(uniform_filter(self._smooth, 3)))[is_dark]
        self._grain = self._range * _white_deviation(detail, frame.shape)

    def _value(self, normalised: Any) -> float:
        return self._median + self._range * float(normalised)

    def start(self, scale: PhotonScale) -> Array:
        """The smoothed frame in photons, clear of 0, from which multiplying steps are slow."""
        counts = self._smooth * (self._range / scale.unit)
        counts += (self._median - scale.zero) / scale.unit
        return as_array(np.maximum(counts, 0.05 * abs(_sample(counts).mean())))

    def scale(self, noise: NoiseModel, transfer: Transfer) -> PhotonScale:
        """Counts whose Poisson noise is the model's at the median, and no less above it."""
        gain = noise.gain or 0.0

        def variance(level: float) -> float:
            least = max((_RESOLUTION * self._range) ** 2, _FEWEST_PHOTONS * gain**2)
            return max(float(noise.variance(level)), least)

        # Resampling moves noise from single pixels to the scales of a few, which are restored.
        excess = float(np.clip(self._grain**2 / variance(self._dark), 1, _CORRELATED))
        zero = self._lowest - math.sqrt(_SKY_PHOTONS * excess * variance(self._dark))
        if gain:
            noiseless = self._dark - variance(self._dark) / gain
            zero = min(max(zero, noiseless), self.darkest - _FEWEST_PHOTONS * gain)
        floor = max(self._lowest, zero, min(self.darkest, 0.0) if self._is_positive else -math.inf)
        middle = max(self._median, self._dark)
        unit = excess * max(variance(middle) / (middle - zero), gain)
        mean_variance = excess * variance(self._value(_sample(self._smooth).mean()))
        return PhotonScale(
            zero, unit, floor, transfer.lam(self._frame, mean_variance / self._range**2)
        )


def sky_weight(x: Array, log: Array, expected: Array, transfer: Transfer) -> float:
    """The weight of ½‖∇ log x‖², from MacKay's rule: weight·‖∇ log x‖² = the degrees of freedom."""
    steps = (log.swapaxes(0, axis) for axis in range(log.ndim) if log.shape[axis] > 1)
    roughness = sum(float(np.mean(np.minimum((u[1:] - u[:-1]) ** 2, _JUMP))) for u in steps)
    precision, weight = _sample(to_host(x * x / expected))[::16], 1.0
    for _ in range(12):
        freedom = float(transfer.freedom(precision / weight).mean())
        weight = math.sqrt(weight * freedom / max(roughness, 1e-8))
    greatest = transfer.greatest_lam * float(precision.mean())
    return min(_QUIET * weight**2 / (weight + _SLIGHT), greatest)


def _white_deviation(detail: Array, shape: Shape) -> float:
    """Of the white noise that has this much detail, as a box filter's less that of two."""
    ndim = sum(n > 1 for n in shape)
    passed = (1 / 3) ** ndim - 2 * (7 / 27) ** ndim + (19 / 81) ** ndim
    deviation = float(np.median(abs(detail - np.median(detail)))) / 0.6745
    return deviation / math.sqrt(passed) if ndim else 0.0


def _sample(x: Array) -> Array:
    return as_array(x.ravel()[:: x.size // _SAMPLE | 1])
