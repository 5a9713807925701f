"""A sheet that lets the eye judge the cleaning, the axis and λ, on one slice."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from invprob.cli.report import busiest_window
from invprob.imaging.scans.model import ScanModel
from invprob.imaging.scans.sample import Sample


def draw(path: Path, model: ScanModel, sample: Sample) -> bytes:
    """The data and the slice above; below, one detail at other axes and other λ."""
    solution, sinogram = model.solve_one(sample), sample.raw[len(sample.raw) // 2]
    f, axis, lam = solution.f[0], float(np.mean(solution.axis)), solution.lam
    figure = Figure(figsize=(16, 8), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=[4, 3], squeeze=False)[:, 0]
    views, offsets, raw, whole = above.subplots(1, 4)
    views.imshow(sinogram, cmap="gray", aspect="auto")
    views.plot(*np.nonzero(solution.ignored[0])[::-1], "r.", markersize=1, rasterized=True)
    views.set(title="sinogram, with ignored data in red", xlabel="detector", ylabel="projection")
    offsets.plot(solution.offsets[0], linewidth=0.7)
    offsets.set(title="offsets that were subtracted", xlabel="detector")

    def show(panel: Any, image: Any, title: str) -> None:
        panel.imshow(image, cmap="gray", vmin=0, vmax=np.percentile(f, 99.5) or None)
        panel.set_title(title)
        panel.set_axis_off()

    def changed(**changes: Any) -> Any:
        return replace(model, **changes).solve_one(sample).f[0]

    show(raw, changed(clean=False), "without cleaning")
    show(whole, f, "the slice, solved alone")
    last = model.scan.detectors - 1
    details = {
        "axis − 1": changed(axis=max(axis - 1, 0)),
        "axis + 1": changed(axis=min(axis + 1, last)),
        f"axis {axis:.2f}, λ = {lam:.3g}": f,
        "λ/4": changed(lam=lam / 4),
        "4λ": changed(lam=4 * lam),
    }
    for panel, (title, image) in zip(below.subplots(1, 5), details.items(), strict=True):
        show(panel, image[busiest_window(f)], title)
    figure.savefig(file := io.BytesIO(), format=path.suffix[1:].lower(), dpi=110)
    return file.getvalue()
