"""All that `denoise` knows of an image's noise, and the change of variable that evens it out."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from invprob.compute.arrays import Array
from invprob.compute.device import to_host
from invprob.compute.loop_limits import SIDE
from invprob.compute.patch_arrays import cosines
from invprob.compute.patches import mix_channels
from invprob.core.options import require_number
from invprob.imaging.noise.curve import sampled_patches
from invprob.imaging.noise.model import NoiseModel
from invprob.imaging.noise.spectrum import FREQUENCY, noise_spectrum

_LEAST_NOISE = 1e-6  # of a channel's range, so that one without noise can be whitened too
_SAMPLE = 2**12  # pixels, for that range
_LEAST_PATCHES = 100
_PILE = 2e-3  # this share of the pixels at the least value means that they were clipped there
_STEPS = 3  # of the quantiser fit into the deviation of clipped noise, unlike that of few photons
# The noise is read where at most this share of the pixels in a square of this side are clipped,
_CLIPPED, _NEARBY = 0.04, 15
_LEAST_RELIABLE = 0.4  # or else from this share of the image
# Noise clipped at 0 has the mean m, in deviations, at a level of m − exp(−2.31 m), to within 0.002.
_CLIPPING_DECAY = 2.31


@dataclass(frozen=True, eq=False)
class NoiseProfile:
    """The noise of one camera at one setting. Pass it as `noise` to treat other images alike."""

    models: tuple[NoiseModel, ...]
    """How each channel's noise grows with the light, and where it is clipped from above."""
    floors: tuple[float, ...]
    """Where each channel is clipped from below, or −∞."""
    colours: Array
    """An orthogonal matrix from stabilised channels to components. The first is like luminance."""
    spectra: Array
    """The deviation of each component's noise in each coefficient of an 8 × 8 DCT."""

    @classmethod
    def of(cls, noise: Any, channels: Array, observed: Array) -> "NoiseProfile":
        """For channels with the axes (colours, slices, rows, columns). A `noise` that is given is
        taken to be white, and independent between them."""
        if isinstance(noise, NoiseProfile):
            _require_count(len(noise.models), len(channels))
            return noise
        channels, observed = to_host(channels), to_host(observed)
        fits = map(_read, _models(noise, len(channels)), channels, observed)
        models, floors, reliable = zip(*fits, strict=True)
        stable = np.where(reliable, _each(_stabilised, channels, models), np.nan)
        spectra = _spectra_of_patches(stable)
        colours = _principal_colours(spectra)
        deviations = np.ones((len(models), SIDE, SIDE))
        if noise is None:
            for k, row in enumerate(colours):
                # Where whole patches are too few, the colours' noises count as independent.
                is_measurable = len(row) > 1 and spectra.shape[1] >= _LEAST_PATCHES
                white = _white_level(mix_channels(row[None], stable)) if is_measurable else 1.0
                deviations[k] = noise_spectrum(np.tensordot(row, spectra, 1) ** 2, white)
        return cls(models, floors, colours, deviations)

    def deviations(self, channels: Array) -> Array:
        """The root mean square of each channel's noise."""
        stable = np.sqrt((self.spectra**2).mean(axis=(1, 2)) @ self.colours**2)
        return stable * [m.deviation(x) for m, x in zip(self.models, channels, strict=True)]  # type: ignore[no-any-return]

    def stabilised(self, channels: Array) -> Array:
        """The channels on a scale on which their noise does not depend on the light."""
        return _each(_stabilised, channels, self.models)

    def restored(self, stable: Array) -> Array:
        """The light for which these are the means of `stabilised` pixels."""
        return _each(
            _unclipped, _each(_unstabilised, stable, self.models), self.models, self.floors
        )


def _each(function: Any, channels: Array, *arguments: Any) -> Array:
    return np.stack([function(*own) for own in zip(channels, *arguments, strict=True)])


def _models(noise: Any, count: int) -> list[NoiseModel]:
    noise = to_host(noise)
    each = list(noise) if np.ndim(noise) == 1 else [noise] * count
    if np.ndim(noise) > 1:
        raise ValueError(
            f"noise has shape {np.shape(noise)}. Give one deviation or NoiseModel, or one for each "
            "colour. For a deviation at each pixel, use minimize with penalties.Patches()."
        )
    _require_count(len(each), count)
    for one in each:
        if not isinstance(one, NoiseModel | None):
            require_number(one, "noise", allow_zero=True)
    return [NoiseModel.of(one) for one in each]


def _require_count(given: int, count: int) -> None:
    if given != count:
        raise ValueError(
            f"noise describes {given} channels, but image has {count}. Check channel_axis, or "
            "leave noise out to have it estimated."
        )


