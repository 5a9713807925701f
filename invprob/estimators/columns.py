"""The columns of a pandas or Polars frame, or of an array, as numbers or as labels."""

import datetime as dt
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from invprob.compute.arrays import Array

_EPOCH, _DAY = dt.datetime(1970, 1, 1), dt.timedelta(days=1)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_AMOUNT = re.compile(r"-?[$€£]?\d{1,3}((,\d{3})*|\d*)(\.\d+)?%?")  # as spreadsheets export it
_GAPS = {"", "?", "-", ".", "na", "n/a", "nan", "nat", "null", "none"}  # among numbers and dates


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers, with NaN for a gap; dates and durations are in days. Or positions in `labels`."""

    name: Any
    kind: str
    """One of "number", "date", "duration", "text", "category" and "ordered"."""
    values: Array
    labels: tuple[str | None, ...] = ()
    """None is the label of a gap."""

    def numbers(self, kind: str) -> Array:
        """The values as numbers, dates or durations. Text is parsed."""
        if self.labels:
            try:
                return np.array(_parsed(self.labels, kind))[self.values]
            except ValueError as error:
                raise self._mismatch(kind, f"other text ({error})") from None
        if self.kind != kind and not np.isnan(self.values).all():
            raise self._mismatch(kind, f"{self.kind}s")
        return self.values

    def labelled(self) -> "Column":
        if self.labels:
            return self
        values, codes = np.unique(self.values, return_inverse=True)
        return Column(self.name, "category", codes, tuple(map(_label, values.tolist())))

    def natural_kind(self) -> str:
        """Text may spell dates or numbers. Bare whole numbers in text are taken for codes."""
        for kind in ("date", "number") if self.kind == "text" else ():
            try:
                numbers = np.array(_parsed(self.labels, kind))
            except ValueError:
                continue
            is_amount = any(re.search("[$€£,%]", label or "") for label in self.labels)
            if np.any(np.isfinite(numbers) if kind == "date" or is_amount else numbers % 1 > 0):
                return kind
        return self.kind

    def _mismatch(self, kind: str, seen: str) -> ValueError:
        return ValueError(
            f"Column {self.name!r} held {kind}s in the fit, but now holds {seen}. Convert it as "
            "it was for the fit."
        )


def is_frame(X: Any) -> bool:
    return bool(nw.dependencies.is_into_dataframe(X))


def is_numeric(frame: Any) -> bool:
    return all(map(_is_number, nw.from_native(frame).schema.values()))


def time_zones(X: Any) -> list[str | None]:
    if not is_frame(X):
        return [None] * X.shape[1]
    return [getattr(dtype, "time_zone", None) for dtype in nw.from_native(X).schema.values()]


def columns(X: Any, zones: list[str | None]) -> list[Column]:
    """Times that have a zone are read on the clock of `zones`."""
    if not is_frame(X):
        return [_finite(k, x) for k, x in enumerate(X.T)]
    return list(map(_read, nw.from_native(X).iter_columns(), zones))


def _read(series: Any, zone: str | None) -> Column:
    name, dtype = series.name, series.dtype
    if own_zone := getattr(dtype, "time_zone", None):
        series = series if zone in (None, own_zone) else series.dt.convert_time_zone(zone)
        series = series.dt.replace_time_zone(None)
    is_gap, present = series.is_null().to_numpy(), series.drop_nulls().to_numpy()

    def with_gaps(values: Any, gap: Any) -> Array:
        out = np.full(len(is_gap), gap)
        out[~is_gap] = values
        return out

    is_category = isinstance(dtype, nw.Categorical | nw.Enum)
    if not is_category:
        kind, numbers = _as_numbers(present)
        if numbers is not None:
            return _finite(name, with_gaps(numbers, math.nan), kind)
        if other := {*map(type, present)} - {str, np.str_, int, float, bool}:
            raise TypeError(
                f"Column {name!r} holds values of type {min(t.__name__ for t in other)}, which "
                "cannot be a feature. Turn it into numbers, strings or dates, or drop it."
            )
    order = dtype.categories if isinstance(dtype, nw.Enum) else ()
    codes = {value: code for code, value in enumerate(order)}
    found = [codes.setdefault(value, len(codes)) for value in present.tolist()]
    kind = "ordered" if len(order) else "category" if is_category else "text"
    return Column(name, kind, with_gaps(found, len(codes)), (*map(_label, codes), None))


def _as_numbers(values: Array) -> tuple[str, Array | None]:
    if values.dtype.kind in "biuf":
        return "number", values
    if values.dtype.kind == "M":
        return "date", (values - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    if values.dtype.kind == "m":
        return "duration", values / np.timedelta64(1, "D")
    if len(values) and hasattr(values[0], "start_time"):  # periods of pandas
        values = np.array([getattr(x, "start_time", x) for x in values], object)
    types = {*map(type, values)}
    for kind, (accepted, convert) in _OBJECTS.items():
        if all(issubclass(t, accepted) for t in types):
            return kind, np.fromiter(map(convert, values), float, len(values))
    return "text", None


def _days(date: dt.date) -> float:
    time = date.time() if isinstance(date, dt.datetime) else dt.time()
    return (dt.datetime.combine(date, time) - _EPOCH) / _DAY


def _duration(x: dt.timedelta | dt.time) -> float:
    """A time of day is the time since midnight."""
    return _days(dt.datetime.combine(_EPOCH, x)) if isinstance(x, dt.time) else x / _DAY


_OBJECTS: dict[str, tuple[Any, Callable[[Any], float]]] = {
    "number": (Real | Decimal | np.bool_, float),
    "date": (dt.date, _days),
    "duration": (dt.timedelta | dt.time, _duration),
}


def _parsed(labels: tuple[str | None, ...], kind: str) -> list[float]:
    def parse(text: str) -> float:
        if kind == "date" and _ISO_DATE.match(text):
            return _days(dt.datetime.fromisoformat(text))
        if kind == "number" and _AMOUNT.fullmatch(text):
            return float(re.sub("[$€£,%]", "", text))
        if kind == "number" and math.isfinite(number := float(text)):
            return number
        raise ValueError(repr(text))

    texts = ((label or "").strip() for label in labels)
    return [math.nan if text.lower() in _GAPS else parse(text) for text in texts]


def _label(value: Any) -> str | None:
    """One spelling for 7, 7.0 and "7", since a gap turns a column of integers into floats."""
    if isinstance(value, bool | float | np.bool_ | np.floating):
        return None if math.isnan(value) else str(int(value) if value % 1 == 0 else value)
    return str(value)


def _finite(name: Any, values: Array, kind: str = "number") -> Column:
    if (is_infinite := np.isinf(values)).any():
        raise ValueError(
            f"Column {name!r} holds an infinity in row {is_infinite.argmax()}, which is at no "
            "finite distance from other rows. Replace it by NaN, which counts as missing."
        )
    return Column(name, kind, values.astype(float, copy=False))


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_integer() or dtype.is_float() or dtype == nw.Boolean)
