"""What a new process waits for: imports, and the compiler."""

import os
import tempfile
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.harness import python

_SCRIPT = """
import time
import numpy as np
rng = np.random.default_rng(0)
X, psf = rng.normal(size=(20_000, 4)), np.ones((7, 7)) / 49
y, disc = np.sin(X[:, 0]) + X[:, 1] / 9, 1.0 * (np.hypot(*np.ogrid[-64:64, -64:64]) < 40)
image, angles = disc + 0.02 * rng.normal(size=disc.shape), np.arange(0, 360, 6)
sinogram = np.tile(disc.sum(axis=0), (60, 1))
times = [time.perf_counter()]
{0}
for _ in range(2):
    times.append(time.perf_counter())
    {1}
print(*np.diff([*times, time.perf_counter()]))
"""


@dataclass
class Start:
    """Ours and the peer are each (an import, a call)."""

    name: str
    ours: tuple[str, str]
    peer_name: str
    peer: tuple[str, str]

    def measure(self):
        with tempfile.TemporaryDirectory() as cache:
            compiling = _times(self.ours, cache, 1)[1]
            (imports, first, second), theirs = _times(self.ours, cache), _times(self.peer, cache)
            compiles = bool(os.listdir(cache))
        return {
            "Case": self.name,
            "Compiling, once": f"{compiling - first:.1f}" if compiles else "none",
            "Imports and a call": f"{imports + first:.2f}",
            "A second call": f"{second:.3f}",
            "Beside": self.peer_name,
            "Its imports and a call": f"{theirs[0] + theirs[1]:.2f}",
        }


def _times(job, cache, runs=3):
    script = _SCRIPT.format(*job)
    return np.min(
        [np.double(python("-c", script, NUMBA_CACHE_DIR=cache).split()) for _ in range(runs)],
        axis=0,
    )


def _function(call):
    return "import invprob as ip", f"ip.{call}"


def _from(module, call):
    return f"from {module} import {call.partition('(')[0]}", call


def _fit(module, model, rows, target="y"):
    return _from(module, f"{model}.fit(X[:{rows}], {target}[:{rows}])")


def first_calls():
    """Seconds in a new process that has loaded NumPy."""
    ours, linear = partial(_fit, "invprob.estimators"), partial(_fit, "sklearn.linear_model")
    yield Start(
        "`tikhonov`, 20,000 × 4",
        _function("tikhonov(X, y)"),
        "`RidgeCV`",
        linear("RidgeCV()", None),
    )
    lasso = _function("minimize(X, y, 200, penalty=ip.penalties.L1())")
    yield Start("`minimize`, a lasso", lasso, "`Lasso`", linear("Lasso(0.01)", None))
    wiener = _from("skimage.restoration", "unsupervised_wiener(image, psf)")
    yield Start("`deblur`, 128²", _function("deblur(image, psf)"), "`unsupervised_wiener`", wiener)
    sart = _from("skimage.transform", "iradon_sart(sinogram.T, angles)")
    for name, fan in {"`reconstruct`, 128²": None, "the same in a fan": (300, 300)}.items():
        yield Start(
            name, _function(f"reconstruct(sinogram, angles, fan={fan})"), "`iradon_sart`", sart
        )
    for rows in 200, 1000, 5000:
        ridge = ours("KernelRegressor(bandwidth=1.0, lam=1e-4)", rows)
        peer = _fit(
            "sklearn.kernel_ridge", f"KernelRidge({rows / 1e4}, kernel='rbf', gamma=0.5)", rows
        )
        yield Start(f"`KernelRegressor`, {rows:,} rows", ridge, "`KernelRidge`", peer)
    labels = "(X[:, 0] * X[:, 1] > np.roll(y, 1))"
    hinge = ours("KernelClassifier(bandwidth=1.0, lam=1e-4, loss='hinge')", 10_000, labels)
    peer = _fit("sklearn.svm", "SVC(gamma=0.5)", 10_000, labels)
    yield Start("`KernelClassifier`, hinge, 10,000 rows", hinge, "`SVC`", peer)


GROUPS = [first_calls]
