"""The best test for each node of one level of a tree, by gain ratio."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from torchbelief.kernels.bits import pop_bit
from torchbelief.kernels.runtime import helper, kernel, run_in_parts
from torchbelief.psl.mining.screening import Walk, is_hopeless, least_side, new_walk, xlogx

# With more classes, categories are ordered only by the share of each of the commonest.
_MOST_ORDERS = 4
_NUMBERS_PER_BATCH = 1 << 21
_LEAST_ROWS_SCREENED = 16


class Level(NamedTuple):
    """The rows at each node. One with a gap in a tested column goes both ways, in shares."""

    starts: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    counts: np.ndarray  # (nodes, classes)


class Splits(NamedTuple):
    column: np.ndarray  # -1 for a leaf
    ranks: np.ndarray  # (nodes, 2): of numbers, the largest on the left and the least on the right
    subset: np.ndarray  # (nodes, words): of categories, those on the left
    left_share: np.ndarray


class _Scratch(NamedTuple):
    histogram: np.ndarray
    occupied: np.ndarray
    bins: np.ndarray
    keys: np.ndarray
    classes: np.ndarray
    sides: np.ndarray  # the known, left and right weights of each class, and the last two's terms


class _Tests(NamedTuple):
    """The best of each column, at each of the nodes from `first` on."""

    first: int
    figures: np.ndarray  # (nodes, columns, 5): gain, ratio, the left share, and the two ranks
    subsets: np.ndarray


def best_splits(
    codes: np.ndarray,
    sizes: np.ndarray,
    nominal: np.ndarray,
    level: Level,
    min_cases: float,
    tried: np.ndarray,
) -> Splits:
    """`tried` (nodes, columns) tells which to judge; the others only if none of those helps."""
    (n_nodes, n_classes), n_bins = level.counts.shape, sizes.max() + 1
    n_words = sizes[nominal].max(initial=0) // 64 + 1
    splits = Splits(
        np.full(n_nodes, -1),
        np.zeros((n_nodes, 2), np.int64),
        np.zeros((n_nodes, n_words), np.uint64),
        np.zeros(n_nodes),
    )

    most_rows = min(len(level.rows), 2 * n_bins)

    def judge(tests: _Tests, wanted: np.ndarray, first: int, last: int) -> None:
        scratch = _Scratch(
            np.zeros((n_bins, n_classes)),
            np.zeros(n_bins // 64 + 1, np.uint64),
            np.empty(n_bins, np.int64),
            np.empty(n_bins),
            np.empty(n_classes, np.int64),
            np.empty((5, n_classes)),
        )
        rest = float(min_cases), scratch, new_walk(n_bins, most_rows, n_classes), tests
        _judge_pairs(codes, sizes, nominal, wanted, level, *rest, first, last)

    batch = _NUMBERS_PER_BATCH // (len(codes) * (5 + n_words)) + 1
    for first in range(0, n_nodes, batch):
        shape = (wanted := tried[first : first + batch].copy()).shape
        tests = _Tests(first, np.zeros((*shape, 5)), np.empty((*shape, n_words), np.uint64))
        # One node may hold most rows, so threads share the pairs of a row and a column.
        n_pairs = int(level.starts[first + len(wanted)] - level.starts[first]) * len(codes)
        for _ in range(2):
            run_in_parts(partial(judge, tests, wanted), n_pairs, 100, n_pairs)
            if not _choose(tests, wanted, level, float(min_cases), splits):
                break
    return splits


@kernel
def _judge_pairs(
    codes: Any,
    sizes: Any,
    nominal: Any,
    wanted: Any,
    level: Level,
    min_cases: float,
    scratch: _Scratch,
    walk: Walk,
    tests: _Tests,
    first: int,
    last: int,
) -> None:
    for place in range(len(wanted)):
        node = tests.first + place
        n_rows = level.starts[node + 1] - level.starts[node]
        start = (level.starts[node] - level.starts[tests.first]) * len(codes)
        if start >= last or start + n_rows * len(codes) <= first:
            continue
        counts = level.counts[node]
        total = _weight_to_split(counts, min_cases)
        if total == 0:
            continue
        n_classes = 0
        for label in range(len(counts)):
            scratch.classes[n_classes] = label
            n_classes += counts[label] > 1e-9
        classes = scratch.classes[:n_classes]
        _sort_by(classes, counts)
        for column in range(len(codes)):
            if not (wanted[place, column] and first <= start + column * n_rows < last):
                continue
            own, size = codes[column], sizes[column]
            # With few ties, a histogram is no shorter than the rows.
            screened = _LEAST_ROWS_SCREENED <= n_rows <= 2 * size
            if (
                screened
                and not nominal[column]
                and is_hopeless(own, size, level, node, scratch.occupied, walk, min_cases)
            ):
                continue
            n_bins = _fill(own, size, level, node, scratch)
            if n_bins > 1:
                found = tests.figures[place, column], tests.subsets[place, column]
                _judge(scratch, found, nominal[column], n_bins, classes, counts, total, min_cases)
            for index in range(-1, n_bins):
                scratch.histogram[0 if index < 0 else scratch.bins[index]] = 0.0


@helper
def _weight_to_split(counts: Any, min_cases: float) -> float:
    """0 for a node that is pure, or too small."""
    n_classes, total = 0, 0.0
    for count in counts:
        if count > 1e-9:
            n_classes, total = n_classes + 1, total + count
    return total if n_classes > 1 and total >= 2 * min_cases else 0.0


@kernel
def _choose(tests: _Tests, wanted: Any, level: Level, min_cases: float, splits: Splits) -> bool:
    """Where no column helps, the others become `wanted`. It tells whether any did."""
    again = False
    for place in range(len(wanted)):
        node, figures = tests.first + place, tests.figures[place]
        gains, n_useful = 0.0, 0
        for gain in figures[:, 0]:
            if gain > 1e-9:
                gains, n_useful = gains + gain, n_useful + 1
        # A lopsided test has a high ratio for little gain, so the gain must be average or better.
        best, best_ratio = -1, 0.0
        for column in range(len(figures)):
            gain, ratio = figures[column, 0], figures[column, 1]
            if gain > 1e-9 and gain >= gains / n_useful - 1e-9 and ratio > best_ratio + 1e-12:
                best, best_ratio = column, ratio
        is_open = not n_useful and _weight_to_split(level.counts[node], min_cases) > 0
        for column in range(len(figures)):
            wanted[place, column] = is_open and not wanted[place, column]
            again |= wanted[place, column]
        if best >= 0:
            splits.column[node], splits.left_share[node] = best, figures[best, 2]
            splits.ranks[node, 0], splits.ranks[node, 1] = figures[best, 3], figures[best, 4]
            for word in range(splits.subset.shape[1]):
                splits.subset[node, word] = tests.subsets[place, best, word]
    return again


@helper
def _fill(column: Any, size: int, level: Level, node: int, scratch: _Scratch) -> int:
    """The histogram, and the list of ranks that occur in it."""
    occupied, n_bins = scratch.occupied, 0
    start, end = uint64(level.starts[node]), uint64(level.starts[node + 1])
    low = uint64(0)
    for entry in range(start, end):
        code = uint64(column[level.rows[entry]])
        scratch.histogram[code, level.labels[entry]] += level.weights[entry]
        if size < 64:
            low |= uint64(1) << code
        else:
            occupied[code >> uint64(6)] |= uint64(1) << (code & uint64(63))
    occupied[0] = (occupied[0] | low) & ~uint64(1)
    for word in range(size // 64 + 1):
        while occupied[word]:
            bit, occupied[word] = pop_bit(occupied[word])
            scratch.bins[n_bins] = 64 * word + bit
            n_bins += 1
    return n_bins


@helper
def _judge(
    scratch: _Scratch,
    found: Any,
    is_nominal: bool,
    n_bins: int,
    classes: Any,
    counts: Any,
    total: float,
    min_cases: float,
) -> None:
    histogram, bins, (test, subset) = scratch.histogram, scratch.bins[:n_bins], found
    known, best, n_cuts = 0.0, 0.0, 0
    for label in classes:
        scratch.sides[0, label] = max(counts[label] - histogram[0, label], 0.0)
        known += scratch.sides[0, label]
    least = min_cases if is_nominal else least_side(min_cases, known, len(counts))
    for order in range(min(len(classes), _MOST_ORDERS) if is_nominal and len(classes) > 2 else 1):
        if is_nominal:
            for code in bins:
                weight = 0.0
                for label in classes:
                    weight += histogram[code, label]
                scratch.keys[code] = histogram[code, classes[order]] / weight
            _sort_by(bins, scratch.keys)
        gain, cut, left, n_cuts = _best_cut(histogram, bins, classes, scratch.sides, known, least)
        if gain > best:
            best, test[2], test[3], test[4] = gain, left / known, bins[cut], bins[cut + 1]
            test[1] = xlogx(total) - xlogx(left) - xlogx(known - left) - xlogx(total - known)
            if is_nominal:
                _mark_left(subset, bins, cut, 2 * left > known)
    if best > 0:
        # Saying which of many tests was chosen costs bits too.
        test[0] = best - (n_bins - 2.0 if is_nominal else math.log2(n_cuts))
        test[1] = test[0] / test[1]


@helper
def _best_cut(
    histogram: Any, bins: Any, classes: Any, sides: Any, known: float, least: float
) -> tuple[float, int, float, int]:
    """Its gain in bits over all rows, its place and left weight; and how many cuts are allowed."""
    terms = 0.0
    for label in classes:
        sides[1, label], sides[2, label] = 0.0, sides[0, label]
        sides[3, label], sides[4, label] = 0.0, xlogx(sides[0, label])
        terms += sides[4, label]
    before, left = xlogx(known) - terms, 0.0
    best, best_place, best_left, n_cuts = 0.0, 0, 0.0, 0
    for place in range(len(bins) - 1):
        for label in classes:
            weight = histogram[bins[place], label]
            if weight > 0:
                left += weight
                sides[1, label] += weight
                sides[2, label] -= weight
                terms -= sides[3, label] + sides[4, label]
                sides[3, label], sides[4, label] = xlogx(sides[1, label]), xlogx(sides[2, label])
                terms += sides[3, label] + sides[4, label]
        if min(left, known - left) >= least - 1e-9:
            n_cuts += 1
            gain = before - xlogx(left) - xlogx(known - left) + terms
            if gain > best + 1e-9:
                best, best_place, best_left = gain, place, left
    return best, best_place, best_left, n_cuts


@helper
def _mark_left(subset: Any, bins: Any, cut: int, left_is_heavier: bool) -> None:
    """Categories that the node has not seen go with the heavier side."""
    subset[:] = ~uint64(0) if left_is_heavier else uint64(0)
    for code in bins[cut + 1 :] if left_is_heavier else bins[: cut + 1]:
        subset[code >> 6] ^= uint64(1) << uint64(code & 63)


@helper
def _sort_by(items: Any, keys: Any) -> None:
    """Largest key first, by Shell's method, which needs no memory."""
    gap = len(items)
    while gap > 1:
        gap = max(gap * 5 // 11, 1)
        for index in range(gap, len(items)):
            item, place = items[index], index
            while place >= gap and keys[items[place - gap]] < keys[item]:
                items[place] = items[place - gap]
                place -= gap
            items[place] = item
