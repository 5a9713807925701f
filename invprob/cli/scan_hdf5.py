"""Scans in HDF5 files, laid out as Data Exchange or as NeXus's NXtomo."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from invprob.cli.file_array import Streams
from invprob.cli.picture import CommandError
from invprob.cli.scan import Frames, Scan
from invprob.compute.arrays import Array
from invprob.operators.radon_geometry import radians_suspected

_PROJECTION, _FLAT, _DARK = 0, 1, 2  # NXtomo's image keys


def read(path: Path, entry: str | None, streams: Streams) -> Scan:
    try:
        file = streams.enter_context(h5py.File(path, "r"))
    except PermissionError:
        raise
    except OSError as error:
        raise CommandError(
            f"{path} is cut short, damaged, or neither HDF5 nor named as a TIFF ({error})."
        ) from error
    tops = _groups(file)
    found = {
        group.name: group
        for group in tops + [inner for top in tops for inner in _groups(top)]
        if _is_nxtomo(group) or (group in tops and group.name.startswith("/exchange"))
    }
    if not found:
        raise CommandError(f"{path} has neither a group /exchange nor an NXtomo entry.")
    name = f"/{entry.strip('/')}" if entry else next(iter(found))
    if name not in found or (len(found) > 1 and not entry):
        raise CommandError(f"{path} has the scans {', '.join(found)}. Pick one with --entry.")
    return _nxtomo(found[name]) if _is_nxtomo(found[name]) else _data_exchange(found[name])


def _data_exchange(group: Any) -> Scan:
    projections = _frames(_member(group, "data"))
    flats, darks = (
        _frames(_member(group, name)) if name in group and _member(group, name).size else None
        for name in ("data_white", "data_dark")
    )
    if "theta" in group:
        return Scan(projections, flats, darks, _degrees(_member(group, "theta")))
    # The format says that projections without angles are evenly spaced from 0° to 180°.
    return Scan(projections, flats, darks, np.linspace(0, 180, projections.shape[0]))


def _nxtomo(entry: Any) -> Scan:
    detector = _of_class(_of_class(entry, "instrument"), "detector")
    frames, keys = _frames(_member(detector, "data")), _member(detector, "image_key")[()]
    angles = _degrees(_member(_of_class(entry, "sample"), "rotation_angle"))
    if not np.shape(keys) == angles.shape == frames.shape[:1]:
        raise CommandError(
            f"{entry.file.filename} has {frames.shape[0]:,} frames, {np.size(keys):,} image keys "
            f"and {angles.size:,} angles, but needs one of each for every frame."
        )
    if "image_key_control" in detector:
        # ESRF's files mark with −1 here the projections that were only taken for alignment.
        keys = np.where(_member(detector, "image_key_control")[()] == -1, -1, keys)
    projections, flats, darks = (
        frames.picked(np.flatnonzero(keys == key)) if key in keys else None
        for key in (_PROJECTION, _FLAT, _DARK)
    )
    if not projections:
        raise CommandError(
            f"{entry.file.filename} has no frame whose image_key is 0, a projection."
        )
    return Scan(projections, flats, darks, angles[keys == _PROJECTION])


def _frames(data: Any) -> Frames:
    where = f"{data.name} in {data.file.filename}"
    axes = _text(data.attrs.get("axes", "")).split(":")
    if data.ndim not in (2, 3) or data.dtype.kind not in "iuf" or not data.size:
        raise CommandError(
            f"{where} holds {data.dtype} of shape {data.shape}, not frames of counts."
        )
    _require_sources(data)
    # Data Exchange may store the axes in another order, such as y:theta:x, which it then names.
    order = list(range(data.ndim))
    if data.ndim == len(axes) == 3 and {"x", "y"} < set(axes):
        order.sort(key=lambda k: {"y": 1, "x": 2}.get(axes[k], 0))

    def read(frames: slice, rows: slice) -> Array:
        window = [frames, rows, slice(None)][-data.ndim :]
        try:
            values = data[tuple(window[k] for k in np.argsort(order))].transpose(order)
        except OSError as error:
            raise CommandError(
                f"{where} is damaged, or compressed by a filter that is not installed ({error})."
            ) from error
        return np.asarray(values).reshape(-1, *values.shape[-2:])

    return Frames((1, *(data.shape[k] for k in order))[-3:], data.dtype, read)


def _require_sources(data: Any) -> None:
    """HDF5 gives zeros for the parts of a virtual dataset whose files are missing."""
    folder = Path(data.file.filename).parent
    for name in {source.file_name for source in data.virtual_sources()} if data.is_virtual else ():
        if name != "." and not any(
            path.is_file() for path in (folder / name, folder / Path(name).name)
        ):
            raise CommandError(
                f"{data.file.filename} takes frames from {name}, which is missing. Copy it too."
            )


def _degrees(angles: Any) -> Array:
    values, unit = np.asarray(angles[()], float), _text(angles.attrs.get("units", "")).lower()
    is_radians = unit.startswith("rad") if unit else radians_suspected(np.deg2rad(values.ravel()))
    return np.rad2deg(values) if is_radians else values


def _member(group: Any, name: str) -> Any:
    if (member := group.get(name)) is not None:
        return member
    link = group.get(name, getlink=True)
    is_link = isinstance(link, h5py.ExternalLink)
    cause = f"links to {link.filename}, which cannot be read" if is_link else "is missing"
    raise CommandError(f"{group.name}/{name} in {group.file.filename} {cause}.")


def _of_class(group: Any, name: str) -> Any:
    """The member of this name or, since NeXus leaves the names free, of this class."""
    alike = [g for g in _groups(group) if _text(g.attrs.get("NX_class", "")) == f"NX{name}"]
    return alike[0] if len(alike) == 1 and name not in group else _member(group, name)


def _groups(parent: Any) -> list[Any]:
    return [member for member in map(parent.get, parent) if isinstance(member, h5py.Group)]


def _is_nxtomo(group: Any) -> bool:
    definition = group.get("definition")
    return isinstance(definition, h5py.Dataset) and _text(definition[()]) == "NXtomo"


def _text(value: Any) -> str:
    """HDF5 strings come as text or bytes, alone or in an array."""
    parts = np.ravel(value).tolist()
    return ":".join(x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in parts)
