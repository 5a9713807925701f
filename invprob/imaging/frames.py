"""An image with its colours, times and unobserved pixels, laid out as a series of frames."""

import copy
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, Shape, as_floating, finite_array, require_finite
from invprob.compute.device import as_array, contiguous, native, on_device, to_device_of, to_host
from invprob.compute.memory import require_memory
from invprob.compute.tracking import relative_change, trainable
from invprob.core import limits
from invprob.solvers.noise import precision_weights

Index: TypeAlias = tuple[int, ...]

MAX_COLOURS = limits.MAX_COLOURS
# More values than this are not solved for at once, which bounds the memory of a long series.
_BATCH_SIZE = 2**22
FEW_PIXELS = 5e-3  # a share of the data whose loss does not show in the result


class NothingObserved(ValueError):
    """Every pixel is to be ignored."""


class Batch(NamedTuple):
    """Frames that have the same weights, and so can be solved for together."""

    indices: list[Index]
    weights: Any
    """An array, or None if all are 1."""
    clipped: Any = None
    """True at pixels that are only lower bounds. A frame that has any is a batch of its own."""

    @property
    def unclipped_weights(self) -> Any:
        if self.clipped is None:
            return self.weights
        return ~self.clipped if self.weights is None else self.weights * ~self.clipped


