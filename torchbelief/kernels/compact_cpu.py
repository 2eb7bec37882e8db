"""Matching, activation and ER for a compact rule base, and their gradients, on the CPU.

Each lane holds one row, so a rule pays only for the conditions that it has. A cost is minus the
base-2 logarithm of a match.

With odds o = w / (1 - w), ER needs only ``E[n] = prod(1 + o * plausibility[n]) - 1``. The last
column of the plausibilities is the rule's ignorance; a belief is its E less that column's.
"""

import math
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
    total,
    where_below,
)
from torchbelief.kernels.runtime import aligned, helper, kernel, run_in_parts
from torchbelief.kernels.tiles import WIDTH

# Positions lie in [0, 1]; this one marks a gap.
_GAP = np.float32(4)
# Rules this far behind the best get weight 0, since subnormal arithmetic is slow.
_FLUSH = np.float32(40)
# Capping the odds moves a belief by about the square of this.
_LEAST_REST = np.float32(2e-4)
_ROWS_PER_TASK = 2**16
# Smaller batches, as in training, run inline: between them torch's own threads are still spinning.
# Gradients are summed over parts of this size, so that the thread count cannot change them.
_ROWS_PER_PART = 2048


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


class _Rows(NamedTuple):
    """Rows in any memory order, as one type: each further type would be compiled apart."""

    cells: Any
    row_step: Any
    column_step: Any

    @classmethod
    def of(cls, rows: np.ndarray) -> "_Rows":
        if rows.flags.f_contiguous:
            return cls(rows.T.ravel(), 1, len(rows))
        return cls(rows.ravel(), rows.shape[1], 1)


class _Conditions(NamedTuple):
    start: Any  # (R + 1,): where each rule's conditions begin
    attribute: Any  # (C,)
    used: Any  # the attributes that any rule tests


