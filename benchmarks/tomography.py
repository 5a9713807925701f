"""The projector against ASTRA, reconstructions of measured scans, and the choice of λ."""

from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter1d
from skimage import data
from skimage.transform import iradon, iradon_sart, resize

import invprob as ip
from benchmarks.harness import data_folder, isolated, main, timed


def psnr(image, reference, where=...):
    error = np.mean((image - reference)[where] ** 2)
    return float(10 * np.log10(np.ptp(reference[where]) ** 2 / error))


def warm_up():
    """Compile or load the loops, in both precisions and beams."""
    angles, disc = np.arange(0, 360, 9), np.hypot(*np.ogrid[-32:32, -32:32]) < 20
    for dtype in np.float32, np.float64:
        for fan in None, (200, 200):
            g = ip.Radon(disc.shape, angles, 64, fan=fan) @ disc.astype(dtype)
            ip.reconstruct(g, angles, fan=fan)


def astra_projector(f, angles, fan, kind):
    """A job that runs ASTRA's projection and back-projection, and returns the sinogram."""
    import astra

    beam = ("fanflat", fan[0], fan[1] - fan[0]) if fan else ("parallel",)
    rays = astra.create_proj_geom(beam[0], 1.0, len(f), np.deg2rad(angles), *beam[1:])
    grid = astra.create_vol_geom(*f.shape)
    sinogram = astra.data2d.create("-sino", rays)
    ids = {"ProjectorId": astra.create_projector(kind, rays, grid), "ProjectionDataId": sinogram}
    runs = [
        astra.algorithm.create({"type": name, key: astra.data2d.create("-vol", grid, f), **ids})
        for name, key in [("FP", "VolumeDataId"), ("BP", "ReconstructionDataId")]
    ]

    def job():
        for run in runs:
            astra.algorithm.run(run)
        return astra.data2d.get(sinogram)

    return job


def spot(n, angles, fan):
    """(a Gaussian spot at (n/8, n/16), its exact line integrals)."""
    x, width = np.arange(n) - (n - 1) / 2, min(6, n / 10)
    f = np.exp(-((x - n / 8) ** 2 + (x[:, None] + n / 16) ** 2) / (2 * width**2)).astype("f4")
    tilt = np.arctan(x / fan[1]) if fan else 0
    normal = np.deg2rad(angles)[:, None] - tilt
    miss = (fan[0] * np.sin(tilt) if fan else x) - n / 8 * np.cos(normal) - n / 16 * np.sin(normal)
    return f, np.sqrt(2 * np.pi) * width * np.exp(-(miss**2) / (2 * width**2))


def our_runs(f, angles, fan):
    A = ip.Radon(f.shape, angles, len(f), fan=fan)
    g = A @ f
    return [(timed(lambda: A.H @ (A @ f), 30, budget=0.5)[0], g)]


def astra_runs(f, angles, fan):
    kinds = ["line_fanflat"] if fan else ["linear", "line"]
    return [timed(astra_projector(f, angles, fan, kind), budget=1.0) for kind in kinds]


def least_times_and_errors(runs, scans):
    best = []
    for n, angles, fan in scans:
        f, exact = spot(n, angles, fan)
        times, sinograms = zip(*runs(f, angles, fan), strict=True)
        error = min(np.linalg.norm(g - exact) for g in sinograms) / np.linalg.norm(exact)
        best.append((min(times), float(error)))
    return best


def projector():
    """Projection plus back-projection of 180 views in float32; ASTRA's best on the CPU"""
    warm_up()
    # Fan-beam views that are a quarter or half a turn apart share their rays. Over 199°, none is.
    beams = [("parallel", 180), ("fan", 360), ("fan", 199)]
    cases = [(n, *beam) for n in (256, 512, 1024) for beam in beams]
    scans = [
        (n, np.arange(180) * span / 180, (3 * n, 4 * n) if beam == "fan" else None)
        for n, beam, span in cases
    ]
    sides = (isolated(least_times_and_errors, runs, scans)[0] for runs in (our_runs, astra_runs))
    for (n, beam, span), ours, peer in zip(cases, *sides, strict=True):
        yield {
            "pixels": f"{n}²",
            "beam": f"{beam}, {span}°",
            "ASTRA (s)": peer[0],
            "invprob (s)": ours[0],
            "ratio": peer[0] / ours[0],
            "our error": ours[1],
            "its error": peer[1],
        }


