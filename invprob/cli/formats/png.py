"""PNG. Pillow reads the header, but it drops half the bits of 16-bit colour, so libpng decodes."""

import struct
import zlib
from dataclasses import replace
from pathlib import Path

import imagecodecs
from PIL import PngImagePlugin

from invprob.cli.formats import jpeg
from invprob.cli.picture import CommandError, Picture, Request, stored
from invprob.compute.arrays import Array

_HEADER_BYTES = 33
_INCHES_PER_METRE = 1 / 0.0254


def read(request: Request) -> Picture:
    with PngImagePlugin.PngImageFile(request.path) as image:
        request.admit((image.height, image.width, len(image.getbands())))
        if image.n_frames > 1:
            raise CommandError(f"{request.path} is an animation. Save its frames as a TIFF stack.")
        values = imagecodecs.png_decode(request.path.read_bytes())
        picture = jpeg.described(values, image, values.ndim == 3 and values.shape[-1] in (2, 4))
        return replace(picture, header={"png": image.info})


def objection(picture: Picture) -> str:
    dtype = picture.values.dtype
    if dtype.kind != "u" or dtype.itemsize > 2:
        return f"{dtype.name} values"
    if picture.axes not in ("YX", "YXS"):
        return f"the axes {picture.axes}"
    return "CMYK" if picture.colours == 4 else ""


def write(path: Path, picture: Picture, values: Array) -> int:
    values, clipped = stored(values, picture.values.dtype.newbyteorder("="))
    encoded = imagecodecs.png_encode(values, level=3)
    with path.open("wb") as file:
        file.write(encoded[:_HEADER_BYTES])
        for name, content in _chunks(picture).items():
            PngImagePlugin.putchunk(file, name, content)
        file.write(encoded[_HEADER_BYTES:])
    return clipped


def _chunks(picture: Picture) -> dict[bytes, bytes]:
    """The chunks that say how the values are to be shown."""
    chunks, info = {}, picture.header.get("png", {})
    if picture.icc_profile:
        chunks[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(picture.icc_profile)
    if "srgb" in info:
        chunks[b"sRGB"] = bytes([info["srgb"]])
    if "gamma" in info:
        chunks[b"gAMA"] = struct.pack(">I", round(1e5 * info["gamma"]))
    if "chromaticity" in info:
        chunks[b"cHRM"] = struct.pack(">8I", *(round(1e5 * x) for x in info["chromaticity"]))
    if picture.dpi:
        chunks[b"pHYs"] = struct.pack(
            ">IIB", *(round(d * _INCHES_PER_METRE) for d in picture.dpi), 1
        )
    if picture.exif:
        chunks[b"eXIf"] = picture.exif.removeprefix(b"Exif\0\0")
    return chunks
