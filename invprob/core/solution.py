"""What a solve returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from invprob.compute.device import native, on_device, to_device_of
from invprob.core import plots
from invprob.core.choice import Choice


class ConvergenceWarning(UserWarning):
    """A solve ended before it could certify the accuracy asked for."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Solution:
    """A minimiser and its certificate. For a batch, `objective` and `gap` are sums over it."""

    f: Any
    """The solution: an array, or a function."""
    bias: Any
    """The unpenalised offset or columns' coefficients of each member; 0 unless asked for."""
    lam: float
    """If the members of a batch have their own, the median of `member_lams`."""
    objective: float
    gap: float | None
    """A bound on objective − its minimum, or None if there is no certificate."""
    converged: bool
    """Whether every member of the batch met `tol`."""
    iterations: int
    method: str
    message: str
    """Why the solver stopped."""
    history: tuple[float, ...] = field(default=(), repr=False)
    """The solver's running estimate of the quantity that `tol` limits, from the start on."""
    choice: Choice | None = None
    """How λ was chosen, or None if it was given."""
    L: Any = field(default=None, repr=False)
    """The penalty's operator, if `tikhonov` chose it. It can be passed as `L` again."""
    L_weights: tuple[float, ...] | None = field(default=None, repr=False)
    """If `L` was a list, the weight of each term, which λ multiplies."""
    parameters: dict[str, float] = field(default_factory=dict)
    """Those of a `Parametrized` operator A, so that `A(**parameters)` is the one that was used."""
    parameter_covariance: Any = field(default=None, repr=False)
    """The matrix of their expected errors' products, in their order."""
    member_lams: Any = field(default=None, repr=False)
    """The λ of each member of a batch, or `lam` if they share it. It can be passed as `lam`."""
    group_choices: tuple[Choice, ...] = field(default=(), repr=False)
    """If a rule gave the members of a batch several λ, the `choice` of each λ."""
    member_objectives: Any = field(default=None, repr=False)
    """The objective of each, from `tikhonov`."""
    std: Any = field(default=None, repr=False)
    """The standard deviation of each entry of f, if `std=True` asked for it. See `posterior`."""
    penalty: str | None = None
    """For an image, the name of the prior that was used."""
    psf: Any = field(default=None, repr=False)
    """From `deblur`, the psf that was used: on the image's pixels, with sum 1."""
    noise: Any = field(default=None, repr=False)
    """For an image, the deviation of the pixels' own noise, if it was given or estimated."""
    model_error: float | None = field(default=None, repr=False)
    """For an image, the further deviation that was allowed for, as from an inexact psf."""
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    """For an image, the keyword arguments that ask for the same model with nothing to choose."""

    def __post_init__(self) -> None:
        if self.member_lams is None:
            object.__setattr__(self, "member_lams", self.lam)

    @property
    def parameter_std(self) -> dict[str, float]:
        """The standard deviation of each of `parameters`."""
        covariance = self.parameter_covariance
        return {name: float(covariance[k, k]) ** 0.5 for k, name in enumerate(self.parameters)}

    def plot(self) -> Any:
        """A Matplotlib figure of the rule's curve, the L-curve, the Picard plot and the
        convergence, or of those among them that this solve has."""
        return plots.diagnostics(self.choice, self.history, self.message)

    def __repr__(self) -> str:
        gap = "no certificate" if self.gap is None else f"gap={self.gap:.2g}"
        return (
            f"Solution(lam={self.lam:.3g}, objective={self.objective:.6g}, {gap}, "
            f"converged={self.converged}, method={self.method!r}, iterations={self.iterations})"
        )


AnySolution = TypeVar("AnySolution", bound=Solution)


def joined(parts: Sequence[AnySolution], **fields: Any) -> AnySolution:
    """For problems that were solved apart: the part that fared worst, with the sums of
    all and with these fields."""
    gaps = [part.gap for part in parts if part.gap is not None]
    return replace(
        max(parts, key=lambda part: (not part.converged, part.iterations)),
        objective=sum(part.objective for part in parts),
        gap=sum(gaps) if len(gaps) == len(parts) else None,
        **fields,
    )


def for_the_user(solution: AnySolution) -> AnySolution:
    """The solution with its arrays on a device as the tensors or CuPy arrays that they hold."""
    arrays = {name: x for name, x in vars(solution).items() if on_device(x)}
    if not arrays:
        return solution
    if np.ndim(solution.bias):
        arrays["bias"] = to_device_of(solution.bias, next(iter(arrays.values())))
    return replace(solution, **{name: native(x) for name, x in arrays.items()})
