import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import invprob as ip
from invprob.estimators import KernelClassifier, KernelRegressor


def documents(n, words, width):
    """Word counts, with a few common words and many rare ones, and a score."""
    rng = np.random.default_rng(0)
    odds = 1 / np.arange(3, words + 3)
    used, effects = rng.choice(words, (n, 12), p=odds / odds.sum()), rng.normal(size=words)
    columns = rng.choice(width, words, replace=False)[used]
    entries = np.ones(used.size), (np.repeat(np.arange(n), 12), columns.ravel())
    return sparse.coo_matrix(entries, (n, width)).tocsr(), effects[used].sum(axis=1)


X, y = documents(200, 1500, 1500)
X, NEW, y = sparse.vstack([X[:140], X[:10]]), X[140:], np.r_[y[:140], y[:10] + 1]


@pytest.mark.parametrize("centers", [None, 40])
@pytest.mark.parametrize(
    "kernel",
    [
        ip.kernels.Linear(2.0),
        2 * ip.kernels.Matern(1.5, 3) * ip.kernels.Polynomial() + ip.kernels.Gaussian(4),
    ],
    ids=["linear", "algebra"],
)
def test_wide_sparse_rows_give_what_dense_ones_do(kernel, centers, tmp_path):
    options = {"lam": 1e-2, "centers": centers, "selection": "uniform", "tol": 1e-13}
    model = KernelRegressor(kernel, **options).fit(X, y)
    dense = KernelRegressor(kernel, standardize=False, **options).fit(X.toarray(), y)
    for ours, theirs in zip(
        model.predict(NEW, False, True), dense.predict(NEW, False, True), strict=True
    ):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    assert_allclose(model.loo_residuals(X, y), dense.loo_residuals(X, y), atol=1e-5)
    assert_allclose(model.predict(NEW[:1].toarray()), model.predict(NEW)[:1])
    assert model.function_.kernel.rows.shape[0] == len(dense.centers_)
    ip.save(model, tmp_path / "model")
    assert_array_equal(ip.load(tmp_path / "model").predict(NEW), model.predict(NEW))


def test_narrow_sparse_rows_are_dense_ones():
    narrow = sparse.random_array((60, 5), density=0.2, rng=0)
    models = [KernelRegressor().fit(x, y[:60]) for x in (narrow, narrow.toarray())]
    assert_array_equal(*(model.predict(narrow) for model in models))


def test_ten_million_columns_are_classified_as_well_as_by_logistic_regression():
    counts, score = documents(1500, 3000, 10**7)
    labels = score > np.median(score)
    KernelClassifier().fit(X, y > 0)  # imports take memory too
    tracemalloc.start()
    model = KernelClassifier().fit(counts[:500], labels[:500])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    used = counts[:, np.unique(counts.indices)]
    peers = [LogisticRegression(C=C).fit(used[:500], labels[:500]) for C in (0.1, 1, 10, 100)]
    best = max(peer.score(used[500:], labels[500:]) for peer in peers)
    assert model.score(counts[500:], labels[500:]) > best - 0.02
    assert peak < 70e6


def test_what_needs_dense_rows_says_so():
    with pytest.raises(ValueError, match="Laplacian would need it dense"):
        KernelRegressor("laplacian").fit(X, y)
    with pytest.raises(ValueError, match="Give a count"):
        KernelRegressor(centers=X[:5].toarray()).fit(X, y)
    with pytest.raises(AttributeError, match="dense"):
        KernelRegressor("linear", loss="huber").fit(X, y).gradient(NEW)
