"""TIFF, with the stacks of ImageJ and OME, through tifffile."""

import io
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, RESUNIT

from invprob.cli.file_array import FileArray, Streams
from invprob.cli.formats.tiff_metadata import header_of, no_data_of
from invprob.cli.formats.tiff_optics import optics_of
from invprob.cli.picture import CommandError, Picture, Request, Store, guessed_axes, upright
from invprob.compute.arrays import Array, Shape

_MODELS = {1: "minisblack", 3: "rgb", 4: "separated"}
_COLOURS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_READ_AHEAD = 2**24  # bytes
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


def read(request: Request) -> Picture:
    with tifffile.TiffFile(request.path) as file:
        chosen = _chosen(file, request)
        series, page = chosen[0], chosen[0].keyframe
        shape = series.shape if len(chosen) == 1 else (len(chosen), *series.shape)
        streams = request.streams_for(shape) if _is_stored_as_meant(series) else None
        if not streams:
            request.admit(shape)
        is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression != 7
        if page.photometric not in _COLOURS or is_ycbcr:
            raise CommandError(
                f"{request.path} holds {page.photometric.name} values. Save it as grey or RGB."
            )
        if any(frame is None for frame in series.pages):
            raise CommandError(f"{request.path} lacks some of the planes that its header lists.")
        if streams:
            values: Any = _streamed(request.path, chosen, shape, streams)
        else:
            values = np.stack([s.asarray() for s in chosen]) if chosen[1:] else series.asarray()
        per_inch = {RESUNIT.INCH: 1, RESUNIT.CENTIMETER: 2.54}.get(page.resolutionunit, 0)
        x_dpi, y_dpi = (per_inch * resolution for resolution in page.resolution)
        picture = Picture(
            values,
            "I" * (len(chosen) > 1) + series.axes,
            is_streamed=bool(streams),
            axes_are_guessed=_is_bare_array(file, series),
            is_part=request.part == str(file.series.index(series)) or len(file.series) > 1,
            no_data=no_data_of(page),
            icc_profile=page.iccprofile,
            dpi=(x_dpi, y_dpi) if 1 < x_dpi < 2**16 else None,
            optics=optics_of(file, series),
            header={"tiff": header_of(file, series)},
        )
        picture = _with_samples_last(picture, page, request)
        if page.photometric == PHOTOMETRIC.PALETTE:
            picture = _with_palette(picture, series, request)
        else:
            picture = _with_levels(picture, series)
        orientation = page.tags.valueof("Orientation", 1)
    return replace(picture, values=upright(picture.values, picture.axes, orientation))


def _is_stored_as_meant(series: Any) -> bool:
    """Whether the values need no turning, palette or rescaling, so that they can be streamed."""
    page = series.keyframe
    is_for_display = page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)
    return (
        (not is_for_display or series.kind in ("imagej", "ome"))
        and np.min(page.bitspersample) >= 8
        and page.tags.valueof("Orientation", 1) == 1
    )


def _streamed(path: Path, chosen: list[Any], shape: Shape, streams: Streams) -> FileArray:
    """The values where they lie or, if they are compressed or scattered, in a temporary file."""
    series, keyframe = chosen[0], chosen[0].keyframe
    if len(chosen) == 1 and not series.is_multifile and series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(keyframe.parent.byteorder)
        return streams.array(path, series.dataoffset, shape, dtype)
    pages = [page for series in chosen for page in series.pages]
    decoded = streams.temporary((len(pages), *keyframe.shaped), series.dtype)
    for number, page in enumerate(pages):
        for segment, position, _ in page.segments(buffersize=_READ_AHEAD):
            if segment is not None:
                # Tiles are padded where they pass the image's edge.
                room = np.subtract(keyframe.shaped, position)[1:]
                segment = segment[tuple(map(slice, room))][None, None]
                starts = (number, *position)
                decoded[list(map(slice, starts, np.add(starts, segment.shape)))] = segment
    return replace(decoded, stored_shape=shape)


