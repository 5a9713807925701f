"""The default estimators on raw tables, against CatBoost's defaults and logistic regression."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import gmean
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import tables
from benchmarks.harness import isolated, main, timed
from invprob.estimators import KernelClassifier, KernelRegressor

WEAK = "lending_club", "german", "attrition", "HMDA", "wa_churn", "stackoverflow"


def scores(model, X, y, X_test, y_test):
    """The fit's seconds, the test RMSE or log-loss, and for two classes the AUC."""
    result = {"seconds": timed(lambda: model.fit(X, y), repeats=1)[0]}
    if not hasattr(model, "predict_proba"):
        return result | {"error": root_mean_squared_error(y_test, model.predict(X_test))}
    probabilities = model.predict_proba(X_test)
    if len(model.classes_) == 2:
        result["AUC"] = roc_auc_score(y_test == model.classes_[1], probabilities[:, 1])
    order = np.argsort(classes := np.asarray(model.classes_))  # CatBoost's are not sorted as text
    return result | {"error": log_loss(y_test, probabilities[:, order], labels=classes[order])}


def invprob(X, y, X_test, y_test):
    model = KernelRegressor() if y.dtype == float else KernelClassifier()
    return scores(model, X, y, X_test, y_test)


def catboost(X, y, X_test, y_test):
    """It gets strings as categorical features, gaps as they are, and dates as numbers."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    X, X_test = pd.DataFrame(X), pd.DataFrame(X_test)
    dates = X.select_dtypes("datetime").columns
    strings = list(X.select_dtypes(exclude=["number", "bool", "datetime"]).columns)
    X, X_test = (
        x.astype(dict.fromkeys(dates, "int64")).fillna(dict.fromkeys(strings, "missing"))
        for x in (X, X_test)
    )
    kind = CatBoostRegressor if y.dtype == float else CatBoostClassifier
    model = kind(cat_features=strings, verbose=0, allow_writing_files=False)
    return scores(model, X, y, X_test, y_test)


def logistic(X, y, X_test, y_test):
    """On indicators and standardised numbers, with its penalty from 5-fold cross-validation."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    features = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    options = {"scoring": "neg_log_loss", "l1_ratios": [0], "use_legacy_attributes": False}
    model = make_pipeline(features, LogisticRegressionCV(max_iter=1000, **options))
    return scores(model, X, y, X_test, y_test)


def split(name):
    return tables.whole_split(name) if name in tables.LARGE else tables.raw_split(name)


def in_turn(side, names):
    """The scores of one side, after first fits that load its libraries and compiled code."""
    for name in "concrete", "OJ":
        side(*split(name))
    return [side(*split(name)) for name in names]


@cache
def compared(names):
    (ours, _), (theirs, _) = (isolated(in_turn, side, names) for side in (invprob, catboost))
    return [
        {
            "table": name,
            "our error": f"{our['error']:.4g}",
            "its error": f"{its['error']:.4g}",
            "error ratio": our["error"] / its["error"],
            "invprob (s)": our["seconds"],
            "CatBoost (s)": its["seconds"],
            "time ratio": our["seconds"] / its["seconds"],
        }
        for name, our, its in zip(names, ours, theirs, strict=True)
    ]


def with_means(rows):
    means = {key: gmean([row[key] for row in rows]) for key in ("error ratio", "time ratio")}
    return [*rows, dict.fromkeys(rows[0], "") | {"table": "geometric mean"} | means]


def tuning():
    """RMSE or log-loss on the tables that the defaults were developed on, up to 5,000 rows"""
    return with_means(compared(tables.TUNING))


def held_out():
    """The same on tables that no default was chosen on"""
    return with_means(compared(tables.HELD_OUT))


def large():
    """The same on four fifths of three large tables"""
    return compared(tables.LARGE)


def simulated(rows, features, informative, slope, intercept):
    """Labels from a logistic model, of which the first features carry equal shares."""
    rng = np.random.default_rng(rows + features + informative)
    X = pd.DataFrame(rng.normal(size=(rows + 10_000, features))).add_prefix("x")
    logits = slope * X.iloc[:, :informative].sum(axis=1) / informative**0.5 + intercept
    y = rng.random(len(X)) < expit(logits)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def weak_signal():
    """AUC against regularised logistic regression"""
    cases = {name: split(name) for name in WEAK}
    for rows, features in (300, 10), (1000, 30), (2000, 60):
        for informative in 1, features:
            name = f"simulated: {rows} rows, {informative} of {features} features"
            cases[name] = simulated(rows, features, informative, slope=0.7, intercept=-2.5)
    for name, data in cases.items():
        ours, theirs = (side(*data)["AUC"] for side in (invprob, logistic))
        yield {"table": name, "our AUC": ours, "its AUC": theirs, "difference": ours - theirs}


def forecast():
    """CO₂ at Mauna Loa for 1994–2001, from the weeks before"""
    X, y = tables.co2()
    past = X["date"] < "1994"
    mean, std = KernelRegressor().fit(X[past], y[past]).predict(X[~past], return_std=True)
    errors = abs(mean - y[~past])
    yield {
        "RMSE (ppm)": float(np.mean(errors**2) ** 0.5),
        "share in the 95% band": float(np.mean(errors < 1.96 * std)),
        "the band's last half-width (ppm)": float(1.96 * std[-1]),
    }


if __name__ == "__main__":
    main(tuning, held_out, large, weak_signal, forecast)
