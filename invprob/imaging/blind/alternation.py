"""The two steps that find a psf k of any shape, by turns.

A piecewise constant scene x minimises

    ‖k ∗ x − picture‖²_W + λ·(the number of pixels where ∇x ≠ 0)

where W discounts the frequencies at which the scene's texture, which x omits, outweighs the noise.
The edges of x are sharper than k explains, and k ≥ 0 is then fitted to them by least squares.
"""

import numpy as np

from invprob.compute import fft
from invprob.compute.arrays import Array, squared_modulus
from invprob.imaging.blind.evidence import (
    SOFTNESS,
    differences,
    frequencies,
    gradient_power,
    transfer_function,
)
from invprob.imaging.blind.pyramid import Regions

# The least |∇x| of an edge in each step of the splitting, for a picture of variance 1.
_THRESHOLDS = np.geomspace(1.5, 0.035, 10).tolist()
_PSF_STEPS = 40
_FIRST_FILL_STEPS, _FILL_STEPS = 6, 2
_FILL_TEXTURE = 30  # about that of a real photograph, over its noise
_SEAM = 4


class Alternation:
    """Regions on a periodic grid with room for a psf of this size, from a first guess at it.

    The pixels around the regions and in their gaps are unknowns too. Scenes are kept transformed.
    """

    def __init__(self, regions: Regions, psf: Array, size: int) -> None:
        values, observed = regions
        self._grid = tuple(fft.fast_length(n + size + _SEAM) for n in values.shape[1:])
        margins = [0, *np.subtract(self._grid, values.shape[1:])]
        self._missing = np.pad(~observed, [(0, n) for n in margins], constant_values=True)
        for axis in (1, 2):
            ramp = np.linspace(
                values.take(-1, axis), values.take(0, axis), margins[axis], axis=axis
            )
            values = np.concatenate([values, ramp], axis)
        self._data = self._transform(values)
        self._roughness = gradient_power(self._grid)
        down, right = frequencies(self._grid)
        self._softness = np.exp(-(down**2 + right**2) * SOFTNESS**2 / 2)
        self.fill(psf, np.zeros_like(self._data), _FIRST_FILL_STEPS)

    def cartoon(self, psf: Array, lam: float, texture: float) -> Array:
        """x, by half-quadratic splitting. `texture` is var ∇(scene − x) / var noise."""
        response = self._response(psf)
        weights = self._weights(response, texture)
        normal, back = weights * squared_modulus(response), weights * response.conj() * self._data
        scene = back * (1 / (normal + lam / _THRESHOLDS[0] ** 2 * self._roughness))
        for threshold in _THRESHOLDS:
            x, coupling = self._inverse(scene), lam / threshold**2
            down, right = differences(x)
            is_edge = down**2 + right**2 > threshold**2
            down *= is_edge
            right *= is_edge
            scene = self._transform(np.roll(down, 1, 1) - down + np.roll(right, 1, 2) - right)
            scene *= coupling
            scene += back
            scene *= 1 / (normal + coupling * self._roughness)
        scene[:, 0, 0] = self._data[:, 0, 0]
        return np.asarray(scene)

    def cost(self, psf: Array, lam: float) -> float:
        """The least value of the objective, with W = 1."""
        scene = self.cartoon(psf, lam, 0.0)
        residual = self._inverse(self._response(psf) * scene - self._data)
        down, right = differences(self._inverse(scene))
        is_edge = down**2 + right**2 > _THRESHOLDS[-1] ** 2
        return float(np.sum(residual**2 + lam * is_edge, where=~self._missing))

    def fitted_psf(self, psf: Array, scene: Array, emphasis: float, ridge: float) -> Array:
        """The k ≥ 0 that minimises ‖|∇|^emphasis (k ∗ x − picture)‖², with a relative ridge.

        Its normal equations involve only short lags, so projected gradient steps need a small grid.
        """
        weights = self._roughness**emphasis * self._softness
        weights[0, 0] = 0
        reach = np.array(psf.shape) // 2
        target = self._lags(weights * (scene.conj() * self._data).sum(axis=0), reach)
        gram = self._lags(weights * self._softness * squared_modulus(scene).sum(axis=0), 2 * reach)
        grid = tuple(map(fft.fast_length, gram.shape))
        normal = transfer_function(gram, grid).real + ridge * gram.max()
        if not (lipschitz := normal.max()) > 0:
            return psf
        fit = ahead = psf.astype(np.float32)
        for step in range(_PSF_STEPS):
            product = fft.inverse_fourier(normal * fft.fourier(ahead, grid, True), grid, True)
            slope = product[: psf.shape[0], : psf.shape[1]] - target
            fit, last = np.maximum(ahead - slope / lipschitz, 0), fit
            ahead = fit + step / (step + 3) * (fit - last)
        return fit if fit.any() else psf

    def fill(self, psf: Array, scene: Array, steps: int = _FILL_STEPS) -> None:
        """Move the missing pixels towards their likeliest values, by preconditioned CG."""
        response = self._response(psf)
        weights = self._weights(response, _FILL_TEXTURE)
        preconditioner = 1 / (weights + 0.03 * weights.mean())
        residual = self._inverse(weights * (response * scene - self._data)) * self._missing
        direction, before = np.zeros_like(residual), np.float32(1)
        for _ in range(steps):
            z = self._inverse(preconditioner * self._transform(residual)) * self._missing
            if not (now := np.sum(residual * z)) > 0:
                break
            direction, before = z + now / before * direction, now
            change = self._transform(direction)
            product = self._inverse(weights * change) * self._missing
            length = now / np.sum(direction * product)
            self._data += length * change
            residual -= length * product

    def _transform(self, x: Array) -> Array:
        return fft.fourier(x, self._grid, True)

    def _inverse(self, x: Array) -> Array:
        return fft.inverse_fourier(x, self._grid, True)

    def _response(self, psf: Array) -> Array:
        return np.asarray(transfer_function(psf, self._grid) * self._softness)

    def _weights(self, response: Array, texture: float) -> Array:
        return np.asarray(self._roughness / (self._roughness + texture * squared_modulus(response)))

    def _lags(self, spectrum: Array, reach: Array) -> Array:
        down, right = (np.arange(-r, r + 1) % n for r, n in zip(reach, self._grid, strict=True))
        return np.asarray(self._inverse(spectrum.astype(np.complex64))[np.ix_(down, right)])
