"""FITS, through Astropy. A FITS result is its input with one image replaced."""

import gzip
import io
import math
import re
import shutil
import warnings
from contextlib import ExitStack
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from astropy.io import fits

from invprob.cli.file_array import FileArray
from invprob.cli.formats.fits_optics import optics_of
from invprob.cli.picture import CommandError, Picture, Request, Store, guessed_axes, stored
from invprob.compute.arrays import Array

_SCALING = ("BSCALE", "BZERO", "BLANK")
_RANGE = ("DATAMIN", "DATAMAX")
_BLOCK = 2880  # bytes, to which each header and image is padded
_CHECKSUMS = ("CHECKSUM", "DATASUM")
_CELESTIAL = re.compile("RA--|DEC-|.LON|.LAT|..LN|..LT")


def read(request: Request) -> Picture:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "File may have been truncated|Error validating header")
        with request.path.open("rb") as file, fits.open(file, memmap=False) as hdus:
            images = [k for k, hdu in enumerate(hdus) if hdu.is_image and hdu.shape]
            index = _chosen(hdus, images, request)
            hdu, is_part = hdus[index], _is_named(hdus, index, request)
            is_packed = isinstance(hdu, fits.CompImageHDU) or hdu.fileinfo()["file"].compression
            streams = None if is_packed else request.streams_for(hdu.shape)
            header = hdu.header.copy()
            if streams:
                values: Any = _Section(
                    streams.enter_context(fits.open(request.path, memmap=False))[index], header
                )
            else:
                request.admit(hdu.shape)
                values = _with_blanks(hdu.data, header)
            # Astropy takes the early end of a gzip stream for the end of the last HDU.
            hdus[0].fileinfo()["file"].seek(0, io.SEEK_END)
    axes = _celestial_axes(header)
    return Picture(
        values,
        axes or guessed_axes(values.shape),
        axes_are_guessed=not axes,
        is_streamed=bool(streams),
        is_part=is_part,
        is_scaled=any(key in header for key in _SCALING),
        optics=optics_of(header, axes or guessed_axes(values.shape), on_sky=bool(axes)),
        header={"fits": (request.path, index)},
        remark=f"only HDU {index} of {len(images)} images, see --hdu" if len(images) > 1 else "",
    )


def _with_blanks(values: Array, header: Any) -> Array:
    """Astropy turns blanks into NaN, except among unsigned integers."""
    if "BLANK" in header and values.dtype.kind == "u":
        return np.where(values == header["BLANK"] + header.get("BZERO", 0), np.nan, values)
    return values


class _Section:
    """An HDU's values, read window by window."""

    def __init__(self, hdu: Any, header: Any) -> None:
        self._section, self._header = hdu.section, header
        self.shape, self.ndim, self.size = hdu.shape, len(hdu.shape), math.prod(hdu.shape)
        self.dtype = self[(slice(1),) * self.ndim].dtype

    def __getitem__(self, window: tuple[slice, ...]) -> Array:
        return _with_blanks(self._section[window], self._header)


def _celestial_axes(header: Any) -> str:
    """The axes, if the world coordinates say which two lie on the sky."""
    types = [str(header.get(f"CTYPE{n}", "")) for n in range(header["NAXIS"], 0, -1)]
    on_sky = [bool(_CELESTIAL.match(name)) for name in types]
    if sum(on_sky) != 2:
        return ""
    plane, others = list("YX"), list("Z".rjust(len(types) - 2, "Q"))
    return "".join((plane if is_on_sky else others).pop(0) for is_on_sky in on_sky)


def _is_named(hdus: Any, index: int, request: Request) -> bool:
    return request.part is not None and request.part.upper() in (str(index), hdus[index].name)


def _chosen(hdus: Any, images: list[int], request: Request) -> int:
    if not images:
        raise CommandError(f"{request.path} holds no image, only tables or headers.")
    if request.part is None or len(images) == 1:
        return images[0]
    for index in images:
        if _is_named(hdus, index, request):
            return index
    known = ", ".join(f"{index} {hdus[index].name}".strip() for index in images)
    raise CommandError(f"{request.path} has no image in HDU {request.part}. Choose from: {known}.")


def objection(picture: Picture, name: str) -> str:
    if picture.values.dtype.name == "float16":
        return "float16 values"
    return "colour or alpha" if "S" in picture.axes and "fits" not in picture.header else ""


