"""A denoiser in the place of a penalty's prox, for plug-and-play."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from invprob.compute.arrays import Array
from invprob.compute.device import native
from invprob.functions.loss import Numbers
from invprob.functions.penalty import Penalty, checked_like


@dataclass(frozen=True, eq=False)
class Denoiser(Penalty):
    """The penalty P for which `fn(f, sigma)` minimises σ²·P(x) + ½‖x − f‖², as if there were one.

    `fn` removes white noise of standard deviation σ, in the units of f, from one array of f's
    shape, precision and device. P then acts as minus the log of a prior, so under the square loss
    λ is about the variance of the noise. For A = I the solution is `fn(g, √λ)`. There is no gap.

    One denoiser can be added to other penalties, and `sol.objective` leaves it out. The solve ends
    once its steps are under `tol`, by default 3e-3, of f's spread.

    >>> from invprob import minimize
    >>> shrink = Denoiser(lambda f, sigma: f / (1 + sigma**2))  # P(f) = ½‖f‖²
    >>> minimize([[2.0]], [5.0], lam=1.0, penalty=shrink, tol=1e-6).f.round(3)
    array([2.])
    """

    fn: Callable[[Any, float], Any]
    trusted = denoises = True

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise TypeError(f"fn is {self.fn!r}. Give a function fn(f, sigma) that denoises f.")

    def value(self, v: Array) -> float:
        raise TypeError("A Denoiser has only a prox, so it cannot be evaluated or checked.")

    def prox(self, v: Array, step: Numbers) -> Array:
        return checked_like(self.fn(native(v.copy()), float(step) ** 0.5), v, "denoiser")
