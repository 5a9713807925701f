"""Imports that need one of the package's extras."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """The module, or an error that says how to install the extra which it needs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs the module {error.name}, from the extra '{extra}'. In invprob's source "
            f"folder run: pip install '.[{extra}]' (or pip install 'invprob[{extra}] @ git+URL').",
            name=error.name,
        ) from error
