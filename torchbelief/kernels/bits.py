"""Sets as 64-bit words: packing them, and counting and walking their bits inside kernels."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def pack(members: np.ndarray) -> np.ndarray:
    """Booleans (..., K) as uint64 words (..., ceil(K / 64)), and at least one."""
    size = members.shape[-1]
    words = np.zeros((*members.shape[:-1], 8 * max(1, -(-size // 64))), np.uint8)
    words[..., : -(-size // 8)] = np.packbits(members, -1, "little")
    return words.view(np.uint64)


def unpack(words: np.ndarray, size: int) -> np.ndarray:
    return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), -1, size, "little").view(bool)


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), lower


@intrinsic
def pop_bit(typing: Any, word: Any) -> Any:
    """The place of the lowest bit that is set, and the other bits."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        rest = builder.and_(value, builder.sub(value, value.type(1)))
        place = builder.cttz(value, cgutils.true_bit)
        return context.make_tuple(builder, signature.return_type, [place, rest])

    return types.Tuple([types.int64, types.uint64])(types.uint64), lower
