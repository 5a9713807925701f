"""A progress bar for long solves, shown only where a person is watching."""

import math
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, Self, TypeVar

Item = TypeVar("Item")
_DELAY_SECONDS = 1.5


class Progress:
    """Shows how far an error has fallen towards `tol`, on a logarithmic scale."""

    def __init__(self, label: str, tol: float) -> None:
        self._label, self._tol = label, max(tol, sys.float_info.min)
        self._first = 0.0
        self._bar: Any = None
        self._due = time.monotonic() + _DELAY_SECONDS if _is_watched() else math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, step: int, error: float) -> None:
        if not self._tol < error < math.inf:
            return
        self._first = max(self._first, error)
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm

            layout = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
            self._bar = tqdm(desc=self._label, total=1.0, leave=False, bar_format=layout)
        done = math.log(self._first / error) / (math.log(self._first) - math.log(self._tol))
        self._bar.set_postfix_str(f"step {step}, error {error:.1e}", refresh=False)
        self._bar.update(max(done - self._bar.n, 0))


def counted(items: Sequence[Item], unit: str) -> Iterable[Item]:
    """The items, with a bar that counts them."""
    if not _is_watched():
        return items
    from tqdm.auto import tqdm

    return tqdm(items, unit=unit, leave=False, delay=_DELAY_SECONDS)  # type: ignore[no-any-return]


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
