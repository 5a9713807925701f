"""Deblurring in one call."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array, Shape, as_floating, finite_array
from invprob.compute.fft import fast_length
from invprob.core.operator import LinearOperator
from invprob.core.options import require_option
from invprob.core.solution import Solution
from invprob.core.space import ShapeLike
from invprob.operators.convolution import Convolution
from invprob.operators.differences import Gradient, Laplacian
from invprob.operators.pointwise import Selection
from invprob.solvers.tikhonov import tikhonov

_PENALTIES: dict[str, Any] = {
    "gradient": Gradient,
    "laplacian": Laplacian,
    "identity": lambda *_: None,
}
# Pixels that no datum sees, over which the scene may pass from one edge's level to the other's.
_SEAM = 8
# The gap bounds the objective, whose change is the square of what an eye could see.
_TOL = 1e-4


def deblur(
    image: Any,
    psf: ArrayLike,
    lam: Any = "auto",
    *,
    penalty: str = "gradient",
    boundary: str = "unknown",
    mask: ArrayLike | None = None,
    noise: float | None = None,
    channel_axis: int | None = None,
    center: ShapeLike | None = None,
    tol: float = _TOL,
    **options: Any,
) -> Solution:
    """Minimise ½‖psf ∗ f − image‖² + (λ/2)‖∇f‖², with the psf normalised to sum 1.

    `sol.f` has the image's shape and units, and is not clipped.

    Args:
        image: An array with any number of axes. NaN pixels count as not observed.
        psf: The point spread function, with as many axes.
        lam: As in `tikhonov`.
        penalty: "gradient", "laplacian" or "identity".
        boundary: "unknown" lets the scene go on beyond the frame: it is solved for on a padded
            grid, to which `sol.objective` and `sol.gap` refer. "periodic", "reflect" and "zero"
            are those of `Convolution`.
        mask: True where a pixel is to be ignored. The mask of a masked array is used too.
        noise: The standard deviation of a pixel, if known.
        channel_axis: An axis of colours or frames, which are restored apart with one λ.
        center: The index of the psf's origin, by default psf.shape // 2.
        tol: As in `tikhonov`.
        options: `method`, `max_iter` and `callback` of `tikhonov`.

    >>> scene = np.add.outer(np.arange(32.0), np.arange(32.0))
    >>> deblur(scene, np.ones((3, 3)), lam=0.01).f.shape
    (32, 32)
    """
    require_option(penalty, _PENALTIES, "penalty")
    require_option(boundary, ("unknown", "periodic", "reflect", "zero"), "boundary")
    g = as_floating(np.ma.getdata(image), "image")
    ignored: Any = np.ma.getmaskarray(image) | np.isnan(g)
    if mask is not None:
        ignored |= np.asarray(mask, bool)
    if channel_axis is not None:
        g, ignored = np.moveaxis(g, channel_axis, 0), np.moveaxis(ignored, channel_axis, 0).any(0)
    shape = ignored.shape
    A = _blur(_normalised(psf, len(shape), center), shape, boundary, center)
    L = _PENALTIES[penalty](
        A.domain.shape, "periodic" if boundary in ("unknown", "periodic") else "reflect"
    )
    weights = ~ignored if ignored.any() else None
    solution = tikhonov(A, g, lam, L=L, weights=weights, noise=noise, tol=tol, **options)
    f = solution.f[..., *map(slice, shape)]
    return replace(
        solution,
        f=np.ascontiguousarray(f if channel_axis is None else np.moveaxis(f, 0, channel_axis)),
    )


def _blur(psf: Array, shape: Shape, boundary: str, center: ShapeLike | None) -> LinearOperator:
    if boundary != "unknown":
        return Convolution(psf, shape, boundary, center=center)
    grid = tuple(
        fast_length(n + size - 1 + _SEAM) for n, size in zip(shape, psf.shape, strict=True)
    )
    frame = Selection(grid, tuple(map(slice, shape)))
    return frame @ Convolution(psf, grid, "periodic", center=center)  # type: ignore[no-any-return]


def _normalised(psf: ArrayLike, ndim: int, center: ShapeLike | None) -> Array:
    psf = finite_array(psf, "psf") * np.float64(1)
    if psf.ndim != ndim:
        raise ValueError(
            f"psf has {psf.ndim} axes but the image has {ndim} to deblur. Pass a {ndim}-D psf, or "
            "set channel_axis if the image is in colour."
        )
    if abs(psf.sum()) <= 1e-6 * abs(psf).sum():
        raise ValueError(
            "psf sums to zero, so it is no blur. Use Convolution with tikhonov for it."
        )
    corner, middle = psf.flat[0], psf[tuple(n // 2 for n in psf.shape)]
    if center is None and max(psf.shape) > 3 and abs(corner) == abs(psf).max() > 10 * abs(middle):
        raise ValueError(
            "psf peaks in its first corner, but its origin is taken at psf.shape // 2. Centre it "
            "with numpy.fft.fftshift if it wraps around, or pass center if it is one-sided."
        )
    return np.asarray(psf / psf.sum())
