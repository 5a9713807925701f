"""Reconstructing one scan, slab by slab."""

import math
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from invprob.cli import files, scan_tiff
from invprob.cli.file_array import Streams
from invprob.cli.job import require_distinct, require_free
from invprob.cli.picture import CommandError, Picture
from invprob.cli.scan import Frames, Scan, Sinograms
from invprob.compute.arrays import Array
from invprob.compute.device import to_device, to_host
from invprob.core.atomic import write_file
from invprob.core.extras import require
from invprob.core.progress import counted
from invprob.imaging.scans.model import ScanModel
from invprob.imaging.scans.sample import sample_by_reading
from invprob.imaging.scans.setup import choose_model
from invprob.imaging.scans.sinograms import require_line_integrals
from invprob.operators.radon_geometry import as_radians, radians_suspected


def run(options: Namespace) -> str:
    """Write the volume and any report, and return a line that sums it up."""
    start, output = time.perf_counter(), options.output
    paths = _inputs(options)
    _require_outputs(options, paths)
    with Streams(output.parent) as streams:
        scan = _scan(options, paths, streams)
        angles, rows = _angles(options, scan), _rows(options.slices, scan.projections.shape[1])
        sinograms = Sinograms(scan, rows, streams, options.max_values)
        depth = sinograms.shape[0]
        sample = sample_by_reading(sinograms.take, depth, as_radians(angles), options.clean)
        require_line_integrals(sample.cleaned, _hint(options))
        model, _ = choose_model(
            sample,
            angles,
            options.lam,
            axis=_axis(options.axis, depth),
            clean=options.clean,
            penalty="tv",
            slice_spacing=options.slice_spacing,
            bounds=(0, None),
        )
        if not isinstance(model.lam, float):
            model = replace(model, lam=model.solve_one(sample).lam)
        if options.report:
            draw = require("invprob.cli.scan_report", "files").draw
            write_file(options.report, draw(options.report, model, sample), overwrite=options.force)
        ignored = _write(output, model, sinograms, options)

    size = " × ".join(map(str, (depth, *model.scan.shape)))
    line = [f"{options.scan[0]} -> {output}: {size}", _outcome(model).replace("lam", "λ =")]
    line.append(f"{time.perf_counter() - start:.1f} s")
    return ", ".join(line + [f"{ignored:,} values ignored"] * bool(ignored))


def _inputs(options: Namespace) -> dict[str, list[Path]]:
    """The files of the projections, flats and darks. The three may share a folder."""
    paths = {
        name: scan_tiff.listed([x for x in getattr(options, name) or () if isinstance(x, Path)])
        for name in ("flat", "dark", "scan")
    }
    fields = {path.resolve() for path in paths["flat"] + paths["dark"]}
    projections = [path for path in paths["scan"] if path.resolve() not in fields]
    if not projections:
        raise CommandError("Every file of the scan is also a flat or a dark. Name them apart.")
    for path in projections:
        if not path.is_file():
            raise CommandError(f"{path} is missing.")
    return paths | {"scan": projections}


def _require_outputs(options: Namespace, paths: dict[str, list[Path]]) -> None:
    outputs = [path for path in (options.output, options.report) if path]
    for path in outputs:
        if not path.parent.is_dir():
            raise CommandError(f"The folder {path.parent} is missing. Create it first.")
    inputs = [path for group in paths.values() for path in group]
    require_distinct(inputs + [options.angles] * isinstance(options.angles, Path), outputs)
    if not options.output.name.lower().endswith(files.STREAMED_SUFFIXES):
        raise CommandError(f"A volume cannot be written as {options.output}. Name a .tif or .npy.")
    if options.report:
        require("invprob.cli.report", "files").require_format(options.report)
    if options.device:
        require("torch", "gpu")
    require_free(outputs, options.force)


