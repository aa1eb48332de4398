"""Vectors of 32 pixels as numba values, so that kernels are SIMD for any class and band count.

Floats and bytes take the usual operators, with a scalar on either side; comparisons give masks.
`load` and `store` move one vector, and `vectors` lets an array's vectors be indexed like numbers.
Indices are not checked, and an index past a row's end runs on into the next row.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from geohmm.kernels.jit import helper, intrinsic

WIDTH = 32  # two to four registers: enough independent work to hide the latency of a multiply-add
BLOCK = 16  # the side of a transpose in registers


class Lanes(types.Type):
    """The numba type of a vector."""

    def __init__(self, scalar: Any) -> None:
        self.scalar = scalar
        super().__init__(f"lanes({scalar})")

    def can_convert_from(self, _context: Any, other: Any) -> Conversion | None:
        """Let a number stand for a vector that repeats it."""
        return Conversion.safe if isinstance(other, types.Number) else None

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(_ELEMENTS[self.scalar], WIDTH)


FLOATS, BYTES, MASK = Lanes(types.float32), Lanes(types.uint8), Lanes(types.boolean)
_ELEMENTS = {types.float32: ir.FloatType(), types.uint8: ir.IntType(8), types.boolean: ir.IntType(1)}
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_BITS = ir.IntType(WIDTH)  # a mask as one number
_FRACTION_BITS, _EXPONENT_BIAS = _INTEGERS(23), _INTEGERS(127)  # of float32


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.llvm)


# numba casts each argument to the type in the signature, so every function below accepts scalars.
@lower_cast(types.Number, Lanes)
def _spread(context: Any, builder: Any, given: Any, kind: Lanes, value: Any) -> Any:
    scalar = context.cast(builder, value, given, kind.scalar)
    first = builder.insert_element(kind.llvm(None), scalar, _BITS(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


@lower_cast(Lanes, Lanes)
def _widen(_context: Any, builder: Any, _given: Lanes, kind: Lanes, value: Any) -> Any:
    return (builder.uitofp if kind == FLOATS else builder.zext)(value, kind.llvm)


def _kind_among(*given: Any) -> Any:
    return next((kind for kind in given if isinstance(kind, Lanes)), None)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Return a pointer to the vector that starts at `array[index]`."""
    view = context.make_array(kind)(context, builder, array)
    first = cgutils.get_item_pointer(context, builder, kind, view, cgutils.unpack_tuple(builder, index))
    return builder.bitcast(first, Lanes(kind.dtype).llvm.as_pointer())


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """Return the 32 values that start at `array[index]`."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=1)

    return Lanes(array.dtype)(array, types.UniTuple(types.intp, array.ndim)), emit


@intrinsic
def store(_typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or one scalar 32 times, from `array[index]` on."""

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.UniTuple(types.intp, array.ndim), Lanes(array.dtype)), emit


@intrinsic
def vectors(_typing: Any, array: Any, column: Any) -> Any:
    """View the 32 columns from `column` on as an array of vectors, which has one axis fewer.

    So `vectors(planes, x)[y]` holds the channels of 32 pixels.
    """
    kind = types.Array(FLOATS, array.ndim - 1, "A", aligned=False)

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        source, view = (
            context.make_array(array)(context, builder, args[0]),
            context.make_array(kind)(context, builder),
        )
        first = builder.bitcast(builder.gep(source.data, args[1:]), view.data.type)
        shape, strides = (cgutils.unpack_tuple(builder, part)[:-1] for part in (source.shape, source.strides))
        context.populate_array(
            view, data=first, shape=shape, strides=strides, itemsize=4 * WIDTH, meminfo=source.meminfo
        )
        context.nrt.incref(builder, array, args[0])
        return view._getvalue()

    return kind(array, types.intp), emit


