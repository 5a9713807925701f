"""Restoration under a fixed convex penalty, by `tikhonov` or `minimize`."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from invprob.choosing.choose import choose, warn_if_in_doubt
from invprob.choosing.rule import Rule
from invprob.compute.arrays import Array, Shape, trailing
from invprob.compute.device import (
    as_array,
    native,
    on_device,
    to_device_of,
    to_host,
)
from invprob.compute.memory import require_memory
from invprob.compute.tracking import attached, trainable
from invprob.convex.outliers import winsorised
from invprob.core.choice import Choice
from invprob.core.solution import Solution, for_the_user, joined
from invprob.functions.penalties import Quadratic, TotalVariation
from invprob.functions.regression import Poisson, Square
from invprob.imaging.clipping import one_sided
from invprob.imaging.default_rule import ImageRule, skewness
from invprob.imaging.frames import MAX_COLOURS, Batch, Frames
from invprob.imaging.margin import Edges, Margin
from invprob.imaging.observation import Observation, Request
from invprob.operators.differences import Gradient, Laplacian
from invprob.quadratic.problem import pose
from invprob.solvers.noise import whitened
from invprob.solvers.tikhonov import tikhonov

_DIFFERENCES = {"gradient": Gradient, "laplacian": Laplacian}
PENALTIES = (*_DIFFERENCES, "tv", "identity")
# The gap bounds the objective, whose change is the square of what an eye could see.
_TOL = 1e-3


def restore(
    observation: Observation,
    request: Request,
    keep: Callable[[Batch, Solution], None] | None = None,
) -> Solution:
    """Each batch of frames is one certified solve, which `keep` sees on the whole grid."""
    image, frames, noise = observation.image, observation.frames, observation.known_noise
    A, boundary, margin = observation.blur, observation.boundary, observation.margin
    penalty, lam, tol = request.penalty, request.lam, request.tol
    bounds, loss, grid = request.bounds, request.loss, margin.grid
    edges = "periodic" if boundary in ("unknown", "periodic") else "reflect"
    L = None if penalty in ("tv", "identity") else _DIFFERENCES[penalty](grid, edges)
    background = observation.background
    if background is not None and loss == Poisson():
        # Counts are levelled up to the brightest background, so that none turns negative.
        level = max(float(background.max()), 0.0)
        loss, background = Poisson(background=level), background - level
    is_quadratic = penalty != "tv" and bounds is None and loss is None
    if not on_device(image):
        _require_room(A, frames, boundary, is_quadratic)
    images, x0 = {"f": frames.blank_image()}, request.x0
    if is_quadratic:
        # At λ = 0 there is no gap, and so loose a limit on the residual would mean nothing.
        tol = _TOL if tol is None and np.any(to_host(lam) != 0) else tol
    else:
        from invprob.choosing.convex.choose import choose_lam
        from invprob.convex.problem import ConvexProblem
        from invprob.solvers.minimize import minimize

        bounds = _on_grid(bounds, frames.shape, margin)
        images["dual"] = frames.blank_image()
    if request.std:
        from invprob.inference.posterior import posterior_about

        images["std"] = frames.blank_image().real

    options = {"noise": noise, "method": request.method}
    options |= {"max_iter": request.max_iter, "callback": request.callback}

    def posed(batch: Batch) -> tuple[Array, dict[str, Any]]:
        """The batch's data, and the arguments that state its objective."""
        g, prior = frames.gather(image, batch), None
        if background is not None:
            g = g - frames.gather(background, batch)
        if boundary == "unknown" and penalty != "tv":
            outermost = Edges(margin, _without_outliers(g, batch) if loss else g, batch.weights)
            prior = outermost.continuation() if L is None else outermost.seam_jump()
        g, prior, weights = native(g), native(prior), native(batch.unclipped_weights)
        if is_quadratic:
            return g, {"weights": weights, "L": L, "prior": prior}
        term = TotalVariation(edges) if penalty == "tv" else Quadratic(L, prior)
        terms = {"loss": loss or Square(), "penalty": term, "bounds": bounds}
        return g, {"weights": weights, **terms}

    def solved(batch: Batch, lam: Any) -> Solution:
        start = None if x0 is None else margin.extended(frames.gather(x0, batch))
        g, terms = posed(batch)
        if is_quadratic and is_default:
            earlier = sorted({part.lam for part in parts if _is_decided(part.choice)})
            lam = ImageRule(skewness(as_array(g), batch.weights, len(grid)), earlier)
        solve: Callable[..., Solution] = tikhonov if is_quadratic else minimize
        part = solve(A, g, lam=lam, tol=tol, x0=start, **terms, **options)
        if batch.clipped is not None:

            def again(weights: Array, x0: Any) -> Solution:
                terms["weights"] = native(weights)
                return solve(A, g, lam=lam, tol=tol, x0=x0, **terms, **options)

            lam = part.lam if part.choice else lam
            part = one_sided(part, again, A, as_array(g), batch, tol or _TOL)
        if keep:
            keep(batch, part)
        if request.std:
            part = replace(part, std=posterior_about(part, A, g, noise=noise, **terms).std)
        for name, whole in images.items():
            x = as_array(attached(getattr(part, name)))
            frames.scatter(x[trailing(margin.frame)] if name != "dual" else x, batch, whole)
        return for_the_user(replace(part, bias=0.0, **images))  # type: ignore[arg-type]

    def vote(batch: Batch) -> Choice:
        g, terms = posed(batch)
        data = whitened(A, g, terms.pop("weights"), False, noise)
        if is_quadratic:
            return choose(pose(data.A, data.g, weights=data.weights, **terms), lam, data.noise)
        problem = ConvexProblem(data.A, data.g, weights=data.weights, **terms)
        return choose_lam(problem, lam, data.noise, method=request.method)

    batches, is_default = list(frames.batches(grid)), isinstance(lam, str) and lam == "auto"
    # A search by many solves is too costly to repeat along a series.
    is_cheap = is_default and (is_quadratic or len(batches) <= MAX_COLOURS)
    shared = None
    if isinstance(lam, str | Rule) and len(batches) > 1 and not is_cheap:
        from invprob.choosing.convex.trials import voters

        shared = _median([vote(batch) for batch in voters(batches)])
        warn_if_in_doubt(shared)
        lam, is_default = shared.lam, False
    parts: list[Solution] = []
    for batch in batches:
        parts.append(solved(batch, _lam_of(batch, lam, frames.series_shape)))
    whole = _whole(parts, batches, frames.series_shape, shared)
    return replace(whole, settings={"lam": whole.member_lams})


