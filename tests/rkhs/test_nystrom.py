import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import invprob as ip
from invprob.compute import radial
from invprob.rkhs import nystrom, points, sketch
from invprob.rkhs.centers import draw
from invprob.rkhs.sketch import covariance

rng = np.random.default_rng(0)
X = rng.normal(size=(900, 3))
y = np.sin(2 * X[:, 0]) + X[:, 1] + 5 + 0.1 * rng.normal(size=len(X))
H = ip.RKHS(ip.kernels.Gaussian(1.0))
KERNELS = [H.kernel, ip.kernels.Matern(1.5, [1, 2, 3]) + ip.kernels.Linear()]


@pytest.fixture(params=["stored", "streamed"])
def route(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(nystrom, "_STORED_ENTRIES", 0)
        monkeypatch.setattr(sketch, "_FEWEST_BUCKETS", 1)
        monkeypatch.setattr(sketch, "_SKETCH_WORK", 0)
        monkeypatch.setattr(points, "_BLOCK_ENTRIES", 1)


def restricted_ridge(kernel, Z, w, lam, bias):
    """The values of the fit, by least squares on the centres' coefficients."""
    design = np.column_stack([kernel(X, Z), np.full(len(X), float(bias))])
    penalty = np.pad(np.linalg.cholesky(kernel(Z)).T, ((0, 0), (0, 1)))
    stacked = np.vstack([np.sqrt(w)[:, None] * design, np.sqrt(lam) * penalty])
    return design @ np.linalg.lstsq(stacked, np.pad(np.sqrt(w) * y, (0, len(Z))))[0]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("kernel", KERNELS)
def test_tikhonov_gives_ridge_regression_within_the_span(route, kernel, bias):
    w = np.random.default_rng(1).integers(3, size=len(X)) / len(X)
    A = ip.Nystrom(ip.RKHS(kernel), X, X[:60], weights=w)
    sol = ip.tikhonov(A, y, 1e-6, bias=bias, tol=1e-14)
    expected = restricted_ridge(kernel, X[:60], w, 1e-6, bias)
    assert_allclose(A.function(sol.f)(X) + sol.bias, expected, atol=1e-5)
    assert sol.iterations < 45


def test_coordinates_are_orthonormal_and_the_offers_hold(route):
    A = ip.Nystrom(H, X, 40)
    ip.check_operator(A)
    f = np.random.default_rng(1).normal(size=(2, 40))
    assert_allclose(H.norm(A.function(f)), np.linalg.norm(f, axis=1))
    assert_allclose(A @ f, A.function(f)(X), atol=1e-10)
    assert_allclose(A.H @ (y + 2j * y), (1 + 2j) * (A.H @ y))


@pytest.mark.parametrize("tol", [1e-1, 1e-3])
@pytest.mark.parametrize("bias", [False, True])
def test_a_loose_gap_is_still_a_bound(route, tol, bias):
    A = ip.Nystrom(H, X, 60)
    loose, tight = (ip.tikhonov(A, y, 1e-8, bias=bias, tol=t) for t in (tol, 1e-12))
    assert loose.objective - tight.objective <= loose.gap + 1e-14


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_slack_bounds_the_inverse_even_after_other_weights(kernel, monkeypatch):
    monkeypatch.setattr(sketch, "_FEWEST_BUCKETS", 1)
    monkeypatch.setattr(sketch, "_SKETCH_WORK", 0)
    rng = np.random.default_rng(4)
    A, w = ip.Nystrom(ip.RKHS(kernel), X * rng.standard_cauchy(X.shape), 50), rng.random(len(X))
    hessian = w.sum() * np.cov(A.matrix().T, aweights=w, bias=True) + np.eye(50)
    ceiling = A.primal_preconditioner(w, 1.0)(np.eye(50)) * A.preconditioner_slack(w, 1.0)
    assert 1 <= np.linalg.eigvals(ceiling @ hessian).real.min() < 6
    assert A.preconditioner_slack(w * (np.arange(len(X)) > 5), 1.0) is None


@pytest.mark.parametrize("profile", [radial.Profile(), radial.Profile(manhattan=True)])
def test_the_fused_normal_product_matches_the_matrix(profile):
    rng = np.random.default_rng(2)
    Z, v, w = rng.normal(size=(531, 3)), rng.normal(size=(2, 531)), rng.random(899)
    K = radial.plain_matrix(profile, np.ones(3), X[:899], Z, v.dtype)
    product = radial.normal_product(profile, np.ones(3), X[:899], Z, v, w, np.zeros(len(v)))
    assert_allclose(product, (v @ K.T * w) @ K, atol=1e-10)


@pytest.mark.parametrize("kernel", KERNELS)
def test_sums_over_groups_match_the_matrix(kernel):
    factors = np.random.default_rng(2).normal(size=(18, 50)).T
    expected = np.einsum("gi,gij->gj", factors, kernel(X, X[:531]).reshape(50, 18, -1))
    assert_allclose(kernel._group_sums(X, X[:531], factors), expected, atol=1e-12)


def test_the_sketch_is_exact_with_a_bucket_a_row_and_close_with_fewer():
    A, w = ip.Nystrom(H, X, 20), np.random.default_rng(3).dirichlet(np.ones(len(X)))
    features = A.matrix()
    expected = np.cov(features.T, aweights=w, bias=True)
    gram, mean = covariance(A.span, X, w, len(X))
    assert_allclose(np.tril(gram), np.tril(expected), atol=1e-12)
    assert_allclose(mean, w @ features)
    whiten = np.linalg.inv(np.linalg.cholesky(expected))
    lower = np.tril(covariance(A.span, X, w, 250)[0])
    ratios = np.linalg.eigvalsh(whiten @ (lower + np.tril(lower, -1).T) @ whiten.T)
    assert 0.4 < ratios[0] < ratios[-1] < 2


def test_the_preconditioner_is_the_same_from_raw_kernel_values_while_rounding_allows():
    A, w = ip.Nystrom(ip.RKHS(ip.kernels.Gaussian(3.0)), X, 60), np.full(len(X), 3 / len(X))
    centred = 3 * np.cov(A.matrix().T, bias=True)
    for lam, is_raw in (1e-3, True), (1e-10, False):
        product = A.primal_preconditioner(w, lam)(centred + lam * np.eye(60))
        assert A._sketch.is_raw == is_raw
        assert_allclose(np.linalg.eigvals(product), 1, atol=0.02)


def test_informed_centres_find_a_small_distant_cluster():
    cloud = np.vstack([0.05 * X[:190], 10 + 2 * X[:10]])
    found = {
        selection: np.sum(ip.Nystrom(H, cloud, 67, selection=selection).centers[:, 0] > 2)
        for selection in ("uniform", "leverage", "pivoted")
    }
    assert found["uniform"] < 7 and min(found["leverage"], found["pivoted"]) >= 9


@pytest.mark.parametrize("bandwidth", [0.5, 30.0])
def test_pivoted_centres_have_an_orthonormal_basis(bandwidth):
    space = ip.RKHS(ip.kernels.Gaussian(bandwidth))
    A = ip.Nystrom(space, X, 290, selection="pivoted")
    features = A.span.features(A.centers)
    assert_allclose(features @ features.T, space.kernel(A.centers), atol=1e-9)
    assert len(A.centers) == 290 if bandwidth < 1 else len(A.centers) < 40
    with pytest.raises(ValueError, match="vanishes"):
        ip.Nystrom(ip.RKHS(ip.kernels.Linear()), 0 * X, 5, selection="pivoted")


def test_drawn_weights_are_unbiased():
    w = np.arange(10.0)
    total = np.zeros(10)
    for seed in range(2000):
        rows, weights = draw(w, 4, np.random.default_rng(seed))
        total[rows] += weights / 2000
    assert_allclose(total, w, atol=0.3)


def test_repeated_centres_are_dropped():
    A = ip.Nystrom(H, np.repeat(X[:10], 50, axis=0), 200)
    assert len(A.centers) == 10


@pytest.mark.parametrize("loss", [ip.losses.Square(), ip.losses.Logistic(), ip.losses.Hinge()])
def test_the_full_gap_bounds_the_loss_from_the_centres(route, loss):
    x, labels = X[:300, :2], np.sign(y[:300] - 5)
    best = ip.minimize(ip.Sampling(H, x), labels, 1e-2, loss=loss, bias=True).objective
    gaps = []
    for count in 8, 80:
        A = ip.Nystrom(H, x, count, selection="pivoted")
        sol = ip.minimize(A, labels, 1e-2, loss=loss, bias=True)
        gaps.append(A.full_gap(sol))
        assert -1e-6 < sol.objective - best <= gaps[-1]
    assert gaps[1] < 1e-3 * best < gaps[0]


def test_a_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "X.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    A = ip.Nystrom(H, mapped, 30)
    assert np.shares_memory(A.points, mapped)
    f = A.function(ip.tikhonov(A, y.astype(np.float32), 1e-3).f)
    assert f(mapped).dtype == np.float32 and len(pickle.dumps(f)) < 2000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, 0), "positive count"),
        ((X, 2.5), "positive count"),
        ((X[:0], 3), "no rows"),
        ((X, X[:4, :2]), "features"),
        ((np.where(X > 3, np.nan, X), 3), "NaN"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ip.Nystrom(H, *arguments)


@pytest.mark.parametrize("plain_entries", [0, 2**30])
@pytest.mark.parametrize("unit", [1.0, 1e60])
def test_rough_products_are_exact_to_a_share_of_the_spread(monkeypatch, plain_entries, unit):
    monkeypatch.setattr(nystrom, "_STORED_ENTRIES", 0)
    monkeypatch.setattr(radial, "_PLAIN_ENTRIES", plain_entries)
    A, w = ip.Nystrom(H, X, X[:60], rough=True), unit * (np.arange(len(X)) % 3)
    features = (A @ np.eye(60)).T
    f = np.linalg.lstsq(features, unit * np.stack([y, -y]).T)[0].T
    values = f @ features.T
    expected = ((values - np.average(values, 1, w)[:, None]) * w) @ features
    errors = []
    for lam in 1e-4, 1e-20:
        product = A.centred_product(f, w, lam * w.sum(), w @ features / np.sqrt(w.sum()))
        errors.append(abs(product - expected).max() / abs(expected).max())
    assert errors[1] < 1e-11 < errors[0] < 1e-4


def test_a_rough_fit_has_a_true_certificate(monkeypatch):
    monkeypatch.setattr(nystrom, "_STORED_ENTRIES", 0)
    options = {"loss": ip.losses.Logistic(), "bias": True}
    rough = ip.Nystrom(H, X, X[:300], rough=True)
    sol = ip.minimize(rough, np.sign(y - 5), 1e-4, tol=1e-3, **options)
    best = ip.minimize(ip.Nystrom(H, X, X[:300]), np.sign(y - 5), 1e-4, tol=1e-9, **options)
    assert sol.converged
    assert sol.objective - sol.gap <= best.objective <= sol.objective + best.gap


def test_a_function_is_evaluated_on_its_support_alone():
    seen = []

    def kernel(a, b):
        seen.append(len(b))
        return H.kernel(a, b)

    c = np.zeros((2, 100))
    c[0, 3], c[1, 50] = 1, 2
    f = ip.RKHS(ip.kernels.Custom(kernel)).function(X[:100], c)
    seen.clear()
    assert_allclose(f(X[:7]), c @ H.kernel(X[:100], X[:7]))
    assert seen == [2]


@pytest.mark.parametrize("kernel", [ip.kernels.Linear(), ip.kernels.Polynomial(2)])
def test_features_that_rounding_hides_are_refused(kernel):
    X = np.random.default_rng(0).normal(size=(300, 3))
    redundant = np.c_[X, X.sum(axis=1), np.ones(300)].astype(np.float32)
    assert len(ip.Nystrom(ip.RKHS(kernel), redundant, 50).centers) < 50
    with pytest.raises(ValueError, match=r"lost to rounding.*Standardise"):
        ip.Nystrom(ip.RKHS(kernel), X + 1e7, 50)
