"""The catalogue of kernels. A `bandwidth` h is one length, or one for each feature.

>>> k = 2 * Gaussian(bandwidth=[1.0, 10.0]) + Linear()
>>> k([[0.0, 0.0]], [[0.0, 0.0], [1.0, 10.0]]).round(3)
array([[2.   , 0.736]])
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from invprob.compute import radial
from invprob.compute.arrays import Array, as_floating
from invprob.compute.device import on_device, to_device_of, to_host
from invprob.compute.gaps import absolute_gaps, squared_gaps
from invprob.compute.radial_profile import Profile
from invprob.rkhs.kernel import Kernel, Linearised, Mapped

__all__ = [
    "Custom",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Matern",
    "Periodic",
    "PeriodicSobolev",
    "Polynomial",
]


def _as_lengths(given: ArrayLike, name: str) -> float | tuple[float, ...]:
    lengths = as_floating(to_host(given), name).astype(float)
    if lengths.ndim > 1 or not np.all((lengths > 0) & (lengths < np.inf)):
        raise ValueError(
            f"{name} is {given!s}. It divides distances, so pass a positive, finite number, or one "
            "for each feature."
        )
    return tuple(lengths.tolist()) if lengths.ndim else float(lengths)


def _per_feature(lengths: ArrayLike, X: Array, name: str) -> Array:
    if isinstance(lengths, tuple) and len(lengths) != X.shape[1]:
        raise ValueError(
            f"The kernel has {len(lengths)} {name}s but the points have {X.shape[1]} features. "
            f"Pass one {name}, or one for each feature."
        )
    return np.full(X.shape[1], lengths)


def _by_length(lengths: ArrayLike, per_feature: Array) -> Array:
    return per_feature if isinstance(lengths, tuple) else per_feature.sum(axis=0, keepdims=True)


class _WithBandwidth(Kernel):
    bandwidth: ArrayLike
    _tunable: ClassVar[tuple[str, ...]] = ("bandwidth",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "bandwidth", _as_lengths(self.bandwidth, "bandwidth"))

    def _lengths(self, X: Array) -> Array:
        return _per_feature(self.bandwidth, X, "bandwidth")

    def _coordinates(self, X: Array) -> Array:
        out: Array = X / self._lengths(X)
        return out


class _Radial(_WithBandwidth):
    @abstractmethod
    def _profile(self) -> tuple[Profile, float]:
        """The function of distance, and the factor on x/h in that distance."""

    def _form(self, X: Array) -> tuple[Profile, Array]:
        profile, rate = self._profile()
        return profile, rate / self._lengths(X)

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        return radial.matrix(*self._form(X), X, Z, dtype)

    def _matvec(self, X: Array, Z: Array, v: Array) -> Array:
        if not radial.is_fused(X, Z, len(v)):
            return super()._matvec(X, Z, v)
        return radial.product(*self._form(X), X, Z, v)

    def _group_sums(self, X: Array, Z: Array, factors: Array) -> Array:
        if not radial.is_fused(X, Z):
            return super()._group_sums(X, Z, factors)
        return radial.group_sums(*self._form(X), X, Z, factors)

    def _normal(self, X: Array, Z: Array, v: Array, weights: Array, mean: Array) -> Array:
        if on_device(X) or not radial.is_fused(X, Z, len(v)):
            return super()._normal(X, Z, v, weights, mean)
        return radial.normal_product(*self._form(X), X, Z, v, weights, mean)

    def _diagonal(self, X: Array) -> Array:
        return np.ones(len(X))

    def _is_costly(self, features: int, vectors: int) -> bool:
        return features + vectors > 16

    def _fills_in_place(self, features: int) -> bool:
        return features <= 48

    def _linearised(self, X: Array) -> Linearised:
        profile, scale = self._form(X)
        K = self._matrix(X, X, X.dtype)
        slope = radial.slope(profile, scale, X, K)
        gaps, factor = (absolute_gaps, 1) if profile.manhattan else (squared_gaps, 2)
        return K, lambda W: _by_length(self.bandwidth, factor * gaps(X * scale, W * slope))


@dataclass(frozen=True)
class Gaussian(_Radial):
    """exp(−r²/2) with r = ‖(x − z)/h‖₂. scikit-learn's `gamma` is 1/(2h²)."""

    bandwidth: ArrayLike = 1.0

    def _profile(self) -> tuple[Profile, float]:
        return Profile(), math.sqrt(0.5)


