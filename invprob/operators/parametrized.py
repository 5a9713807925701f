"""An operator that is known but for a few numbers."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from invprob.compute.arrays import Array
from invprob.core.adapters import asoperator
from invprob.core.operator import LinearOperator

# The work of a fit, and that of measuring the operator's error, multiplies with each parameter.
MOST_PARAMETERS = 5


class Parametrized:
    """The operators `build(**parameters)`, with each parameter in a range (lowest, highest).

    `tikhonov` and `minimize` fit the parameters θ by the marginal likelihood p(g | θ), under a
    prior that is uniform over the ranges, and then solve. `sol.parameters` and `sol.parameter_std`
    have the result, which the members of a batch share. `posterior` includes its uncertainty, and
    `Approximation` bounds the error for any θ in the ranges. There may be up to five parameters.

    Compose operators inside `build`. The data's shape must not depend on θ, nor, for `posterior`
    and `Approximation`, the unknown's. Each θ that is tried costs two products for a convolution,
    an SVD for a matrix or up to 512 unknowns, and otherwise a choice of λ. `posterior` adds two
    solves for each parameter, which is exact if the solution is linear in them.

    >>> A = Parametrized(lambda gain: gain * np.eye(2), gain=(1, 3))
    >>> A(gain=2.5) @ np.ones(2), A.ranges
    (array([2.5, 2.5]), {'gain': (1.0, 3.0)})
    """

    # So that `array @ self` is refused here too.
    __array_ufunc__ = None

    def __init__(self, build: Callable[..., Any], /, **ranges: tuple[float, float]) -> None:
        if isinstance(build, LinearOperator) or not callable(build):
            raise TypeError(
                f"Parametrized needs a function from the parameters to an operator, not a "
                f"{type(build).__name__}. Write Parametrized(lambda width: ..., width=(0.5, 4.0))."
            )
        if not 0 < len(ranges) <= MOST_PARAMETERS:
            raise ValueError(
                f"{len(ranges)} parameters have a range. Give one, such as width=(0.5, 4.0), for "
                f"each of 1 to {MOST_PARAMETERS}. More can be a NonlinearOperator's unknowns."
            )
        self.ranges = {name: _checked_range(ends, name) for name, ends in ranges.items()}
        """(lowest, highest) for each name."""
        self.is_fitted = True
        """False for the result of `unfitted`."""
        self._build = build
        _require_arguments(build, list(ranges))

    def __call__(self, /, **parameters: float) -> LinearOperator:
        """The operator for these values, which may lie outside the ranges."""
        try:
            return asoperator(self._build(**parameters))
        except Exception as error:
            error.add_note(f"This arose in building the operator of {self} for {parameters}.")
            raise

    def unfitted(self) -> "Parametrized":
        """The same, for parameters that the data must not move. They stay in the middle of their
        ranges, with the deviation (highest − lowest)/√12, which `posterior` includes."""
        held = copy.copy(self)
        held.is_fitted = False
        return held

    def values(self, fractions: Array | float) -> dict[str, float]:
        """The parameters that lie at these fractions of their ranges."""
        low, high = np.transpose(list(self.ranges.values()))
        values = np.clip(low + fractions * (high - low), low, high)
        return dict(zip(self.ranges, values.tolist(), strict=True))

    def _advice(self) -> str:
        example = ", ".join(f"{name}={value:g}" for name, value in self.values(0.5).items())
        return (
            f"{self} is a family of operators, but one is needed here. Pick one by A({example}) or "
            "A(**sol.parameters), and compose operators inside its function. tikhonov, minimize, "
            "posterior and Approximation take the whole family as A."
        )

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(self._advice())

    __matmul__ = __rmatmul__ = __mul__ = __rmul__ = __add__ = __radd__ = __sub__ = _refuse
    # Whatever takes a matrix or a vector converts it to an array.
    __array__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        is_operators = name in (*dir(LinearOperator), "domain", "codomain") and name[0] != "_"
        raise AttributeError(self._advice() if is_operators else name)

    def __repr__(self) -> str:
        ranges = ", ".join(f"{name}=({a:g}, {b:g})" for name, (a, b) in self.ranges.items())
        return f"Parametrized({ranges})" + ("" if self.is_fitted else ".unfitted()")


def _checked_range(ends: Any, name: str) -> tuple[float, float]:
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        low = high = np.nan
    if isinstance(ends, str) or not -np.inf < low < high < np.inf:
        raise ValueError(
            f"{name} is {ends!r}. Give its range as (lowest, highest), two finite numbers that "
            "rise. A value that is known goes inside the function."
        )
    return low, high


def _require_arguments(build: Callable[..., Any], names: list[str]) -> None:
    try:
        inspect.signature(build).bind(**dict.fromkeys(names))
    except TypeError as error:
        raise TypeError(
            f"The ranges are for {', '.join(names)}, which do not suit the function: {error}. Name "
            "each range after one of its arguments."
        ) from None


def require_one_domain(A: LinearOperator, other: LinearOperator, purpose: str) -> None:
    """For two operators of a family whose unknowns are compared."""
    if not A.domain.matches(other.domain):
        raise ValueError(
            f"The unknown lies in {A.domain} for some parameters and in {other.domain} for others, "
            f"but {purpose} needs one space. Pad the psf with zeros to one size, for example."
        )
