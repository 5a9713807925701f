"""Kernels, kernel ridge regression and the estimators, beside scikit-learn and SciPy."""

import tempfile
import warnings
from functools import partial

import joblib
import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist
from sklearn import gaussian_process
from sklearn.datasets import load_digits, make_classification
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    HuberRegressor,
    LogisticRegression,
    PoissonRegressor,
    QuantileRegressor,
    Ridge,
    RidgeClassifier,
    RidgeCV,
)
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, LinearSVC

import invprob as ip
from benchmarks.survey.cases import Floor, Growth, Race
from invprob.estimators import KernelClassifier, KernelRegressor
from invprob.rkhs.kernels import Gaussian, Laplacian, Linear, Matern, PeriodicSobolev, Polynomial

TESTS = 500


def points(n, d, dtype=float):
    """Features that depend on at most six hidden ones, as those of images and sensors do."""
    rng = np.random.default_rng(n + d)
    if d <= 12:
        return rng.normal(size=(n, d)).astype(dtype)
    hidden = np.tanh(rng.normal(size=(n, 6)) @ rng.normal(size=(6, d)) / 2)
    return (1.3 * hidden + 0.3 * rng.normal(size=(n, d))).astype(dtype)


def regression(n, d, dtype=float, outputs=(), noise=0.2):
    """X, y, the points to predict, and the root mean square error of predictions there."""
    X, rng = points(n + TESTS, d, dtype), np.random.default_rng(0)
    first, second = (X @ rng.normal(size=(d, *outputs)) / d**0.5 for _ in range(2))
    truth = np.sin(2 * first) + second**2 / 2
    y = (truth[:n] + noise * rng.normal(size=truth[:n].shape)).astype(dtype)
    return X[:n], y, X[n:], lambda values: np.mean((values - truth[n:]) ** 2) ** 0.5


def classification(n, d, classes):
    """The same with labels, and the share of wrong ones."""
    X, y = make_classification(
        n + TESTS, d, n_informative=d - 2, n_classes=classes, class_sep=1.5, random_state=0
    )
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X[:n], y[:n], X[n:], lambda labels: np.mean(labels != y[n:])


def rbf(bandwidth):
    return {"kernel": "rbf", "gamma": 0.5 / bandwidth**2}


def predictions(model, X, y, T):
    with warnings.catch_warnings(action="ignore"):  # a peer may stop at its limit of steps
        return model.fit(X, y).predict(T)


def race(name, data, ours, **peers):
    """Each side fits and then predicts. `ours` is an estimator, or a function of X, y and T."""
    *data, error = data
    jobs = {
        peer: partial(predictions, model, *data) if hasattr(model, "fit") else partial(model, *data)
        for peer, model in {"": ours, **peers}.items()
    }
    return Race(name, jobs.pop(""), jobs, error)


