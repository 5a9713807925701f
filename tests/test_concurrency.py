"""Every main job gives the same answer in threads and in processes as it does alone."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import invprob as ip
from invprob.estimators import KernelClassifier, KernelRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 6))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * RNG.normal(size=1500)
DISC = 1.0 * (np.hypot(*np.ogrid[-48:48, -48:48]) < 30)
PSF, ANGLES = ip.psfs.disc(3), np.arange(0, 180, 6)
BLUR, SCAN = ip.Convolution(PSF, DISC.shape), ip.Radon(DISC.shape, ANGLES, 96)
IMAGE = BLUR @ DISC + 0.02 * RNG.normal(size=BLUR.codomain.shape)
SPARSE = ip.asoperator(sparse.random_array((1500, 300), density=0.02, rng=RNG))
JOBS = [
    lambda: ip.tikhonov(X, Y).f,
    lambda: ip.tikhonov(SPARSE, Y, 0.1).f,
    lambda: ip.minimize(X, Y, 30.0, penalty=ip.penalties.L1()).f,
    lambda: ip.deblur(IMAGE, PSF).f,
    lambda: ip.minimize(BLUR, IMAGE, 0.01, penalty=ip.penalties.TotalVariation()).f,
    lambda: ip.reconstruct(SCAN @ DISC, ANGLES, 1.0).f,
    lambda: KernelRegressor(bandwidth=2.0, lam=1e-4).fit(X, Y).predict(X),
    lambda: KernelClassifier(lam=1e-3, loss="hinge").fit(X, Y > 0).decision_function(X),
]


def run(k):
    return JOBS[k]()


@pytest.mark.slow
@pytest.mark.parametrize(
    "pool",
    [
        ThreadPoolExecutor,
        partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn")),
    ],
    ids=["threads", "processes"],
)
def test_concurrent_calls_agree_with_single_ones(pool):
    order = np.repeat(range(len(JOBS)), 3)
    with pool(3) as workers:
        together = list(workers.map(run, order))
    alone = [job() for job in JOBS]
    for k, result in zip(order, together, strict=True):
        np.testing.assert_allclose(result, alone[k], atol=1e-6 * abs(alone[k]).max())
