"""JPEG, through Pillow."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from invprob.cli.picture import Picture, Request, stored, upright
from invprob.compute.arrays import Array

_MODES = {1: "L", 3: "RGB", 4: "CMYK"}


def read(request: Request) -> Picture:
    with JpegImagePlugin.JpegImageFile(request.path) as image:
        request.admit((image.height, image.width, len(image.getbands())))
        return described(np.asarray(image), image, has_alpha=False)


def described(values: Array, image: Image.Image, has_alpha: bool) -> Picture:
    """The values turned upright, with the metadata that Pillow found."""
    exif, axes = image.getexif(), "YXS"[: values.ndim]
    values = upright(values, axes, exif.pop(ExifTags.Base.Orientation, 1))
    return Picture(
        values,
        axes,
        has_alpha,
        icc_profile=image.info.get("icc_profile"),
        dpi=image.info.get("dpi"),
        exif=exif.tobytes() if exif else None,
    )


def objection(picture: Picture) -> str:
    if picture.values.dtype != np.uint8:
        return f"{picture.values.dtype.name} values"
    if picture.axes not in ("YX", "YXS"):
        return f"the axes {picture.axes}"
    return "alpha" if picture.has_alpha else ""


def write(path: Path, picture: Picture, values: Array) -> int:
    values, clipped = stored(values, picture.values.dtype)
    image = Image.frombytes(_MODES[picture.colours], values.shape[1::-1], values.tobytes())
    metadata = {"icc_profile": picture.icc_profile, "dpi": picture.dpi, "exif": picture.exif}
    given = {name: value for name, value in metadata.items() if value}
    image.save(path, "JPEG", quality=95, subsampling=0, **given)
    return clipped
