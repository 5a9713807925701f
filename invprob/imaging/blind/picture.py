"""From an image as its owner has it to the grey frames that the blur is read from."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array
from invprob.compute.device import to_host
from invprob.imaging.frames import MAX_COLOURS, Frames
from invprob.imaging.noise.model import NoiseModel
from invprob.imaging.optics.shapes import gaussian

# JPEG keeps this mixture of red, green and blue at full resolution.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MOST_FRAMES = 8
# Compression scatters clipped pixels over this share of the range below the ceiling.
_NEAR_CEILING = 0.03
# A light's trail is partly clipped, so a square about each clipped pixel is ignored: the widest of
# these that leaves enough of the picture. On a white page none does, and its edges are kept.
_GLARES, _MOST_GLARE = (15, 7), 0.4
_SHARPEST = 0.7  # σ, in pixels, of the narrowest spot that is not taken for a hot pixel


def grey_frames(
    image: Any,
    ndim: int,
    mask: ArrayLike | None,
    weights: ArrayLike | None,
    channel_axis: int | tuple[int, ...] | None,
) -> tuple[Array, Array]:
    """Float32 frames along a first axis, of variance 1 unless blank, and where they were observed.

    Clipped lights count as not observed, since they are no blur of any scene.
    """
    from scipy import ndimage

    image = image if np.ma.isMaskedArray(image) else np.asarray(to_host(image))
    frames = Frames(image, (1,) * ndim, channel_axis, to_host(mask), to_host(weights))
    if frames.dtype.kind == "c":
        raise ValueError("image is complex, but a psf is found from intensities. Pass abs(image).")
    axes = frames.channel_axes
    values, observed = np.moveaxis(np.ma.getdata(image), axes, range(len(axes))), frames.observed
    ceiling = NoiseModel(read=0, gain=0, offset=0).fitted(values, observed=observed).saturation
    is_colour = image.ndim - 1 in axes and len(_LUMA) <= image.shape[-1] <= MAX_COLOURS
    if is_colour:
        colours = axes.index(image.ndim - 1)
        values, observed = (np.moveaxis(x, colours, 0)[: len(_LUMA)] for x in (values, observed))
        values, observed = sum(map(np.multiply, _LUMA, values)), np.asarray(observed.all(axis=0))
    values, observed = (x.reshape(-1, *frames.shape) for x in (values, observed))
    kept = np.flatnonzero(observed.reshape(len(observed), -1).any(axis=1))
    kept = kept[:: len(kept) // _MOST_FRAMES + 1]
    values, observed = values[kept].astype(np.result_type(values, np.float32)), observed[kept]
    if not observed.all():
        nearest = ndimage.distance_transform_edt(~observed, None, False, True)
        values = values[*nearest]
    if not values.size or not np.ptp(values):
        return np.zeros((1, *frames.shape), np.float32), np.ones((1, *frames.shape), bool)
    if (clipped := values >= ceiling - _NEAR_CEILING * np.ptp(values)).any():
        glares = (ndimage.maximum_filter(clipped, n, axes=range(1, ndim + 1)) for n in _GLARES)
        observed &= next((~glare for glare in glares if glare.mean() < _MOST_GLARE), True)
    inside = _without_border(values)
    values = (values - values.min()) / np.ptp(values)
    values = ((values - values.mean()) / values.std()).astype(np.float32)[inside]
    return _without_spikes(values) if ndim == 2 else values, observed[inside]


def _without_spikes(frames: Array) -> Array:
    """Hot pixels did not come through the psf, and would pass for a sharp scene."""
    model = NoiseModel(gain=0, saturation=np.inf).fitted(frames, ndim=2)
    for frame in frames:
        rows, columns = np.nonzero(model.outlying(frame, gaussian(_SHARPEST))[1:-1, 1:-1])
        around = [frame[rows + i, columns + j] for i in range(3) for j in range(3)]
        frame[rows + 1, columns + 1] = np.median(around, axis=0)
    return frames


def _without_border(frames: Array) -> tuple[slice, ...]:
    """A frame of one colour was added after the blur, and its sharp edge would deny it."""
    window = [slice(None)]
    for axis in range(1, frames.ndim):
        others = tuple(k for k in range(frames.ndim) if k != axis)
        varied = np.flatnonzero(np.ptp(frames, others))
        is_border = 2 * len(varied) > frames.shape[axis]
        window.append(slice(varied[0], varied[-1] + 1) if is_border else slice(None))
    return tuple(window)
