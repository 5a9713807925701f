"""Runs the command on each input, and turns every failure into one line."""

import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tqdm import tqdm

from invprob.cli import psf, scan_job
from invprob.cli.arguments import parser
from invprob.cli.files import FLOAT_SUFFIXES, SUFFIXES
from invprob.cli.job import Job, require_distinct, run
from invprob.cli.methods import Method, deblurring, denoising
from invprob.cli.picture import CommandError
from invprob.core.extras import require
from invprob.core.progress import counted

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 if every image was written, 1 if not, 2 for bad options."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(arguments)
    try:
        return _guarded(partial(_COMMANDS[options.command], options))
    except KeyboardInterrupt:
        _complain("Interrupted.")
        return _INTERRUPTED


def _restore_all(prepare: Callable[[Namespace], Method], options: Namespace) -> int:
    method, jobs = prepare(options), _jobs(options)
    status = 0
    for job in counted(jobs, "file"):
        work = partial(_summed_up, partial(run, job, method, options), job.image)
        status |= _guarded(work, f"{job.image}: ")
    return status


def _reconstruct(options: Namespace) -> int:
    work = partial(_summed_up, partial(scan_job.run, options), options.scan[0])
    return _guarded(work, f"{options.scan[0]}: ")


_COMMANDS: dict[str, Callable[[Namespace], int]] = {
    "reconstruct": _reconstruct,
    "deblur": partial(_restore_all, deblurring),
    "denoise": partial(_restore_all, denoising),
}


def _summed_up(work: Callable[[], str], subject: Path) -> int:
    """Print the work's warnings, each once, and the line that it returns."""
    with warnings.catch_warnings(record=True, action="default") as doubts:
        summary = work()
    for message in dict.fromkeys(str(doubt.message) for doubt in doubts or ()):
        _complain(f"{subject}: warning: {message}")
    tqdm.write(summary)
    return 0


def _jobs(options: Namespace) -> list[Job]:
    """Where each image goes. No output may be an input, or another output."""
    folders = []

    def place(given: str, name: str) -> Path:
        target = Path(given)
        is_folder = target.is_dir() or given.endswith(("/", os.sep))
        if not is_folder and len(options.images) == 1:
            if not target.parent.is_dir():
                raise CommandError(f"The folder {target.parent} is missing. Create it first.")
            return target
        if not is_folder and (target.exists() or target.suffix[1:].isalpha()):
            raise CommandError(f"{target} is no folder, which several images need. Name one.")
        folders.append(target)
        return target / (name if name.lower().endswith(SUFFIXES) else f"{name}.tif")

    saved_psf = getattr(options, "save_psf", None)
    jobs = [
        Job(
            image,
            place(options.output, image.name),
            place(options.report, f"{image.name}.report.png") if options.report else None,
            place(options.std, f"{image.name}.std{_float_suffix(image)}") if options.std else None,
            place(saved_psf, f"{image.name}.psf.tif") if saved_psf else None,
        )
        for image in options.images
    ]
    inputs = [*options.images, *psf.inputs(options), options.mask, options.weights]
    require_distinct(list(filter(None, inputs)), [path for job in jobs for path in job.outputs])
    if options.report:
        require("invprob.cli.report", "files").require_format(jobs[0].report)
    for folder in set(folders):
        folder.mkdir(parents=True, exist_ok=True)
    return jobs


def _float_suffix(image: Path) -> str:
    """That of the image's own format if it holds floats, so that its header is kept."""
    name = image.name.lower()
    return next((s for s in (".ome.tif", *FLOAT_SUFFIXES) if name.endswith(s)), ".tif")


def _guarded(work: Callable[[], int], subject: str = "") -> int:
    try:
        return work()
    except (CommandError, ModuleNotFoundError) as error:
        _complain(str(error))
    except (ValueError, OSError) as error:
        _complain(f"{subject}{error}")
    except MemoryError as error:
        _complain(f"{subject}Not enough memory. {str(error) or 'Crop the image or the psf.'}")
    # Such as PyTorch's error for a full GPU, after which a smaller image may well fit.
    except Exception as error:
        _complain(f"{subject}{type(error).__name__}: {error}")
    return 1


def _complain(message: str) -> None:
    tqdm.write(f"invprob: {' '.join(message.split())}", file=sys.stderr)
