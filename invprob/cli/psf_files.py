"""Psfs in files: one, one for each channel along C, or a grid along R and M."""

from argparse import Namespace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from invprob.cli import files, maps
from invprob.cli.picture import CommandError, Optics, Picture
from invprob.compute.arrays import Array
from invprob.core.atomic import write_file
from invprob.core.solution import Solution
from invprob.imaging.channels import PerChannel
from invprob.imaging.optics.measured import centred
from invprob.operators.varying import VaryingConvolution

_GRID = "RM"  # tifffile's letters for the tiles of a mosaic
_SMALLEST_WITH_BACKGROUND = 5  # pixels a side; a smaller psf is nearly all rim


class PsfFile(NamedTuple):
    psfs: list[Array]
    is_grid: bool
    optics: Optics
    is_part: bool


def read(path: Path, options: Namespace) -> PsfFile:
    picture = maps.read(path, options, expects_stack=True)
    values, axes = maps.grey(picture, path), picture.axes.replace("S", "")
    has_channels = "C" in axes and not picture.axes_are_guessed
    psfs = list(np.moveaxis(values, axes.index("C"), 0)) if has_channels else [values]
    if is_grid := _GRID in axes:
        psfs = [grid[None] if "Z" in axes else grid for grid in psfs]
    while not is_grid and psfs[0].ndim > 2 and len(psfs[0]) == 1:
        psfs = [psf[0] for psf in psfs]
    if any(map(_is_dark_on_bright, psfs)):
        raise CommandError(
            f"{path} is dark on a bright background, but a psf is bright where light falls. "
            "Invert it or, if its edges really are bright, add a black border."
        )
    return PsfFile(psfs, is_grid, picture.optics, picture.is_part)


def write(path: Path, solution: Solution, overwrite: bool) -> None:
    picture = as_picture(solution)
    write_file(path, files.encode(path, picture, picture.values)[0], overwrite=overwrite)


def as_picture(solution: Solution) -> Picture:
    """The psf that was used, with its origin in the middle. Channels get one shape."""
    return _laid_out(solution.settings["psf"], solution.settings["center"])


def _laid_out(psf: Any, center: Any) -> Picture:
    if isinstance(psf, VaryingConvolution):
        ndim = psf.domain.ndim
        return Picture(psf.psfs[(0,) * (ndim - 2)], _GRID + "ZYX"[-ndim:])
    if isinstance(psf, PerChannel):
        centers = center.values if isinstance(center, PerChannel) else [center] * len(psf.values)
        each = list(map(_laid_out, psf.values, centers))
        shape = np.max([picture.values.shape for picture in each], axis=0)
        values = np.zeros((len(each), *shape))
        for whole, own in zip(values, (picture.values for picture in each), strict=True):
            starts = shape // 2 - np.array(own.shape) // 2
            whole[*map(slice, starts, starts + own.shape)] = own
        return Picture(values, "C" + each[0].axes)
    values = np.atleast_2d(psf if center is None else centred(psf, center))
    return Picture(values, "ZYX"[-values.ndim :].rjust(values.ndim, "Q"))


def require_savable(path: Path, psf: Any) -> None:
    """Only TIFF names its axes, so that it alone gives back channels or a grid."""
    name = path.name.lower()
    if isinstance(psf, PerChannel | VaryingConvolution):
        if not name.endswith((".tif", ".tiff")) or ".ome." in name:
            raise CommandError(f"{path} cannot hold several psfs with their axes. Name a .tif.")
    elif not name.endswith(files.FLOAT_SUFFIXES):
        raise CommandError(f"{path} cannot hold a psf's fractions. Name a .tif, .fits or .npy.")


def _is_dark_on_bright(psf: Array) -> bool:
    """Whether most of the rim and half of the corners are in the upper half of the range."""
    if psf.ndim < 2 or min(psf.shape[-2:]) < _SMALLEST_WITH_BACKGROUND:
        return False
    bright = psf > (psf.min() + psf.max()) / 2
    rim = np.concatenate([bright[..., [0, -1], :], bright[..., [0, -1]]], axis=None)
    corners = bright[..., [0, 0, -1, -1], [0, -1, 0, -1]]
    return bool(rim.mean() > 0.5 and corners.mean() >= 0.5)
