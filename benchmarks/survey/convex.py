"""`minimize`: every loss, penalty and kind of bounds.

A peer runs at the loosest of its settings that reaches our objective to within a millionth, or
else at its tightest. The error shown is then each side's relative excess over the lower objective.
With an automatic λ it is the relative distance from the truth.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pylops
import pyproximal
from scipy import optimize, sparse
from skimage import data as pictures
from skimage import restoration
from sklearn import linear_model as models
from sklearn import svm

import invprob as ip
from benchmarks.survey.cases import Floor, Growth, Race

losses, L1, TV = ip.losses, ip.penalties.L1, ip.penalties.TotalVariation
TOLERANCES = [10.0**-k for k in range(1, 9)]


@dataclass
class Match:
    """A race to one objective. A peer is (job, settings), and job(setting) gives f or (f, bias)."""

    name: str
    A: object
    g: np.ndarray
    lam: float
    options: dict
    peers: dict[str, tuple[Callable, list]]

    def ours(self):
        solution = ip.minimize(self.A, self.g, self.lam, **self.options)
        return solution.f, solution.bias

    def objective(self, result):
        A, options = ip.asoperator(self.A), self.options
        f, bias = result if isinstance(result, tuple) else (result, 0)
        loss, penalty = options.get("loss", losses.Square()), options.get("penalty")
        f = np.reshape(f, (-1,) * loss.couples_classes + A.domain.shape).astype(float)
        y = loss.targets(self.g.astype(float), A.codomain.ndim)
        misfit = loss.value(A @ f + np.reshape(bias, (-1, 1) if loss.couples_classes else ()), y)
        misfit += loss.conjugate(np.zeros_like(y), y)
        if isinstance(penalty, TV):
            size = np.linalg.norm(ip.Gradient(f.shape, penalty.boundary) @ f, axis=0)
        elif isinstance(penalty, L1):
            size = abs(f if penalty.operator is None else penalty.operator @ f.ravel())
        else:
            size = f**2 / 2
        return misfit.sum() + self.lam * size.sum()

    def measure(self):
        least = reached = self.objective(self.ours())
        peers = {}
        for name, (job, settings) in self.peers.items():
            for setting in settings:
                peers[name] = quietly(job, setting)
                value = self.objective(peers[name]())
                least = min(least, value)
                if value <= reached * (1 + 1e-6):
                    break
        return Race(self.name, self.ours, peers, lambda x: self.objective(x) / least - 1).measure()


def quietly(job, *arguments, **options):
    def run():
        with warnings.catch_warnings(action="ignore"):
            return job(*arguments, **options)

    return run


def fitted(model, X, y, **options):
    """A scikit-learn model as a peer."""

    def job(tol):
        fit = model(**options, tol=tol).fit(X, y)
        return fit.coef_, fit.intercept_

    return job, TOLERANCES


def lbfgs(A, g, lam, slope_and_loss, bounds=None, least=5):
    """SciPy's L-BFGS-B on a smooth loss and the quadratic penalty, as a peer."""
    A = ip.asoperator(A)

    def objective(f):
        slope, loss = slope_and_loss(A.apply(f.reshape(A.domain.shape)) - g)
        return loss + lam * f @ f / 2, A.apply_transpose(slope).ravel() + lam * f

    def job(count):
        limits = bounds and optimize.Bounds(*bounds)
        options = {"ftol": 0, "gtol": 0, "maxiter": count}
        start = np.zeros(A.domain.size)
        return optimize.minimize(
            objective, start, (), "L-BFGS-B", True, bounds=limits, options=options
        ).x

    return job, sorted({int(least * 1.15**k) for k in range(30)})


def squares(residual):
    return residual, np.vdot(residual, residual) / 2


