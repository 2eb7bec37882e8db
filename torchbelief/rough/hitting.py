"""All minimal hitting sets of a family, by Murakami and Uno's MMCS. Sets are packed into words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.bits import count_bits, pack, pop_bit, unpack
from torchbelief.kernels.runtime import helper, kernel

# The search returns to Python this often, which is where Ctrl-C is heard.
_WORK_PER_CALL = 2**24
_SETS_TO_COMPARE = 64
_ONE = np.uint64(1)


class _Search(NamedTuple):
    """A depth-first search that can be resumed. D is the depth, S the number of sets."""

    sets: Any  # (S, words of attributes), the smallest first
    holders: Any  # (m, words of sets): the sets that hold each attribute
    unhit: Any  # (D, words of sets)
    hit_once: Any  # (D, words of sets)
    branches: Any  # (D, words of attributes): still to try at each depth
    permitted: Any  # (words of attributes,)
    chosen: Any  # (D,)


def minimal_hitting_sets(sets: np.ndarray, n_attributes: int) -> Iterator[np.ndarray]:
    """Batches of them, (k, words), which start small."""
    if len(sets) == 0:
        yield np.zeros((1, sets.shape[1]), np.uint64)
        return
    holders, depth = pack(unpack(sets, n_attributes).T), min(n_attributes, len(sets)) + 1
    unhit, hit_once = np.zeros((2, depth, holders.shape[1]), np.uint64)
    branches = np.zeros((depth, sets.shape[1]), np.uint64)
    unhit[0], branches[0] = pack(np.ones(len(sets), bool)), sets[0]
    permitted = pack(np.ones(n_attributes, bool)) & ~sets[0]
    search = _Search(sets, holders, unhit, hit_once, branches, permitted, np.empty(depth, np.int64))
    level, size = 0, 16
    while level >= 0:
        found = np.zeros((size, sets.shape[1]), np.uint64)
        level, n_found = _advance(search, level, found)
        yield found[:n_found]
        size = min(2 * size, 4096)


@helper
def _flip(words: Any, bit: int) -> None:
    words[bit // 64] ^= _ONE << np.uint64(bit % 64)


@helper
def _all_are_needed(search: _Search, level: int) -> bool:
    """Whether each attribute chosen above `level` is still alone in hitting some set."""
    for earlier in range(level):
        holders, once, word = search.holders[search.chosen[earlier]], search.hit_once[level + 1], 0
        while word < len(once) and not once[word] & holders[word]:
            word += 1
        if word == len(once):
            return False
    return True


@helper
def _narrowest(search: _Search, level: int) -> int:
    """Among the first unhit sets, that with the fewest permitted attributes; or -1."""
    best, fewest, n_seen = -1, 2**31, 0
    for word in range(search.unhit.shape[1]):
        rest = search.unhit[level, word]
        while rest:
            bit, rest = pop_bit(rest)
            size, n_seen = 0, n_seen + 1
            for part in range(len(search.permitted)):
                size += count_bits(search.sets[word * 64 + bit, part] & search.permitted[part])
            if size < fewest:
                best, fewest = word * 64 + bit, size
            if fewest <= 1 or n_seen == _SETS_TO_COMPARE:
                return best
    return best


@kernel
def _advance(search: _Search, level: int, found: Any) -> tuple[int, int]:
    _, holders, unhit, hit_once, branches, permitted, chosen = search
    n_found = work = 0
    while level >= 0 and n_found < len(found) and work < _WORK_PER_CALL:
        attribute, work = -1, work + unhit.shape[1] + _SETS_TO_COMPARE
        for word in range(len(permitted)):
            if attribute < 0 and branches[level, word]:
                bit, branches[level, word] = pop_bit(branches[level, word])
                attribute = word * 64 + bit
        if attribute < 0:
            level -= 1
            if level >= 0:
                _flip(permitted, chosen[level])
            continue
        chosen[level] = attribute
        for word in range(unhit.shape[1]):
            hit, before = holders[attribute, word], unhit[level, word]
            unhit[level + 1, word] = before & ~hit
            hit_once[level + 1, word] = (hit_once[level, word] & ~hit) | (before & hit)
        if _all_are_needed(search, level):
            narrowest = _narrowest(search, level + 1)
            if narrowest >= 0:
                level += 1
                for word in range(len(permitted)):
                    branches[level, word] = search.sets[narrowest, word] & permitted[word]
                    permitted[word] &= ~branches[level, word]
                continue
            for depth in range(level + 1):
                _flip(found[n_found], chosen[depth])
            n_found += 1
        _flip(permitted, attribute)  # later branches may use it
    return level, n_found
