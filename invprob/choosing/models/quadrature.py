"""A model from two quadratures: one of the data's spectral measure, and one of random probes'."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from invprob.choosing.colours import Colours, colours
from invprob.choosing.model import Ensemble, SpectralModel
from invprob.choosing.power_laws import PowerLaws, decades
from invprob.compute.arrays import Array, safe_divide
from invprob.core.limits import PICTURE
from invprob.linear.normal import Normal

# A choice is settled once the model holds this far below it.
_MARGIN = 3
_LONG_SEARCH, _EXACT = 50, 1e-3


class Quadrature(NamedTuple):
    """Σ mass·φ(value) approximates ⟨z, φ(G)z⟩ for a batch z and any smooth φ."""

    values: Array
    masses: Array
    gains: Array
    filtered: Callable[[Array], Array]
    """From rows of factors on the nodes, a patch of the filtered z: [row, member, *grid]."""


class Estimate:
    """The probes' masses are scaled to the `dimensions` of the data that are not `free`."""

    def __init__(
        self,
        data: Quadrature,
        probes: Quadrature,
        span: tuple[float, float],
        dimensions: float,
        free: float = 0,
    ) -> None:
        self._data, self._probes, self._depth = data, probes, np.inf
        counts = probes.masses * safe_divide(dimensions, probes.masses.sum())
        self.model = SpectralModel(
            values=np.append(data.values, probes.values),
            power=np.append(data.masses, 0 * counts),
            count=np.append(0 * data.masses, counts),
            gain=np.append(data.gains, probes.gains),
            span=span,
            free=free,
            is_exact=False,
            filtered=lambda shares: data.filtered(shares[:, : len(data.values)]),
            ensemble=self._ensemble,
        )

    def depth(self, lam: float) -> float:
        """The λ down to which the model must hold, for the choice of `lam` on it to be settled."""
        return min(lam / _MARGIN, self._depth)

    def is_free_of_noise(self, normal: Normal, steps: int) -> bool:
        """Whether a long search on a large problem has fitted the data to three digits.

        Simulated data have no noise to stop it, and each further digit costs many times more.
        """
        data, lam = self._data, self.model.span[0]
        left = (lam / (data.values + lam)) ** 2 @ data.masses
        is_costly = steps >= _LONG_SEARCH and getattr(normal.domain, "size", 0) > PICTURE
        return is_costly and bool(left < _EXACT**2 * data.masses.sum())

    def _ensemble(self, kept: Array, variance: float | None) -> Ensemble:
        laws = PowerLaws(self.model, variance, self._colours())
        self._depth = laws.depth
        return laws.ensemble(kept)

    def _colours(self) -> Colours:
        lams = np.append(decades(self.model), np.inf)[:, None]
        data, probes = (z.filtered(1 / (1 + z.values / lams)) for z in (self._data, self._probes))
        return colours(data, probes, self.model.count.sum())
