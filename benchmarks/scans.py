"""Scans as instruments give them: stripes, a wrong axis, volumes, and files larger than memory.

None of these objects was used to set the library's constants.
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from skimage import color, data
from skimage.transform import resize

import invprob as ip
from benchmarks.harness import data_folder, main, timed
from benchmarks.tomography import psnr, warm_up
from invprob.core import limits

N, AXIS = 256, 131.4
HALF_TURN, TURN = np.arange(240) * 0.75, np.arange(240) * 1.5
SCANS = {"180°": (HALF_TURN, None), "360°": (TURN, None), "fan, 360°": (TURN, (700, 700))}


def objects():
    """On pixels of half the size that they are reconstructed on."""
    y, x = np.ogrid[-1 : 1 : 2j * N, -1 : 1 : 2j * N]
    pictures = [data.coins(), color.rgb2gray(data.astronaut()), data.horse() == 0, data.moon()]
    pictures.append(data.binary_blobs(512, 0.08, rng=7))
    bodies = [resize(1.0 * p, (2 * N, 2 * N)) * (np.hypot(x - 0.03, y) < 0.85) for p in pictures]
    ring = abs(np.hypot(x, y) - 0.63) < 2 / N
    return [*bodies, bodies[2] + ring]


def measured(fine, angles, fan, rng, axis=AXIS):
    """Line integrals up to 2 from 20,000 photons a ray, and the image."""
    g = ip.Radon(fine.shape, angles, N, axis=axis, pixel_size=0.5, fan=fan) @ fine
    noisy = np.log(2e4 / rng.poisson(2e4 * np.exp(-2 * g / g.max())))
    return noisy.astype("f4"), 2 / g.max() * fine.reshape(N, 2, N, 2).mean(axis=(1, 3))


def faulty(g, rng):
    """Gains that vary by 2%, three dead columns, and zingers in 0.1% of the data."""
    g = g + np.log1p(0.02 * rng.normal(size=N))
    g[:, rng.choice(N, 3, replace=False)] = rng.uniform(0, 5, 3)
    return (g - (rng.random(g.shape) < 1e-3) * rng.uniform(0.3, 1.5, g.shape)).astype("f4")


def stripes():
    """Mean PSNR (dB) over six objects, with uneven gains, dead columns and zingers"""
    from algotom.prep.removal import remove_all_stripe, remove_zinger

    def tuned(g):
        return remove_all_stripe(np.exp(-g), 3, 21, 5)

    rng = np.random.default_rng(11)
    for name, (angles, fan) in SCANS.items():
        solve, scores = partial(ip.reconstruct, angles_deg=angles, axis=AXIS, fan=fan), []
        for fine in objects():
            clean, truth = measured(fine, angles, fan, rng)
            g = faulty(clean, rng)
            no_zingers = -np.log(remove_zinger(np.exp(-g), 0.2, 1))
            inputs = g, remove_all_stripe(g), -np.log(tuned(no_zingers)), clean
            results = [solve(g), solve(clean), *(solve(x, clean=False) for x in inputs)]
            scores.append([psnr(result.f, truth) for result in results])
        ours, harmed, raw, peer, best_peer, ideal = np.transpose(scores)
        yield {
            "scan": name,
            "not cleaned": raw.mean(),
            "remove_all_stripe": peer.mean(),
            "the same with narrow windows, after remove_zinger": best_peer.mean(),
            "reconstruct": ours.mean(),
            "least lead over each": f"{(ours - peer).min():.1f}, {(ours - best_peer).min():.1f}",
            "without faults": ideal.mean(),
            "most lost on a clean scan": f"{(ideal - harmed).max():.2f}",
        }


def times():
    """The time of a default call beside that with clean=False, summed over six objects"""
    warm_up()
    rng = np.random.default_rng(11)
    clean = [measured(fine, HALF_TURN, None, rng)[0] for fine in objects()]
    for name, scans in {"clean": clean, "faulty": [faulty(g, rng) for g in clean]}.items():
        for method in ip.reconstruct, ip.fbp:
            default, plain = (
                sum(timed(partial(method, g, HALF_TURN, clean=is_on), 2)[0] for g in scans)
                for is_on in (True, False)
            )
            yield {"scans": name, "method": method.__name__, "s": default, "ratio": default / plain}


def axis():
    """The largest error of find_axis over six objects, in detectors"""
    rng = np.random.default_rng(12)
    drift = np.linspace(AXIS - 2, AXIS + 2, 5)
    for name, (angles, fan) in (SCANS | {"180°, 30 views": (HALF_TURN[::8], None)}).items():
        errors = []
        for fine in objects():
            stack = np.stack([measured(fine, angles, fan, rng, a)[0] for a in drift])
            slope, hot = np.linspace(-0.04, 0.04, N), 3 * (np.arange(N) == rng.integers(N))
            cases = [stack[2] + slope, stack[2] + hot, faulty(stack[2], rng) + slope]
            found = [ip.find_axis(g, angles, fan) - AXIS for g in cases]
            found.append(abs(ip.find_axis(stack + slope + hot, angles, fan) - drift).max())
            errors.append(np.abs(found))
        columns = "slope of 8%", "hot column", "slope, gains, dead columns, zingers", "drift"
        yield {"scan": name} | dict(
            zip(columns, (f"{x:.2f}" for x in np.max(errors, 0)), strict=True)
        )


def volumes(n=128, depth=24):
    """Isotropic volumes, on voxels of half the width, in a cylinder."""
    rng = np.random.default_rng(13)
    y, x = np.ogrid[-1 : 1 : 2j * n, -1 : 1 : 2j * n]
    inside, z = np.hypot(x, y) < 0.88, 2 * (np.arange(depth)[:, None, None] - depth / 2) / n

    def field(width):
        white = rng.normal(size=(depth + 40, n, n)).astype("f4")
        smooth = gaussian_filter(white, width)[20:-20]
        return resize(smooth / smooth.std(), (depth, 2 * n, 2 * n), order=1)

    fibres = np.full((depth, 2 * n, 2 * n), 0.3)
    for a, b, c, d, radius in rng.uniform(
        [-0.7, -0.7, -1, -1, 0.03], [0.7, 0.7, 1, 1, 0.1], (25, 5)
    ):
        fibres[np.hypot(x - a - c * z, y - b - d * z) < radius] = 1
    yield "grains", inside * np.digitize(field(8), [-0.5, 0.7]) / 2
    yield "fibres", inside * fibres
    yield "tissue", inside * (0.6 + 0.12 * field(6) + 0.3 * (field(8) > 1))


def volume():
    """PSNR (dB) of 24 × 128² voxels from 40 views with 4% noise"""
    angles, rng = np.arange(40) * 4.5, np.random.default_rng(14)
    for name, fine in volumes():
        truth = fine.reshape(len(fine), 128, 2, 128, 2).mean(axis=(2, 4))
        g = ip.Radon(fine.shape[1:], angles, 128, pixel_size=0.5) @ fine.astype("f4")
        g = (g + 0.04 * g.max() * rng.normal(size=g.shape)).astype("f4")
        apart, joint = (ip.reconstruct(g, angles, slice_spacing=s) for s in (np.inf, "auto"))
        size, limits.SLAB_VOXELS = limits.SLAB_VOXELS, 1
        slabs, limits.SLAB_VOXELS = ip.reconstruct(g, angles).f, size
        yield {
            "object": name,
            "slice by slice": psnr(apart.f, truth),
            "then smoothed along z": psnr(gaussian_filter1d(apart.f, 1, axis=0), truth),
            "reconstruct": psnr(joint.f, truth),
            "gain": psnr(joint.f, truth) - psnr(apart.f, truth),
            "lost in the thinnest slabs": psnr(joint.f, truth) - psnr(slabs, truth),
            "in the worst slice": max(
                psnr(a, t) - psnr(b, t) for a, b, t in zip(joint.f, slabs, truth, strict=True)
            ),
        }


def command(*arguments, cap=None):
    """(seconds, its line) of `invprob reconstruct`, within an address space of `cap` bytes."""
    limit = (
        f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({cap}, {cap}))" if cap else ""
    )
    program = f"{limit}\nfrom invprob.cli.main import main; raise SystemExit(main())"
    start = time.perf_counter()
    line = subprocess.check_output(
        [sys.executable, "-c", program, "reconstruct", *map(str, arguments)], text=True
    )
    return time.perf_counter() - start, line.split(": ")[-1].strip()


def tooth():
    """The command on the tooth, with no option but -o"""
    with tempfile.TemporaryDirectory() as folder:
        seconds, line = command(data_folder("ct") / "tooth.h5", "-o", Path(folder, "volume.tif"))
    yield {"s": seconds, "it says": line}


def large(gigabytes=4.0, cap=2 * 10**9, lit=0.25):
    """A 4 GB scan, a quarter of it lit, under a 2 GB cap, beside the whole solve of a part"""
    import h5py

    # Many views of few detectors, in float64, are the most bytes for the least arithmetic.
    angles, n, period = np.arange(720) / 4, 48, 59
    z, y, x = np.ogrid[:period, -23.5:24, -23.5:24]
    sway = 8 * np.exp(2j * np.pi * z / period)
    truth = 0.02 * (np.hypot(x, y) < 20) + 0.04 * (abs(x + 1j * y - sway) < 6)
    beam = 300 * np.exp(-(ip.Radon((n, n), angles, n, axis=24.2) @ truth))
    counts = 1.0 * np.random.default_rng(0).poisson(beam).swapaxes(0, 1)
    repeats = max(round(gigabytes * 1e9 / counts.nbytes), 3)
    bright = max(round(lit * repeats), 3)  # the other rows are read and written, but need no solve
    with tempfile.TemporaryDirectory(dir=".") as folder:
        scan, output = Path(folder, "scan.h5"), Path(folder, "volume.npy")
        with h5py.File(scan, "w") as file:
            file["exchange/theta"] = angles
            frames = file.create_dataset("exchange/data", (len(angles), repeats * period, n), float)
            for k, frame in enumerate(counts):
                frames[k] = np.pad(
                    np.tile(frame, (bright, 1)), [((repeats - bright) * period, 0), (0, 0)]
                )
        held = int(gigabytes * 1e7)
        seconds, line = command(scan, "--flat", 300, "-o", output, "--max-values", held, cap=cap)
        parts, size = (
            np.load(output).reshape(repeats, period, n, n)[1 - bright : -1],
            scan.stat().st_size,
        )
    g = ip.sinogram_from_counts(counts.astype("f4"), 300)[np.arange(-9, period + 9) % period]
    axis, lam, spacing = map(float, re.findall(r"(?:axis|=|spacing) ([\d.]+)", line))
    size_of_slabs, limits.SLAB_VOXELS = limits.SLAB_VOXELS, g.size
    same = ip.reconstruct(g, angles, lam, axis=axis, slice_spacing=spacing).f[9:-9]
    own, limits.SLAB_VOXELS = ip.reconstruct(g, angles).f[9:-9], size_of_slabs
    # The object repeats, but not in step with the slabs, so each slice meets every kind of seam.
    lost = [psnr(same[k], truth[k]) - psnr(f[k], truth[k]) for f in parts for k in range(period)]
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    yield {
        "GB": size / 1e9,
        "s": seconds,
        "CPU s": usage.ru_utime + usage.ru_stime,
        "resident GB": usage.ru_maxrss / 1e6,
        "streamed (dB)": f"{min(psnr(f, truth) for f in parts):.2f}",
        "lost in the worst slice": max(lost),
        "whole, same model": f"{psnr(same, truth):.2f}",
        "whole, own model": f"{psnr(own, truth):.2f}",
        "it says": line,
    }


def killed_worker():
    """A lazy volume on two Dask workers, of which one is killed, beside the one in memory"""
    import dask.array as da
    from distributed import Client, as_completed

    angles, (_, fine) = np.arange(40) * 4.5, next(volumes(64, 90))
    g = ip.Radon(fine.shape[1:], angles, 64, pixel_size=0.5) @ fine
    g = (g + 0.02 * g.max() * np.random.default_rng(0).normal(size=g.shape)).astype("f4")
    size, limits.SLAB_VOXELS = limits.SLAB_VOXELS, 1
    lazy = ip.reconstruct(da.from_array(g, (10, -1, -1)), angles)
    expected, limits.SLAB_VOXELS = ip.reconstruct(g, **lazy.settings).f, size
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        blocks = client.compute(list(lazy.f.to_delayed().ravel()))
        next(as_completed(blocks))
        next(iter(client.cluster.workers.values())).process.process._process.kill()
        found = np.concatenate(client.gather(blocks))
    yield {"blocks": len(blocks), "largest difference": float(abs(found - expected).max())}


if __name__ == "__main__":
    main(stripes, times, axis, volume, tooth, killed_worker, large)
