"""Prices, counts and durations vary in proportion to their size, so they are fitted on the scale of
their root or logarithm, where effects add and the noise is even (Box and Cox, 1964)."""

from dataclasses import dataclass, replace

import numpy as np

from invprob.compute.arrays import Array
from invprob.estimators.evidence import Evidence
from invprob.estimators.rows import distinct
from invprob.estimators.tuning import ROUGH_ROWS, rough_cost
from invprob.rkhs.centers import draw

_POWERS = 1.0, 0.5, 0.0
_SHIFT = 0.1  # of the mean: it admits zeros, and keeps the smallest targets from deciding the fit
# What a power must gain over 1, in nats: beyond chance, and enough for each row to be worth having.
_SIGNIFICANT, _WORTHWHILE = 5.0, 0.01
_FEWEST_ROWS = 30


@dataclass(frozen=True)
class TargetScale:
    """z = unit·(u^power − 1)/power for u = (y + shift)/unit, or unit·log u at power 0.

    The unit is the geometric mean of y + shift, so z has y's units at a typical level.
    """

    power: float = 1.0
    shift: float = 0.0
    unit: float = 1.0
    highest: float = 0.0
    """Of z in the data. Beyond it y goes on in a straight line, so that no trend explodes."""

    @classmethod
    def of(cls, y: Array, weights: Array, power: float) -> "TargetScale":
        if power == 1:
            return cls()
        y, weights = y[weights > 0], weights[weights > 0]
        if not _is_a_size(y):
            raise ValueError(
                f"power is {power}, which needs one output that is never negative and not all 0. "
                "Pass power=1."
            )
        shift = _SHIFT * float(np.average(y, weights=weights))
        scale = cls(power, shift, float(np.exp(np.average(np.log(y + shift), weights=weights))))
        return replace(scale, highest=float(scale.forward(y.max())))

    def forward(self, y: Array) -> Array:
        from scipy.special import boxcox

        if self.power == 1:
            return y
        return np.asarray(
            self.unit * boxcox((np.maximum(y, 0) + self.shift) / self.unit, self.power)
        )

    def inverse(self, z: Array) -> Array:
        if self.power == 1:
            return z
        y = (
            self.unit * self._ratio(z)
            - self.shift
            + self.slope(z) * np.maximum(z - self.highest, 0)
        )
        return np.asarray(np.maximum(y, 0), z.dtype)

    def slope(self, z: Array) -> Array:
        """Of `inverse`."""
        return np.ones_like(z) if self.power == 1 else self._ratio(z) ** (1 - self.power)

    def mean(self, z: Array, noise: Array) -> Array:
        """Of y, if z has this deviation."""
        return np.asarray((self.inverse(z - noise) + self.inverse(z + noise)) / 2, z.dtype)

    def _ratio(self, z: Array) -> Array:
        from scipy.special import inv_boxcox

        within = np.clip(z, self.forward(np.zeros(())), self.highest)
        return np.asarray(inv_boxcox(within / self.unit, self.power), z.dtype)


def likeliest_power(
    X: Array, y: Array, weights: Array, groups: Array, rng: np.random.Generator
) -> float:
    """The power is lowered for as long as that raises the marginal likelihood of y."""
    if not _is_a_size(y[weights > 0]):
        return 1.0
    scales = [TargetScale.of(y, weights, power) for power in _POWERS]
    rows = distinct(X, np.array([s.forward(y) for s in scales]), weights, weights, by_target=False)
    rows = rows.take(rng.permutation(draw(rows.weights, ROUGH_ROWS, rng)[0]))
    points = X[rows.index].astype(float)
    if len(points) < _FEWEST_ROWS or not np.ptp(rows.targets[0]):
        return 1.0
    log_levels = rows.draws @ rows.targets[-1] / scales[-1].unit
    best, least = 1.0, np.inf
    for power, z, scatter in zip(_POWERS, rows.targets, rows.scatter, strict=True):
        evidence = Evidence(
            points, replace(rows, targets=z[None], scatter=scatter[None]), True, False
        )
        cost = rough_cost(evidence, groups) - (power - 1) * log_levels  # the Jacobian
        cost += (power < 1) * max(_SIGNIFICANT, _WORTHWHILE * rows.draws.sum())
        if cost >= least:
            break
        best, least = power, cost
    return best


def _is_a_size(y: Array) -> bool:
    return bool(y.ndim == 1 and y.min() >= 0 and y.max() > 0)