def table(rows, columns, *, used=1.0, density=None, dtype=float):
    """(X, noisy values, truth). Dense columns are correlated, and sparse ones unevenly full."""
    rng = np.random.default_rng(rows + columns)
    if density:
        count = int(density * rows * columns)
        where = rng.integers(rows, size=count), columns * rng.random(count) ** 2
        X = sparse.csr_array((rng.normal(size=count), np.int32(where)), (rows, columns))
    else:
        X = rng.normal(size=(rows, columns))
        X = (X + 0.7 * np.roll(X, 1, axis=1) + 0.3 * rng.normal(size=(rows, 1))).astype(dtype)
    truth = rng.normal(size=columns) * (rng.random(columns) < used)
    truth *= 2 / np.std(X @ truth)
    return X, (X @ truth + 0.5 + rng.normal(size=rows)).astype(dtype), truth


def distance(truth):
    return lambda f: np.linalg.norm(np.ravel(f) - truth.ravel()) / np.linalg.norm(truth)


def lasso(name, X, y, share):
    lam = share * float(abs(X.T @ (y - y.mean())).max())
    peer = partial(fitted, models.Lasso, X, y, alpha=lam / len(y), max_iter=10**5)
    peers = {"Lasso": peer()}
    if len(y) > X.shape[1] and not sparse.issparse(X):
        peers["Lasso on the Gram matrix"] = peer(precompute=True)
    return Match(f"lasso, {name}", X, y, lam, {"penalty": L1(), "bias": True}, peers)


def sparsity():
    """`L1` and bounds on matrices."""
    yield lasso("60 × 90", *table(60, 90, used=0.1)[:2], 0.05)
    yield lasso("20,000 × 300", *table(20_000, 300, used=0.2)[:2], 0.01)
    yield lasso("500 × 5,000", *table(500, 5000, used=0.01)[:2], 0.03)
    yield lasso("3,000², float32", *table(3000, 3000, used=0.05, dtype=np.float32)[:2], 0.02)
    yield lasso(
        "sparse 30,000 × 50,000", *table(30_000, 50_000, used=0.02, density=1e-3)[:2], 0.005
    )

    X, y, truth = table(1000, 700, used=0.05)
    yield Race(
        "lasso, 1,000 × 700, automatic λ",
        lambda: ip.minimize(X, y, penalty=L1(), bias=True).f,
        {"LassoCV": quietly(lambda: models.LassoCV(alphas=20).fit(X, y).coef_)},
        distance(truth),
    )

    X, y, _ = table(5000, 1000, used=0.05)
    options = {"loss": losses.Logistic(), "penalty": L1()}
    settings = {"C": 0.1, "l1_ratio": 1, "solver": "liblinear", "fit_intercept": False}
    peers = {"LIBLINEAR": fitted(models.LogisticRegression, X, np.sign(y), **settings)}
    yield Match("logistic and L1, 5,000 × 1,000", X, np.sign(y), 10.0, options, peers)

    X, y, _ = table(2000, 40, used=0.3)

    def quantiles(_):
        fit = models.QuantileRegressor(quantile=0.8, alpha=0.005, solver="highs-ipm").fit(X, y)
        return fit.coef_, fit.intercept_

    options = {"loss": losses.Pinball(0.8), "penalty": L1(), "bias": True}
    peers = {"QuantileRegressor": (quantiles, [None])}
    yield Match("pinball and L1, 2,000 × 40", X, y, 10.0, options, peers)

    for shape in (40, 15), (3000, 1000):
        X, y, _ = table(*shape)
        peers = {"nnls": (lambda _: optimize.nnls(X, y)[0], [None])}  # noqa: B023
        peers["L-BFGS-B"] = lbfgs(X, y, 0, squares, (0, np.inf))
        name = "non-negative, λ = 0, {:,} × {:,}".format(*shape)
        yield Match(name, X, y, 0, {"bounds": (0, None)}, peers)

    rng, t = np.random.default_rng(1), np.arange(800)
    blur, decays = np.exp(-((t[:, None] - t) ** 2) / 128), np.exp(-t[:, None] / 1.01 ** t[:700])
    for name, K, lam in ("blur", blur, 0), ("blur", blur, 1e-8), ("decays", decays, 0):
        n = K.shape[1]
        g = K @ (rng.random(n) < 0.02) + 1e-3 * rng.normal(size=800)
        stacked = (np.vstack([K, lam**0.5 * np.eye(n)]), np.pad(g, (0, n))) if lam else (K, g)
        peers = {"nnls": (lambda _: optimize.nnls(*stacked)[0], [None])}  # noqa: B023
        name = f"non-negative, λ = {lam:g}, ill-conditioned {name}, 800 × {n}"
        yield Match(name, K, g, lam, {"bounds": (0, None)}, peers)

    for name, (X, y, _) in {
        "2,000 × 400": table(2000, 400),
        "sparse 50,000 × 20,000": table(50_000, 20_000, density=1e-3),
    }.items():
        peers = {"L-BFGS-B": lbfgs(X, y, 1.0, squares, (-0.05, 0.1))}
        yield Match(f"a box, {name}", X, y, 1.0, {"bounds": (-0.05, 0.1)}, peers)


