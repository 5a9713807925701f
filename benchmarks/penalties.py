"""Total variation and bounds: speed beside PyProximal, and the quality of the automatic λ."""

import contextlib
import itertools
import time
from functools import partial

import numpy as np

import invprob as ip
from benchmarks import scenes
from benchmarks.harness import data_folder, isolated, main, timed
from invprob.imaging.blur import blur
from invprob.imaging.margin import Margin

LAM, NOISE = 1e-3, 0.01
MOST_STEPS = 500


class Deblurring:
    """A square photograph, blurred within a larger scene, and the objective of its restoration."""

    def __init__(self, side, psf):
        from skimage import color, data

        scene = color.rgb2gray(data.retina()) if side > 512 else data.camera() / 255
        scene = np.pad(scene, 16, "reflect")
        top = (len(scene) - side - len(psf)) // 2
        scene = scene[(slice(top, top + side + len(psf) - 1),) * 2]
        self.psf = psf / psf.sum()
        self.g = scenes.white(NOISE)(scenes.blurred(scene, self.psf)[0], np.random.default_rng(0))
        self.A = blur(self.psf, self.g.shape, "unknown", None)
        self.G = ip.Gradient(self.A.domain.shape, "periodic")

    def objective(self, f):
        f = f.reshape(self.A.domain.shape)
        return np.sum((self.A @ f - self.g) ** 2) / 2 + LAM * np.hypot(*(self.G @ f)).sum()

    def ours(self):
        return ip.deblur(self.g, self.psf, LAM, penalty="tv")

    def peer(self, tau, weight, target, limit):
        """(seconds, steps, objective) once PyProximal meets the `target`, or at its step limit.

        It gets our FFT operators, a start that continues the image, and a step for each block.
        Evaluating its objective is not timed.
        """
        import pylops
        import pyproximal

        K = pylops.VStack([self.A.to_pylops(), (weight * self.G).to_pylops()])
        terms = [pyproximal.L2(b=self.g.ravel()), pyproximal.L21(2, LAM / weight)]
        sizes = [self.g.size, self.G.codomain.size]
        start = Margin.of(self.A).extended(self.g)
        power = self.A.completion()[0].spectrum().values + weight**2 * self.G.spectrum().values
        steps, value, seconds, resumed = 0, np.inf, 0.0, time.perf_counter()

        def watch(f):
            nonlocal steps, value, seconds, resumed
            steps += 1
            if steps % 5:
                return
            seconds += time.perf_counter() - resumed
            value = self.objective(f)
            if value <= target or steps >= limit:
                raise StopIteration
            resumed = time.perf_counter()

        with contextlib.suppress(StopIteration):
            pyproximal.optimization.primaldual.PrimalDual(
                pyproximal.Quadratic(),
                pyproximal.VStack(terms, nn=sizes),
                K,
                start.ravel(),
                tau,
                0.99 / tau / power.max(),
                niter=limit,
                callback=watch,
            )
        return seconds, steps, value


def our_restoration(side, psf):
    seconds, solution = timed(Deblurring(side, psf).ours)
    return seconds, solution.iterations, solution.objective, solution.gap


def pyproximal_restoration(side, psf, target):
    """With the (τ, weight of the gradient) that reach the target in the fewest steps."""
    case, best = Deblurring(side, psf), (MOST_STEPS, np.inf, None)
    for steps in itertools.product((10, 30, 3, 100), (0.1, 0.3, 0.03, 1)):
        _, count, value = case.peer(*steps, target, best[0])
        best = min(best, (count, value, steps))
    return *min(case.peer(*best[2], target, MOST_STEPS) for _ in range(2)), best[2]


def speed():
    """TV deblurring in float64, unknown boundary, noise 1%: seconds to the same objective"""
    for side, name in itertools.product((512, 1024), ("Gaussian 2", "shake 17²")):
        psf = scenes.gaussian(2) if name == "Gaussian 2" else scenes.shake(2)
        (seconds, iterations, objective, gap), _ = isolated(our_restoration, side, psf)
        (slower, count, value, steps), _ = isolated(pyproximal_restoration, side, psf, objective)
        yield {
            "blur": name,
            "side": side,
            "steps": iterations,
            "relative gap": gap / objective,
            "invprob": seconds,
            "PyProximal": slower,
            "its steps": count,
            "its τ, weight": steps,
            "speed-up": f"{'>' * bool(value > objective)}{slower / seconds:.1f}",
        }


def loss_in_db(restore, score):
    """How far the automatic λ falls short of the best one, which is sought in steps of √2."""
    chosen = restore("auto")
    scores = {0: score(chosen.f)}
    for direction in (1, -1):
        k = 0
        while scores[k] >= max(scores.values()) and abs(k) < 12:
            k += direction
            scores[k] = score(restore(chosen.lam * 2 ** (k / 2)).f)
    return max(scores.values()) - scores[0]


NOISES = {
    "white 0.3%": scenes.white(0.003),
    "white 1%": scenes.white(0.01),
    "white 3%": scenes.white(0.03),
    "correlated 1%": scenes.correlated(0.01, 0.7),
}


def simulated(name):
    """(image, psf, score) for the photographs and the satellite under one of the `NOISES`."""
    satellite = np.load(data_folder("photographs") / "satellite.npz")["x"]
    pictures = [*scenes.photographs().values(), satellite / satellite.max()]
    psfs = [scenes.gaussian(2), scenes.shake(2), scenes.disc(3)]
    for k, picture in enumerate(pictures):
        psf = psfs[(k + list(NOISES).index(name)) % len(psfs)]
        image, truth = scenes.blurred(picture, psf)
        yield NOISES[name](image, np.random.default_rng(k)), psf, partial(scenes.psnr, truth=truth)


def losses_on(name, cases):
    losses = [
        loss_in_db(partial(ip.deblur, image.astype(np.float32), psf, penalty="tv"), score)
        for image, psf, score in cases
    ]
    return {"data": name, "cases": len(losses), "mean": np.mean(losses), "worst": max(losses)}


def automatic():
    """TV with automatic λ: dB lost against the best λ"""
    for name in NOISES:
        yield losses_on(f"photographs and satellite, {name}", simulated(name))
    captured = itertools.islice(scenes.captured(), 0, None, 3)
    yield losses_on("really shaken photographs", (case for _, *case in captured))


def nmr():
    """A rock's NMR decay, non-negative, automatic λ. The instrument's log-mean T2 is 12.777 ms"""
    A, g, T2 = scenes.decay()
    seconds, solution = timed(lambda: ip.minimize(A, g, bounds=(0, None)))
    log_mean = np.exp(np.average(np.log(T2), weights=solution.f))
    yield {"λ": solution.lam, "log-mean T2, ms": f"{log_mean:.3f}", "seconds": seconds}


if __name__ == "__main__":
    main(speed, automatic, nmr)