def astra_iterates(name, g, angles, n, stride):
    """(seconds so far, image) after every `stride` steps. SIRT is held to f ≥ 0."""
    import astra

    rays = astra.create_proj_geom("parallel", 1.0, n, np.deg2rad(angles))
    grid = astra.create_vol_geom(n, n)
    image = astra.data2d.create("-vol", grid)
    settings = {
        "type": name,
        "ProjectorId": astra.create_projector("linear", rays, grid),
        "ProjectionDataId": astra.data2d.create("-sino", rays, g),
        "ReconstructionDataId": image,
        "option": {"MinConstraint": 0.0} if name == "SIRT" else {},
    }
    run, seconds = astra.algorithm.create(settings), 0.0
    while True:
        seconds += timed(partial(astra.algorithm.run, run, stride), 1)[0]
        yield seconds, astra.data2d.get(image)


def iterative():
    """A default reconstruction with 1% noise, beside ASTRA's when the truth tells it to stop"""
    warm_up()
    rng = np.random.default_rng(0)
    circle = np.hypot(*np.ogrid[-1:1:512j, -1:1:512j]) < 0.9
    n, angles = 256, np.arange(60) * 3
    for name, picture in ("phantom", data.shepp_logan_phantom()), ("coins", data.coins()):
        fine = resize(1.0 * picture, circle.shape) * circle
        truth = fine.reshape(n, 2, n, 2).mean(axis=(1, 3))
        g = ip.Radon(fine.shape, angles, n, pixel_size=0.5) @ fine
        g = (g + 0.01 * g.max() * rng.normal(size=g.shape)).astype("f4")
        seconds, solution = timed(partial(ip.reconstruct, g, angles))
        row = {
            "object": name,
            "reconstruct (dB, s)": f"{psnr(solution.f, truth):.1f}, {seconds:.3f}",
        }
        for method, stride in ("SIRT", 10), ("CGLS", 1):
            best = -np.inf
            for spent, image in astra_iterates(method, g, angles, n, stride):
                # A gain of 0.02 dB is not worth the time that it would add.
                if (score := psnr(image, truth)) < best + 0.02:
                    break
                best, row[f"{method} (dB, s)"] = score, f"{score:.1f}, {spent:.3f}"
        yield row


def tooth():
    """The tooth, against scikit-image's filtered back-projection of all 181 views, in its circle"""
    warm_up()
    scan = np.load(data_folder("ct") / "tooth.npz")
    g = ip.sinogram_from_counts(scan["data"], scan["white"], scan["dark"])[0]
    angles, axis, radius = scan["theta_deg"], 296, 295
    # scikit-image has its axis on the middle one of an odd number of detectors.
    centred = g[:, axis - radius : axis + radius + 1].T.astype(float)
    reference = iradon(centred, angles)
    circle = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) < radius

    def sart(views):
        image = None
        for _ in range(5):
            image = iradon_sart(centred[:, views], angles[views], image)
        return image

    for views in slice(None, None, 10), slice(None):
        few, shape = (g[views], angles[views]), reference.shape
        methods = {
            "reconstruct": partial(ip.reconstruct, *few, shape=shape),
            "fbp": partial(ip.fbp, *few, shape=shape),
            "iradon": partial(iradon, centred[:, views], angles[views]),
        } | ({"iradon_sart, 5 sweeps": partial(sart, views)} if views.step else {})
        for name, method in methods.items():
            seconds, result = timed(method)
            is_reference = name == "iradon" and not views.step
            yield {
                "views": len(angles[views]),
                "method": name,
                "dB": "" if is_reference else psnr(getattr(result, "f", result), reference, circle),
                "s": seconds,
                "axis found": f"{result.axis:.2f}" if name == "reconstruct" else "",
            }


