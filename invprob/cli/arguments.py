"""The command's options."""

import argparse
import math
import re
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from invprob.imaging.deblur import BOUNDARIES, PENALTIES

MAX_VALUES = 200_000_000
_NUMBER = r"-?\d+\.?\d*(?:e[-+]?\d+)?"

_PSF_FORMS = """\
a psf is an image file or one of these forms:
  auto               estimated from the picture: the default
  shake, disc, gaussian, motion
                     estimated, and of this kind
  stars, beads       the mean of the image's own points, in 2-D or 3-D; stars:FILE for another's
  widefield:na=1.4,index=1.515,wavelength=520, or confocal:...
                     a microscope; what an OME-TIFF states may be left out. Also excitation (nm),
                     pinhole (Airy units), sample_index and depth (micrometres)
with lengths in pixels:
  gaussian:SIGMA     or one sigma an axis, as in gaussian:3,1.2,1.2 for z, y and x
  disc:RADIUS        a lens out of focus
  motion:LENGTH,DEG  a straight streak, turned anticlockwise from the rows
  airy:RADIUS        diffraction, by the radius of the first dark ring
  moffat:FWHM,BETA   a star seen through the air

example:
  invprob deblur photo.jpg -o sharp.jpg --report report.png"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"invprob: {message}. See {self.prog} --help.\n")


def parser() -> argparse.ArgumentParser:
    program = _Parser(prog="invprob", description="Linear inverse problems.")
    program.add_argument("--version", action="version", version=metadata.version("invprob"))
    commands = program.add_subparsers(dest="command", required=True)
    _add_deblur(commands)
    _add_denoise(commands)
    _add_reconstruct(commands)
    return program


def _add_deblur(commands: Any) -> None:
    command = commands.add_parser(
        "deblur",
        help="undo a blur",
        description="Undo a blur in TIFF, FITS, .npy, PNG, JPEG and other image files.",
        epilog=_PSF_FORMS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = command.add_argument_group("the psf").add_argument
    add("--psf", default="auto", help="the point spread function: a file or a form, see below")
    add("--channel-psfs", nargs="+", metavar="PSF", help="one for each channel, in place of --psf")
    add("--refine", action="store_true", help="correct a rough psf from the image")
    add("--flip-psf", action="store_true", help="turn it by 180 degrees")
    add("--center", type=_position, metavar="Y,X", help="its origin (default: the middle)")
    add("--oversampling", type=_positive, metavar="N", help="its samples per pixel")
    add("--spacing", type=_sizes, metavar="Z,Y,X", help="the image's voxel size in micrometres")
    add("--grid", type=_cells, metavar="ROWS,COLUMNS", help="measure stars or beads in such cells")
    add("--save-psf", metavar="PATH", help="write the psf that was used")

    add = command.add_argument_group("the restoration").add_argument
    add(
        "--lam",
        type=_lam,
        default="auto",
        help="larger is smoother; a number without --penalty is for the gradient (default: auto)",
    )
    add("--penalty", choices=PENALTIES, default="auto", help="the prior (default: auto)")
    add("--gamma", type=_positive, help="2.2 if the file is sRGB, 1 if linear (default: estimated)")
    add("--boundary", choices=BOUNDARIES, default="unknown", help="default: unknown")
    add("--nonnegative", action="store_true", help="allow no value below 0")
    add("--poisson", action="store_true", help="take the values for photon counts")
    add("--saturation", type=float, metavar="LEVEL", help="where pixels clip (default: estimated)")
    add("--weights", type=Path, metavar="FILE", help="an image of weights, such as 1/variance")
    add("--std", metavar="PATH", help="write each pixel's standard deviation, as floats")
    _add_common(command)


def _add_denoise(commands: Any) -> None:
    command = commands.add_parser(
        "denoise",
        help="remove noise",
        description="Remove the noise from pictures or stacks. Its level is read from each.",
    )
    help = "what the noise is multiplied by: under 1 keeps some grain"
    command.add_argument("--strength", type=_positive, default=1.0, help=help)
    command.set_defaults(weights=None, std=None)
    _add_common(command)


def _add_common(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("images", nargs="+", type=Path, metavar="IMAGE")
    add("-o", "--output", required=True, help="a file, or a folder such as results/")
    add("--noise", type=_positive, metavar="SIGMA", help="a pixel's standard deviation, if known")
    add("--mask", type=Path, metavar="FILE", help="an image that is non-zero at pixels to ignore")
    add("--keep-nan", action="store_true", help="leave NaN pixels NaN, rather than estimate them")
    add("--device", help="a PyTorch device to compute on, such as cuda (needs the extra 'gpu')")

    add = command.add_argument_group("files").add_argument
    add("--hdu", "--series", dest="part", metavar="N", help="which image of a FITS or TIFF file")
    add("--axes", type=str.upper, metavar="ZYXC", help="a letter an axis, if the file misleads")
    add("--float", action="store_true", help="write floating-point values, with nothing clipped")
    add("--report", metavar="PNG", help="draw the result at three values of lam")
    add("-f", "--force", "--overwrite", action="store_true", help="replace existing outputs")
    add("--max-values", type=int, default=MAX_VALUES, metavar="N", help="stream larger images")


def _add_reconstruct(commands: Any) -> None:
    command = commands.add_parser(
        "reconstruct",
        help="turn a tomographic scan into a volume",
        description="Reconstruct a parallel-beam scan: an HDF5 file (Data Exchange or NXtomo), or "
        "TIFF projections in a stack, a folder or a list.",
        epilog="example: invprob reconstruct scan.h5 -o volume.tif --report report.png",
    )
    add = command.add_argument
    add("scan", nargs="+", type=Path, metavar="SCAN")
    add("-o", "--output", required=True, type=Path, help="a .tif, .fits or .npy file")
    add("--slices", type=_range, default=slice(None), metavar="A:B", help="only rows A to B - 1")

    add = command.add_argument_group("what the scan's file does not say").add_argument
    add("--flat", nargs="+", type=_level, metavar="FILE", help="the open beam, or its level")
    add("--dark", nargs="+", type=_level, metavar="FILE", help="the beam off, or its level")
    add("--line-integrals", action="store_true", help="the values are -log(transmission) already")
    add("--angles", type=_angles, help="0:180 leaves 180 out, 0,360 has 360; or a file of degrees")
    add("--entry", metavar="NAME", help="which scan of an HDF5 file that has several")

    add = command.add_argument_group("the reconstruction").add_argument
    add("--axis", type=_axis, metavar="X[,X]", help="its column, or those in the end slices")
    add("--lam", type=_lam, default="auto", help="larger is smoother (default: auto)")
    add("--slice-spacing", type=_spacing, default="auto", metavar="S", help="inf for no coupling")
    add("--no-clean", dest="clean", action="store_false", help="leave stripes and zingers in")
    add("--device", help="a PyTorch device to compute on, such as cuda (needs the extra 'gpu')")

    add = command.add_argument_group("files").add_argument
    add("--report", type=Path, metavar="PNG", help="draw one slice at other axes and other lam")
    add("-f", "--force", "--overwrite", action="store_true", help="replace existing outputs")
    add("--max-values", type=int, default=MAX_VALUES // 4, metavar="N", help="stream larger scans")


def _range(text: str) -> slice:
    if not (match := re.fullmatch(r"(\d+)|(\d*):(\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a row, or a range such as 100:200")
    one, start, stop = (int(x) if x else None for x in match.groups())
    return slice(start, stop) if one is None else slice(one, one + 1)


def _level(text: str) -> float | Path:
    return float(text) if re.fullmatch(_NUMBER, text) and not Path(text).exists() else Path(text)


def _angles(text: str) -> tuple[float, float, bool] | Path:
    """The two ends and whether the last is included, or else a file."""
    match = re.fullmatch(f"({_NUMBER})([:,])({_NUMBER})", text)
    return (float(match[1]), float(match[3]), match[2] == ",") if match else Path(text)


def _axis(text: str) -> tuple[float, ...]:
    if not re.fullmatch(f"{_NUMBER}(,{_NUMBER})?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a column, or two such as 511.5,513")
    return tuple(map(float, text.split(",")))


def _spacing(text: str) -> float | str:
    return text if text == "auto" else math.inf if text == "inf" else _positive(text)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _sizes(text: str) -> tuple[float, ...]:
    if text.count(",") > 2:
        raise argparse.ArgumentTypeError(f"{text!r} is more than the three sizes Z,Y,X")
    return tuple(map(_positive, text.split(",")))


def _cells(text: str) -> tuple[int, int]:
    if not re.fullmatch(r"[1-9]\d*([,x][1-9]\d*)?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of cells such as 3 or 3,4")
    counts = re.split("[,x]", text)
    return int(counts[0]), int(counts[-1])


def _lam(text: str) -> float | str:
    return text if text[:1].isalpha() else _positive(text)


def _position(text: str) -> tuple[float, ...]:
    try:
        return tuple(int(x) if x.strip().isdigit() else float(x) for x in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a position such as 8,8") from None
