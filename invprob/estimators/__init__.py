"""Kernel models that tune themselves, as scikit-learn estimators."""

from invprob.core.extras import require

require("sklearn", "estimators")
require("narwhals", "estimators")

from invprob.estimators.classifier import KernelClassifier  # noqa: E402
from invprob.estimators.regressor import KernelRegressor  # noqa: E402

__all__ = ["KernelClassifier", "KernelRegressor"]
