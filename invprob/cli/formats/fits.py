"""FITS, through Astropy. A FITS result is its input with one image replaced."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from invprob.cli.picture import CommandError, Picture, Request, stacked_axes, stored
from invprob.compute.arrays import Array

_SCALING = ("BSCALE", "BZERO", "BLANK")


def read(request: Request) -> Picture:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "File may have been truncated")
        with request.path.open("rb") as file, fits.open(file, memmap=False) as hdus:
            images = [k for k, hdu in enumerate(hdus) if hdu.is_image and hdu.shape]
            index = _chosen(hdus, images, request)
            request.admit(hdus[index].shape)
            header = hdus[index].header.copy()
            values = hdus[index].data
    # Astropy turns blanks into NaN, except among unsigned integers.
    if "BLANK" in header and values.dtype.kind == "u":
        values = np.where(values == header["BLANK"] + header.get("BZERO", 0), np.nan, values)
    return Picture(
        values,
        stacked_axes(values.ndim),
        is_scaled=any(key in header for key in _SCALING),
        header={"fits": (request.path, index)},
        remark=f"only HDU {index} of {len(images)} images, see --hdu" if len(images) > 1 else "",
    )


def _chosen(hdus: Any, images: list[int], request: Request) -> int:
    if not images:
        raise CommandError(f"{request.path} holds no image, only tables or headers.")
    if request.part is None or len(images) == 1:
        return images[0]
    for index in images:
        if request.part.upper() in (str(index), hdus[index].name):
            return index
    known = ", ".join(f"{index} {hdus[index].name}".strip() for index in images)
    raise CommandError(f"{request.path} has no image in HDU {request.part}. Choose from: {known}.")


def objection(picture: Picture) -> str:
    if picture.values.dtype.name == "float16":
        return "float16 values"
    return "colour or alpha" if "S" in picture.axes else ""


def write(path: Path, picture: Picture, values: Array) -> int:
    if "fits" not in picture.header:
        values, clipped = stored(values, picture.values.dtype)
        fits.writeto(path, values)
        return clipped
    source, index = picture.header["fits"]
    with fits.open(source, memmap=False, do_not_scale_image_data=True) as hdus:
        hdu = hdus[index]
        stale = ["DATAMIN", "DATAMAX"]
        if picture.is_scaled:
            raw = (values - np.float64(hdu.header.get("BZERO", 0))) / hdu.header.get("BSCALE", 1)
            hdu.data, clipped = _avoiding_blank(raw, hdu.data.dtype, hdu.header.get("BLANK"))
        else:
            hdu.data, clipped = stored(values, picture.values.dtype)
            stale += _SCALING
        for key in stale:
            hdu.header.remove(key, ignore_missing=True)
        hdu.header.add_history(picture.remark)
        hdus.writeto(path, output_verify="ignore", checksum="CHECKSUM" in hdu.header)
    return clipped


def _avoiding_blank(raw: Array, dtype: np.dtype[Any], blank: int | None) -> tuple[Array, int]:
    """`stored`, with NaN and nothing else written as the integer that marks a blank."""
    if blank is None or dtype.kind == "f":
        return stored(raw, dtype)
    data, clipped = stored(np.nan_to_num(raw), dtype)
    data[data == blank] = blank - 1 if blank > 0 else blank + 1
    data[np.isnan(raw)] = blank
    return data, clipped
