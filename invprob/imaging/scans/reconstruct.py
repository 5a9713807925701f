"""Tomographic reconstruction in one call."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.boundary import without_gradient
from invprob.compute.device import to_host
from invprob.core.space import ShapeLike, as_weights
from invprob.imaging.scans.model import Reconstruction, ScanModel
from invprob.imaging.scans.sample import Sample, sample_by_reading, sample_of
from invprob.imaging.scans.setup import choose_model
from invprob.imaging.scans.sinograms import as_sinogram, require_layout
from invprob.imaging.tiles import Window, in_tiles, is_lazy
from invprob.operators.radon_geometry import as_radians
from invprob.solvers.noise import precision_weights


@without_gradient("Use tikhonov with a Radon operator.")
def reconstruct(
    sinogram: Any,
    angles_deg: ArrayLike,
    lam: Any = "auto",
    *,
    axis: Any = "auto",
    clean: bool = True,
    penalty: str = "tv",
    slice_spacing: float | str = "auto",
    bounds: Any = (0, None),
    shape: ShapeLike | None = None,
    margin: int | None = None,
    detectors: int | None = None,
    pixel_size: float | None = None,
    detector_size: float = 1,
    fan: tuple[float, float] | None = None,
    noise: Any = None,
    weights: ArrayLike | None = None,
    x0: Any = None,
    loss: Any = None,
    std: bool = False,
    tol: float | None = None,
    **options: Any,
) -> Reconstruction:
    """Minimise ½‖Radon f + offsets − sinogram‖² + λ·TV(f) over the attenuation f ≥ 0.

    Args:
        sinogram: Line integrals as [angle, detector], or [slice, angle, detector] for a stack,
            whose slices share λ. Data that are NaN or masked are ignored. A Dask array gives a
            lazy `sol.f`. See `sinogram_from_counts` for raw data.
        angles_deg: The angle of each view, in degrees.
        lam: A number, or a rule of `minimize`. "auto" is computed from the sinogram's noise and
            the object's contrast or spectrum, so it takes a single solve.
        axis: The detector index of the rotation axis, or one for each slice. "auto" calls
            `find_axis`, and None is the middle.
        clean: Fit each detector's offset, which would draw a ring, and ignore zingers and erratic
            detectors. `sol.offsets` and `sol.ignored` say what was found.
        penalty: "tv", or half the squared norm of f's "gradient" or of f itself ("identity").
        slice_spacing: The distance between slices, in pixels, for total variation across them.
            With `inf` they are solved apart. "auto" reads it from the data if `lam` is "auto" too.
        bounds: As in `minimize`. None allows negative values.
        shape: That of a slice: by default detectors × detectors, or wider for a full turn whose
            axis is near one end of the detector.
        margin: The pixels that are solved for on each side of `shape` and then dropped; by
            default as many as the object reaches beyond it.
        detectors: Their number, which the sinogram must have.
        pixel_size: By default the distance between neighbouring rays at the axis. f is per unit of
            this length.
        detector_size: As in `Radon`.
        fan: As in `Radon`.
        noise: The standard deviation of a datum of weight 1, or one for each datum of a slice.
        weights: As in `minimize`. A datum of weight 0 is ignored like one that is NaN.
        x0: An image or an earlier solution to start from, in place of filtered back-projection.
        loss: One of `losses` in place of the square.
        std: True for `sol.std`, each pixel's standard deviation under the `posterior`.
        tol: As in `minimize`. For "tv" the default is as loose as the eye allows.
        options: `method`, `max_iter` and `callback` of `minimize`.

    `reconstruct(other, **sol.settings)` applies the same model to other slices.

    >>> from invprob import Radon
    >>> disc, angles = np.hypot(*np.ogrid[-12:20, -16:16]) < 8, np.arange(0, 180, 15)
    >>> solution = reconstruct(Radon(disc.shape, angles, 32, axis=17) @ disc, angles)
    >>> round(solution.axis, 1), bool(np.all((solution.f > 0.5) == disc))
    (17.0, True)
    """
    if is_lazy(sinogram) and sinogram.ndim > 2:
        g = _checked_lazy(sinogram, angles_deg, x0)
    else:
        g = as_sinogram(sinogram, angles_deg)
    if detectors not in (None, g.shape[-1]):
        raise ValueError(f"detectors is {detectors}, but sinogram has {g.shape[-1]}. Leave it out.")
    if np.ndim(noise):
        weights, noise = precision_weights(noise, weights, g.shape[-2:]), 1.0
    if weights is not None:
        weights = to_host(as_weights(weights, g.shape[-2:]))
        g = np.where(weights > 0, g, np.nan)
    angles = as_radians(angles_deg)
    if is_lazy(g):
        sample = sample_by_reading(
            lambda rows: as_sinogram(g[rows].compute(), angles_deg), len(g), angles, clean
        )
    else:
        sample = sample_of(g, angles, clean)
    model, ready = choose_model(
        sample,
        angles_deg,
        lam,
        like=None if is_lazy(g) else sinogram,
        axis=axis,
        clean=clean,
        penalty=penalty,
        slice_spacing=slice_spacing,
        bounds=bounds,
        shape=shape,
        margin=margin,
        pixel_size=pixel_size,
        detector_size=detector_size,
        fan=fan,
        noise=noise,
        weights=weights,
        loss=loss,
        std=std,
        tol=tol,
    )
    if is_lazy(g):
        return _lazily(g, model, sample, std=std, **options)
    return model.solve(g, sinogram, ready, x0, std, **options)


def _checked_lazy(stack: Any, angles_deg: ArrayLike, x0: Any) -> Any:
    require_layout(stack.shape, len(as_radians(angles_deg)))
    if stack.ndim > 3 or x0 is not None:
        raise ValueError(
            f"sinogram is a Dask array of shape {stack.shape}, which must be [slice, angle, "
            "detector] and takes no x0. Pass one volume at a time, or compute it first."
        )
    return stack


def _lazily(stack: Any, model: ScanModel, sample: Sample, **options: Any) -> Reconstruction:
    """One slice is solved for now, which shows any mistake at once and applies a rule for λ."""
    first = model.solve_one(sample, **options)
    model = model if np.ndim(model.lam) else replace(model, lam=first.lam)

    def arguments(window: Window) -> dict[str, Any]:
        return {"model": model.of_slab(window[0]), **options}

    whole = in_tiles(_solve_part, stack, arguments, model.slabs(len(stack)), first)
    unknown = dict.fromkeys(["values", "dual", "data_gaps", "offsets", "ignored"])
    fields: dict[str, Any] = vars(first) | vars(whole) | unknown
    return replace(Reconstruction(**fields), axis=model.axis, settings=model.settings)


def _solve_part(slices: Any, model: ScanModel, **options: Any) -> Reconstruction:
    return model.solve(as_sinogram(slices, model.settings["angles_deg"]), **options)