def logistic(name, X, labels, solvers):
    loss = losses.Logistic() if labels.min() < 0 else losses.Softmax()
    fit = partial(fitted, models.LogisticRegression, X, labels, max_iter=2000)
    peers = {f"LogisticRegression, {solver}": fit(solver=solver) for solver in solvers}
    return Match(name, X, labels, 1.0, {"loss": loss, "bias": True}, peers)


def linear_models():
    """The losses on matrices, with the quadratic penalty."""
    solvers = ["lbfgs", "newton-cholesky"]
    for shape in (100, 5), (100_000, 50):
        X, y, _ = table(*shape)
        yield logistic("logistic, {:,} × {:,}".format(*shape), X, np.sign(y), solvers)
    X, y, _ = table(30_000, 50_000, density=1e-3)
    yield logistic("logistic, sparse 30,000 × 50,000", X, np.sign(y), ["lbfgs", "newton-cg"])
    X, rng = table(5000, 16)[0], np.random.default_rng(0)
    labels = np.argmax(X @ rng.normal(size=(16, 26)) + rng.gumbel(size=(5000, 26)), axis=1)
    yield logistic("softmax, 26 classes, 5,000 × 16", X, labels, ["lbfgs", "newton-cg"])

    X, y, truth = table(3000, 200)
    search = partial(
        models.LogisticRegressionCV,
        l1_ratios=[0],
        scoring="neg_log_loss",
        use_legacy_attributes=False,
    )
    yield Race(
        "logistic, 3,000 × 200, automatic λ",
        lambda: ip.minimize(X, np.sign(y), loss=losses.Logistic(), bias=True).f,
        {"LogisticRegressionCV": quietly(lambda: search().fit(X, np.sign(y)).coef_)},
        distance(1.7 * truth),  # the logistic slope that matches a unit normal
    )

    liblinear = {"fit_intercept": False, "max_iter": 20_000, "random_state": 0}
    for name, (X, y, _) in {
        "20,000 × 50": table(20_000, 50),
        "sparse 20,000 × 30,000": table(20_000, 30_000, density=1e-3),
    }.items():
        peers = {
            "LinearSVC": fitted(svm.LinearSVC, X, np.sign(y), C=0.1, loss="hinge", **liblinear)
        }
        yield Match(f"hinge, {name}", X, np.sign(y), 10.0, {"loss": losses.Hinge()}, peers)

    X, y, _ = table(600, 8000)
    peers = {"LinearSVC": fitted(svm.LinearSVC, X, np.sign(y), C=0.005, **liblinear)}
    options = {"loss": losses.SquaredHinge()}
    yield Match("squared hinge, 600 × 8,000", X, np.sign(y), 100.0, options, peers)

    X, y, _ = table(5000, 100)
    peers = {"LinearSVR": fitted(svm.LinearSVR, X, y, C=0.1, epsilon=0.5, **liblinear)}
    options = {"loss": losses.EpsilonInsensitive(0.5)}
    yield Match("ε-insensitive, 5,000 × 100", X, y, 10.0, options, peers)

    def huber(residual):
        slope = residual.clip(-1, 1)
        return slope, slope @ (residual - slope / 2)

    X, y, _ = table(10_000, 1000)
    y[::10] += 30
    peers = {"L-BFGS-B": lbfgs(X, y, 1.0, huber)}
    yield Match("Huber, 10,000 × 1,000", X, y, 1.0, {"loss": losses.Huber(1.0)}, peers)

    X, y, _ = table(50_000, 30, dtype=np.float32)
    counts = rng.poisson(np.exp(y / 3)).astype(np.float32)
    fit = partial(fitted, models.PoissonRegressor, X, counts, alpha=1 / len(y))
    peers = {f"PoissonRegressor, {solver}": fit(solver=solver) for solver in solvers}
    options = {"loss": losses.Poisson("log"), "bias": True}
    yield Match("Poisson, 50,000 × 30, float32", X, counts, 1.0, options, peers)


