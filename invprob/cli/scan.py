"""A scan as its files hold it, and its sinograms, read by slices."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from invprob.cli.file_array import Streams
from invprob.cli.picture import CommandError
from invprob.compute.arrays import Array, Shape
from invprob.compute.threads import spans
from invprob.core.progress import counted
from invprob.imaging.scans.sinograms import sinogram_from_counts

_BATCH_VALUES = 2**23  # read at a time
_UNLIT = 0.01  # of the brightest row's beam. A row with less holds only noise, and counts as empty.


class Frames(NamedTuple):
    """Pictures from the detector, as [frame, row, column]."""

    shape: Shape
    dtype: np.dtype[Any]
    read: Callable[[slice, slice], Array]
    """Of some frames, some rows."""

    def picked(self, indices: Array) -> "Frames":
        def read(frames: slice, rows: slice) -> Array:
            wanted = indices[frames]
            runs = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
            return np.concatenate([self.read(slice(run[0], run[-1] + 1), rows) for run in runs])

        return Frames((len(indices), *self.shape[1:]), self.dtype, read)

    def batches(self, rows: slice) -> list[slice]:
        size = (rows.stop - rows.start) * self.shape[2]
        return spans(self.shape[0], max(_BATCH_VALUES // size, 1))

    def mean(self, rows: slice) -> Array:
        sums = (self.read(part, rows).sum(axis=0, dtype=float) for part in self.batches(rows))
        return np.asarray(sum(sums) / self.shape[0], np.float32)


@dataclass(frozen=True)
class Scan:
    projections: Frames
    flats: Frames | float | None = None
    darks: Frames | float | None = None
    angles_deg: Array | None = None


class Sinograms:
    """The line integrals of some rows of a scan.

    Files hold one projection after another, often compressed, so reading a slice would decode them
    all. They are read once and held by slices: in memory, or if too many in a temporary file.
    """

    def __init__(self, scan: Scan, rows: slice, streams: Streams, max_values: int) -> None:
        frames = scan.projections
        self.shape = (rows.stop - rows.start, frames.shape[0], frames.shape[2])
        self._fields = None
        if scan.flats is not None:
            flat = self._mean(scan.flats, "flat", frames, rows)
            dark = self._mean(scan.darks or 0.0, "dark", frames, rows)
            beam = np.nan_to_num(flat - dark, posinf=0).mean(axis=1)
            if not beam.mean() > 0:
                raise CommandError(
                    "The flat field is no brighter than the dark one. Check that they are not "
                    "swapped, and that the beam reaches these slices."
                )
            self._fields = flat, dark, beam > _UNLIT * beam.max()
        hold: Any = streams.temporary if math.prod(self.shape) > max_values else np.empty
        self._counts = hold(self.shape, frames.dtype.newbyteorder("="))
        for part in counted(frames.batches(rows), "batch"):
            self._counts[:, part, :] = frames.read(part, rows).swapaxes(0, 1)

    def __getitem__(self, rows: slice) -> Array:
        counts = np.asarray(self._counts[rows, :, :], np.float32)
        if self._fields is None:
            return np.where(np.isinf(counts), np.nan, counts)
        flat, dark, is_lit = (x[rows] for x in self._fields)
        integrals = np.zeros_like(counts)
        if (lit := is_lit & np.any(counts > dark[:, None], axis=(1, 2))).any():
            integrals[lit] = sinogram_from_counts(counts[lit].swapaxes(0, 1), flat[lit], dark[lit])
        return integrals

    def take(self, indices: Array) -> Array:
        return np.concatenate([self[k : k + 1] for k in indices.tolist()])

    def _mean(self, field: Frames | float, name: str, projections: Frames, rows: slice) -> Array:
        if not isinstance(field, Frames):
            return np.broadcast_to(np.float32(field), self.shape[::2])
        if field.shape[1:] != projections.shape[1:]:
            raise CommandError(
                f"A {name} frame has shape {field.shape[1:]}, but a projection has "
                f"{projections.shape[1:]}. Give {name}s with the same crop and binning."
            )
        return field.mean(rows)
