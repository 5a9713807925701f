"""An image as its file means it, whatever the format."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from invprob.compute.arrays import Array, Shape
from invprob.compute.memory import require_memory

_BYTES_PER_VALUE = 14  # at least, for the stored values, their copies, the masks and the result


class CommandError(Exception):
    """Something that the user can put right, said in one line."""


@dataclass(frozen=True)
class Request:
    """What to read. `part` names one image of a file that has several."""

    path: Path
    max_values: int
    part: str | None = None

    def admit(self, shape: Shape) -> None:
        """Refuse an image by the shape in its header, before it is decoded."""
        if math.prod(shape) > self.max_values:
            raise CommandError(
                f"{self.path} holds {' × '.join(map(str, shape))} values, above the limit of "
                f"{self.max_values:,}. Crop it, or raise --max-values if there is memory for it."
            )
        require_memory(_BYTES_PER_VALUE * math.prod(shape), "Holding its values", "Crop it.")


@dataclass(frozen=True)
class Picture:
    """Upright values, with a letter for each axis.

    Y and X are rows and columns, Z is depth, and S is last and holds the samples of a pixel:
    grey, RGB or CMYK, and then alpha if there is any. Other letters are channels, times and so on.
    """

    values: Array
    axes: str
    has_alpha: bool = False
    is_scaled: bool = False
    """Whether the file stores other numbers, with a scale and an offset."""
    no_data: float | None = None
    """A value that stands for a pixel that was not observed."""
    icc_profile: bytes | None = None
    dpi: tuple[float, float] | None = None
    exif: bytes | None = None
    header: dict[str, Any] = field(default_factory=dict)
    """What else to keep, under the name of the format that can write it."""
    remark: str = ""
    """A line for the user on reading, or for the file's history on writing."""

    @property
    def intensities(self) -> Array:
        """A view of the values without alpha."""
        return self.values[..., :-1] if self.has_alpha else self.values

    @property
    def colours(self) -> int:
        return self.intensities.shape[-1] if "S" in self.axes else 1

    def grey(self) -> Array:
        """The mean of the colours, for a psf, a mask or weights that were saved as RGB."""
        return self.intensities.mean(axis=-1) if "S" in self.axes else self.values

    def blurred_axes(self, ndim: int) -> list[int]:
        """The axes along which a psf of so many dimensions acts."""
        plane = [self.axes.index(letter) for letter in "YX" if letter in self.axes]
        if ndim <= len(plane):
            return plane[-ndim:]
        others = [
            axis
            for axis, letter in enumerate(self.axes)
            if letter not in "YXS" and self.values.shape[axis] > 1
        ]
        depth = [axis for axis in others if self.axes[axis] == "Z"] or others
        if len(depth) + len(plane) != ndim:
            raise CommandError(
                f"The psf has {ndim} axes, but the image, of shape {self.values.shape} and axes "
                f"{self.axes}, has no single depth axis for it. Give a {len(plane)}-D psf, or a "
                "z-stack."
            )
        return depth + plane


def stacked_axes(ndim: int) -> str:
    """The axes of an array that does not name them."""
    return "ZYX"[-ndim:].rjust(ndim, "Q")


def guessed_axes(shape: Shape) -> str:
    """`stacked_axes`, but a very short last axis holds channels, not columns."""
    if len(shape) >= 3 and shape[-1] <= 4 < shape[-2]:
        return stacked_axes(len(shape) - 1) + "C"
    return stacked_axes(len(shape))


def upright(values: Array, axes: str, orientation: int) -> Array:
    """The values as they are to be shown, given their EXIF or TIFF orientation."""
    y, x = axes.index("Y"), axes.index("X")
    flips = {2: (x,), 3: (y, x), 4: (y,), 6: (y,), 7: (y, x), 8: (x,)}
    values = np.flip(values, flips.get(orientation, ()))
    return values.swapaxes(y, x) if orientation in (5, 6, 7, 8) else values


def stored(values: Array, dtype: np.dtype[Any]) -> tuple[Array, int]:
    """The values in this dtype, and how many had to be clipped to fit it."""
    if dtype.name == "float16":
        top = float(np.finfo(dtype).max)
        return np.clip(values, -top, top).astype(dtype, order="C"), int(np.sum(abs(values) > top))
    if dtype.kind not in "iu":
        return values.astype(dtype, order="C", copy=False), 0
    limits, whole = np.iinfo(dtype), np.rint(values)
    clipped = np.count_nonzero(whole < limits.min) + np.count_nonzero(whole > limits.max)
    # The largest 64-bit integers round upwards, out of their range, when they become floats.
    highest = np.nextafter(whole.dtype.type(limits.max + 1), 0)
    return np.clip(whole, limits.min, highest, out=whole).astype(dtype, order="C"), int(clipped)