class _Scratch(NamedTuple):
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
        self._layout = layout
        self._conditions = _Conditions(
            np.concatenate([[0], active.sum(1).cumsum()]),
            active.nonzero()[1].copy(),
            np.flatnonzero(active.any(0)),
        )

    def beliefs(self, arrays: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """(N + 1, Q): each grade's belief, and last the ignorance. `arrays` are the `Rules`."""
        rules, cells = Rules(*arrays), _Rows.of(rows)
        output = np.empty((rules.plausibility.shape[1], len(rows)), np.float32)

        def task(first: int, last: int) -> None:
            scratch = self._scratch(rules)
            _beliefs(self._layout, self._conditions, rules, scratch, cells, first, last, output)

        work = self._work_per_row(rules) if len(rows) >= _ROWS_PER_PART else 0
        run_in_parts(task, len(rows), work, _ROWS_PER_TASK)
        return output

    def gradient(
        self,
        arrays: Sequence[np.ndarray],
        rows: np.ndarray,
        upstream: np.ndarray,
        strain: np.ndarray,
    ) -> Rules:
        """The gradient of ``(upstream * beliefs).sum()``, plus `strain` (Q,) times each row's.

        A row's strain sums log(cost) over the conditions that cost over 1, each by its rule's
        activation weight, which counts as a constant.
        """
        rules, n_parts = Rules(*arrays), max(1, min(16, len(rows) // _ROWS_PER_PART))
        size, cells = math.ceil(len(rows) / n_parts / WIDTH) * WIDTH, _Rows.of(rows)
        parts = [Rules(*(np.zeros(a.shape, a.dtype) for a in rules)) for _ in range(n_parts)]

        def task(first: int, last: int) -> None:
            given = self._layout, self._conditions, rules, self._scratch(rules)
            for part in range(first, last):
                span = part * size, min((part + 1) * size, len(rows))
                _gradient(*given, cells, *span, upstream, strain, parts[part])

        run_in_parts(task, n_parts, 3 * size * self._work_per_row(rules), n_parts)
        return parts[0] if n_parts == 1 else Rules(*map(sum, zip(*parts, strict=True)))

    def _work_per_row(self, rules: Rules) -> int:
        return 3 * (len(self._conditions.attribute) + rules.plausibility.size) + 500

    def _scratch(self, rules: Rules) -> _Scratch:
        n_attributes, (n_rules, n_columns) = len(self._layout.column), rules.plausibility.shape
        edges = [
            0,
            *accumulate([n_attributes, n_attributes, n_rules, n_rules, n_columns, n_columns]),
        ]
        lanes = aligned(edges[-1] + 1, WIDTH)
        position, slot, *rest = (lanes[start:stop] for start, stop in pairwise(edges))
        others = np.empty(n_attributes, np.bool_), np.empty((2, WIDTH)), lanes[-1]
        return _Scratch(position, slot.view(np.uint32), *others, *rest)


@helper
def _read_rows(
    layout: Layout, used: Any, scratch: _Scratch, rows: _Rows, first: int, last: int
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
            position[lane] = np.float32(steps[lane] * unit) if known else _GAP
            n_gaps += not known
        scratch.has_gap[attribute] = n_gaps > 0


@helper
def _sharpness(rules: Rules, rule: int, attribute: int, offset: Lanes) -> Lanes:
    sharpness = rules.sharpness
    return where_below(offset, 0.0, sharpness[0, rule, attribute], sharpness[1, rule, attribute])


@helper
def _costs(layout: Layout, conditions: _Conditions, rules: Rules, scratch: _Scratch) -> Lanes:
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
            own = _sharpness(rules, rule, attribute, offset) * offset * offset
            if scratch.has_gap[attribute]:
                own = where_below(position, _GAP, own, slots[layout.first_slot[attribute]])
            cost = cost + own
        store(scratch.activation, rule, cost)
        best = minimum(best, cost)
    return best


@helper
def _rest(activation: Lanes, mass: Lanes) -> Lanes:
    return maximum(mass - activation, mass * _LEAST_REST)


@helper
def _join(rules: Rules, scratch: _Scratch, best: Lanes) -> tuple[Lanes, Lanes]:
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
        odds = own / _rest(own, mass)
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
def _share(excess: Any, column: int, scale: Lanes) -> Lanes:
    ignorance = load(excess, len(excess) - 1)
    return (ignorance if column == len(excess) - 1 else load(excess, column) - ignorance) * scale


@kernel
def _beliefs(
    layout: Layout,
    conditions: _Conditions,
    rules: Rules,
    scratch: _Scratch,
    rows: _Rows,
    first: int,
    last: int,
    output: Any,
) -> None:
    for start in range(first, last, WIDTH):
        stop = min(start + WIDTH, last)
        _read_rows(layout, conditions.used, scratch, rows, start, stop)
        scale = _join(rules, scratch, _costs(layout, conditions, rules, scratch))[1]
        for column in range(len(output)):
            store(scratch.lanes, 0, maximum(_share(scratch.excess, column, scale), 0.0))
            shares = output[column, start:stop]
            for lane in range(len(shares)):
                shares[lane] = scratch.lanes[lane]


@helper
def _pull_back_shares(scratch: _Scratch, scale: Lanes) -> None:
    """Turn `pull` from the gradient of the shares into that of each log(1 + E)."""
    pull, excess, mean = scratch.pull, scratch.excess, splat(0.0)
    last = len(pull) - 1
    for column in range(len(pull)):
        mean = multiply_add(load(pull, column), _share(excess, column, scale), mean)
    of_ignorance = load(pull, last) - mean
    for grade in range(last):
        own = load(pull, grade) - mean
        of_ignorance = of_ignorance - own
        store(pull, grade, own * scale * (load(excess, grade) + 1.0))
    store(pull, last, of_ignorance * scale * (load(excess, last) + 1.0))


@helper
def _pull_back_odds(rules: Rules, scratch: _Scratch, mass: Lanes, gradient: Rules) -> None:
    """Add the plausibilities' gradient, and leave that of each rule's cost in `slope`."""
    shared = splat(0.0)
    for rule in range(len(scratch.activation)):
        own = load(scratch.activation, rule)
        rest = _rest(own, mass)
        odds, of_log_odds = own / rest, splat(0.0)
        for column in range(len(scratch.pull)):
            plausibility = rules.plausibility[rule, column]
            slope = load(scratch.pull, column) * odds / multiply_add(odds, plausibility, 1.0)
            gradient.plausibility[rule, column] += total(slope)
            of_log_odds = multiply_add(slope, plausibility, of_log_odds)
        # Capped odds are constant.
        per_rest = where_below(mass - own, rest, 0.0, of_log_odds / rest)
        store(scratch.slope, rule, per_rest)
        shared = shared + per_rest
    for rule in range(len(scratch.activation)):
        own, per_rest = load(scratch.activation, rule), load(scratch.slope, rule)
        slope = own * (shared - per_rest) - per_rest * (mass - own)
        store(scratch.slope, rule, slope * np.float32(math.log(2)))


@helper
def _strained(slope: Lanes, cost: Lanes, strain: Lanes) -> Lanes:
    return where_below(1.0, cost, slope + strain / cost, slope)


@helper
def _pull_back_costs(
    layout: Layout,
    conditions: _Conditions,
    rules: Rules,
    scratch: _Scratch,
    per_activation: Lanes,
    gradient: Rules,
) -> None:
    for rule in range(len(rules.bias)):
        slope, slots = load(scratch.slope, rule), gradient.slots[rule]
        strain = per_activation * load(scratch.activation, rule)
        gradient.bias[rule] += total(slope)
        for condition in range(conditions.start[rule], conditions.start[rule + 1]):
            attribute = conditions.attribute[condition]
            if attribute >= len(layout.references):
                cost = gather(rules.slots[rule], scratch.slot, attribute)
                store(scratch.lanes, 0, _strained(slope, cost, strain))
                for lane in range(WIDTH):
                    slots[scratch.slot[attribute, lane]] += scratch.lanes[lane]
                continue
            position = load(scratch.position, attribute)
            offset = position - rules.centre[rule, attribute]
            if scratch.has_gap[attribute]:
                offset, gap = where_below(position, _GAP, offset, 0.0), layout.first_slot[attribute]
                of_gap = _strained(slope, splat(rules.slots[rule, gap]), strain)
                slots[gap] += total(where_below(position, _GAP, 0.0, of_gap))
            sharpness = _sharpness(rules, rule, attribute, offset)
            moment = _strained(slope, sharpness * offset * offset, strain) * offset
            gradient.centre[rule, attribute] -= np.float32(2) * total(moment * sharpness)
            gradient.sharpness[0, rule, attribute] += total(moment * minimum(offset, 0.0))
            gradient.sharpness[1, rule, attribute] += total(moment * maximum(offset, 0.0))


@helper
def _padded(values: Any, scratch: _Scratch) -> Lanes:
    store(scratch.lanes, 0, splat(0.0))
    for lane in range(len(values)):
        scratch.lanes[lane] = values[lane]
    return load(scratch.lanes, 0)


@kernel
def _gradient(
    layout: Layout,
    conditions: _Conditions,
    rules: Rules,
    scratch: _Scratch,
    rows: _Rows,
    first: int,
    last: int,
    upstream: Any,
    strain: Any,
    gradient: Rules,
) -> None:
    for start in range(first, last, WIDTH):
        stop = min(start + WIDTH, last)
        _read_rows(layout, conditions.used, scratch, rows, start, stop)
        for column in range(len(scratch.pull)):
            store(scratch.pull, column, _padded(upstream[column, start:stop], scratch))
        best = _costs(layout, conditions, rules, scratch)
        mass, scale = _join(rules, scratch, best)
        _pull_back_shares(scratch, scale)
        _pull_back_odds(rules, scratch, mass, gradient)
        per_activation = _padded(strain[start:stop], scratch) / mass
        _pull_back_costs(layout, conditions, rules, scratch, per_activation, gradient)
