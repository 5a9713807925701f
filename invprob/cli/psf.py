"""The psf that --psf names: a file, or a form such as gaussian:2.5."""

import inspect
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from invprob.cli import files
from invprob.cli.picture import CommandError, Request
from invprob.compute.arrays import Array
from invprob.imaging import psfs
from invprob.imaging.blur import prepared

_FORMS: dict[str, Callable[..., Array]] = {
    "gaussian": lambda first, *rest: psfs.gaussian([first, *rest] if rest else first),
    "disc": psfs.disc,
    "disk": psfs.disc,
    "motion": psfs.motion,
    "airy": psfs.airy,
    "moffat": psfs.moffat,
}


def read_psf(options: Namespace) -> tuple[Array, Any]:
    """The psf and the index of its origin. A bad one is refused before any image is read."""
    path = Path(options.psf)
    is_form = not path.exists() and path.name == options.psf and not path.suffix[1:].isalpha()
    psf = _built(options.psf) if is_form else _from_file(path, options)
    # Turned first, so that an even psf has its origin where numpy.flip and deblur would put it.
    center = options.center
    if options.flip_psf:
        psf = np.flip(psf)
        if center is not None and len(center) == psf.ndim:
            center = tuple(n - 1 - index for n, index in zip(psf.shape, center, strict=True))
    with warnings.catch_warnings(action="ignore"):
        prepared(psf, center, options.oversampling)
    return psf, center


def _built(form: str) -> Array:
    name, _, numbers = form.partition(":")
    try:
        build, values = _FORMS[name.lower()], [float(x) for x in numbers.split(",")]
        inspect.signature(build).bind(*values)
    except (KeyError, ValueError, TypeError):
        raise CommandError(
            f"--psf {form} is neither a file nor one of gaussian:SIGMA, disc:RADIUS, "
            "motion:LENGTH,DEGREES, airy:RADIUS and moffat:FWHM,BETA."
        ) from None
    return build(*values)


def _from_file(path: Path, options: Namespace) -> Array:
    psf = files.read(Request(path, options.max_values, options.part)).grey()
    while psf.ndim > 2 and len(psf) == 1:
        psf = psf[0]
    return psf
