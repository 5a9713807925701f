"""The data's half of the splitting. All values are in units of the noise."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, dot, squared_modulus, trailing
from invprob.compute.device import as_array, to_device_of
from invprob.compute.fft import transfer_function
from invprob.core.bases import Fourier
from invprob.core.krylov import conjugate_gradient
from invprob.core.space import ArraySpace
from invprob.imaging.observation import Observation

# One step would be exact on a whole periodic grid. The others fill in the margin and the gaps.
_STEPS, _MORE_STEPS = 3, 8  # more under a gamma, or where highlights leave large gaps
_FEW_CLIPPED = 5e-3  # of the pixels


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


class _Spectra(ArraySpace):
    """The half spectra of real frames, under the frames' inner product."""

    def __init__(self, basis: Fourier) -> None:
        super().__init__(basis.coefficient_shape, np.complex64)
        self._basis = basis

    def dot(self, x: Array, y: Array) -> Array:
        return self._basis.dot(x, y)


class DataTerm:
    """½Σ w·(blurred f − g)² for frames g along the first axis, one-sided where they are clipped."""

    def __init__(
        self, observation: Observation, g: Array, weights: Array, clipped: Any, gamma: float
    ) -> None:
        self._g, self._weights, self._clipped = g, weights, clipped
        self._blur, (grid, self._frame) = observation.blur, observation.margin
        self._gamma = None if gamma == 1 else Gamma(gamma)
        self._is_circulant = (
            observation.boundary in ("unknown", "periodic") and not observation.varies
        )
        self.is_linear = gamma == 1
        self.has_highlights = clipped is not None and np.mean(1.0 * clipped) > _FEW_CLIPPED
        self._steps = _STEPS if self.is_linear and not self.has_highlights else _MORE_STEPS
        self._basis = Fourier(grid, half=True)
        psf, center = to_device_of(observation.psf.astype(np.float32), g), observation.center
        center = np.array(psf.shape) // 2 if center is None else np.atleast_1d(center)
        self._transfer = transfer_function(psf, tuple(center), grid, half=True)
        self._gain = squared_modulus(self._transfer)
        self._padded = np.zeros_like(g, shape=(len(g), *grid))

    def expected_error(self, lam: float) -> float:
        """The rms error of the solution under the gradient penalty, by its own Gaussian model."""
        basis = self._basis
        roughness = sum(4 * np.sin(np.float32(angle) / 2) ** 2 for angle in np.ix_(*basis.angles))
        variances = 1 / (self._gain + to_device_of(lam * roughness, self._gain))
        return float(np.sqrt(np.sum(variances * basis.multiplicity) / np.prod(basis.shape)))

    def value(self, f: Array) -> float:
        residual, weights = self._residual(self._predicted(f, self._basis.analyse(f)))
        return dot(weights * residual, residual) / 2

    def prox(self, z: Array, rho: float) -> Array:
        """About the minimiser of the loss + (ρ/2)‖f − z‖², by one Gauss–Newton step from z."""
        basis, gamma = self._basis, self._gamma
        predicted = self._predicted(z, basis.analyse(z))
        residual, weights = self._residual(predicted)
        slopes = gamma and (gamma.slope(z), 1 / gamma.slope(predicted))
        inverse = 1 / (self._gain + rho)
        iterates = conjugate_gradient(
            lambda x: self._adjoint(weights * self._forward(x, slopes), slopes) + rho * x,
            self._adjoint(weights * residual, slopes),
            _Spectra(basis),
            lambda x: inverse * x,
        )
        *_, last = islice(iterates, 1 + self._steps)
        f = z + basis.synthesise(last.x)
        return as_array(np.maximum(f, 0) if gamma else f)

    def _predicted(self, f: Array, spectra: Array) -> Array:
        if self._gamma:
            return self._gamma.values(as_array(self._blur @ self._gamma.light(f)))
        return self._forward(spectra)

    def _residual(self, predicted: Array) -> tuple[Array, Array]:
        """And the weights, which are 0 at clipped pixels that are predicted bright enough."""
        residual = self._g - predicted
        if self._clipped is None:
            return residual, self._weights
        return residual, self._weights * (~self._clipped | (residual > 0))

    def _forward(self, spectra: Array, slopes: Any = None) -> Array:
        """The blur, between these slopes of the gamma curve."""
        if self._is_circulant and not slopes:
            return self._basis.synthesise(self._transfer * spectra)[trailing(self._frame)]
        inner, outer = slopes or (1, 1)
        return as_array(outer * self._blur.apply(inner * self._basis.synthesise(spectra.copy())))

    def _adjoint(self, residual: Array, slopes: Any) -> Array:
        if self._is_circulant and not slopes:
            self._padded[trailing(self._frame)] = residual
            return as_array(self._basis.analyse(self._padded) * self._transfer.conj())
        inner, outer = slopes or (1, 1)
        return self._basis.analyse(inner * self._blur.apply_transpose(outer * residual))
