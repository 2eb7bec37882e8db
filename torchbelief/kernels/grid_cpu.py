"""A conjunctive grid of rules on the CPU: each row visits only the cells that it fires.

A rule's beliefs are worked out when it first fires. The K rules that a row fires are gathered into
columns, which serve again while the next rows fire the same. Everything is float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.runtime import helper, kernel, reducing_helper, run_in_parts

_ROWS_PER_TASK = 2**16
# Capping the odds moves a belief by about the square of this.
LEAST_REST = 1e-8
# An entry holds a rule's weight, its support, each belief plus its ignorance, and that ignorance.
WEIGHT, SUPPORT, PLAUSIBILITY = range(3)


class Grid(NamedTuple):
    """M models that differ in their parameters. The T attributes are in matching order."""

    references: Any  # (M, numeric, J)
    powers: Any  # (M, T): on each attribute's match
    log_weights: Any  # (M, R)
    log_beliefs: Any  # (M, R, N)
    totals: Any  # (R,): of the beliefs
    support: Any  # (R,)
    sizes: Any  # (T,)
    rule_of_cell: Any  # -1 where a cell has no rule


class Scratch(NamedTuple):
    counts: Any  # (2,): how many entries there are, and K
    entry_of_rule: Any  # (R,): entry 0 is all zeros, and stands for no rule
    rule_of_entry: Any  # (R + 1,)
    entries: Any  # (R + 1, N + 3)
    spans: Any  # (T, 2): the first reference that fires, and how many do
    fractions: Any  # (T,): of the way between two references that fire; otherwise 0
    fired: Any  # (K,): entries
    columns: Any  # (N + 3, K): their values
    activation: Any  # (K,)
    odds: Any  # (K,)
    products: Any  # (N + 1,): over the rules, of 1 + odds * plausibility

    @classmethod
    def of(cls, grid: Grid) -> "Scratch":
        """Only the part that is used is ever given memory."""
        (n_rules, n_grades), n_cells = grid.log_beliefs.shape[1:], len(grid.rule_of_cell)
        return cls(
            np.zeros(2, np.int64),
            np.zeros(n_rules, np.uint32),
            np.empty(n_rules + 1, np.uint32),
            np.empty((n_rules + 1, n_grades + 3)),
            np.empty((len(grid.sizes), 2), np.int64),
            np.empty(len(grid.sizes)),
            np.empty(n_cells, np.uint32),
            np.empty((n_grades + 3, n_cells + 8)),  # or all columns would share cache sets
            np.empty(n_cells),
            np.empty(n_cells),
            np.empty(n_grades + 1),
        )


def infer(grid: Grid, rows: np.ndarray, inline: bool = False) -> np.ndarray:
    """(M, Q, N + 2): beliefs, ignorance, and how many training rows stand behind each answer."""
    n_models, _, n_grades = grid.log_beliefs.shape
    output = np.empty((n_models, len(rows), n_grades + 2), grid.log_beliefs.dtype)

    def task(first: int, last: int) -> None:
        # Rows with gaps fire many rules, and often the same.
        order = first + np.isnan(rows[first:last]).any(1).argsort(kind="stable")
        _infer_rows(grid, rows, order, Scratch.of(grid), output)

    work = 10 * n_models * 2 ** grid.references.shape[1] * (n_grades + 3) + 2000
    run_in_parts(task, len(rows), 0 if inline else work, _ROWS_PER_TASK)
    return output


@helper
def begin_model(scratch: Scratch) -> None:
    for entry in range(1, scratch.counts[0]):
        scratch.entry_of_rule[scratch.rule_of_entry[entry]] = 0
    for column in range(scratch.entries.shape[1]):
        scratch.entries[0, column] = 0
    scratch.counts[0], scratch.counts[1], scratch.spans[0, 0] = 1, 0, -1


@helper
def _span(grid: Grid, model: int, attribute: int, value: float) -> tuple[int, int, float]:
    size = grid.sizes[attribute]
    if grid.powers[model, attribute] == 0 or math.isnan(value) or size == 1:
        return 0, size, 0.0
    if attribute >= grid.references.shape[1]:
        return (int(value), 1, 0.0) if 0 <= value < size else (0, size, 0.0)
    references, step = grid.references[model, attribute], 0
    for index in range(1, size - 1):
        step += value >= references[index]
    fraction = (value - references[step]) / (references[step + 1] - references[step])
    return (step, 2, fraction) if 0 < fraction < 1 else (step + (fraction >= 1), 1, 0.0)


@helper
def locate(grid: Grid, model: int, row: Any, scratch: Scratch) -> bool:
    """Fill in `spans` and `fractions`. Returns whether other rules fire than did before."""
    spans, changed = scratch.spans, False
    for attribute in range(len(row)):
        first, count, scratch.fractions[attribute] = _span(grid, model, attribute, row[attribute])
        changed |= (first != spans[attribute, 0]) | (count != spans[attribute, 1])
        spans[attribute, 0], spans[attribute, 1] = first, count
    return changed


@helper
def _add_entry(grid: Grid, model: int, rule: int, scratch: Scratch) -> None:
    index, logs, total = scratch.counts[0], grid.log_beliefs[model, rule], grid.totals[rule]
    scratch.counts[0], scratch.entry_of_rule[rule] = index + 1, index
    entry, scratch.rule_of_entry[index], peak, mass = scratch.entries[index], rule, logs[0], 0.0
    for grade in range(len(logs)):
        peak = max(peak, logs[grade])
    for grade in range(len(logs)):
        entry[PLAUSIBILITY + grade] = math.exp(logs[grade] - peak)
        mass += entry[PLAUSIBILITY + grade]
    for grade in range(len(logs)):
        entry[PLAUSIBILITY + grade] = entry[PLAUSIBILITY + grade] * (total / mass) + (1 - total)
    entry[WEIGHT] = math.exp(np.float64(grid.log_weights[model, rule]))
    entry[SUPPORT], entry[len(entry) - 1] = min(grid.support[rule], 1e30), 1 - total


@helper
def gather(grid: Grid, model: int, scratch: Scratch) -> None:
    """Fill in `fired` and `columns`. The last attribute changes slowest."""
    fired, n_fired = scratch.fired, 1
    fired[0] = 0
    for attribute in range(len(grid.sizes)):
        first, count = scratch.spans[attribute, 0], scratch.spans[attribute, 1]
        for copy in range(count - 1, -1, -1):
            for old in range(np.uint64(n_fired)):
                cell = fired[old] * grid.sizes[attribute] + first + copy
                fired[np.uint64(copy * n_fired) + old] = cell
        n_fired *= count
    for index in range(n_fired):
        rule = grid.rule_of_cell[fired[index]]
        if rule >= 0 and scratch.entry_of_rule[rule] == 0:
            _add_entry(grid, model, rule, scratch)
        fired[index] = scratch.entry_of_rule[rule] if rule >= 0 else 0
        for column in range(len(scratch.columns)):
            scratch.columns[column, index] = scratch.entries[fired[index], column]
    scratch.counts[1] = n_fired


@reducing_helper
def _activate(grid: Grid, model: int, scratch: Scratch) -> float:
    """Fill in `activation`, up to a factor. Returns its total."""
    activation, n_fired, mass = scratch.activation, 1, 0.0
    activation[0] = 1.0
    for attribute in range(len(grid.sizes)):
        count, fraction = scratch.spans[attribute, 1], scratch.fractions[attribute]
        lower = upper = 1.0
        if fraction > 0:
            odds, power = fraction / (1 - fraction), grid.powers[model, attribute]
            odds = odds if power == 1 else math.exp(min(power * math.log(odds), 600))
            lower, upper = 1 / (1 + odds), odds / (1 + odds)
        for copy in range(1, count):
            copied = activation[copy * n_fired :]
            for old in range(n_fired):
                copied[old] = activation[old] * upper
        for old in range(n_fired):
            activation[old] *= lower
        n_fired *= count
    for index in range(n_fired):
        activation[index] *= scratch.columns[WEIGHT, index]
        mass += activation[index]
    return mass


@reducing_helper
def _product(odds: Any, plausibility: Any, n_fired: int) -> float:
    product = 1.0
    for index in range(n_fired):
        product *= 1 + odds[index] * plausibility[index]
    return product


@helper
def join(grid: Grid, model: int, scratch: Scratch) -> tuple[float, float]:
    """Fill in `odds` and `products`. Returns the total activation, and one over ER's total or 0."""
    mass, n_fired, products = _activate(grid, model, scratch), scratch.counts[1], scratch.products
    least = max(mass * LEAST_REST, 5e-324)
    for index in range(n_fired):
        own = scratch.activation[index]
        scratch.odds[index] = own / max(mass - own, least)
    for column in range(len(products)):
        products[column] = _product(scratch.odds, scratch.columns[PLAUSIBILITY + column], n_fired)
    whole = 0.0
    for column in range(len(products)):
        whole += excess(products, column)
    return mass, 1 / whole if whole > 0 else 0.0


@helper
def excess(products: Any, column: int) -> float:
    """A belief or, in the last column, the ignorance; before they are scaled to sum to one."""
    last = len(products) - 1
    return max(products[column] - (1.0 if column == last else products[last]), 0.0)


@reducing_helper
def _support(scratch: Scratch, mass: float) -> float:
    support = square = 0.0
    for index in range(scratch.counts[1]):
        own = scratch.activation[index]
        support, square = support + own * scratch.columns[SUPPORT, index], square + own * own
    return support * mass / square if square > 0 else 0.0


@kernel
def _infer_rows(grid: Grid, rows: Any, order: Any, scratch: Scratch, output: Any) -> None:
    last = len(scratch.products) - 1
    for model in range(len(output)):
        begin_model(scratch)
        for row in order:
            if locate(grid, model, rows[row], scratch):
                gather(grid, model, scratch)
            mass, scale = join(grid, model, scratch)
            for column in range(last + 1):
                output[model, row, column] = excess(scratch.products, column) * scale
            output[model, row, last] += scale == 0
            output[model, row, last + 1] = _support(scratch, mass)
