"""Steps on float64 arrays that Numba does not vectorise by itself."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torchbelief.kernels.runtime import helper, reducing_helper

RUN = 8
_DOUBLES, _PLACES = ir.VectorType(ir.DoubleType(), RUN), ir.VectorType(ir.IntType(32), RUN)


@reducing_helper
def total_of(values: Any) -> float:
    """NaN if one is negative."""
    total, negative = 0.0, False
    for index in range(len(values)):
        total, negative = total + values[index], negative | (values[index] < 0)
    return np.nan if negative else total


def _run_at(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _DOUBLES.as_pointer())


def _add_signed(builder: Any, own: Any, other: Any, sign: Any) -> Any:
    first = builder.insert_element(_DOUBLES(ir.Undefined), sign, ir.IntType(32)(0))
    signs = builder.shuffle_vector(first, first, _PLACES(None))
    return builder.fadd(own, builder.fmul(other, signs, flags=("contract",)), flags=("contract",))


@intrinsic
def _add_run(typing: Any, values: Any, target: Any, source: Any, sign: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        own, other = (_run_at(context, builder, values, arguments[0], at) for at in arguments[1:3])
        runs = builder.load(own, align=8), builder.load(other, align=8)
        builder.store(_add_signed(builder, *runs, arguments[3]), own, align=8)

    return types.void(types.float64[::1], types.intp, types.intp, types.float64), lower


@intrinsic
def _add_within_run(typing: Any, values: Any, start: Any, supersets: Any, sign: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _run_at(context, builder, values, *arguments[:2])
        run, zeros = builder.load(address, align=8), _DOUBLES(None)
        for bit in 1, 2, 4:
            # Place `RUN` is a zero, for the sets that take nothing.
            above = _PLACES([RUN if own & bit else own + bit for own in range(RUN)])
            below = _PLACES([own - bit if own & bit else RUN for own in range(RUN)])
            moved = (builder.shuffle_vector(run, zeros, places) for places in (above, below))
            run = _add_signed(builder, run, builder.select(arguments[2], *moved), arguments[3])
        builder.store(run, address, align=8)

    return types.void(types.float64[::1], types.intp, types.boolean, types.float64), lower


@helper
def sum_over_sets(values: Any, supersets: bool, sign: float) -> None:
    """In place, on `RUN` sets or more, over supersets or subsets. A sign of -1 inverts it."""
    for start in range(0, len(values), RUN):
        _add_within_run(values, start, supersets, sign)
    bit = RUN
    while bit < len(values):
        for pair in range(0, len(values) // 2, RUN):
            target = pair + (pair & -bit) + (0 if supersets else bit)
            _add_run(values, target, target ^ bit, sign)
        bit *= 2
