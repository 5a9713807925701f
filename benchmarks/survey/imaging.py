"""The operator catalogue, `deblur`, `reconstruct` and the command.

Errors are relative: of an operator, against SciPy in double precision or exact line integrals,
and of a restoration, against the true scene.
"""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pylops
from PIL import Image
from scipy import fft, ndimage, signal
from skimage import data, restoration, transform

import invprob as ip
from benchmarks import scenes
from benchmarks.harness import python
from benchmarks.survey.cases import Floor, Growth, Race
from benchmarks.tomography import astra_projector, spot

LAM = 0.01
DISC, STREAK = ip.psfs.disc(3.5), ip.psfs.motion(13, 55)
BEAD, PULSE = ip.psfs.gaussian([1.5, 1, 1]), ip.psfs.gaussian([2.5])
_MODES = {"periodic": "wrap", "reflect": "symmetric", "zero": "constant"}


def distance(f, reference):
    return float(np.linalg.norm(f - reference) / np.linalg.norm(reference))


def noise(shape, dtype=float, seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *np.atleast_1d(shape)))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def _convolution(name, shape, psf, boundary, dtype=float):
    f, A = noise(shape, dtype), ip.Convolution(psf, shape, boundary)
    mode = {"periodic": "wrap", "reflect": "reflect", "zero": "constant"}[boundary]
    taps, margins = psf.astype(f.real.dtype), [(n // 2, n // 2) for n in psf.shape]

    def by_transform(convolve, x, psf):
        return convolve(np.pad(x, margins, _MODES[boundary]), psf, "valid")

    def both(convolve):
        return lambda: convolve(convolve(f, taps), np.flip(taps))

    peers = {
        "fftconvolve": both(partial(by_transform, signal.fftconvolve)),
        "oaconvolve": both(partial(by_transform, signal.oaconvolve)),
    }
    if psf.size < 200:
        peers["ndimage.convolve"] = both(partial(ndimage.convolve, mode=mode))
    exact = cache(peers["fftconvolve"])
    return Race(name, lambda: A.H @ (A @ f), peers, lambda x: distance(x, exact()))


def _beside_pylops(name, A, B):
    f = noise(A.domain.shape)

    def peer():
        return B.rmatvec(B.matvec(f.ravel())).reshape(f.shape)

    return Race(name, lambda: A.H @ (A @ f), {"PyLops": peer}, lambda x: distance(x, peer()))


def _projector(name, n, views, fan):
    angles = np.arange(views) * (360 if fan else 180) / views
    f, exact = spot(n, angles, fan)
    A = ip.Radon(f.shape, angles, n, fan=fan)
    kinds = ["line_fanflat"] if fan else ["linear", "line"]
    peers = {f"ASTRA {kind}": astra_projector(f, angles, fan, kind) for kind in kinds}

    def ours():
        g = A @ f
        A.H @ g
        return g

    return Race(name, ours, peers, lambda g: distance(g, exact))


def operators():
    """Each operator and then its adjoint."""
    small = np.outer([1, 2, 1], [1, 2, 1]) / 16
    yield _convolution("Convolution, 32², 7² psf", (32, 32), DISC, "reflect")
    yield _convolution("Convolution, 1021 × 769, 3² psf", (1021, 769), small, "reflect")
    yield _convolution("Convolution, 1021 × 769, periodic", (1021, 769), STREAK, "periodic")
    yield _convolution("Convolution, 10⁶ samples, 21 taps", (1_000_003,), PULSE, "zero")
    yield _convolution("Convolution, 47 × 101², float32", (47, 101, 101), BEAD, "zero", "f4")
    wide = ip.psfs.airy(15)
    yield _convolution("Convolution, complex, psf as large", wide.shape, wide, "zero", complex)
    shape = (1201, 997)
    G = pylops.Gradient(shape, kind="forward")
    yield _beside_pylops("Gradient, 1201 × 997", ip.Gradient(shape), G)
    f, L = noise((61, 127, 131)), ip.Laplacian((61, 127, 131))
    twice = {"ndimage.laplace": lambda: ndimage.laplace(ndimage.laplace(f))}
    error = partial(distance, reference=twice["ndimage.laplace"]())
    yield Race("Laplacian, 61 × 127 × 131", lambda: L.H @ (L @ f), twice, error)
    d = noise(shape, seed=1)
    yield _beside_pylops("Diagonal, 1201 × 997", ip.Diagonal(d), pylops.Diagonal(d))
    picked = pylops.Restriction(d.size, np.flatnonzero(d > 0))
    yield _beside_pylops("Mask, half of 1201 × 997", ip.Mask(d > 0), picked)
    rows = pylops.Restriction(shape, np.arange(0, shape[0], 3), axis=0)
    columns = pylops.Restriction(rows.dimsd, np.arange(0, shape[1], 3), axis=1)
    yield _beside_pylops("Downsample, 1201 × 997 by 3", ip.Downsample(shape, 3), columns @ rows)
    yield _projector("Radon, 32², 20 views", 32, 20, None)
    yield _projector("Radon, 307², 101 views", 307, 101, None)
    yield _projector("Radon, fan, 307², 101 views", 307, 101, (900, 1300))


@cache
def _scene(shape):
    if len(shape) == 2:
        return transform.resize(data.coffee()[..., 1], shape)
    field = ndimage.gaussian_filter(noise(shape, seed=2), 4 if len(shape) == 3 else 12)
    return 0.2 + 0.6 * (field > field.std() / 2)


def shot(shape, psf, boundary="unknown", dtype=float):
    """(a blurred image with 1% noise, the truth)."""
    if boundary == "unknown":
        scene = _scene(tuple(np.add(shape, psf.shape) - 1))
    else:
        scene = np.pad(_scene(shape), [(n // 2, n // 2) for n in psf.shape], _MODES[boundary])
    if np.dtype(dtype).kind == "c":
        scene = scene * np.exp(2j * scene)
    image, truth = scenes.blurred(scene, psf)
    return (image + 0.01 * noise(shape, dtype)).astype(dtype), truth


def _beside_cgls(name, image, truth, psf, boundary="unknown", weights=1.0):
    """PyLops starts from the image, and is stopped within 1% of our error or at 100 steps."""
    options, reached = {"boundary": boundary, "weights": weights if np.ndim(weights) else None}, []

    def ours():
        reached[:] = [ip.deblur(image, psf, LAM, **options).f]
        return reached[0]

    def peer():
        halves = [n // 2 for n in psf.shape]
        margins = [(0, 0) if boundary == "zero" else (h, h) for h in halves]
        root = (np.sqrt(weights) * np.isfinite(image)).astype(image.real.dtype)
        start = np.pad(np.where(root > 0, image, np.nanmean(image)), margins, "edge")
        taps, kind = psf.astype(root.dtype), {"dtype": image.dtype}
        blur = pylops.signalprocessing.ConvolveND(
            start.shape, taps, halves, range(psf.ndim), "fft", **kind
        )
        crop = pylops.Pad(image.shape, margins if image.ndim > 1 else margins[0], **kind).H
        A = crop @ blur if np.all(root == 1) else pylops.Diagonal(root, **kind) @ crop @ blur
        G = LAM**0.5 * pylops.Gradient(start.shape, kind="forward", **kind)
        g = np.append(root * np.nan_to_num(image), np.zeros(G.shape[0], image.dtype))
        solver = pylops.optimization.cls_basic.CGLS(pylops.VStack([A, G]))
        f, goal = solver.setup(g, start.ravel(), tol=0), 1.01 * distance(reached[0], truth)
        while distance(frame := crop @ f.reshape(start.shape), truth) > goal and solver.iiter < 100:
            f = solver.step(f)
        return frame

    return Race(name, ours, {"PyLops CGLS": peer}, partial(distance, reference=truth))


def _beside_wiener(name, shape, psf, lam=LAM, dtype=float):
    image, truth = shot(shape, psf, "periodic", dtype)
    options = {"penalty": "laplacian", "boundary": "periodic"}
    peers = {"wiener": lambda: restoration.wiener(image, psf.astype(dtype), lam, clip=False)}
    if lam == "auto":
        sample = partial(restoration.unsupervised_wiener, image, psf, clip=False, rng=0)
        peers = {"unsupervised_wiener": lambda: sample()[0]}

    def ours():
        return ip.deblur(image, psf, lam, **options).f

    return Race(name, ours, peers, partial(distance, reference=truth))


def _in_transforms(name, image, *arguments, **options):
    ours = partial(ip.deblur, image, *arguments, **options)
    x = np.zeros([fft.next_fast_len(n, True) for n in image.shape], image.dtype)
    return Floor(name, ours, "an FFT pair", lambda: fft.irfftn(fft.rfftn(x), x.shape))


def _holed(image, share, width):
    field = ndimage.gaussian_filter(noise(image.shape, seed=3), width)
    return np.where(field > np.quantile(field, 1 - share), np.nan, image)


def _uneven(shape):
    return np.exp(noise(shape, seed=4))


def deblurring():
    """`deblur` at a given λ."""
    yield _beside_wiener("periodic, 32²", (32, 32), DISC)
    yield _beside_wiener("periodic, 480 × 640, float32", (480, 640), STREAK, dtype="f4")
    yield _beside_wiener("periodic, 1021 × 769", (1021, 769), STREAK)
    yield _beside_cgls("unknown, 100 samples", *shot((100,), PULSE), PULSE)
    yield _beside_cgls("unknown, 32²", *shot((32, 32), DISC), DISC)
    yield _beside_cgls("unknown, 300,007 samples", *shot((300_007,), PULSE), PULSE)
    image, truth = shot((601, 797), STREAK)
    yield _beside_cgls("unknown, 601 × 797", image, truth, STREAK)
    yield _beside_cgls("unknown, 20% NaN", _holed(image, 0.2, 0), truth, STREAK)
    yield _beside_cgls("unknown, weights", image, truth, STREAK, weights=_uneven(image.shape))
    yield _beside_cgls("unknown, complex", *shot((311, 401), DISC, dtype=complex), DISC)
    stack = shot((31, 97, 101), BEAD, dtype="f4")
    yield _beside_cgls("unknown, 31 × 97 × 101, float32", *stack, BEAD)
    wide = ip.psfs.moffat(12)
    yield _beside_cgls("unknown, 127², psf as large", *shot(wide.shape, wide), wide)
    yield _beside_cgls("zero, 601 × 797", *shot((601, 797), STREAK, "zero"), STREAK, "zero")
    mirrored = shot((601, 797), STREAK, "reflect")[0]
    yield _in_transforms("reflect, 601 × 797, disc", mirrored, DISC, LAM, boundary="reflect")
    yield _in_transforms("reflect, 601 × 797, streak", mirrored, STREAK, LAM, boundary="reflect")
    for penalty in "laplacian", "identity":
        yield _in_transforms(f"unknown, {penalty}", image, STREAK, LAM, penalty=penalty)
    yield _in_transforms("unknown, bounds, 257²", image[:257, :257], STREAK, LAM, bounds=(0, 1))


def automatic():
    """`deblur` with automatic λ. The plain call is on 401 × 503 with an unknown boundary."""
    yield _beside_wiener("periodic, 32²", (32, 32), DISC, "auto")
    yield _beside_wiener("periodic, 601 × 797", (601, 797), STREAK, "auto")
    yield _in_transforms("300,007 samples", shot((300_007,), PULSE)[0], PULSE)
    yield _in_transforms("31 × 97 × 101, float32", shot((31, 97, 101), BEAD, dtype="f4")[0], BEAD)
    image = shot((401, 503), STREAK)[0]
    yield _in_transforms("the plain call", image, STREAK)
    variants = {
        "colour": {"image": np.dstack([image, image[::-1], image[:, ::-1]])},
        "20% NaN": {"image": _holed(image, 0.2, 0)},
        "5% NaN in blobs": {"image": _holed(image, 0.05, 15)},
        "weights": {
            "image": image + 0.01 * noise(image.shape, seed=5) / _uneven(image.shape) ** 0.5,
            "weights": _uneven(image.shape),
        },
        "reflect": {"image": shot(image.shape, STREAK, "reflect")[0], "boundary": "reflect"},
        "zero": {"image": shot(image.shape, STREAK, "zero")[0], "boundary": "zero"},
    }
    plain = partial(ip.deblur, image, STREAK)
    for name, options in variants.items():
        yield Floor(name, partial(ip.deblur, psf=STREAK, **options), "the plain call", plain)


@cache
def scan(n, views, fan=None):
    """(sinogram with 1% noise, angles, truth), projected from pixels of half the size."""
    circle = np.hypot(*np.ogrid[-1 : 1 : 2j * n, -1 : 1 : 2j * n]) < 0.9
    fine = transform.resize(data.coins(), circle.shape) * circle
    angles = np.arange(views) * (360 if fan else 180) / views
    g = ip.Radon(fine.shape, angles, n, pixel_size=0.5, fan=fan) @ fine
    g += 0.01 * g.max() * noise(g.shape)
    return g.astype("f4"), angles, transform.downscale_local_mean(fine, 2)


def _within_circle(truth):
    """The error where every view sees the slice. scikit-image leaves the rest at 0."""
    seen = np.hypot(*np.ogrid[-1 : 1 : 1j * len(truth), -1 : 1 : 1j * len(truth)]) < 1
    return lambda f: distance(f[seen], truth[seen])


def _beside_sart(name, n, views, **options):
    g, angles, truth = scan(n, views)

    def sart():
        return transform.iradon_sart(g.T, angles, transform.iradon_sart(g.T, angles))

    def ours():
        return ip.reconstruct(g, angles, **options).f

    return Race(name, ours, {"iradon_sart, twice": sart}, _within_circle(truth))


def tomography():
    """`fbp` and `reconstruct`, which find the axis and λ."""
    for n, views in (33, 20), (401, 301):
        g, angles, truth = scan(n, views)
        peers = {"iradon": partial(transform.iradon, g.T, angles)}
        ours = partial(ip.fbp, g, angles)
        yield Race(f"fbp, {n}², {views} views", ours, peers, _within_circle(truth))
    yield _beside_sart("tv, 33², 20 views", 33, 20)
    for penalty in "tv", "gradient", "identity":
        yield _beside_sart(f"{penalty}, 211², 67 views", 211, 67, penalty=penalty)
    yield _beside_sart("gradient, no bounds", 211, 67, penalty="gradient", bounds=None)
    fan = (500, 500)
    g, angles, truth = scan(211, 241, fan)
    A, f = ip.Radon(truth.shape, angles, 211, fan=fan), truth.astype("f4")
    for penalty in "tv", "gradient":
        ours = partial(ip.reconstruct, g, angles, fan=fan, penalty=penalty)
        yield Floor(f"{penalty}, fan, 211², 241 views", ours, "A*A", lambda: A.H @ (A @ f))


_SCRIPT = """
import sys, numpy, PIL.Image, skimage.restoration
image, psf = numpy.asarray(PIL.Image.open(sys.argv[1])) / 255, numpy.load(sys.argv[2])
planes = [skimage.restoration.unsupervised_wiener(x, psf, rng=0)[0] for x in image.T]
PIL.Image.fromarray(numpy.uint8(255 * numpy.transpose(planes).clip(0, 1) + 0.5)).save(sys.argv[3])
"""


def _command(name, folder, shape):
    source, psf, target = folder / f"{shape[0]}.png", folder / "psf.npy", folder / "out.png"
    image, truth = (np.dstack([x, x[::-1], x[:, ::-1]]) for x in shot(shape, DISC))
    Image.fromarray(np.uint8(255 * image.clip(0, 1) + 0.5)).save(source)
    np.save(psf, DISC)

    def run(*arguments):
        python(*arguments)
        return np.asarray(Image.open(target)) / 255

    ours = partial(run, "-m", "invprob", "deblur", source, "--psf", psf, "-fo", target)
    peers = {"a scikit-image script": partial(run, "-c", _SCRIPT, source, psf, target)}
    return Race(name, ours, peers, partial(distance, reference=truth))


def processes():
    """Whole new processes."""
    bare = "import numpy", partial(python, "-c", "import numpy")
    yield Floor("invprob --help", partial(python, "-m", "invprob", "--help"), *bare)
    with tempfile.TemporaryDirectory() as scratch:
        yield _command("the command, 32² colour PNG", Path(scratch), (32, 32))
        yield _command("the command, 601 × 797 colour PNG", Path(scratch), (601, 797))


def _side(count, ndim=2):
    return (round(count ** (1 / ndim)),) * ndim


def growth():
    """Ten times the data, with default settings."""
    yield Growth(
        "deblur, an image", lambda n: partial(ip.deblur, shot(_side(n), STREAK)[0], STREAK), 200_000
    )
    yield Growth(
        "deblur, 5% NaN in blobs",
        lambda n: partial(ip.deblur, _holed(shot(_side(n), STREAK)[0], 0.05, 8), STREAK),
        60_000,
    )
    yield Growth(
        "deblur, a float32 stack",
        lambda n: partial(ip.deblur, shot(_side(n, 3), BEAD, dtype="f4")[0], BEAD),
        100_000,
    )
    yield Growth(
        "reconstruct, pixels under 60 views",
        lambda n: partial(ip.reconstruct, *scan(_side(n)[0], 60)[:2]),
        40_000,
    )


GROUPS = [operators, deblurring, automatic, tomography, processes, growth]