def products():
    """Kernel matrices and products; errors are relative, against distances taken in float64"""

    def gaussian(n, d, dtype=float):
        X, h = points(n, d, dtype), d**0.5
        exact = np.exp(-cdist(X[:50], X, "sqeuclidean") / (2 * d))
        return X, Gaussian(h), partial(rbf_kernel, gamma=0.5 / d), exact

    def matrix(name, X, kernel, peer, exact=None):
        exact = peer(X[:50], X) if exact is None else exact
        return Race(
            f"matrix, {name}",
            partial(kernel, X),
            {"scikit-learn": partial(peer, X)},
            lambda K: abs(K[:50] - exact).max() / exact.max(),
        )

    def product(name, columns, X, kernel, peer, exact=None):
        v = np.random.default_rng(0).normal(size=(columns, len(X))).astype(X.dtype)
        exact = v @ (peer(X[:50], X) if exact is None else exact).T
        return Race(
            f"product, {name}",
            partial(kernel.matvec, X, X, v),
            {"scikit-learn": lambda: v @ peer(X)},
            lambda Kv: abs(Kv[:, :50] - exact).max() / abs(exact).max(),
        )

    cubic = Polynomial(3, 1.0, 30**0.5), polynomial_kernel
    yield matrix("Gaussian, 20 × 3", *gaussian(20, 3))
    yield matrix("Gaussian, 350 × 784", *gaussian(350, 784))
    yield matrix("Gaussian, 3,001 × 1", *gaussian(3001, 1))
    yield matrix("Gaussian, 2,500 × 784", *gaussian(2500, 784))
    yield matrix("Gaussian, 2,500 × 784, float32", *gaussian(2500, 784, np.float32))
    yield matrix("Laplacian, 2,000 × 60", points(2000, 60), Laplacian(60), laplacian_kernel)
    matern = gaussian_process.kernels.Matern(2.0, nu=2.5)
    yield matrix("Matérn 5/2, 1,500 × 300", points(1500, 300) / 9, Matern(2.5, 2.0), matern)
    yield matrix("cubic, 3,000 × 30", points(3000, 30), *cubic)
    yield product("Gaussian, 3,000 × 784", 1, *gaussian(3000, 784))
    yield product("Gaussian, 4,000 × 5, 300 vectors", 300, *gaussian(4000, 5))
    yield product("cubic, 4,000 × 30", 1, points(4000, 30), *cubic)
    X, v = points(3000, 3), np.ones(3000)
    for name, kernel in (
        ("periodic", PeriodicSobolev()),
        ("Gaussian × linear", Gaussian() * Linear()),
    ):
        ours, unit = (partial(k.matvec, X, X, v) for k in (kernel, Gaussian()))
        yield Floor(f"product, {name}, 3,000 × 3", ours, "a Gaussian product", unit)


def fit(kernel, lam, X, y, T):
    return ip.tikhonov(ip.Sampling(ip.RKHS(kernel), X), y.T, lam).f(T).T


def ridge():
    """`tikhonov` on `Sampling` and `Nystrom`, then 500 predictions, whose error is shown"""

    def given(name, data, kernel, lam, options):
        peer = KernelRidge(alpha=len(data[0]) * lam, **options)
        return race(name, data, partial(fit, kernel, lam), KernelRidge=peer)

    def gaussian(name, data, bandwidth, lam):
        return given(name, data, Gaussian(bandwidth), lam, rbf(bandwidth))

    yield gaussian("20 × 1", regression(20, 1), 1.0, 1e-3)
    yield gaussian("300 × 4", regression(300, 4), 2.0, 1e-4)
    yield gaussian("1,500 × 784", regression(1500, 784), 28.0, 1e-4)
    yield gaussian("3,000 × 7, float32", regression(3000, 7, np.float32), 2.5, 1e-5)
    yield gaussian("5,000 × 12", regression(5000, 12), 3.0, 1e-5)
    yield gaussian("4,500 × 3, narrow, λ = 1e-9", regression(4500, 3, noise=0), 0.3, 1e-9)
    yield gaussian("4,500 × 6, 200 outputs", regression(4500, 6, outputs=[200]), 2.0, 1e-5)
    laplacian, cubic = {"kernel": "laplacian", "gamma": 1 / 8}, {"kernel": "poly"}
    yield given("Laplacian, 5,000 × 8", regression(5000, 8), Laplacian(8.0), 1e-6, laplacian)
    yield given("cubic, 4,500 × 9", regression(4500, 9), Polynomial(3, 1.0, 3.0), 1e-6, cubic)

    def interpolated(X, y, T):
        return RBFInterpolator(X, y, kernel="gaussian", epsilon=0.5**0.5, degree=-1)(T)

    yield race(
        "interpolation, 4,500 × 8",
        regression(4500, 8, noise=0),
        partial(fit, Gaussian(1.0), 0),
        RBFInterpolator=interpolated,
        KernelRidge=KernelRidge(alpha=0, **rbf(1.0)),
    )
    features = Nystroem(n_components=1500, random_state=0, **rbf(2.0))
    yield race(
        "automatic λ, 1,500 × 5",
        regression(1500, 5),
        partial(fit, Gaussian(2.0), "auto"),
        RidgeCV=make_pipeline(features, RidgeCV(np.logspace(-4, 2, 25), fit_intercept=False)),
    )

    plane = regression(3500, 2)[:3]
    automatic, fixed = (partial(fit, Gaussian(), lam, *plane) for lam in ("auto", 1e-5))
    yield Floor("automatic λ, 3,500 × 2", automatic, "a given λ", fixed)

    def restricted(X, y, T):
        A = ip.Nystrom(ip.RKHS(Gaussian(X.shape[1] ** 0.5)), X, 400)
        return A.function(ip.tikhonov(A, y, 1e-6, tol=1e-4).f)(T)

    for n, d in (40_000, 5), (15_000, 784):
        features = Nystroem(n_components=400, random_state=0, **rbf(d**0.5))
        peer = make_pipeline(features, Ridge(n * 1e-6, fit_intercept=False))
        yield race(f"400 centres, {n:,} × {d}", regression(n, d), restricted, Nystroem=peer)


