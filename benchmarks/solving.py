"""The Tikhonov solver at a given λ, beside PyLops, scikit-image and SciPy."""

import itertools
import time
from bisect import bisect_left
from functools import partial

import numpy as np
from scipy import linalg, ndimage, sparse
from skimage import data, restoration, transform

import invprob as ip
from benchmarks import scenes
from benchmarks.harness import data_folder, isolated, main, timed, timed_apart

LAM = 0.01


def captured():
    """Photographs blurred by real camera shake, λ = 0.005"""
    scores = [
        (score(g), score(ip.deblur(g, psf, 0.005).f)) for _, g, psf, score in scenes.captured()
    ]
    before, after = np.mean(scores, axis=0)
    yield {"photographs": len(scores), "input, dB": f"{before:.2f}", "restored, dB": f"{after:.2f}"}


def observed(n, kind):
    psf = scenes.gaussian(2) if kind == "Gaussian" else scenes.shake(2)
    scene = transform.resize(data.camera(), (n + len(psf) - 1,) * 2)
    return scenes.white(0.01)(scenes.blurred(scene, psf)[0], np.random.default_rng(0)), psf


def distance(f, reference):
    return float(np.linalg.norm(f - reference) / np.linalg.norm(reference))


def our_deblurring(n, kind):
    """At the loosest `tol` that comes within 1e-3, as the peer is stopped; and at the default."""
    image, psf = observed(n, kind)
    solve = partial(ip.deblur, image, psf, LAM)
    limit = solve(tol=1e-8).f
    tol = next(t for t in (0.1, 0.03, 0.01, 3e-3, 1e-3) if distance(solve(tol=t).f, limit) <= 1e-3)
    seconds, sol = timed(partial(solve, tol=tol))
    return seconds, sol.iterations, distance(sol.f, limit), timed(solve)[0]


def pylops_deblurring(n, kind, put=np.asarray):
    """CGLS on [blur; √λ·gradient], from the image with its edges extended, until within 1e-3."""
    import pylops

    image, psf = observed(n, kind)
    half, shape = len(psf) // 2, (n + len(psf) - 1,) * 2
    frame = (slice(half, half + n),) * 2
    blur = pylops.signalprocessing.Convolve2D(shape, put(psf), offset=(half, half), method="fft")
    crop = pylops.Pad((n, n), ((half, half),) * 2).H
    A = pylops.VStack([crop @ blur, LAM**0.5 * pylops.Gradient(shape, kind="forward")])
    g = np.concatenate([image.ravel(), np.zeros(2 * np.prod(shape))])
    # Its own limit: the same problem, solved to convergence.
    limit = ip.tikhonov(
        ip.Convolution(psf, shape, "valid"), put(image), LAM, L=ip.Gradient(shape), tol=1e-7
    ).f
    solver, seconds = pylops.optimization.cls_basic.CGLS(A), 0.0
    f = solver.setup(put(g), put(np.pad(image, half, "edge").ravel()), tol=0)
    while (error := distance(f.reshape(shape)[frame], limit[frame])) > 1e-3:
        start = time.perf_counter()
        f = solver.step(f)
        float(f[0])  # waits for a GPU
        seconds += time.perf_counter() - start
    return seconds, solver.iiter, error


def unknown_boundary():
    """Deblurring with an unknown boundary, each side to 1e-3 of its own limit"""
    for n, kind in itertools.product((512, 1024, 2048), ("Gaussian", "shake")):
        ours, our_peak = isolated(our_deblurring, n, kind)
        peer, peer_peak = isolated(pylops_deblurring, n, kind)
        yield {
            "size": n,
            "psf": kind,
            "ours, s (steps)": f"{ours[0]:.3g} ({ours[1]})",
            "PyLops CGLS, s (steps)": f"{peer[0]:.3g} ({peer[1]})",
            "ratio": peer[0] / ours[0],
            "ours by default, s": ours[3],
            "errors": f"{ours[2]:.0e}, {peer[2]:.0e}",
            "peak GB": f"{our_peak:.2f}, {peer_peak:.2f}",
        }