def encode(picture: Picture, values: Array, name: str) -> tuple[bytes, int]:
    file = io.BytesIO()
    if "fits" in picture.header:
        clipped = _write_into_source(file, picture, values)
    else:
        values, clipped = picture.stored(values)
        fits.writeto(file, values)
    return gzip.compress(file.getvalue()) if name.endswith(".gz") else file.getvalue(), clipped


def allocate(picture: Picture, file: BinaryIO, name: str) -> tuple[FileArray, Store]:
    shape, dtype = picture.values.shape, picture.values.dtype
    header = fits.PrimaryHDU(np.zeros((1,) * len(shape), dtype)).header
    header.update({f"NAXIS{k + 1}": n for k, n in enumerate(reversed(shape))})
    with ExitStack() as stack:
        rest: Any = io.BytesIO()
        if "fits" in picture.header:
            path, index = picture.header["fits"]
            hdu = stack.enter_context(fits.open(path, memmap=False))[index]
            place, rest = hdu.fileinfo(), stack.enter_context(path.open("rb"))
            for _ in range(place["hdrLoc"] // _BLOCK):
                file.write(rest.read(_BLOCK))
            rest.seek(place["datLoc"] + place["datSpan"])
            header = _renewed(hdu.header.copy(), header, picture)
        file.write(header.tostring().encode())
        stored_dtype = np.dtype(fits.BITPIX2DTYPE[header["BITPIX"]]).newbyteorder(">")
        values = FileArray(file, file.tell(), shape, stored_dtype)
        file.truncate(values.offset - -values.size * stored_dtype.itemsize // _BLOCK * _BLOCK)
        file.seek(0, io.SEEK_END)
        shutil.copyfileobj(rest, file)
    return values, partial(_unscaled, header=header)


def _renewed(header: Any, plain: Any, picture: Picture) -> Any:
    """The source's header for new values, which unless they are scaled are stored as in `plain`."""
    for key in _RANGE + _CHECKSUMS + (() if picture.is_scaled else _SCALING):
        header.remove(key, ignore_missing=True)
    if not picture.is_scaled:
        header["BITPIX"] = plain["BITPIX"]
    header.add_history(picture.remark)
    return header


def _write_into_source(file: io.BytesIO, picture: Picture, values: Array) -> int:
    source, index = picture.header["fits"]
    with fits.open(source, memmap=False, do_not_scale_image_data=True) as hdus:
        hdu = hdus[index]
        has_checksum = any(key in hdu.header for key in _CHECKSUMS)
        stale = list(_RANGE)
        if picture.is_scaled:
            hdu.data, clipped = _unscaled(values, hdu.header)
        else:
            hdu.data, clipped = picture.stored(values)
            stale += _SCALING
        if isinstance(hdu, fits.CompImageHDU):
            _compress_without_loss(hdu)
            # These are the sums of the image before compression, which Astropy does not renew.
            stale += _CHECKSUMS
        for key in stale:
            hdu.header.remove(key, ignore_missing=True)
        hdu.header.add_history(picture.remark)
        hdus.writeto(file, output_verify="ignore", checksum=has_checksum)
    return clipped


def _unscaled(values: Array, header: Any) -> tuple[Array, int]:
    """The numbers that stand for the values under the header's scale, and how many were clipped."""
    dtype = np.dtype(fits.BITPIX2DTYPE[header["BITPIX"]])
    scale, zero = header.get("BSCALE", 1), header.get("BZERO", 0)
    blank = None if dtype.kind == "f" else header.get("BLANK")
    if (dtype, scale, zero) == (np.int64, 1, 2**63):
        # No float can subtract this offset from a small value.
        data, clipped = stored(values, np.dtype("u8"), None if blank is None else blank + 2**63)
        return (data - np.uint64(2**63)).view(dtype), clipped
    return stored((values - np.float64(zero)) / scale, dtype, blank)


def _compress_without_loss(hdu: Any) -> None:
    """Tile compression quantises floats by default, and HCOMPRESS may round integers too."""
    is_small_integer = hdu.data.dtype.kind != "f" and hdu.data.itemsize <= 4
    hdu.compression_type = "RICE_1" if is_small_integer else "GZIP_2"
    hdu.quantize_level, hdu.quantize_method = 0, fits.hdu.compressed.NO_DITHER
