"""Losses for measured values and counts."""

from dataclasses import dataclass

import numpy as np

from invprob.compute.arrays import Array, squared_modulus
from invprob.compute.device import as_array
from invprob.core.options import require_number, require_option
from invprob.functions.loss import Loss, Numbers, on_slopes, require_data, wright_omega, x_log_x

_STRAY = 0.01  # of the sum of the counts: raising negative ones to 0 adds no more than this


@dataclass(frozen=True)
class Square(Loss):
    """½|u − y|², the loss of `tikhonov`, and the only one for complex data.

    >>> Square().value(np.array([3.0]), np.array([1.0]))
    array([2.])
    """

    is_square = is_of_residual = True

    def value(self, u: Array, y: Array) -> Array:
        return squared_modulus(u - y) / 2

    def conjugate(self, s: Array, y: Array) -> Array:
        return as_array(np.real(np.conj(s) * (y + s / 2)))

    def prox(self, p: Array, y: Array, step: Numbers) -> Array:
        return (p + step * y) / (1 + step)

    def derivatives(self, u: Array, y: Array) -> tuple[Array, Array]:
        return u - y, np.ones_like(u, float)

    def slope_limits(self, y: Array) -> tuple[Numbers, Numbers]:
        return -np.inf, np.inf


@dataclass(frozen=True)
class Huber(Loss):
    """½(u − y)² up to |u − y| = `threshold`, and linear beyond: an outlier has bounded influence.

    >>> Huber(1.0).value(np.array([0.5, 10.0]), np.zeros(2))
    array([0.125, 9.5  ])
    """

    threshold: float = 1.0
    is_of_residual = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", require_number(self.threshold, "threshold"))

    def value(self, u: Array, y: Array) -> Array:
        slope = np.clip(u - y, -self.threshold, self.threshold)
        return as_array(slope * (u - y - slope / 2))

    def conjugate(self, s: Array, y: Array) -> Array:
        return on_slopes(self, s, y, s * (y + s / 2))

    def prox(self, p: Array, y: Array, step: Numbers) -> Array:
        return as_array(p - step * np.clip((p - y) / (1 + step), -self.threshold, self.threshold))

    def derivatives(self, u: Array, y: Array) -> tuple[Array, Array]:
        return np.clip(u - y, -self.threshold, self.threshold), 1.0 * (abs(u - y) <= self.threshold)

    def slope_limits(self, y: Array) -> tuple[Numbers, Numbers]:
        return -self.threshold, self.threshold


class PiecewiseLinear(Loss):
    """0 within `tube` of y, and beyond it linear with the two slope limits. Its dual is a box."""

    tube: float = 0.0
    is_of_residual = True

    def value(self, u: Array, y: Array) -> Array:
        lowest, highest = self.slope_limits(y)
        excess = self._excess(u - y)
        return as_array(np.maximum(lowest * excess, highest * excess) + 0.0)

    def conjugate(self, s: Array, y: Array) -> Array:
        return on_slopes(self, s, y, s * y + self.tube * abs(s))

    def prox(self, p: Array, y: Array, step: Numbers) -> Array:
        lowest, highest = self.slope_limits(y)
        return as_array(p - np.clip(self._excess(p - y), step * lowest, step * highest))

    def slope_limits(self, y: Array) -> tuple[Numbers, Numbers]:
        return -1.0, 1.0

    def _excess(self, difference: Array) -> Array:
        return difference - np.clip(difference, -self.tube, self.tube) if self.tube else difference


@dataclass(frozen=True)
class Absolute(PiecewiseLinear):
    """|u − y|, which fits medians and ignores how far off an outlier is.

    >>> Absolute().value(np.array([-2.0]), np.array([1.0]))
    array([3.])
    """


@dataclass(frozen=True)
class EpsilonInsensitive(PiecewiseLinear):
    """max(|u − y| − epsilon, 0), the loss of support vector regression.

    >>> EpsilonInsensitive(0.5).value(np.array([0.2, 2.0]), np.zeros(2))
    array([0. , 1.5])
    """

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        object.__setattr__(self, "tube", require_number(self.epsilon, "epsilon", allow_zero=True))


