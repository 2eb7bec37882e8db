"""The minimal sets of a family. Sets are packed into words."""

from typing import Any

import numpy as np

from torchbelief.kernels.bits import pop_bit
from torchbelief.kernels.lanes import bits_and_not, lanes_with_bits, load
from torchbelief.kernels.runtime import helper, kernel
from torchbelief.kernels.tiles import WIDTH

_CHUNK = 32 * WIDTH  # the bits in a value of lanes
# The kernel returns to Python this often, which is where Ctrl-C is heard.
_SETS_PER_CALL = 2**15


def without_supersets(sets: np.ndarray) -> np.ndarray:
    """The minimal sets, each once, the smallest first."""
    ordered, n_kept = sets[np.bitwise_count(sets).sum(1).argsort(kind="stable")], 0
    # For each chunk of the kept sets, a bitmap of those that hold each attribute, and last of all.
    holders = np.zeros((len(sets) // _CHUNK + 1, 64 * sets.shape[1] + 1, _CHUNK // 64), np.uint64)
    given = ordered, np.bitwise_or.reduce(sets), holders, holders.view(np.float32)
    for start in range(0, len(sets), _SETS_PER_CALL):
        n_kept = _keep_minimal(*given, n_kept, start, min(start + _SETS_PER_CALL, len(sets)))
    return ordered[:n_kept].copy()


@helper
def _holds_one(own: Any, used: Any, holders: Any) -> bool:
    """Whether a set of this chunk has no attribute outside `own`."""
    within = load(holders, len(holders) - 1)
    for word in range(len(own)):
        outside = used[word] & ~own[word]
        while outside and lanes_with_bits(within):
            bit, outside = pop_bit(outside)
            within = bits_and_not(within, load(holders, 64 * word + bit))
    return lanes_with_bits(within) != 0


@kernel
def _keep_minimal(
    sets: Any, used: Any, holders: Any, lanes: Any, n_kept: int, start: int, stop: int
) -> int:
    for own in sets[start:stop]:
        last, place = divmod(n_kept, _CHUNK)
        for chunk in range(last + 1):
            if _holds_one(own, used, lanes[chunk]):
                break
        else:
            members, mark = holders[last, :, place // 64], np.uint64(1) << np.uint64(place % 64)
            for word in range(len(own)):
                rest = sets[n_kept, word] = own[word]
                while rest:
                    bit, rest = pop_bit(rest)
                    members[64 * word + bit] |= mark
            members[-1] |= mark
            n_kept += 1
    return n_kept
