"""The prior that a picture is made of patches that recur."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from invprob.compute.arrays import Array, Shape
from invprob.compute.patches import filter_patches, match_patches
from invprob.compute.sliding_dct import filter_windows
from invprob.core.limits import MAX_COLOURS
from invprob.functions.loss import Numbers
from invprob.functions.penalty import Penalty

_WIENER_SIGMA = 0.8  # times the noise, since the pilot is smoother than the truth


@dataclass(frozen=True, eq=False, kw_only=True)
class Patches(Penalty):
    """A prior for pictures: similar 8 × 8 patches are grouped and filtered together.

    It keeps edges and textures, needs no training, and is used as a `Denoiser` is: λ is about the
    variance of the noise, and there is no gap. The last two axes of f are rows and columns. Others
    count as slices, and patches are also sought in the slices on either side. A 1-D signal is
    filtered in sliding windows.

    >>> from invprob import Mask, minimize
    >>> stripes = np.sin(np.add.outer(np.arange(48), np.arange(48) / 2))
    >>> A = Mask(np.random.default_rng(0).random(stripes.shape) < 0.4)
    >>> filled = minimize(A, A @ stripes, penalty=Patches(), noise=0.01).f
    >>> bool(np.std(filled - stripes) < 0.05)
    True
    """

    channel_axis: int | None = None
    """The axis of colours, which share their groups. By default a last axis of at most four."""
    trusted = denoises = True

    def value(self, v: Array) -> float:
        raise TypeError("Patches has only a prox, so it cannot be evaluated or checked.")

    def prox(self, v: Array, step: Numbers) -> Array:
        axis = colour_axis(v.shape, self.channel_axis)
        channels = v[None] if axis is None else np.moveaxis(v, axis, 0)
        if np.iscomplexobj(v):
            parts = _denoised(
                np.concatenate([channels.real, channels.imag]), (float(step) / 2) ** 0.5
            )
            clean = parts[: len(channels)] + 1j * parts[len(channels) :]
        else:
            clean = _denoised(channels, float(step) ** 0.5)
        return clean[0] if axis is None else np.moveaxis(clean, 0, axis)

    def spatial_axes(self, shape: Shape) -> tuple[int, ...]:
        return tuple(k for k in range(len(shape)) if k != colour_axis(shape, self.channel_axis))


def colour_axis(shape: Shape, given: int | None) -> int | None:
    """The one given, or else a short last axis that follows rows and columns."""
    if given is not None:
        return normalize_axis_index(given, len(shape), "channel_axis")
    return len(shape) - 1 if len(shape) > 2 and shape[-1] <= MAX_COLOURS else None


def as_frames(channels: Array) -> Array:
    """With the axes (colours, slices, rows, columns). Spatial axes of length 1 do not count."""
    sides = [1, 1, *(n for n in channels.shape[1:] if n > 1)]
    return channels.reshape(len(channels), -1, *sides[-2:])


def _denoised(channels: Array, sigma: float) -> Array:
    frames = as_frames(channels)
    if frames.shape[2] == 1:
        return filter_windows(frames, sigma).reshape(channels.shape)
    matches = match_patches(frames)
    pilot = filter_patches(frames, sigma, matches, basis="haar")
    clean = filter_patches(frames, _WIENER_SIGMA * sigma, matches, pilot, regression=1.0)
    return clean.reshape(channels.shape)
