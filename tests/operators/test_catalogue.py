"""The operators against SciPy and NumPy, and their adjoints against their matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

import invprob as ip
from tests.catalogue import OPERATORS
from tests.oracles import matrix_of, weights_of

MODES = {"periodic": "wrap", "reflect": "reflect", "zero": "constant"}


@st.composite
def scenes_and_psfs(draw):
    ndim, rng = draw(st.integers(1, 3)), np.random.default_rng(draw(st.integers(0, 99)))
    shape, size = (draw(st.tuples(*[st.integers(1, top)] * ndim)) for top in (7, 9))
    return rng.normal(size=shape), rng.normal(size=size)


@given(scenes_and_psfs(), st.sampled_from(["periodic", "reflect", "zero"]))
def test_convolution_is_that_of_the_extended_scene(case, boundary):
    f, psf = case
    mode = {"periodic": "wrap", "reflect": "symmetric", "zero": "constant"}[boundary]
    extended = np.pad(f, [(k - 1 - k // 2, k // 2) for k in psf.shape], mode)
    A = ip.Convolution(psf, f.shape, boundary)
    np.testing.assert_allclose(A @ f, signal.convolve(extended, psf, "valid"), atol=1e-12)
    ip.check_operator(A)


@pytest.mark.parametrize("size", [(3, 5), (4, 2), (9, 8)])
@pytest.mark.parametrize("shape", [(11, 13), (131, 149)])
def test_convolution_agrees_with_scipy(shape, size):
    rng = np.random.default_rng(0)
    f, psf = rng.normal(size=shape), rng.normal(size=size) * (rng.random(size) < 0.9)
    for boundary, mode in MODES.items():
        expected = ndimage.convolve(f, psf, mode=mode)
        np.testing.assert_allclose(ip.Convolution(psf, f.shape, boundary) @ f, expected, atol=1e-12)
    expected = signal.convolve(f, psf, "valid")
    np.testing.assert_allclose(ip.Convolution(psf, f.shape, "valid") @ f, expected, atol=1e-12)


@pytest.mark.parametrize("boundary", ["valid", *MODES])
@pytest.mark.parametrize("psf", [[[1, 2j, 0], [0, 3, 4]], [[0, 0], [0, 0]], np.tri(10)])
def test_convolution_by_few_taps_or_many_has_its_adjoint(psf, boundary):
    ip.check_operator(ip.Convolution(psf, (97, 101), boundary, center=(1, 0)))


@pytest.mark.parametrize("boundary", ["reflect", "periodic"])
def test_differences_agree_with_scipy(boundary):
    f = np.random.default_rng(1).normal(size=(4, 5, 3))
    steps = [ndimage.correlate1d(f, [0, -1, 1], axis, mode=MODES[boundary]) for axis in range(3)]
    np.testing.assert_allclose(ip.Gradient(f.shape, boundary) @ f, steps)
    expected = ndimage.laplace(f, mode=MODES[boundary])
    np.testing.assert_allclose(ip.Laplacian(f.shape, boundary) @ f, expected)


def test_blocks_agree_with_numpy():
    rng = np.random.default_rng(2)
    A, B = rng.normal(size=(3, 4)), rng.normal(size=(5, 4))
    np.testing.assert_allclose(matrix_of(ip.kron(A, B)), np.kron(A, B))
    np.testing.assert_allclose(matrix_of(ip.stack([A, B])), np.vstack([A, B]))


@pytest.mark.parametrize("name", OPERATORS)
def test_adjoint_is_the_weighted_conjugate_transpose(name):
    A = OPERATORS[name]
    expected = matrix_of(A).conj().T * weights_of(A.codomain) / weights_of(A.domain)[:, None]
    np.testing.assert_allclose(matrix_of(A.H), expected, atol=1e-12)
    ip.check_operator(A)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.complex64, np.complex128])
@pytest.mark.parametrize("name", OPERATORS)
def test_batches_and_precisions(name, dtype):
    A = OPERATORS[name]
    f = np.random.default_rng(3).integers(0, 256, (2, 3, *A.domain.shape)).astype(dtype)
    if f.dtype.kind == "c":
        f *= 1 - 2j
    image = A @ f
    expected = (f.reshape(6, -1) @ matrix_of(A).T).reshape(2, 3, *A.codomain.shape)
    assert np.finfo(image.dtype).bits == (64 if dtype in (np.uint8, np.complex128) else 32)
    assert np.linalg.norm(image - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", OPERATORS)
def test_exports_have_the_same_matrix(name):
    A = OPERATORS[name]
    matrix, g = matrix_of(A), A.codomain.random(np.random.default_rng(4)).ravel()
    for exported in (A.to_scipy(), A.to_pylops()):
        np.testing.assert_allclose(exported.matmat(np.eye(A.domain.size)), matrix, atol=1e-12)
        np.testing.assert_allclose(exported.rmatvec(g), matrix.conj().T @ g, atol=1e-12)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: ip.Convolution(np.ones((3, 3)), 8), "as many axes"),
        (lambda: ip.Convolution(np.ones(9), 8, "valid"), "does not fit"),
        (lambda: ip.Convolution(np.ones(3), 8, "mirror"), "Choose one of"),
        (lambda: ip.Convolution([1, np.nan], 8), r"index \(1,\)"),
        (lambda: ip.Mask([0, 2, 5]), "boolean"),
        (lambda: ip.Downsample((4, 4), 1.5), "positive integer"),
        (lambda: ip.Identity((3, 3)) @ np.ones(9), r"Reshape it to \(3, 3\)"),
        (lambda: ip.Identity(3) @ ip.Identity(4), "Cannot compose"),
        (lambda: ip.Identity(3) + ip.Identity(4), "Cannot add"),
        (lambda: ip.asoperator(np.ones(3)), "Use Diagonal"),
        (lambda: ip.ArraySpace(3, weights=[1, -1, 1]), "non-negative"),
    ],
)
def test_bad_input_is_named(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()
