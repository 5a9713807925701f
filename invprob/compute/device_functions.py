"""The NumPy functions that work on a `DeviceArray`.

Each gets `on`, an array whose device it runs on, and then the arguments of its NumPy namesake.
"""

import builtins
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from invprob.compute.device_array import FUNCTIONS, DeviceArray

Function = Callable[..., Any]


def _implements(*functions: Function) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _axes(axis: Any) -> Any:
    return axis if axis is None else tuple(map(int, axis)) if np.ndim(axis) else int(axis)


def _shape(shape: Any) -> tuple[int, ...]:
    return tuple(np.atleast_1d(shape).astype(int).tolist())


def _promoted(on: DeviceArray, *arrays: Any, dtype: Any = None) -> list[Any]:
    common = np.result_type(*arrays) if dtype is None else dtype
    return [on.operand(x, common) for x in arrays]


def _new(value: Any, on: DeviceArray, shape: Any, dtype: Any = float, **_: Any) -> Any:
    create = on.xp.empty if value is None else partial(on.xp.full, fill_value=value)
    return on.result(create(_shape(shape), dtype=on.own_dtype(dtype), device=on.device))


def _new_like(value: Any, on: DeviceArray, x: Any, dtype: Any = None, shape: Any = None) -> Any:
    shape, dtype = x.shape if shape is None else shape, x.dtype if dtype is None else dtype
    return _new(value, on, shape, dtype)


def _reduce(
    name: str, on: DeviceArray, x: Any, axis: Any = None, keepdims: bool = False, **options: Any
) -> Any:
    axes = tuple(range(x.ndim)) if axis is None else _axes(axis)
    return on.result(getattr(on.xp, name)(x.native, axis=axes, keepdims=keepdims, **options))


