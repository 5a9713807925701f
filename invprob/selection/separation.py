"""Split the data's spectrum into signal and noise, by the most probable smooth laws for each.

Each component is taken as Gaussian, with a variance that is a sum of terms exp(offset + X·θ).
The signal follows a power law: of the frequency for waves, or else of the eigenvalue. The noise
is flat, plus a part that falls with the frequency if it is correlated.
"""

from typing import NamedTuple

import numpy as np

from invprob.compute.arrays import Array
from invprob.selection.model import SpectralModel

# Real spectra stray from any smooth law, so a node of many waves counts as no more than this.
_MOST_TRUSTED_COUNT = 5
_VAGUE = 1e-3


class _Parameter(NamedTuple):
    """An entry of θ: its column of X within one term, and its Gaussian prior."""

    term: int
    column: Array | float
    mean: float
    precision: float = _VAGUE


def separate(
    model: SpectralModel, lam: float, level: float, known: float | None, correlated: bool
) -> tuple[Array, Array]:
    """The variances of signal and of noise at each node.

    `lam` and the noise's variance `level` are first guesses. The noise is at least `known`.
    """
    with np.errstate(divide="ignore"):
        strength = np.log(model.values / lam)
    weights = np.ones_like(strength)
    offsets = [strength, np.zeros_like(strength)]
    prior = [_Parameter(0, 1.0, 0.0)]
    if known is None:
        prior.append(_Parameter(1, 1.0, -3.0 * correlated))
    else:
        prior.append(_Parameter(1, 1.0, np.log(known / level) - 3, 0.5))
        offsets.append(np.full_like(strength, np.log(known / level)))
    starts = [{}]
    if model.frequency is None:
        prior.append(_Parameter(0, np.maximum(strength, -80), 0.5, 10))
    else:
        waves = model.frequency > 0
        weights = waves / (1 + model.count / _MOST_TRUSTED_COUNT)
        octave = np.log(np.where(waves, model.frequency, model.frequency[waves].min() / 4))
        with np.errstate(divide="ignore"):
            scene = np.log(model.gain) - octave
        # The start agrees with the first guess at the nodes that it half keeps.
        knee = np.isfinite(strength)
        pull = model.count[knee] / np.cosh(np.clip(strength[knee], -50, 50))
        offsets[0] = scene + np.average(strength[knee] - scene[knee], weights=pull)
        octave -= np.average(octave[knee], weights=pull)
        prior += [_Parameter(0, octave, -0.3, 4), _Parameter(0, model.frequency, -0.2, 200)]
        if correlated:
            term = len(offsets)
            offsets.append(np.zeros_like(strength))
            prior += [_Parameter(term, 1.0, 0.0), _Parameter(term, model.frequency, 0.0, 1)]
            starts.append({-2: 2.0, -1: -1.0})
    likelihood = _Posterior(
        np.array(offsets), prior, weights * model.power / level, weights * model.count
    )
    signal, *noise = level * likelihood.terms(
        min(map(likelihood.climb, starts), key=likelihood.cost)
    )
    return signal, sum(noise[1:], noise[0])


class _Posterior:
    def __init__(self, offsets: Array, prior: list[_Parameter], power: Array, count: Array) -> None:
        self.offsets, self.power, self.count = offsets, power, count
        self.design = np.zeros((*offsets.shape, len(prior)))
        for k, parameter in enumerate(prior):
            self.design[parameter.term, :, k] = parameter.column
        self.mean = np.array([parameter.mean for parameter in prior])
        self.precision = np.array([parameter.precision for parameter in prior])

    def terms(self, theta: Array) -> Array:
        return np.exp(np.clip(self.offsets + self.design @ theta, -200, 200))

    def cost(self, theta: Array) -> float:
        """−2·ln of the posterior density, less a constant."""
        variance = self.terms(theta).sum(axis=0)
        misfit = np.sum(self.count * np.log(variance) + self.power / variance)
        return float(misfit + self.precision @ (theta - self.mean) ** 2)

    def climb(self, start: dict[int, float]) -> Array:
        """Fisher scoring, damped, from the prior's mean with these entries replaced."""
        theta = self.mean.copy()
        theta[list(start)] = list(start.values())
        cost, damping = self.cost(theta), 1e-3
        for _ in range(100):
            terms = self.terms(theta)
            variance = terms.sum(axis=0)
            slopes = np.einsum("ti,tik->ik", terms / variance, self.design)
            score = slopes.T @ (self.power / variance - self.count) / 2
            score -= self.precision * (theta - self.mean)
            information = (slopes.T * self.count) @ slopes / 2 + np.diag(self.precision)
            step = np.linalg.solve(information + damping * np.eye(len(theta)), score)
            step /= max(1, abs(step).max() / 3)
            gain = cost - self.cost(theta + step)
            if gain > 0:
                theta, cost = theta + step, cost - gain
            if abs(gain) < 1e-2:
                break
            damping *= 1 / 3 if gain > 0 else 10
        return theta