def regressors():
    """`KernelRegressor`: a fit and 500 predictions, whose error is shown"""

    def ours(lam, **options):
        return KernelRegressor(**{"bandwidth": 2.0, "lam": lam, "standardize": False} | options)

    def on_features(linear):
        return make_pipeline(Nystroem(n_components=300, random_state=0, **rbf(2.0)), linear)

    peer = KernelRidge(alpha=0.05, **rbf(2.0))
    yield race("50 × 4", regression(50, 4), ours(1e-3), KernelRidge=peer)
    data, peer = regression(2000, 4, outputs=[100]), KernelRidge(alpha=0.2, **rbf(2.0))
    yield race("2,000 × 4, 100 outputs", data, ours(1e-4), KernelRidge=peer)
    linear = ours(1e-4, kernel="linear", bandwidth=1.0)
    yield race("linear, 15,000 × 40", regression(15_000, 40), linear, Ridge=Ridge(1.5))

    def with_bands(model, X, y, T):
        return model.fit(X, y).predict(T, return_std=True)[0]

    process = GaussianProcessRegressor(RBF(2.0), alpha=0.25, optimizer=None)
    yield race(
        "error bands, 2,500 × 8",
        regression(2500, 8),
        partial(with_bands, ours(1e-4, fit_intercept=False)),
        GaussianProcessRegressor=partial(with_bands, process),
    )
    data, tube = regression(3000, 4), ours(1e-4, loss="epsilon_insensitive", epsilon=0.1)
    yield race("ε-insensitive, 3,000 × 4", data, tube, SVR=SVR(C=1 / 0.3, **rbf(2.0)))
    peer = SVR(C=1 / 0.3, epsilon=0, **rbf(2.0))
    yield race("absolute, 3,000 × 4", data, ours(1e-4, loss="absolute"), SVR=peer)
    peer = on_features(HuberRegressor(alpha=0.5, max_iter=1000))
    yield race("Huber, 3,000 × 4", data, ours(3e-5, loss="huber", epsilon=0.3), HuberRegressor=peer)
    peer = on_features(QuantileRegressor(alpha=1e-4))
    pinball = ours(1e-4, loss="pinball")
    yield race("pinball, 600 × 4", regression(600, 4), pinball, QuantileRegressor=peer)

    X, y, T, error = regression(10_000, 4, noise=0)
    counts = X, np.random.default_rng(0).poisson(np.exp(y.clip(max=5))), T
    yield race(
        "Poisson, 300 centres, 10,000 × 4",
        (*counts, lambda rates: error(np.log(rates))),
        ours(1e-4, loss="poisson", centers=300),
        PoissonRegressor=on_features(PoissonRegressor(alpha=1e-4, solver="newton-cholesky")),
    )
    for n, d in (20, 1), (400, 5):
        process = GaussianProcessRegressor(ConstantKernel() * RBF(np.ones(d)) + WhiteKernel())
        name = f"all automatic, {n} × {d}"
        yield race(name, regression(n, d), KernelRegressor(), GaussianProcessRegressor=process)
    grid = {"alpha": [0.01, 0.1, 1], "gamma": np.array([0.25, 1, 4]) / 784}
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3)
    yield race("all automatic, 1,000 × 784", regression(1000, 784), KernelRegressor(), grid=search)

    wide = regression(700, 100)[:3]
    rough, smooth = (
        partial(predictions, KernelRegressor(k), *wide) for k in ("laplacian", "gaussian")
    )
    yield Floor("all automatic, Laplacian, 700 × 100", rough, "the Gaussian", smooth)

    model = ours(1e-4).fit(*data[:2])
    with tempfile.TemporaryDirectory() as folder:

        def round_trip(save, load):
            save(model, f"{folder}/model")
            return load(f"{folder}/model").predict(data[2])

        theirs = {"joblib": partial(round_trip, joblib.dump, joblib.load)}
        yield Race("save and load", partial(round_trip, ip.save, ip.load), theirs, data[3])


