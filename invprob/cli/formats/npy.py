"""NumPy's .npy. A last axis of 3 or 4 is read as RGB or RGBA, as Matplotlib shows it."""

from pathlib import Path

import numpy as np

from invprob.cli.picture import Picture, Request, guessed_axes, stored
from invprob.compute.arrays import Array


def read(request: Request) -> Picture:
    mapped = np.lib.format.open_memmap(request.path, "r")
    request.admit(mapped.shape)
    values, axes = np.array(mapped), guessed_axes(mapped.shape)
    if axes.endswith("C") and values.shape[-1] != 2:
        axes = axes[:-1] + "S"
    has_alpha = axes.endswith("S") and values.shape[-1] == 4
    remark = f"axes taken as {axes}{' with alpha' * has_alpha}" if values.ndim > 2 else ""
    return Picture(values, axes, has_alpha, remark=remark)


def objection(picture: Picture) -> str:
    return ""


def write(path: Path, picture: Picture, values: Array) -> int:
    values, clipped = stored(values, picture.values.dtype)
    with path.open("wb") as file:
        np.save(file, values)
    return clipped
