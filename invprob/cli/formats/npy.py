"""NumPy's .npy. A last axis of 3 or 4 is read as RGB or RGBA, as Matplotlib shows it."""

import io
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from invprob.cli.file_array import FileArray
from invprob.cli.picture import Picture, Request, Store, guessed_axes
from invprob.compute.arrays import Array, Shape


def read(request: Request) -> Picture:
    shape, dtype, is_fortran, offset = _header(request.path)
    if streams := request.streams_for(shape):
        file = streams.array(request.path, offset, shape[::-1] if is_fortran else shape, dtype)
        values: Any = file.transpose(range(len(shape))[::-1]) if is_fortran else file
    else:
        request.admit(shape)
        values = np.load(request.path)
    axes = guessed_axes(shape)
    if axes.endswith("C") and values.shape[-1] != 2:
        axes = axes[:-1] + "S"
    has_alpha = axes.endswith("S") and values.shape[-1] == 4
    return Picture(values, axes, has_alpha, axes_are_guessed=True, is_streamed=bool(streams))


def _header(path: Path) -> tuple[Shape, np.dtype[Any], bool, int]:
    with path.open("rb") as file:
        is_first = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        return shape, dtype, is_fortran, file.tell()


def objection(picture: Picture, name: str) -> str:
    return ""


def encode(picture: Picture, values: Array, name: str) -> tuple[bytes, int]:
    values, clipped = picture.stored(values)
    np.save(file := io.BytesIO(), values)
    return file.getvalue(), clipped


def allocate(picture: Picture, file: BinaryIO, name: str) -> tuple[FileArray, Store]:
    shape, dtype = picture.values.shape, picture.values.dtype
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file, header)
    return FileArray(file, file.tell(), shape, dtype), picture.stored
