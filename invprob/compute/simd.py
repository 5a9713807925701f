"""Short vectors of floats for Numba loops, which LLVM maps to the registers of any processor.

Numba's own vectoriser cannot keep a block of sums in registers, and gives up at a call to `exp`.
A number that meets a vector takes the vector's precision, so literals never promote float32.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FUSABLE = ("contract",)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if kind == vector:
        return value
    blank = context.get_value_type(vector)(ir.Undefined)
    number = context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(blank, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(ir.IntType(32), vector.lanes)(None))


def _lanewise(name: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Teach Numba the operator or function `name` on vectors, or on a vector and a number."""

    def result(*kinds: Any) -> Vector | None:
        return next((kind for kind in kinds if isinstance(kind, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(
            builder, *(_as_vector(context, builder, *p, signature.return_type) for p in pairs)
        )

    if arity == 1:
        type_callable(name)(lambda _: lambda a: result(a))
        lower_builtin(name, Vector)(lower)
    else:
        type_callable(name)(lambda _: lambda a, b: result(a, b))
        for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(name, *kinds)(lower)


def _bits(value: Any) -> int:
    return 32 if value.type.element == ir.FloatType() else 64


def _call(builder: Any, name: str, returns: Any, *values: Any, **options: Any) -> Any:
    suffix = f"v{values[-1].type.count}f{_bits(values[-1])}"
    signature = ir.FunctionType(returns, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, values, **options)


def _exp2_coefficients(degree: int) -> list[float]:
    """A near-minimax polynomial for 2^t on [−½, ½] that is exactly 1 at 0, highest power first."""
    taylor = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    short = taylor.convert(domain=[-0.5, 0.5], kind=np.polynomial.Chebyshev).truncate(degree)
    return [*short.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist(), 1.0]


def _emit_decay(builder: Any, r: Any) -> Any:
    bits = _bits(r)
    precision = np.finfo(f"float{bits}")
    integers = ir.VectorType(ir.IntType(bits), r.type.count)

    def multiply_add(a: Any, b: Any, c: Any) -> Any:
        return _call(builder, "fmuladd", r.type, a, b, c)

    # Adding 1.5·2^mantissa rounds to a whole number and leaves it in the low bits.
    shift, slope = r.type(1.5 * 2.0**precision.nmant), r.type(-1 / math.log(2))
    whole = multiply_add(r, slope, shift)
    fraction = multiply_add(r, slope, builder.fsub(shift, whole))
    # Even and odd powers are summed apart, which halves the chain of dependent steps.
    square = builder.fmul(fraction, fraction)
    rising = [*map(r.type, _exp2_coefficients(5 if bits == 32 else 10))][::-1]
    even, odd = (
        reduce(lambda partial, c: multiply_add(partial, square, c), reversed(rising[first::2]))
        for first in (0, 1)
    )
    power = multiply_add(odd, fraction, even)
    exponent = builder.shl(builder.bitcast(whole, integers), integers(int(precision.nmant)))
    value = builder.bitcast(builder.add(builder.bitcast(power, integers), exponent), r.type)
    in_range = builder.fcmp_ordered("<", r, r.type(-math.log(precision.tiny) / 2))
    return builder.select(in_range, value, r.type(0.0))


def decay(r: Any) -> Any:
    """exp(−r) for r ≥ 0, and 0 where its square would be subnormal: those are 100 times slower."""
    raise TypeError("decay works on vectors, inside compiled code.")


_lanewise(operator.add, 2, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE))
_lanewise(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE))
_lanewise(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE))
_lanewise(operator.truediv, 2, lambda builder, a, b: builder.fdiv(a, b))
_lanewise(
    operator.gt, 2, lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type)
)
_lanewise(abs, 1, lambda builder, a: _call(builder, "fabs", a.type, a))
_lanewise(math.sqrt, 1, lambda builder, a: _call(builder, "sqrt", a.type, a))
_lanewise(decay, 1, _emit_decay)


