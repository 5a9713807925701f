import subprocess
import sys

import numpy as np
import pytest
from joblib import Parallel, delayed
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import invprob as ip
from invprob.estimators import KernelClassifier, KernelRegressor

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 3))
y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=len(X))


@parametrize_with_checks([KernelRegressor(), KernelClassifier(lam=1e-3)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks(
    [
        KernelClassifier(),
        KernelClassifier(loss="hinge"),
        KernelRegressor(loss="huber"),
        KernelRegressor(centers=30),
    ]
)
def test_scikit_learns_checks_with_validation_and_centres(estimator, check):
    check(estimator)


def test_pipelines_and_grid_searches():
    pipeline = make_pipeline(PCA(), KernelRegressor(bandwidth=2.0))
    search = GridSearchCV(pipeline, {"kernelregressor__lam": [1e-3, 10.0]}, cv=3).fit(X, y)
    assert search.best_params_ == {"kernelregressor__lam": 1e-3}
    gram = ip.kernels.Gaussian(2.0)(X)
    assert cross_val_score(KernelRegressor("precomputed"), gram, y, cv=3).min() > 0.8


def test_data_frames_and_string_labels():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(X, columns=list("abc"))
    labels = pandas.Series(np.where(y > 0, "up", "down"))
    model = KernelClassifier(lam=1e-3).fit(frame, labels)
    assert list(model.classes_) == ["down", "up"] and model.score(frame, labels) > 0.9
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[["b", "a", "c"]])


@pytest.mark.parametrize("backend", ["threading", pytest.param("loky", marks=pytest.mark.slow)])
def test_fits_in_parallel_equal_those_in_turn(backend):
    data = [
        (x, np.sin(x[:, 0]) + x[::-1, 1]) for x in np.random.default_rng(0).normal(size=(2, 700, 2))
    ]
    fits = (delayed(KernelRegressor(bandwidth=1.0).fit)(x, y) for x, y in data)
    for model, (x, y) in zip(Parallel(2, backend=backend)(fits), data, strict=True):
        alone = KernelRegressor(bandwidth=1.0).fit(x, y)
        assert_allclose(model.predict(x[:5]), alone.predict(x[:5]), atol=1e-9)


SCRIPT = """
import multiprocessing, sys
import numpy as np
from invprob.estimators import KernelRegressor
X = np.random.default_rng(0).normal(size=(700, 2))
KernelRegressor(bandwidth=1.0, lam=1e-3).fit(X[:200], X[:200, 0]).predict(X[:200])
assert "numba" not in sys.modules
def fit():
    KernelRegressor(bandwidth=1.0).fit(X, X[:, 0])
fit()
child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_small_fits_compile_nothing_and_a_fork_can_fit():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelRegressor(kernel="rbf"), "gaussian"),
        (KernelRegressor(loss="hinge"), "pinball"),
        (KernelRegressor(lam=-1.0), "lam"),
        (KernelRegressor(bandwidth=[1.0, 2.0]), "3 features"),
        (KernelRegressor(kernel=ip.kernels.Linear(), bandwidth=2.0), "its own"),
        (KernelRegressor(kernel="precomputed"), "square matrix"),
        (KernelRegressor(kernel=lambda a, b: -a @ b.T), "positive semi-definite"),
        (KernelRegressor(centers=0.5), "positive count"),
        (KernelRegressor(centers=100, memory=1e-4), "Raise memory"),
    ],
)
def test_bad_parameters_are_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def test_one_class_and_missing_targets_are_refused():
    with pytest.raises(ValueError, match="one class"):
        KernelClassifier().fit(X, y > 0, sample_weight=y > 0)
    with pytest.raises(ValueError, match="NaN"):
        KernelRegressor().fit(X, np.where(y > 0.9, np.nan, y))


def test_a_failed_refit_leaves_the_old_model_whole():
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = KernelClassifier(lam=0.01, bandwidth=1.0).fit(X, np.where(X[:, 0] > 0, "up", "down"))
    before = model.predict(X)
    with pytest.raises(ValueError, match="lam"):
        model.set_params(lam=-1).fit(X[:, :2], np.where(X[:, 0] > 0, "a", "b"))
    assert model.n_features_in_ == 3 and model.predict(X).tolist() == before.tolist()


def test_a_refit_keeps_nothing_of_the_old_model():
    X = np.random.default_rng(0).normal(size=(40, 1))
    model = KernelRegressor(lam=0.01, bandwidth=1.0).fit(X, X[:, 0])
    assert model.noise_ > 0
    assert not hasattr(model.set_params(loss="absolute").fit(X, X[:, 0]), "noise_")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"quantile": 0.9}, "pinball"),
        ({"quantile": 0.9, "loss": "absolute"}, "pinball"),
        ({"epsilon": 0.1}, "huber"),
    ],
)
def test_an_option_that_the_loss_would_ignore_is_refused(options, remedy):
    with pytest.raises(ValueError, match=f"would ignore.*{remedy}"):
        KernelRegressor(**options).fit([[0.0], [1.0]], [0.0, 1.0])