def classifiers():
    """`KernelClassifier`: a fit and 500 predictions, with the share of wrong ones"""

    def ours(lam, loss, **options):
        return KernelClassifier(bandwidth=3.0, lam=lam, loss=loss, standardize=False, **options)

    def on_features(count, linear):
        return make_pipeline(Nystroem(n_components=count, random_state=0, **rbf(3.0)), linear)

    for n, classes in (100, 2), (4000, 2), (3000, 10):
        data, name = classification(n, 12, classes), f"hinge, {n:,} × 12, {classes} classes"
        yield race(name, data, ours(0.1 / n, "hinge"), SVC=SVC(C=10, **rbf(3.0)))
    data = classification(20_000, 12, 2)
    peer = on_features(300, LinearSVC(C=5))
    model = ours(1e-5, "squared_hinge", centers=300)
    yield race("squared hinge, 300 centres, 20,000 × 12", data, model, LinearSVC=peer)
    peer = on_features(300, LogisticRegression(C=5, solver="newton-cholesky"))
    model = ours(1e-5, "logistic", centers=300)
    yield race("logistic, 300 centres, 20,000 × 12", data, model, LogisticRegression=peer)
    data = classification(2000, 12, 26)
    peer = on_features(2000, LogisticRegression(C=50, max_iter=1000))
    model = ours(1e-5, "logistic")
    yield race("softmax, 2,000 × 12, 26 classes", data, model, LogisticRegression=peer)
    peer, model = on_features(500, RidgeClassifier(0.2)), ours(1e-5, "square", centers=500)
    data = classification(20_000, 12, 26)
    yield race("square, 500 centres, 20,000 × 12, 26 classes", data, model, RidgeClassifier=peer)

    X, y = load_digits(return_X_y=True)
    digits = X[::2], y[::2], X[1::2], lambda labels: np.mean(labels != y[1::2])
    grid = {"C": [0.1, 1, 10, 100], "gamma": [1e-4, 3e-4, 1e-3, 3e-3]}
    yield race(
        "all automatic, 899 digits", digits, KernelClassifier(), grid=GridSearchCV(SVC(), grid)
    )


def on_dask():
    """A Dask array of 4 chunks, on two worker processes of one thread"""
    from benchmarks.cluster import cluster, table

    model = KernelRegressor(bandwidth=4.0, lam=1e-6, centers=300)
    with cluster(workers=2):
        lazy = [column.persist() for column in table(400_000, 100_000)]
        local = partial(model.fit, *(column.compute() for column in lazy))
        yield Floor("300 centres, 400,000 × 10", partial(model.fit, *lazy), "in memory", local)


def growth():
    """Ten times the rows"""

    def job(model, d, n):
        X, y, T, _ = regression(n, d)
        return partial(predictions, model, X, y, T)

    exact = KernelRegressor(bandwidth=2.0, lam=1e-5)
    yield Growth("exact ridge, 5 features (n² entries)", partial(job, exact, 5), 1200)
    restricted = KernelRegressor(bandwidth=2.0, lam=1e-6, centers=200)
    yield Growth("200 centres, 5 features", partial(job, restricted, 5), 30_000)
    yield Growth("all automatic, 3 features", partial(job, KernelRegressor(), 3), 400)


GROUPS = [products, ridge, regressors, classifiers, on_dask, growth]
