"""An image as its file means it, whatever the format."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from invprob.cli.file_array import Streams
from invprob.compute.arrays import Array, Shape
from invprob.compute.memory import fits_in_memory, require_memory

_BYTES_PER_VALUE = 14  # at least, for the stored values, their copies, the masks and the result
_WORK_PER_VALUE = 80  # bytes, at most, with those of the solver
_SIX_DIGITS = 2e-6  # GIS programs often state the lowest float32 as -3.40282e+38

Store = Callable[[Array], tuple[Array, int]]
"""From floating-point values to those in a file, and how many had to be clipped."""


class CommandError(Exception):
    """Something that the user can put right, said in one line."""


@dataclass(frozen=True)
class Request:
    """What to read."""

    path: Path
    max_values: int
    part: str | None = None
    """Which image, of a file that has several."""
    axes: str | None = None
    """What the user says that the axes are."""
    expects_stack: bool = False
    """Whether planes that could be colours are more likely a stack, as in a psf."""
    streams: Streams | None = None
    """If a large image may be streamed rather than held."""

    def too_large(self, count: str) -> CommandError:
        return CommandError(
            f"{self.path} holds {count} values, above the limit of {self.max_values:,}. Crop it, "
            "save it as TIFF, FITS or .npy to have it streamed, or raise --max-values."
        )

    def streams_for(self, shape: Shape) -> Streams | None:
        """None if an image of this shape is to be held."""
        size = math.prod(shape)
        is_large = size > self.max_values or not fits_in_memory(_WORK_PER_VALUE * size)
        return self.streams if is_large else None

    def admit(self, shape: Shape) -> None:
        """Refuse an image by the shape in its header, before it is decoded."""
        if math.prod(shape) > self.max_values:
            raise self.too_large(" × ".join(map(str, shape)))
        require_memory(_BYTES_PER_VALUE * math.prod(shape), "Holding its values", "Crop it.")


@dataclass(frozen=True)
class Optics:
    """What a file says of how its image was taken."""

    spacing: dict[str, float] = field(default_factory=dict)
    """The size of a voxel along those of Z, Y and X for which it is known."""
    unit: str = "µm"
    """Or "arcsec" on the sky."""
    settings: dict[str, list[float]] = field(default_factory=dict)
    """Arguments of `psfs.microscope`, with wavelengths in nm: one value, or one a channel."""

    def of(self, axes: str, unit: str) -> list[float] | None:
        """The spacing along these axes, if all of it is known in this unit."""
        is_known = unit == self.unit and set(axes) <= self.spacing.keys()
        return [self.spacing[letter] for letter in axes] if is_known else None


@dataclass(frozen=True)
class Picture:
    """Upright values, with a letter for each axis.

    Y and X are rows and columns, Z is depth, and S is last and holds the samples of a pixel:
    grey, RGB or CMYK, and then alpha if there is any. Other letters are channels, times and so on.
    """

    values: Array
    """An array, or if `is_streamed` something of which only windows can be read."""
    axes: str
    has_alpha: bool = False
    axes_are_guessed: bool = False
    is_streamed: bool = False
    is_part: bool = False
    """Whether it is the image that the request's `part` names."""
    is_premultiplied: bool = False
    """Whether the colours are stored multiplied by alpha."""
    is_white_zero: bool = False
    """Whether larger values are shown darker."""
    is_scaled: bool = False
    """Whether the file stores other numbers, with a scale and an offset."""
    no_data: float | None = None
    """A value that stands for a pixel that was not observed."""
    icc_profile: bytes | None = None
    dpi: tuple[float, float] | None = None
    exif: bytes | None = None
    optics: Optics = field(default_factory=Optics)
    header: dict[str, Any] = field(default_factory=dict)
    """What else to keep, under the name of the format that can write it."""
    remark: str = ""
    """A line for the user on reading, or for the file's history on writing."""

    @property
    def shape(self) -> Shape:
        """That of the intensities."""
        return (*self.values.shape[:-1], self.values.shape[-1] - self.has_alpha)

    def within(self, window: tuple[slice, ...]) -> "Picture":
        return replace(self, values=self.values[window], is_streamed=False)

    @property
    def intensities(self) -> Array:
        """A view of the values without alpha."""
        return self.without_alpha(self.values)

    def without_alpha(self, values: Array) -> Array:
        return values[..., :-1] if self.has_alpha else values

    @property
    def opaque(self) -> float:
        """The alpha of a pixel that hides what is behind it."""
        return np.iinfo(self.values.dtype).max if self.values.dtype.kind in "iu" else 1

    @property
    def colours(self) -> int:
        return self.shape[-1] if "S" in self.axes else 1

    def floats(self) -> Array:
        """A copy of the values to compute with: NaN for no data, and alpha divided out."""
        # Single precision holds every 16-bit value exactly.
        values = self.values.astype(np.result_type(self.values.dtype, np.float32))
        colours, alpha = self.without_alpha(values), values[..., -1:]
        if self.no_data is not None:
            rtol = _SIX_DIGITS if self.values.dtype.kind == "f" else 0
            with np.errstate(over="ignore"):
                colours[abs(colours - self.no_data) <= rtol * abs(self.no_data)] = np.nan
        if self.is_premultiplied:
            np.divide(colours, alpha / self.opaque, out=colours, where=alpha > 0)
        return values

    def stored(self, values: Array) -> tuple[Array, int]:
        """Floating-point values in the picture's dtype, and how many were clipped."""
        data, clipped = stored(values, self.values.dtype, self.no_data)
        if self.has_alpha:
            data[..., -1] = values[..., -1]
        return data, clipped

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
                f"{self.axes}, has no single depth axis for it. Give a {len(plane)}-D psf, or "
                "name the depth Z in --axes."
            )
        return depth + plane


