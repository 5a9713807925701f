"""Psfs from points and from the optics, against the truth and against psfmodels."""

from functools import partial

import numpy as np
from skimage import data

import invprob as ip
from benchmarks import star_fields
from benchmarks.harness import main, timed

HELD_OUT = 2000  # the first seed that no setting was chosen on


def _stack(seed):
    rng = np.random.default_rng(seed)
    profile = star_fields.gaussian(*rng.uniform([1.3, 1.1, 1.1], 2.2))
    return star_fields.field(profile, (24, 72, 72), 30, rng), profile


def from_points():
    """`from_points` on simulated fields: the error's norm over the true psf's, in %"""
    for name, simulated, count in [("stars", star_fields.random_field, 200), ("beads", _stack, 20)]:
        errors = []
        for image, profile in map(simulated, range(HELD_OUT, HELD_OUT + count)):
            try:
                errors.append(100 * star_fields.error(ip.psfs.from_points(image), profile))
            except ValueError:
                errors.append(np.inf)
        yield {
            "fields": f"{count} of {name}",
            "median": float(np.median(errors)),
            "worst": max(errors),
            "over 5%": int(np.sum(np.greater(errors, 5))),
        }


def microscope():
    """`microscope` against psfmodels' scalar model, in 31 × 63 × 63 voxels"""
    import psfmodels

    for na, index, dz, pixel in [
        (1.4, 1.515, 0.2, 0.065),
        (1.2, 1.33, 0.3, 0.11),
        (0.3, 1, 3, 0.3),
    ]:
        ours, psf = timed(
            partial(
                ip.psfs.microscope,
                na=na,
                wavelength=0.52,
                spacing=(dz, pixel, pixel),
                index=index,
                shape=(31, 63, 63),
            )
        )
        lens = {"NA": na, "wvl": 0.52, "ni": index, "ni0": index, "ns": index}
        theirs, peer = timed(
            partial(psfmodels.make_psf, 31, 63, dxy=pixel, dz=dz, model="scalar", **lens)
        )
        peer /= peer.sum()
        difference = 100 * float(np.linalg.norm(psf - peer) / np.linalg.norm(peer))
        yield {"NA": na, "difference, %": difference, "s": ours, "psfmodels, s": theirs}


def varying():
    """A 256² photograph under 3 × 3 Gaussians, with 1% noise and the gradient penalty"""
    truth = data.camera()[80:336, 150:406] / 255
    for widths in np.linspace(1.5, 2, 3), np.linspace(1, 3, 3):
        psfs = [
            [star_fields.sampled(star_fields.gaussian(y, x), (25, 25)) for x in widths]
            for y in widths
        ]
        A = ip.VaryingConvolution(psfs, truth.shape)
        image = A @ truth + 0.01 * np.random.default_rng(0).normal(size=truth.shape)
        for name, psf in ("the mean", A.psfs.mean(axis=(0, 1))), ("the grid", A):
            seconds, sol = timed(partial(ip.deblur, image, psf, penalty="gradient"), repeats=1)
            decibels = -10 * float(np.log10(np.mean((sol.f - truth) ** 2)))
            yield {"σ": f"{widths[0]} to {widths[-1]}", "psf": name, "dB": decibels, "s": seconds}


if __name__ == "__main__":
    main(from_points, microscope, varying)