def _address(context: Any, builder: Any, kind: Any, values: Any, target: Any) -> Any:
    array, index = values[:2]
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(target).as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def item(_: Any, array: Any, index: Any) -> Any:
    """`array.flat[index]`, without the test for a negative index."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values, array.dtype))

    return array.dtype(array, types.intp), emit


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, index: Any, size: Any) -> Any:
    """The `size` bytes (a constant) from `array.flat[index]` on. Bounds are not checked."""
    vector = Vector(array.dtype, 8 * size.literal_value // array.dtype.bitwidth)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values, vector), align=4)

    return vector(array, types.intp, size), emit


@intrinsic  # type: ignore[untyped-decorator]
def load_like(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`load`, of as many lanes as `vector` has."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values, vector), align=4)

    return vector(array, types.intp, vector), emit


@intrinsic  # type: ignore[untyped-decorator]
def from_tuple(_: Any, numbers: Any) -> Any:
    vector = Vector(numbers.dtype, len(numbers))

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = context.get_value_type(vector)(ir.Undefined)
        for lane, number in enumerate(cgutils.unpack_tuple(builder, values[0])):
            result = builder.insert_element(result, number, ir.IntType(32)(lane))
        return result

    return vector(numbers), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector from `array.flat[index]` on."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values, vector), align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic  # type: ignore[untyped-decorator]
def zeros_like(_: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, _, values: values[0].type(None)


@intrinsic  # type: ignore[untyped-decorator]
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        number = values[0].type.element
        return _call(
            builder, "vector.reduce.fadd", number, number(-0.0), *values, fastmath=("reassoc",)
        )

    return vector.dtype(vector), emit


@intrinsic  # type: ignore[untyped-decorator]
def tagged(_: Any, vector: Any, mask: Any, tag: Any) -> Any:
    """The bits of float32 lanes as integers, with `tag` in the place of those in `mask`.
    If no lane is negative, the integers are in the order of the floats."""
    keys = Vector(types.int32, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask, tag = (_as_vector(context, builder, values[k], types.intp, keys) for k in (1, 2))
        return builder.or_(
            builder.and_(builder.bitcast(values[0], tag.type), builder.not_(mask)), tag
        )

    return keys(vector, types.intp, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def in_order(_: Any, a: Any, b: Any) -> Any:
    """The smaller and the larger of two vectors of integers, lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_less = builder.icmp_signed("<", *values)
        pair = builder.select(is_less, *values), builder.select(is_less, *values[::-1])
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(a, 2)(a, b), emit


def _shuffled(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    """These lanes of a followed by b."""
    order = [int(lane) for lane in lanes]
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(order))(order))


def _row_addresses(context: Any, builder: Any, kind: Any, values: Any, side: int) -> list[Any]:
    array, index, stride = values[:3]
    starts = (builder.add(index, builder.mul(stride, stride.type(k))) for k in range(side))
    return [_address(context, builder, kind, (array, i), Vector(kind.dtype, side)) for i in starts]


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def load_square(_: Any, array: Any, index: Any, stride: Any, side: Any) -> Any:
    """The square matrix at `array.flat[index]`, whose rows are `stride` apart, as one vector.
    `side` is a constant power of 2."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rows = _row_addresses(context, builder, array, values, side.literal_value)
        parts = [builder.load(row, align=4) for row in rows]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [_shuffled(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return parts[0]

    return Vector(array.dtype, side.literal_value**2)(array, types.intp, types.intp, side), emit


@intrinsic  # type: ignore[untyped-decorator]
def add_square(_: Any, array: Any, index: Any, stride: Any, square: Any) -> Any:
    """Add a square matrix to the one that `load_square` would read."""
    side = math.isqrt(square.lanes)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        for k, address in enumerate(_row_addresses(context, builder, array, values, side)):
            row = _shuffled(builder, values[3], values[3], range(k * side, (k + 1) * side))
            builder.store(builder.fadd(builder.load(address, align=4), row), address, align=4)

    return types.void(array, types.intp, types.intp, square), emit


@intrinsic  # type: ignore[untyped-decorator]
def square_product(_: Any, a: Any, b: Any) -> Any:
    """The product of two square matrices, each held row by row in one vector."""
    side = math.isqrt(a.lanes)
    row, column = np.divmod(np.arange(a.lanes), side)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        a, b = values
        terms = [
            builder.fmul(
                _shuffled(builder, a, a, row * side + k),
                _shuffled(builder, b, b, k * side + column),
                flags=_FUSABLE,
            )
            for k in range(side)
        ]
        return reduce(lambda x, y: builder.fadd(x, y, flags=_FUSABLE), terms)

    return a(a, b), emit
