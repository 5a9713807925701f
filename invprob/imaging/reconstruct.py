"""Tomographic reconstruction in one call."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute.arrays import Array
from invprob.convex.penalties import Quadratic, TotalVariation
from invprob.core.choice import Choice
from invprob.core.gradient import Gradient
from invprob.core.options import require_number, require_option
from invprob.core.space import ShapeLike
from invprob.imaging.fbp import filter_and_back_project, scanner
from invprob.imaging.sinogram_noise import noise_level, tv_weight
from invprob.imaging.sinograms import as_sinogram, filled
from invprob.operators.radon_geometry import Geometry
from invprob.solvers.convex.method import ConvexSolution
from invprob.solvers.convex.minimize import minimize

_PENALTIES: dict[str, Any] = {
    "tv": lambda _: TotalVariation(),
    "gradient": lambda shape: Quadratic(Gradient(shape)),
    "identity": lambda _: Quadratic(),
}
# The gap of total variation is a loose bound: at this one, f is within about 0.5% of the minimiser.
_TV_TOL = 0.1
_SAMPLED_SLICES = 9


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reconstruction(ConvexSolution):
    """A solution that also says where the rotation axis was."""

    axis: float
    """Its detector index, as found or as given."""


def reconstruct(
    sinogram: Any,
    angles_deg: ArrayLike,
    lam: Any = "auto",
    *,
    axis: float | str | None = "auto",
    penalty: str = "tv",
    bounds: Any = (0, None),
    shape: ShapeLike | None = None,
    pixel_size: float | None = None,
    detector_size: float = 1,
    fan: tuple[float, float] | None = None,
    noise: float | None = None,
    **options: Any,
) -> Reconstruction:
    """Minimise ½‖Radon f − sinogram‖² + λ·TV(f) over f ≥ 0, the attenuation per unit length.

    Args:
        sinogram: Line integrals as [angle, detector], or [slice, angle, detector] for a stack,
            whose slices share the axis and λ. Data that are NaN or masked in every slice are
            ignored; other NaN are interpolated. See `sinogram_from_counts` for raw data.
        angles_deg: The angle of each view, in degrees.
        lam: A number, or a rule of `minimize`. For total variation "auto" is computed from the
            sinogram's noise and the object's contrast, so it takes a single solve.
        axis: The detector index of the rotation axis. "auto" calls `find_axis`, and None is the
            middle.
        penalty: "tv", or half the squared norm of f's "gradient" or of f itself ("identity").
        bounds: As in `minimize`. None allows negative values.
        shape: That of a slice, by default detectors × detectors.
        pixel_size: By default the distance between neighbouring rays at the axis.
        detector_size: As in `Radon`.
        fan: As in `Radon`.
        noise: The standard deviation of a datum, if known.
        options: `weights`, `loss`, `tol`, `max_iter`, `x0` and `callback` of `minimize`.

    >>> from invprob import Radon
    >>> disc, angles = np.hypot(*np.ogrid[-12:20, -16:16]) < 8, np.arange(0, 180, 15)
    >>> solution = reconstruct(Radon(disc.shape, angles, 32, axis=17) @ disc, angles)
    >>> round(solution.axis, 1), bool(np.all((solution.f > 0.5) == disc))
    (17.0, True)
    """
    require_option(penalty, _PENALTIES, "penalty")
    g = as_sinogram(sinogram, angles_deg)
    unseen = np.isnan(g).reshape(-1, *g.shape[-2:]).all(axis=0)
    g = filled(g)
    A = scanner(g, angles_deg, axis, shape, pixel_size, detector_size, fan)
    start, choice = filter_and_back_project(g, A.geometry, "hann"), None
    if unseen.any():
        options["weights"] = ~unseen * options.get("weights", 1)
    if penalty == "tv":
        options.setdefault("tol", _TV_TOL)
        if isinstance(lam, str) and lam == "auto" and not options.keys() & {"loss"}:
            choice = _choose(g, A.geometry, start, noise)
            lam, noise = choice.lam, None
    options.setdefault("x0", start)
    term = _PENALTIES[penalty](A.domain.shape)
    solution = minimize(A, g, lam, penalty=term, bounds=bounds, noise=noise, **options)
    fields = vars(solution) | {"choice": choice or solution.choice}
    return Reconstruction(**fields, axis=A.geometry.axis)


def _choose(g: Array, scan: Geometry, start: Array, noise: float | None) -> Choice:
    g, start = (x.reshape(-1, *x.shape[-2:]) for x in (g, start))
    some = slice(None, None, -(-len(g) // _SAMPLED_SLICES))
    if noise is None:
        noise = float(np.median([noise_level(views, scan.angles) for views in g[some]]))
    noise = require_number(noise, "noise", allow_zero=True)
    lam = tv_weight(scan, start[some], noise) or 1.0
    return Choice(
        rule="noise and contrast", lam=lam, lams=np.array([lam]), criterion=np.zeros(1), noise=noise
    )
