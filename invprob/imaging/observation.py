"""What `deblur` hands to the restorer of a prior: what was observed, and what was asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, TypeVar

from invprob.compute.arrays import Array
from invprob.core.driver import Callback
from invprob.core.operator import LinearOperator
from invprob.imaging.frames import Batch, Frames
from invprob.imaging.margin import Margin
from invprob.imaging.noise.model import NoiseModel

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
    """As given: the deviation of a pixel of weight 1, a `NoiseModel` or a frame's `Covariance`."""
    noise_model: NoiseModel | None = None
    """Fitted to all the frames, if defects were sought."""
    has_outliers: bool = False
    """Whether some were found, which `frames` now ignores."""
    saturation: float | None = None
    """A pixel at or above this level is only a lower bound."""
    background: Any = None
    """A number, or an array in the image's shape."""
    psf_error: float | None = None
    """The expected ‖psf − true psf‖ / ‖psf‖, if it was given."""
    gamma: float | None = None
    """The blur acts on image^gamma, if that was given."""
    _results: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def margin(self) -> Margin:
        return Margin.of(self.blur)

    @property
    def seeks_outliers(self) -> bool:
        """Weights say which pixels to trust, and the noise model knows nothing of them."""
        return bool(self.noise_model and self.noise_model.outliers and not self.frames.is_weighted)

    @property
    def known_noise(self) -> Any:
        """`noise` as the solvers take it."""
        if not isinstance(self.noise, NoiseModel):
            return self.noise
        return None if None in (self.noise.read, self.noise.gain) else self.pixel_noise

    @cached_property
    def pixel_noise(self) -> float | None:
        """The rms of the pixels' own noise, if there is a model of it."""
        return self.noise_model.deviation(self.image) if self.noise_model else None

    def data(self, batch: Batch) -> Array:
        """The batch's frames, less the background."""
        g = self.frames.gather(self.image, batch)
        return g if self.background is None else g - self.frames.gather(self.background, batch)

    def without(self, pixels: Array, is_alike: bool) -> "Observation":
        """With these pixels ignored too. If that changes little, what is cached stays."""
        other = replace(self, frames=self.frames.without(pixels))
        other._results.update(self._results if is_alike else {})
        return other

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

    @property
    def solver_options(self) -> list[str]:
        """The names of those that were given, and that only a fixed penalty's solve takes."""
        given = {"std": self.std, "method": self.method != "auto"}
        given["bounds"] = self.bounds is not None and not (
            isinstance(self.bounds, tuple | list)
            and len(self.bounds) == 2
            and all(x is None or isinstance(x, Real) for x in self.bounds)
        )
        names = "loss", "tol", "x0", "max_iter", "callback"
        given |= {name: getattr(self, name) is not None for name in names}
        return [name for name, is_given in given.items() if is_given]

    @property
    def is_plain(self) -> bool:
        """Whether every prior can serve it, at a λ of its own choice."""
        is_auto = isinstance(self.lam, str) and self.lam == "auto"
        return is_auto and not self.solver_options
