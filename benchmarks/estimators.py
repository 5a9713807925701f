"""The estimators against scikit-learn: grid searches, gradient boosting and Nyström features."""

import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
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

TABLES = "diamonds", "flights", "magic"
CENTERS, BANDWIDTH, LAM = 2000, 2.0, 1e-7


@cache
def table(name):
    return getattr(tables, name)()


def raw_split(name, n=None, seed=0):
    """n raw rows to fit (by default four fifths), and up to 20,000 others to test."""
    X, y = table(name)
    fit, test = np.split(np.random.default_rng(seed).permutation(len(X)), [n or len(X) * 4 // 5])
    return X[fit], y[fit], X[test[:20_000]], y[test[:20_000]]


def error(name, predicted, y):
    """The share of wrong labels for magic, else the root mean square error."""
    return float(
        np.mean(predicted != y) if name == "magic" else np.mean((predicted - y) ** 2) ** 0.5
    )


@cache
def grid_search(name, seed):
    """The whole grid on the first split, and its best seven cells on the others."""
    X, y, X_test, y_test = raw_split(name, 5000, seed)
    strengths, gammas = 10.0 ** np.arange(-1, 4), 4.0 ** np.arange(-2, 3) / X.shape[1]
    if name == "magic":
        model, grid = SVC(), {"svc__C": strengths, "svc__gamma": gammas}
    else:  # KernelRidge has no intercept, so its targets are centred for it.
        model = TransformedTargetRegressor(KernelRidge(kernel="rbf"), transformer=StandardScaler())
        prefix = "transformedtargetregressor__regressor__"
        grid = {prefix + "alpha": 1 / strengths, prefix + "gamma": gammas}
    if seed:
        best = grid_search(name, 0)["cells"][:7]
        grid = [{key: [value] for key, value in cell.items()} for cell in best]
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=5)
    seconds, _ = timed(lambda: search.fit(X, y), repeats=1)
    results = search.cv_results_
    return {
        "seconds": seconds,
        "error": error(name, search.predict(X_test), y_test),
        "cells": [results["params"][i] for i in np.argsort(results["rank_test_score"])],
    }


def default_model(name):
    return KernelClassifier() if name == "magic" else KernelRegressor()


def load_compiled_code():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    KernelRegressor(bandwidth=0.1, lam=1e-3, centers=300).fit(X, X[:, 0])


def fit_and_test(model, name, X, y, X_test, y_test):
    seconds, _ = timed(lambda: model.fit(X, y), repeats=1)
    return seconds, error(name, model.predict(X_test), y_test)


def against_grid():
    """Defaults on 5,000 raw rows: means of five splits; the search is timed once, on the first"""
    load_compiled_code()
    for name in TABLES:
        fits = [
            fit_and_test(default_model(name), name, *raw_split(name, 5000, s)) for s in range(5)
        ]
        seconds, ours = np.mean(fits, axis=0)
        peers = [grid_search(name, seed) for seed in range(5)]
        yield {
            "table": name,
            "invprob (s)": seconds,
            "grid search (s)": peers[0]["seconds"],
            "ratio": peers[0]["seconds"] / seconds,
            "our error": f"{ours:.4g}",
            "its error": f"{np.mean([peer['error'] for peer in peers]):.4g}",
        }


def against_boosting():
    """Defaults on four fifths of each table, against HistGradientBoosting with its defaults"""
    load_compiled_code()
    for name in TABLES:
        data, model = raw_split(name), default_model(name)
        trees = HistGradientBoostingClassifier if name == "magic" else HistGradientBoostingRegressor
        peer, theirs = fit_and_test(trees(random_state=0), name, *data)
        seconds, ours = fit_and_test(model, name, *data)
        yield {
            "table": name,
            "method": f"{model.method_}, {len(model.centers_)} centres",
            "invprob (s)": seconds,
            "boosting (s)": peer,
            "our error": f"{ours:.4g}",
            "its error": f"{theirs:.4g}",
        }


def fit_flights(loss, side):
    X, y, X_test, y_test = tables.split(*table("flights"), 300_000)
    is_square = loss == "square"
    y, y_test = (y, y_test) if is_square else (y > 0, y_test > 0)
    if side == "peer":
        features = Nystroem(gamma=0.5 / BANDWIDTH**2, n_components=CENTERS, random_state=0)
        linear = Ridge(len(X) * LAM) if is_square else LogisticRegression(C=1 / (len(X) * LAM))
        model = make_pipeline(features, linear)
        warnings.simplefilter("ignore")  # it stops at its default limit of 100 steps
    else:
        load_compiled_code()
        kind = KernelRegressor if is_square else KernelClassifier
        model = kind(bandwidth=BANDWIDTH, lam=LAM, centers=CENTERS, selection=side)
    return fit_and_test(model, "flights" if is_square else "magic", X, y, X_test, y_test)


def compare_nystrom(loss):
    (peer, theirs), peer_memory = isolated(fit_flights, loss, "peer")
    for selection in "pivoted", "uniform":
        (seconds, ours), memory = isolated(fit_flights, loss, selection)
        yield {
            "centres": selection,
            "invprob (s)": seconds,
            "scikit-learn (s)": peer,
            "ratio": peer / seconds,
            "our error": f"{ours:.4g}",
            "its error": f"{theirs:.4g}",
            "our GB": memory,
            "its GB": peer_memory,
        }


def nystrom():
    """Flights, 300,000 rows, 2,000 centres, against Nystroem + Ridge"""
    yield from compare_nystrom("square")


def nystrom_logistic():
    """The same for whether a flight is late, against Nystroem + LogisticRegression"""
    yield from compare_nystrom("logistic")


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
        X, y, X_test, _ = tables.split(*table(name), 5000)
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
    main(
        against_grid,
        against_boosting,
        nystrom,
        nystrom_logistic,
        memory_map,
        prediction,
    )