@dataclass(frozen=True)
class Pinball(PiecewiseLinear):
    """max(τ(y − u), (1 − τ)(u − y)) with τ = `quantile`: a share τ of the data lies below the fit.

    >>> Pinball(0.75).value(np.array([-1.0, 1.0]), np.zeros(2))
    array([0.75, 0.25])
    """

    quantile: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "quantile", require_number(self.quantile, "quantile"))
        if self.quantile >= 1:
            raise ValueError(f"quantile is {self.quantile}. Give a share between 0 and 1.")

    def slope_limits(self, y: Array) -> tuple[Numbers, Numbers]:
        return -self.quantile, 1 - self.quantile


@dataclass(frozen=True)
class Poisson(Loss):
    """The negative log-likelihood of counts y ≥ 0.

    With `link="identity"` the value u ≥ 0 is the expected count, and the loss u − y + y·ln(y/u).
    With `link="log"` it is that count's logarithm, and the loss eᵘ − yu.
    Under the first, `background` is a count that is expected besides u. A few counts just under 0,
    as a subtracted offset leaves, are taken as 0.

    >>> Poisson().value(np.array([2.0, 2.0, -1.0]), np.array([2.0, 0.0, 0.0]))
    array([ 0.,  2., inf])
    """

    link: str = "identity"
    background: float = 0.0

    def __post_init__(self) -> None:
        require_option(self.link, ("identity", "log"), "link")
        require_number(self.background, "background", allow_zero=True)
        if self.background and self.link == "log":
            raise ValueError(
                'A background makes the loss of link="log" non-convex. Use "identity".'
            )

    def value(self, u: Array, y: Array) -> Array:
        with np.errstate(all="ignore"):
            if self.link == "log":
                return as_array(np.exp(u) - y * u)
            u = u + self.background
            # Near u = y the terms cancel, and only log1p keeps the digits of what is left.
            log_ratio = np.where(2 * u > y, np.log1p((u - y) / y), np.log(u / y))
            return np.where(u >= 0, u - y - np.where(y > 0, y * log_ratio, 0), np.inf)

    def conjugate(self, s: Array, y: Array) -> Array:
        if self.link == "log":
            return on_slopes(self, s, y, x_log_x(s + y) - (s + y))
        with np.errstate(all="ignore"):
            return np.where(
                s <= 1, np.where(y > 0, -y * np.log1p(-s), 0) - s * self.background, np.inf
            )

    def prox(self, p: Array, y: Array, step: Numbers) -> Array:
        if self.link == "log":
            shifted = p + step * y
            omega = wright_omega(np.log(step) + shifted).astype(shifted.dtype)
            # Two forms of one number, each free of cancellation where it is used.
            return as_array(
                np.where(omega > 1, np.log(np.maximum(omega, 1) / step), shifted - omega)
            )
        q = p + self.background - step
        larger_root = (abs(q) + np.sqrt(q * q + 4 * step * y)) / 2
        count = np.where(q >= 0, larger_root, step * y / np.where(q < 0, larger_root, 1))
        return as_array(count - self.background)

    def is_linear(self, y: Array) -> Array:
        return as_array((y == 0) & (self.link == "identity" and not self.background))

    def derivatives(self, u: Array, y: Array) -> tuple[Array, Array] | None:
        if self.link == "identity":
            return None
        # Trial steps may overshoot; all that matters there is that the slope is huge.
        mean = np.exp(np.minimum(u, np.log(np.finfo(u.dtype).max) / 2))
        return mean - y, mean

    def slope_limits(self, y: Array) -> tuple[Numbers, Numbers]:
        if self.link == "log":
            return -y, np.inf
        return -np.inf, np.where(y > 0, 1 - 4 * np.finfo(y.dtype).eps, 1).astype(y.dtype)

    def targets(self, y: Array, ndim: int) -> Array:
        if y.dtype.kind == "f" and 0 < -np.minimum(y, 0).sum() <= _STRAY * y.sum():
            return as_array(np.maximum(y, 0))
        remedy = "Give the background instead of subtracting it, or use Square()."
        return require_data(self, y, y >= 0, "counts that are non-negative", remedy)
