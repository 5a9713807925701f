"""Every array that a public function takes goes through the same checks."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import invprob as ip
from invprob.estimators import KernelClassifier, KernelRegressor

RNG = np.random.default_rng(0)
M, g, f = RNG.random((12, 5)), RNG.random(12), RNG.random(5)
X, labels = RNG.normal(size=(12, 2)), np.arange(12) % 2
image, psf = RNG.random((16, 16)), ip.psfs.gaussian(0.5)
angles = np.arange(0.0, 180, 15)
sinogram = ip.Radon(image.shape, angles) @ image
KERNEL = ip.kernels.Gaussian(1.0)
H = ip.RKHS(KERNEL)
FIXED = {"lam": 0.1, "bandwidth": 1.0}


def regressor():
    return KernelRegressor(**FIXED).fit(X, g)


def classifier():
    return KernelClassifier(**FIXED).fit(X, labels)


def penalised(L, prior):
    return ip.minimize(M, g, 1, penalty=ip.penalties.Quadratic(L, prior))


def given(function, *arrays, **others):
    """One case for each named array, with the other arguments as they are."""
    name = function.__qualname__
    return [pytest.param(function, others, array, id=f"{name}-{array}") for array in arrays]


SOLVE = {"A": M, "g": g, "weights": g}
FIT = {"X": X, "y": g, "sample_weight": g}
ROUGH = {"A_delta": M, "g_delta": g, "weights": g, "delta1": 0, "delta2": 0}
SCAN = {"sinogram": sinogram, "angles_deg": angles}
CASES = [
    *given(ip.tikhonov, *SOLVE, "L", "prior", "x0", **SOLVE, lam=1, L=M, prior=f, x0=f),
    *given(ip.tikhonov_path, *SOLVE, "lams", **SOLVE, lams=f),
    *given(ip.minimize, *SOLVE, "x0", **SOLVE, lam=1, x0=f),
    *given(lambda highest: ip.minimize(M, g, 1, bounds=(0, highest)), "highest", highest=f),
    *given(penalised, "L", "prior", L=M, prior=f),
    *given(ip.cgls, *SOLVE, **SOLVE, steps=2),
    *given(ip.landweber, *SOLVE, **SOLVE, steps=2),
    *given(ip.tsvd, *SOLVE, **SOLVE, rank=2),
    *given(ip.ArraySpace, "weights", shape=12, weights=g),
    *given(ip.Diagonal, "d", d=f),
    *given(ip.Mask, "keep", keep=image > 0.5),
    *given(ip.Convolution, "psf", psf=psf, shape=image.shape),
    *given(ip.Radon, "angles_deg", shape=image.shape, angles_deg=angles),
    *given(ip.psfs.binned, "psf", psf=psf, factor=2),
    *given(ip.deblur, "psf", "weights", "x0", image=image, psf=psf, lam=1, weights=image, x0=image),
    *given(ip.deblur, "mask", image=image, psf=psf, lam=1, mask=image > 0.9),
    *given(lambda top: ip.deblur(image, psf, 1, bounds=(0, top)), "top", top=image),
    *given(ip.fbp, "angles_deg", **SCAN),
    *given(ip.find_axis, "angles_deg", **SCAN),
    *given(ip.reconstruct, "angles_deg", "weights", **SCAN, lam=1, weights=1 + sinogram),
    *given(KERNEL.__call__, "X", "Z", X=X, Z=X),
    *given(KERNEL.matvec, "X", "Z", X=X, Z=X, v=g),
    *given(KERNEL.diagonal, "X", X=X),
    *given(ip.kernels.Gaussian, "bandwidth", bandwidth=f),
    *given(H.function, "centers", "coefficients", centers=X, coefficients=g),
    *given(H.function(X, g).__call__, "X", X=X),
    *given(ip.Sampling, "X", "weights", H=H, X=X, weights=g),
    *given(ip.Nystrom, "X", "centers", "weights", H=H, X=X, centers=X, weights=g),
    *given(ip.ExactProblem, "A", "g", A=M, g=g),
    *given(ip.Approximation, "A_delta", "g_delta", "weights", **ROUGH),
    *given(ip.leverage_at, "rows", A=M, lam=1, rows=M),
    *given(KernelRegressor(**FIXED).fit, *FIT, **FIT),
    *given(lambda Z: KernelRegressor(**FIXED, centers=Z).fit(X, g), "Z", Z=X),
    *given(regressor().predict, "X", X=X),
    *given(regressor().score, *FIT, **FIT),
    *given(regressor().loo_residuals, *FIT, **FIT),
    *given(KernelClassifier(**FIXED).fit, *FIT, **FIT | {"y": labels}),
    *given(classifier().predict_proba, "X", X=X),
    *given(classifier().score, *FIT, **FIT | {"y": labels}),
]
# NaN goes through a product, as in NumPy, and marks a dead detector in counts.
TAKE_NAN = [
    *given(ip.asoperator(M).__matmul__, "other", other=f),
    *given(KERNEL.matvec, "v", X=X, Z=X, v=g),
    *given(ip.sinogram_from_counts, "counts", "flat", counts=image, flat=1 + image, dark=0),
]
NAMES = "function", "arguments", "name"
every_array = pytest.mark.parametrize(NAMES, CASES + TAKE_NAN)


def is_a_table(function, _, name):
    """In an estimator's X, NaN is a missing value."""
    return name == "X" and isinstance(getattr(function, "__self__", None), BaseEstimator)


def first_entry(x):
    return np.arange(x.size).reshape(x.shape) == 0


@every_array
def test_a_mask_that_hides_nothing_is_accepted(function, arguments, name):
    function(**arguments | {name: np.ma.masked_array(arguments[name], False)})


@every_array
@pytest.mark.parametrize("container", [np.ma.asarray, list])
def test_hidden_values_are_never_used(function, arguments, name, container):
    masked = np.ma.masked_array(arguments[name], first_entry(arguments[name]))
    with pytest.raises(ValueError, match="masked"):
        function(**arguments | {name: container(masked)})


@pytest.mark.parametrize(NAMES, [case for case in CASES if not is_a_table(*case.values)])
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_nan_is_refused(function, arguments, name):
    spoilt = np.where(first_entry(arguments[name]), np.nan, arguments[name])
    with pytest.raises((ValueError, TypeError), match=r"NaN|nan|finite|bool"):
        function(**arguments | {name: spoilt})


def test_a_list_of_masked_pictures_does_not_lose_its_masks():
    for solve, picture, other in (ip.deblur, image, psf), (ip.fbp, sinogram, angles):
        with pytest.raises(ValueError, match="masked"):
            solve([np.ma.masked_array(picture, first_entry(picture))] * 2, other)
