"""A cloud rule base on the CPU: a block of 64 rows, one in each lane, passes over all rules.

A rule's conditions each add up one column of a *table*. A coded attribute has three columns at the
table's end: the row's code, and the values of the same category and of another.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchbelief.kernels.bits import pop_bit
from torchbelief.kernels.lanes import (
    Lanes,
    exp2,
    lanes_below,
    load,
    log2,
    maximum,
    minimum,
    splat,
    store,
    where_below,
)
from torchbelief.kernels.runtime import aligned, helper, kernel, reducing_helper, run_in_parts
from torchbelief.kernels.tiles import WIDTH

_LOG2_E, _LN_2 = math.log2(math.e), math.log(2)
EPSILON = float(np.finfo(np.float32).eps)
# WIDTH rules read this many attributes at a time, whose columns then stay in the cache.
PART = 16
# Float32 sums over this many rules are added up in float64.
_RULES_PER_SUM = 4 * WIDTH
_LEAST_LOG = -60.0


class Conditions(NamedTuple):
    slots: Any  # (R, T): the column that each condition reads
    codes: Any  # (R, C): the category of each coded attribute, or -1


class Rules(NamedTuple):
    weights: Any  # (R,)
    totals: Any  # (R,): of the beliefs
    starts: Any  # (R + 1,): of each rule's beliefs that are not zero
    grades: Any
    beliefs: Any
    geometric: bool
    threshold: float


def support(
    conditions: Conditions, rules: Rules, table: Tensor, shares: Tensor | None, n_grades: int
) -> Tensor:
    """(Q, N). A rule matches by its sum in `table`, over that in `shares`, which is at most 1."""
    blocks = in_blocks(table)
    others = blocks[:0] if shares is None else in_blocks(shares)
    output = np.zeros((len(blocks), n_grades, WIDTH))

    def task(first: int, last: int) -> None:
        scratch = aligned(2, WIDTH, WIDTH), aligned(n_grades, WIDTH)
        scratch[1].fill(0)
        own = blocks[first:last], others[first:last]
        _support(conditions, rules, *own, *scratch, output[first:last])

    run_in_parts(task, len(blocks), WIDTH * (conditions.slots.size + 40 * len(rules.grades)), 2**10)
    by_row = output.transpose(0, 2, 1).reshape(-1, n_grades)[: len(table)]
    return torch.from_numpy(by_row.astype(np.float32))


def least_sums(conditions: Conditions, table: Tensor) -> Tensor:
    """(Q,): the least of the rules' sums."""
    blocks = in_blocks(table)
    output = np.empty((len(blocks), WIDTH), np.float32)

    def task(first: int, last: int) -> None:
        _least_sums(conditions, blocks[first:last], aligned(WIDTH, WIDTH), output[first:last])

    run_in_parts(task, len(blocks), WIDTH * conditions.slots.size, 2**10)
    return torch.from_numpy(output.ravel()[: len(table)])


def in_blocks(table: Tensor, width: int | None = None) -> np.ndarray:
    """(blocks, columns, WIDTH), where spare lanes repeat the last row; a lone row has one lane."""
    columns, width = table.T, width or (1 if len(table) == 1 else WIDTH)
    if spare := -len(table) % width:
        columns = torch.cat([columns, columns[:, -1:].expand(-1, spare)], 1)
    return columns.unflatten(1, (-1, width)).transpose(0, 1).contiguous().numpy(force=True)


@helper
def coded_column(block: Any, attribute: int) -> int:
    return len(block) - 3 * (attribute + 1)


@helper
def _column(block: Any, index: int) -> Lanes:
    return splat(block[index, 0]) if block.shape[1] == 1 else load(block, index)


@reducing_helper
def _add_slots(start: Lanes, block: Any, slots: Any) -> Lanes:
    if block.shape[1] == 1:
        lone = np.float32(0)
        for index in range(len(slots)):
            lone += block[slots[index], 0]
        return start + lone
    part = splat(0.0)
    for slot in slots:
        part = part + load(block, slot)
    return start + part