def disc():
    """The fan-beam disc on 512² pixels, against the reference that comes with it"""
    warm_up()
    scan = np.load(data_folder("ct") / "htc2022_ta.npz")
    reference, pixel = scan["fbp_reference"], float(scan["recon_pixel_mm"])
    geometry = {
        "shape": reference.shape,
        "pixel_size": pixel,
        "detector_size": float(scan["det_pixel_mm"]),
        "fan": (float(scan["source_origin_mm"]), float(scan["source_detector_mm"])),
    }
    for views in slice(0, 720, 16), slice(None):
        g, angles = scan["sinogram"][views], scan["angles_deg"][views]
        for method in ip.reconstruct, ip.fbp:
            seconds, result = timed(partial(method, g, angles, **geometry))
            f = getattr(result, "f", result) * pixel
            yield {
                "views": len(angles),
                "method": method.__name__,
                "correlation": f"{np.corrcoef(f.ravel(), reference.ravel())[0, 1]:.4f}",
                "total attenuation": f"{f.sum() / reference.sum() - 1:+.1%}",
                "s": seconds,
            }


def sizes():
    """A default reconstruction of the Shepp-Logan phantom with 1% noise, in float32"""
    warm_up()
    rng = np.random.default_rng(0)
    for n, views in (128, 60), (256, 60), (512, 60), (512, 400), (1024, 400), (2048, 200):
        f, angles = resize(data.shepp_logan_phantom(), (n, n)), np.arange(views) * 180 / views
        g = ip.Radon(f.shape, angles, n) @ f
        g = (g + 0.01 * g.max() * rng.normal(size=g.shape)).astype("f4")
        seconds, solution = timed(partial(ip.reconstruct, g, angles), 1)
        direct, image = timed(partial(ip.fbp, g, angles, filter="hann"), 1)
        yield {
            "pixels": f"{n}²",
            "views": views,
            "s": seconds,
            "steps": solution.iterations,
            "dB": psnr(solution.f, f),
            "fbp (s)": direct,
            "fbp (dB)": psnr(image, f),
        }


def weight(n=128, penalty="tv"):
    """dB lost by lam="auto" against the best λ, over four objects projected from finer pixels"""
    rng = np.random.default_rng(0)
    circle = np.hypot(*np.ogrid[-1 : 1 : 3j * n, -1 : 1 : 3j * n]) < 0.9
    pictures = data.coins(), data.text(), data.horse() == 0, data.binary_blobs(512, 0.08, rng=0)
    objects = [resize(1.0 * p / p.max(), circle.shape) * circle for p in pictures]

    def counted(g):
        return -np.log(rng.poisson(5000 * np.exp(-2.5 * g / g.max())) / 5000) * g.max() / 2.5

    def white(g, level):
        return level * g.max() * rng.normal(size=g.shape)

    noises = {
        "none": lambda g: g,
        "white, 3%": lambda g: g + white(g, 0.03),
        "counts": counted,
        "correlated": lambda g: g + gaussian_filter1d(white(g, 0.015), 0.8),
    }
    scans = {
        "24 views": (np.arange(24) * 7.5, None),
        "150 views": (np.arange(150) * 1.2, None),
        "fan, 40 views": (np.arange(40) * 9, (2 * n, 2 * n)),
        "60 views in 120°": (np.arange(60) * 2, None),
    }
    for name, (angles, fan) in scans.items():
        row = {"scan": name}
        for kind, noisy in noises.items():
            losses = []
            for fine in objects:
                g = noisy(ip.Radon(fine.shape, angles, n, pixel_size=1 / 3, fan=fan) @ fine)
                solve = partial(
                    ip.reconstruct, g.astype("f4"), angles, axis=None, fan=fan, penalty=penalty
                )
                losses.append(loss_of_auto(solve, fine.reshape(n, 3, n, 3).mean(axis=(1, 3))))
            row[f"{kind}: mean (worst)"] = f"{np.mean(losses):.2f} ({max(losses):.2f})"
        yield row


def gradient_weight():
    """The same for penalty="gradient", on 96² pixels"""
    return weight(96, "gradient")


def loss_of_auto(solve, truth):
    """How much the PSNR gains on a walk uphill from the chosen λ, by factors of √2."""
    chosen = solve()
    best = first = psnr(chosen.f, truth)
    for factor in 2**0.5, 2**-0.5:
        for power in range(1, 12):
            if (score := psnr(solve(chosen.lam * factor**power).f, truth)) <= best:
                break
            best = score
    return best - first


if __name__ == "__main__":
    main(projector, iterative, tooth, disc, sizes, weight, gradient_weight)
