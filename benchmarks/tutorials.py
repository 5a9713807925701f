"""Problems of the kinds and sizes of PyLops's tutorials, solved its way and ours.

Both sides use PyLops's operators. The peer has its tutorial's solver, weights and number of steps.
The data are synthetic, since the tutorials' files are not in the package.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pylops
from pylops.optimization.leastsquares import regularized_inversion
from pylops.optimization.sparsity import fista, splitbregman
from pylops.utils.seismicevents import hyperbolic2d, linear2d
from pylops.utils.wavelets import ricker
from scipy import ndimage
from skimage import data, transform

import invprob as ip
from benchmarks.harness import main, timed_apart

DT = 0.004
WAVELET = ricker(DT * np.arange(21), 20)[0]


class Tutorial(NamedTuple):
    truth: np.ndarray
    peer: Callable[[], np.ndarray]
    ours: Callable[[Any], np.ndarray]
    """Takes λ."""
    lam: float
    level: Any = 0.0
    """Errors are relative to the truth's distance from this."""


def post_stack():
    rng, (depth, offset) = np.random.default_rng(0), np.indices((550, 267))
    folds = depth + 25 * np.sin(offset / 45) * depth / 550 + 20 * (offset + depth / 4 > 200)
    layers = np.cumsum(rng.normal(0.004, 0.25, 700) * (rng.random(700) < 0.08))
    truth = 8 + layers[folds.astype(int)]
    background = ndimage.gaussian_filter(truth, (25, 20))
    A = pylops.avo.poststack.PoststackLinearModelling(WAVELET / 2, nt0=550, spatdims=267)
    g, L = A @ truth + 0.1 * rng.normal(size=truth.shape), pylops.Laplacian(truth.shape)

    def peer():
        invert = pylops.avo.poststack.PoststackInversion
        traces = invert(g, WAVELET / 2, background, explicit=True, epsI=4e-2)[0]
        return invert(g, WAVELET / 2, traces, epsR=50, damp=0.01, iter_lim=80)[0]

    def ours(lam):
        damped = L if lam == "auto" else ip.stack([L, 0.03 * ip.Identity(truth.shape)])
        return ip.tikhonov(A, g, lam, L=damped, prior=background).f

    return Tutorial(truth, peer, ours, 3.0, background)


