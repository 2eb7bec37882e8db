"""The backward pass of `compact_cpu.Plan.beliefs`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchbelief.kernels.compact_cpu import (
    GAP,
    ROWS_PER_PART,
    Conditions,
    Layout,
    Plan,
    Rows,
    Rules,
    Scratch,
    fill_costs,
    join,
    read_rows,
    rest_of,
    share_of,
    sharpness_at,
)
from torchbelief.kernels.lanes import (
    Lanes,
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
from torchbelief.kernels.runtime import helper, kernel, run_in_parts
from torchbelief.kernels.tiles import WIDTH


def gradient(
    plan: Plan,
    arrays: Sequence[np.ndarray],
    rows: np.ndarray,
    upstream: np.ndarray,
    strain: np.ndarray,
) -> Rules:
    """The gradient of ``(upstream * beliefs).sum()``, plus `strain` (Q,) times each row's.

    A row's strain sums log(cost) over the conditions that cost over 1, each by its rule's
    activation weight, which counts as a constant.
    """
    rules, n_parts = Rules(*arrays), max(1, min(16, len(rows) // ROWS_PER_PART))
    size, cells = math.ceil(len(rows) / n_parts / WIDTH) * WIDTH, Rows.of(rows)
    parts = [Rules(*(np.zeros(a.shape, a.dtype) for a in rules)) for _ in range(n_parts)]

    def task(first: int, last: int) -> None:
        given = plan.layout, plan.conditions, rules, plan.scratch(rules)
        for part in range(first, last):
            span = part * size, min((part + 1) * size, len(rows))
            _gradient(*given, cells, *span, upstream, strain, parts[part])

    run_in_parts(task, n_parts, 3 * size * plan.work_per_row(rules), n_parts)
    return parts[0] if n_parts == 1 else Rules(*map(sum, zip(*parts, strict=True)))


@helper
def _pull_back_shares(scratch: Scratch, scale: Lanes) -> None:
    """Turn `pull` from the gradient of the shares into that of each log(1 + E)."""
    pull, excess, mean = scratch.pull, scratch.excess, splat(0.0)
    last = len(pull) - 1
    for column in range(len(pull)):
        mean = multiply_add(load(pull, column), share_of(excess, column, scale), mean)
    of_ignorance = load(pull, last) - mean
    for grade in range(last):
        own = load(pull, grade) - mean
        of_ignorance = of_ignorance - own
        store(pull, grade, own * scale * (load(excess, grade) + 1.0))
    store(pull, last, of_ignorance * scale * (load(excess, last) + 1.0))


@helper
def _pull_back_odds(rules: Rules, scratch: Scratch, mass: Lanes, gradient: Rules) -> None:
    """Add the plausibilities' gradient, and leave that of each rule's cost in `slope`."""
    shared = splat(0.0)
    for rule in range(len(scratch.activation)):
        own = load(scratch.activation, rule)
        rest = rest_of(own, mass)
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
    conditions: Conditions,
    rules: Rules,
    scratch: Scratch,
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
                offset, gap = where_below(position, GAP, offset, 0.0), layout.first_slot[attribute]
                of_gap = _strained(slope, splat(rules.slots[rule, gap]), strain)
                slots[gap] += total(where_below(position, GAP, 0.0, of_gap))
            sharpness = sharpness_at(rules, rule, attribute, offset)
            moment = _strained(slope, sharpness * offset * offset, strain) * offset
            gradient.centre[rule, attribute] -= np.float32(2) * total(moment * sharpness)
            gradient.sharpness[0, rule, attribute] += total(moment * minimum(offset, 0.0))
            gradient.sharpness[1, rule, attribute] += total(moment * maximum(offset, 0.0))


@helper
def _padded(values: Any, scratch: Scratch) -> Lanes:
    store(scratch.lanes, 0, splat(0.0))
    for lane in range(len(values)):
        scratch.lanes[lane] = values[lane]
    return load(scratch.lanes, 0)


@kernel
def _gradient(
    layout: Layout,
    conditions: Conditions,
    rules: Rules,
    scratch: Scratch,
    rows: Rows,
    first: int,
    last: int,
    upstream: Any,
    strain: Any,
    gradient: Rules,
) -> None:
    for start in range(first, last, WIDTH):
        stop = min(start + WIDTH, last)
        read_rows(layout, conditions.used, scratch, rows, start, stop)
        for column in range(len(scratch.pull)):
            store(scratch.pull, column, _padded(upstream[column, start:stop], scratch))
        best = fill_costs(layout, conditions, rules, scratch)
        mass, scale = join(rules, scratch, best)
        _pull_back_shares(scratch, scale)
        _pull_back_odds(rules, scratch, mass, gradient)
        per_activation = _padded(strain[start:stop], scratch) / mass
        _pull_back_costs(layout, conditions, rules, scratch, per_activation, gradient)