def noisy(x, level=0.02):
    return (x + level * np.random.default_rng(1).normal(size=x.shape)).astype(x.dtype)


def staircase(n):
    return np.random.default_rng(2).normal(size=21)[np.int64(20 * np.linspace(0, 1, n) ** 1.5)]


def balls(shape):
    points = np.moveaxis(np.indices(shape), 0, -1) / shape
    centres = np.random.default_rng(3).random((6, len(shape)))
    return sum(np.float32(np.linalg.norm(points - c, axis=-1) < 0.2) for c in centres)


def step_counts(least):
    return [int(least * 1.4**k) for k in range(8)]


def denoising(name, g, lam, least):
    def chambolle(count):
        return restoration.denoise_tv_chambolle(g, lam, eps=0, max_num_iter=count)

    peers = {"denoise_tv_chambolle": (chambolle, step_counts(least))}
    return Match(f"TV denoising, {name}", ip.Identity(g.shape), g, lam, {"penalty": TV()}, peers)


def fista(A, g, lam, least, **options):
    """PyLops's FISTA, told the step that suits an operator of norm 1."""
    solve = partial(pylops.optimization.sparsity.fista, A, g.ravel(), eps=2 * lam, alpha=1, tol=0)
    return {"PyLops FISTA": (lambda count: solve(niter=count, **options)[0], step_counts(least))}


