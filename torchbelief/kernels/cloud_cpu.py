"""A cloud rule base on the CPU: 64 rows at a time pass over all rules."""

import math
from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.lanes import (
    Lanes,
    exp2,
    load,
    log2,
    maximum,
    minimum,
    splat,
    store,
    where_below,
)
from torchbelief.kernels.runtime import helper, kernel, run_in_parts
from torchbelief.kernels.tiles import WIDTH

_LOG2_E, _LN_2 = math.log2(math.e), math.log(2)
_EPSILON = float(np.finfo(np.float32).eps)
# Float32 sums of this many terms are added up in float64.
_RULES_PER_SUM = 256


class Rules(NamedTuple):
    slots: Any  # (R, T): the column of a table that each condition reads
    weights: Any  # (R,)
    totals: Any  # (R,): of the beliefs
    starts: Any  # (R + 1,): of each rule's beliefs that are not zero
    grades: Any
    beliefs: Any
    geometric: bool
    threshold: float


def support(
    rules: Rules, table: np.ndarray, shares: np.ndarray | None, n_grades: int
) -> np.ndarray:
    """(Q, N). A rule matches by the sum of its slots in `table`, over that in `shares`."""
    blocks = _in_blocks(table)
    others = blocks[:0] if shares is None else _in_blocks(shares)
    output = np.zeros((len(blocks), n_grades, WIDTH))

    def task(first: int, last: int) -> None:
        scratch = np.zeros((n_grades, WIDTH), np.float32)
        _support(rules, blocks[first:last], others[first:last], scratch, output[first:last])

    run_in_parts(task, len(blocks), WIDTH * (rules.slots.size + 40 * len(rules.grades)), 2**10)
    return output.transpose(0, 2, 1).reshape(-1, n_grades)[: len(table)].astype(np.float32)


def least_sums(slots: np.ndarray, table: np.ndarray) -> np.ndarray:
    """(Q,): the least sum over a rule's slots."""
    blocks = _in_blocks(table)
    output = np.empty((len(blocks), WIDTH), np.float32)

    def task(first: int, last: int) -> None:
        _least_sums(slots, blocks[first:last], output[first:last])

    run_in_parts(task, len(blocks), WIDTH * slots.size, 2**10)
    return output.ravel()[: len(table)]


def _in_blocks(table: np.ndarray) -> np.ndarray:
    padded = np.zeros((-(-len(table) // WIDTH) * WIDTH, table.shape[1]), np.float32)
    padded[: len(table)] = table
    return np.ascontiguousarray(padded.reshape(-1, WIDTH, table.shape[1]).transpose(0, 2, 1))


@helper
def _sum(block: Any, slots: Any) -> Lanes:
    total = splat(0.0)
    for slot in slots:
        total = total + load(block, slot)
    return total


@kernel
def _least_sums(slots: Any, blocks: Any, output: Any) -> None:
    for index in range(len(blocks)):
        best = splat(np.inf)
        for rule in range(len(slots)):
            best = minimum(best, _sum(blocks[index], slots[rule]))
        store(output, index, best)


@kernel
def _support(rules: Rules, blocks: Any, shares: Any, sums: Any, output: Any) -> None:
    for index in range(len(blocks)):
        for rule in range(len(rules.slots)):
            match = _sum(blocks[index], rules.slots[rule])
            if len(shares):
                share = _sum(shares[index], rules.slots[rule])
                match = where_below(0.0, share, match / maximum(share, 1e-30), -60.0)
            if rules.geometric:
                match = exp2(maximum(match, -60.0) * _LOG2_E, 0.0)
            activation = where_below(rules.threshold, match, match * rules.weights[rule], 0.0)
            odds = activation / maximum(1.0 - activation * rules.totals[rule], _EPSILON)
            for entry in range(rules.starts[rule], rules.starts[rule + 1]):
                term, grade = odds * rules.beliefs[entry], rules.grades[entry]
                # Under 1/32 a series keeps the digits that 1 + term would lose.
                small = maximum(term, 1e-9)
                series = term * (1.0 - small * (0.5 - small * (1 / 3 - small * 0.25)))
                logarithm = where_below(term, 1 / 32, series, log2(term + 1.0) * _LN_2)
                store(sums, grade, load(sums, grade) + logarithm)
            if rule % _RULES_PER_SUM == 0 or rule == len(rules.slots) - 1:
                for grade in range(len(sums)):
                    for lane in range(WIDTH):
                        output[index, grade, lane] += sums[grade, lane]
                        sums[grade, lane] = 0.0
