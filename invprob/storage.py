"""Fitted estimators and RKHS functions as files that hold numbers and names, and never code.

A file is an uncompressed zip archive: `manifest.json` describes the object, and each array is a
`.npy` member.
"""

import io
import json
import os
import zipfile
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from invprob.compute.device import to_host
from invprob.core.atomic import write_file
from invprob.core.extras import require
from invprob.functions import losses
from invprob.rkhs import kernel, kernels
from invprob.rkhs.function import KernelFunction
from invprob.rkhs.space import RKHS
from invprob.rkhs.standardized import Standardized
from invprob.rkhs.warped import Warped

VERSION = 2
_MANIFEST = "manifest.json"
_ESTIMATORS = "KernelRegressor", "KernelClassifier"
_OF_TABLES = dict.fromkeys(["Encoding", "Quantity", "Levels"], "encoding") | {
    "OnSparseRows": "sparse",
    "TargetScale": "target_scale",
}
_ROUTED = "fit", "predict", "score"
_PARTS = kernel.Sum, kernel.Product, kernel.Scaled, kernel.Columns, Standardized, Warped
_RECORDS: dict[str, Any] = {
    **{name: getattr(losses, name) for name in losses.__all__ if name != "Loss"},
    **{
        name: getattr(kernels, name) for name in kernels.__all__ if name not in ("Kernel", "Custom")
    },
    **{kind.__name__: kind for kind in _PARTS},
}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator or an RKHS function. The file appears whole or not at all.

    The file holds the centres, which are rows of the training data: all of them for an exact fit.

    >>> import tempfile
    >>> f = RKHS(kernels.Gaussian(2.0)).function([0.0], [3.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(f, f"{folder}/f.invprob")
    ...     load(f"{folder}/f.invprob")([0.0])
    array([3.])
    """
    if not (isinstance(model, KernelFunction) or _is_estimator(model)):
        raise TypeError(
            f"save takes a fitted estimator or a function such as sol.f, not a "
            f"{type(model).__name__}. For an array use numpy.save."
        )
    if _is_estimator(model) and not model.__sklearn_is_fitted__():
        raise ValueError(f"This {type(model).__name__} is not fitted yet. Call fit before save.")
    arrays: list[np.ndarray[Any, Any]] = []
    manifest = json.dumps(
        {"format": "invprob", "version": VERSION, "model": _encode(model, arrays)}
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    write_file(Path(path), file.getvalue())


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in the file is run."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                manifest = json.loads(_read(archive, _MANIFEST))
                if manifest["format"] != "invprob":
                    raise ValueError("another format")
                if manifest["version"] <= VERSION:
                    return _migrated(_decode(manifest["model"], archive), manifest["version"])
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            raise ValueError(
                f"{path} is damaged, or was not written by invprob.save ({error}). "
                "Restore it from a copy, or fit and save the model again."
            ) from error
    raise ValueError(
        f"{path} has format version {manifest['version']}, but this invprob reads only up to "
        f"{VERSION}. Upgrade invprob."
    )


def _migrated(model: Any, version: int) -> Any:
    """The model as this version would have fitted it. A new parameter has its default already."""
    if version < 2 and _is_estimator(model):
        model.encoding_ = None
        if getattr(model, "_masses", None) is None:
            model._masses = np.full(len(model.centers_), 1 / len(model.centers_))
    return model


def _is_estimator(x: Any) -> bool:
    return type(x).__name__ in _ESTIMATORS and type(x).__module__.startswith("invprob.")


def _record(name: str) -> Any:
    """The dataclass that a file may name so, if any. Those of tables need an extra."""
    if name in _OF_TABLES:
        return getattr(import_module(f"invprob.estimators.{_OF_TABLES[name]}"), name)
    return _RECORDS.get(name)


def _state(model: Any) -> dict[str, Any]:
    """An estimator's attributes, with what `set_fit_request` and its like set as plain values."""
    state = {key: x for key, x in model.__getstate__().items() if not key.startswith("_sklearn")}
    if routing := state.pop("_metadata_request", None):
        methods = [name for name in _ROUTED if hasattr(model, f"set_{name}_request")]
        state["requests"] = {name: getattr(routing, name).requests for name in methods}
    return state


def _estimator(kind: str, state: dict[str, Any]) -> Any:
    from invprob import estimators

    model = getattr(estimators, kind)()
    with require("sklearn", "estimators").config_context(enable_metadata_routing=True):
        for name, requests in state.pop("requests", {}).items():
            getattr(model, f"set_{name}_request")(**requests)
    vars(model).update(state)
    return model


def _encode(x: Any, arrays: list[Any]) -> Any:
    """JSON for x: itself if it is a plain value, else [its kind, its content]."""

    def each(values: Any) -> list[Any]:
        return [_encode(value, arrays) for value in values]

    name = type(x).__name__
    if x is None or type(x) in (bool, int, float, str):
        return x
    if isinstance(x, np.random.Generator | np.random.RandomState):
        return None
    if type(x) in (list, tuple):
        return [name, each(x)]
    if isinstance(x, dict):
        return ["dict", each(x.items())]
    if isinstance(x, KernelFunction):
        return ["function", each([x.kernel, x.centers, x.coefficients])]
    if _record(name) is type(x):
        return [name, each((field.name, getattr(x, field.name)) for field in fields(x))]
    if _is_estimator(x):
        return [name, each(_state(x).items())]
    if name == "csr_array":
        return [name, each([(x.data, x.indices, x.indptr), tuple(map(int, x.shape))])]
    if hasattr(x, "__array__"):
        array = np.asarray(to_host(x))
        if array.dtype == object:
            return ["objects", each(array.tolist())]
        arrays.append(array)
        return ["array", [len(arrays) - 1]]
    raise TypeError(
        f"{x!r} is code of your own, which a saved file cannot hold. Use the built-in kernels and "
        "losses, or pickle the model if you trust whoever will supply the file."
    )


def _decode(x: Any, archive: zipfile.ZipFile) -> Any:
    if not isinstance(x, list):
        return x
    kind, parts = x[0], [_decode(part, archive) for part in x[1]]
    if kind == "array":
        return np.load(io.BytesIO(_read(archive, f"{parts[0]}.npy")), allow_pickle=False)[()]
    if kind == "objects":
        return np.array(parts, dtype=object)
    if kind == "csr_array":
        from scipy.sparse import csr_array

        rows = csr_array(*parts)
        rows.check_format()  # SciPy's products trust the indices
        return rows
    if kind == "function":
        return RKHS(parts[0]).function(*parts[1:])
    if record := _record(kind):
        return record(**dict(parts))
    if kind in _ESTIMATORS:
        return _estimator(kind, dict(parts))
    return {"list": list, "tuple": tuple, "dict": dict}[kind](parts)


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    """A member, with its checksum verified. Uncompressed, it cannot be larger than the file."""
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed")
    return archive.read(name)
