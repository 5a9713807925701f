import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC

from invprob.estimators import KernelClassifier

rng = np.random.default_rng(0)
X, T = rng.normal(size=(2, 150, 2))
scores = X[:, 0] + X[:, 1] ** 2 + 0.5 * rng.normal(size=len(X))
weights = rng.random(len(X))
LINEAR = {"kernel": "linear", "bandwidth": 1.0, "lam": 1e-2, "standardize": False, "tol": 1e-12}


@pytest.mark.parametrize("centers", [None, 20])
@pytest.mark.parametrize("cuts", [[1], [0, 1, 2]])
def test_a_linear_kernel_gives_logistic_regression_and_ridge(cuts, centers):
    y, total = np.digitize(scores, cuts), weights.sum()
    ours = KernelClassifier(**LINEAR, centers=centers).fit(X, y, weights)
    theirs = LogisticRegression(C=100 / total, tol=1e-10).fit(X, y, weights)
    assert_allclose(ours.predict_proba(T), theirs.predict_proba(T), atol=1e-5)
    ours.set_params(loss="square").fit(X, y, weights)
    theirs = RidgeClassifier(total / 100).fit(X, y, weights)
    assert_allclose(ours.decision_function(T), theirs.decision_function(T), atol=1e-8)
    assert not hasattr(ours, "predict_proba")


@pytest.mark.parametrize("class_weight", [None, "balanced", {"high": 3.0}])
def test_the_hinge_gives_the_support_vector_machine(class_weight):
    y = np.where(scores > 1.5, "high", "low")
    theirs = SVC(C=5, gamma=0.5, class_weight=class_weight, tol=1e-7).fit(X, y)
    total = theirs.class_weight_[(y == "low") * 1].sum()
    ours = KernelClassifier(bandwidth=1.0, lam=0.2 / total, loss="hinge", standardize=False)
    ours.set_params(class_weight=class_weight, tol=1e-9).fit(X, y)
    assert_allclose(ours.decision_function(T), theirs.decision_function(T), atol=1e-3)
    assert len(ours.centers_) == len(theirs.support_)


@pytest.mark.parametrize("centers", [None, 30])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge", "square"])
def test_every_loss_tunes_itself(loss, centers):
    model = KernelClassifier(loss=loss, centers=centers).fit(X, scores > 1)
    assert model.converged_ and model.score(T, T[:, 0] + T[:, 1] ** 2 > 1) > 0.87


def test_a_class_without_weight_is_dropped():
    y = np.digitize(scores, [0, 1])
    weighted = KernelClassifier(lam=1e-3).fit(X, y, sample_weight=y != 1)
    dropped = KernelClassifier(lam=1e-3).fit(X[y != 1], y[y != 1])
    assert list(weighted.classes_) == [0, 2]
    assert_allclose(weighted.predict_proba(T), dropped.predict_proba(T))
