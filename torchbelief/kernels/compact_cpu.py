"""Matching, activation and ER for a compact rule base, on the CPU.

Each lane holds one row, so a rule pays only for the conditions that it has. A cost is minus the
base-2 logarithm of a match.

With odds o = w / (1 - w), ER needs only ``E[n] = prod(1 + o * plausibility[n]) - 1``. The last
column of the plausibilities is the rule's ignorance; a belief is its E less that column's.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.lanes import (
    Lanes,
    exp2,
    gather,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    where_below,
)
from torchbelief.kernels.runtime import aligned, helper, kernel, run_in_parts
from torchbelief.kernels.tiles import WIDTH

# Positions lie in [0, 1]; this one marks a gap.
GAP = np.float32(4)
# Rules this far behind the best get weight 0, since subnormal arithmetic is slow.
_FLUSH = np.float32(40)
# Capping the odds moves a belief by about the square of this.
_LEAST_REST = np.float32(2e-4)
_ROWS_PER_TASK = 2**16
# Smaller batches, as in training, run inline: between them torch's own threads are still spinning.
# Gradients are summed over parts of this size, so that the thread count cannot change them.
ROWS_PER_PART = 2048


class Layout(NamedTuple):
    """The T attributes in matching order: numeric, then categorical."""

    column: Any  # (T,): each attribute's column in the rows
    references: Any  # (numeric, J), padded with infinity
    first_slot: Any  # (T + 1,): an attribute's slots are a gap's, then its categories'


class Rules(NamedTuple):
    """float32 arrays. A gradient has the same form."""

    centre: Any  # (R, numeric)
    sharpness: Any  # (2, R, numeric): cost per squared distance, below and above the centre
    slots: Any  # (R, S): costs
    bias: Any  # (R,): the cost of the rule's weight
    plausibility: Any  # (R, N + 1)


class Rows(NamedTuple):
    """Rows in any memory order, as one type: each further type would be compiled apart."""

    cells: Any
    row_step: Any
    column_step: Any

    @classmethod
    def of(cls, rows: np.ndarray) -> "Rows":
        if rows.flags.f_contiguous:
            return cls(rows.T.ravel(), 1, len(rows))
        return cls(rows.ravel(), rows.shape[1], 1)


class Conditions(NamedTuple):
    start: Any  # (R + 1,): where each rule's conditions begin
    attribute: Any  # (C,)
    used: Any  # the attributes that any rule tests


class Scratch(NamedTuple):
    position: Any  # (T, WIDTH)
    slot: Any  # (T, WIDTH)
    has_gap: Any  # (T,)
    values: Any  # (2, WIDTH) float64
    lanes: Any  # (WIDTH,)
    activation: Any  # (R, WIDTH)
    slope: Any  # (R, WIDTH)
    excess: Any  # (N + 1, WIDTH): E
    pull: Any  # (N + 1, WIDTH)


class Plan:
    """Which conditions exist, from `active` (R, T). It serves many calls."""

    def __init__(self, layout: Layout, active: np.ndarray) -> None:
        self.layout = layout
        self.conditions = Conditions(
            np.concatenate([[0], active.sum(1).cumsum()]),
            active.nonzero()[1].copy(),
            np.flatnonzero(active.any(0)),
        )

    def beliefs(self, arrays: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """(N + 1, Q): each grade's belief, and last the ignorance. `arrays` are the `Rules`."""
        rules, cells = Rules(*arrays), Rows.of(rows)
        output = np.empty((rules.plausibility.shape[1], len(rows)), np.float32)

        def task(first: int, last: int) -> None:
            scratch = self.scratch(rules)
            _beliefs(self.layout, self.conditions, rules, scratch, cells, first, last, output)

        work = self.work_per_row(rules) if len(rows) >= ROWS_PER_PART else 0
        run_in_parts(task, len(rows), work, _ROWS_PER_TASK)
        return output

    def work_per_row(self, rules: Rules) -> int:
        return 3 * (len(self.conditions.attribute) + rules.plausibility.size) + 500

    def scratch(self, rules: Rules) -> Scratch:
        n_attributes, (n_rules, n_columns) = len(self.layout.column), rules.plausibility.shape
        edges = [
            0,
            *accumulate([n_attributes, n_attributes, n_rules, n_rules, n_columns, n_columns]),
        ]
        lanes = aligned(edges[-1] + 1, WIDTH)
        position, slot, *rest = (lanes[start:stop] for start, stop in pairwise(edges))
        others = np.empty(n_attributes, np.bool_), np.empty((2, WIDTH)), lanes[-1]
        return Scratch(position, slot.view(np.uint32), *others, *rest)