def _read(given: NoiseModel, channel: Array, observed: Array) -> tuple[NoiseModel, float, Array]:
    """A channel's model and floor, and the pixels whose noise clipping has not narrowed."""
    from scipy.ndimage import uniform_filter

    model = _fitted(given, channel, observed)
    floor = _floor(channel[observed], model)
    clipped = observed & ((channel >= _ceiling(model)) | (channel <= floor))
    if not clipped.any():
        return model, floor, observed
    share = uniform_filter(clipped.astype(np.float32), (1, _NEARBY, _NEARBY))
    reliable = observed & (share <= max(_CLIPPED, np.quantile(share[observed], _LEAST_RELIABLE)))
    # Leaving out the few clipped pixels that remain would leave out the noisiest patches.
    refitted = _fitted(replace(given, saturation=math.inf), channel, reliable)
    return replace(refitted, saturation=model.saturation), floor, reliable


def _fitted(model: NoiseModel, channel: Array, observed: Array) -> NoiseModel:
    model = model.fitted(channel, observed=observed, ndim=2)
    values = channel[observed] if observed.any() else np.zeros(1)
    # Quantiles, since one wild pixel must not set the scale.
    low, high = np.quantile(values[:: len(values) // _SAMPLE + 1].astype(float), (0.01, 0.99))
    least = _LEAST_NOISE * float(high - low or abs(high) or abs(values.astype(float)).max() or 1.0)
    return replace(model, read=max(model.read or 0.0, least))


def _floor(values: Array, model: NoiseModel) -> float:
    """The least value, if pixels pile up there and are not merely counts of 0."""
    lowest = float(values.min()) if values.size else -math.inf
    above = values[values > lowest]
    if not above.size or values.size - above.size <= _PILE * values.size + 1:
        return -math.inf
    step = float(above.min()) - lowest
    return lowest if _STEPS * step < math.sqrt(model.variance(lowest)) else -math.inf


def _white_level(component: Array) -> float:
    return NoiseModel(gain=0.0, saturation=math.inf).fitted(component, ndim=2).read or 0.0


def _spectra_of_patches(stable: Array) -> Array:
    """The DCT in each channel of patches that have no gap, and are not padding."""
    if min(stable.shape[2:]) < SIDE:
        return np.zeros((len(stable), 0, SIDE, SIDE))
    patches = np.stack([sampled_patches(x, (SIDE, SIDE)) for x in stable]).astype(float)
    extremes = (patches == patches.min(axis=2, keepdims=True)) | (
        patches == patches.max(axis=2, keepdims=True)
    )
    usable = np.isfinite(patches).all(axis=(0, 2)) & (extremes.mean(axis=2) < 0.5).any(axis=0)
    dct = cosines(SIDE)
    spectra: Array = patches[:, usable] @ np.kron(dct, dct).T
    return spectra.reshape(len(stable), -1, SIDE, SIDE)


def _principal_colours(spectra: Array) -> Array:
    """Those of the coarse detail, strongest first. Without any they are the opponent colours."""
    detail = spectra[:, :, (FREQUENCY > 0) & (FREQUENCY < 4)].reshape(len(spectra), -1)
    return np.linalg.eigh(detail @ detail.T)[1].T[::-1] if detail.any() else cosines(len(spectra))


def _stabilised(channel: Array, model: NoiseModel) -> Array:
    """The generalised Anscombe transform, continued as an odd function below its root."""
    read, gain, offset = _numbers(model)
    if not gain:
        return channel / read
    counts = (channel - offset) / gain + (3 / 8 + (read / gain) ** 2)
    return 2 * np.sign(counts) * np.sqrt(abs(counts))  # type: ignore[no-any-return]


def _unstabilised(stable: Array, model: NoiseModel) -> Array:
    """The unbiased inverse, in the closed form of Mäkitalo and Foi (2013)."""
    read, gain, offset = _numbers(model)
    if not gain:
        return stable * read
    dark = math.sqrt(3 / 2)  # the transform of a count of 0
    inverse = 1 / np.maximum(stable, dark)
    bias = inverse * (dark / 4 + inverse * (-11 / 8 + inverse * (5 / 8 * dark))) - 1 / 8
    return offset + gain * (stable * abs(stable) / 4 + bias - (read / gain) ** 2)  # type: ignore[no-any-return]


def _unclipped(mean: Array, model: NoiseModel, floor: float) -> Array:
    """The level whose noisy, clipped pixels have this mean. It stays within their limits."""
    for limit, inward in (floor, 1), (_ceiling(model), -1):
        if math.isfinite(limit):
            sigma = math.sqrt(model.variance(limit))
            distance = np.maximum(inward * (mean - limit) / sigma, 0)
            distance = np.maximum(distance - np.exp(-_CLIPPING_DECAY * distance), 0)
            mean = limit + inward * sigma * distance
    return mean


def _numbers(model: NoiseModel) -> tuple[float, float, float]:
    return float(model.read or 0), float(model.gain or 0), float(model.offset or 0)


def _ceiling(model: NoiseModel) -> float:
    return math.inf if model.saturation is None else model.saturation
