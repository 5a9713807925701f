"""TIFF, with the stacks of ImageJ and OME, through tifffile."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from invprob.cli.picture import CommandError, Picture, Request, guessed_axes, stored, upright
from invprob.compute.arrays import Array

_MODELS = {1: "minisblack", 3: "rgb", 4: "separated"}
_COLOURS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 42113)
_IMAGEJ_LAYOUT = ("ImageJ", "images", "channels", "slices", "frames")


def read(request: Request) -> Picture:
    with tifffile.TiffFile(request.path) as file:
        chosen = _chosen(file, request)
        series, page = chosen[0], chosen[0].keyframe
        request.admit(series.shape if len(chosen) == 1 else (len(chosen), *series.shape))
        is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression != 7
        if page.photometric not in _COLOURS or is_ycbcr:
            raise CommandError(
                f"{request.path} holds {page.photometric.name} values. Save it as grey or RGB."
            )
        if any(frame is None for frame in series.pages):
            raise CommandError(f"{request.path} lacks some of the planes that its header lists.")
        values, axes = series.asarray(), series.axes
        if len(chosen) > 1:
            values, axes = np.stack([values, *(s.asarray() for s in chosen[1:])]), "I" + axes
        header = _header(file, series)
        orientation = page.tags.valueof("Orientation", 1)
        colormap = page.colormap if page.photometric == PHOTOMETRIC.PALETTE else None
        icc_profile = page.iccprofile
        no_data = page.nodata if "GDAL_NODATA" in page.tags else None
        per_inch = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 2.54}.get(page.resolutionunit, 0)
        x_dpi, y_dpi = (per_inch * resolution for resolution in page.resolution)

    if axes.endswith("QYX") and guessed_axes(values.shape).endswith("C"):
        axes = guessed_axes(values.shape)
    if "S" in axes:
        values, axes = np.moveaxis(values, axes.index("S"), -1), axes.replace("S", "") + "S"
    # To ImageJ and OME a palette is a way to show intensities.
    if colormap is not None and series.kind in ("imagej", "ome"):
        if series.kind == "imagej" and "LUTs" not in header["metadata"]:
            header |= {"colormap": colormap, "photometric": None}
    elif colormap is not None:
        palette = (colormap >> (8 if colormap.max() > 255 and values.itemsize == 1 else 0)).T
        palette = palette.astype(f"u{values.itemsize}")
        is_grey = np.all(palette == palette[:, :1])
        values, axes = (palette[:, 0][values], axes) if is_grey else (palette[values], axes + "S")
    elif values.dtype == bool:
        values = values * np.uint8(255)
    if page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
        values = ~values
    has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHAS
    if page.samplesperpixel != _COLOURS[page.photometric] + has_alpha:
        header["photometric"] = _MODELS[_COLOURS[page.photometric]]
        axes = axes.replace("S", "B")
    return Picture(
        upright(values, axes, orientation),
        axes,
        has_alpha,
        no_data=no_data,
        icc_profile=icc_profile,
        dpi=(x_dpi, y_dpi) if 1 < x_dpi < 2**16 else None,
        header={"tiff": header},
    )


def _chosen(file: Any, request: Request) -> list[Any]:
    """One series, or all if they are planes of a stack that were saved one by one."""
    series = [s for s in file.series if not s.keyframe.is_reduced] or file.series
    if not series:
        raise ValueError("no image is left in it")
    if request.part is None and len({(s.shape, s.dtype) for s in series}) == 1:
        is_plane = series[0].axes in ("YX", "YXS") and series[0].kind != "ome"
        if is_plane:
            return series
    if len(series) == 1:
        return series
    if request.part and request.part in [str(k) for k in range(len(series))]:
        return [series[int(request.part)]]
    raise CommandError(
        f"{request.path} holds {len(series)} separate images. Choose one with --series 0 to "
        f"{len(series) - 1}."
    )


def _header(file: Any, series: Any) -> dict[str, Any]:
    """The arguments of `imwrite` that give a file like this one."""
    page = series.keyframe
    header = {
        "resolution": page.resolution if min(page.resolution) > 0 else None,
        "resolutionunit": page.resolutionunit,
        "compression": None if page.compression == 1 else "zlib",
        "extrasamples": page.extrasamples or None,
        "extratags": [
            (tag.code, tag.dtype, tag.count, tag.value, True)
            for tag in page.tags
            if tag.code in _GEOTIFF_TAGS
        ],
    }
    if page.samplesperpixel > 1:
        header["planarconfig"] = page.planarconfig
    if series.kind == "imagej":
        metadata = {k: v for k, v in file.imagej_metadata.items() if k not in _IMAGEJ_LAYOUT}
        return header | {"imagej": True, "metadata": metadata}
    if series.kind == "ome":
        return header | {"ome": True, "metadata": _ome_metadata(file, series)}
    return header


def _ome_metadata(file: Any, series: Any) -> dict[str, Any]:
    """The name, the physical steps and the channels' descriptions."""
    image = _listed(tifffile.xml2dict(file.ome_metadata)["OME"]["Image"])[file.series.index(series)]
    pixels = image["Pixels"]
    metadata = {k: v for k, v in pixels.items() if k.startswith(("PhysicalSize", "TimeIncrement"))}
    channels = _listed(pixels.get("Channel", {}))
    shared = set.intersection(*map(set, channels)) - {"ID", "SamplesPerPixel", "LightPath"}
    metadata["Channel"] = {key: [channel[key] for channel in channels] for key in sorted(shared)}
    return metadata | {key: image[key] for key in ("Name", "AcquisitionDate") if key in image}


def _listed(element: Any) -> list[Any]:
    return element if isinstance(element, list) else [element]


def objection(picture: Picture) -> str:
    return "a single row of numbers" if picture.axes == "X" else ""


def write(path: Path, picture: Picture, values: Array) -> int:
    values, clipped = stored(values, picture.values.dtype)
    options = {
        "photometric": _MODELS[picture.colours],
        "planarconfig": "contig" if picture.axes[-1] == "S" and values.shape[-1] > 1 else None,
        "extrasamples": ["unassalpha"] if picture.has_alpha else None,
        "resolution": picture.dpi,
        "iccprofile": picture.icc_profile,
    } | picture.header.get("tiff", {})
    axes = picture.axes.replace("B", "S")
    if options["planarconfig"] == tifffile.PLANARCONFIG.SEPARATE:
        values, axes = np.moveaxis(values, -1, -3), axes[:-3] + "SYX"
    if values.dtype.kind == "f":
        options.pop("colormap", None)
    options["metadata"] = options.get("metadata", {}) | {"axes": axes}
    tifffile.imwrite(path, values, **options)
    return clipped