@helper
def read_rows(
    layout: Layout, used: Any, scratch: Scratch, rows: Rows, first: int, last: int
) -> None:
    """Turn up to WIDTH rows into positions and slots. Spare lanes repeat the last row."""
    value, steps = scratch.values[0], scratch.values[1]
    for attribute in used:
        corner, n_gaps = layout.column[attribute] * rows.column_step + first * rows.row_step, 0
        for lane in range(WIDTH):
            value[lane] = rows.cells[
                np.uint64(corner + min(lane, last - first - 1) * rows.row_step)
            ]
        if attribute >= len(layout.references):
            gap = layout.first_slot[attribute]
            n_categories = layout.first_slot[attribute + 1] - gap - 1
            for lane in range(WIDTH):
                code = value[lane] if 0 <= value[lane] < n_categories else -1.0
                scratch.slot[attribute, lane] = gap + 1 + np.int32(code)
            continue
        grid, n_steps = layout.references[attribute], 0
        for lane in range(WIDTH):
            steps[lane] = 0
        while n_steps + 1 < len(grid) and grid[n_steps + 1] < np.inf:
            low, inverse = grid[n_steps], 1 / (grid[n_steps + 1] - grid[n_steps])
            for lane in range(WIDTH):
                steps[lane] += min(max((value[lane] - low) * inverse, 0.0), 1.0)
            n_steps += 1
        unit, position = 1 / max(n_steps, 1), scratch.position[attribute]
        for lane in range(WIDTH):
            known = value[lane] == value[lane]
            position[lane] = np.float32(steps[lane] * unit) if known else GAP
            n_gaps += not known
        scratch.has_gap[attribute] = n_gaps > 0


@helper
def sharpness_at(rules: Rules, rule: int, attribute: int, offset: Lanes) -> Lanes:
    sharpness = rules.sharpness
    return where_below(offset, 0.0, sharpness[0, rule, attribute], sharpness[1, rule, attribute])


@helper
def fill_costs(layout: Layout, conditions: Conditions, rules: Rules, scratch: Scratch) -> Lanes:
    """Leave each rule's cost in `activation`, and return the least."""
    n_rules, best = len(rules.bias), splat(np.inf)
    for rule in range(n_rules):
        cost, slots = splat(rules.bias[rule]), rules.slots[rule]
        for condition in range(conditions.start[rule], conditions.start[rule + 1]):
            attribute = conditions.attribute[condition]
            if attribute >= len(layout.references):
                cost = cost + gather(slots, scratch.slot, attribute)
                continue
            position = load(scratch.position, attribute)
            offset = position - rules.centre[rule, attribute]
            own = sharpness_at(rules, rule, attribute, offset) * offset * offset
            if scratch.has_gap[attribute]:
                own = where_below(position, GAP, own, slots[layout.first_slot[attribute]])
            cost = cost + own
        store(scratch.activation, rule, cost)
        best = minimum(best, cost)
    return best


@helper
def rest_of(activation: Lanes, mass: Lanes) -> Lanes:
    return maximum(mass - activation, mass * _LEAST_REST)


@helper
def join(rules: Rules, scratch: Scratch, best: Lanes) -> tuple[Lanes, Lanes]:
    """From costs to activations and E. Returns the total activation, and one over ER's total."""
    activation, excess, mass = scratch.activation, scratch.excess, splat(0.0)
    for rule in range(len(activation)):
        behind = load(activation, rule) - best
        own = where_below(behind, _FLUSH, exp2(0.0 - behind, 0.0), 0.0)
        store(activation, rule, own)
        mass = mass + own
    for column in range(len(excess)):
        store(excess, column, splat(0.0))
    for rule in range(len(activation)):
        own = load(activation, rule)
        odds = own / rest_of(own, mass)
        for column in range(len(excess)):
            # This form of (1 + E) * (1 + term) - 1 does not cancel.
            before, term = load(excess, column), odds * rules.plausibility[rule, column]
            store(excess, column, multiply_add(term, before, before + term))
    ignorance = load(excess, len(excess) - 1)
    whole = ignorance
    for grade in range(len(excess) - 1):
        whole = whole + (load(excess, grade) - ignorance)
    return mass, 1.0 / whole


@helper
def share_of(excess: Any, column: int, scale: Lanes) -> Lanes:
    ignorance = load(excess, len(excess) - 1)
    return (ignorance if column == len(excess) - 1 else load(excess, column) - ignorance) * scale


@kernel
def _beliefs(
    layout: Layout,
    conditions: Conditions,
    rules: Rules,
    scratch: Scratch,
    rows: Rows,
    first: int,
    last: int,
    output: Any,
) -> None:
    for start in range(first, last, WIDTH):
        stop = min(start + WIDTH, last)
        read_rows(layout, conditions.used, scratch, rows, start, stop)
        scale = join(rules, scratch, fill_costs(layout, conditions, rules, scratch))[1]
        for column in range(len(output)):
            store(scratch.lanes, 0, maximum(share_of(scratch.excess, column, scale), 0.0))
            shares = output[column, start:stop]
            for lane in range(len(shares)):
                shares[lane] = scratch.lanes[lane]
