"""What `converged` and `gap` promise, with outliers, offsets and single precision."""

import itertools
import warnings

import numpy as np
import pytest
from scipy import fft, optimize
from skimage import data

import invprob as ip

losses, penalties = ip.losses, ip.penalties
ROBUST = [
    losses.Huber(0.2),
    losses.Absolute(),
    losses.Pinball(0.4),
    losses.EpsilonInsensitive(0.05),
]
TERMS = {
    "newton": {},
    "bias": {"bias": True},
    "bounds": {"bounds": (0, None)},
    "lasso": {"penalty": penalties.L1()},
    "tv": {"penalty": penalties.TotalVariation(), "bias": True},
}


@pytest.mark.parametrize("height", [1e9, -1e20])
@pytest.mark.parametrize(("loss", "terms"), list(itertools.product(ROBUST, TERMS)), ids=str)
def test_the_height_of_an_outlier_does_not_matter_to_a_robust_loss(loss, terms, height):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = X @ [1, 2, 3, 4] + 0.1 * rng.normal(size=300)
    mild, wild = (np.where(np.arange(300) < 3, h, y) for h in (20 * np.sign(height), height))
    expected = ip.minimize(X, mild, 0.1, loss=loss, tol=1e-8, **TERMS[terms])
    solution = ip.minimize(X, wild, 0.1, loss=loss, **TERMS[terms])
    np.testing.assert_allclose(solution.f, expected.f, atol=3e-3)


@pytest.mark.parametrize("loss", ROBUST, ids=str)
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_nor_to_a_kernel_machine(loss, dtype):
    X = np.linspace(-3, 3, 400, dtype=dtype)
    y = np.sin(X) + 0.1 * np.random.default_rng(0).normal(size=400).astype(dtype)
    y[::50] = 1e20
    Sn = ip.Sampling(ip.RKHS(ip.kernels.Gaussian(1.0)), X)
    solution = ip.minimize(Sn, y, 1e-3, loss=loss, bias=True)
    np.testing.assert_allclose(solution.values, np.sin(X), atol=0.1)


@pytest.mark.parametrize("height", [65535, 1e9])
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_nor_do_hot_pixels_to_a_picture(height, dtype):
    rng, truth = np.random.default_rng(0), data.camera()[100:196, 180:276].astype(float)
    A = ip.Convolution(ip.psfs.disc(3), truth.shape)
    image, hot = A @ truth + rng.normal(size=truth.shape), rng.random(truth.shape) < 0.002
    options = {"penalty": penalties.TotalVariation(), "loss": losses.Huber(2.0)}
    mild, wild = (
        ip.minimize(A, np.where(hot, h, image).astype(dtype), 0.05, **options)
        for h in (600, height)
    )
    assert np.std(wild.f - truth) < 1.03 * np.std(mild.f - truth) < 10
    assert wild.iterations <= 2 * mild.iterations


@pytest.mark.parametrize("blank", [False, True])
def test_nor_to_the_choice_of_lam_or_on_a_blank_picture(blank):
    rng, truth = np.random.default_rng(0), data.camera()[100:164, 180:244].astype(float)
    truth = np.full_like(truth, 5.0) if blank else truth
    A, hot = ip.Convolution(ip.psfs.disc(2), truth.shape), rng.random(truth.shape) < 0.05
    image = A @ truth + (not blank) * rng.normal(size=truth.shape)
    options = {"penalty": penalties.TotalVariation(), "loss": losses.Huber(2.0)}
    options["lam"] = 1.0 if blank else "auto"
    image = image if blank else image.round()
    heights = 1 + rng.random(truth.shape)
    mild, wild = (ip.minimize(A, np.where(hot, h * heights, image), **options) for h in (1e4, 1e9))
    assert wild.lam == pytest.approx(mild.lam, rel=0.05)
    assert np.mean((wild.f - truth) ** 2) ** 0.5 < (0.3 if blank else 9)


@pytest.mark.parametrize("psf", [ip.psfs.gaussian([2.0]), np.hanning(31)], ids=["tails", "compact"])
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_a_sparse_signal_without_noise_is_not_taken_for_outliers(psf, dtype):
    truth = np.zeros(5000, dtype)
    truth[[1000, 3000]] = 1, 3
    A = ip.Convolution(psf, len(truth))
    options = {"loss": losses.Absolute(), "penalty": penalties.L1(), "bounds": (0, None)}
    solution = ip.minimize(A, A @ truth, 0.1, max_iter=2000, **options)
    assert solution.objective == pytest.approx(0.4, rel=0.02)


@pytest.mark.parametrize("loss", [losses.Hinge(), losses.Square()], ids=str)
def test_an_objective_that_is_zero_but_for_the_rounding_of_f(loss):
    X, line = np.random.default_rng(0).normal(size=(40, 6)), np.arange(6) / 7
    y = np.sign(X @ line) if loss.classifies else X @ line
    penalty = penalties.L1(np.diff(np.eye(6), 2, axis=0))
    assert ip.minimize(X, y, 1e3, loss=loss, penalty=penalty).objective < 1e-9


@pytest.mark.parametrize("terms", ["bounds", "lasso"])
def test_an_offset_that_no_f_can_fit_does_not_loosen_tol(terms):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 700))
    X -= X.mean(axis=0)
    y = X[:, :4] @ [1, 2, 3, 4] + 0.1 * rng.normal(size=200)
    expected = ip.minimize(X, y, 20.0, tol=1e-9, **TERMS[terms])
    solution = ip.minimize(X, y + 1e5, 20.0, **TERMS[terms])
    np.testing.assert_allclose(solution.f, expected.f, atol=0.02)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("size", [241, 700])
