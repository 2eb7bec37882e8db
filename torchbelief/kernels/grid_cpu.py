"""A conjunctive grid of rules on the CPU: each row visits only the cells that it fires."""

import math
from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.runtime import helper, kernel, run_in_parts

_ROWS_PER_TASK = 2**16
# Capping the odds moves a belief by about the square of this.
_LEAST_REST = 1e-8


class Grid(NamedTuple):
    """The T attributes are in matching order: numeric, then categorical."""

    references: Any  # (numeric, J)
    sizes: Any  # (T,)
    powers: Any  # (T,): on each attribute's match
    rule_of_cell: Any  # -1 where a cell has no rule
    weights: Any  # (R,)
    plausibility: Any  # (R, N + 1): each belief plus the rule's ignorance, and last that ignorance
    support: Any  # (R,)


def infer(grid: Grid, rows: np.ndarray) -> np.ndarray:
    """(Q, N + 2): beliefs, ignorance, and the training rows like each row that stand behind it."""
    n_columns, n_cells = grid.plausibility.shape[1], len(grid.rule_of_cell)
    output = np.empty((len(rows), n_columns + 1), grid.plausibility.dtype)

    def task(first: int, last: int) -> None:
        scratch = np.empty(n_cells, np.uint64), np.empty(n_cells), np.empty(n_columns)
        _infer_rows(grid, rows[first:last], *scratch, output[first:last])

    work = 40 * 2 ** len(grid.references) * n_columns
    run_in_parts(task, len(rows), work, _ROWS_PER_TASK)
    return output


@helper
def _span(grid: Grid, attribute: int, value: float) -> tuple[int, int, float, float]:
    """The first reference that fires, how many do, and the match of the first and of the rest."""
    size, weight = grid.sizes[attribute], grid.powers[attribute]
    if weight == 0 or math.isnan(value) or size == 1:
        return 0, size, 1.0, 1.0
    if attribute >= len(grid.references):
        return (int(value), 1, 1.0, 1.0) if 0 <= value < size else (0, size, 1.0, 1.0)
    references, step = grid.references[attribute], 0
    for index in range(1, size - 1):
        step += value >= references[index]
    fraction = (value - references[step]) / (references[step + 1] - references[step])
    if not 0 < fraction < 1:
        return step + (fraction >= 1), 1, 1.0, 1.0
    odds = fraction / (1 - fraction)
    upper = odds if weight == 1 else math.exp(min(weight * math.log(odds), 600))
    return step, 2, 1 / (1 + upper), upper / (1 + upper)


@helper
def _fire(grid: Grid, row: Any, cells: Any, matches: Any) -> int:
    """List the cells that fire, with their matches up to a factor. Returns their number."""
    cells[0], matches[0], n_fired = 0, 1.0, 1
    for attribute in range(len(row)):
        first, count, lowest, others = _span(grid, attribute, row[attribute])
        size = np.uint64(grid.sizes[attribute])
        for copy in range(count - 1, -1, -1):
            factor, reference = others if copy else lowest, np.uint64(first + copy)
            for old in range(np.uint64(n_fired)):
                new = np.uint64(copy * n_fired) + old
                cells[new], matches[new] = cells[old] * size + reference, matches[old] * factor
        n_fired *= count
    return n_fired


@kernel
def _infer_rows(
    grid: Grid, rows: Any, fired: Any, activation: Any, excess: Any, output: Any
) -> None:
    last = len(excess) - 1
    for row in range(len(rows)):
        n_fired, mass = _fire(grid, rows[row], fired, activation), 0.0
        for index in range(n_fired):
            rule = grid.rule_of_cell[fired[index]]
            fired[index] = max(rule, 0)
            activation[index] *= grid.weights[fired[index]] * (rule >= 0)
            mass += activation[index]
        for column in range(len(excess)):
            excess[column] = 0
        support = square = 0.0
        for index in range(n_fired if mass > 0 else 0):
            own, plausibility = activation[index], grid.plausibility[fired[index]]
            odds = own / max(mass - own, mass * _LEAST_REST)
            support, square = support + own * grid.support[fired[index]], square + own * own
            for column in range(len(excess)):
                excess[column] += odds * plausibility[column] * (1 + excess[column])
        whole = excess[last]
        for grade in range(last):
            whole += excess[grade] - excess[last]
        scale = 1 / whole if whole > 0 else 0.0
        for grade in range(last):
            output[row, grade] = (excess[grade] - excess[last]) * scale
        output[row, last] = excess[last] * scale if whole > 0 else 1.0
        output[row, last + 1] = support * mass / square if square > 0 else 0.0