def _scan(options: Namespace, paths: dict[str, list[Path]], streams: Streams) -> Scan:
    """What the files hold, with what the options add or replace."""
    first, *others = paths["scan"]
    if first.name.lower().endswith(files.SUFFIXES):
        scan_tiff.require_one_series(paths["scan"], not isinstance(options.angles, Path))
        scan = Scan(scan_tiff.read(paths["scan"], streams, options.max_values, is_one_row=True))
    elif others:
        raise CommandError(f"{first} is not an image, so it must be the only scan. Give one.")
    else:
        scan = require("invprob.cli.scan_hdf5", "files").read(first, options.entry, streams)

    def field(name: str, own: Any) -> Frames | float | None:
        if not paths[name]:
            return own if getattr(options, name) is None else float(np.mean(getattr(options, name)))
        is_one_row = scan.projections.shape[1] == 1
        return scan_tiff.read(paths[name], streams, options.max_values, is_one_row)

    if options.line_integrals:
        return replace(scan, flats=None, darks=None)
    if (flats := field("flat", scan.flats)) is None:
        raise CommandError(
            f"{options.scan[0]} has no flat field to divide by. Give --flat its files or the open "
            "beam's level, or pass --line-integrals if the logarithm has been taken."
        )
    return replace(scan, flats=flats, darks=field("dark", scan.darks))


def _angles(options: Namespace, scan: Scan) -> Array:
    views, given = scan.projections.shape[0], options.angles
    if isinstance(given, Path):
        try:
            angles = np.loadtxt(given, ndmin=1, encoding="utf-8-sig")
        except ValueError as error:
            raise CommandError(f"{given} must hold one angle a line ({error}).") from error
    elif given:
        angles = np.linspace(given[0], given[1], views, endpoint=given[2])
    elif scan.angles_deg is None:
        raise CommandError(
            f"{options.scan[0]} does not say its angles. Give --angles, such as 0:180, or a file."
        )
    else:
        angles = scan.angles_deg
    if angles.shape != (views,):
        raise CommandError(
            f"There are {views:,} projections but {angles.size:,} angles. Correct --angles."
        )
    if radians_suspected(as_radians(angles)):
        raise CommandError(
            f"The angles run from {angles.min():.3g} to {angles.max():.3g} only, like radians. "
            "Give --angles in degrees."
        )
    return angles


def _rows(slices: slice, count: int) -> slice:
    rows = range(count)[slices]
    if not rows:
        raise CommandError(f"The scan has the slices 0:{count}, and --slices picks none of them.")
    return slice(rows.start, rows.stop)


def _axis(given: tuple[float, ...] | None, depth: int) -> Any:
    if given is None:
        return "auto"
    return given[0] if len(given) == 1 else np.linspace(given[0], given[-1], depth)


def _hint(options: Namespace) -> str:
    if options.line_integrals:
        return "Leave out --line-integrals, and give --flat."
    return "It is so after the logarithm: if that had been taken before, pass --line-integrals."


def _write(path: Path, model: ScanModel, sinograms: Sinograms, options: Namespace) -> int:
    """Returns how many data were ignored."""
    depth, ignored = sinograms.shape[0], 0
    slabs, volume = model.slabs(depth), np.broadcast_to(np.float32(0), (depth, *model.scan.shape))
    remark = f"invprob reconstruct: {_outcome(model)}"
    picture = Picture(volume, "ZYX", is_streamed=len(slabs) > 1, remark=remark)
    like = to_device(np.zeros(1, np.float32), options.device)
    with files.writer(path, picture, options.force) as put:
        for slab in counted(slabs, "slab"):
            rows = slab.window[0]
            if not (g := sinograms[rows]).any():  # rows that the beam misses
                put(slab.core, np.zeros_like(volume[slab.core]))
                continue
            part = model.of_slab(rows).solve(g, like)
            put(slab.core, to_host(part.f)[slab.inner])
            ignored += int(np.count_nonzero(part.ignored[slab.inner]))
    return ignored


def _outcome(model: ScanModel) -> str:
    """With each value as the option of its name takes it."""
    ends = np.ravel(model.axis)[[0, -1][: 1 + np.ndim(model.axis)]]
    parts = [f"axis {','.join(f'{end:.2f}' for end in ends)}", f"lam {model.lam:.3g}"]
    if model.slice_spacing < math.inf:
        parts.append(f"slice spacing {model.slice_spacing:.2g}")
    return ", ".join(parts)
