"""Frames in image files: one stack, or a numbered file for each."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from invprob.cli import files
from invprob.cli.file_array import Streams
from invprob.cli.picture import CommandError, Picture, Request
from invprob.cli.scan import Frames
from invprob.compute.arrays import Array


def listed(paths: Sequence[Path]) -> list[Path]:
    """The files, with each folder's in its place, in the order of the numbers in their names."""
    found = []
    for path in paths:
        inside = [p for p in path.iterdir() if _is_image(p)] if path.is_dir() else [path]
        if not inside:
            raise CommandError(f"The folder {path} holds no TIFF, FITS or .npy file.")
        found += inside
    return sorted(found, key=lambda path: (_pattern(path), _numbers(path)))


def require_one_series(paths: Sequence[Path], is_evenly_spaced: bool) -> None:
    """A stray or missing file would give every later projection a wrong angle."""
    for first, second in pairwise(paths):
        if _pattern(first) != _pattern(second):
            raise CommandError(
                f"{first} and {second.name} are not named as one series of projections. List the "
                "projections alone, and give the others to --flat or --dark."
            )
    numbers = np.array([_numbers(path) for path in paths], float)
    counters = numbers[:, np.ptp(numbers, axis=0) > 0]
    if is_evenly_spaced and counters.shape[1] == 1:
        steps = np.diff(counters[:, 0])
        if len(gaps := np.flatnonzero(steps > 1.5 * np.median(steps))):
            raise CommandError(
                f"The projection after {paths[gaps[0]]} is missing, so the angles are not evenly "
                "spaced. Give --angles a file with the angle of each."
            )


def read(paths: Sequence[Path], streams: Streams, max_values: int, is_one_row: bool) -> Frames:
    """If `is_one_row`, a lone picture is [frame, column], as a sinogram is."""
    if len(paths) > 1:
        return _one_in_each(paths, max_values)
    picture = files.read(Request(paths[0], max_values, expects_stack=True, streams=streams))
    values = _grey(picture, paths[0]).values
    if values.ndim == 3:
        return Frames(values.shape, values.dtype, lambda k, rows: values[k, rows, slice(None)])
    values = np.expand_dims(values[slice(None), slice(None)], 1 if is_one_row else 0)
    return Frames(values.shape, values.dtype, lambda k, rows: values[k, rows])


def _one_in_each(paths: Sequence[Path], max_values: int) -> Frames:
    def frame(path: Path) -> Array:
        values = _grey(files.read(Request(path, max_values, expects_stack=True)), path).values
        return values[0] if values.shape[:-2] == (1,) else values

    first = frame(paths[0])

    def rows_of(path: Path, rows: slice) -> Array:
        values = frame(path)
        if values.ndim > 2 or (values.shape, values.dtype.name) != (first.shape, first.dtype.name):
            raise CommandError(
                f"{path} holds {values.dtype} of shape {values.shape}. Each file of a series must "
                f"hold one frame, like {paths[0].name}'s {first.dtype} of shape {first.shape[-2:]}."
            )
        return values[rows].copy()

    def read(frames: slice, rows: slice) -> Array:
        return np.stack([rows_of(path, rows) for path in paths[frames]])

    return Frames((len(paths), *first.shape[-2:]), first.dtype, read)


def _grey(picture: Picture, path: Path) -> Picture:
    if "S" in picture.axes or picture.values.ndim not in (2, 3):
        raise CommandError(
            f"{path} has shape {picture.values.shape} and axes {picture.axes}. Give grey frames."
        )
    return picture


def _is_image(path: Path) -> bool:
    return path.name.lower().endswith(files.FLOAT_SUFFIXES) and not path.name.startswith(".")


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "#", str(path))


def _numbers(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", str(path))]
