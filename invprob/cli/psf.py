"""The psf that --psf names, and what it becomes for each image."""

import inspect
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from invprob.cli import maps, psf_files
from invprob.cli.microscope import microscope_psfs, microscope_settings
from invprob.cli.observed import Observed
from invprob.cli.picture import CommandError, Optics, Picture
from invprob.compute.arrays import Array
from invprob.imaging import psfs
from invprob.imaging.blind.estimation import KINDS
from invprob.imaging.channels import PerChannel
from invprob.imaging.optics.measured import calibrated
from invprob.operators.varying import VaryingConvolution

_SHAPES: dict[str, Callable[..., Array]] = {
    "gaussian": lambda first, *rest: psfs.gaussian([first, *rest] if rest else first),
    "disc": psfs.disc,
    "disk": psfs.disc,
    "motion": psfs.motion,
    "airy": psfs.airy,
    "moffat": psfs.moffat,
}
_POINTS = {"stars": 2, "beads": 3}
_MICROSCOPES = ("widefield", "confocal")
_SAME_SPACING = 0.01  # files round their voxel sizes
_PLAUSIBLE_RATIO = 12  # of two voxel sizes; a larger one is a wrong unit or a printer's resolution
_SEARCHED_VALUES = 2**24  # in the middle of a streamed image, for points


class Psf(NamedTuple):
    values: Any
    """What `deblur` takes."""
    ndim: int
    center: Any = None
    remark: str = ""


class Source(NamedTuple):
    """One --psf."""

    psfs_for: Callable[[Observed], list[Psf]]
    """One psf for all the channels of an image, or one for each."""
    ndim: int
    """The most axes that they have."""
    is_part: bool = False
    """Whether --hdu chose from its file."""


def forms(options: Namespace) -> list[str]:
    return list(options.channel_psfs or [options.psf]) if "psf" in options else []


def inputs(options: Namespace) -> list[Path]:
    """The files that --psf may name."""
    return [
        Path(name) for form in forms(options) for name in (form, form.partition(":")[2]) if name
    ]


def read_sources(options: Namespace) -> list[Source]:
    """A bad psf is refused before any image is read."""
    if options.grid and not all(form.lower() in _POINTS for form in forms(options)):
        raise CommandError("--grid needs the image's own points. Pass --psf stars or --psf beads.")
    return [_source(form, options) for form in forms(options)]


def psf_for(image: Observed, sources: list[Source]) -> Psf:
    picture, found = image.picture, [source.psfs_for(image) for source in sources]
    each = (
        found[0] if len(found) == 1 else [own[min(k, len(own) - 1)] for k, own in enumerate(found)]
    )
    if len(each) == 1:
        return each[0]
    axis = picture.axes.find("C" if "C" in picture.axes else "S")
    count = picture.shape[axis] if axis >= 0 else 1
    if count != len(each) or len({psf.ndim for psf in each}) > 1:
        raise CommandError(
            f"There are {len(each)} psfs, but the image, of axes {picture.axes}, has {count} "
            "channel(s). Give one psf, or one for each channel and all with the same axes. Name "
            "the channels C in --axes if the file does not."
        )
    remarks = dict.fromkeys(psf.remark for psf in each if psf.remark)
    return Psf(
        PerChannel(tuple(psf.values for psf in each), axis),
        each[0].ndim,
        PerChannel(tuple(psf.center for psf in each), axis),
        "; ".join(["a psf for each channel", *remarks]),
    )


def _source(form: str, options: Namespace) -> Source:
    path, (name, _, rest) = Path(form), form.partition(":")
    if path.exists():
        return _from_file(path, options)
    if (name := name.lower()) in _POINTS:
        return _from_points(name, Path(rest) if rest else None, options)
    if name in _MICROSCOPES:
        return Source(partial(_from_optics, name, microscope_settings(rest), options), 3)
    if form.lower() in KINDS:
        _require_no_geometry(options, "an estimated psf")
        return Source(
            lambda _: [Psf(None if name == "auto" else name, 2, remark="psf estimated")], 2
        )
    if path.name != form or path.suffix[1:].isalpha():
        return _from_file(path, options)
    psf = _calibrated(_built(form), options)
    return Source(lambda _: [psf], psf.ndim)


def _built(form: str) -> Array:
    name, _, numbers = form.partition(":")
    try:
        build, values = _SHAPES[name.lower()], [float(x) for x in numbers.split(",")]
        inspect.signature(build).bind(*values)
    except (KeyError, ValueError, TypeError):
        raise CommandError(
            f"--psf {form} is neither a file nor one of gaussian:SIGMA, disc:RADIUS, "
            "motion:LENGTH,DEGREES, airy:RADIUS, moffat:FWHM,BETA, stars, beads, widefield, "
            "confocal, shake and auto."
        ) from None
    return build(*values)


def _from_file(path: Path, options: Namespace) -> Source:
    file = psf_files.read(path, options)
    if file.is_grid:
        _require_no_geometry(options, "a grid of psfs")
        ndim = file.psfs[0].ndim // 2
        return Source(
            lambda image: [_varying(grid, image.picture) for grid in file.psfs], ndim, file.is_part
        )
    for psf in file.psfs:
        _calibrated(psf, options)
    fitted = partial(_on_pixels_of, file.psfs, file.optics, "", options)
    return Source(fitted, file.psfs[0].ndim, file.is_part)


