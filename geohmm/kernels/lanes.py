"""Vectors of 32 pixels as numba values, so that kernels are SIMD for any class and band count.

Floats and bytes take the usual operators, with a scalar on either side; comparisons give masks.
Indices are not checked, and an index past a row's end runs on into the next row.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from geohmm.kernels.jit import helper, intrinsic

WIDTH = 32  # two to four registers: enough independent work to hide the latency of a multiply-add
BLOCK = 16  # the side of a transpose in registers


class Lanes(types.Type):
    """The numba type of a vector."""

    def __init__(self, scalar: Any) -> None:
        self.scalar = scalar
        super().__init__(f"lanes({scalar})")


FLOATS, BYTES, MASK = Lanes(types.float32), Lanes(types.uint8), Lanes(types.boolean)
_ELEMENTS = {FLOATS: ir.FloatType(), BYTES: ir.IntType(8), MASK: ir.IntType(1)}
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


def _vector(kind: Lanes) -> ir.VectorType:
    return ir.VectorType(_ELEMENTS[kind], WIDTH)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, _vector(kind))


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: Lanes) -> Any:
    if given == kind:
        return value
    scalar = context.cast(builder, value, given, kind.scalar)
    first = builder.insert_element(_vector(kind)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _kind_among(*given: Any) -> Any:
    return next((kind for kind in given if isinstance(kind, Lanes)), None)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, element: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    first = cgutils.get_item_pointer(context, builder, kind, view, cgutils.unpack_tuple(builder, index))
    return builder.bitcast(first, element.as_pointer())


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """The 32 values that start at `array[index]`."""
    kind = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args[0], args[1], _vector(kind)), align=1)

    return kind(array, types.UniTuple(types.intp, array.ndim)), emit


@intrinsic
def store(_typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or one scalar 32 times, from `array[index]` on."""
    kind = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], _vector(kind))
        builder.store(_spread(context, builder, args[2], value, kind), address, align=1)

    return types.void(array, types.UniTuple(types.intp, array.ndim), value), emit


