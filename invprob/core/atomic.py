"""The one routine that writes files. A file appears whole, or the old one is left as it was."""

import errno
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")]


def write_file(path: Path, content: bytes, *, overwrite: bool = True) -> None:
    """Write a draft beside the file that `path` leads to, and rename it once it is on the disk.

    It takes bytes because some encoders, given a file, do not notice a short write. A replaced
    file keeps its permissions. Without `overwrite`, an existing file raises FileExistsError.
    """
    if _is_stream(path):
        path.write_bytes(content)
        return
    with writing(path, overwrite=overwrite) as file:
        file.write(content)


@contextmanager
def writing(path: Path, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """The draft of `write_file`, for what is too large to hold as bytes."""
    if _is_stream(path):
        raise OSError(errno.ESPIPE, "So large an image cannot go to a pipe or device", str(path))
    with _draft_for(path) as (file, draft, target):
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        if not overwrite:
            # Linking never replaces a file, but FAT and some network drives have no links.
            with suppress(OSError):
                os.link(draft, target)
                return
            if target.exists():
                raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
        os.replace(draft, target)


def require_writable(path: Path) -> None:
    """Raise the error with which `write_file` would fail to start."""
    if not _is_stream(path):
        with _draft_for(path):
            pass


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


@contextmanager
def _draft_for(path: Path) -> Iterator[tuple[BinaryIO, Path, Path]]:
    """An open draft, its path, and the path that it is to take. Errors name `path`."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".invprob-{uuid.uuid4().hex[:12]}.draft")
    try:
        exists = os.path.lexists(target)
        if exists:
            # A rename alone would replace a write-protected file.
            os.close(os.open(target, os.O_WRONLY))
        mode = 0o600 if exists else 0o666
        with (
            _removed_afterwards(draft),
            open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
        ):
            if exists:
                _copy_permissions(target, draft)
            yield file, draft, target
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _copy_permissions(source: Path, draft: Path) -> None:
    """The group, owner, mode and access lists, as far as the user and the file system allow."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(draft, -1, source.stat().st_gid)
            os.chown(draft, source.stat().st_uid, -1)
    with suppress(OSError):
        shutil.copystat(source, draft)


@contextmanager
def _removed_afterwards(draft: Path) -> Iterator[None]:
    """Remove the draft on leaving, or before a signal ends the process without unwinding."""

    def remove_and_stop(number: int, _: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    may_handle = threading.current_thread() is threading.main_thread()
    numbers = [n for n in _STOP_SIGNALS if may_handle and signal.getsignal(n) == signal.SIG_DFL]
    try:
        for number in numbers:
            signal.signal(number, remove_and_stop)
        yield
    finally:
        with suppress(OSError):
            draft.unlink()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
