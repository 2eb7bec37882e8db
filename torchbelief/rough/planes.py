"""Rows as bit planes, (n, B, words): plane b holds bit b of every attribute's code.

The OR over b of two rows' XOR is their *difference set*, the attributes on which they differ.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from torchbelief.kernels.bits import pack
from torchbelief.kernels.runtime import helper, kernel

_MIX = np.uint64(0x9E3779B97F4A7C15)
_PAIRS_PER_CALL = 2**22
_NO_PAIRS = np.empty((0, 2), np.int32)


class Planes:
    def __init__(self, codes: np.ndarray) -> None:
        """From codes (m, n) that are not negative."""
        n_attributes, n_rows = codes.shape
        n_planes = max(1, int(codes.max(initial=0)).bit_length())
        self.words = np.zeros((n_rows, n_planes, max(1, -(-n_attributes // 64))), np.uint64)
        _fill(codes, self.words, np.empty((n_planes, 256), np.uint64))

    def blocks(self, subset: np.ndarray) -> np.ndarray:
        """For each row, the first row that equals it on `subset`."""
        return first_equal(self.words, pack(subset))

    def clashes(self, subset: np.ndarray, labels: np.ndarray, most: int) -> np.ndarray:
        """The difference sets of up to `most` pairs of rows with two labels, equal on `subset`."""
        first, pairs = np.empty(len(self.words), np.int32), np.empty((most, 2), np.int32)
        pairs = pairs[: _group(self.words, pack(subset), _slots(self.words), first, labels, pairs)]
        return np.bitwise_or.reduce(self.words[pairs[:, 0]] ^ self.words[pairs[:, 1]], 1)

    def difference_sets(
        self,
        labels: np.ndarray,
        wanted: np.ndarray,
        known: np.ndarray,
        held: Callable[[], np.ndarray],
    ) -> Iterator[np.ndarray]:
        """Batches of the sets of all pairs with two labels, in which a row is `wanted`.

        Only the attributes that both rows have `known` (n, words) count. Empty sets are left out,
        and so is any that holds one of the sets `held()`.
        """
        order = labels.argsort(kind="stable")
        words, wanted, known = self.words[order], wanted[order], known[order]
        next_label = labels[order].searchsorted(labels[order], "right")
        row, size = 0, 256
        while row < len(words):
            sets = np.empty((size + len(words), words.shape[2]), np.uint64)
            row, n_sets = _scan(words, next_label, wanted, known, held(), row, sets)
            yield sets[:n_sets]
            size = min(2 * size, 2**20 // words.shape[2])


def first_equal(words: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """For each row of planes, the first row that equals it under `mask`."""
    first = np.empty(len(words), np.int32)
    _group(words, mask, _slots(words), first, first, _NO_PAIRS)
    return first


def _slots(words: np.ndarray) -> np.ndarray:
    return np.full(2 << len(words).bit_length(), -1, np.int32)


@kernel
def _fill(codes: Any, words: Any, scratch: Any) -> None:
    for start in range(0, len(words), scratch.shape[1]):
        size = min(scratch.shape[1], len(words) - start)
        for word in range(words.shape[2]):
            for plane in range(len(scratch)):
                bits = scratch[plane]
                for row in range(size):
                    bits[row] = 0
                for attribute in range(word * 64, min(word * 64 + 64, len(codes))):
                    own, place = codes[attribute, start:], np.uint64(attribute % 64)
                    for row in range(size):
                        bits[row] |= np.uint64(own[row] >> plane & 1) << place
                for row in range(size):
                    words[start + row, plane, word] = bits[row]


@helper
def _difference(words: Any, row: int, other: int, word: int) -> Any:
    bits = np.uint64(0)
    for plane in range(words.shape[1]):
        bits |= words[row, plane, word] ^ words[other, plane, word]
    return bits


@kernel
def _group(words: Any, mask: Any, slots: Any, first: Any, labels: Any, pairs: Any) -> int:
    """Hash the rows under `mask`. With room for `pairs`, stop once it is full of clashes."""
    n_pairs, last = 0, np.uint64(len(slots) - 1)
    for row in range(np.uint64(len(words))):
        slot = np.uint64(0)
        for word in range(len(mask)):
            for plane in range(words.shape[1]):
                slot = (slot ^ (words[row, plane, word] & mask[word])) * _MIX
                slot ^= slot >> np.uint64(32)
        slot = (slot * _MIX) >> np.uint64(32) & last
        while slots[slot] >= 0:
            differs = np.uint64(0)
            for word in range(len(mask)):
                differs |= _difference(words, row, np.uint32(slots[slot]), word) & mask[word]
            if not differs:
                break
            slot = (slot + np.uint64(1)) & last
        if slots[slot] < 0:
            slots[slot] = row
        first[row] = slots[slot]
        if len(pairs) and labels[row] != labels[first[row]]:
            pairs[n_pairs, 0], pairs[n_pairs, 1] = first[row], row
            n_pairs += 1
            if n_pairs == len(pairs):
                break
    return n_pairs


@helper
def _holds_any(own: Any, others: Any) -> bool:
    for other in range(len(others)):
        word = 0
        while word < len(own) and not others[other, word] & ~own[word]:
            word += 1
        if word == len(own):
            return True
    return False


@kernel
def _scan(
    words: Any, next_label: Any, wanted: Any, known: Any, held: Any, row: int, sets: Any
) -> tuple[int, int]:
    n_sets = n_pairs = 0
    while row < len(words) and n_sets + len(words) <= len(sets) and n_pairs < _PAIRS_PER_CALL:
        for other in range(next_label[row], len(words)):
            own, any_bit = sets[n_sets], np.uint64(0)
            for word in range(len(own)):
                own[word] = (
                    _difference(words, row, other, word) & known[row, word] & known[other, word]
                )
                any_bit |= own[word]
            if any_bit and (wanted[row] or wanted[other]) and not _holds_any(own, held):
                n_sets += 1
        n_pairs += (len(words) - next_label[row]) * (1 + len(held) // 16)
        row += 1
    return row, n_sets