def signals():
    """Signals, images and stacks at a given λ."""
    yield denoising("20,000", noisy(staircase(20_000), 0.3), 2.0, 200)
    yield denoising("509²", noisy(pictures.moon()[:509, :509] / 255, 0.1), 0.1, 30)
    yield denoising("40 × 90 × 90, float32", noisy(balls((40, 90, 90)), 0.3), 0.2, 15)

    rng, wavelet = np.random.default_rng(4), np.diff(ip.psfs.gaussian(3.0).sum(axis=0))
    wavelet /= abs(np.fft.fft(wavelet, 999)).max()
    A = pylops.signalprocessing.Convolve1D(30_000, wavelet, offset=len(wavelet) // 2)
    g = noisy(A @ (rng.normal(size=30_000) * (rng.random(30_000) < 0.02)), 0.01)
    yield Match(
        "spikes, a black box of 30,000", A, g, 0.02, {"penalty": L1()}, fista(A, g, 0.02, 30)
    )

    scene = pictures.coins()[:256, :256] / 255
    A = ip.Convolution(ip.psfs.gaussian(1.5), scene.shape, "periodic")
    W, g = pylops.signalprocessing.DWT2D(scene.shape, wavelet="db4", level=3), noisy(A @ scene)
    peers = fista(A.to_pylops(), g, 0.005, 15, SOp=W.H)
    yield Match("wavelet deblurring, 256²", A, g, 0.005, {"penalty": L1(W)}, peers)

    def primal_dual(count):
        K = pylops.VStack([A.to_pylops(), (0.3 * ip.Gradient(g.shape, "periodic")).to_pylops()])
        terms = [pyproximal.L1(g=impulses.ravel()), pyproximal.L21(2, 0.1 / 0.3)]
        terms = pyproximal.VStack(terms, nn=[g.size, 2 * g.size])
        solve = pyproximal.optimization.primaldual.PrimalDual
        return solve(pyproximal.Quadratic(), terms, K, g.ravel(), 0.1, 9.9, niter=count)

    impulses = np.where(rng.random(g.shape) < 0.1, 1.0, g)
    options = {"loss": losses.Absolute(), "penalty": TV("periodic")}
    peers = {"PyProximal": (primal_dual, step_counts(50))}
    yield Match("absolute loss and TV, 256²", A, impulses, 0.1, options, peers)

    stack = balls((32, 64, 64)).astype(float)
    psf = np.exp(-np.sum(np.square(np.mgrid[-7:8, -4:5, -4:5].T / [3, 1.3, 1.3]), axis=-1).T / 2)
    A = ip.Convolution(psf / psf.sum(), stack.shape, "valid")
    g = noisy(A @ stack)
    peers = {"L-BFGS-B": lbfgs(A, g, 1e-3, squares, (0, np.inf), least=20)}
    yield Match("non-negative, 32 × 64 × 64", A, g, 1e-3, {"bounds": (0, None)}, peers)


def automatic():
    """Signals and images with an automatic λ, or none, beside one solve at the λ chosen."""
    line = ip.Convolution(ip.psfs.gaussian(4.0).sum(axis=0), 500, "reflect")
    psf, scene = ip.psfs.gaussian(1.5), pictures.coins()[:200, :200] / 255
    blurred = ip.Convolution(psf, scene.shape, "reflect") @ scene
    counts = np.random.default_rng(5).poisson(100 * blurred)
    for name, solve in {
        "TV, 500 unknowns": partial(ip.minimize, line, noisy(line @ staircase(500)), penalty=TV()),
        "TV deblurring, 200²": partial(ip.deblur, noisy(blurred), psf, penalty="tv"),
        "TV deblurring of a ramp without noise, 64²": partial(
            ip.deblur, np.add.outer(np.arange(64.0), np.arange(64.0)), psf, penalty="tv"
        ),
        "Poisson and TV, 200²": partial(
            ip.deblur, counts, psf, penalty="tv", loss=losses.Poisson(), bounds=(0, None)
        ),
    }.items():
        yield Choosing(name, solve)
    yield Floor(
        "non-negative deblurring, λ = 0, 200²",
        quietly(ip.deblur, noisy(blurred), psf, 0, bounds=(0, None)),
        "the same at λ = 0.001",
        partial(ip.deblur, noisy(blurred), psf, 1e-3, bounds=(0, None)),
    )


@dataclass
class Choosing:
    name: str
    solve: Callable

    def measure(self):
        choose = quietly(self.solve)
        return Floor(self.name, choose, "one solve", quietly(self.solve, choose().lam)).measure()


def growth():
    """Ten times the data."""

    def sparse_regression(rows):
        X, y, _ = table(rows, 500, used=0.1)
        return partial(ip.minimize, X, y, 0.05 * rows, penalty=L1(), bias=True)

    def classification(rows):
        X, y, _ = table(rows, 30)
        return partial(ip.minimize, X, np.sign(y), 1.0, loss=losses.Hinge(), bias=True)

    def deblurring(pixels):
        psf, scene = ip.psfs.disc(3), balls((int(pixels**0.5),) * 2)
        g = noisy(ip.Convolution(psf, scene.shape, "reflect") @ scene)
        return partial(ip.deblur, g, psf, 0.003, penalty="tv", bounds=(0, None))

    yield Growth("lasso, 500 columns", sparse_regression, 3000)
    yield Growth("hinge, 30 columns", classification, 10_000)
    yield Growth("non-negative TV deblurring", deblurring, 40_000)


GROUPS = [sparsity, linear_models, signals, automatic, growth]
