"""Reading and writing pictures by their suffix, with one-line errors and no half-written file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from invprob.cli.picture import CommandError, Picture, Request
from invprob.compute.arrays import Array
from invprob.core.atomic import atomic
from invprob.core.extras import require

_FORMATS = {
    "png": (".png",),
    "jpeg": (".jpg", ".jpeg"),
    "tiff": (".tif", ".tiff", ".btf"),
    "fits": (".fits", ".fit", ".fts", ".fits.gz", ".fz"),
    "npy": (".npy",),
}


def format_of(path: Path) -> Any:
    """The module for this path's suffix."""
    for name, suffixes in _FORMATS.items():
        if path.name.lower().endswith(suffixes):
            return require(f"invprob.cli.formats.{name}", "files")
    known = ", ".join(suffixes[0] for suffixes in _FORMATS.values())
    raise CommandError(f"{path} has none of the suffixes {known}, which tell the format.")


def read(request: Request) -> Picture:
    path = request.path
    if not path.is_file():
        raise CommandError(f"{path} is {'not a file' if path.exists() else 'missing'}.")
    decoder = format_of(path)
    try:
        with _logged_errors_raised():
            picture: Picture = decoder.read(request)
    except (CommandError, MemoryError, PermissionError):
        raise
    # Decoders raise every kind of error for a damaged file.
    except Exception as error:
        raise CommandError(
            f"{path} is cut short, damaged, or not the format that its suffix says ({error})."
        ) from error
    values = picture.values
    if values.dtype.kind not in "biuf" or not values.size or not values.ndim:
        raise CommandError(
            f"{path} holds {values.dtype} values of shape {values.shape}, not an image of real "
            "numbers."
        )
    return picture


def require_room(path: Path, picture: Picture) -> None:
    """Refuse a format that would lose part of the picture."""
    if objection := format_of(path).objection(picture):
        raise CommandError(f"The format of {path} cannot hold {objection}. Write a .tif or .npy.")


def write(path: Path, picture: Picture, values: Array) -> int:
    """Write floating-point values in the picture's form. Returns how many were clipped."""
    with atomic(path) as draft, warnings.catch_warnings(action="ignore"):
        return int(format_of(path).write(draft, picture, values))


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
