"""A Numba value that holds `WIDTH` float32 lanes.

Numba vectorises neither `exp` nor a loop whose sums should stay in registers. These are LLVM's
portable vector operations, which it lowers to whatever registers the processor has. Wherever lanes
are expected, a number stands for itself in every lane.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

from torchbelief.kernels.tiles import WIDTH

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, WIDTH), ir.VectorType(_INT, WIDTH)
_MANTISSA_BITS = 23
_EXP2_COEFFICIENTS = (
    Chebyshev.interpolate(np.exp2, 5, [-0.5, 0.5]).convert(kind=Polynomial).coef.tolist()
)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()
Lanes = Any


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes_type: Any) -> None:
        super().__init__(manager, lanes_type, _FLOATS)


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    operands = []
    for kind, value in zip(signature.args, arguments, strict=True):
        if kind != _LANES:
            scalar = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_FLOATS(ir.Undefined), scalar, _INT(0))
            value = builder.shuffle_vector(first, first, _INTS(None))
        operands.append(value)
    return operands


def _operation(result: Any = _LANES) -> Callable[[Callable[..., Any]], Any]:
    """Turn ``emit(builder, *vectors)`` into a function of lanes that kernels can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def stub() -> None:
            raise TypeError(f"{emit.__name__} runs only inside a kernel")

        stub.__name__, stub.__doc__ = emit.__name__, emit.__doc__
        _implement(stub, emit, result, lambda *kinds: True)
        return stub

    return define


def _implement(
    function: Any, emit: Callable[..., Any], result: Any, accepts: Callable[..., bool]
) -> None:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, arguments))

    def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
        return result if accepts(a, b, c, d) else None

    type_callable(function)(lambda context: typer)
    if function in _ARITHMETIC:
        for pair in ((_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)):
            lower_builtin(function, *pair)(lower)
    else:
        lower_builtin(function, types.VarArg(types.Any))(lower)


def _llvm(builder: Any, name: str, result: Any, *operands: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, operands, **options)


def _constant(value: float) -> Any:
    return (_INTS if isinstance(value, int) else _FLOATS)([value] * WIDTH)


def _polynomial(builder: Any, x: Any, coefficients: list[Any]) -> Any:
    value = _constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = _llvm(builder, "fmuladd", _FLOATS, value, x, _constant(coefficient))
    return value


_ARITHMETIC = {
    operator.add: ir.IRBuilder.fadd,
    operator.sub: ir.IRBuilder.fsub,
    operator.mul: ir.IRBuilder.fmul,
    operator.truediv: ir.IRBuilder.fdiv,
}
for _function, _emit in _ARITHMETIC.items():
    _implement(_function, _emit, _LANES, lambda *kinds: _LANES in kinds)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _FLOATS.as_pointer()), [index])


def _holds_lanes(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The `index`-th run of `WIDTH` numbers in a contiguous float32 array."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return (_LANES(array, index), lower) if _holds_lanes(array) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.void(array, index, _LANES), lower) if _holds_lanes(array) else None


@intrinsic
def gather(typing: Any, table: Any, indices: Any, index: Any) -> Any:
    """The entries of a float32 `table` at the `index`-th run of `WIDTH` uint32 `indices`."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entries, places = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[:2], arguments, strict=False)
        )
        run = context.cast(builder, arguments[2], signature.args[2], types.intp)
        places = builder.gep(places, [builder.mul(run, run.type(WIDTH))])
        lanes = _FLOATS(ir.Undefined)
        for lane in map(_INT, range(WIDTH)):
            place = builder.zext(builder.load(builder.gep(places, [lane])), run.type)
            lanes = builder.insert_element(lanes, builder.load(builder.gep(entries, [place])), lane)
        return lanes

    fits = _holds_lanes(table) and indices.dtype == types.uint32 and indices.layout == "C"
    return (_LANES(table, indices, index), lower) if fits else None


@_operation()
def splat(builder: Any, x: Any) -> Any:
    return x


@_operation()
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _llvm(builder, "fmuladd", _FLOATS, a, b, c)


@_operation()
def where_below(builder: Any, x: Any, limit: Any, below: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, limit), below, otherwise)


@_operation()
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_operation()
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation()
def sqrt(builder: Any, x: Any) -> Any:
    return _llvm(builder, "sqrt", _FLOATS, x)


@_operation(types.float32)
def total(builder: Any, x: Any) -> Any:
    return _llvm(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(-0.0), x, fastmath=("reassoc",))


@_operation(types.float32)
def least(builder: Any, x: Any) -> Any:
    return _llvm(builder, "vector.reduce.fmin", _FLOAT, x, fastmath=("nnan", "nsz"))


@_operation(types.uint64)
def lanes_below(builder: Any, x: Any, limit: Any) -> Any:
    """A bit for each lane where `x` is below `limit`."""
    return builder.bitcast(builder.fcmp_ordered("<", x, limit), ir.IntType(WIDTH))


def _bitwise(builder: Any, combine: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    return builder.bitcast(combine(builder.bitcast(a, _INTS), builder.bitcast(b, _INTS)), _FLOATS)


@_operation()
def bits_and(builder: Any, a: Any, b: Any) -> Any:
    """This and the next three take lanes as 2,048 bits."""
    return _bitwise(builder, builder.and_, a, b)


@_operation()
def bits_and_not(builder: Any, a: Any, b: Any) -> Any:
    return _bitwise(builder, lambda own, other: builder.and_(own, builder.not_(other)), a, b)


@_operation()
def bits_or(builder: Any, a: Any, b: Any) -> Any:
    return _bitwise(builder, builder.or_, a, b)


@_operation(types.uint64)
def lanes_with_bits(builder: Any, x: Any) -> Any:
    is_set = builder.icmp_unsigned("!=", builder.bitcast(x, _INTS), _constant(0))
    return builder.bitcast(is_set, ir.IntType(WIDTH))


@_operation()
def exp2(builder: Any, x: Any, whole: Any) -> Any:
    """2**(x + whole) to a relative 2e-7 if that is a normal number; otherwise arbitrary bits."""
    # Adding this constant rounds to a whole number, which then stands in the low bits.
    rounder = builder.fadd(_constant(1.5 * 2**_MANTISSA_BITS), whole)
    rounded = builder.fadd(x, rounder)
    remainder = builder.fsub(x, builder.fsub(rounded, rounder))
    series = _polynomial(builder, remainder, _EXP2_COEFFICIENTS)
    exponent = builder.shl(builder.bitcast(rounded, _INTS), _constant(_MANTISSA_BITS))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTS), exponent), _FLOATS)


@_operation()
def log2(builder: Any, x: Any) -> Any:
    """The logarithm of a positive normal number, to float32's precision."""
    bits = builder.bitcast(x, _INTS)
    # Split x into a power of two and a factor m within sqrt(2) of 1; log m = 2 atanh((m-1)/(m+1)).
    sqrt_half = builder.bitcast(_constant(math.sqrt(0.5)), _INTS)
    exponent = builder.ashr(builder.sub(bits, sqrt_half), _constant(_MANTISSA_BITS))
    factor = builder.bitcast(
        builder.sub(bits, builder.shl(exponent, _constant(_MANTISSA_BITS))), _FLOATS
    )
    ratio = builder.fdiv(builder.fsub(factor, _constant(1.0)), builder.fadd(factor, _constant(1.0)))
    series = _polynomial(
        builder, builder.fmul(ratio, ratio), [2 / (math.log(2) * n) for n in (1, 3, 5, 7)]
    )
    return _llvm(builder, "fmuladd", _FLOATS, series, ratio, builder.sitofp(exponent, _FLOATS))
