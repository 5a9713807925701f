"""NumPy's .npy. A last axis of 3 or 4 is read as RGB or RGBA, as Matplotlib shows it."""

from pathlib import Path

import numpy as np

from invprob.cli.picture import Picture, Request, stacked_axes, stored
from invprob.compute.arrays import Array


def read(request: Request) -> Picture:
    mapped = np.lib.format.open_memmap(request.path, "r")
    request.admit(mapped.shape)
    values = np.array(mapped)
    if values.ndim >= 3 and values.shape[-1] in (1, 3, 4) and values.shape[-2] > 4:
        return Picture(values, stacked_axes(values.ndim - 1) + "S", values.shape[-1] == 4)
    return Picture(values, stacked_axes(values.ndim))


def objection(picture: Picture) -> str:
    return ""


def write(path: Path, picture: Picture, values: Array) -> int:
    values, clipped = stored(values, picture.values.dtype)
    with path.open("wb") as file:
        np.save(file, values)
    return clipped
