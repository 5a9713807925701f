"""Deblurring in one call."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.core.gradient import Gradient
from invprob.core.options import require_option
from invprob.core.solution import Solution
from invprob.imaging.blur import blur, prepared
from invprob.imaging.frames import Batch, Frames
from invprob.operators.differences import Laplacian
from invprob.solvers.tikhonov import tikhonov

PENALTIES: dict[str, Any] = {
    "gradient": Gradient,
    "laplacian": Laplacian,
    "identity": lambda *_: None,
}
BOUNDARIES = ("unknown", "periodic", "reflect", "zero")
# The gap bounds the objective, whose change is the square of what an eye could see.
_TOL = 1e-4
_VOTERS = 3


def deblur(
    image: Any,
    psf: ArrayLike,
    lam: Any = "auto",
    *,
    penalty: str = "gradient",
    boundary: str = "unknown",
    mask: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    noise: float | None = None,
    channel_axis: int | tuple[int, ...] | None = None,
    center: ArrayLike | None = None,
    oversampling: ArrayLike = 1,
    tol: float = _TOL,
    **options: Any,
) -> Solution:
    """Minimise ½‖psf ∗ f − image‖² + (λ/2)‖∇f‖², with the psf normalised to sum 1.

    `sol.f` has the image's shape and units, and is not clipped. Pixels that were not observed
    are estimated from their neighbours; only a frame with no observed pixel stays NaN.

    Args:
        image: An array with any number of axes. NaN pixels count as not observed.
        psf: The point spread function, with one axis for each that is blurred.
        lam: As in `tikhonov`.
        penalty: "gradient", "laplacian" (second order) or "identity".
        boundary: "unknown" lets the scene go on beyond the frame: it is solved for on a padded
            grid, to which `sol.objective` and `sol.gap` refer. "periodic", "reflect" and "zero"
            are those of `Convolution`.
        mask: True where a pixel is to be ignored, in the shape of the image or of one channel.
            The mask of a masked array is used too.
        weights: What each squared residual is multiplied by, such as 1/variance; shaped as `mask`.
        noise: The standard deviation of a pixel, if known.
        channel_axis: The axis or axes of colours and frames, which are restored apart with one λ.
            If the image has one axis more than the psf, the default is a last axis of at most
            four colours, or else a first axis that is the shortest.
        center: The index of the psf's origin, by default psf.shape // 2.
        oversampling: How many of the psf's samples span one pixel. See `psfs.binned`.
        tol: As in `tikhonov`.
        options: `method`, `max_iter` and `callback` of `tikhonov`.

    >>> scene = np.add.outer(np.arange(32.0), np.arange(32.0))
    >>> deblur(scene, np.ones((3, 3)), lam=0.01).f.shape
    (32, 32)
    """
    require_option(penalty, PENALTIES, "penalty")
    require_option(boundary, BOUNDARIES, "boundary")
    psf, center = prepared(psf, center, oversampling)
    frames = Frames(image, psf.ndim, channel_axis, mask, weights)
    A = blur(psf, frames.shape, boundary, center)
    edges = "periodic" if boundary in ("unknown", "periodic") else "reflect"
    L = PENALTIES[penalty](A.domain.shape, edges)
    restored = frames.blank_image()

    def restore(batch: Batch, lam: Any) -> Solution:
        g = frames.data(batch)
        part = tikhonov(A, g, lam, L=L, weights=batch.weights, noise=noise, tol=tol, **options)
        for index, f in zip(batch.indices, part.f, strict=True):
            frames.view(restored)[index] = f[tuple(map(slice, frames.shape))]
        return replace(part, f=restored, bias=0.0)

    return _with_one_lam(restore, list(frames.batches()), lam)


def _with_one_lam(
    restore: Callable[[Batch, Any], Solution], batches: list[Batch], lam: Any
) -> Solution:
    """Restore every batch at the median of the λ that a few of them choose."""
    parts: dict[int, Solution] = {}
    choice = None
    if isinstance(lam, str):
        voters = np.unique(np.linspace(0, len(batches) - 1, _VOTERS).astype(int)).tolist()
        votes = sorted(((k, restore(batches[k], lam)) for k in voters), key=lambda v: v[1].lam)
        winner, part = votes[len(votes) // 2]
        parts[winner], lam, choice = part, part.lam, part.choice
    solutions = [parts.get(k) or restore(batch, lam) for k, batch in enumerate(batches)]
    gaps = [part.gap for part in solutions if part.gap is not None]
    return replace(
        max(solutions, key=lambda part: (not part.converged, part.iterations)),
        objective=sum(part.objective for part in solutions),
        gap=sum(gaps) if len(gaps) == len(solutions) else None,
        choice=choice,
    )
