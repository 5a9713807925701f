"""The default estimators on raw tables, against CatBoost's defaults."""

import time

import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error


def scores(model, X, y, X_test, y_test):
    """The fit's seconds, the test RMSE or log-loss, and for two classes the AUC."""
    start = CLOCK()
    model.fit(X, y)
    result = {"seconds": CLOCK() - start}
    if not hasattr(model, "predict_proba"):
        return result | {"error": root_mean_squared_error(y_test, model.predict(X_test))}
    probabilities = model.predict_proba(X_test)
    if len(model.classes_) == 2:
        result["AUC"] = roc_auc_score(y_test == model.classes_[1], probabilities[:, 1])
    return result | {"error": log_loss(y_test, probabilities, labels=model.classes_)}


CLOCK = time.process_time


def catboost(X, y, X_test, y_test, threads=-1):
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
    model = kind(cat_features=strings, thread_count=threads, verbose=0, allow_writing_files=False)
    return scores(model, X, y, X_test, y_test)
