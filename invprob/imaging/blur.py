"""From a psf as its owner has it to the operator that blurs."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, Shape
from invprob.compute.device import native, to_device_of, to_host
from invprob.compute.device_array import is_tensor
from invprob.compute.fft import fast_length
from invprob.compute.tracking import trainable
from invprob.core.operator import LinearOperator
from invprob.imaging.optics.measured import calibrated, energy_along, normalised
from invprob.operators.convolution import Convolution
from invprob.operators.pointwise import Selection
from invprob.operators.varying import VaryingConvolution

# Pixels that no datum sees, over which the detail of opposite edges dies out before they meet.
_SEAM = 8
_SLACK = 500  # more such pixels cost more steps, and digits, than their fast transform saves
_TAILS = 0.01  # of a psf's energy


def blur(psf: Any, shape: Shape, boundary: str, center: Any, tight: bool = False) -> LinearOperator:
    """The blur that gives an image of this shape. Its domain has a margin if that is unknown.

    A `tight` margin is as narrow as it can be, for a prior that does not link opposite edges.
    """
    if isinstance(psf, VaryingConvolution):
        return _varying_blur(psf, shape, boundary)
    if boundary != "unknown":
        return Convolution(psf, shape, boundary, center=center)
    needed = (n + _margin(psf, axis, n, center, tight) for axis, n in enumerate(shape))
    grid = tuple(fast_length(n, _SLACK) for n in needed)
    periodic = Convolution(psf, grid, "periodic", center=center)
    # The pixels that no datum sees are shared evenly between the two ends of the grid.
    starts = (np.subtract(grid, shape) + psf.shape - 1) // 2 - periodic.center
    frame = tuple(slice(start, start + n) for start, n in zip(starts.tolist(), shape, strict=True))
    return Selection(grid, frame) @ periodic  # type: ignore[no-any-return]


def _varying_blur(varying: VaryingConvolution, shape: Shape, boundary: str) -> LinearOperator:
    if varying.domain.shape != shape:
        raise ValueError(
            f"psf is for frames of shape {varying.domain.shape}, but the image's have {shape}. For "
            "a crop image[window], pass psf.part(window)."
        )
    psfs, positions = _normalised_grid(varying), varying.positions
    if boundary != "unknown":
        return VaryingConvolution(psfs, shape, boundary, positions=positions)
    offer = blur(prepared(varying, None, 1)[0], shape, boundary, None).completion()
    assert offer is not None
    grid, frame = offer[0].domain.shape, cast(tuple[slice, ...], offer[1])
    positions = [along + part.start for along, part in zip(positions, frame, strict=True)]
    periodic = VaryingConvolution(psfs, grid, "periodic", positions=positions)
    return Selection(grid, frame) @ periodic  # type: ignore[no-any-return]


def _margin(psf: Array, axis: int, n: int, center: Any, tight: bool) -> int:
    """Room for all that the frame sees beyond both of its ends.

    Where that would add more than half, the psf's faint tails share their pixels. The frame's
    own pixels never see each other round the back.
    """
    size: int = psf.shape[axis]
    if tight and center is None:
        return max(size // 2, 2 * reach(to_host(psf), axis))
    whole, affordable = size - 1 + _SEAM, max(n // 2, size // 2, 4 * _SEAM)
    if whole <= affordable or center is not None:
        return whole
    return min(whole, max(affordable, 2 * reach(to_host(psf), axis) + _SEAM))


def reach(psf: Array, axis: int) -> int:
    """How far from its middle the psf has all of its energy but the faint tails."""
    size = psf.shape[axis]
    within = np.cumsum(np.bincount(abs(np.arange(size) - size // 2), energy_along(psf, axis)))
    return int(np.searchsorted(within, (1 - _TAILS) * within[-1]))


def prepared(psf: Any, center: Any, oversampling: ArrayLike) -> tuple[Array, Any]:
    """The psf on the image's pixels with sum 1, and the index of its origin there.

    For one that varies over the field it is the mean.
    """
    if isinstance(psf, VaryingConvolution):
        if center is not None or np.any(np.not_equal(oversampling, 1)):
            raise ValueError(
                "center and oversampling do not apply to a VaryingConvolution. Build it from psfs "
                "that are centred and on the image's pixels, as psfs.binned gives them."
            )
        return _normalised_grid(psf).mean(axis=tuple(range(psf.domain.ndim))), None
    if isinstance(psf, LinearOperator):
        raise ValueError(f"psf is {psf}. Pass its array, or solve with the operator by tikhonov.")
    # A psf that is being learned is the caller's own model, and must not jump.
    if trainable(psf) and np.all(np.equal(oversampling, 1)):
        return normalised(psf, center)[0], center
    return calibrated(psf, center, oversampling)[:2]


def _normalised_grid(varying: VaryingConvolution) -> Array:
    sums = varying.psfs.sum(axis=tuple(range(-varying.domain.ndim, 0)), keepdims=True)
    if sums.min() <= 0:
        raise ValueError("A psf of the grid has no positive sum, so it is no blur. Replace it.")
    return np.asarray(varying.psfs / sums)


def with_gradient(psf: Array, given: Any, oversampling: ArrayLike, image: Any) -> Any:
    """The `prepared` psf on the image's device, as a function of the given one if that is a tensor
    that requires a gradient. One that varies over the field stays as it was given."""
    if isinstance(given, VaryingConvolution):
        return given
    if not (trainable(given) and is_tensor(like := native(image))):
        return to_device_of(psf, image)
    if np.any(np.not_equal(oversampling, 1)):
        from invprob.compute.autograd import refused

        message = "An oversampled psf has no gradient. Sum it into the image's pixels in PyTorch."
        return refused(native(to_device_of(psf, image)), [given], message)
    return (given := given.to(like.device).double()) / given.sum()
