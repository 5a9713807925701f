"""Kernel classification: logistic regression, support vector machines and ridge."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from invprob.compute.arrays import Array
from invprob.core.options import require_option
from invprob.estimators.base import KernelModel, all_or_nothing
from invprob.estimators.lazy import ScoresDask, takes_dask
from invprob.estimators.rows import Rows, distinct
from invprob.estimators.settings import require_room_for_targets, sample_weights
from invprob.functions import losses
from invprob.functions.loss import as_loss

_LOSSES = {
    "logistic": losses.Logistic(),
    "hinge": losses.Hinge(),
    "squared_hinge": losses.SquaredHinge(),
    "square": losses.Square(),
}


def _has_probabilities(model: "KernelClassifier") -> bool:
    return model.loss == "logistic" or isinstance(model.loss, losses.Logistic | losses.Softmax)


class KernelClassifier(ScoresDask, ClassifierMixin, KernelModel):  # type: ignore[misc]
    """Minimises Σ wᵢ·loss(f(xᵢ) + b, yᵢ) + (λ/2)‖f‖², with weights that add up to 1.

    loss: "logistic", which has `predict_proba` and is the softmax loss for more than two classes;
        "hinge" (SVC with `C` = 1/(nλ)), "squared_hinge" or "square", which fit each class against
        the rest; or a loss object for labels ±1.
    class_weight: a dict from labels to factors on `sample_weight`, or "balanced".

    The other parameters and the fitted attributes are those of `KernelRegressor`.

    >>> X, y = [[0.0], [1.0], [3.0], [4.0]], ["low", "low", "high", "high"]
    >>> KernelClassifier().fit(X, y).predict([[0.5], [3.5]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        kernel: Any = "auto",
        bandwidth: Any = "auto",
        lam: Any = "auto",
        loss: Any = "logistic",
        centers: Any = "auto",
        fit_intercept: bool = True,
        standardize: bool = True,
        *,
        fit_kernel: bool = False,
        class_weight: Any = None,
        selection: str = "pivoted",
        memory: float = 2.0,
        tol: float | None = None,
        random_state: Any = 0,
        device: str | None = None,
    ) -> None:
        self.kernel, self.bandwidth, self.lam, self.loss = kernel, bandwidth, lam, loss
        self.centers, self.fit_intercept, self.standardize = centers, fit_intercept, standardize
        self.class_weight, self.selection = class_weight, selection
        self.memory, self.tol, self.random_state, self.device = memory, tol, random_state, device
        self.fit_kernel = fit_kernel

    @all_or_nothing
    @takes_dask
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`classes_` are the labels that have weight."""
        X, y, counts, on = self._checked(X, y, sample_weight)
        check_classification_targets(y)
        weights = counts
        classes, labels = np.unique(y, return_inverse=True)
        if self.class_weight is not None:
            weights = sample_weights(counts * self._class_factors(y, counts), len(X))
        present = np.flatnonzero(np.bincount(labels, weights))
        if len(present) < 2:
            raise ValueError(
                f"Only one class, {classes[present[0]]}, has weight. A classifier needs two."
            )
        require_room_for_targets(len(present) if len(present) > 2 else 1, "classes", len(X))
        self.classes_, is_binary = classes[present], len(present) == 2
        signs = np.where(labels == present[int(is_binary) :, None], 1.0, -1.0)
        is_square = isinstance(self._given_loss(), losses.Square)
        rows = proxy = distinct(X, signs, weights, counts, by_target=False)
        if not is_square and proxy.scatter.any():
            rows = distinct(X, signs, weights, counts, by_target=True)
        if _has_probabilities(self) and not is_binary:
            rows = replace(rows, targets=(rows.targets + 1) / 2)
        self._fit(X, rows, proxy, is_square, not is_binary, on)
        return self._fitted()

    @takes_dask
    def decision_function(self, X: Any) -> Array:
        """f(X) + b: one column a class, or for two classes the margin in favour of the second."""
        return self._values(X)[1]

    @takes_dask
    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return np.asarray(
            self.classes_[scores.argmax(axis=1) if scores.ndim > 1 else 1 * (scores > 0)]
        )

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    @takes_dask
    def predict_log_proba(self, X: Any) -> Array:
        from scipy.special import log_softmax

        scores = self.decision_function(X)
        scores = scores if scores.ndim > 1 else np.column_stack([0 * scores, scores])
        return np.asarray(log_softmax(scores, axis=1))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    @takes_dask
    def predict_proba(self, X: Any) -> Array:
        return np.asarray(np.exp(self.predict_log_proba(X)))

    def _class_factors(self, y: Array, counts: Array) -> Array:
        used, factors = counts > 0, np.zeros(len(y))
        classes, labels = np.unique(y[used], return_inverse=True)
        if self.class_weight == "balanced":
            factors[used] = 1 / np.bincount(labels, counts[used])[labels]
        else:
            factors[used] = compute_class_weight(self.class_weight, classes=classes, y=y[used])[
                labels
            ]
        return factors

    def _given_loss(self) -> losses.Loss:
        if isinstance(self.loss, str):
            return _LOSSES[require_option(self.loss, _LOSSES, "loss")]
        return as_loss(self.loss)

    def _loss(self, rows: Rows, unexplained: float) -> tuple[losses.Loss, float]:
        if not _has_probabilities(self):
            return self._given_loss(), 1.0
        return losses.Softmax() if len(rows.targets) > 1 else losses.Logistic(), 1 / 4