class Frames:
    """`image` with the axes that a psf of this shape does not blur moved to the front."""

    def __init__(
        self,
        image: Any,
        psf_shape: Shape,
        channel_axis: int | tuple[int, ...] | None,
        mask: ArrayLike | None,
        weights: ArrayLike | None,
    ) -> None:
        values = _unmasked(image)
        self.dtype = as_floating(values[*[slice(1)] * values.ndim], "image").dtype
        if not values.size:
            raise ValueError(f"image has shape {values.shape}, with no pixel to restore.")
        require_memory(
            values.size * (self.dtype.itemsize + 2),
            f"The result for an image of shape {values.shape}",
            "Pass it in parts, with the lam of the first.",
        )
        self._image_shape = values.shape
        self.channel_axes = channel_axes(values.shape, psf_shape, channel_axis)
        self.shape: Shape = self.view(values).shape[-len(psf_shape) :]

        ignored = np.isnan(values)
        if np.ma.is_masked(image):
            ignored |= image.mask
        self._ignored = self.view(ignored)
        if mask is not None:
            mask = require_finite(to_device_of(mask, values), "mask")
            self._ignored |= self._spread(mask.astype(bool, copy=False), "mask")
        self._weights, self._has_trainable_weights, self._clipped = None, False, None
        if weights is not None:
            weights = require_finite(
                as_floating(to_device_of(weights, values), "weights"), "weights"
            )
            if weights.dtype.kind == "c" or weights.min(initial=0) < 0:
                raise ValueError("weights must be real and not negative: 1/variance is usual.")
            self._weights = self._spread(weights, "weights")
            self._ignored |= self._weights == 0
        if self._ignored.all():
            raise NothingObserved(
                "Every pixel of image is NaN, masked or of weight 0, so there is nothing to "
                "restore. mask is True where a pixel is to be ignored."
            )
        infinite = np.isinf(values)
        if infinite.any() and (infinite := infinite & ~ignored).any():
            raise ValueError(
                f"image is infinite at {np.count_nonzero(infinite)} pixels, first at index "
                f"{tuple(np.argwhere(infinite)[0].tolist())}. Pass mask=np.isinf(image)."
            )

    def weigh_by(self, noise: ArrayLike) -> None:
        """Divide the weights by the squares of a deviation for each pixel or each channel."""
        sigma = self._as_frames(to_host(as_floating(noise, "noise")))
        weights = ~self._ignored * (1.0 if self._weights is None else self._weights)
        weights = precision_weights(sigma, to_host(weights), self._ignored.shape)
        self._weights = to_device_of(weights, self._ignored)
        self._ignored |= self._weights == 0

    def _as_frames(self, sigma: Array) -> Array:
        if sigma.shape == self.series_shape != self.shape:
            return sigma.reshape(sigma.shape + (1,) * len(self.shape))
        return self.view(sigma) if sigma.ndim == len(self._image_shape) else sigma

    def follow(self, weights: Any, noise: Any) -> None:
        """Let autograd see how the weights depend on these arguments, if they are tensors."""
        if not on_device(self._weights):
            return
        if trainable(weights):
            change = relative_change(weights)
            change = change if weights.ndim else np.broadcast_to(change, self.shape)
            self._weights = self._weights * self._spread(change, "weights")
            self._has_trainable_weights = True
        if np.ndim(noise) and trainable(noise):
            self._weights = self._weights * self._as_frames(relative_change(noise)) ** -2
            self._has_trainable_weights = True

    def without(self, pixels: Array) -> Self:
        """These frames with more pixels ignored, which are given in the shape of `observed`."""
        other = copy.copy(self)
        other._ignored = self._ignored | pixels
        other._clipped = None if self._clipped is None else self._clipped & ~pixels
        return other

    def with_clipped(self, pixels: Array) -> Self:
        """These frames with some pixels clipped. A frame of nothing else is taken as it is."""
        other, axes = copy.copy(self), tuple(range(-len(self.shape), 0))
        has_others = np.any(self.observed & ~pixels, axis=axes, keepdims=True)
        pixels = pixels & self.observed & has_others
        other._clipped = pixels if pixels.any() else None
        return other

    def without_clipped(self) -> Self:
        if self._clipped is None:
            return self
        other = self.without(self._clipped)
        other._clipped = None
        return other

    def with_common_gaps(self) -> Self:
        """With a pixel that any frame lacks ignored in all, if that loses few. One solve then
        serves them all."""
        anywhere = as_array(self._ignored.reshape(-1, *self.shape).any(axis=0))
        lost = np.count_nonzero(anywhere & ~self._ignored)
        return self.without(anywhere) if lost < FEW_PIXELS * self._ignored.size else self

    def clipped_in(self, indices: list[Index]) -> Any:
        """A mask of these frames along a first axis, or None if they have no clipped pixel."""
        if self._clipped is None:
            return None
        clipped = np.stack([self._clipped[index] for index in indices])
        return clipped if clipped.any() else None

    @property
    def series_shape(self) -> Shape:
        """That of the axes of colours and times."""
        return self._ignored.shape[: len(self.channel_axes)]

    @property
    def is_weighted(self) -> bool:
        return self._weights is not None

    @property
    def observed(self) -> Array:
        """True where a pixel counts, with the axes of colours and times in front."""
        return ~self._ignored

    @property
    def has_clipped(self) -> bool:
        return self._clipped is not None

    @property
    def has_gaps(self) -> bool:
        return bool(self._ignored.any())

    def view(self, image: Array) -> Array:
        """An array of the image's shape as frames, without a copy."""
        return np.moveaxis(image, self.channel_axes, range(len(self.channel_axes)))

    def for_each(self, x: Any, name: str) -> Array:
        """A weight that is given for all frames or for each, in `series_shape` on the host."""
        x = finite_array(x, name)
        if x.shape not in ((), self.series_shape) or x.min() < 0:
            raise ValueError(
                f"{name} is {x}. Give one number that is not negative, or one for each channel in "
                f"shape {self.series_shape}."
            )
        return np.broadcast_to(x, self.series_shape).astype(float)

    def values(self, image: Any) -> Array:
        """The image as frames, in its own type, with no mask and no gradient."""
        return self.view(as_array(native(_unmasked(image))))

    def as_image(self, x: Any, name: str) -> Array:
        """A number, or one for each pixel of the image or of a frame, in the image's shape."""
        x = require_finite(as_floating(to_device_of(x, self._ignored), name), name)
        return np.moveaxis(self._spread(x, name), range(len(self.channel_axes)), self.channel_axes)

    def blank_image(self) -> Array:
        """Room for a result, with NaN in the frames that no batch fills."""
        image = np.empty(self._image_shape, self.dtype, like=self._ignored)
        for index in np.ndindex(self.series_shape):
            if self._ignored[index].all():
                self.view(image)[index] = np.nan
        return image

    def gather(self, image: Any, batch: Batch) -> Array:
        """The batch's frames of an array like the image, along a first axis if they are several."""
        if np.shape(image) != self._image_shape:
            raise ValueError(f"Got shape {np.shape(image)}, but the image has {self._image_shape}.")
        frames = self.view(_unmasked(image))
        if len(batch.indices) == 1:
            return contiguous(frames[batch.indices[0]].astype(self.dtype, copy=False))
        return np.stack([frames[index] for index in batch.indices], dtype=self.dtype)

    def scatter(self, values: Array, batch: Batch, image: Array) -> None:
        """The inverse of `gather`, into `image`."""
        for index, frame in zip(batch.indices, values.reshape(-1, *self.shape), strict=True):
            self.view(image)[index] = frame

    def batches(self, grid: Shape) -> Iterator[Batch]:
        """Every frame that has an observed pixel, once. Each is solved for on this grid."""
        # Weights that are equal now may still have their own gradients.
        room = 1 if self._has_trainable_weights else max(1, _BATCH_SIZE // math.prod(grid))
        batch = None
        for index in np.ndindex(self.series_shape):
            if self._ignored[index].all():
                continue
            given, clipped = self.weights_of(index), self.clipped_in([index])
            weights = None if self._weights is None and given.all() else given
            has_room = batch and len(batch.indices) < room and clipped is batch.clipped is None
            if batch and has_room and np.array_equal(weights, batch.weights):
                batch.indices.append(index)
                continue
            if batch:
                yield batch
            batch = Batch([index], weights, None if clipped is None else clipped[0])
        assert batch
        yield batch

    def usual_weight(self, indices: list[Index]) -> float:
        """The median over the observed pixels of these frames."""
        if self._weights is None:
            return 1.0
        weights = np.stack([self.weights_of(index) for index in indices])
        return float(np.median(weights[weights > 0]))

    def weights_of(self, index: Index) -> Array:
        """Boolean, unless weights were given."""
        observed: Array = ~self._ignored[index]
        return observed if self._weights is None else self._weights[index] * observed

    def _spread(self, x: Array, name: str) -> Array:
        """A value for each pixel of the image or of one frame, as frames."""
        if x.shape == self.shape or not x.ndim:
            return to_device_of(np.broadcast_to(x, self._ignored.shape), self._ignored)
        if x.ndim == len(self._image_shape) and all(
            n == full or (n == 1 and axis in self.channel_axes)
            for axis, (n, full) in enumerate(zip(x.shape, self._image_shape, strict=True))
        ):
            return self.view(np.broadcast_to(x, self._image_shape))
        shapes = " or ".join(map(str, dict.fromkeys([self._image_shape, self.shape])))
        raise ValueError(f"{name} has shape {x.shape}. Give one value a pixel, in shape {shapes}.")


def _unmasked(image: Any) -> Array:
    return as_floating(image, "image") if on_device(image) else np.asarray(np.ma.getdata(image))


def channel_axes(
    shape: Shape, psf_shape: Shape, given: int | tuple[int, ...] | None
) -> tuple[int, ...]:
    """Those given. Else a short last axis is colour, and a first that is the shortest is time."""
    ndim = len(psf_shape)
    axes: tuple[int, ...] = ()
    if given is not None:
        axes = normalize_axis_tuple(given, len(shape), "channel_axis")
    elif len(shape) == ndim + 1 and shape[-1] <= MAX_COLOURS:
        axes = (ndim,)
    elif len(shape) == ndim + 1 and shape[0] < min(shape[1:]):
        axes = (0,)
    elif len(shape) == ndim == 3 and 3 <= shape[2] == psf_shape[2] <= MAX_COLOURS < min(shape[:2]):
        raise ValueError(
            f"psf, of shape {psf_shape}, seems to be in colour like the image, and would blur the "
            "colours into each other. Pass channel_axis=-1 to give each colour its own psf, or "
            "psf[..., :3].mean(axis=-1). If the last axis is depth, pass channel_axis=()."
        )
    left = len(shape) - len(axes)
    if left != ndim:
        raise ValueError(
            f"psf has {ndim} axes but image, of shape {shape}, has {left} to deblur. Pass a "
            f"{left}-D psf, or set channel_axis to the axes that hold colours or frames."
        )
    return axes
