"""A sheet that lets the eye judge λ: the input, and the result at λ/10, λ and 10λ."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from invprob.cli import psf_files
from invprob.cli.picture import CommandError, Picture
from invprob.compute.arrays import Array
from invprob.core.plots import criterion
from invprob.core.solution import Solution

_DETAIL = 160
_OVERVIEW = 1600


def require_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise CommandError(f"The report cannot be drawn as {path}. Name a .png, .pdf or .svg.")


def draw(
    path: Path, picture: Picture, solution: Solution, restore: Callable[[float], Solution]
) -> bytes:
    """One plane whole, below it the part with the most detail, and last the psf and λ's curve.

    `restore` gives the solution at a multiple of λ.
    """
    lam, plane = solution.lam, _plane_of(picture)
    flags = f"--penalty {solution.penalty} --lam" if solution.psf is not None else "λ ="
    views = {
        "input": plane(picture.intensities),
        f"{flags} {lam / 10:.3g}": plane(restore(0.1).f),
        f"{flags} {lam:.3g}, as written": (result := plane(solution.f)),
        f"{flags} {lam * 10:.3g}": plane(restore(10).f),
    }
    height, width = result.shape[:2]
    rows = [3.9 * float(np.clip(height / width, 0.4, 1.5)), 3.9]
    has_footer = solution.choice or solution.psf is not None
    heights = [sum(rows) + 0.4, 2.6] if has_footer else [sum(rows) + 0.4]
    figure = Figure(figsize=(16, sum(heights)), layout="constrained")
    sheets = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    grid = sheets[0].add_gridspec(len(rows), len(views), height_ratios=rows)
    shade, detail = _shading(picture, result), busiest_window(result)
    step = -(-max(height, width) // _OVERVIEW)
    origin: Any = "lower" if "fits" in picture.header else "upper"
    for column, (title, view) in enumerate(views.items()):
        for row, part in enumerate([view[::step, ::step], view[detail]]):
            panel = sheets[0].add_subplot(grid[row, column])
            if height == 1:
                panel.plot(part[0])
            else:
                panel.imshow(shade(part), cmap="gray", vmin=0, vmax=1, origin=origin)
                panel.set_axis_off()
            panel.set_title("" if row else title)
    if has_footer:
        _draw_footer(sheets[1], solution, origin)
    figure.savefig(file := io.BytesIO(), format=path.suffix[1:].lower(), dpi=110)
    return file.getvalue()


def _draw_footer(sheet: Any, solution: Solution, origin: str) -> None:
    sections = {} if solution.psf is None else _sections(psf_files.as_picture(solution))
    ratios = [1] * len(sections) + [3] * bool(solution.choice)
    panels = sheet.subplots(1, len(ratios), width_ratios=ratios, squeeze=False)[0]
    for panel, (title, section) in zip(panels, sections.items(), strict=False):
        panel.imshow(np.sqrt(np.maximum(section, 0)), cmap="inferno", origin=origin)
        panel.set_title(title)
    if solution.choice:
        criterion(panels[-1], solution.choice)


def _sections(psf: Picture) -> dict[str, Array]:
    """The planes through the origin, with channels side by side and a grid in its own order."""
    values, planes = psf.values, {"√psf": psf.values}
    if "Z" in psf.axes:
        depth, height = values.shape[-3:-1]
        planes = {
            "√psf, y–x": values[..., depth // 2, :, :],
            "√psf, z–x": values[..., height // 2, :],
        }
    for title, plane in planes.items():
        rows = np.moveaxis(plane, psf.axes.index("R"), 0) if "R" in psf.axes else plane[None]
        planes[title] = np.block([list(row.reshape(-1, *row.shape[-2:])) for row in rows])
    return planes


def _plane_of(picture: Picture) -> Callable[[Array], Array]:
    """Picks, from any array like the picture's, the plane where the picture varies most."""
    shown = [picture.axes.index(letter) for letter in "YXS" if letter in picture.axes]
    last, colour = range(-len(shown), 0), int("S" in picture.axes)
    values = np.moveaxis(picture.intensities, shown, last)
    stack = values.shape[: -len(shown)]
    index = max(np.ndindex(stack), key=lambda k: np.nan_to_num(values[k], posinf=0, neginf=0).std())

    def plane(x: Array) -> Array:
        x = np.atleast_2d(np.moveaxis(x, shown, last)[index]).astype(np.float32)
        return x.mean(axis=-1) if colour and picture.colours != 3 else x

    return plane


def _shading(picture: Picture, result: Array) -> Callable[[Array], Array]:
    """One map to 0..1 for all the panels. A few bright objects on a dark sky get an asinh scale."""
    low, middle, high = np.nanpercentile(result, [0.1, 50, 99.9])
    if picture.values.dtype == np.uint8 and high > 127:
        return lambda x: np.clip(x / 255, 0, 1)
    knee = float(np.clip(3 * (middle - low) / ((high - low) or 1), 0.03, 1))
    return lambda x: np.clip(
        np.arcsinh((x - low) / ((high - low) or 1) / knee) / np.arcsinh(1 / knee), 0, 1
    )


def busiest_window(result: Array) -> tuple[slice, ...]:
    """Of windows that are small enough to show single pixels, the one with the most edges."""
    side = min(_DETAIL, max(max(result.shape[:2]) // 2, 1))
    starts = [range(0, max(n - side, 0) + 1, max(side // 2, 1)) for n in result.shape[:2]]
    windows = [(slice(y, y + side), slice(x, x + side)) for y in starts[0] for x in starts[1]]
    return max(windows, key=lambda window: np.nansum(np.diff(result[window], axis=1) ** 2))
