"""What `deblur` hands to the restorer of a prior: what was observed, and what was asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from invprob.compute.arrays import Array
from invprob.core.driver import Callback
from invprob.core.operator import LinearOperator
from invprob.imaging.frames import Frames
from invprob.imaging.margin import Margin

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True, eq=False)
class Observation:
    """image = min(blur(f) + background + noise, saturation), frame by frame."""

    image: Any
    """In its own type and axes. `frames.gather` takes frames from it."""
    frames: Frames
    psf: Array
    """On the image's pixels, with sum 1. If it `varies` this is its mean, and `blur` is exact."""
    varies: bool = False
    center: Any
    boundary: str
    blur: LinearOperator
    """From f on `margin.grid` to one frame."""
    noise: Any = None
    """The deviation of a pixel of weight 1, or a frame's `Covariance`, if it was given."""
    saturation: float | None = None
    """A pixel at or above this level is only a lower bound."""
    background: Any = None
    """A number, or an array in the image's shape."""
    psf_error: float | None = None
    """The expected ‖psf − true psf‖ / ‖psf‖, if it was given."""
    _results: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def margin(self) -> Margin:
        return Margin.of(self.blur)

    def cached(self, function: Callable[["Observation"], Result]) -> Result:
        """function(self), computed once, so that the choice of a prior and its restorer share."""
        if function not in self._results:
            self._results[function] = function(self)
        return self._results[function]  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """The arguments of `deblur` that concern the prior and the solver."""

    penalty: str = "gradient"
    lam: Any = "auto"
    scale: Any = None
    bounds: Any = None
    loss: Any = None
    std: bool = False
    tol: float | None = None
    x0: Any = None
    method: str = "auto"
    max_iter: int | None = None
    callback: Callback | None = None