def test_a_real_bounded_unknown_with_complex_data(size, bias):
    omega = 2 * np.pi * np.logspace(-2, 4, 61)[:, None]
    K = 1 / (1 + 1j * omega * np.logspace(-4, 2, size))
    g = np.sum(100 / (1 + 1j * omega * np.array([0.1, 0.2])), axis=1) + bias * (3 - 2j)
    A = ip.FunctionOperator(
        lambda f: K @ f,
        lambda z: (K.conj().T @ z).real,
        domain=size,
        codomain=ip.ArraySpace(61, complex),
    )
    solution = ip.minimize(A, g, 1e-6, bounds=(0, None), bias=bias)
    M, y = K - bias * K.mean(axis=0), g - bias * g.mean()
    stacked = np.r_[M.real, M.imag, 1e-3 * np.eye(size)], np.r_[y.real, y.imag, np.zeros(size)]
    least = optimize.nnls(*stacked, maxiter=10**5)[1] ** 2 / 2
    assert solution.objective == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("boundary", ["reflect", "valid"])
@pytest.mark.parametrize("penalty", ["ridge", "gradient", "lasso", "tv"])
@pytest.mark.parametrize("bounds", [None, (0, None)])
def test_a_frame_without_photons(boundary, penalty, bounds):
    A = ip.Convolution(np.ones((3, 3)), (16, 16), boundary)
    options = TERMS.get(penalty, {}) | {"bias": False, "bounds": bounds}
    if penalty == "gradient":
        options["L"] = ip.Gradient((16, 16))
    solution = ip.minimize(A, np.zeros(A.codomain.shape), 0.1, loss=losses.Poisson(), **options)
    assert solution.iterations < 30
    np.testing.assert_allclose(solution.f, 0, atol=1e-6)


@pytest.mark.parametrize("method", ["newton", "projected newton", "primal-dual"])
def test_the_default_tol_is_the_same_for_every_method(method):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 5)), rng.normal(size=30)
    assert "tol = 1e-06" in ip.minimize(X, y, 1.0, loss=losses.Huber(), method=method).message


def single_precision_case(seed):
    """A signal of ±1 on an offset, and the options of a problem that need not care about it."""
    rng = np.random.default_rng(seed)
    n, offset = 60, 10.0 ** rng.integers(6)
    A = ip.Convolution(ip.psfs.gaussian([rng.uniform(0.5, 2)]), n)
    truth = offset + np.sign(np.sin(np.linspace(0, rng.uniform(5, 20), n)))
    g = (A @ truth + 0.05 * rng.normal(size=n)).astype(np.float32)
    loss = [losses.Square(), *ROBUST][rng.integers(5)]
    gradient, identity = np.diff(np.eye(n), axis=0), np.eye(n)
    options, L, power = [
        ({"L": ip.Gradient(n)}, gradient, 2),
        ({"L": ip.Gradient(n), "bounds": (offset - 1, None)}, gradient, 2),
        ({"penalty": penalties.TotalVariation()}, gradient, 1),
        ({"penalty": penalties.TotalVariation(), "bounds": (0, offset + 1)}, gradient, 1),
        ({"bias": True}, identity, 2),
        ({"penalty": penalties.L1(), "bias": True}, identity, 1),
    ][rng.integers(6)]
    lam = 10 ** rng.uniform(-2, 4)

    def objective(solution):
        f = solution.f.astype(float)
        misfit = loss.value(A @ f + float(solution.bias), g.astype(float)).sum()
        return misfit + lam * np.sum(abs(L @ f) ** power) / power

    return A, g, lam, options | {"loss": loss}, objective


@pytest.mark.parametrize("seed", [*range(40), 243])
def test_single_precision_has_true_gaps_and_is_as_near_as_it_can_be(seed):
    A, g, lam, options, objective = single_precision_case(seed)
    with warnings.catch_warnings(action="ignore", category=ip.ConvergenceWarning):
        best = ip.minimize(A, g.astype(float), lam, tol=1e-7, max_iter=3000, **options)
        early = ip.minimize(A, g, lam, max_iter=3, **options)
    solution = ip.minimize(A, g, lam, **options)
    for found in early, solution:
        assert objective(found) - objective(best) <= found.gap + 1e-9 * objective(best)
    assert solution.objective == pytest.approx(objective(solution), rel=1e-5)
    assert np.std(solution.f - best.f) < 0.03


def compressed_sensing():
    """Spikes, and half of their cosines. The constant is not among those."""
    rng, shape = np.random.default_rng(0), (140, 140)
    kept = rng.random(shape) < 0.5
    kept[0, 0] = False
    A = ip.FunctionOperator(
        lambda f: fft.dctn(f, norm="ortho") * kept,
        lambda g: fft.idctn(g * kept, norm="ortho"),
        domain=shape,
        codomain=shape,
    )
    return A, rng.normal(size=shape) * (rng.random(shape) < 0.02)


def test_no_constant_is_fitted_to_the_rounding_of_an_operator_that_misses_it():
    A, truth = compressed_sensing()
    solution = ip.minimize(A, A @ truth, 0.01, penalty=penalties.L1(), method="primal-dual")
    assert np.linalg.norm(solution.f - truth) < 0.03 * np.linalg.norm(truth)


def test_the_search_for_lam_ends_once_data_without_noise_are_fitted():
    A, truth = compressed_sensing()
    solution = ip.minimize(A, A @ truth, penalty=penalties.L1())
    assert np.linalg.norm(solution.f - truth) < 0.01 * np.linalg.norm(truth)
    assert solution.lam > 1e-5