def _is_bare_array(file: Any, series: Any) -> bool:
    """Whether tifffile wrote it without being told the axes, and so laid it out by its shape."""
    if series.kind == "shaped":
        return "Q" in file.shaped_metadata[file.series.index(series)].get("axes", "Q")
    return series.kind not in ("imagej", "ome") and _is_by_tifffile(series.keyframe)


def _is_by_tifffile(page: Any) -> bool:
    return bool(page.software.startswith("tifffile"))


def _with_samples_last(picture: Picture, page: Any, request: Request) -> Picture:
    """Tell the colours and alpha of a pixel from bands, and from the planes of a stack."""
    values, axes, header = picture.values, picture.axes, picture.header["tiff"]
    is_bare, colours = picture.axes_are_guessed, _COLOURS[page.photometric]
    if "S" not in axes:
        if is_bare and axes.endswith("QYX") and guessed_axes(values.shape).endswith("C"):
            return replace(picture, axes=guessed_axes(values.shape))
        return picture
    has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHAS
    # tifffile stores a stack of three or four planes as RGB or RGBA, one colour after another.
    if axes.endswith("SYX"):
        if (request.axes or "").endswith("YX") or (is_bare and request.expects_stack):
            header |= {"photometric": "minisblack", "extrasamples": None}
            if is_bare:
                del header["planarconfig"]
            return replace(picture, axes=axes.replace("S", "Q"), axes_are_guessed=True)
        if is_bare and has_alpha and not request.axes:
            raise CommandError(
                f"{request.path} does not say whether its last plane is alpha. Pass --axes "
                f"{axes[:-3]}ZYX for a stack, or --axes {axes[:-3]}YXS for a picture with alpha."
            )
    values, axes = np.moveaxis(values, axes.index("S"), -1), axes.replace("S", "") + "S"
    if page.samplesperpixel != colours + has_alpha:
        header["photometric"] = _MODELS[colours]
        axes = axes.replace("S", "B")
    return replace(
        picture,
        values=values,
        axes=axes,
        has_alpha=has_alpha,
        axes_are_guessed=is_bare and has_alpha,
        is_premultiplied=page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,),
    )


def _with_palette(picture: Picture, series: Any, request: Request) -> Picture:
    values, header, colormap = picture.values, picture.header["tiff"], series.keyframe.colormap
    # To ImageJ and OME a palette is a way to show intensities.
    if series.kind in ("imagej", "ome"):
        if series.kind == "imagej" and "LUTs" not in header["metadata"]:
            header |= {"colormap": colormap, "photometric": None}
        return picture
    if picture.no_data is not None:
        raise CommandError(
            f"{request.path} marks missing data by an index into its palette, which RGB cannot "
            "keep. Expand it first, as with gdal_translate -expand rgba."
        )
    palette = (colormap >> (8 if colormap.max() > 255 and values.itemsize == 1 else 0)).T
    palette = palette.astype(f"u{values.itemsize}")
    if np.all(palette == palette[:, :1]):
        return replace(picture, values=palette[:, 0].take(values))
    values, axes = palette.take(values, axis=0), picture.axes + "S"
    return replace(picture, values=values, axes=axes, axes_are_guessed=False)


def _with_levels(picture: Picture, series: Any) -> Picture:
    """Turn white-is-zero into black-is-zero, and fewer than 8 bits into 8."""
    values, page = picture.values, series.keyframe
    is_white_zero = page.photometric == PHOTOMETRIC.MINISWHITE
    # Pixels packed as 5, 6 and 5 bits have a tuple here, and come scaled already.
    if values.dtype.kind not in "bu" or isinstance(page.bitspersample, tuple):
        return replace(picture, is_white_zero=is_white_zero)
    # Among measurements, white-is-zero is only a way to show them. tifffile tags booleans so.
    is_measured = series.kind in ("imagej", "ome") or picture.no_data is not None
    is_measured |= values.dtype == bool and _is_by_tifffile(page)
    white = 2**page.bitspersample - 1
    if white < 255 and picture.no_data is None:
        values, white = np.rint(values * np.float32(255 / white)).astype(np.uint8), 255
    if is_white_zero and not is_measured:
        colours = picture.without_alpha(values)
        np.subtract(white, colours, out=colours)
    return replace(picture, values=values, is_white_zero=is_white_zero and is_measured)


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