def image_interpolation():
    truth = transform.resize(data.camera(), (256, 256))
    kept = np.sort(np.random.default_rng(0).permutation(truth.size)[: truth.size // 5])
    A, L = pylops.Restriction(truth.size, kept), pylops.Laplacian(truth.shape)
    g = A @ truth.ravel()
    return Tutorial(
        truth,
        lambda: regularized_inversion(A, g, [L], epsRs=[0.1**0.5], iter_lim=200)[0],
        lambda lam: ip.tikhonov(A, g, lam, L=L).f,
        0.1,
    )


def _missing_traces():
    x, t = 2.0 * np.arange(70), DT * np.arange(80)
    truth = linear2d(x, t, 1500, (0.1, 0.2, 0.28), (0, 30, -80), (1, -2, 0.5), WAVELET)[1]
    kept = np.sort(np.random.default_rng(0).permutation(70)[:42])
    return truth, pylops.Restriction(truth.shape, kept, axis=0)


def smooth_traces():
    truth, A = _missing_traces()
    g, L = A @ truth, pylops.SecondDerivative(truth.shape, axis=0)
    options = {"epsRs": [0.1**0.5], "damp": 0.01, "iter_lim": 50}
    return Tutorial(
        truth,
        lambda: regularized_inversion(A, g.ravel(), [L], **options)[0],
        lambda lam: ip.tikhonov(A, g, lam, L=L).f,
        0.1,
    )


def _sparse(truth, A, S, eps, lam, **options):
    """The truth is S times sparse coefficients."""
    g, penalty = A @ truth.ravel(), ip.penalties.L1()
    return Tutorial(
        truth,
        lambda: (S @ fista(A @ S, g, eps=eps, **options)[0].ravel()).real,
        lambda lam: (S @ ip.minimize(A @ S, g, lam, penalty=penalty).f.ravel()).real,
        lam,
    )


def sparse_traces():
    truth, A = _missing_traces()
    A = pylops.Restriction(truth.shape, A.iava, axis=0, dtype=complex)
    S = pylops.signalprocessing.FFT2D(truth.shape, nffts=(256, 256)).H
    return _sparse(truth, A, S, 0.1, 0.05, niter=50)


def deblending():
    rng, x, t = np.random.default_rng(0), 25.0 * np.arange(60), DT * np.arange(1000)
    times = np.sort(rng.uniform(0.4, 3.6, 40))
    truth = hyperbolic2d(x, t, times, 1500 + 400 * times, 60 * rng.normal(size=40), WAVELET)[1]
    firings = 2.0 * np.arange(60) + np.append(0, rng.uniform(-1, 1, 59))
    A = pylops.waveeqprocessing.BlendingContinuous(1000, 1, 60, DT, firings, dtype=complex)
    fk = pylops.signalprocessing.FFT2D((20, 80), nffts=(128, 128), real=True)
    S = pylops.signalprocessing.Patch2D(
        fk.H, (5 * 128, 24 * 65), truth.shape, (20, 80), (10, 40), (128, 65), "hanning"
    )
    decay = (np.exp(-0.05 * np.arange(60)) + 0.2) / 1.2
    steps = {"niter": 60, "decay": decay, "eigsdict": {"niter": 5, "tol": 1e-2}}
    return _sparse(truth, A, S, 5.0, 1.2, **steps)


def multidimensional_deconvolution():
    x, t = 10.0 * np.arange(-30, 31), DT * np.arange(400)
    truth = np.pad(hyperbolic2d(x, t, 0.2, 1100.0, 1.0, WAVELET)[1], [(0, 0), (399, 0)]).T
    events = (0.2, 0.5, 0.7), (1200.0, 1500.0, 2000.0), (1.0, 0.6, 0.5)
    G = np.stack([hyperbolic2d(x - y, t, *events, WAVELET)[1] for y in 10.0 * np.arange(-50, 51)])
    G *= pylops.utils.tapers.taper3d(400, (101, 61), (5, 5))
    G = np.fft.rfft(np.pad(G, [(0, 0), (0, 0), (399, 0)]))[..., :200].transpose(2, 0, 1)
    A = pylops.waveeqprocessing.MDC(np.ascontiguousarray(G), nt=799, nv=1, dt=DT)
    g = A @ truth.ravel()
    return Tutorial(
        truth,
        lambda: pylops.lsqr(A, g, damp=1e-4, niter=50)[0],
        lambda lam: ip.tikhonov(A, g, lam).f,
        0.25,
    )


def _scan():
    import numba

    @numba.njit
    def line(x, r, angle):
        return (r - 80) / (np.sin(angle) + 1e-15) + np.tan(np.pi / 2 - angle) * x + 80

    truth, axis = transform.resize(data.shepp_logan_phantom(), (160, 160)), np.arange(160)
    angles = np.linspace(0, np.pi, 151, endpoint=False)
    options = {"kind": line, "interp": False, "engine": "numba"}
    A = pylops.signalprocessing.Radon2D(axis, axis, angles, **options).H
    return truth, A, A @ truth


def smooth_scan():
    truth, A, g = _scan()
    L = pylops.Laplacian(truth.shape, edge=True)
    return Tutorial(
        truth,
        lambda: regularized_inversion(A, g.ravel(), [L], epsRs=[10], iter_lim=20)[0],
        lambda lam: ip.tikhonov(A, g, lam, L=L).f,
        100.0,
    )


def blocky_scan():
    truth, A, g = _scan()
    D = [pylops.FirstDerivative(truth.shape, k, edge=True, kind="backward") for k in (0, 1)]
    options = {"mu": 1.5, "epsRL1s": [1.0, 1.0], "tol": 1e-4, "iter_lim": 20, "damp": 0.01}
    return Tutorial(
        truth,
        lambda: splitbregman(A, g.ravel(), D, niter_outer=3, niter_inner=4, **options)[0],
        lambda lam: ip.minimize(A, g, lam, penalty=ip.penalties.TotalVariation()).f,
        1 / 1.5,
    )


TUTORIALS = (
    post_stack,
    image_interpolation,
    smooth_traces,
    sparse_traces,
    deblending,
    multidimensional_deconvolution,
    smooth_scan,
    blocky_scan,
)


def ported():
    """Seconds and relative error: the tutorial's way, ours at a given λ, and with λ automatic"""
    for build in TUTORIALS:
        case = build()
        row = {"problem": build.__name__.replace("_", " ")}
        jobs = {"PyLops": case.peer, "given λ": lambda c=case: c.ours(c.lam)}
        for name, job in (jobs | {"automatic": lambda c=case: c.ours("auto")}).items():
            with warnings.catch_warnings(action="ignore"):
                seconds, f = timed_apart(job)
            error = np.linalg.norm(f.reshape(case.truth.shape) - case.truth)
            row[name] = f"{seconds:.2g}, {error / np.linalg.norm(case.truth - case.level):.3g}"
        yield row


if __name__ == "__main__":
    main(ported)