@dataclass(frozen=True)
class Laplacian(_Radial):
    """exp(−‖(x − z)/h‖₁), with the L1 distance as in scikit-learn. For L2, use `Matern(0.5)`."""

    bandwidth: ArrayLike = 1.0

    def _profile(self) -> tuple[Profile, float]:
        return Profile(manhattan=True), 1.0


@dataclass(frozen=True)
class Matern(_Radial):
    """e⁻ʳ, (1 + r)e⁻ʳ or (1 + r + r²/3)e⁻ʳ for ν = 1/2, 3/2 or 5/2, with r = √(2ν)‖(x − z)/h‖₂."""

    nu: float = 1.5
    bandwidth: ArrayLike = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(
                f"nu is {self.nu}, but only 0.5, 1.5 and 2.5 are built in. Use Gaussian for "
                "smoother functions, or write the kernel with Custom."
            )

    def _profile(self) -> tuple[Profile, float]:
        profile = Profile(root=True, linear=float(self.nu > 1), quadratic=float(self.nu > 2) / 3)
        return profile, math.sqrt(2 * self.nu)


@dataclass(frozen=True)
class Linear(_WithBandwidth):
    """⟨x/h, z/h⟩, whose functions are linear: kernel ridge is then ridge regression."""

    bandwidth: ArrayLike = 1.0

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        products: Array = X / self._lengths(X) ** 2 @ Z.T
        return products.astype(dtype, copy=False)

    def _matvec(self, X: Array, Z: Array, v: Array) -> Array:
        out: Array = v @ Z / self._lengths(X) ** 2 @ X.T
        return out.astype(v.dtype, copy=False)

    def _group_sums(self, X: Array, Z: Array, factors: Array) -> Array:
        sums = factors[:, None] @ X.reshape(*factors.shape, -1)
        return self._matrix(sums[:, 0], Z, X.dtype)

    def _linearised(self, X: Array) -> Linearised:
        x = self._coordinates(X)
        return x @ x.T, lambda W: _by_length(self.bandwidth, -2 * (x * (W @ x)).T)

    def _diagonal(self, X: Array) -> Array:
        features = self._features(X)
        return np.asarray(np.vecdot(features, features))

    def _features(self, X: Array) -> Array:
        return X if self.bandwidth == 1 else self._coordinates(X)

    def _is_costly(self, features: int, vectors: int) -> bool:
        return False


@dataclass(frozen=True)
class Polynomial(_WithBandwidth):
    """(offset + ⟨x/h, z/h⟩)^degree."""

    degree: int = 2
    offset: float = 1.0
    bandwidth: ArrayLike = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.degree >= 1 and self.degree % 1 == 0 and 0 <= self.offset < math.inf):
            raise ValueError(
                f"degree is {self.degree} and offset is {self.offset}. The kernel is positive "
                "semi-definite only with a whole degree ≥ 1 and a finite offset ≥ 0."
            )

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        base: Array = X / self._lengths(X) ** 2 @ Z.T
        base += self.offset
        power = base.copy()
        for _ in range(1, int(self.degree)):  # several times faster than `**`
            power *= base
        return power.astype(dtype, copy=False)


