"""From a psf as its owner has it to the operator that blurs."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, Shape, finite_array
from invprob.compute.device import native, to_device_of, to_host
from invprob.compute.device_array import is_tensor
from invprob.compute.fft import fast_length
from invprob.compute.tracking import trainable
from invprob.core.operator import LinearOperator
from invprob.core.options import outside
from invprob.imaging.optics.shapes import binned
from invprob.operators.convolution import Convolution
from invprob.operators.pointwise import Selection

# Pixels that no datum sees, over which the detail of opposite edges dies out before they meet.
_SEAM = 8
_SLACK = 500  # more such pixels cost more steps, and digits, than their fast transform saves
_TAILS = 0.01  # of a psf's energy
_PEDESTAL = 0.1  # of a psf's sum


def blur(psf: Array, shape: Shape, boundary: str, center: Any) -> LinearOperator:
    """The blur that gives an image of this shape. Its domain has a margin if that is unknown."""
    if boundary != "unknown":
        return Convolution(psf, shape, boundary, center=center)
    needed = (n + _margin(psf, axis, n, center) for axis, n in enumerate(shape))
    grid = tuple(fast_length(n, _SLACK) for n in needed)
    periodic = Convolution(psf, grid, "periodic", center=center)
    # The pixels that no datum sees are shared evenly between the two ends of the grid.
    starts = (np.subtract(grid, shape) + psf.shape - 1) // 2 - periodic.center
    frame = tuple(slice(start, start + n) for start, n in zip(starts.tolist(), shape, strict=True))
    return Selection(grid, frame) @ periodic  # type: ignore[no-any-return]


def _margin(psf: Array, axis: int, n: int, center: Any) -> int:
    """Room for all that the frame sees beyond both of its ends.

    Where that would add more than half, the psf's faint tails share their pixels. The frame's
    own pixels never see each other round the back.
    """
    size: int = psf.shape[axis]
    whole, affordable = size - 1 + _SEAM, max(n // 2, size // 2, 4 * _SEAM)
    if whole <= affordable or center is not None:
        return whole
    return min(whole, max(affordable, 2 * reach(to_host(psf), axis) + _SEAM))


def reach(psf: Array, axis: int) -> int:
    """How far from its middle the psf has all of its energy but the faint tails."""
    size = psf.shape[axis]
    within = np.cumsum(np.bincount(abs(np.arange(size) - size // 2), _energy(psf, axis)))
    return int(np.searchsorted(within, (1 - _TAILS) * within[-1]))


def _energy(psf: Array, axis: int) -> Array:
    return np.asarray(np.einsum(psf, range(psf.ndim), psf, range(psf.ndim), [axis]))


def prepared(psf: ArrayLike, center: Any, oversampling: ArrayLike) -> tuple[Array, Any]:
    """The psf on the image's pixels with sum 1, and the index of its origin there."""
    psf = finite_array(psf, "psf") * np.float64(1)
    if psf.dtype.kind == "c":
        raise ValueError(
            "psf is complex, but a blur spreads real intensity. Pass abs(psf)**2 if it is an "
            "amplitude, or the real part of its inverse transform if it is a transfer function."
        )
    if not psf.ndim or not psf.size:
        raise ValueError(f"psf has shape {psf.shape}. Pass an array, such as psfs.gaussian(2.0).")
    if abs(psf.sum()) <= 1e-6 * abs(psf).sum():
        raise ValueError(
            "psf sums to zero, so it is no blur and cannot be normalised. If its background was "
            "subtracted, less must be; for a filter that removes the mean, use tikhonov."
        )
    psf /= psf.sum()
    if center is None and _is_about_the_corner(psf):
        raise ValueError(
            "psf has its origin in the corner, but it is taken at psf.shape // 2, which would "
            "shift the image. Centre the psf with numpy.fft.fftshift if it wraps around, or give "
            "its center if it is one-sided."
        )
    if share := _pedestal(psf):
        warnings.warn(
            f"psf seems to stand on a flat background, which holds {share:.0%} of its sum and "
            "will be undone as if it were blur. If it is the camera's offset, subtract it.",
            stacklevel=outside(),
        )
    if np.any(np.not_equal(oversampling, 1)):
        return binned(psf, oversampling, center), None
    return psf, center


def with_gradient(psf: Array, given: Any, oversampling: ArrayLike, image: Any) -> Any:
    """The `prepared` psf on the image's device, as a function of the given one if that is a tensor
    that requires a gradient."""
    if not (trainable(given) and is_tensor(like := native(image))):
        return to_device_of(psf, image)
    if np.any(np.not_equal(oversampling, 1)):
        from invprob.compute.autograd import refused

        message = "An oversampled psf has no gradient. Sum it into the image's pixels in PyTorch."
        return refused(native(to_device_of(psf, image)), [given], message)
    return (given := given.to(like.device).double()) / given.sum()


def _pedestal(psf: Array) -> float:
    """The share of the sum in a level that, unlike a blur's wings, is even round the rim."""
    if psf.ndim < 2 or min(psf.shape) < 7:
        return 0.0
    rim = np.concatenate([psf.take([0, -1], axis).ravel() for axis in range(psf.ndim)])
    corners = psf[np.ix_(*[[0, -1]] * psf.ndim)]
    level = float(np.median(rim))
    is_flat = abs(psf - level).max() > 10 * rim.std() and corners.mean() > 0.9 * level
    has_peak = abs(psf - level).max() > level / 2
    return level * psf.size if is_flat and has_peak and level * psf.size > _PEDESTAL else 0.0


def _is_about_the_corner(psf: Array) -> bool:
    """Whether the energy lies far nearer to the first index, round the ends, than to the middle."""
    to_corner = to_middle = 0.0
    for axis, n in enumerate(psf.shape):
        energy, index = _energy(psf, axis), np.arange(n)
        to_corner += energy @ np.minimum(index, n - index) ** 2
        to_middle += energy @ (index - n // 2) ** 2
    return max(psf.shape) > 3 and 4 * to_corner < to_middle
