"""Filtered back-projection: the direct inverse of the Radon transform."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, in_precision
from invprob.compute.boundary import without_gradient
from invprob.compute.device import native, on_device, to_device_of, to_host
from invprob.compute.fft import fast_length, workers
from invprob.core.options import require_option
from invprob.core.space import ShapeLike
from invprob.imaging.scans.faults import find_faults
from invprob.imaging.scans.sample import sample_of
from invprob.imaging.scans.scanner import require_room, scan_geometry
from invprob.imaging.scans.sinograms import (
    TAKE_THE_LOGARITHM,
    as_sinogram,
    filled,
    require_line_integrals,
)
from invprob.operators.radon import back_project
from invprob.operators.radon_geometry import Geometry, as_radians, round_the_turn, shadow
from invprob.operators.radon_sweeps import plan_sweeps

# Of the frequency in cycles per detector.
_WINDOWS: dict[str, Any] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hann": lambda frequency: np.cos(np.pi * frequency) ** 2,
}
_SAME = 1e-6  # radians between two views of one angle
_FADE = np.pi / 6  # the angle over which a scan's first and last views gain their full say


@without_gradient("Use tikhonov with a Radon operator, or filter in PyTorch and apply its .H.")
def fbp(
    sinogram: Any,
    angles_deg: ArrayLike,
    *,
    axis: Any = "auto",
    clean: bool = True,
    filter: str = "ramp",
    shape: ShapeLike | None = None,
    pixel_size: float | None = None,
    detector_size: float = 1,
    fan: tuple[float, float] | None = None,
) -> Array:
    """The attenuation per unit length, by filtered back-projection.

    The angles may be uneven and span any range: each line counts once, however often it was
    measured. `filter` is "ramp", "shepp-logan", "cosine" or "hann", from sharpest to quietest.
    The other arguments are those of `reconstruct`. Stripes are estimated from the sinogram alone,
    and zingers, erratic detectors and NaN data are interpolated.

    >>> from invprob import Radon
    >>> disc = np.hypot(*np.ogrid[-16:17, -16:17]) < 10
    >>> angles = np.arange(0, 180, 3)
    >>> image = fbp(Radon(disc.shape, angles, detectors=33) @ disc, angles)
    >>> float(image[14:19, 14:19].mean().round(2))
    1.0
    """
    require_option(filter, _WINDOWS, "filter")
    g = filled(as_sinogram(sinogram, angles_deg))
    sample = sample_of(g, as_radians(angles_deg), clean and isinstance(axis, str))
    if clean:
        require_line_integrals(sample.cleaned, TAKE_THE_LOGARITHM.format("clean=False"))
    scan, axis = scan_geometry(sample, angles_deg, axis, shape, pixel_size, detector_size, fan)
    require_room(sinogram, g, scan.shape, arrays=1, working=3)
    axes, data = np.broadcast_to(axis, sample.batch), g.copy() if clean else g
    for k in np.ndindex(sample.batch) if clean else ():
        data[k] = find_faults(g[k], scan.angles, replace(scan, axis=float(axes[k]))).removed_from(
            g[k]
        )
    data = to_device_of(data, sinogram)
    if not np.ndim(axis):
        return native(filter_and_back_project(data, scan, filter))  # type: ignore[no-any-return]
    f = np.empty(sample.batch + scan.shape, g.dtype, like=data)
    for k in np.ndindex(sample.batch):
        f[k] = filter_and_back_project(data[k], replace(scan, axis=float(axes[k])), filter)
    return native(f)  # type: ignore[no-any-return]


def filter_and_back_project(g: Array, scan: Geometry, window: str) -> Array:
    from scipy import fft

    weights = _ray_weights(scan) * scan.spacing / scan.pixel_size**2
    if scan.fan:
        weights *= scan.fan[0] / scan.pixel_size * np.cos(scan.tilts(np.arange(scan.detectors)))
    # The ramp's tails reach beyond the detector, and the image's corners need them.
    reach = shadow(scan.shape, scan.pixel_size, scan.fan) / scan.detector_size
    before = min(max(math.ceil(reach - scan.axis), 0), scan.detectors)
    after = min(max(math.ceil(reach + scan.axis + 1 - scan.detectors), 0), scan.detectors)
    wide = replace(scan, detectors=before + scan.detectors + after, axis=scan.axis + before)
    fade = scan.detectors // 4
    length = fast_length(2 * (scan.detectors + fade + max(before, after)))
    response = _ramp(length) * _WINDOWS[window](fft.rfftfreq(length)) / scan.spacing
    rising = np.arange(fade, dtype=g.dtype) / max(fade, 1)
    sweeps, options = plan_sweeps(wide, on_device(g)), {"power": 2} if scan.fan else {}
    f = np.empty(g.shape[:-2] + scan.shape, g.dtype, like=g)
    for member in np.ndindex(g.shape[:-2]):
        # An object wider than the detector is taken to fade out, not to end in a bright rim.
        views = to_host(g[member]) * in_precision(weights, g.dtype)
        views = np.hstack([views[:, :1] * rising, views, views[:, -1:] * rising[::-1]])
        spectra = fft.rfft(views, length, workers=workers(views.size))
        spectra *= in_precision(response, g.dtype)
        views = np.roll(fft.irfft(spectra, length, workers=workers(views.size)), before - fade, 1)
        f[member] = back_project(
            to_device_of(views[:, : wide.detectors], g), wide, sweeps, **options
        )
    return f


def _ramp(length: int) -> Array:
    """|frequency|, from its kernel in space: sampled directly, it would shift the mean."""
    from scipy import fft

    distance = np.minimum(np.arange(length), length - np.arange(length))
    kernel = -(distance % 2) / (np.pi * np.maximum(distance, 1)) ** 2
    kernel[0] = 1 / 4
    return np.asarray(fft.rfft(kernel).real)


def _ray_weights(scan: Geometry) -> Array:
    """The angle that each datum stands for, shared smoothly with the opposite ray if it exists."""
    turn, (order, gaps) = scan.angles, round_the_turn(scan.angles)
    holes = gaps > 0.9 * gaps.max()
    steps = gaps[~holes & (gaps > _SAME)]
    step = steps.mean() if steps.size else np.pi
    holes &= holes.sum() <= 2 and gaps.max() > 1.9 * step
    if _SAME < (seam := gaps.max() - np.pi) < 2 * steps.max(initial=0):
        # Half a turn closes on itself: its ends share the angle between them.
        step = seam
    middles, radii = (turn[order] + gaps / 2)[holes], (gaps[holes] - step) / 2
    gaps[holes] = step
    widths = np.empty_like(gaps)
    widths[order] = (gaps + np.roll(gaps, 1)) / 2

    def say(angles: Array, cells: Array) -> Array:
        inside = np.minimum(cells + 0.5, scan.detectors - 0.5 - cells) / (scan.detectors / 8)
        margins = abs((angles[..., None] - middles + np.pi) % (2 * np.pi) - np.pi) - radii
        return _smooth_step(inside) * _smooth_step(margins.min(axis=-1, initial=np.pi) / _FADE)

    cells = np.arange(scan.detectors)
    opposite = turn[:, None] + np.pi - 2 * (scan.tilts(cells) if scan.fan else 0)
    own, other = say(turn[:, None], cells), say(opposite, 2 * scan.axis - cells)
    return np.asarray(widths[:, None] * own / (own + other))


def _smooth_step(x: Array) -> Array:
    return np.asarray(np.sin(np.pi / 2 * np.clip(x, 0, 1)) ** 2)
