import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import invprob as ip
from invprob.estimators import KernelClassifier, KernelRegressor
from invprob.estimators.encoding import learn

FIXED = {"bandwidth": 4.0, "lam": 1e-5}
SIZES = ["small", "medium", "large"]


def orders(n, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "city": rng.choice(np.array(["Oslo", "Lima", "Pune", None]), n),
            "size": pd.Categorical(rng.choice(SIZES, n), SIZES, ordered=True),
            "member": rng.random(n) < 0.5,
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(300, size=n), "D"),
            "wait": pd.to_timedelta(rng.integers(100, size=n), "h"),
            "id": [f"order {seed}-{k}" for k in range(n)],
        }
    )
    truth = (
        frame["x"].fillna(2.0)
        + frame["city"].map({"Oslo": 1, "Lima": -1, "Pune": 0}).fillna(2)
        + frame["size"].cat.codes
        + frame["member"]
        + np.cos(2 * np.pi * frame["day"].dt.day_of_week / 7)
        + frame["wait"].dt.total_seconds() / 2e5
    )
    return frame, truth.to_numpy(float)


def features(column):
    """Those of a column on its own."""
    frame = column.to_frame("c") if isinstance(column, pd.Series) else pl.DataFrame({"c": column})
    return learn(frame, np.arange(len(frame)), np.ones(len(frame)), False)[1]


def test_every_kind_of_column_is_learned_from_pandas_and_polars(tmp_path):
    (frame, y), (new, truth) = orders(300), orders(200, seed=1)
    model = KernelRegressor("gaussian", 12.0, 1e-8).fit(frame, y)
    assert model.encoding_.names == [
        *("x", "x (missing)", "city = Lima", "city = Oslo", "city = Pune", "city = None"),
        *("size", "member", "day", "day (week cos)", "day (week sin)", "wait"),
    ]
    predicted = model.predict(new)
    assert np.std(predicted - truth) < 0.01 * truth.std()

    def polars(frame):
        return pl.from_pandas(frame).cast({"size": pl.Enum(SIZES), "day": pl.Date})

    assert_allclose(model.predict(polars(new)), predicted)
    assert_allclose(model.fit(polars(frame), pl.Series(y)).predict(new), predicted)
    assert_allclose(model.predict(new[3:4]), predicted[3:4])
    ip.save(model, tmp_path / "model")
    for copy in ip.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict(new), model.predict(new))


DATES = [dt.date(1970, 1, 3), None, dt.date(1969, 12, 31)]
NUMBERS = [2.0, None, -1.0]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(NUMBERS, dtype="Int64"),
        pd.Series(NUMBERS, dtype=object),
        pd.Series([Decimal(2), None, Decimal(-1)]),
        pd.Series(DATES),
        pd.Series(DATES, dtype="date32[pyarrow]"),
        pd.Series(DATES, dtype="datetime64[ns]").dt.tz_localize("Asia/Tokyo"),
        pd.Series(DATES, dtype="datetime64[s]").dt.to_period("D"),
        pd.Series(["1970-01-03T00:00:00Z", "", "1969-12-31"]),
        pd.Series(pd.to_timedelta(NUMBERS, "D")),
        pl.Series(DATES),
        pl.Series([2.0, np.nan, -1.0]),
    ],
    ids=lambda column: str(column.dtype),
)
def test_numbers_and_dates_however_they_are_stored(column):
    assert_allclose(features(column), [[2, 0], [-1, 1], [-1, 0]])


def test_text_is_a_number_only_if_it_has_fractions():
    assert_allclose(features(pd.Series(["2.5", "?", " 1"])), [[2.5, 0], [1, 1], [1, 0]])
    assert_allclose(features(pd.Series(["02139", "10001", "02139"])), [[1, 0], [0, 1], [1, 0]])


def test_a_time_is_read_on_the_clock_of_the_fit():
    times = pd.date_range("2024-03-01", periods=60, freq="5h", tz="America/Lima")
    frame = pd.DataFrame({"t": times, "x": 1.0})
    encoding, X = learn(frame, np.zeros(60), np.ones(60), False)
    assert_allclose(
        X[:, encoding.names.index("t (day cos)")], np.cos(times.hour * np.pi / 12), 0, 1e-9
    )
    assert_array_equal(encoding.transform(frame.assign(t=times.tz_convert("UTC"))), X)


def test_levels_are_matched_by_label_and_an_unseen_one_is_between_the_others():
    frame = pd.DataFrame({"code": pd.Categorical([7, 8] * 10)})
    model = KernelRegressor(**FIXED).fit(frame, [0.0, 2.0] * 10)
    for codes in [8.0, 7.0, np.nan], ["8", "7", "new"], pd.Categorical([8, 7, 9], [9, 8, 7]):
        assert_allclose(model.predict(pd.DataFrame({"code": codes})), [2, 0, 1], atol=1e-3)


def test_weights_are_repeats():
    frame, y = orders(80)
    counts = np.random.default_rng(0).integers(3, size=80)
    rows = np.repeat(np.arange(80), counts)
    weighted = KernelRegressor(**FIXED).fit(frame, y, counts)
    repeated = KernelRegressor(**FIXED).fit(frame.iloc[rows], y[rows])
    assert_allclose(weighted.predict(frame), repeated.predict(frame), atol=1e-6)


