"""A camera's noise, and what can be read of it from one image."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array
from invprob.compute.device import as_array, to_device_of, to_host
from invprob.imaging.noise.bad_pixels import bad_pixels
from invprob.imaging.noise.curve import noise_curve

_SAMPLE = 2**17  # pixels, which suffice for a mean or a histogram
_RESOLUTION = 1e-6  # of the range: what is smaller may be rounding
# Clipping leaves so many times as many pixels at one value as above it, and as is usual among so
# many values below it.
_PILE, _BELOW = 4, 15


@dataclass(frozen=True, kw_only=True)
class NoiseModel:
    """Independent noise of variance read² + gain·max(level − offset, 0), in the image's units.

    Pass one as `noise` with what you know of the camera. The rest is read from the image.

    >>> light = np.linspace(10, 400, 200) * np.ones((200, 1))
    >>> image = 100 + 2.0 * np.random.default_rng(0).poisson(light)
    >>> round(NoiseModel().fitted(image).gain, 1)
    2.0
    """

    read: float | None = None
    """The standard deviation of a pixel that gets no light."""
    gain: float | None = None
    """The units that one photon adds, or 0 for noise that does not grow with the light."""
    offset: float | None = None
    """The value of a pixel that gets no light. One image cannot tell it from `read`: if neither
    is given, it is 0 unless the noise vanishes at a higher level."""
    saturation: float | None = None
    """The value from which a pixel only says "at least this bright", or infinity."""
    outliers: bool = True
    """Whether to ignore pixels and rows that are too sharp to have come through the psf."""

    def __post_init__(self) -> None:
        for name, least in ("read", 0), ("gain", 0), ("offset", -math.inf):
            value = getattr(self, name)
            if value is not None and (np.ndim(value) or not least <= value < math.inf):
                kind = "number" if least else "number that is not negative"
                raise ValueError(
                    f"{name} is {value!r}. Give one finite {kind}, in the image's units, or leave "
                    "it out to have it estimated."
                )
        if self.saturation is not None and not self.saturation > -math.inf:
            raise ValueError(
                f"saturation is {self.saturation!r}. Give the value at which the camera clips, or "
                "infinity if it does not."
            )

    @classmethod
    def of(cls, noise: "NoiseModel | float | None") -> "NoiseModel":
        """A number is the standard deviation of every pixel, and None leaves all open."""
        if isinstance(noise, NoiseModel):
            return noise
        return cls() if noise is None else cls(read=float(noise), gain=0.0)

    def fitted(
        self,
        image: Any,
        psf: ArrayLike | None = None,
        observed: Any = None,
        ndim: int | None = None,
    ) -> "NoiseModel":
        """This model with what it leaves open estimated from the image.

        Args:
            image: Frames along its last `ndim` axes, which share the model. NaN is skipped.
            psf: The blur, if known. The noise is measured in the detail that it removes.
            observed: False where a pixel is to be skipped.
            ndim: By default that of the psf, or else of the image.
        """
        if None not in (self.read, self.gain, self.offset, self.saturation):
            return self
        image, observed = _on_host(image, observed)
        psf = None if psf is None else np.asarray(to_host(psf), float)
        values = _sample(image, observed)
        saturation = _ceiling(values, image) if self.saturation is None else self.saturation
        read, gain, offset = self.read, self.gain, self.offset
        if gain is None or read is None or (offset is None and gain):
            ndim = ndim or (image if psf is None else psf).ndim
            gain, intercept = noise_curve(image, observed, ndim, psf, saturation, gain)
            if offset is None:
                dark = max(intercept, 0.0) if read is None else read**2
                offset = (dark - intercept) / gain if gain else 0.0
            if read is None:
                read = math.sqrt(max(intercept + gain * offset, 0.0))
        return replace(self, read=read, gain=gain, offset=offset or 0.0, saturation=saturation)

    def variance(self, level: Any) -> Array:
        """Of pixels whose expected values are `level`."""
        if self.read is None or self.gain is None:
            raise ValueError("read and gain are not both known. Call fitted(image) first.")
        light = np.maximum(as_array(level) - float(self.offset or 0), 0)
        return as_array(self.read**2 + self.gain * light)

    def deviation(self, image: Any) -> float:
        """The root mean square of the noise over this image."""
        values = _sample(*_on_host(image, None))
        return math.sqrt(np.mean(self.variance(values if values.size else 0.0)))

    def outlying(self, frame: Any, psf: ArrayLike, observed: Any = None) -> Array:
        """True at hot and dead pixels and in bad rows: what stands out from its neighbours by
        more than noise and a point of light under this psf can."""
        values, observed = _on_host(frame, observed)
        if not self.outliers:
            return to_device_of(np.zeros(values.shape, bool), frame)
        if self.read is None or self.gain is None:
            return self.fitted(frame, psf, observed).outlying(frame, psf, observed)
        levels = np.unique(_sample(values, observed))
        unit = (float(np.ptp(levels)) if len(levels) else 0.0) or 1.0
        # A step or two of the quantiser is no outlier, however quiet the pixels about it are.
        step = max(float(np.diff(levels).min()) / unit if len(levels) > 2 else 0.0, _RESOLUTION)
        # In units of the range, a variance neither overflows nor vanishes in single precision.
        read, gain, offset = (float(x or 0) / unit for x in (self.read, self.gain, self.offset))
        scaled = NoiseModel(read=math.hypot(read, step / 2), gain=gain, offset=offset)
        values = np.divide(values, unit, dtype=np.result_type(values, np.float32))
        if observed is not None:
            values[~observed] = np.nan
        found = bad_pixels(values, np.asarray(to_host(psf), float), scaled.variance)
        return to_device_of(found, frame)


def _on_host(image: Any, observed: Any) -> tuple[Array, Array | None]:
    """The real values, and where they were observed in their shape, or None if everywhere."""
    observed = None if observed is None else np.asarray(to_host(observed)) > 0
    if np.ma.is_masked(image):
        observed = ~image.mask if observed is None else observed & ~image.mask
    values = np.asarray(np.ma.getdata(to_host(image))).real
    return values, None if observed is None else np.broadcast_to(observed, values.shape)


def _sample(image: Array, observed: Array | None) -> Array:
    """Finite pixels from all over the image."""
    where: Any = slice(None)
    if image.size > _SAMPLE:
        where = (np.arange(_SAMPLE) * (image.size / _SAMPLE)).astype(int)
    values = image.flat[where].astype(float)
    return as_array(values[np.isfinite(values) & (observed is None or observed.flat[where])])


def _ceiling(values: Array, image: Array) -> float:
    """The value from which pixels pile up at the top, or else the largest of an integer type."""
    levels, counts = np.unique(values, return_counts=True)
    above = np.cumsum(counts[::-1])[::-1] - counts
    tops = np.flatnonzero((counts >= _PILE * above) & (above <= 1e-3 * len(values)))
    # Two levels are a drawing, whose brighter one is no more clipped than the darker.
    for top in tops[tops > 0][::-1] if len(levels) > 2 else ():
        is_piled = counts >= _PILE * np.median(counts[max(top - _BELOW, 0) : top])
        if is_piled[top]:
            # Compression and resampling spread the pile over a few values.
            return float(levels[np.flatnonzero(~is_piled[:top])[-1] + 1])
    if image.dtype.kind in "iu" and image.size and image.max() == np.iinfo(image.dtype).max:
        return float(np.iinfo(image.dtype).max)
    return math.inf
