"""Ruling out a column of measurements at a node, at half the cost of judging it.

Most columns of a wide table tell nothing. Their rows are walked in order, with the logarithms
taken many at a time in float32; a margin covers that rounding, so the tree is the same.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from torchbelief.kernels import lanes
from torchbelief.kernels.bits import pop_bit
from torchbelief.kernels.runtime import helper
from torchbelief.kernels.tiles import WIDTH

_RELATIVE_ERROR = 2e-6


class Walk(NamedTuple):
    heads: np.ndarray  # for each rank, one more than the place of its last row; or 0
    links: np.ndarray  # for each row, likewise the one before it
    labels: np.ndarray  # in the order of the ranks, as the next three are
    own_left: np.ndarray  # the weight so far of the row's class
    own_right: np.ndarray
    left: np.ndarray  # the weight so far
    sides: np.ndarray  # for each class, its known weight, and a number to work with


def new_walk(n_bins: int, n_rows: int, n_classes: int) -> Walk:
    whole = (np.zeros(size, np.uint32) for size in (n_bins, n_rows, n_rows))
    weights = np.zeros((3, n_rows + WIDTH), np.float32)
    return Walk._make([*whole, *weights, np.empty((2, n_classes))])


@helper
def is_hopeless(
    column: Any, size: int, level: Any, node: int, occupied: Any, walk: Walk, min_cases: float
) -> bool:
    """Whether no cut gains the bits that naming it costs."""
    start, counts = uint64(level.starts[node]), level.counts[node]
    n_rows, heads, links = uint64(level.starts[node + 1]) - start, walk.heads, walk.links
    totals, running = walk.sides[0], walk.sides[1]
    for label in range(len(counts)):
        totals[label], running[label] = counts[label], 0.0
    for place in range(n_rows):
        code = uint64(column[level.rows[start + place]])
        links[place], heads[code] = heads[code], place + uint64(1)
        occupied[code >> uint64(6)] |= uint64(1) << (code & uint64(63))
    while heads[0]:  # the gaps
        entry = start + uint64(heads[0] - 1)
        totals[level.labels[entry]] -= level.weights[entry]
        heads[0] = links[heads[0] - 1]
    occupied[0] &= ~uint64(1)
    known = 0.0
    for label in range(len(counts)):
        known += totals[label]
    least = least_side(min_cases, known, len(counts)) - 1e-9

    end, left, n_cuts = uint64(0), 0.0, 0
    for word in range(size // 64 + 1):
        bits, occupied[word] = occupied[word], 0
        while bits:
            bit, bits = pop_bit(bits)
            code = uint64(64 * word + bit)
            place, heads[code] = uint64(heads[code]), 0
            while place:
                place -= uint64(1)
                label, weight = level.labels[start + place], level.weights[start + place]
                running[label] = own = running[label] + weight
                left += weight
                walk.labels[end], walk.left[end] = label, left
                walk.own_left[end], walk.own_right[end] = own, totals[label] - own
                end, place = end + uint64(1), uint64(links[place])
            n_cuts += min(left, known - left) >= least + 1e-6

    for run in range(-(-np.int64(end) // WIDTH)):  # the weights make way for their terms
        own_left, own_right = lanes.load(walk.own_left, run), lanes.load(walk.own_right, run)
        lanes.store(walk.own_left, run, _xlogx(own_left) + _xlogx(own_right))
        lefts = lanes.load(walk.left, run)
        lanes.store(walk.own_right, run, _xlogx(lefts) + _xlogx(known - lefts))
    terms, highest, whole = 0.0, 0.0, xlogx(known)
    for label in range(len(counts)):
        running[label] = xlogx(totals[label])
    margin = _RELATIVE_ERROR * (abs(whole) + 20 * known + 1)
    for place in range(end):
        label = walk.labels[place]
        terms += walk.own_left[place] - running[label]
        running[label] = walk.own_left[place]
        allowed = min(walk.left[place], known - walk.left[place]) >= least - margin
        highest = max(highest, whole + terms - walk.own_right[place] if allowed else 0.0)
    return highest + margin < math.log2(max(n_cuts, 1))


@helper
def least_side(min_cases: float, known: float, n_classes: int) -> float:
    """The weight that a cut of numbers must leave on either side."""
    return max(min_cases, min(0.1 * known / n_classes, 25.0))


@helper
def xlogx(x: float) -> float:
    return x * math.log2(x) if x > 1e-9 else 0.0


@helper
def _xlogx(x: Any) -> Any:
    return x * lanes.log2(lanes.maximum(x, 1e-9))
