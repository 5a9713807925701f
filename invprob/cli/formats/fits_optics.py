"""The size of a pixel and the wavelength, as a FITS header states them."""

import math
from typing import Any

from astropy import units

from invprob.cli.picture import Optics

_SCALES = ("PIXSCALE", "PIXELSCL")  # in arcseconds, where there are no world coordinates


def optics_of(header: Any, axes: str, on_sky: bool) -> Optics:
    unit = "arcsec" if on_sky else "um"
    spacing = {}
    for n, letter in enumerate(reversed(axes), 1):
        step = _step(header, n, len(axes))
        size = _converted(step, header.get(f"CUNIT{n}") or ("deg" if on_sky else ""), unit)
        if size and letter in ("YX" if on_sky else "ZYX"):
            spacing[letter] = size
    scales = [scale for key in _SCALES if (scale := _number(header, key, 0)) > 0]
    if scales and not spacing:
        spacing, unit = dict.fromkeys("YX", scales[0]), "arcsec"
    wavelength = _converted(_number(header, "WAVELNTH", 0), header.get("WAVEUNIT", ""), "nm")
    return Optics(
        spacing, unit.replace("um", "µm"), {"wavelength": [wavelength]} if wavelength else {}
    )


def _step(header: Any, axis: int, ndim: int) -> float:
    """How far the world coordinates move for one pixel along this axis, or 0 if it is not said."""
    rows = range(1, ndim + 1)
    if any(f"CD{row}_{axis}" in header for row in rows):
        return math.hypot(*(_number(header, f"CD{row}_{axis}", 0) for row in rows))
    return math.hypot(
        *(
            _number(header, f"CDELT{row}", 0) * _number(header, f"PC{row}_{axis}", row == axis)
            for row in rows
        )
    )


def _number(header: Any, key: str, default: float) -> float:
    value = header.get(key)
    return float(value if isinstance(value, int | float) else default)


def _converted(value: float, unit: Any, target: str) -> float | None:
    try:
        return float(units.Unit(str(unit)).to(target, value))
    except ValueError:
        return None
