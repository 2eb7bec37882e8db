"""Rules as arrays of conditions, and the rows that meet them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import uint8, uint16, uint64
from scipy import sparse

from torchbelief.kernels.runtime import helper, kernel, run_in_parts

MOST_CONDITIONS = 120  # counts of failed conditions then fit in seven bits
_ROWS_PER_BLOCK = 4096


class RuleSet(NamedTuple):
    """Rule r has the conditions from ``starts[r]`` to ``starts[r + 1]``. A gap meets none."""

    starts: np.ndarray
    column: np.ndarray
    low: np.ndarray  # the least rank; or 0 for a condition on categories
    high: np.ndarray
    subset: np.ndarray  # (conditions, words)
    label: np.ndarray
    confidence: np.ndarray

    @property
    def owner(self) -> np.ndarray:
        """Each condition's rule."""
        return np.repeat(np.arange(len(self.label)), np.diff(self.starts))

    def with_conditions(self, keep: np.ndarray) -> "RuleSet":
        starts = np.r_[0, keep.cumsum()][self.starts]
        return RuleSet._make([starts, *(own[keep] for own in self[1:5]), *self[5:]])

    def take(self, rules: np.ndarray) -> "RuleSet":
        sizes = np.diff(self.starts)[rules]
        starts = np.r_[0, sizes.cumsum()]
        places = np.repeat(self.starts[rules] - starts[:-1], sizes) + np.arange(starts[-1])
        return RuleSet(
            starts, *(own[places] for own in self[1:5]), *(own[rules] for own in self[5:])
        )

    @staticmethod
    def join(sets: Sequence["RuleSet"]) -> "RuleSet":
        starts = np.concatenate([[0], *(np.diff(own.starts) for own in sets)]).cumsum()
        return RuleSet(starts, *map(np.concatenate, zip(*(own[1:] for own in sets), strict=True)))

    def distinct(self) -> tuple["RuleSet", np.ndarray]:
        """Each rule once, with one condition for each of its columns; and how often it occurred."""
        keys = self.owner << 32 | self.column
        order = np.argsort(keys, kind="stable")
        keys, firsts = np.unique(keys[order], return_index=True)
        low = np.maximum.reduceat(self.low[order], firsts)
        high = np.minimum.reduceat(self.high[order], firsts) * (low > 0)
        subset = np.bitwise_and.reduceat(self.subset[order], firsts) * (low == 0)[:, None]
        starts = np.searchsorted(keys >> 32, np.arange(len(self.starts)))
        merged = RuleSet(starts, keys & (2**32 - 1), low, high, subset, *self[5:])
        cells = np.column_stack([merged.column, low, high, subset.view(np.int64)])
        spans = zip(self.label.tolist(), starts[:-1].tolist(), starts[1:].tolist(), strict=True)
        seen: dict[Any, int] = {}
        first = [seen.setdefault((c, cells[a:b].tobytes()), r) for r, (c, a, b) in enumerate(spans)]
        rules, counts = np.unique(np.array(first, int), return_counts=True)
        return merged.take(rules), counts

    def groups(self) -> np.ndarray:
        """One number for the rules that test the same columns and conclude the same class."""
        spans = zip(
            self.label.tolist(), self.starts[:-1].tolist(), self.starts[1:].tolist(), strict=True
        )
        seen: dict[Any, int] = {}
        return np.array(
            [seen.setdefault((c, self.column[a:b].tobytes()), len(seen)) for c, a, b in spans], int
        )

    def fired(self, codes: np.ndarray) -> Any:
        """A sparse matrix (rules, rows) of which rows meet which rules."""
        n_rows, blocks = codes.shape[1], {}

        def task(first: int, last: int) -> None:
            failed = np.ones((last - first) // 8 * 8 + 8, np.uint8)
            ends, rows = np.zeros(len(self.starts), np.int64), np.empty(32 * len(failed), np.int32)
            while _fire(self, codes, first, last, failed, failed.view(np.uint64), ends, rows):
                rows = np.empty(ends[-1], np.int32)
            blocks[first] = sparse.csr_array(
                (np.ones(ends[-1], np.int8), rows[: ends[-1]], ends), (len(ends) - 1, last - first)
            )

        run_in_parts(task, n_rows, len(self.column) + 100, _ROWS_PER_BLOCK)
        parts = [blocks[first] for first in sorted(blocks)]
        if len(parts) > 1:
            return sparse.hstack(parts, "csr")
        return parts[0] if parts else sparse.csr_array((len(self.label), 0), dtype=np.int8)

    def votes(self, fired: Any, n_classes: int) -> np.ndarray:
        """(rows, classes): the summed confidence of the rules that each row meets."""
        votes = np.zeros((fired.shape[1], n_classes))
        _vote(
            fired.indptr.astype(np.int64),
            fired.indices.astype(np.int32, copy=False),
            self.label,
            self.confidence,
            votes,
        )
        return votes


@helper
def count_failures(rules: RuleSet, condition: int, codes: Any, failed: Any, step: int) -> None:
    """Add `step` to `failed` for each row that does not meet a condition."""
    low, span = uint16(rules.low[condition]), uint16(rules.high[condition] - rules.low[condition])
    subset, change = rules.subset[condition], uint8(step)
    if low:
        for row in range(len(codes)):
            failed[row] += change if uint16(codes[row] - low) > span else uint8(0)
    elif len(subset) == 1:
        others = ~subset[0]
        for row in range(len(codes)):
            failed[row] += change if (others >> uint64(codes[row])) & uint64(1) else uint8(0)
    else:
        for row in range(len(codes)):
            met = (subset[codes[row] >> 6] >> uint64(codes[row] & 63)) & uint64(1)
            failed[row] += uint8(0) if met else change


@helper
def any_below(word: Any, limit: int) -> bool:
    """Whether one of eight bytes, each below 128, is less than `limit`."""
    ones = uint64(0x0101010101010101)
    return (word - ones * uint64(limit)) & ~word & (ones << uint64(7)) != 0


@kernel
def _fire(
    rules: RuleSet, codes: Any, first: int, last: int, failed: Any, words: Any, ends: Any, rows: Any
) -> bool:
    """Whether `rows` was too short."""
    end = 0
    for rule in range(len(rules.label)):
        failed[: last - first] = 0
        for condition in range(rules.starts[rule], rules.starts[rule + 1]):
            count_failures(rules, condition, codes[rules.column[condition]][first:last], failed, 1)
        for word in range(len(words)):
            if any_below(words[word], 1):
                for row in range(8 * word, 8 * word + 8):
                    rows[min(end, len(rows) - 1)] = row if end < len(rows) else rows[-1]
                    end += failed[row] == 0
        ends[rule + 1] = end
    return end > len(rows)


@kernel
def _vote(starts: Any, rows: Any, label: Any, confidence: Any, votes: Any) -> None:
    for rule in range(len(label)):
        for row in rows[starts[rule] : starts[rule + 1]]:
            votes[row, label[rule]] += confidence[rule]
