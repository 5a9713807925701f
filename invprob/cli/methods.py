"""What `invprob deblur` and `invprob denoise` ask of the library."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

from invprob.cli.observed import Observed
from invprob.cli.picture import Picture
from invprob.cli.psf import Psf, forms, psf_for, read_sources
from invprob.core.solution import Solution
from invprob.functions.regression import Poisson
from invprob.imaging.deblur import deblur
from invprob.imaging.denoise import denoise
from invprob.imaging.overlaps import Layout, for_denoising


def _other_lam(solution: Solution, factor: float) -> dict[str, Any]:
    return {"lam": factor * solution.lam, "std": False}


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
    adapted: "Callable[[Observed], Method] | None" = None
    """The method for one picture, if it depends on it. Until then `ndim` is an upper bound."""
    remark: str = ""
    """What the user should know of it."""
    layout: Callable[[Picture], Layout] | None = None
    """If it does not act along the `ndim` axes that a psf would."""
    varied: Callable[[Solution, float], dict[str, Any]] = _other_lam
    """The arguments that multiply a solution's λ by a factor."""


def deblurring(options: Namespace) -> Method:
    sources = read_sources(options)

    def adapted(image: Observed) -> Method:
        return _deblurring_by(psf_for(image, sources), options)

    ndim = max(source.ndim for source in sources)
    is_part = any(source.is_part for source in sources)
    return _deblurring_by(Psf(None, ndim), options)._replace(adapted=adapted, is_part=is_part)


def _deblurring_by(psf: Psf, options: Namespace) -> Method:
    def arguments(picture: Picture) -> dict[str, Any]:
        return {
            "psf": psf.values,
            "lam": options.lam,
            "penalty": options.penalty,
            "gamma": options.gamma,
            "boundary": options.boundary,
            "bounds": (0, None) if options.nonnegative or options.poisson else None,
            "loss": Poisson() if options.poisson else None,
            "noise": options.noise,
            "saturation": "auto" if options.saturation is None else options.saturation,
            "center": psf.center,
            "refine": options.refine,
            "std": bool(options.std),
        }

    def history(solution: Solution) -> str:
        psfs = " ".join(forms(options))
        return f"invprob deblur: psf {psfs!a}, {solution.penalty}, lam {solution.lam:.6g}"

    return Method(deblur, psf.ndim, arguments, history, remark=psf.remark)


def denoising(options: Namespace) -> Method:
    def layout(picture: Picture) -> Layout:
        """Colours and bands are filtered together, and slices and times help their neighbours."""
        axes = [axis for axis, letter in enumerate(picture.axes) if letter not in "SCB"]
        return for_denoising(picture.shape, axes)

    return Method(
        denoise,
        ndim=2,
        arguments=lambda picture: {"noise": options.noise, "strength": options.strength},
        history=lambda solution: f"invprob denoise: strength {options.strength:g}",
        layout=layout,
        varied=lambda solution, factor: {"strength": options.strength * factor**0.5},
    )
