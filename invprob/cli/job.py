"""Restoring one file."""

import math
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from invprob.cli import files, maps, psf_files
from invprob.cli.file_array import Streams
from invprob.cli.methods import Method
from invprob.cli.observed import Observed
from invprob.cli.picture import CommandError, Picture, Request
from invprob.compute.arrays import Shape
from invprob.compute.device import to_device, to_host
from invprob.core.atomic import require_writable, write_file
from invprob.core.extras import require
from invprob.core.progress import counted
from invprob.core.solution import Solution
from invprob.imaging.large import TiledImage
from invprob.imaging.overlaps import for_deblurring
from invprob.imaging.tiles import TILE_VALUES


class Job(NamedTuple):
    image: Path
    output: Path
    report: Path | None
    std: Path | None
    psf: Path | None = None

    @property
    def outputs(self) -> list[Path]:
        return [path for path in (self.output, self.report, self.std, self.psf) if path]


def run(job: Job, method: Method, options: Namespace) -> str:
    """Write the job's outputs, and return a line that sums it up."""
    start = time.perf_counter()
    require_free(job.outputs, options.force)
    with Streams(job.output.parent) as streams:
        expects_stack = method.ndim > 2 and not options.axes
        request = Request(job.image, options.max_values, options.part, options.axes, expects_stack)
        source = files.read(replace(request, streams=streams))
        picture = _with_axes(source, method.ndim, options)
        observed, weights = _with_maps(job, picture, method, options)
        method = method.adapted(observed) if method.adapted else method
        if job.psf:
            psf_files.require_savable(job.psf, method.arguments(picture)["psf"])
        targets = {job.output: _target(source, picture.axes, options.float)}
        if job.std:
            # Deviations are often below one grey level, so they are never rounded.
            targets[job.std] = _target(source, picture.axes, as_floats=True)
        for path, target in targets.items():
            files.require_encodable(path, target)
        tiled = _restored(observed, weights, method, options)
        solution, tiles = tiled.model, tiled.tiles
        if (
            solution.penalty == "log"
        ):  # its peaks outgrow an integer type, and would lose their flux
            with suppress(CommandError):
                files.require_encodable(job.output, wider := _target(source, picture.axes, True))
                targets[job.output] = wider
        if job.report:
            _report(job.report, picture, tiled, method, options.force)
        history = method.history(solution)
        for path, remark in zip(targets, [history, f"{history}, standard deviation"], strict=False):
            targets[path] = replace(targets[path], remark=remark)
        ignored, clipped = _write(targets, picture, tiled, options)
        if job.psf:
            psf_files.write(job.psf, solution, options.force)

    line = [f"{job.image} -> {job.output}: {_outcome(solution)}"]
    line.append(f"{time.perf_counter() - start:.1f} s")
    if picture.is_streamed:
        line.append(f"streamed in {len(tiles):,} tiles")
    if ignored:
        line.append(f"{ignored:,} value{'s' * (ignored > 1)} ignored")
    if clipped:
        line.append(f"{clipped:,} values clipped ({clipped / math.prod(picture.shape):.2%})")
    if picture.axes_are_guessed and len(picture.axes) > 2:
        line.append(f"axes taken as {picture.axes}{' with alpha' * picture.has_alpha}")
    return ", ".join(filter(None, [*line, picture.remark, method.remark]))


def require_distinct(inputs: list[Path], outputs: list[Path]) -> None:
    taken = {_identity(path): "an input" for path in inputs}
    for path in outputs:
        if _identity(path) in taken:
            raise CommandError(
                f"{path} is also {taken[_identity(path)]}, which is never overwritten. Choose "
                "another name or folder."
            )
        taken[_identity(path)] = "another output"


