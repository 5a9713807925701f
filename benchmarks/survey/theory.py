"""Measuring an approximation, beside ARPACK and dense algebra. ARPACK's values are no bounds."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg, eigs, eigsh
from sklearn.metrics.pairwise import rbf_kernel

import invprob as ip
from benchmarks.approximation import blurs, samples
from benchmarks.survey.cases import Floor, Race

LAM = 1e-3


def approximation(A_delta, g_delta, A, g):
    return ip.Approximation(A_delta, g_delta, exact=(A, g))


def largest(E, tol, **options):
    start = np.random.default_rng(0).normal(size=E.shape[0])
    return abs(eigsh(E, k=1, tol=tol, v0=start, return_eigenvectors=False, **options)[0])


def levels():
    """Levels of error; the last column has the levels themselves, where ours is an upper bound"""
    blur = blurs(150, "valid")
    first, second = blur[0].to_scipy(), blur[2].to_scipy()
    E, T = first.H @ first - second.H @ second, second.H @ second
    peers = {"eigsh": lambda: largest(E, 1e-2)}
    yield Race("δ1, a 150² blur", lambda: approximation(*blur).delta1, peers, float)

    shifted = LinearOperator(T.shape, lambda f: T @ f + LAM * f, dtype=float)
    inverse = LinearOperator(T.shape, lambda z: cg(shifted, z, rtol=1e-3)[0], dtype=float)
    peers = {"eigsh": lambda: largest(E, 1e-2, M=shifted, Minv=inverse)}
    yield Race("ε1, a 150² blur", lambda: approximation(*blur).epsilons(LAM)[0], peers, float)

    kernel = ip.kernels.Gaussian()
    Sn, _, S, _ = samples(1100, kernel)
    points = np.vstack([Sn.points, S.points])
    signed = np.r_[np.full(1100, 1 / 1100), np.full(2200, -1 / 2200)]

    def by_arpack():
        K = rbf_kernel(points, gamma=0.5)
        E = LinearOperator(K.shape, lambda c: signed * (K @ c), dtype=float)
        return abs(eigs(E, k=1, tol=1e-2, v0=signed, return_eigenvectors=False)[0])

    def fresh():
        return approximation(*samples(1100, kernel))

    yield Race("δ1, 1,100 samples", lambda: fresh().delta1, {"eigs": by_arpack}, float)

    def solve():
        return ip.tikhonov(*samples(1100, kernel)[2:], LAM)

    yield Floor("ε1 and ε2, 1,100 samples", lambda: fresh().epsilons(LAM), "a solve", solve)

    def chosen_and_bounded():
        approx = fresh()
        return approx.error_bound(approx.solve())

    yield Floor("λ and its bound, 1,100 samples", chosen_and_bounded, "a solve", solve)

    def by_cholesky():
        K = rbf_kernel(Sn.points, gamma=0.5)
        return np.trace(cho_solve(cho_factor(K + len(K) * LAM * np.eye(len(K))), K))

    def dimension():
        return ip.leverage(ip.Sampling(ip.RKHS(kernel), Sn.points), LAM).effective_dimension

    yield Race("leverage, 1,100 samples", dimension, {"Cholesky": by_cholesky}, float)


GROUPS = [levels]
