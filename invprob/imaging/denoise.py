"""Denoising in one call."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, dot
from invprob.compute.boundary import without_gradient
from invprob.compute.device import as_array, native
from invprob.compute.patches import mix_channels
from invprob.core.algebra import Identity
from invprob.core.options import require_number
from invprob.core.solution import Solution, for_the_user
from invprob.functions.patches import Patches, as_frames, colour_axis
from invprob.imaging.denoising_stages import STAGES, filter_in_stages
from invprob.imaging.frames import Frames
from invprob.imaging.large import in_tiles_if_large
from invprob.imaging.noise.profile import NoiseProfile
from invprob.imaging.overlaps import Layout, for_denoising


def _layout(image: Any, arguments: dict[str, Any]) -> Layout:
    colours = _colour_axes(image, arguments.get("channel_axis"))
    return for_denoising(image.shape, [k for k in range(image.ndim) if k not in colours])


@in_tiles_if_large(_layout)
@without_gradient("For a denoiser with one, use tikhonov, or minimize with TotalVariation().")
def denoise(
    image: Any,
    noise: Any = None,
    *,
    strength: float = 1.0,
    mask: ArrayLike | None = None,
    channel_axis: int | tuple[int, ...] | None = None,
) -> Solution:
    """Remove the noise from a picture, a stack or a signal, by filtering similar patches together.

    The noise is read from the image: its level in each colour, how it grows with the light, where
    it is clipped, and how demosaicing or compression has correlated it. `sol.noise` is its
    deviation, and `sol.f` has the image's shape and units. No objective is minimised, so there is
    no gap.

    Args:
        image: Its last two axes, apart from colours, are rows and columns. Any others are slices
            or times, whose neighbours help each other. NaN pixels are filled in. A Dask array
            gives a lazy `sol.f`.
        noise: If known, the deviation of white noise or a `NoiseModel`, or one of these for each
            colour. Or `sol.settings["noise"]`, from a picture with the same noise.
        strength: What the noise's deviation is multiplied by. Under 1 keeps some grain.
        mask: True where a pixel is to be filled in, in the shape of the image or of one colour.
            The mask of a masked array is used too.
        channel_axis: The axis of colours or spectral bands, of any length. By default it is a last
            axis of at most four, after rows and columns. () stands for none.

    >>> scene = np.add.outer(np.arange(64) // 16, np.arange(64) // 16) % 2
    >>> sol = denoise(scene + np.random.default_rng(0).normal(0, 0.2, scene.shape))
    >>> round(sol.noise, 1), bool(np.std(sol.f - scene) < 0.04)
    (0.2, True)
    """
    strength = require_number(strength, "strength")
    image = image if np.ma.isMaskedArray(image) else as_array(image, "image")
    axes = _colour_axes(image, channel_axis)
    frames = Frames(image, (1,) * (image.ndim - len(axes)), axes, mask, None)
    first = tuple(range(len(axes)))
    pixels = np.moveaxis(np.ma.getdata(image) if np.ma.isMaskedArray(image) else image, axes, first)
    shape = math.prod(frames.series_shape), *frames.shape
    channels, observed = (as_frames(x.reshape(shape)) for x in (pixels, frames.observed))

    profile = NoiseProfile.of(noise, channels, observed)
    channels = np.where(observed, channels.astype(frames.dtype, copy=False), np.nan)
    stable = profile.stabilised(channels)
    spectra = strength * profile.spectra
    if frames.has_gaps:
        # The filled pixels have no noise, so patches have less of it.
        stable, spectra = _filled(stable, observed), spectra * math.sqrt(_density(observed))
    clean = filter_in_stages(mix_channels(profile.colours, stable), spectra)
    f = profile.restored(mix_channels(profile.colours.T, clean))
    f = np.where(observed.any(axis=(1, 2, 3), keepdims=True), f, np.nan)

    residual, sigma = np.where(observed, f - channels, 0), profile.deviations(channels)
    solution = Solution(
        f=np.moveaxis(f.reshape(pixels.shape), first, axes),
        bias=0.0,
        lam=strength**2 * float(np.mean(sigma**2)),
        objective=dot(residual, residual) / 2,
        gap=None,
        converged=True,
        iterations=STAGES,
        method="collaborative filtering",
        message="The filter has a fixed number of stages, and no certificate.",
        penalty="patches",
        noise=sigma.reshape(frames.series_shape) if axes else float(sigma[0]),
        settings={"noise": profile, "strength": strength, "channel_axis": axes},
    )
    return for_the_user(solution)


def _colour_axes(image: Array, given: int | tuple[int, ...] | None) -> tuple[int, ...]:
    if given is None:
        given = () if (axis := colour_axis(image.shape, None)) is None else axis
    axes = normalize_axis_tuple(given, image.ndim, "channel_axis")
    if len(axes) == image.ndim:
        raise ValueError(
            f"image, of shape {image.shape}, has no axis to denoise along. Pass an array of "
            "pixels (if it names a file, read that first), and name only colours in channel_axis."
        )
    if image.dtype.kind == "c":
        raise TypeError(
            "image is complex, but the noise is read from real pixels. Pass "
            "np.stack([image.real, image.imag], -1) with channel_axis=-1."
        )
    return axes


def _filled(stable: Array, observed: Array) -> Array:
    """The channels, whose noise is about 1, with their gaps inpainted."""
    from invprob.solvers.minimize import minimize

    g = np.where(observed, stable, 0)
    counts = np.maximum(observed.sum(axis=(1, 2, 3), keepdims=True), 1).astype(g.dtype)
    mean = g.sum(axis=(1, 2, 3), keepdims=True) / counts
    g, weights = native(np.where(observed, g - mean, 0)), native(observed.astype(g.dtype))
    fit = minimize(
        Identity(stable.shape), g, penalty=Patches(channel_axis=0), weights=weights, noise=1.0
    )
    return np.where(observed, stable, as_array(fit.f) + mean)


def _density(observed: Array) -> float:
    """The share of observed pixels beside an observed one, which a single hole hardly lowers."""
    count, pairs = (np.count_nonzero(x) for x in (observed, observed[..., 1:] & observed[..., :-1]))
    return float(max(pairs / count, count / observed.size))
