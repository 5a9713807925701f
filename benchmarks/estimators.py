"""The estimators against scikit-learn: grid searches, Nyström features and prediction."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from joblib import parallel_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import tables
from benchmarks.harness import isolated, main, timed
from invprob.estimators import KernelClassifier, KernelRegressor

CENTERS, BANDWIDTH, LAM = 2000, 2.0, 1e-7


def error(name, predicted, y):
    """The share of wrong labels for magic, else the root mean square error."""
    return float(
        np.mean(predicted != y) if name == "magic" else np.mean((predicted - y) ** 2) ** 0.5
    )


def grid_search(name):
    """Five folds over 5 × 5 cells, on every core."""
    X, y, X_test, y_test = tables.whole_split(name, 5000)
    strengths, gammas = 10.0 ** np.arange(-1, 4), 4.0 ** np.arange(-2, 3) / X.shape[1]
    if name == "magic":
        model, grid = SVC(), {"svc__C": strengths, "svc__gamma": gammas}
    else:  # KernelRidge has no intercept, so its targets are centred for it.
        model = TransformedTargetRegressor(KernelRidge(kernel="rbf"), transformer=StandardScaler())
        prefix = "transformedtargetregressor__regressor__"
        grid = {prefix + "alpha": 1 / strengths, prefix + "gamma": gammas}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=5, n_jobs=-1)
    with parallel_config("loky", idle_worker_timeout=1):  # or this process would wait for them
        search.fit(X[:200], y[:200])  # starts the workers
        return fit_and_test(search, name, X, y, X_test, y_test)


def default_fit(name):
    model = KernelClassifier() if name == "magic" else KernelRegressor()
    model.fit(*tables.whole_split(name, 1000)[:2])  # loads the compiled code
    return fit_and_test(model, name, *tables.whole_split(name, 5000))


def load_compiled_code():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    KernelRegressor(bandwidth=0.1, lam=1e-3, centers=300).fit(X, X[:, 0])


def fit_and_test(model, name, X, y, X_test, y_test):
    seconds, _ = timed(lambda: model.fit(X, y), repeats=1)
    return seconds, error(name, model.predict(X_test), y_test)


def against_grid():
    """Defaults on 5,000 raw rows, against GridSearchCV over KernelRidge or SVC"""
    for name in tables.LARGE:
        seconds, ours = isolated(default_fit, name)[0]
        peer, theirs = isolated(grid_search, name)[0]
        yield {
            "table": name,
            "invprob (s)": seconds,
            "grid search (s)": peer,
            "ratio": peer / seconds,
            "our error": f"{ours:.4g}",
            "its error": f"{theirs:.4g}",
        }


def fit_flights(is_ours, is_square, n):
    X, y, X_test, y_test = tables.split(*tables.flights(), n)
    y, y_test = (y, y_test) if is_square else (y > 0, y_test > 0)

    def model(centers):
        if is_ours:
            kind = KernelRegressor if is_square else KernelClassifier
            return kind("gaussian", BANDWIDTH, LAM, centers=centers)
        features = Nystroem(gamma=0.5 / BANDWIDTH**2, n_components=centers, random_state=0)
        linear = Ridge(n * LAM) if is_square else LogisticRegression(C=1 / (n * LAM))
        warnings.simplefilter("ignore")  # it stops at its default limit of 100 steps
        return make_pipeline(features, linear)

    model(600).fit(X[:9000], y[:9000])  # loads the libraries and the compiled code
    seconds, fitted = timed(lambda: model(CENTERS).fit(X, y))
    kind = "flights" if is_square else "magic"
    return seconds, error(kind, fitted.predict(X_test[:20_000]), y_test[:20_000])


def compare_nystrom(is_square, n):
    (seconds, ours), memory = isolated(fit_flights, True, is_square, n)
    (peer, theirs), peer_memory = isolated(fit_flights, False, is_square, n)
    return {
        "n": n,
        "invprob (s)": seconds,
        "scikit-learn (s)": peer,
        "ratio": peer / seconds,
        "our error": f"{ours:.4g}",
        "its error": f"{theirs:.4g}",
        "our GB": memory,
        "its GB": peer_memory,
    }


def nystrom():
    """Flights with 2,000 centres, against Nystroem + Ridge"""
    for n in 55_000, 300_000:
        yield compare_nystrom(True, n)


def nystrom_logistic():
    """The same for whether a flight is late, against Nystroem + LogisticRegression"""
    yield compare_nystrom(False, 300_000)


def fit_memory_map(path, n):
    load_compiled_code()
    X = np.load(path, mmap_mode="r")
    noise = 0.1 * np.random.default_rng(1).normal(size=len(X))
    y = np.sin(X[:, 0]) * X[:, 1] + X[:, 2] + noise
    model = KernelRegressor(bandwidth=4.0, lam=LAM, centers=500)
    return fit_and_test(model, "synthetic", X[:n], y[:n], X[-10_000:], y[-10_000:])


def memory_map():
    """Synthetic rows of 8 features from a memory map, 500 centres; the noise alone is 0.1"""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "X.npy")
        np.save(path, np.random.default_rng(0).normal(size=(3_010_000, 8)))
        for n in 300_000, 1_000_000, 3_000_000:
            (seconds, rmse), memory = isolated(fit_memory_map, path, n)
            yield {
                "rows": n,
                "s": seconds,
                "s per million": seconds / n * 1e6,
                "test error": rmse,
                "GB beyond the mapped file": memory - path.stat().st_size / 1e9,
            }


def prediction():
    """Prediction by models of 5,000 rows with the same kernel and penalty, on scaled features"""
    gamma = 0.5 / BANDWIDTH**2
    pairs = {
        "diamonds": (KernelRegressor(), KernelRidge(alpha=0.1, kernel="rbf", gamma=gamma)),
        "magic": (KernelClassifier(loss="hinge"), SVC(C=10, gamma=gamma)),
    }
    for name, (ours, peer) in pairs.items():
        X, y, X_test, _ = tables.split(*getattr(tables, name)(), 5000)
        ours.set_params(bandwidth=BANDWIDTH, lam=0.1 / len(X)).fit(X, y)
        peer.fit(X, y)
        for rows, repeats in (1, 300), (100_000, 2):
            batch = np.resize(X_test, (rows, X.shape[1]))
            seconds, theirs = (timed(partial(m.predict, batch), repeats)[0] for m in (ours, peer))
            yield {
                "peer": type(peer).__name__,
                "rows": rows,
                "invprob (ms)": 1e3 * seconds,
                "scikit-learn (ms)": 1e3 * theirs,
                "ratio": theirs / seconds,
            }


if __name__ == "__main__":
    main(against_grid, nystrom, nystrom_logistic, memory_map, prediction)
