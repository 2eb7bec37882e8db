"""The backward pass of `cloud_cpu.support`."""

from typing import Any

import torch
from torch import Tensor

from torchbelief.kernels.bits import pop_bit
from torchbelief.kernels.cloud_cpu import (
    EPSILON,
    PART,
    Conditions,
    Rules,
    coded_column,
    in_blocks,
    match_and_share,
    match_rules,
)
from torchbelief.kernels.lanes import Lanes, load, maximum, splat, store, total, where_below
from torchbelief.kernels.runtime import aligned, helper, kernel
from torchbelief.kernels.tiles import WIDTH


def gradient(
    conditions: Conditions, rules: Rules, table: Tensor, shares: Tensor | None, upstream: Tensor
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Of `table`, `shares` and the rules' weights."""
    blocks = in_blocks(table, WIDTH)
    others = blocks[:0] if shares is None else in_blocks(shares, WIDTH)
    pulls = in_blocks(torch.nn.functional.pad(upstream, (0, 0, 0, -len(table) % WIDTH)), WIDTH)
    found = [upstream.new_zeros(own.shape) for own in (blocks, others, rules.weights)]
    outputs = (own.numpy() for own in found)
    _pull_back(conditions, rules, blocks, others, pulls, aligned(2, WIDTH, WIDTH), *outputs)
    of_table, of_shares = (own.transpose(0, 1).flatten(1)[:, : len(table)].T for own in found[:2])
    return of_table, None if shares is None else of_shares, found[2]


@helper
def _pull_back_rule(rules: Rules, rule: int, match: Lanes, pulls: Any) -> Lanes:
    """The gradient of a rule's activation."""
    activation = match * rules.weights[rule]
    rest = maximum(1.0 - activation * rules.totals[rule], EPSILON)
    of_odds = splat(0.0)
    for entry in range(rules.starts[rule], rules.starts[rule + 1]):
        belief = rules.beliefs[entry]
        of_odds = of_odds + load(pulls, rules.grades[entry]) * belief / (rest + activation * belief)
    return where_below(
        rules.threshold, match, where_below(EPSILON, rest, of_odds / rest, of_odds), 0.0
    )


@helper
def _pull_back_sums(
    conditions: Conditions, block: Any, first: int, kept: Any, slopes: Any, found: Any
) -> None:
    for start in range(0, conditions.slots.shape[1], PART):
        waiting = kept
        while waiting:
            index, waiting = pop_bit(waiting)
            slope = load(slopes, index)
            for slot in conditions.slots[first + index, start : start + PART]:
                store(found, slot, load(found, slot) + slope)
    for attribute in range(conditions.codes.shape[1]):
        waiting, column = kept, coded_column(block, attribute)
        while waiting:
            index, waiting = pop_bit(waiting)
            code, slope = conditions.codes[first + index, attribute], load(slopes, index)
            if code >= 0:
                gap = load(block, column) - code
                same = where_below(gap * gap, 0.5, slope, 0.0)
                store(found, column + 1, load(found, column + 1) + same)
                store(found, column + 2, load(found, column + 2) + (slope - same))


@kernel
def _pull_back(
    conditions: Conditions,
    rules: Rules,
    blocks: Any,
    shares: Any,
    pulls: Any,
    sums: Any,
    of_blocks: Any,
    of_shares: Any,
    of_weights: Any,
) -> None:
    for block in range(len(blocks)):
        for first in range(0, len(conditions.slots), WIDTH):
            waiting = kept = match_rules(conditions, rules, blocks, shares, block, first, sums)
            while waiting:
                index, waiting = pop_bit(waiting)
                match, share = match_and_share(rules, len(shares) > 0, sums, index)
                slope = _pull_back_rule(rules, first + index, match, pulls[block])
                of_weights[first + index] += total(slope * match)
                slope = slope * rules.weights[first + index]
                if rules.geometric:
                    slope = slope * match / share
                store(sums[1], index, 0.0 - slope * load(sums[0], index) / share)
                store(sums[0], index, slope)
            _pull_back_sums(conditions, blocks[block], first, kept, sums[0], of_blocks[block])
            if len(shares):
                _pull_back_sums(conditions, shares[block], first, kept, sums[1], of_shares[block])
