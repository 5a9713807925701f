"""--psf widefield and confocal: the optics from the form, and else from the image's file."""

from invprob.cli.picture import CommandError, Optics
from invprob.compute.arrays import Array
from invprob.imaging import psfs

_NAMES = ("na", "index", "wavelength", "excitation", "pinhole", "sample_index", "depth")
_EXAMPLES = {"na": "1.4", "index": "1.515", "wavelength": "520"}
_NANOMETRE = 1e-3  # µm
_SHORTEST_WAVELENGTH = 100  # nm


def microscope_settings(text: str) -> dict[str, list[float]]:
    """From NAME=VALUE,… where a value may be one for each channel, as in 460/520."""
    settings = {}
    for item in text.split(",") if text else ():
        name, _, values = item.strip().lower().partition("=")
        try:
            settings[_NAMES[_NAMES.index(name)]] = [float(value) for value in values.split("/")]
        except ValueError:
            raise CommandError(
                f"{item} is no setting of a microscope. Give NAME=NUMBER, for {', '.join(_NAMES)}."
            ) from None
    if min(settings.get("wavelength", []) + settings.get("excitation", []), default=1e3) < (
        _SHORTEST_WAVELENGTH
    ):
        raise CommandError(f"The wavelengths in {text} are too short for light. Give them in nm.")
    return settings


def microscope_psfs(
    mode: str, given: dict[str, list[float]], optics: Optics, spacing: list[float] | None
) -> list[tuple[Array, str]]:
    """The psf of all channels or of each, with the settings that it rests on."""
    settings = optics.settings | given
    if missing := [name for name in _EXAMPLES if name not in settings]:
        example = ",".join(f"{name}={_EXAMPLES[name]}" for name in missing)
        raise CommandError(
            f"The image's file does not give the microscope's {' or '.join(missing)}. Add what is "
            f"missing to the form, as in --psf {mode}:{example}."
        )
    if spacing is None:
        raise CommandError(
            "The image's file does not give its voxel size, on which a microscope's psf depends. "
            "Pass it in µm, as in --spacing 0.2,0.065,0.065 for z, y and x."
        )
    if mode != "confocal":
        settings.pop("excitation", None)
    count = max(map(len, settings.values()))
    if any(len(values) not in (1, count) for values in settings.values()):
        raise CommandError("The microscope's settings differ in their number of channels.")
    found = []
    for k in range(count):
        own = {name: values[k % len(values)] for name, values in settings.items()}
        remark = ",".join(f"{name}={value:g}" for name, value in own.items())
        own |= {name: own[name] * _NANOMETRE for name in own.keys() & {"wavelength", "excitation"}}
        psf = psfs.microscope(mode=mode, spacing=spacing, shape=None, **own)
        found.append((psf, f"{mode}:{remark} at {' × '.join(f'{x:.3g}' for x in spacing)} µm"))
    return found
