import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from invprob.estimators import KernelClassifier, KernelRegressor

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("client")]
RNG = np.random.default_rng(0)
X = RNG.standard_normal((30_000, 3)) * [1, 50, 0] + [0, 1000, 7]
X = X[np.argsort(X[:, 0])]
TRUTH = np.sin(2 * X[:, 0]) + (X[:, 1] - 1000) / 50
Y = TRUTH + 0.3 * RNG.standard_normal(len(X))
FIXED = {"bandwidth": 0.7, "lam": 1e-5, "centers": X[::600], "tol": 1e-13}
LAZY = da.from_array(X, (7000, 2))


def test_weighted_outputs_are_predicted_as_in_one_process():
    y, weights = np.column_stack([Y, 100 - Y**2]), np.maximum(X[:, 0] + 0.6, 0)
    here = KernelRegressor(**FIXED).fit(X, y, weights)
    there = KernelRegressor(**FIXED).fit(LAZY, da.from_array(y, 9000), weights)
    mean, deviation = there.predict(LAZY, return_std=True)
    assert isinstance(mean, da.Array) and mean.chunks == (LAZY.chunks[0], (2,))
    assert_allclose(mean.compute(), here.predict(X), atol=1e-4)
    assert_allclose(there.noise_, here.noise_, rtol=1e-6)
    assert_allclose(deviation[-7000::50].compute(), here.predict(X[-7000::50], True)[1], rtol=0.05)
    assert (there.objective_, there.lam_) == pytest.approx((here.objective_, here.lam_))


def test_parquet_with_automatic_settings(client, tmp_path, monkeypatch):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=Y)
    for number, rows in enumerate([frame[:25_000], frame[:0], frame[25_000:]]):
        rows.to_parquet(tmp_path / f"{number}.parquet")
    table, gather, received = dd.read_parquet(tmp_path), client.gather, []

    def counted(futures):
        results = gather(futures)
        received.extend(len(result.X) for result in results if hasattr(result, "X"))
        return results

    with monkeypatch.context() as patch:
        patch.setattr(client, "gather", counted)
        there = KernelRegressor(centers=100).fit(table[list("abc")], table["y"])
    here = KernelRegressor(centers=100).fit(X, Y)
    errors = np.std([there.predict(table[list("abc")]).compute(), here.predict(X)] - TRUTH, axis=1)
    assert errors[0] < 1.5 * errors[1] < 0.03 and max(received) == 20_000
    assert there.score(table[list("abc")], table["y"]) == pytest.approx(here.score(X, Y), abs=0.01)
    assert there.converged_ and list(there.feature_names_in_) == list("abc")
    with pytest.raises(ValueError, match="feature names"):
        there.predict(table[list("bac")])


def test_a_raw_table_whose_parts_have_their_own_levels():
    rng = np.random.default_rng(1)
    shop, effects = rng.integers(1000, size=len(X)), rng.normal(size=1000)
    frame = pd.DataFrame(
        {
            "x": np.where(X[:, 0] > 3, np.nan, X[:, 0]),
            "side": np.where(X[:, 0] > 1, 7, 3),
            "shop": [f"shop {k}" for k in shop],
            "id": [f"row {k}" for k in range(len(X))],
        }
    )
    truth = np.minimum(X[:, 0], 3) / 2 + (X[:, 0] > 1) + effects[shop]
    table = dd.from_pandas(frame.assign(y=truth + (Y - TRUTH)), 3).astype({"side": "category"})
    options = {"bandwidth": 5.0, "lam": 1e-5, "centers": 60}
    there = KernelRegressor(**options).fit(table[list(frame)], table["y"])
    here = KernelRegressor(**options).fit(frame.astype({"side": "category"}), truth + (Y - TRUTH))
    assert there.encoding_.names == here.encoding_.names and there.n_features_in_ == 4
    lazy = there.predict(table[list(frame)]).compute()
    assert_allclose(lazy, there.predict(frame))
    assert np.std(lazy - truth) < 0.08
    # Were a row's own target in its level's mean, the noise would seem lower.
    assert there.noise_ == pytest.approx(here.noise_, rel=0.01)


@pytest.mark.parametrize("names", [["low", "high"], ["low", "high", "single"]])
def test_classes_are_those_of_the_whole_table(names):
    labels = np.array(names, object)[1 * (Y > 1)]
    labels[12_345] = names[-1]
    frame = dd.from_pandas(pd.DataFrame(X).assign(label=labels), npartitions=3)
    options = FIXED | {"loss": "square", "class_weight": "balanced"}
    here = KernelClassifier(**options).fit(X, labels)
    there = KernelClassifier(**options).fit(frame[[0, 1, 2]].to_dask_array(), frame["label"])
    assert_array_equal(there.classes_, here.classes_)
    assert_allclose(there.decision_function(LAZY).compute(), here.decision_function(X), atol=1e-4)
    assert np.mean(there.predict(LAZY).compute() == here.predict(X)) > 0.9999


