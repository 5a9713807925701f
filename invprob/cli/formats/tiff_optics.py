"""The voxel size and the microscope, as ImageJ and OME state them."""

from typing import Any
from xml.etree import ElementTree

from invprob.cli.picture import Optics

# In µm. Inches and centimetres are left out, since they come from a printer's resolution.
_UNITS = {"nm": 1e-3, "µm": 1.0, "um": 1.0, "micron": 1.0, "microns": 1.0, "mm": 1e3, "m": 1e6}
_IMMERSIONS = {"Air": 1.0, "Water": 1.333, "WaterDipping": 1.333, "Glycerol": 1.47, "Oil": 1.515}


def optics_of(file: Any, series: Any) -> Optics:
    if series.kind == "ome":
        root = ElementTree.fromstring(file.ome_metadata)
        return _of_ome(root, root.findall("{*}Image")[file.series.index(series)])
    if series.kind != "imagej":
        return Optics()
    metadata, (x, y) = file.imagej_metadata, series.keyframe.resolution
    sizes = {"X": x and 1 / x, "Y": y and 1 / y, "Z": metadata.get("spacing")}
    units = {k: metadata.get(f"{k.lower()}unit", metadata.get("unit")) for k in sizes}
    return Optics({k: size for k in sizes if (size := _length(sizes[k], units[k]))})


def _of_ome(root: Any, image: Any) -> Optics:
    pixels = image.find("{*}Pixels")
    sizes = {k: _quantity(pixels, f"PhysicalSize{k}", "µm") for k in "ZYX"}
    # Programs write 1 µm where they know nothing.
    is_calibrated = set(sizes.values()) - {None, 1.0}
    used = image.find("{*}ObjectiveSettings")
    used = {} if used is None else used.attrib
    lenses = [
        x for x in root.iterfind(".//{*}Objective") if used.get("ID", x.get("ID")) == x.get("ID")
    ]
    lens = lenses[0].attrib if len(lenses) == 1 else {}
    settings = {
        "na": [_positive(lens.get("LensNA"))],
        "index": [
            _positive(used.get("RefractiveIndex")) or _IMMERSIONS.get(lens.get("Immersion", ""))
        ],
    }
    for name, key in ("wavelength", "EmissionWavelength"), ("excitation", "ExcitationWavelength"):
        lengths = [_quantity(channel, key, "nm") for channel in pixels.findall("{*}Channel")]
        settings[name] = [length and length / _UNITS["nm"] for length in lengths]
    return Optics(
        {k: size for k, size in sizes.items() if size and is_calibrated},
        settings={k: list(filter(None, x)) for k, x in settings.items() if x and all(x)},
    )


def _quantity(element: Any, name: str, default_unit: str) -> float | None:
    return _length(element.get(name), element.get(f"{name}Unit", default_unit))


def _length(value: Any, unit: Any) -> float | None:
    """In µm. ImageJ escapes µ, which also comes as the Greek letter."""
    scale = _UNITS.get(str(unit).replace("\\u00B5", "µ").replace("μ", "µ"))
    number = _positive(value)
    return number and scale and number * scale


def _positive(value: Any) -> float | None:
    try:
        return float(value) if 0 < float(value) < float("inf") else None
    except (TypeError, ValueError):
        return None
