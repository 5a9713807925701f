"""Check the arguments of `reconstruct`, and choose from a sample all that they leave open."""

import math
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.choosing.auto import Auto
from invprob.choosing.rule import Rule
from invprob.compute.arrays import Array
from invprob.compute.device import to_host
from invprob.compute.memory import fits_in_memory
from invprob.core.options import require_count, require_number, require_option
from invprob.core.space import ArraySpace, ShapeLike
from invprob.functions.bounds import as_bounds
from invprob.functions.regression import Square
from invprob.imaging.scans.choice import choose, spacing_of_slices
from invprob.imaging.scans.model import PENALTIES, ScanModel
from invprob.imaging.scans.offsets import Slice
from invprob.imaging.scans.sample import Sample, roughly_cleaned
from invprob.imaging.scans.scanner import overhang, require_room, scan_geometry
from invprob.imaging.scans.sinograms import TAKE_THE_LOGARITHM, filled, require_line_integrals
from invprob.solvers.batches import checked_member_lams
from invprob.solvers.noise import Covariance

# Total variation's gap is a loose bound: at this one, f is typically within 1% of the minimiser.
_TV_TOL = 0.1


def choose_model(
    sample: Sample,
    angles_deg: ArrayLike,
    lam: Any,
    *,
    axis: Any,
    clean: bool,
    penalty: str,
    slice_spacing: float | str,
    bounds: Any,
    like: Any = None,
    shape: ShapeLike | None = None,
    margin: int | None = None,
    pixel_size: float | None = None,
    detector_size: float = 1,
    fan: tuple[float, float] | None = None,
    noise: Any = None,
    weights: Array | None = None,
    loss: Any = None,
    std: bool = False,
    tol: float | None = None,
) -> tuple[ScanModel, dict[int, Slice]]:
    """The model, and the slices that were prepared for it on the device of `like`."""
    require_option(penalty, PENALTIES, "penalty")
    scan, axis = scan_geometry(sample, angles_deg, axis, shape, pixel_size, detector_size, fan)
    limits = as_bounds(bounds, ArraySpace(scan.shape), sample.cleaned, False)
    if limits and np.all(limits.lowest >= 0):
        _require_attenuation(sample.cleaned)
    if margin is None:
        margin = overhang(sample.cleaned, scan)
    terms = {"bounds": limits and tuple(limits), "weights": weights, "noise": noise}
    terms["loss"] = loss or Square()
    terms["tol"] = _TV_TOL if tol is None and penalty == "tv" and np.any(lam != 0) else tol
    is_rule = isinstance(lam, str | Rule)
    if np.ndim(lam):
        lam = checked_member_lams(lam, sample.batch, ArraySpace(scan.shape))
    elif not is_rule:
        lam = require_number(lam, "lam", allow_zero=True)
    margin = require_count(margin, "margin", least=0)
    model = ScanModel(scan, axis, margin, clean, penalty, math.inf, lam, None, terms)
    require_room(like, sample.raw, model.grid, arrays=1, working=3)

    ready: dict[int, Slice] = {}
    is_automatic = isinstance(lam, Auto) or (isinstance(lam, str) and lam == "auto")
    is_automatic &= getattr(terms["loss"], "is_square", False) and not isinstance(noise, Covariance)
    if is_automatic:
        model, ready = _with_lam(model, sample, like)
    if not isinstance(slice_spacing, str):
        model = _with_spacing(model, sample, slice_spacing)
    elif require_option(slice_spacing, ["auto"], "slice_spacing, unless it is a number,"):
        # Elsewhere a volume would lose the quick method, or the error map would take too long.
        is_quick = penalty == "tv" and not std and not any(limit.ndim for limit in limits or ())
        if is_automatic and is_quick and sample.batch[-1:] > (1,):
            joint = _with_spacing(model, sample, _apparent_spacing(model, sample))
            size = math.prod(joint.grid) * sample.raw.itemsize
            if fits_in_memory(joint.working_arrays(sample.batch[-1]) * size):
                model = joint
    return model, ready


def _require_attenuation(g: Array) -> None:
    remedy = TAKE_THE_LOGARITHM.format("bounds=None")
    if g.sum() < -0.9 * abs(g).sum():
        raise ValueError(f"sinogram is negative, which no attenuation above 0 explains. {remedy}")
    require_line_integrals(g, remedy)


def _with_lam(model: ScanModel, sample: Sample, like: Any) -> tuple[ScanModel, dict[int, Slice]]:
    """The model with the automatic λ, and the slices that were prepared to choose it."""
    axes = np.broadcast_to(model.axis, sample.batch).ravel()[sample.places]
    scanners = map(lru_cache(1)(model.scanner), axes)
    prepared = partial(model.prepared, like=like)
    slices = list(map(prepared, filled(sample.raw), np.isnan(sample.raw), scanners))
    choice = choose(
        np.stack([part.data for part in slices]),
        slices[0].scanner.geometry,
        np.stack([to_host(part.start) for part in slices]),
        model.penalty,
        is_bounded=bool(model.terms["bounds"]),
        noise=model.terms["noise"],
        weights=model.terms["weights"],
    )
    ready = dict(zip(sample.places.tolist(), slices, strict=True))
    return replace(model, lam=choice.lam, choice=choice), ready


def _apparent_spacing(model: ScanModel, sample: Sample) -> float:
    neighbours = np.where(np.isnan(sample.neighbours), sample.cleaned, sample.neighbours)
    if model.clean:
        neighbours = roughly_cleaned(neighbours, model.scan.angles)
    return spacing_of_slices(sample.cleaned, neighbours, model.scan)


def _with_spacing(model: ScanModel, sample: Sample, spacing: float) -> ScanModel:
    if spacing == math.inf:
        return model
    if model.penalty != "tv" or not isinstance(model.lam, float):
        raise ValueError(
            f'slice_spacing is {spacing}, which needs penalty="tv", and a lam that is "auto" or '
            "one number. Leave it out to solve the slices apart."
        )
    spacing = require_number(spacing, "slice_spacing")
    return replace(model, slice_spacing=spacing) if sample.batch else model