def _conversion(kind: Lanes, instructions: dict[Lanes, str]) -> Any:
    @intrinsic
    def convert(_typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if value in instructions:
                return getattr(builder, instructions[value])(args[0], _vector(kind))
            return _spread(context, builder, args[0], value, kind)

        return kind(value), emit

    return convert


as_floats = _conversion(FLOATS, {BYTES: "uitofp", MASK: "uitofp"})
as_bytes = _conversion(BYTES, {MASK: "zext"})


@intrinsic
def where(_typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Like `numpy.where`; at least one alternative is a vector."""
    kind = _kind_among(chosen, other)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = _spread(context, builder, args[1], chosen, kind)
        return builder.select(args[0], first, _spread(context, builder, args[2], other, kind))

    return kind(MASK, chosen, other), emit


@intrinsic
def any_lane(_typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(WIDTH)
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], bits), bits(0))

    return types.boolean(MASK), emit


@intrinsic
def highest_lane(_typing: Any, value: Any) -> Any:
    """The first lane with the largest value. None may be NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        peaks = args[0]
        for step in range(WIDTH.bit_length() - 1):
            others = builder.shuffle_vector(
                peaks, peaks, _INTEGERS([i ^ WIDTH >> 1 + step for i in range(WIDTH)])
            )
            peaks = builder.select(builder.fcmp_ordered(">", peaks, others), peaks, others)
        bits = builder.bitcast(builder.fcmp_unordered("==", args[0], peaks), ir.IntType(WIDTH))
        return builder.cttz(bits, ir.IntType(1)(1))

    return types.int32(FLOATS), emit


@intrinsic
def is_nan(_typing: Any, value: Any) -> Any:
    return MASK(FLOATS), lambda _context, builder, _signature, args: builder.fcmp_unordered(
        "uno", *args, *args
    )


@intrinsic
def sqrt(_typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_vector(FLOATS), [_vector(FLOATS)])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32"), args
        )

    return FLOATS(FLOATS), emit


@intrinsic
def power_of_two(_typing: Any, whole: Any) -> Any:
    """Two to the power of whole numbers from -126 to 127."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], _INTEGERS), _INTEGERS([127] * WIDTH))
        return builder.bitcast(builder.shl(biased, _INTEGERS([23] * WIDTH)), _vector(FLOATS))

    return FLOATS(FLOATS), emit


@intrinsic
def binary_exponent(_typing: Any, value: Any) -> Any:
    """The whole part of log2 of positive values."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.lshr(builder.bitcast(args[0], _INTEGERS), _INTEGERS([23] * WIDTH))
        return builder.sitofp(builder.sub(biased, _INTEGERS([127] * WIDTH)), _vector(FLOATS))

    return FLOATS(FLOATS), emit


@intrinsic
def transpose_block(
    _typing: Any, source: Any, start: Any, step: Any, target: Any, target_start: Any, target_step: Any
) -> Any:
    """Transpose a block of floats. Each side is an array, a flat offset and the step between its rows."""
    row = ir.VectorType(ir.FloatType(), BLOCK)
    half, places = BLOCK // 2, ir.VectorType(ir.IntType(32), BLOCK)
    zips = [places([first + i // 2 + BLOCK * (i % 2) for i in range(BLOCK)]) for first in (0, half)]

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def rows_of(kind: Any, array: Any, first: Any, distance: Any) -> list[Any]:
            data = context.make_array(kind)(context, builder, array).data
            offsets = [builder.add(first, builder.mul(distance, first.type(i))) for i in range(BLOCK)]
            return [builder.bitcast(builder.gep(data, [offset]), row.as_pointer()) for offset in offsets]

        rows = [builder.load(address, align=4) for address in rows_of(source, *args[:3])]
        for _ in range(half.bit_length()):  # so many perfect shuffles are a transpose
            rows = [builder.shuffle_vector(rows[i], rows[i + half], own) for i in range(half) for own in zips]
        for values, address in zip(rows, rows_of(target, *args[3:]), strict=True):
            builder.store(values, address, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _define(function: Any, instruction: Callable[..., Any], result: Lanes | None = None) -> None:
    """Teach numba a binary operator; `instruction(builder, is_float, left, right)` emits it."""

    @type_callable(function)
    def _type(_context: Any) -> Any:
        return lambda left, right: _kind_among(left, right) and (result or _kind_among(left, right))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = _kind_among(*signature.args)
        both = (_spread(context, builder, *pair, kind) for pair in zip(args, signature.args, strict=True))
        return instruction(builder, kind == FLOATS, *both)

    for operands in (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes):
        lower_builtin(function, *operands)(emit)


def _arithmetic(name: str) -> Callable[..., Any]:
    def instruction(builder: Any, is_float: bool, *args: Any) -> Any:
        if is_float:
            return getattr(builder, "f" + name)(*args, flags=["contract"])
        return getattr(builder, name)(*args)

    return instruction


def _comparison(sign: str) -> Callable[..., Any]:
    def instruction(builder: Any, is_float: bool, *args: Any) -> Any:
        return (builder.fcmp_ordered if is_float else builder.icmp_unsigned)(sign, *args)

    return instruction


for _function, _in_place, _name in (
    (operator.add, operator.iadd, "add"),
    (operator.sub, operator.isub, "sub"),
    (operator.mul, operator.imul, "mul"),
    (operator.truediv, operator.itruediv, "div"),
    (operator.and_, operator.iand, "and_"),
):
    _define(_function, _arithmetic(_name))
    _define(_in_place, _arithmetic(_name))
for _function, _name in (operator.gt, ">"), (operator.lt, "<"), (operator.eq, "=="):
    _define(_function, _comparison(_name), MASK)


LN2 = float(np.log(2))
ROUNDER = 1.5 * 2**23  # adding this to a float32 drops its fraction


@helper
def at_least(value: Any, floor: Any) -> Any:
    """NaN stays NaN, here and in the functions below."""
    return where(value < floor, floor, value)


@helper
def at_most(value: Any, ceiling: Any) -> Any:
    return where(value > ceiling, ceiling, value)


@helper
def exp(x: Any) -> Any:
    """For x from -87 to 88."""
    whole = x * (1 / LN2) + ROUNDER - ROUNDER
    r = x - whole * LN2
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * power_of_two(where(whole == whole, whole, 0))


@helper
def log(x: Any) -> Any:
    """For x from 1e-37 to 1e37, by the series of artanh."""
    whole = binary_exponent(x * 2**0.5)
    mantissa = x * power_of_two(0 - whole)
    r = (mantissa - 1) / (mantissa + 1)
    square = r * r
    return whole * LN2 + r * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@helper
def transpose(
    source: np.ndarray, start: int, step: int, target: np.ndarray, target_start: int, target_step: int
) -> None:
    """Transpose 32 x 32 floats; the arguments are those of `transpose_block`."""
    for block in range((WIDTH // BLOCK) ** 2):
        i, j = block // (WIDTH // BLOCK) * BLOCK, block % (WIDTH // BLOCK) * BLOCK
        transpose_block(
            source, start + i * step + j, step, target, target_start + j * target_step + i, target_step
        )