@pytest.mark.parametrize(
    ("loss", "edges"), [("logistic", [0]), ("logistic", [-1, 1]), ("squared_hinge", [0])]
)
def test_smooth_losses_are_certified(loss, edges):
    labels, options = np.digitize(Y, edges), FIXED | {"loss": loss, "lam": 1e-3, "tol": 1e-8}
    here = KernelClassifier(**options).fit(X, labels)
    there = KernelClassifier(**options | {"tol": 1e-4}).fit(LAZY.rechunk(15_000), labels)
    assert -here.gap_ - 1e-12 <= there.objective_ - here.objective_ <= there.gap_ + 1e-12
    assert there.gap_ <= 1e-4 * there.objective_
    assert np.mean(there.predict(LAZY).compute() == here.predict(X)) > 0.995


def test_a_table_no_larger_than_the_sample_is_fitted_exactly():
    there = KernelRegressor().fit(LAZY[::150], Y[::150])
    assert_array_equal(
        there.predict(X[:9]), KernelRegressor().fit(X[::150], Y[::150]).predict(X[:9])
    )


def test_probabilities_are_lazy_and_keep_single_precision():
    model = KernelClassifier(lam=1e-3, bandwidth=1.0).fit(X[::300], Y[::300] > 0)
    lazy = model.predict_proba(LAZY.astype(np.float32))
    expected = model.predict_proba(X.astype(np.float32))
    model.fit(X[::300], Y[::300] < 0)
    assert lazy.dtype == np.float32
    assert_allclose(lazy.compute(), expected, atol=1e-5)


def test_bad_input_is_named():
    for message, call in {
        "not split like X": lambda: KernelRegressor().fit(LAZY, da.from_array(Y[1:], -1)),
        "NaN": lambda: KernelRegressor().fit(LAZY, Y * np.nan),
        "centers=None": lambda: KernelRegressor(centers=None).fit(LAZY, Y),
        "on a cluster": lambda: KernelRegressor(loss="absolute").fit(LAZY, Y),
        "nothing to fit": lambda: KernelRegressor().fit(LAZY, Y, 0 * Y),
        "1 axes": lambda: KernelRegressor().fit(LAZY[:, 0], Y),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("level", [1.0, 0.1, 1e9 / 7])
def test_a_constant_target_is_the_intercept(level):
    model = KernelRegressor(centers=20).fit(LAZY, np.full(len(X), level))
    assert model.converged_
    assert_allclose(model.predict(X[::999]), level)


@pytest.mark.parametrize("shuffle", ["p2p", "tasks"])
def test_rows_stay_paired_after_a_shuffle(shuffle):
    frame = pd.DataFrame({"key": np.arange(600) % 50, "x": X[::50, 0], "y": np.sin(X[::50, 0])})
    weights = dd.from_pandas(pd.DataFrame({"key": np.arange(50), "w": np.arange(50) % 2}), 5)
    frame.loc[frame["key"] % 2 == 0, "y"] = 100
    merged = dd.from_pandas(frame, 12).merge(weights, shuffle_method=shuffle, broadcast=False)
    columns = merged[["x"]], merged["y"], merged["w"]
    model = KernelRegressor(lam=1e-6, bandwidth=1.0).fit(*columns)
    assert model.score(*columns) > 0.999

    held = merged.persist()
    errors = model.predict(held[["x"]]).compute() - held["y"].compute()
    assert abs(errors * held["w"].compute()).max() < 0.05


def test_chunks_of_no_rows():
    gappy = da.from_array(X, ((0, 10_000, 0, 20_000, 0), 2))
    model = KernelRegressor(**FIXED).fit(gappy, da.from_array(Y, ((30_000, 0),)), np.ones(len(Y)))
    expected = KernelRegressor(**FIXED).fit(X, Y).score(X, Y)
    assert model.score(gappy, Y) == pytest.approx(expected)


def test_masked_chunks_are_refused():
    masked, model = da.ma.masked_greater(LAZY, 1100), KernelRegressor(**FIXED)
    with pytest.raises(ValueError, match="X has masked"):
        model.fit(masked, Y)
    with pytest.raises(ValueError, match="X has masked"):
        model.fit(X[::300], Y[::300]).predict(masked).compute()


def test_all_rows_are_fitted_on_the_scale_that_the_pilot_chose(client):
    rng = np.random.default_rng(1)
    X = rng.uniform(-1, 1, (30_000, 3))
    mean = 100 * np.exp(X @ [1.2, -0.8, 0.5])
    y = mean * rng.lognormal(-(0.4**2) / 2, 0.4, len(X))
    model = KernelRegressor(centers=200).fit(da.from_array(X, 10_000), da.from_array(y, 10_000))
    assert model.settings_["power"] == 0
    assert np.linalg.norm(model.predict(X) - mean) < 0.05 * np.linalg.norm(mean)