@helper
def _sums(conditions: Conditions, block: Any, first: int, floor: float, sums: Any) -> Any:
    """Fill in the sums of WIDTH rules, and return a bit for each.

    A rule is left out if its coded attributes alone put every row at `floor` or below.
    """
    (n_rules, n_coded), kept = conditions.codes.shape, np.uint64(0)
    for index in range(min(WIDTH, n_rules - first)):
        own = splat(0.0)
        for attribute in range(n_coded):
            code, column = (
                conditions.codes[first + index, attribute],
                coded_column(block, attribute),
            )
            if code >= 0:
                gap, same = _column(block, column) - code, _column(block, column + 1)
                own = own + where_below(gap * gap, 0.5, same, _column(block, column + 2))
        if lanes_below(floor, own):
            kept |= np.uint64(1) << np.uint64(index)
            store(sums, index, own)
    n_attributes = conditions.slots.shape[1]
    size = n_attributes if block.shape[1] == 1 else PART
    for start in range(0, n_attributes, size):
        waiting = kept
        while waiting:
            index, waiting = pop_bit(waiting)
            slots = conditions.slots[first + index, start : start + size]
            store(sums, index, _add_slots(load(sums, index), block, slots))
    return kept


@kernel
def _least_sums(conditions: Conditions, blocks: Any, sums: Any, output: Any) -> None:
    for block in range(len(blocks)):
        best = splat(np.inf)
        for first in range(0, len(conditions.slots), WIDTH):
            kept = _sums(conditions, blocks[block], first, -np.inf, sums)
            while kept:
                index, kept = pop_bit(kept)
                best = minimum(best, load(sums, index))
        store(output, block, best)


@helper
def match_rules(
    conditions: Conditions,
    rules: Rules,
    blocks: Any,
    shares: Any,
    block: int,
    first: int,
    sums: Any,
) -> Any:
    """`_sums` in the table, and in the shares if there are any."""
    floor = _LEAST_LOG if rules.geometric else -np.inf
    kept = _sums(conditions, blocks[block], first, floor, sums[0])
    if len(shares) and kept:
        _sums(conditions, shares[block], first, -np.inf, sums[1])
    return kept


@helper
def match_and_share(rules: Rules, shared: bool, sums: Any, index: int) -> tuple[Lanes, Lanes]:
    match, share = load(sums[0], index), splat(1.0)
    if shared:
        share = maximum(load(sums[1], index), 1e-30)
        match = where_below(0.0, load(sums[1], index), match / share, _LEAST_LOG)
    return exp2(maximum(match, _LEAST_LOG) * _LOG2_E, 0.0) if rules.geometric else match, share


@helper
def _add_rule(rules: Rules, rule: int, match: Lanes, sums: Any) -> None:
    activation = where_below(rules.threshold, match, match * rules.weights[rule], 0.0)
    odds = activation / maximum(1.0 - activation * rules.totals[rule], EPSILON)
    for entry in range(rules.starts[rule], rules.starts[rule + 1]):
        term, grade = odds * rules.beliefs[entry], rules.grades[entry]
        # Under 1/32 a series keeps the digits that 1 + term would lose.
        small = maximum(term, 1e-9)
        logarithm = term * (1.0 - small * (0.5 - small * (1 / 3 - small * 0.25)))
        if lanes_below(1 / 32, term):
            logarithm = where_below(1 / 32, term, log2(term + 1.0) * _LN_2, logarithm)
        store(sums, grade, load(sums, grade) + logarithm)


@kernel
def _support(
    conditions: Conditions,
    rules: Rules,
    blocks: Any,
    shares: Any,
    matches: Any,
    sums: Any,
    output: Any,
) -> None:
    n_rules = len(conditions.slots)
    for block in range(len(blocks)):
        for first in range(0, n_rules, WIDTH):
            kept = match_rules(conditions, rules, blocks, shares, block, first, matches)
            while kept:
                index, kept = pop_bit(kept)
                match = match_and_share(rules, len(shares) > 0, matches, index)[0]
                _add_rule(rules, first + index, match, sums)
            if first % _RULES_PER_SUM == 0 or first + WIDTH >= n_rules:
                for grade in range(len(sums)):
                    for lane in range(WIDTH):
                        output[block, grade, lane] += sums[grade, lane]
                        sums[grade, lane] = 0.0