def _varying(grid: Array, picture: Picture) -> Psf:
    shape = [picture.shape[axis] for axis in picture.blurred_axes(grid.ndim // 2)]
    return Psf(VaryingConvolution(grid, shape), len(shape))


def _from_points(name: str, path: Path | None, options: Namespace) -> Source:
    def measured(image: Observed) -> list[Any]:
        if options.grid and image.picture.is_streamed:
            raise CommandError("--grid needs the whole image in memory. Raise --max-values.")
        frames = _frames(image, _ndim(image.picture, _POINTS[name]))
        grid = options.grid and (1, *options.grid)[-frames[0].ndim :]
        return [psfs.from_points(x, grid=grid, saturation=options.saturation) for x in frames]

    def own(image: Observed) -> list[Psf]:
        found = measured(image)
        ndim = _ndim(image.picture, _POINTS[name])
        return [Psf(psf, ndim, remark=f"psf from the image's {name}") for psf in found]

    if path is None:
        _require_no_geometry(options, "the image's own points")
        return Source(own, _POINTS[name])
    field = maps.read(path, options, expects_stack=_POINTS[name] == 3)
    try:
        found = measured(Observed(field, None))
    except ValueError as error:
        raise CommandError(f"{path}: {error}") from None
    fitted = partial(_on_pixels_of, found, field.optics, f"from the {name} in {path}", options)
    return Source(fitted, found[0].ndim, field.is_part)


def _frames(image: Observed, ndim: int) -> list[Array]:
    """For each channel its middle frame in time, in grey, with NaN where it is ignored."""
    picture = image.picture
    axes = picture.blurred_axes(ndim)
    window = [slice(n // 2, n // 2 + 1) for n in picture.values.shape]
    for axis, (letter, n) in enumerate(zip(picture.axes, picture.values.shape, strict=True)):
        side = round(_SEARCHED_VALUES ** (1 / ndim)) if picture.is_streamed and axis in axes else n
        if axis in axes or letter in "CS":
            window[axis] = slice(max(n - side, 0) // 2, (n + side) // 2)
    values = image[tuple(window)].filled(np.nan)
    values = values.mean(axis=-1, keepdims=True) if "S" in picture.axes else values
    values = np.moveaxis(values, axes, range(-ndim, 0))
    return list(values.reshape(-1, *values.shape[-ndim:]))


def _from_optics(
    mode: str, settings: dict[str, list[float]], options: Namespace, image: Observed
) -> list[Psf]:
    picture = image.picture
    spacing = _spacing(picture, options).of("ZYX"[-_ndim(picture, 3) :], "µm")
    found = microscope_psfs(mode, settings, picture.optics, spacing)
    return [_calibrated(psf, options, remark) for psf, remark in found]


def _ndim(picture: Picture, most: int) -> int:
    """3 if the picture has depth, which an axis that its file leaves unnamed is taken for."""
    lengths = zip(picture.axes, picture.shape, strict=True)
    return most if any(letter in "ZQI" and n > 1 for letter, n in lengths) else 2


def _spacing(picture: Picture, options: Namespace) -> Optics:
    """The file's, unless --spacing overrules it."""
    if not options.spacing:
        return picture.optics
    sizes = options.spacing * 2 if len(options.spacing) == 1 else options.spacing
    given = dict(zip("XYZ", reversed(sizes), strict=False))
    known = picture.optics.spacing if picture.optics.unit == "µm" else {}
    return Optics(known | given)


def _on_pixels_of(
    measured: list[Array], optics: Optics, origin: str, options: Namespace, image: Observed
) -> list[Psf]:
    """The psfs resampled along each axis for which both files give a spacing."""
    own, factors = _spacing(image.picture, options), []
    for letter in "ZYX"[-measured[0].ndim :].rjust(measured[0].ndim, "Q"):
        is_known = letter in own.spacing and letter in optics.spacing and own.unit == optics.unit
        ratio = own.spacing[letter] / optics.spacing[letter] if is_known else 1
        if not options.oversampling and not 1 / _PLAUSIBLE_RATIO < ratio < _PLAUSIBLE_RATIO:
            raise CommandError(
                f"Along {letter} the image's spacing is {own.spacing[letter]:.3g} {own.unit} and "
                f"the psf's is {optics.spacing[letter]:.3g}, so one of the files seems wrong. Pass "
                "--oversampling 1 if they are really equal, or else the true ratio."
            )
        factors.append(ratio if abs(ratio - 1) > _SAME_SPACING else 1)
    return [_calibrated(psf, options, origin, factors) for psf in measured]


def _calibrated(psf: Array, options: Namespace, origin: str = "", factors: Any = 1) -> Psf:
    # Turned first, so that an even psf has its origin where numpy.flip and deblur would put it.
    center = options.center
    if options.flip_psf:
        psf = np.flip(psf)
        if center is not None and len(center) == psf.ndim:
            center = tuple(n - 1 - index for n, index in zip(psf.shape, center, strict=True))
    psf, center, changes = calibrated(psf, center, options.oversampling or factors)
    remark = " and ".join(filter(None, [origin, *changes]))
    return Psf(psf, psf.ndim, center, remark and f"psf {remark}")


def _require_no_geometry(options: Namespace, what: str) -> None:
    if options.flip_psf or options.center or options.oversampling:
        raise CommandError(
            f"--flip-psf, --center and --oversampling do not apply to {what}. Leave them out."
        )
