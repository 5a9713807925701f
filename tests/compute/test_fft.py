import numpy as np
import pytest
import scipy.fft

from invprob.compute import fft


@pytest.mark.parametrize("dtype", [np.float32, float, complex])
@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_cosines_of_awkward_lengths_agree_with_scipy(ndim, dtype):
    x = np.random.default_rng(0).normal(size=(2, 23, 31, 37)).astype(dtype)
    coefficients, tol = fft.cosine(x, ndim), 50 * np.finfo(dtype).eps
    assert coefficients.dtype == dtype
    expected = scipy.fft.dctn(x, axes=range(-ndim, 0), norm="ortho")
    np.testing.assert_allclose(coefficients, expected, atol=tol)
    np.testing.assert_allclose(fft.cosine(coefficients, ndim, inverse=True), x, atol=tol)
