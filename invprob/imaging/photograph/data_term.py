"""The data's half of the splitting. All values are in units of the noise."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, dot, safe_divide, squared_modulus
from invprob.compute.device import as_array
from invprob.compute.fft import transfer_function
from invprob.core.bases import Fourier
from invprob.core.driver import worst
from invprob.imaging.frames import FEW_PIXELS
from invprob.imaging.observation import Observation
from invprob.quadratic.problem import Problem, pose
from invprob.quadratic.solve import hessian

# Of each Tikhonov solve. The next step of the splitting corrects what it leaves.
_TOL, _MAX_STEPS = 1e-2, 8


@dataclass(frozen=True)
class Gamma:
    """light = (1 + value)^γ, continued linearly below 0, where only noise lies."""

    exponent: float

    def light(self, values: Array) -> Array:
        return as_array(
            (1 + np.maximum(values, 0)) ** self.exponent + self.exponent * np.minimum(values, 0)
        )

    def values(self, light: Array) -> Array:
        below = np.minimum(light - 1, 0) / self.exponent
        return as_array(np.maximum(light, 1) ** (1 / self.exponent) - 1 + below)

    def slope(self, values: Array) -> Array:
        """Of `light`."""
        return as_array(self.exponent * (1 + np.maximum(values, 0)) ** (self.exponent - 1))


class DataTerm:
    """½Σ w·(blurred f − g)² for frames g along the first axis, one-sided where they are clipped."""

    def __init__(
        self, observation: Observation, g: Array, weights: Array, clipped: Any, gamma: float
    ) -> None:
        self._g, self._weights, self._clipped = g, weights, clipped
        self._blur, self._psf, self._grid = (
            observation.blur,
            observation.psf,
            observation.margin.grid,
        )
        self._gamma = None if gamma == 1 else Gamma(gamma)
        self.is_linear = gamma == 1
        self.has_highlights = clipped is not None and np.mean(1.0 * clipped) > FEW_PIXELS

    def expected_error(self, lam: float) -> float:
        """The rms error of the solution under the gradient penalty, by its own Gaussian model."""
        basis, psf = Fourier(self._grid, half=True), self._psf.astype(np.float32)
        gain = squared_modulus(transfer_function(psf, (0,) * psf.ndim, self._grid, half=True))
        roughness = sum(4 * np.sin(np.float32(angle) / 2) ** 2 for angle in np.ix_(*basis.angles))
        variances = basis.multiplicity / (gain + lam * roughness)
        return float(np.sqrt(np.sum(variances) / np.prod(self._grid)))

    def value(self, f: Array) -> float:
        residual, weights = self._residual(f)
        return dot(weights * residual, residual) / 2

    def prox(self, z: Array, rho: float) -> Array:
        """About the minimiser of the loss + (ρ/2)‖f − z‖², by one Gauss–Newton step from z.

        The blur stands for the Jacobian under a gamma too: in a smooth region the two are equal.
        """
        residual, weights = self._residual(z)
        common = weights.max(axis=0)
        if np.count_nonzero(weights != common) < FEW_PIXELS * weights.size:
            # The largest weights majorise each frame's loss, and one system then serves them all.
            problems = [(residual * safe_divide(weights, common), common)]
        else:
            problems = list(zip(residual, weights, strict=True))
        steps = [_rough_solution(pose(self._blur, r, weights=w), rho) for r, w in problems]
        f = z + np.stack(steps).reshape(z.shape)
        return as_array(np.maximum(f, 0) if self._gamma else f)

    def _residual(self, f: Array) -> tuple[Array, Array]:
        """And the weights, which are 0 at clipped pixels that are predicted bright enough."""
        if self._gamma:
            residual = self._g - self._gamma.values(as_array(self._blur @ self._gamma.light(f)))
        else:
            residual = self._g - as_array(self._blur @ f)
        if self._clipped is None:
            return residual, self._weights
        return residual, self._weights * (~self._clipped | (residual > 0))


def _rough_solution(problem: Problem, lam: float) -> Array:
    """By the solver's own steps, without the certificate, which would cost half as much again."""
    for step in islice(hessian(problem, lam).inverse.method(problem).steps(None), 1 + _MAX_STEPS):
        if worst(step.estimate) <= _TOL:
            break
    return as_array(problem.variables.restore(step.iterate()))