def _identity(path: Path) -> object:
    """Equal for two names of one file, through links of either kind."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


def require_free(outputs: list[Path], force: bool) -> None:
    for path in outputs:
        if path.exists() and not force:
            raise CommandError(f"{path} exists. Choose another name, or pass --force.")
        require_writable(path)


def _with_maps(
    job: Job, picture: Picture, method: Method, options: Namespace
) -> tuple[Observed, Picture | None]:
    """The picture under --mask, and the file of --weights."""
    mask, weights = (
        path and maps.read(path, options, expects_stack="S" not in picture.axes)
        for path in (options.mask, options.weights)
    )
    if options.part and not any(file and file.is_part for file in (picture, method, mask, weights)):
        raise CommandError(
            f"{job.image} has one image, which is not {options.part}. Leave out --hdu or --series."
        )
    return Observed(picture, maps.as_mask(mask, options.mask, picture) if mask else None), weights


def _restored(
    observed: Observed, weights: Picture | None, method: Method, options: Namespace
) -> TiledImage:
    """The whole image restored or, if it is streamed, a sample of it."""
    picture = observed.picture
    if method.layout:
        layout = method.layout(picture)
    else:
        layout = for_deblurring(picture.shape, picture.blurred_axes(method.ndim))
    arguments = method.arguments(picture)
    if weights:
        arguments["weights"] = maps.as_weights(weights, options.weights, picture)
    if options.device:
        require("torch", "gpu")
    limit = min(options.max_values, TILE_VALUES) if picture.is_streamed else None
    function = partial(_on_device, method.function, options.device)
    return TiledImage(function, observed, layout, arguments, limit)


def _on_device(
    function: Callable[..., Solution], device: str | None, values: Any, **arguments: Any
) -> Solution:
    solution = function(to_device(values.data, device), mask=values.mask, **arguments)
    std = None if solution.std is None else to_host(solution.std)
    return replace(solution, f=to_host(solution.f), std=std)


def _report(path: Path, picture: Picture, tiled: TiledImage, method: Method, force: bool) -> None:
    shown = picture.within(tiled.sample)
    if shown.no_data is not None:
        shown = replace(shown, values=shown.floats())

    def restore(factor: float) -> Solution:
        return tiled.solution_in(tiled.sample, **method.varied(tiled.model, factor))

    figure = require("invprob.cli.report", "files").draw(path, shown, tiled.model, restore)
    write_file(path, figure, overwrite=force)


def _write(
    targets: dict[Path, Picture], picture: Picture, tiled: TiledImage, options: Namespace
) -> tuple[int, int]:
    """Write the result, and any deviations. Count the values that were ignored, and clipped."""
    ignored = clipped = 0
    with ExitStack() as stack:
        put_f, *put_std = (
            stack.enter_context(files.writer(path, target, options.force))
            for path, target in targets.items()
        )
        for tile in counted(tiled.tiles, "tile"):
            part, values = tiled.solution_in(tile.window), picture.within(tile.core).floats()
            intensities, f = picture.without_alpha(values), part.f[tile.inner]
            ignored += int(np.count_nonzero(tiled.image[tile.core].mask))
            is_restored = ~(np.isnan(f) | (~np.isfinite(intensities) & options.keep_nan))
            np.copyto(intensities, f, where=is_restored)
            clipped += put_f(tile.core, values)
            for put in put_std:
                intensities[...] = np.where(is_restored, part.std[tile.inner], np.nan)
                put(tile.core, values)
    return ignored, clipped


def _outcome(solution: Solution) -> str:
    """The model that was used, and what was certified."""
    noise = solution.noise
    noise = solution.choice and solution.choice.noise if noise is None else float(np.median(noise))
    gamma = solution.settings.get("gamma")
    parts = [
        solution.penalty,
        f"λ = {solution.lam:.3g}",
        noise and f"noise = {noise:.3g}",
        solution.model_error and f"model error = {solution.model_error:.2g}",
        isinstance(gamma, float) and gamma != 1 and f"gamma = {gamma:g}",
        "no certificate" if solution.gap is None else f"gap = {solution.gap:.2g}",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def _target(source: Picture, axes: str, as_floats: bool) -> Picture:
    """The form of the output: that of the input, with the axes that the input left unnamed."""
    if source.axes_are_guessed and "S" not in source.axes:
        source = replace(source, axes=axes)
    if as_floats or source.values.dtype == bool:
        zero = np.zeros((), np.result_type(source.values.dtype, np.float32))
        values = np.broadcast_to(zero, source.values.shape)
        return replace(source, values=values, is_scaled=False, is_premultiplied=False)
    return source


def _with_axes(picture: Picture, psf_ndim: int, options: Namespace) -> Picture:
    """The picture with the axes of --axes, or with its own unless they are in doubt."""
    shape, axes = picture.values.shape, options.axes
    if not axes:
        could_differ = picture.axes_are_guessed and psf_ndim < len(shape)
        if could_differ and picture.axes.endswith("YX") and _may_have_bands_last(shape):
            raise CommandError(
                f"The image has shape {shape}, and its file does not say whether the last axis "
                f"holds bands or columns. Pass --axes {picture.axes[1:]}C for bands, or --axes "
                f"{picture.axes} for columns."
            )
        return picture
    if len(axes) != len(shape) or axes.count("X") != 1 or axes.count("Y") > 1 or "S" in axes[:-1]:
        raise CommandError(
            f"--axes {axes} does not fit the shape {shape}. Give one letter an axis: Y and X for "
            "rows and columns, Z for depth, S last for colours, and any other for the rest."
        )
    has_alpha = picture.has_alpha and "S" in axes
    return replace(picture, axes=axes, has_alpha=has_alpha, axes_are_guessed=False)


def _may_have_bands_last(shape: Shape) -> bool:
    """Whether the two axes before the last look more like an image's than the last two do."""
    if len(shape) < 3:
        return False
    rows, columns, bands = shape[-3:]
    return 1 < rows == columns != bands or (bands < rows and 2 * bands <= columns)