def periodic():
    """Periodic deblurring with a Laplacian penalty, beside skimage's wiener"""
    for n, dtype in itertools.product((128, 509, 512, 1024, 2048), (np.float64, np.float32)):
        image, psf = (x.astype(dtype) for x in observed(n, "shake"))

        def ours(image=image, psf=psf):
            return ip.deblur(image, psf, LAM, penalty="laplacian", boundary="periodic").f

        def peer(image=image, psf=psf):
            return restoration.wiener(image, psf, LAM, clip=False)

        (seconds, f), (peer_seconds, reference) = timed_apart(ours, 7), timed_apart(peer, 7)
        yield {
            "size": n,
            "dtype": dtype.__name__,
            "ours, s": seconds,
            "wiener, s": peer_seconds,
            "ratio": peer_seconds / seconds,
            "difference": distance(f, reference),
        }


def black_boxes():
    rng = np.random.default_rng(0)

    def blur(f):
        return ndimage.gaussian_filter(f, 2, mode="constant")

    yield "blur, 256²", scenes.Counted(blur, blur, (256, 256)), 1e-2
    yield "blur, 768²", scenes.Counted(blur, blur, (768, 768)), 1e-2
    matrix = sparse.random_array((100_000,) * 2, density=1e-4, format="csr", rng=rng)
    yield "sparse, 10⁵", scenes.Counted(matrix.dot, matrix.T.dot, 100_000), 0.1
    yield (
        "running sum, 3000",
        scenes.Counted(np.cumsum, lambda g: np.cumsum(g[::-1])[::-1], 3000),
        1.0,
    )


def black_box():
    """A black box, beside SciPy's lsqr stopped at the same error"""
    from scipy.sparse.linalg import LinearOperator, lsqr

    for name, A, lam in black_boxes():
        shape, rng = A.domain.shape, np.random.default_rng(1)
        g = A @ rng.random(shape) + 0.01 * rng.standard_normal(shape)
        exact = ip.tikhonov(A, g, lam, tol=1e-16).f
        seconds, (calls, sol) = timed_apart(
            lambda A=A, g=g, lam=lam: A.calls_of(ip.tikhonov, g, lam)
        )
        flat = LinearOperator(
            (g.size, g.size),
            lambda f, A=A, shape=shape: A._forward(f.reshape(shape)).ravel(),
            lambda g, A=A, shape=shape: A._adjoint(g.reshape(shape)).ravel(),
            dtype=float,
        )

        def peer(A, steps, flat=flat, g=g, lam=lam):
            return lsqr(flat, g.ravel(), lam**0.5, 0, 0, 0, steps)[0].reshape(g.shape)

        error = distance(sol.f, exact)
        steps = bisect_left(
            range(2 * sol.iterations + 100),
            True,
            key=lambda k, A=A, exact=exact, error=error: (
                k > 0 and distance(peer(A, k), exact) <= error
            ),
        )
        peer_seconds, (peer_calls, f) = timed_apart(
            lambda A=A, steps=steps: A.calls_of(peer, steps)
        )
        yield {
            "operator": name,
            "calls": f"{calls}, {peer_calls}",
            "ours, s": seconds,
            "lsqr, s": peer_seconds,
            "ours / lsqr": seconds / peer_seconds,
            "errors": f"{error:.1e}, {distance(f, exact):.1e}",
        }


def qr_solution(A, y):
    Q, R = linalg.qr(A, mode="economic")
    return linalg.solve_triangular(R, Q.T @ y)


def digits(f, certified):
    return float(-np.log10(np.max(abs(f / certified - 1))))


def nist():
    """Correct digits of the worst coefficient in NIST's regressions, λ = 0"""
    for path in sorted(data_folder("nist").glob("*.npz")):
        A, y, certified = (np.load(path)[key] for key in ("A", "y", "certified"))
        ours, peer = ip.tikhonov(A, y, 0).f, qr_solution(A, y)
        yield {"problem": path.stem, "ours": digits(ours, certified), "QR": digits(peer, certified)}


if __name__ == "__main__":
    main(captured, unknown_boundary, periodic, black_box, nist)