def shops(effect, n=1500, levels=250):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(levels, size=2 * n), rng.normal(size=2 * n)
    truth = 3 * x + effect * rng.normal(size=levels)[shop]
    frame = pd.DataFrame({"x": x, "shop": [f"shop {k}" for k in shop]})
    return frame[:n], truth[:n] + 0.3 * rng.normal(size=n), frame[n:], truth[n:]


def test_hundreds_of_levels_are_learned_beside_a_stronger_feature():
    frame, y, new, truth = shops(effect=0.5)
    model = KernelRegressor("linear").fit(frame, y)
    assert model.encoding_.names == ["x", "shop (mean 1)"]
    # Six rows a level leave an error of 0.3/√6 = 0.12 at best, and ignoring the shop 0.5.
    assert np.std(model.predict(new) - truth) < 0.15
    assert 0.32 < model.noise_ < 0.35 and 0.32 < model.loo_residuals(frame, y).std() < 0.35


def test_many_levels_alone_classify():
    frame, y, new, truth = shops(effect=30.0)
    model = KernelClassifier(**FIXED | {"lam": 1e-3}).fit(frame[["shop"]], y > 0)
    assert model.score(new[["shop"]], truth > 0) > 0.92


def test_levels_without_effect_give_no_feature():
    frame, y, *_ = shops(effect=0.0)
    assert learn(frame, y, np.ones(len(y)), False)[0].names == ["x"]


def test_copies_of_a_row_do_not_see_its_target():
    frame, y = orders(200)
    twice = pd.concat([frame[["x", "id"]]] * 2)
    assert learn(twice, np.tile(y, 2), np.ones(400), False)[0].names == ["x", "x (missing)"]


def test_gaps_in_an_array_and_gaps_that_the_fit_never_saw():
    frame, y = orders(100)
    X = frame[["x", "member"]].to_numpy(float)
    on_frame = KernelRegressor(**FIXED).fit(frame[["x", "member"]], y)
    assert_allclose(
        KernelRegressor(**FIXED).fit(X, y).predict(X), on_frame.predict(frame[["x", "member"]])
    )
    line = np.arange(11.0)[:, None]
    assert_allclose(KernelRegressor(**FIXED).fit(line, line[:, 0]).predict([[np.nan]]), 5)


def test_centres_may_be_rows_of_the_frame():
    frame, y = orders(100)
    model = KernelRegressor(**FIXED, centers=frame[:9]).fit(frame, y)
    assert {*map(tuple, model.centers_)} == {*map(tuple, model.encoding_.transform(frame[:9]))}


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ([[1], [2], [3]], TypeError, "'bad' holds values of type list"),
        ([1j, 2, 3], TypeError, "'bad' holds values of type complex"),
        ([1, np.inf, 3], ValueError, "'bad' holds an infinity in row 1"),
    ],
)
def test_an_unusable_column_is_named(values, error, message):
    with pytest.raises(error, match=message):
        KernelRegressor().fit(pd.DataFrame({"x": [1, 2, 3], "bad": values}), [1, 2, 3])


def test_a_column_that_changes_its_kind_is_named():
    frame, y = orders(50)
    model = KernelRegressor(**FIXED).fit(frame, y)
    with pytest.raises(ValueError, match="'day' held dates in the fit, but now holds numbers"):
        model.predict(frame.assign(day=1))
    with pytest.raises(ValueError, match=r"'x' held numbers.*'ten'"):
        KernelRegressor(**FIXED).fit(frame[["x"]].fillna(0), y).predict(
            pd.DataFrame({"x": ["ten"]})
        )
    with pytest.raises(ValueError, match=r"No column of \['id'\]"):
        model.fit(frame[["id"]], y)


@pytest.mark.parametrize("form", ["{:,.2f}", "${:,.0f}", "{:.0f}%"])
def test_amounts_as_a_spreadsheet_exports_them_are_numbers(form):
    amounts = np.random.default_rng(0).uniform(100, 90_000, 200)
    X = pd.DataFrame({"amount": list(map(form.format, amounts))})
    assert KernelRegressor().fit(X[:150], amounts[:150]).score(X[150:], amounts[150:]) > 0.999


def test_phases_that_differ_by_rounding_make_no_step_in_the_fit():
    rng = np.random.default_rng(0)
    days, area = rng.integers(0, 2000, 300), rng.uniform(30, 200, 300)
    X = pd.DataFrame({"area": area, "sold": pd.Timestamp("2018") + pd.to_timedelta(days, "D")})
    model = KernelRegressor().fit(X, area + days / 20 + 10 * rng.normal(size=300))
    later = X.assign(sold=X["sold"] + pd.Timedelta("1s"))
    assert abs(model.predict(later) - model.predict(X)).max() < 0.01


def test_one_row_as_a_series_is_refused_with_the_remedy():
    X = pd.DataFrame({"area": [1.0, 2, 3, 4], "city": list("abab")})
    with pytest.raises(ValueError, match=r"iloc\[\[0\]\]"):
        KernelRegressor().fit(X, [1, 2, 3, 4]).predict(X.iloc[0])