@intrinsic
def where(_typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Choose like `numpy.where`; at least one alternative is a vector."""
    kind = _kind_among(chosen, other)
    return kind(MASK, kind, kind), lambda _context, builder, _signature, args: builder.select(*args)


def _unary(signature: Any) -> Any:
    """Make `emit(builder, vector)` a function of one vector, which kernels can call."""
    return lambda emit: intrinsic(
        lambda _typing, value: (signature, lambda _context, builder, _signature, args: emit(builder, *args))
    )


as_floats, as_bytes = (_unary(kind(kind))(lambda _builder, value: value) for kind in (FLOATS, BYTES))


@_unary(types.boolean(MASK))
def any_lane(builder: Any, mask: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, _BITS), _BITS(0))


@_unary(types.int32(FLOATS))
def highest_lane(builder: Any, values: Any) -> Any:
    """Return the first lane with the largest value. None may be NaN."""
    peaks = values
    for distance in 16, 8, 4, 2, 1:
        others = builder.shuffle_vector(peaks, peaks, _INTEGERS([i ^ distance for i in range(WIDTH)]))
        peaks = builder.select(builder.fcmp_ordered(">", peaks, others), peaks, others)
    bits = builder.bitcast(builder.fcmp_unordered("==", values, peaks), _BITS)
    return builder.cttz(bits, cgutils.true_bit)


@_unary(MASK(FLOATS))
def is_nan(builder: Any, values: Any) -> Any:
    return builder.fcmp_unordered("uno", values, values)


@_unary(FLOATS(FLOATS))
def sqrt(builder: Any, values: Any) -> Any:
    kind = ir.FunctionType(values.type, [values.type])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{WIDTH}f32"), [values]
    )


@_unary(FLOATS(FLOATS))
def power_of_two(builder: Any, whole: Any) -> Any:
    """Return two to the power of whole numbers from -126 to 127."""
    biased = builder.add(builder.fptosi(whole, _INTEGERS), _EXPONENT_BIAS)
    return builder.bitcast(builder.shl(biased, _FRACTION_BITS), whole.type)


@_unary(FLOATS(FLOATS))
def binary_exponent(builder: Any, values: Any) -> Any:
    """Return the whole part of log2 of positive values."""
    biased = builder.lshr(builder.bitcast(values, _INTEGERS), _FRACTION_BITS)
    return builder.sitofp(builder.sub(biased, _EXPONENT_BIAS), values.type)


@intrinsic
def _transpose_block(
    _typing: Any, source: Any, start: Any, step: Any, target: Any, target_start: Any, target_step: Any
) -> Any:
    """Transpose a block of floats in registers; the arguments are those of `transpose`."""
    row = ir.VectorType(ir.FloatType(), BLOCK)
    half, places = BLOCK // 2, ir.VectorType(ir.IntType(32), BLOCK)
    zips = [places([first + i // 2 + BLOCK * (i % 2) for i in range(BLOCK)]) for first in (0, half)]

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        def rows_of(kind: Any, array: Any, first: Any, distance: Any) -> list[Any]:
            data = context.make_array(kind)(context, builder, array).data
            offsets = [builder.add(first, builder.mul(distance, first.type(i))) for i in range(BLOCK)]
            return [builder.bitcast(builder.gep(data, [offset]), row.as_pointer()) for offset in offsets]

        rows = [builder.load(address, align=4) for address in rows_of(source, *args[:3])]
        for _ in range(half.bit_length()):  # so many perfect shuffles are a transpose
            rows = [
                builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in zips
            ]
        for values, address in zip(rows, rows_of(target, *args[3:]), strict=True):
            builder.store(values, address, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _define_operator(name: str, instruction: str) -> None:
    """Teach numba the function of this name in `operator`, as an LLVM instruction or a comparison's sign."""
    compares = not instruction.isidentifier()

    def choose_signature(left: Any, right: Any) -> Any:
        kind = _kind_among(left, right)
        return kind and (MASK if compares else kind)(kind, kind)

    def emit(_context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_float = FLOATS in signature.args
        if compares:
            return (builder.fcmp_ordered if is_float else builder.icmp_unsigned)(instruction, *args)
        if is_float:
            return getattr(builder, "f" + instruction)(*args, flags=["contract"])
        return getattr(builder, instruction)(*args)

    function = getattr(operator, name)
    type_callable(function)(lambda _context: choose_signature)
    lower_builtin(function, Lanes, Lanes)(emit)


_OPERATORS = {
    "add": "add", "iadd": "add", "sub": "sub", "isub": "sub", "mul": "mul", "imul": "mul",
    "truediv": "div", "itruediv": "div", "and_": "and_", "gt": ">", "lt": "<", "eq": "==",
}  # fmt: skip
for _pair in _OPERATORS.items():
    _define_operator(*_pair)


LN2 = float(np.log(2))
ROUNDER = 1.5 * 2**23  # adding this to a float32 drops its fraction


@helper
def at_least(value: Any, floor: Any) -> Any:
    """Raise values to a floor. NaN stays NaN, here and in the functions below."""
    return where(value < floor, floor, value)


@helper
def at_most(value: Any, ceiling: Any) -> Any:
    return where(value > ceiling, ceiling, value)


@helper
def exp(x: Any) -> Any:
    """Return the exponential of x from -87 to 88."""
    whole = x * (1 / LN2) + ROUNDER - ROUNDER
    r = x - whole * LN2
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * power_of_two(where(whole == whole, whole, 0))


@helper
def log(x: Any) -> Any:
    """Return the logarithm of x from 1e-37 to 1e37, by the series of artanh."""
    whole = binary_exponent(x * 2**0.5)
    mantissa = x * power_of_two(0 - whole)
    r = (mantissa - 1) / (mantissa + 1)
    square = r * r
    return whole * LN2 + r * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@helper
def transpose(
    source: np.ndarray, start: int, step: int, target: np.ndarray, target_start: int, target_step: int
) -> None:
    """Transpose 32 x 32 floats. Each side is an array, a flat offset and the step between its rows."""
    for i in range(0, WIDTH, BLOCK):
        for j in range(0, WIDTH, BLOCK):
            _transpose_block(
                source, start + i * step + j, step, target, target_start + j * target_step + i, target_step
            )
