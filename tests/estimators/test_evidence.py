import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF

from invprob.compute import gaps
from invprob.estimators import evidence
from invprob.estimators.evidence import Evidence
from invprob.estimators.rows import distinct
from invprob.rkhs.kernels import Gaussian, Laplacian, Matern

rng = np.random.default_rng(0)
LENGTHS = [1.0, 2.0, 0.7]
KERNELS = [Gaussian(LENGTHS), Laplacian(LENGTHS), *(Matern(nu, LENGTHS) for nu in (0.5, 1.5, 2.5))]


def gradient(criterion, kernel):
    blocks, basis = [np.arange(len(criterion.X))], np.eye(len(kernel._theta))
    return criterion.expansion(kernel, blocks, basis).gradient


@pytest.mark.parametrize("kernel", [3 * kernel for kernel in KERNELS])
def test_merged_replicates_have_the_likelihood_of_all_rows(kernel):
    X, Y, ones = rng.integers(3, size=(50, 3)) * 1.0, rng.normal(size=(2, 50)), np.ones(50)
    contrasts = np.linalg.svd(ones[None])[2][1:]  # all that does not depend on the intercept

    def cost(theta):
        C = contrasts @ (kernel._with_theta(theta)(X) + np.eye(50)) @ contrasts.T
        data = Y @ contrasts.T
        noise = np.mean(data.T * np.linalg.solve(C, data.T))
        return -multivariate_normal(cov=noise * C).logpdf(data).sum()

    rows = distinct(X, Y, ones, ones, by_target=False)
    criterion, theta = Evidence(X[rows.index], rows, True, False), kernel._theta
    assert_allclose(gradient(criterion, kernel), approx_fprime(theta, cost, 1e-7), atol=1e-4)
    first, second = (
        criterion.cost(kernel._with_theta(theta + step), [np.arange(len(rows.index))])
        for step in (0, 1)
    )
    assert second - first == pytest.approx(cost(theta + 1) - cost(theta))


def test_labels_have_the_gradient_of_laplaces_approximation(monkeypatch):
    monkeypatch.setattr(evidence, "_CLOSE", 1e-9)
    X, ones = rng.normal(size=(60, 3)), np.ones(60)
    y = np.sign(X[:, 0] + rng.normal(size=60))
    process = GaussianProcessClassifier(4.0 * RBF(LENGTHS), optimizer=None).fit(X, y)
    expected = -process.log_marginal_likelihood(process.kernel_.theta, eval_gradient=True)[1]
    criterion = Evidence(X, distinct(X, y[None], ones, ones, by_target=False), False, True)
    assert_allclose(gradient(criterion, 4 * Gaussian(LENGTHS)), expected, atol=1e-6)


@pytest.mark.parametrize("n", [1, 37, 40])
def test_sums_of_gaps(n, monkeypatch):
    monkeypatch.setattr(gaps, "_PLAIN_WORK", 0)
    x, weights = rng.normal(size=(n, 3)), rng.normal(size=(n, n))
    for sums, power in (
        (gaps.absolute_gaps, 1),
        (gaps.plain_absolute_gaps, 1),
        (gaps.squared_gaps, 2),
    ):
        expected = np.einsum("ij,ijk->ki", weights, abs(x[:, None] - x) ** power)
        assert_allclose(sums(x + 100, weights), expected, atol=1e-10)
