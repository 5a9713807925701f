"""What is known of the exact regularised solution f_λ = (A*A + λI)⁻¹A*g."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from invprob.core.options import require_number


class Reference(NamedTuple):
    """Upper bounds at one λ, infinite where nothing is known. f† solves Af = Pg with least norm."""

    approximation: float = math.inf
    """S(λ) = ‖Af_λ − Pg‖."""
    distance: float = math.inf
    """‖f_λ − f†‖."""
    norm: float = math.inf
    """‖f_λ‖."""
    energy: float = math.inf
    """√(‖Af_λ‖² + λ‖f_λ‖²)."""
    signal: float = math.inf
    """‖Pg‖."""
    assumptions: tuple[str, ...] = ()

    def sharpened(self, other: "Reference") -> "Reference":
        """The smaller of each pair of bounds."""
        a, d, n, e, s = (min(pair) for pair in zip(self[:5], other[:5], strict=True))
        return Reference(a, d, n, e, s, self.assumptions + other.assumptions)


def from_signal(lam: float, signal: float) -> Reference:
    """All that follows from ‖Pg‖ ≤ signal."""
    return Reference(signal, math.inf, signal / (2 * math.sqrt(lam)), signal, signal)


@dataclass(frozen=True)
class SourceCondition:
    """The statement that Pg = (AA*)^order·w for some w with ‖w‖ ≤ radius.

    The default order ½ says that Af = Pg has a solution with ‖f‖ ≤ radius. A higher order means
    a smoother one. For an order r ≤ 1, S(λ) ≤ rʳ(1 − r)¹⁻ʳ·radius·λʳ. Beyond 1, Tikhonov's method
    gains no further power of λ. For ½ ≤ r ≤ 3/2 the same formula at r − ½ bounds ‖f_λ − f†‖, and
    below ½ nothing does.

    >>> round(SourceCondition(radius=3.0).approximation_error(lam=0.04), 12)
    0.3
    """

    radius: float
    order: float = 0.5

    def __post_init__(self) -> None:
        require_number(self.radius, "radius")
        require_number(self.order, "order")

    def approximation_error(self, lam: float, squared_norm: float = math.inf) -> float:
        """A bound on S(λ). Above order 1 it needs `squared_norm` ≥ ‖A‖²."""
        return self._damped(self.order, require_number(lam, "lam"), squared_norm)

    def reference(self, lam: float, squared_norm: float) -> Reference:
        """The bounds that follow at λ, given that ‖A‖² ≤ squared_norm."""
        smoothness = self.order - 0.5
        return Reference(
            approximation=self._damped(self.order, lam, squared_norm),
            distance=self._damped(smoothness, lam, squared_norm) if smoothness >= 0 else math.inf,
            norm=self._damped(self.order + 0.5, lam, squared_norm) / lam,
            assumptions=(f"Pg = (AA*)^{self.order:g}·w with ‖w‖ ≤ {self.radius:.3g}.",),
        ).sharpened(from_signal(lam, self.radius * squared_norm**self.order))

    def _damped(self, power: float, lam: float, squared_norm: float) -> float:
        """radius times a bound on λ·t^power/(t + λ) over 0 ≤ t ≤ squared_norm."""
        if power > 1:
            return float(self.radius * lam * squared_norm ** (power - 1))
        return float(self.radius * (lam * power) ** power * (1 - power) ** (1 - power))
