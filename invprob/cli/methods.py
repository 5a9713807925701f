"""What `invprob deblur` and `invprob denoise` ask of the library."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

from invprob.cli.picture import Picture
from invprob.cli.psf import read_psf
from invprob.core.solution import Solution
from invprob.functions.regression import Poisson
from invprob.imaging.deblur import deblur


class Method(NamedTuple):
    function: Callable[..., Solution]
    ndim: int
    """The number of axes along which it acts."""
    arguments: Callable[[Picture], dict[str, Any]]
    """Its own keywords for a picture. The mask, weights and channel axes are added to them."""
    history: Callable[[Solution], str]
    """A line for the file's header."""
    is_part: bool = False
    """Whether --hdu chose something that it has read."""


def deblurring(options: Namespace) -> Method:
    psf = read_psf(options)

    def arguments(picture: Picture) -> dict[str, Any]:
        return {
            "psf": psf.values,
            "lam": options.lam,
            "penalty": options.penalty,
            "boundary": options.boundary,
            "bounds": (0, None) if options.nonnegative or options.poisson else None,
            "loss": Poisson() if options.poisson else None,
            "noise": options.noise,
            "saturation": "auto" if options.saturation is None else options.saturation,
            "center": psf.center,
            "oversampling": options.oversampling,
            "std": bool(options.std),
        }

    def history(solution: Solution) -> str:
        return f"invprob deblur: psf {options.psf!a}, {solution.penalty}, lam {solution.lam:.6g}"

    return Method(deblur, psf.values.ndim, arguments, history, psf.is_part)