def _without_outliers(g: Array, batch: Batch) -> Array:
    """Hot pixels that a robust loss ignores must not reach f through the prior either."""
    weights = to_device_of(np.ones(()) if batch.weights is None else batch.weights, g)
    return g if g.dtype.kind == "c" else winsorised(g, weights, float(np.finfo(g.dtype).eps))


def _lam_of(batch: Batch, lam: Any, series_shape: Shape) -> Any:
    if not np.ndim(lam):
        return lam
    if np.shape(lam) != series_shape:
        raise ValueError(
            f"lam has shape {np.shape(lam)}. Give one number, or one for each channel in shape "
            f"{series_shape}."
        )
    if trainable(lam):
        lams = lam[tuple(map(list, zip(*batch.indices, strict=True)))]
        return lams if len(lams) > 1 else lams[0]
    lams = np.array([np.asarray(to_host(lam))[index] for index in batch.indices])
    return lams if np.ptp(lams) else lams[0]


def _whole(
    parts: list[Solution], batches: list[Batch], series_shape: Shape, choice: Choice | None
) -> Solution:
    """One solution from those of the batches, with the `lam` and `choice` of a median frame."""
    each = [part for part, batch in zip(parts, batches, strict=True) for _ in batch.indices]
    if choices := [part.choice for part in each if part.choice]:
        choice = _median(choices)
    lam = choice.lam if choice else sorted(part.lam for part in each)[len(each) // 2]
    lams = np.full(series_shape, lam)
    for part, batch in zip(parts, batches, strict=True):
        for index, own in zip(
            batch.indices, np.broadcast_to(part.member_lams, len(batch.indices)), strict=True
        ):
            lams[index] = own
    member_lams = lams if np.ptp(lams) else lam
    return joined(parts, lam=lam, choice=choice, member_lams=member_lams, member_objectives=None)


def _is_decided(choice: Choice | None) -> bool:
    """A blank frame has no noise, and any λ would do for it."""
    return bool(choice and choice.noise and not choice.doubt)


def _median(choices: list[Choice]) -> Choice:
    """The upper one, since too large a λ is the safer error, of those that the data decide."""
    decided = list(filter(_is_decided, choices)) or choices
    return sorted(decided, key=lambda choice: choice.lam)[len(decided) // 2]


def _require_room(A: Any, frames: Frames, boundary: str, is_quadratic: bool) -> None:
    """By about the fewest arrays that the solvers hold. Some are double whatever the image is."""
    if not is_quadratic:
        arrays = 20
    elif frames.is_weighted:
        arrays = 17
    elif boundary == "zero" or (boundary == "reflect" and not getattr(A, "is_symmetric", 0)):
        arrays = 12
    else:
        arrays = 10 if frames.has_gaps else 6 if boundary == "unknown" else 3
    grid = A.domain.shape
    require_memory(
        arrays * (frames.dtype.itemsize + 4 if is_quadratic else 12) * math.prod(grid),
        f"Deblurring a frame on a grid of {' × '.join(map(str, grid))} pixels",
        "Pass overlapping parts of the image with one lam, crop the psf, or use float32.",
    )


def _on_grid(bounds: Any, shape: Shape, margin: Margin) -> Any:
    """The bounds, with those given for each pixel continued beyond the frame."""
    if not isinstance(bounds, tuple | list):
        return bounds
    for x in bounds:
        if np.shape(x) not in ((), shape):
            raise ValueError(
                f"A bound has shape {np.shape(x)}. Give a number, or one for each pixel in shape "
                f"{shape}; channels share their bounds."
            )
    return [native(margin.extended(as_array(attached(x)))) if np.shape(x) else x for x in bounds]
