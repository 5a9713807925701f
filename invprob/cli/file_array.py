"""An array in a file, read and written window by window."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from invprob.compute.arrays import Array, Shape


@dataclass(frozen=True)
class FileArray:
    """Values in C order from `offset` on. Unlike a memory map it takes no address space, which
    `ulimit -v` and batch systems count as memory, and a full disk raises an error."""

    file: IO[bytes]
    offset: int
    stored_shape: Shape
    dtype: np.dtype[Any]
    order: tuple[int, ...] = ()
    """The stored axis that each axis is, if they are transposed."""

    @property
    def ndim(self) -> int:
        return len(self.stored_shape)

    @property
    def size(self) -> int:
        return math.prod(self.stored_shape)

    @property
    def shape(self) -> Shape:
        return tuple(self.stored_shape[axis] for axis in self._axes)

    def transpose(self, axes: Sequence[int]) -> Self:
        return replace(self, order=tuple(self._axes[axis] for axis in axes))

    def __getitem__(self, window: Sequence[slice]) -> Array:
        box = self._box(window)
        values = np.empty([len(span) for span in box], self.dtype)
        for run in self._runs(box, values):
            if self.file.readinto(run) < run.size:  # type: ignore[attr-defined]
                raise ValueError("The file was cut short while it was being read.")
        return values.transpose(self._axes)

    def __setitem__(self, window: Sequence[slice], values: Array) -> None:
        values = np.ascontiguousarray(values.transpose(np.argsort(self._axes)), self.dtype)
        for run in self._runs(self._box(window), values):
            self.file.write(run.data)

    @property
    def _axes(self) -> Sequence[int]:
        return self.order or range(self.ndim)

    def _box(self, window: Sequence[slice]) -> list[range]:
        return [range(self.shape[axis])[window[axis]] for axis in np.argsort(self._axes)]

    def _runs(self, box: list[range], values: Array) -> Iterator[Array]:
        """The bytes of each part of the values that is contiguous in the file, which is at it."""
        cut = [axis for axis, span in enumerate(box) if len(span) < self.stored_shape[axis]]
        last = max(cut, default=0)
        starts = np.ix_(*box[:last], *(span[:1] for span in box[last:]))
        places = np.ravel_multi_index(starts, self.stored_shape).ravel() * self.dtype.itemsize
        runs = values.reshape(len(places), -1).view(np.uint8)
        for place, run in zip(places.tolist(), runs, strict=True):
            self.file.seek(self.offset + place)
            yield run


class Streams(ExitStack):
    """The files that stay open while images are streamed, and a folder for temporary ones."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def array(self, path: Path, offset: int, shape: Shape, dtype: np.dtype[Any]) -> FileArray:
        if path.stat().st_size < offset + math.prod(shape) * dtype.itemsize:
            raise ValueError("it ends before its image does")
        return FileArray(self.enter_context(path.open("rb", buffering=0)), offset, shape, dtype)

    def temporary(self, shape: Shape, dtype: np.dtype[Any]) -> FileArray:
        """Zeros. The system's folder for such files is not used, since it is often in memory."""
        file = self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        file.truncate(math.prod(shape) * dtype.itemsize)
        return FileArray(file, 0, shape, dtype)
