import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal

import invprob as ip
from invprob import storage
from invprob.estimators import KernelClassifier, KernelRegressor

SAVED = Path(__file__).parent / "saved"
X = np.column_stack([np.linspace(-2, 2, 30), np.cos(np.arange(30.0))])
y = np.sin(X[:, 0]) + X[:, 1]
labels = np.array(["a", "b", "c"], dtype=object)[np.digitize(y, [-0.5, 0.5])]
kernel = 2 * ip.kernels.Matern(2.5, [1.0, 2.0]) + ip.kernels.Linear() * ip.kernels.PeriodicSobolev()
f = ip.RKHS(kernel).function(X, np.stack([y, 1j * y]))


def examples():
    """What tests/saved holds, for each version of the format."""
    return {
        "function": f,
        "regressor": KernelRegressor(bandwidth=1.0, lam=1e-3).fit(X, y),
        "classifier": KernelClassifier(bandwidth=1.0, lam=1e-3, tol=1e-12).fit(X, labels),
    }


def outputs(model, new=X + 0.1):
    if isinstance(model, KernelRegressor):
        if model.loss != "square":
            return model.predict(new)
        mean, std = model.predict(new, return_std=True)
        return mean, std / model.noise_  # a file keeps the estimate of the noise that it was given
    return model(new) if callable(model) else model.decision_function(new)


def table(x):
    """Each kind of column, with too many shops for indicators."""
    rows = np.arange(len(x))
    return pd.DataFrame(
        {
            "x": np.where(rows % 7, x, np.nan),
            "side": np.where(rows % 3, "left", "right"),
            "size": pd.Categorical.from_codes(rows % 2, ["small", "large"], ordered=True),
            "time": pd.date_range("2024-01-01", periods=len(x), freq="7h", tz="Europe/Oslo"),
            "shop": (rows % 37).astype(str),
        }
    )


# Models that tuned themselves, as a later version would not. outputs.json has what they gave then.
TUNED = {
    "nystrom-1": X[:6] + 0.1,
    "hinge-1": X[:6] + 0.1,
    "table-2": table(X[:6, 0]),
    "season-2": np.arange(6.0)[:, None] + 100,
    "sparse-2": np.eye(6, 1200),
}


@pytest.fixture
def path(tmp_path):
    ip.save(f, tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "model",
    [
        KernelRegressor(centers=10, random_state=np.random.RandomState(0)),
        KernelRegressor(kernel, lam=np.float32(0.01), loss=ip.losses.Pinball(0.3), centers=X[:9]),
        KernelClassifier(loss="hinge", class_weight={"a": 2}),
    ],
)
def test_an_estimator_comes_back_exactly(model, path):
    ip.save(model.fit(X, labels if isinstance(model, KernelClassifier) else y), path)
    loaded = ip.load(path)
    assert_array_equal(outputs(loaded), outputs(model))
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert vars(loaded).keys() == vars(model).keys() and loaded.loss_ == model.loss_
    assert path.stat().st_size < 8000


def test_metadata_requests_come_back(path):
    model = KernelRegressor(bandwidth=1.0, lam=1e-3).fit(X, y)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
    ip.save(model, path)
    routing = ip.load(path).get_metadata_routing()
    assert routing.fit.requests == {"sample_weight": "w"}
    assert routing.score.requests == {"sample_weight": False}
    assert_array_equal(ip.load(path).predict(X), model.predict(X))


def test_a_private_model_behind_a_link_stays_private(path):
    path.chmod(0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    ip.save(2 * f, link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert_array_equal(ip.load(path).coefficients, 2 * f.coefficients)


def test_a_function_comes_back_into_its_space(path):
    assert_array_equal((ip.load(path) - f).coefficients, 0)


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
def test_files_of_every_version_load(version):
    for name, model in examples().items():
        loaded = ip.load(SAVED / f"{name}-{version}.invprob")
        assert_allclose(outputs(loaded), outputs(model), atol=1e-4)


@pytest.mark.parametrize("name", TUNED)
def test_tuned_models_of_every_version_predict_as_they_did(name, path):
    expected = json.loads((SAVED / "outputs.json").read_text())[name]
    ip.save(model := ip.load(SAVED / f"{name}.invprob"), path)
    for copy in model, ip.load(path):
        assert_allclose(outputs(copy, TUNED[name]), expected, rtol=1e-7)
    assert name == "sparse-2" or model.feature_importances_.sum() == pytest.approx(1)


def test_damage_is_an_error_or_harmless(path):
    whole = path.read_bytes()
    for at in range(0, len(whole), 23):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            try:
                loaded = ip.load(path)
            except ValueError as error:
                assert "damaged" in str(error)
            else:
                assert loaded.kernel == kernel
                assert_array_equal(loaded.coefficients, f.coefficients)


def write(path, version, model, array):
    with zipfile.ZipFile(path, "w") as archive:
        manifest = {"format": "invprob", "version": version, "model": model}
        archive.writestr("manifest.json", json.dumps(manifest))
        with archive.open("0.npy", "w") as member:
            np.save(member, array)


def test_newer_files_and_pickles_are_refused(path):
    write(path, storage.VERSION + 1, None, y)
    with pytest.raises(ValueError, match="Upgrade"):
        ip.load(path)
    write(path, 1, ["array", [0]], labels)
    with pytest.raises(ValueError, match="allow_pickle"):
        ip.load(path)


def test_sparse_rows_that_point_outside_their_matrix_are_refused(path):
    parts = [["list", [1.0]], ["list", [99]], ["list", [0, 1]]]
    write(path, 2, ["csr_array", [["tuple", parts], ["tuple", [1, 3]]]], y)
    with pytest.raises(ValueError, match=r"damaged.*indices"):
        ip.load(path)


def test_what_cannot_be_saved_leaves_the_old_file(path, monkeypatch):
    before = path.read_bytes()
    with pytest.raises(ValueError, match="not fitted"):
        ip.save(KernelRegressor(), path)
    with pytest.raises(TypeError, match="code of your own"):
        ip.save(KernelRegressor(lambda a, b: a @ b.T, lam=1.0).fit(X, y), path)
    monkeypatch.setattr(np, "save", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        ip.save(2 * f, path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
