import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import invprob as ip

# With the linear kernel a function is its slope, so plain vectors are the oracle.
H = ip.RKHS(ip.kernels.Linear())
rng = np.random.default_rng(0)
X, Z, T = (rng.normal(size=(n, 3)) for n in (6, 4, 5))
a, b = rng.normal(size=(2, 6)), rng.normal(size=4) + 1j * rng.normal(size=4)


def test_functions_are_vectors():
    f, g = H.function(X, a), H.function(Z, b)
    h = (np.float64(2) * f - g * 3) / 4 + -H.function(X.copy(), a[0])
    slope = (2 * a @ X - 3 * b @ Z) / 4 - a[0] @ X
    assert h.shape == (2,) and len(h.blocks) == 2
    assert_allclose(h(T), slope @ T.T)
    assert_allclose(h[1](T), slope[1] @ T.T)
    assert_allclose(h.coefficients @ h.centers, slope)
    assert_allclose(H.norm(h), np.linalg.norm(slope, axis=1))
    assert_allclose(H.inner(g, h), slope @ (b @ Z).conj())
    assert_allclose(H.scale(np.array([2.0, -1.0]), h)(T), [[2], [-1]] * slope @ T.T)


def test_precision_follows_the_coefficients():
    f = H.function(X, a.astype(np.float32))
    assert H.scale(np.ones(2), f)(T).dtype == (2 * f)(T).dtype == np.float32
    assert f.astype(float)(T.astype(np.float32)).dtype == H.norm(f).dtype == np.float64


def test_float32_points_give_float32_values_but_the_operator_keeps_every_digit():
    single = X.astype(np.float32)
    f = H.function(single, a)
    assert f(single).dtype == np.float32
    assert_allclose(ip.Sampling(H, single) @ f, a @ single @ single.T, rtol=1e-12)


def test_later_changes_to_the_arrays_change_nothing():
    points, c = X.copy(), a.copy()
    S = ip.Sampling(H, points)
    functions = H.function(points, c), S.apply_transpose(c)
    points[:], c[:] = 0, 0
    for f in functions:
        assert_allclose(S @ f, a @ X @ X.T)
        assert_array_equal(pickle.loads(pickle.dumps(f))(T), f(T))


def test_functions_of_different_spaces_do_not_mix():
    f, g = H.function(X, a), ip.RKHS(ip.kernels.Gaussian()).function(X, a)
    with pytest.raises(ValueError, match="different spaces"):
        f + g
    with pytest.raises(ValueError, match="one kernel"):
        ip.Sampling(H, X) @ g
    with pytest.raises(TypeError, match="must be a function"):
        ip.Sampling(H, X) @ a
    with pytest.raises(TypeError):
        f * f


def test_covariances_are_ordinary_operators():
    w = np.array([0.1, 0.2, 0.0, 0.7])
    Sn, S, f = ip.Sampling(H, X), ip.Sampling(H, Z, weights=w), H.function(T, T[:, 0])
    E = S.H @ S - Sn.H @ Sn
    matrix = Z.T * w @ Z - X.T @ X / 6
    twice = E @ (E @ f)
    assert len(twice.blocks) == 2
    assert_allclose(twice(np.eye(3)), matrix @ matrix @ f(np.eye(3)))
    assert_allclose(S.codomain.inner(S @ f, b), H.inner(f, S.H @ b))
