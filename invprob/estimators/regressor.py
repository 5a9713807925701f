"""Kernel regression with any loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from invprob.compute.arrays import Array, finite_array, safe_divide
from invprob.compute.memory import require_memory
from invprob.core.options import require_count, require_number, require_option
from invprob.estimators import inputs, sensitivity, settings, uncertainty
from invprob.estimators.base import KernelModel, all_or_nothing
from invprob.estimators.encoding import learn
from invprob.estimators.lazy import ScoresDask, takes_dask
from invprob.estimators.outliers import clipped_targets, fences
from invprob.estimators.precomputed import Precomputed
from invprob.estimators.rows import Rows, distinct
from invprob.estimators.target_scale import TargetScale, likeliest_power
from invprob.functions import losses
from invprob.functions.loss import as_loss
from invprob.inference.posterior import joint_draws
from invprob.rkhs.function import KernelFunction

_SCALING_LOSSES = "absolute", "huber", "epsilon_insensitive", "pinball"
_ROBUST = losses.Absolute, losses.Huber, losses.EpsilonInsensitive, losses.Pinball
_LOSSES = "square", *_SCALING_LOSSES, "poisson"
# The default of each, and the losses that take another value.
_LOSS_OPTIONS = {
    "quantile": (0.5, ["pinball"]),
    "epsilon": (None, ["huber", "epsilon_insensitive"]),
}


class KernelRegressor(ScoresDask, RegressorMixin, KernelModel):  # type: ignore[misc]
    """Minimises Σ wᵢ·loss(f(xᵢ) + b, yᵢ) + (λ/2)‖f‖², with weights that add up to 1.

    kernel: "auto" learns a sum of a smooth, a rough and a linear kernel, and finds the season of a
        series; beside a `bandwidth` or a `lam` it is "gaussian". Others are "laplacian" (L1
        distance), "matern12", "matern32", "matern52", "linear", "polynomial" (cubic),
        "precomputed", one of `invprob.kernels`, or a function of two arrays of points.
    bandwidth: "auto" learns one for each feature and "shared" one for all; or give them.
    lam: λ, or "auto". KernelRidge's `alpha` is nλ, and SVR's `C` is 1/(nλ).
    loss: "square", "absolute", "huber", "epsilon_insensitive", "pinball", "poisson" (log link), or
        one of `invprob.losses`.
    centers: None fits exactly. A count or an array of points is Nyström's method. "auto" decides
        from the number of distinct rows and `memory`, and `method_` tells which.
    standardize: scale each feature to mean 0 and variance 1. Bandwidths are in those units.
    fit_kernel: learn the `parameters` of a kernel object, starting from their values.
    power: the square loss is taken on y's root (0.5), its logarithm (0) or y itself (1). "auto"
        chooses among these for the automatic kernel and one output that is never negative.
        Predictions are of y; `function_`, `noise_` and the objective are on that scale.
    quantile: that of the pinball loss.
    epsilon: the Huber threshold or the tube's half-width, in y's units; by default from the noise.
    selection: how centres are picked: "pivoted", "leverage" or "uniform".
    memory: the budget in GB, beyond the data and a few vectors of their length.
    tol: the relative duality gap at which the solver stops.
    device: where to fit, such as "cuda"; by default where X is. The fitted model is on the host,
        and `predict` computes where its X is and returns NumPy arrays.

    A fit sets `lam_`, `bandwidth_`, `method_`, `function_` (of raw features) and `intercept_`, its
    `centers_` and `dual_coef_`, and the solver's `converged_`, `objective_`, `gap_` and `n_iter_`.
    `kernel_` is the kernel that was used, and `settings_` asks for it and λ again.

    >>> X = np.linspace(0, 6, 100)[:, None]
    >>> KernelRegressor().fit(X, np.sin(X[:, 0])).predict([[1.0]]).round(3)
    array([0.841])
    """

    _scale = TargetScale()

    def __init__(
        self,
        kernel: Any = "auto",
        bandwidth: Any = "auto",
        lam: Any = "auto",
        loss: Any = "square",
        centers: Any = "auto",
        fit_intercept: bool = True,
        standardize: bool = True,
        *,
        fit_kernel: bool = False,
        power: Any = "auto",
        quantile: float = 0.5,
        epsilon: float | None = None,
        selection: str = "pivoted",
        memory: float = 2.0,
        tol: float | None = None,
        random_state: Any = 0,
        device: str | None = None,
    ) -> None:
        self.kernel, self.bandwidth, self.lam, self.loss = kernel, bandwidth, lam, loss
        self.centers, self.fit_intercept, self.standardize = centers, fit_intercept, standardize
        self.quantile, self.epsilon, self.selection = quantile, epsilon, selection
        self.memory, self.tol, self.random_state, self.device = memory, tol, random_state, device
        self.fit_kernel, self.power = fit_kernel, power

    @all_or_nothing
    @takes_dask
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Several outputs, in the columns of y, share the kernel and λ."""
        self._require_loss_for_options()
        X, y, weights, on = self._checked(X, y, sample_weight)
        settings.require_room_for_targets(y.size // len(y), "outputs", len(y))
        y = np.asarray(y, float)
        self._scale = TargetScale.of(y, weights, self._power(X, y, weights))
        targets = self._scale.forward(y).reshape(len(y), -1).T
        is_square, units = self._is_square, self._output_units(targets, weights)
        targets = targets / units[:, None]
        self._posterior: uncertainty.Covariance | None = None
        if is_square:
            rows = distinct(X, targets, weights, weights, by_target=False)
            A, solution = self._fit(X, rows, _in_common_units(rows), True, y.ndim > 1, on)
            self._keep_noise(
                uncertainty.noise(A, solution, rows).reshape(y.shape[1:]), rows.draws.sum()
            )
        else:
            self._fit_other_loss(X, targets, weights, y.ndim > 1, on)
        if np.any(units != 1):
            self.function_, self.intercept_ = self.function_ * units, self.intercept_ * units
        return self._fitted()

    def _power(self, X: Array, y: Array, weights: Array) -> float:
        if not settings.is_auto(self.power, "power"):
            power = require_number(self.power, "power", allow_zero=True)
            if power > 1 or (power < 1 and not self._is_square):
                raise ValueError(
                    f"power is {power}. Pass a number from 0 to 1 with the square loss, or 1."
                )
            return power
        is_free = self._is_square and self._bias and not self._is_sparse
        if not is_free or settings.kernel_for(self, X)[1] != "kernel":
            return 1.0
        rng = settings.generator(self.random_state)
        return likeliest_power(X, y, weights, self._layout.group, rng)

    @property
    def settings_(self) -> dict[str, Any]:
        """The parameters that ask for this kernel, λ and power again."""
        return super().settings_ | {"power": self._scale.power}

    def _keep_noise(self, noise: Array, draws: float) -> None:
        """The intercept takes up one of the observations."""
        self._draws = float(draws)
        self.noise_ = noise[()] * np.sqrt(draws / max(draws - self._bias, 1))

    def _require_loss_for_options(self) -> None:
        for name, (default, takers) in _LOSS_OPTIONS.items():
            if (value := getattr(self, name)) != default and self.loss not in takers:
                raise ValueError(
                    f"{name} is {value!r}, which loss={self.loss!r} would ignore. "
                    f"Pass loss={' or '.join(map(repr, takers))}, or leave {name} out."
                )

    def _fit_other_loss(
        self, X: Array, targets: Array, weights: Array, is_batch: bool, on: Array
    ) -> None:
        rows = distinct(X, targets, weights, weights, by_target=True)

        def fit(winsorise: Callable[[Array], Array]) -> None:
            winsorised = replace(rows, targets=winsorise(rows.targets))
            clipped = clipped_targets(winsorise(targets), winsorised.targets)
            proxy = distinct(X, clipped, weights, weights, by_target=False)
            self._fit(X, winsorised, _in_common_units(proxy), False, is_batch, on)

        for fence in fences(rows.targets) if self._is_robust else []:
            fit(fence.winsorise)
            far = rows.take(np.any(fence.winsorise(rows.targets) != rows.targets, axis=0))
            fitted = np.atleast_2d(self._evaluate(X[far.index], self.function_).T)
            curved = getattr(self.loss_, "threshold", getattr(self.loss_, "epsilon", 0.0))
            if fence.holds(fitted, far.targets, curved):
                unseen = self.loss_.value(fitted, far.targets)
                unseen -= self.loss_.value(fitted, fence.winsorise(far.targets))
                self.objective_ += float(np.sum(unseen @ far.weights))
                return
        fit(np.asarray)

    @takes_dask
    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, include_noise: bool = True
    ) -> Any:
        """With `return_std` or `return_cov`, also the uncertainty of new observations at the rows.

        That reads the square-loss fit as a Gaussian process, with noise of one size, `noise_`, on
        the scale of its `power`. Without `include_noise` it is the uncertainty of the function
        alone. Several outputs are independent, and go on the last axis.
        """
        if return_std and return_cov:
            raise ValueError("Set return_std or return_cov: the diagonal holds the variances.")
        X, values, f = self._values(X)
        if not (return_std or return_cov):
            return self._mean(values)
        unit, noise = self._covariance(f, X, return_cov, include_noise), self._noise_at(values)
        if return_cov:
            spread = (unit.T * noise.T[..., None] * noise.T[..., None, :]).T
        else:
            spread = (np.sqrt(unit) * noise.T).T
        return self._mean(values), spread.astype(values.dtype)

    def _mean(self, values: Array) -> Array:
        """Of y, where f + intercept has these values."""
        if getattr(self.loss_, "link", "") == "log":
            return np.asarray(np.exp(values))
        return values if self._scale.power == 1 else self._scale.mean(values, self.noise_)

    def _noise_at(self, values: Array) -> Array:
        """In the units of y, to first order."""
        return np.asarray(self._scale.slope(values) * self.noise_)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = 0, include_noise: bool = True
    ) -> Array:
        """Joint draws of the values at the rows, with the mean and covariance of `predict`.

        They go on a new last axis, as in scikit-learn's GaussianProcessRegressor.
        """
        (X, values, f), rng = self._values(X), settings.generator(random_state)
        unit, count = (
            self._covariance(f, X, True, include_noise),
            require_count(n_samples, "n_samples"),
        )
        what = f"Drawing {count:,} samples at {len(X):,} rows"
        require_memory(3 * 8 * count * values.size, what, "Draw fewer at a time.")
        deviations = joint_draws(np.zeros(values.T.shape), unit, count, rng).T
        draws = self._mean(values)[..., None] + self._noise_at(values)[..., None] * deviations
        return np.asarray(draws, values.dtype)

    def gradient(self, X: Any, return_std: bool = False) -> Any:
        """The derivatives of the prediction, of shape (rows, columns) or (rows, columns, outputs).

        They are per unit of the column, per day for times, and per step for ordered levels. Other
        levels and gaps give NaN. Under the Poisson loss they are those of its logarithm.
        With `return_std`, also their posterior standard deviations.
        """
        slopes = super().gradient(X)
        stretch = 1.0 if self._scale.power == 1 else self._scale.slope(self._values(X)[1])[:, None]
        slopes = slopes * stretch
        if not return_std:
            return slopes
        covariance = partial(self._covariance, self.function_, include_noise=False)
        arguments = inputs.features(self, X), self._column_encoding, self.centers_
        unit = np.sqrt(sensitivity.gradient_variance(covariance, *arguments))
        return slopes, np.multiply.outer(unit * stretch, self.noise_)

    def _covariance(self, f: KernelFunction, X: Array, whole: bool, include_noise: bool) -> Array:
        """Of the values at these features, or its diagonal, in units of the noise's variance."""
        if not hasattr(self, "noise_") or self._is_precomputed:
            raise ValueError(
                "return_std, return_cov and samples need the square loss, and a kernel that is not "
                'precomputed. For a band from any kernel, fit two quantiles with loss="pinball".'
            )
        if whole:
            what = f"The covariance of {len(X):,} rows"
            require_memory(4 * 8 * len(X) ** 2, what, "Pass fewer rows, or use return_std.")
        fit = f, self._masses, self.lam_, self._bias, self.memory
        posterior = self._posterior or uncertainty.posterior(*fit)
        self._posterior = posterior if f is self.function_ else None
        noise = np.eye(len(X)) if whole else 1.0
        return np.asarray(posterior(X, whole) / self._draws + include_noise * noise)

    def loo_residuals(self, X: Any, y: Any, sample_weight: Any = None) -> Array:
        """For each training row, y less its prediction by the fit without that row.

        Pass the data of `fit` again: the model does not keep them. The kernel, the centres of a
        Nyström fit and the other rows' weights stay as they are.
        """
        given, (X, values, f) = X, self._values(X)
        if not self._is_square:
            raise ValueError("Only the square loss has leave-one-out residuals in closed form.")
        y = finite_array(y, "y").astype(float, copy=False)
        weights = settings.sample_weights(sample_weight, len(X))
        if y.shape != values.shape:
            raise ValueError(f"y has shape {y.shape}, but the predictions have {values.shape}.")
        if "mean" in self._layout.kind:  # as in the fit, a row's own target is not in its means
            X = learn(inputs.checked(given), y, weights, has_labels=False)[1]
            values = self._evaluate(X, self.function_)
        z = self._scale.forward(y)
        targets, residuals = (a.reshape(len(y), -1).T for a in (z, z - values))
        kernel, weights = f.kernel, weights / weights.sum()
        if self._is_precomputed:
            kernel, X = Precomputed(X), np.arange(len(X), dtype=float)[:, None]
        if self.method_ == "nystrom":
            residuals *= uncertainty.nystrom_magnification(
                kernel, self.centers_, X, weights, self.lam_, self._bias
            )
        else:
            used = weights > 0
            residuals[:, used] = uncertainty.exact_residuals(
                kernel,
                X[used],
                targets[:, used],
                self.lam_ / weights[used],
                self._bias,
                self.memory,
            )
        residuals = residuals.T.reshape(y.shape)
        residuals = residuals if self._scale.power == 1 else y - self._mean(z - residuals)
        return np.asarray(residuals, values.dtype)

    @property
    def _is_square(self) -> bool:
        if isinstance(self.loss, str):
            return require_option(self.loss, _LOSSES, "loss") == "square"
        return isinstance(self.loss, losses.Square)

    @property
    def _is_robust(self) -> bool:
        return self.loss in _SCALING_LOSSES or type(self.loss) in _ROBUST

    def _output_units(self, targets: Array, weights: Array) -> Array:
        """One λ and one width suit several outputs only if these have one size."""
        is_free = isinstance(self.lam, str) and self.epsilon is None
        if len(targets) == 1 or not is_free or self.loss not in _SCALING_LOSSES:
            return np.ones(len(targets))
        used = targets[:, weights > 0]
        used = next((fence.winsorise(used) for fence in fences(used)), used)
        spread = clipped_targets(used, used).std(axis=1)
        return np.where(spread > 0, safe_divide(spread, spread.max()), 1)

    def _loss(self, rows: Rows, unexplained: float) -> tuple[losses.Loss, float]:
        if self._is_square:
            return losses.Square(), 1.0
        deviations = clipped_targets(rows.targets, rows.targets).std(axis=1)
        deviation = deviations.min(where=deviations > 0, initial=deviations.max())
        noise = float(deviation * np.sqrt(np.clip(unexplained, 1e-6, 1))) or 1.0
        epsilon = self.epsilon
        named: dict[str, Callable[[], losses.Loss]] = {
            "absolute": losses.Absolute,
            "huber": lambda: losses.Huber(noise if epsilon is None else epsilon),
            "epsilon_insensitive": lambda: losses.EpsilonInsensitive(
                noise / 2 if epsilon is None else epsilon
            ),
            "pinball": lambda: losses.Pinball(self.quantile),
            "poisson": lambda: losses.Poisson("log"),
        }
        loss = named[self.loss]() if isinstance(self.loss, str) else as_loss(self.loss)
        if isinstance(loss, losses.Poisson):
            mean = float(np.mean(rows.targets @ rows.weights)) or 1.0
            return loss, mean if loss.link == "log" else 1 / mean
        # A parabola through the loss at a typical residual on either side.
        left, middle, right = loss.value(np.array([-noise, 0, noise]), np.zeros(3))
        curvature = (left - 2 * middle + right) / noise**2
        return loss, curvature if 0 < curvature < np.inf else 1 / noise

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_posterior": None} if "_posterior" in state else state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags


def _in_common_units(rows: Rows) -> Rows:
    """Each output in units of its spread, so that none decides the bandwidths alone."""
    factors = safe_divide(1, rows.targets.std(axis=1, keepdims=True))
    factors = np.where(np.ptp(rows.targets, axis=1, keepdims=True) > 0, factors, 1)
    return replace(rows, targets=rows.targets * factors, scatter=rows.scatter * factors**2)
