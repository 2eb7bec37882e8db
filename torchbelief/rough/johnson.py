"""Johnson's greedy choice of attributes."""

import numpy as np

from torchbelief.kernels.bits import pack, unpack
from torchbelief.rough.pawlak import Partitions
from torchbelief.rough.planes import first_equal

MAX_DISTINCT_SETS = 2**24  # in words of 64 attributes
_SETS_PER_COUNT = 2**16


def johnson_order(system: Partitions, required: np.ndarray) -> list[int]:
    """Attributes that each lie in the most distinct difference sets that are not yet hit."""
    sets, order = _unhit_sets(system, pack(required)), []
    while len(sets):
        chunks = np.split(sets, range(_SETS_PER_COUNT, len(sets), _SETS_PER_COUNT))
        counts = [unpack(own, len(required)).sum(0, np.int32) for own in chunks]
        order.append(int(np.sum(counts, 0).argmax()))
        word, bit = divmod(order[-1], 64)
        sets = sets[sets[:, word] & np.uint64(1 << bit) == 0]
    return order


def _unhit_sets(system: Partitions, required: np.ndarray) -> np.ndarray:
    nothing = required[None][:0]
    parts, size = [nothing], 0
    for batch in system.difference_sets(lambda: nothing):
        parts.append(batch[~(batch & required).any(1)] if required.any() else batch)
        # Repeats are dropped whenever the store has doubled, or is well past the limit.
        if (size := size + parts[-1].size) > min(2 * parts[0].size, 1.25 * MAX_DISTINCT_SETS):
            parts = [_distinct(np.concatenate(parts))]
            size = parts[0].size
    return _distinct(np.concatenate(parts))


def _distinct(sets: np.ndarray) -> np.ndarray:
    if sets.shape[1] == 1:  # sorting is several times faster than hashing
        sets.sort(0)
        is_new = np.append(True, sets[1:] != sets[:-1])[: len(sets)]
    else:
        everything = ~np.zeros(sets.shape[1], np.uint64)
        is_new = first_equal(sets[:, None], everything) == np.arange(len(sets))
    if is_new.sum() * sets.shape[1] > MAX_DISTINCT_SETS:
        raise ValueError(
            f"the distinct difference sets take over {MAX_DISTINCT_SETS:,} words, which is "
            "the limit of Johnson's reducer; use the greedy reduct"
        )
    return sets.compress(is_new, 0)