def objection(picture: Picture, name: str) -> str:
    return "a single row of numbers" if picture.axes == "X" else ""


def encode(picture: Picture, values: Array, name: str) -> tuple[bytes, int]:
    values, clipped = _stored(picture, values)
    options, order = _layout(picture, values.shape, name)
    tifffile.imwrite(
        file := io.BytesIO(), values.transpose(order).reshape(options["shape"]), **options
    )
    return file.getvalue(), clipped


def allocate(picture: Picture, file: BinaryIO, name: str) -> tuple[FileArray, Store]:
    shape, dtype = picture.values.shape, picture.values.dtype.newbyteorder("=")
    options, order = _layout(picture, shape, name)
    options |= {"dtype": dtype, "compression": None, "returnoffset": True}
    offset, _ = tifffile.imwrite(file, **options)
    stored = FileArray(file, offset, tuple(shape[axis] for axis in order), dtype)
    return stored.transpose(np.argsort(order).tolist()), partial(_stored, picture)


def _stored(picture: Picture, values: Array) -> tuple[Array, int]:
    if picture.is_premultiplied:
        values = values.copy()
        values[..., :-1] *= values[..., -1:] / picture.opaque
    return picture.stored(values)


def _layout(picture: Picture, shape: Shape, name: str) -> tuple[dict[str, Any], list[int]]:
    """The arguments of `imwrite`, and the order in which the axes are stored."""
    axes, order = picture.axes.replace("B", "S"), list(range(len(shape)))
    has_samples = axes.endswith(("YXS", "YXC")) and shape[-1] > 1
    options: dict[str, Any] = {
        "photometric": _MODELS.get(picture.colours, "minisblack"),
        "planarconfig": "contig" if has_samples else None,
        "resolution": picture.dpi,
        "iccprofile": picture.icc_profile,
        "metadata": {},
    } | picture.header.get("tiff", {})
    if picture.has_alpha:
        options["extrasamples"] = ["assocalpha" if picture.is_premultiplied else "unassalpha"]
    if picture.is_white_zero:
        options["photometric"] = "miniswhite"
    if options["planarconfig"] == PLANARCONFIG.SEPARATE and has_samples:
        order.insert(-2, order.pop())
        shape, axes = tuple(shape[axis] for axis in order), axes[:-3] + "SYX"
    if picture.values.dtype.kind == "f":
        options.pop("colormap", None)
        # ImageJ has no floating-point colour, so its settings go into a plain TIFF's description.
        if "S" in axes and options.pop("imagej", False):
            settings = options["metadata"].items()
            options["metadata"] = {k: v for k, v in settings if isinstance(v, str | int | float)}
    if ".ome." in name and not options.get("imagej"):
        if description := options.pop("description", None):
            options["metadata"]["Description"] = description.decode()
        if axes[-1] != "X" and shape[-1] == 1:
            shape, axes = shape[:-1], axes[:-1]
        options["ome"], axes = True, _ome_axes(axes)
    options["metadata"] = options["metadata"] | {"axes": axes}
    return options | {"shape": shape}, order


def _ome_axes(axes: str) -> str:
    """The axes, with depth, time and channel for those of an unnamed stack, innermost first."""
    unused = iter(letter for letter in "ZTC" if letter not in axes)
    return "".join(next(unused, x) if x in "IQ" else x for x in axes[::-1])[::-1]