def guessed_axes(shape: Shape) -> str:
    """The axes of an array that does not name them. A very short last axis holds channels."""
    channels = "C" if len(shape) >= 3 and shape[-1] <= 4 < shape[-2] else ""
    ndim = len(shape) - len(channels)
    return "ZYX"[-ndim:].rjust(ndim, "Q") + channels


def upright(values: Array, axes: str, orientation: int) -> Array:
    """The values as they are to be shown, given their EXIF or TIFF orientation."""
    if orientation == 1:
        return values
    y, x = axes.index("Y"), axes.index("X")
    flips = {2: (x,), 3: (y, x), 4: (y,), 6: (y,), 7: (y, x), 8: (x,)}
    values = np.flip(values, flips.get(orientation, ()))
    return values.swapaxes(y, x) if orientation in (5, 6, 7, 8) else values


def upright_xmp(xmp: bytes) -> bytes:
    """XMP metadata without the orientation, which `upright` has applied."""
    return re.sub(rb'tiff:Orientation="\d"|<tiff:Orientation>\d</tiff:Orientation>', b"", xmp)


def stored(values: Array, dtype: np.dtype[Any], no_data: float | None = None) -> tuple[Array, int]:
    """The values in this dtype, and how many had to be clipped to fit it.

    NaN, and nothing else, becomes `no_data`: a value that would takes the next one instead.
    """
    if no_data is None:
        return _cast(values, dtype)
    missing = np.isnan(values)
    data, clipped = _cast(np.where(missing, 0, values), dtype)
    if dtype.kind == "f":
        data[data == no_data] = np.nextafter(dtype.type(no_data), dtype.type(no_data <= 0))
    else:
        taken, limits = data == no_data, np.iinfo(dtype)
        data[taken & (values < no_data)] = no_data + (1 if no_data == limits.min else -1)
        data[taken & (values >= no_data)] = no_data + (-1 if no_data == limits.max else 1)
    data[missing] = no_data
    return data, clipped


def _cast(values: Array, dtype: np.dtype[Any]) -> tuple[Array, int]:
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