@dataclass(frozen=True)
class Periodic(Mapped):
    """exp(−2 Σ sin²(π(x − z)/period)/h²), summed over the features: scikit-learn's ExpSineSquared.

    Its functions repeat exactly. Multiply it by a wide kernel for a season that drifts.

    >>> Periodic(period=7)([0.0], [3.5, 7.0, 700.0]).round(3)
    array([[0.135, 1.   , 1.   ]])
    """

    period: ArrayLike = 1.0
    bandwidth: ArrayLike = 1.0
    _tunable = "period", "bandwidth"

    def __post_init__(self) -> None:
        for name in self._tunable:
            object.__setattr__(self, name, _as_lengths(getattr(self, name), name))

    @cached_property
    def kernel(self) -> Kernel:  # type: ignore[override]
        return Gaussian()

    def transform(self, X: Array) -> Array:
        """Each feature as a point on a circle of radius 1/h."""
        period = _per_feature(self.period, X, "period")
        angles = X.astype(float, copy=False) % period * (2 * np.pi / period)
        radii = 1 / _per_feature(self.bandwidth, X, "bandwidth")
        return np.concatenate([np.cos(angles) * radii, np.sin(angles) * radii], axis=1)

    def _linearised(self, X: Array) -> Linearised:
        K, circles = self._matrix(X, X, X.dtype), self.transform(X)
        cos, sin = np.split(circles, 2, axis=1)
        angles = (X - X[0]) * (2 * np.pi / _per_feature(self.period, X, "period"))

        def sums(W: Array) -> Array:
            # With a and b two angles, log k = (cos(a − b) − 1)/h².
            weighted = W * K
            c, s, c_moment, s_moment = (
                weighted @ v for v in (cos, sin, angles * cos, angles * sin)
            )
            period = angles * (sin * c - cos * s) - (sin * c_moment - cos * s_moment)
            bandwidth = weighted.sum(axis=1)[:, None] * (cos**2 + sin**2) - (cos * c + sin * s)
            parts = _by_length(self.period, period.T), _by_length(self.bandwidth, 2 * bandwidth.T)
            return np.vstack(parts)

        return K, sums


@dataclass(frozen=True)
class PeriodicSobolev(Kernel):
    """cosh(t − ½)/(2 sinh ½) with t = (x − z) mod 1, and its product over several features.

    Its norm is ∫₀¹ f² + f′², and under the uniform measure its eigenvalues are 1/(1 + 4π²j²) for
    every integer j, so errors in learning have closed forms. On a line a product takes O(n log n).
    """

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        out = np.ones_like(X, shape=(len(X), len(Z)))
        for x, z in zip(np.exp(X.T % 1), np.exp(Z.T % 1), strict=True):
            grown = np.maximum(x[:, None] / z, z / x[:, None])  # e^|x − z|, far faster than cosh
            out *= (grown + math.e / grown) / (2 * math.e - 2)
        return out.astype(dtype, copy=False)

    def _matvec(self, X: Array, Z: Array, v: Array) -> Array:
        if X.shape[1] > 1 or on_device(X):
            return super()._matvec(X, Z, v)
        # On either side of x the kernel is a sum of two products e^±x·e^∓z: running sums do it.
        x, z = X[:, 0] % 1, Z[:, 0] % 1
        order = np.argsort(z)
        passed = np.searchsorted(z[order], x)
        out = np.zeros((len(v), len(X)))
        for sign in 1, -1:
            sums = np.pad(np.cumsum((v * np.exp(-sign * z))[:, order], axis=1), ((0, 0), (1, 0)))
            below, above = sums[:, passed], sums[:, -1:] - sums[:, passed]
            out += np.exp(sign * (x - 0.5)) * below + np.exp(sign * (x + 0.5)) * above
        return (out / (4 * math.sinh(0.5))).astype(v.dtype, copy=False)

    def _coordinates(self, X: Array) -> Array:
        return np.hstack([np.cos(2 * np.pi * X), np.sin(2 * np.pi * X)])

    def _is_costly(self, features: int, vectors: int) -> bool:
        return features > 1


@dataclass(frozen=True)
class Custom(Kernel):
    """Your own kernel: `function(X, Z)` maps points of shapes (n, d) and (m, d) to n × m values.

    It is called on tiles of NumPy arrays, from several threads, and must be symmetric and positive
    semi-definite.

    >>> brownian = Custom(lambda X, Z: np.minimum(X, Z.T))
    >>> brownian.matvec([1.0, 2.0], [1.0, 3.0], [1.0, 1.0])
    array([2., 3.])
    """

    function: Callable[[Array, Array], ArrayLike]

    def _matrix(self, X: Array, Z: Array, dtype: np.dtype[Any]) -> Array:
        if on_device(X):
            return to_device_of(self._matrix(to_host(X), to_host(Z), dtype), X)
        values = np.asarray(self.function(X, Z)).astype(dtype, casting="same_kind")
        if values.shape != (len(X), len(Z)):
            raise ValueError(
                f"The kernel function returned shape {values.shape} for {len(X)} and {len(Z)} "
                "points. It must return the matrix of all pairs."
            )
        if not np.isfinite(values).all():
            i, j = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(
                f"The kernel function returned {values[i, j]} at the points {X[i]} and {Z[j]}. "
                "It must be finite on every pair, equal points included."
            )
        return values
