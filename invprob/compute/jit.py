"""The one decorator of compiled loops."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    """`function` compiled on first use, free of the GIL, and cached on disk if that is possible."""
    jit: Any = partial(numba.njit, function, nogil=True, error_model="numpy")
    try:
        return jit(cache=True)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written to
        return jit()
