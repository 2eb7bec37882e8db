"""Discretisation by Boolean reasoning: Nguyen and Skowron's greedy choice of cuts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from torchbelief.kernels.runtime import kernel, run_in_parts
from torchbelief.rough.planes import Planes

# The sorted lists drop the rows of pure blocks whenever this share of them is left.
_SHRINK = 0.75


def greedy_cuts(
    values: np.ndarray, nominal: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[int, float, int]]:
    """Each cut as its column, its threshold and the pairs of two classes that it newly separates.

    `values` (n, m) may hold NaN. Pairs that differ in a `nominal` column or a gap need no cut.
    """
    numeric = np.flatnonzero(~nominal)
    given = np.where(nominal, np.nan_to_num(values, nan=-1) + 1, np.isnan(values))
    block = Planes(np.ascontiguousarray(given.T, np.int32)).blocks(np.ones(len(nominal), bool))
    del given
    columns = np.ascontiguousarray(values.T[numeric])
    order = columns.argsort(1).astype(np.int32)
    ordered = np.take_along_axis(columns, order, 1)
    rows, live = np.arange(len(labels), dtype=np.int32), ordered
    # Each row's block, its cell (block and class), and its opponents there.
    state = np.zeros((len(labels), 3), np.int32)
    state[:, 0] = block
    state[:, 1] = np.unique(
        block.astype(np.int64) * (labels.max() + 1) + labels, return_inverse=True
    )[1]
    side, scratch = np.zeros(len(labels), bool), np.empty((4, 2 * len(labels) + 2), np.int32)
    while len(numeric):
        n_rows, n_cells = _renumber(rows, side, state, scratch)
        rows = rows[:n_rows]
        if n_rows < _SHRINK * order.shape[1]:
            kept = state[:, 2][order] > 0
            order, live = (own[kept].reshape(len(numeric), -1) for own in (order, live))
        gains, places = _best_cuts(order, live, state, n_cells)
        if gains[best := int(gains.argmax())] == 0:
            return
        low = live[best, places[best]]
        high = ordered[best, ordered[best].searchsorted(low, "right")]
        threshold = low + (high - low) / 2
        yield int(numeric[best]), float(threshold if threshold < high else low), int(gains[best])
        side = columns[best] > low


def _best_cuts(order: np.ndarray, live: np.ndarray, state: np.ndarray, n_cells: int) -> np.ndarray:
    found = np.zeros((2, len(order)), np.int64)

    def task(first: int, last: int) -> None:
        for index in range(first, last):
            found[:, index] = _sweep(
                order[index], live[index], state, np.zeros((2, n_cells + 1), np.int32)
            )

    run_in_parts(task, len(order), 30 * order.shape[1], len(order))
    return found


@kernel
def _sweep(order: Any, values: Any, state: Any, passed: Any) -> tuple[int, int]:
    """The largest gain of a cut, and the place after which it lies. NaN comes last."""
    gain = best = place = 0
    for index in range(len(order) - 1):
        row = np.uint32(order[index])
        block, cell, n_opponents = np.uint32(state[row, 0]), np.uint32(state[row, 1]), state[row, 2]
        # Crossing the cut parts a row from the opponents ahead, and joins it to those behind.
        gain += n_opponents - 2 * (passed[0, block] - passed[1, cell])
        passed[0, block] += 1
        passed[1, cell] += 1
        if gain > best and values[index] < values[index + 1]:
            best, place = gain, index
    return best, place


@kernel
def _renumber(rows: Any, side: Any, state: Any, scratch: Any) -> tuple[int, int]:
    """Split blocks and cells by `side`. Rows of pure blocks leave `rows`, for block and cell 0."""
    sizes, numbers = scratch[:2], scratch[2:]
    for row in rows:
        for part in range(2):
            state[row, part] = 2 * state[row, part] + side[row]
            sizes[part, state[row, part]] = numbers[part, state[row, part]] = 0
    for row in rows:
        for part in range(2):
            sizes[part, state[row, part]] += 1
    n_rows = n_blocks = n_cells = 0
    for index in range(len(rows)):
        row = rows[index]
        block, cell = state[row, 0], state[row, 1]
        state[row, 2] = sizes[0, block] - sizes[1, cell]
        if state[row, 2]:
            rows[n_rows], n_rows = row, n_rows + 1
            if numbers[0, block] == 0:
                numbers[0, block] = n_blocks = n_blocks + 1
            if numbers[1, cell] == 0:
                numbers[1, cell] = n_cells = n_cells + 1
        state[row, 0], state[row, 1] = numbers[0, block], numbers[1, cell]
    return n_rows, n_cells
