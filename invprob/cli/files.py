"""Reading and encoding pictures by their suffix, with one-line errors."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np

from invprob.cli.picture import CommandError, Picture, Request
from invprob.compute.arrays import Array
from invprob.core.atomic import write_file, writing
from invprob.core.extras import require
from invprob.imaging.tiles import Window

# The suffixes that are written, by module. Pillow reads any other.
_FORMATS = {
    "pillow": (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".pgm", ".ppm"),
    "tiff": (".tif", ".tiff", ".btf"),
    "fits": (".fits", ".fit", ".fts", ".fits.gz", ".fz"),
    "npy": (".npy",),
}
SUFFIXES = sum(_FORMATS.values(), ())
FLOAT_SUFFIXES = _FORMATS["tiff"] + _FORMATS["fits"] + _FORMATS["npy"]
STREAMED_SUFFIXES = tuple(s for s in FLOAT_SUFFIXES if not s.endswith("z"))
_TRIAL_SIDE = 16

Put = Callable[[Window, Array], int]


def _format_of(path: Path) -> Any:
    names = (name for name, suffixes in _FORMATS.items() if path.name.lower().endswith(suffixes))
    return require(f"invprob.cli.formats.{next(names, 'pillow')}", "files")


def read(request: Request) -> Picture:
    path = request.path
    if not path.is_file():
        raise CommandError(f"{path} is {'not a file' if path.exists() else 'missing'}.")
    decoder = _format_of(path)
    try:
        with _logged_errors_raised():
            picture: Picture = decoder.read(request)
    except (CommandError, MemoryError, PermissionError):
        raise
    # Decoders raise every kind of error for a damaged file.
    except Exception as error:
        raise CommandError(
            f"{path} is cut short, damaged, or in a format that is not read under its suffix "
            f"({error})."
        ) from error
    values = picture.values
    if values.dtype.kind not in "biuf" or not values.size or not values.ndim:
        raise CommandError(
            f"{path} holds {values.dtype} values of shape {values.shape}, not an image of real "
            "numbers."
        )
    return picture


def require_encodable(path: Path, picture: Picture) -> None:
    """Refuse a format that would lose part of the picture, or that fails on a corner of it."""
    name = path.name.lower()
    if not name.endswith(SUFFIXES):
        raise CommandError(
            f"{path} has none of the suffixes {', '.join(SUFFIXES)}, which tell the format. For a "
            "folder, end the name with a slash."
        )
    objection = _format_of(path).objection(picture, name)
    if picture.is_streamed and not name.endswith(STREAMED_SUFFIXES):
        objection = "an image that is too large for memory"
    if objection:
        raise CommandError(f"The format of {path} cannot hold {objection}. Write a .tif or .npy.")
    lengths = zip(picture.axes, picture.values.shape, strict=True)
    corner = [min(n, _TRIAL_SIDE) if letter in "YX" else n for letter, n in lengths]
    encode(path, picture, np.zeros(corner, np.result_type(picture.values.dtype, np.float32)))


@contextmanager
def writer(path: Path, picture: Picture, overwrite: bool) -> Iterator[Put]:
    """A function that writes floating-point values in the picture's form, and counts the clipped.

    It takes each window of a streamed picture, and else the whole. Only the picture's shape and
    dtype matter, and not its values. The file appears when all is written.
    """
    if not picture.is_streamed:

        def put(window: Window, values: Array) -> int:
            content, clipped = encode(path, picture, values)
            write_file(path, content, overwrite=overwrite)
            return clipped

        yield put
        return
    with writing(path, overwrite=overwrite) as file:
        with warnings.catch_warnings(action="ignore"):
            array, store = _format_of(path).allocate(picture, file, path.name.lower())

        def put_window(window: Window, values: Array) -> int:
            array[window], clipped = store(values)
            return int(clipped)

        yield put_window


def encode(path: Path, picture: Picture, values: Array) -> tuple[bytes, int]:
    """A file with floating-point values in the picture's form, and how many were clipped."""
    try:
        with warnings.catch_warnings(action="ignore"):
            content, clipped = _format_of(path).encode(picture, values, path.name.lower())
    except MemoryError:
        raise
    # Encoders raise every kind of error for what they cannot hold.
    except Exception as error:
        raise CommandError(
            f"The image cannot be written as {path} ({error}). Choose another format."
        ) from error
    return content, clipped


@contextmanager
def _logged_errors_raised() -> Iterator[None]:
    """tifffile logs a stack that ends early and returns what is left, which must not pass."""
    log, logger = BufferingHandler(capacity=10**6), logging.getLogger()
    logger.addHandler(log)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.removeHandler(log)
    for record in log.buffer:
        if record.levelno >= logging.ERROR:
            raise ValueError(record.getMessage())