@_implements(np.sum)
def _sum(on: DeviceArray, x: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return _reduce("sum", on, x, axis, dtype=dtype and on.own_dtype(dtype), **options)


@_implements(np.mean)
def _mean(on: DeviceArray, x: Any, *arguments: Any, where: Any = None, **options: Any) -> Any:
    x = x if where is None else x[where]
    total = np.sum(x, *arguments, **options)
    return total / (x.size // total.size)


def _extreme(
    name: str, on: DeviceArray, x: Any, *axis: Any, initial: Any = None, **options: Any
) -> Any:
    if initial is None:
        return _reduce(name, on, x, *axis, **options)
    x = np.where(options.pop("where"), x, initial) if "where" in options else x
    return getattr(builtins, name)(_reduce(name, on, x) if x.size else initial, initial)


@_implements(np.median)
def _median(on: DeviceArray, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    ordered = np.sort(x.ravel() if axis is None else np.moveaxis(x, axis, 0), axis=0)
    middle = (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
    return np.expand_dims(middle, axis) if keepdims else middle


@_implements(np.clip)
def _clip(on: DeviceArray, x: Any, lowest: Any, highest: Any, out: Any = None) -> Any:
    return np.minimum(np.maximum(x, lowest), highest, out=out)


@_implements(np.where)
def _where(on: DeviceArray, condition: Any, *choices: Any) -> Any:
    return on.result(on.xp.where(on.operand(condition, bool), *_promoted(on, *choices)))


@_implements(np.copyto)
def _copy_to(on: DeviceArray, target: Any, source: Any) -> None:
    if not np.can_cast(source.dtype, target.dtype, "same_kind"):
        raise TypeError(f"Cannot store {source.dtype} in an array of {target.dtype}.")
    target[...] = source


def _join(name: str, on: DeviceArray, arrays: Any, axis: int = 0, dtype: Any = None) -> Any:
    return on.result(getattr(on.xp, name)(_promoted(on, *arrays, dtype=dtype), axis=axis))


@_implements(np.split)
def _split(on: DeviceArray, x: Any, ends: Any, axis: int = 0) -> list[Any]:
    ends, before = [int(end) for end in ends], [slice(None)] * (axis % x.ndim)
    return [x[*before, start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]


@_implements(np.take)
def _take(on: DeviceArray, x: Any, indices: Any, axis: int) -> Any:
    return x[*[slice(None)] * (axis % x.ndim), indices]


@_implements(np.pad)
def _pad(on: DeviceArray, x: Any, widths: Any, mode: str = "constant") -> Any:
    """With zeros, or by a mode that repeats entries."""
    widths = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    if mode == "constant":
        padded = np.zeros_like(x, shape=np.sum(widths, axis=1) + x.shape)
        padded[*(slice(w[0], w[0] + n) for w, n in zip(widths, x.shape, strict=True))] = x
        return padded
    for axis, width in enumerate(widths):
        x = x.take(np.pad(np.arange(x.shape[axis]), width, mode), axis)  # type: ignore[call-overload]
    return x


@_implements(np.expand_dims)
def _expand_dims(on: DeviceArray, x: Any, axis: Any) -> Any:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), axis).shape)


@_implements(np.einsum)
def _einsum(on: DeviceArray, subscripts: str, *arrays: Any, dtype: Any = None) -> Any:
    return on.result(on.xp.einsum(subscripts, *_promoted(on, *arrays, dtype=dtype)))


@_implements(np.tensordot)
def _tensordot(on: DeviceArray, x: Any, y: Any, axes: int) -> Any:
    inner = math.prod(np.shape(y)[:axes])
    outer = np.shape(x)[: np.ndim(x) - axes], np.shape(y)[axes:]
    product = np.reshape(x, (math.prod(outer[0]), inner)) @ np.reshape(y, (inner, -1))
    return product.reshape(outer[0] + outer[1])


@_implements(np.bincount)
def _bincount(on: DeviceArray, bins: Any, weights: Any = None) -> Any:
    weights = None if weights is None else on.operand(weights, float)
    return on.result(on.xp.bincount(on.operand(bins), weights))


@_implements(np.interp)
def _interpolate(on: DeviceArray, x: Any, knots: Any, values: Any) -> Any:
    """For knots and values on the host."""
    slopes = np.append(np.diff(values) / np.diff(knots), 0)
    x = np.clip(x, knots[0], knots[-1])
    piece = on.xp.searchsorted(on.operand(knots), x.native, side="right") - 1
    start, value, slope = (on.result(on.operand(a)[piece]) for a in (knots, values, slopes))
    return value + slope * (x - start)


@_implements(np.linalg.svd)
def _svd(on: DeviceArray, x: Any, full_matrices: bool = True) -> tuple[Any, ...]:
    return tuple(map(on.result, on.xp.linalg.svd(x.native, full_matrices=full_matrices)))


def _standard(name: str, *keywords: str) -> Function:
    """The array API's function of one array, whose other arguments are axes or lengths."""

    def call(on: DeviceArray, x: Any, *arguments: Any, **options: Any) -> Any:
        named = dict(zip(keywords, arguments, strict=False)) | options
        positional = () if keywords else map(_axes, arguments)
        function = getattr(on.xp, name)
        return on.result(function(x.native, *positional, **{k: _axes(named[k]) for k in named}))

    return call


FUNCTIONS |= {
    np.shape: lambda _, x: x.shape,
    np.ndim: lambda _, x: x.ndim,
    np.size: lambda _, x: x.size,
    np.real: lambda _, x: x.real,
    np.imag: lambda _, x: x.imag,
    np.ravel: lambda _, x: x.ravel(),
    np.reshape: lambda _, x, shape: x.reshape(shape),
    np.iscomplexobj: lambda _, x: x.dtype.kind == "c",
    np.result_type: lambda _, *xs: np.result_type(
        *(x.dtype if isinstance(x, DeviceArray) else x for x in xs)
    ),
    np.empty: partial(_new, None),
    np.zeros: partial(_new, 0),
    np.ones: partial(_new, 1),
    np.empty_like: partial(_new_like, None),
    np.zeros_like: partial(_new_like, 0),
    np.ones_like: partial(_new_like, 1),
    np.full_like: lambda on, x, value, dtype=None: _new_like(np.array(value).item(), on, x, dtype),
    np.all: partial(_reduce, "all"),
    np.any: partial(_reduce, "any"),
    np.max: partial(_extreme, "max"),
    np.min: partial(_extreme, "min"),
    np.count_nonzero: lambda _, x: int(np.sum(x != 0)),
    np.flatnonzero: lambda on, x: on.result(on.xp.nonzero(x.ravel().native)[0]),
    np.array_equal: lambda _, x, y: np.shape(x) == np.shape(y) and bool(np.all(x == y)),
    np.allclose: lambda _, x, y, rtol, atol: bool(np.all(abs(x - y) <= atol + rtol * abs(y))),
    np.vdot: lambda _, x, y: np.sum(np.ravel(x).conj() * np.ravel(y)),
    np.stack: partial(_join, "stack"),
    np.concatenate: partial(_join, "concat"),
    np.trace: lambda _, x: x.diagonal().sum(),
    np.vstack: partial(_join, "concat"),
    np.outer: lambda _, x, y: x[:, None] * y,
    np.diag_indices_from: lambda _, x: np.diag_indices(len(x)),
    np.linalg.eigh: lambda on, x: tuple(map(on.result, on.xp.linalg.eigh(x.native))),
    np.linalg.inv: lambda on, x: on.result(on.xp.linalg.inv(x.native)),
    np.argwhere: lambda _, x: np.argwhere(x.download()) if x.any() else np.zeros((0, x.ndim), int),
    np.linalg.norm: lambda _, x: np.sqrt(np.sum(abs(x) ** 2)),
    np.linalg.lstsq: lambda on, x, y: (on.result(on.xp.linalg.pinv(on.operand(x))) @ y,),
    np.broadcast_to: _standard("broadcast_to"),
    np.moveaxis: _standard("moveaxis"),
    np.roll: _standard("roll", "shift", "axis"),
    np.argmax: _standard("argmax", "axis"),
    np.sort: _standard("sort", "axis"),
    np.cumsum: _standard("cumulative_sum", "axis"),
}
