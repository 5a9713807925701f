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
from invprob.imaging.noise_model import NoiseModel

_SAMPLE = 2**16
_FREQUENCIES = 2**14
_LAMS = 1e-8, 10.0
_CAP, _CAPPED_MEAN = 9.0, 0.995  # of a χ² with one degree of freedom
_DARKEST = 0.02  # the quantile of the smoothed frame that is its dark level
_HAZE = 4.0  # times what one more blur adds to the darkest places may be light from elsewhere
# A sky of more photons is counted as so many. Rings, which go by the ratio to the sky, then stay
# within a few times its noise, whatever pedestal it stands on.
_SKY_PHOTONS = 100.0
_FEWEST_PHOTONS = 0.2
_CORRELATED = 6.0  # times the variance of a pixel: grain beyond that is the scene's
_FLOOR = 0.5  # deviations under the dark level
_JUMP = 0.5  # a squared step in log x counts as no more, or a few stars would unsettle the sky
_SLIGHT = 0.2  # a weight this small does less for the sky than it does to turn spots into points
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

    def under(self, dark: float, own: "PhotonScale") -> "PhotonScale":
        """Lowered, if it comes from a part of the image that is brighter than this `dark` level."""
        if dark >= self.floor:
            return self
        return replace(self, zero=self.zero + own.floor - self.floor, floor=own.floor)


class Transfer:
    """|psf|²/|∇|² at a sample of a frame's cosine frequencies: the spectrum of a blurred scene
    whose gradient is white."""

    def __init__(self, psf: Array, shape: Shape) -> None:
        from scipy.signal import correlate

        power = cosine_symbol(correlate(psf, psf, method="fft"), np.subtract(psf.shape, 1), shape)
        count = math.prod(shape)
        chosen = np.arange(1, count, count // _FREQUENCIES | 1) if count > 1 else np.zeros(1, int)
        self.index = np.unravel_index(chosen, shape)
        sines = (np.sin(np.pi * k / (2 * n)) for k, n in zip(self.index, shape, strict=True))
        laplacian = sum(4 * sine**2 for sine in sines)
        self.spectrum = np.maximum(power[self.index], 0) / np.maximum(laplacian, 1e-12)

    def lam(self, frame: Array, variance: float) -> float:
        """The gradient penalty's λ by Whittle's likelihood, with no coefficient counted as more
        than a few times what is expected of it."""
        power = cosine(frame, frame.ndim)[self.index].astype(float) ** 2 / variance
        low, high = np.log(_LAMS)
        for _ in range(14):
            middle = (low + high) / 2
            signal = self.spectrum / math.exp(middle)
            excess = np.minimum(power / (1 + signal), _CAP) - _CAPPED_MEAN
            low, high = (low, middle) if excess @ (signal / (1 + signal)) > 0 else (middle, high)
        return math.exp(low)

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

        self._pedestal, self._range = float(np.median(_sample(frame))), float(np.ptp(frame))
        self._range = self._range or abs(self._pedestal) or 1.0
        self._is_positive = bool(frame.min() >= 0)
        self._frame = ((frame - self._pedestal) / self._range).astype(np.float32)
        self._smooth = uniform_filter(self._frame, 3)
        extended = to_device_of(Margin.of(blur).extended(self._smooth), like)
        smooth, blurred = _sample(self._smooth), _sample(to_host(blur.apply(extended)))
        darkest = blurred <= np.quantile(blurred, 5 * _DARKEST)
        self.dark = self._pedestal + self._range * float(np.quantile(blurred, _DARKEST))
        detail = smooth - _sample(uniform_filter(self._smooth, 3))
        self._grain = self._range * _white_deviation(detail[darkest], frame.shape)
        self._grain_level = self._pedestal + self._range * float(blurred[darkest].mean())
        self._haze = _HAZE * self._range * max(float(np.mean((blurred - smooth)[darkest])), 0)

    def start(self, scale: PhotonScale) -> Array:
        """The smoothed frame in photons, clear of 0, from which multiplying steps are slow."""
        counts = self._smooth * (self._range / scale.unit)
        counts += (self._pedestal - scale.zero) / scale.unit
        return as_array(np.maximum(counts, 0.05 * abs(_sample(counts).mean())))

    def scale(self, noise: NoiseModel, transfer: Transfer) -> PhotonScale:
        least = (_RESOLUTION * self._range) ** 2
        variance = max(float(noise.variance(self.dark)), least)
        # Resampling moves noise from single pixels to the few-pixel scales that are restored.
        white = float(noise.variance(self._grain_level + _FEWEST_PHOTONS * (noise.gain or 0)))
        excess = float(np.clip(self._grain**2 / (white + least), 1, _CORRELATED))
        variance, gain = excess * variance, excess * (noise.gain or 0.0)
        lowest, sigma = self.dark - self._haze, math.sqrt(variance)
        depth = self._haze + math.sqrt(_SKY_PHOTONS) * sigma
        if gain:
            depth = min(depth, max(variance / gain, _FEWEST_PHOTONS * gain))
        zero, floor = self.dark - depth, lowest - _FLOOR * sigma
        floor = max(floor, zero, min(self.dark, 0.0) if self._is_positive else -math.inf)
        mean = self._pedestal + self._range * float(_sample(self._smooth).mean())
        lam = transfer.lam(
            self._frame, excess * max(float(noise.variance(mean)), least) / self._range**2
        )
        return PhotonScale(zero, max(variance / depth, gain), floor, lam)


def evident_weight(x: Array, log: Array, expected: Array, transfer: Transfer) -> float:
    """The weight of ½‖∇ log x‖² by MacKay's rule: weight·‖∇ log x‖² = the degrees of freedom."""
    steps = (log.swapaxes(0, axis) for axis in range(log.ndim) if log.shape[axis] > 1)
    roughness = sum(float(np.mean(np.minimum((u[1:] - u[:-1]) ** 2, _JUMP))) for u in steps)
    precision, weight = _sample(to_host(x * x / expected))[::16], 1.0
    for _ in range(12):
        freedom = float(transfer.freedom(precision / weight).mean())
        weight = math.sqrt(weight * freedom / max(roughness, 1e-8))
    return weight**2 / (weight + _SLIGHT)


def _white_deviation(detail: Array, shape: Shape) -> float:
    """Of the white noise that has this much detail, as a box filter's less that of two."""
    ndim = sum(n > 1 for n in shape)
    passed = (1 / 3) ** ndim - 2 * (7 / 27) ** ndim + (19 / 81) ** ndim
    deviation = float(np.median(abs(detail - np.median(detail)))) / 0.6745
    return deviation / math.sqrt(passed) if ndim else 0.0


def _sample(x: Array) -> Array:
    return as_array(x.ravel()[:: x.size // _SAMPLE | 1])
