import numpy as np
import pytest
from numpy.testing import assert_allclose

from invprob.compute.cholesky import leading_eigenpairs, semidefinite_solver


def gram(size, rank, unit):
    rng = np.random.default_rng(0)
    B = rng.normal(size=(size, rank)) + unit * rng.normal(size=(size, rank))
    return B @ B.conj().T


@pytest.mark.parametrize("unit", [1, 1j])
@pytest.mark.parametrize("rank", [0, 3, 15, 20])
def test_least_squares_with_a_singular_matrix(rank, unit):
    G, x = gram(20, rank, unit), np.random.default_rng(1).normal(size=(2, 20)) * (1 + unit)
    c = semidefinite_solver(G.copy(), 1e-10)(x)
    assert_allclose(G @ c.T, G @ np.linalg.pinv(G, 1e-10) @ x.T, atol=1e-9)


@pytest.mark.parametrize("unit", [1, 1j])
@pytest.mark.parametrize(("rank", "found"), [(40, 40), (300, 300), (0, 300)])
def test_the_leading_eigenpairs_rebuild_the_matrix(rank, found, unit):
    G = gram(300, rank, unit)
    values, vectors = leading_eigenpairs(G)
    assert_allclose(vectors.conj().T @ vectors, np.eye(found), atol=1e-12)
    assert_allclose(vectors * values @ vectors.conj().T, G, atol=1e-10)
