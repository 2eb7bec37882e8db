"""Gaussian matching of float32 belief distributions, with its checks.

Distances are sums of squared differences. A matrix product would cancel, unless in float64.
"""

from typing import Any

import numpy as np

from torchbelief.kernels.doubles import total_of
from torchbelief.kernels.lanes import Lanes, load, multiply_add, splat, store
from torchbelief.kernels.runtime import helper, kernel, run_in_parts
from torchbelief.kernels.tiles import WIDTH

_WORK_PER_TASK = 2**32
# So many grades of a tile of rules stay in the first cache while every input passes over them.
_GRADES_IN_CACHE = 100


def log_match(
    inputs: np.ndarray, rules: np.ndarray, scales: np.ndarray, cumulative: bool, slack: float
) -> np.ndarray | None:
    """(Q, R) from (Q, T, J), (R, T, J) and each attribute's factor on its squared distance.

    None if the input needs a closer look.
    """
    found, passed = np.empty((len(inputs), len(rules)), np.float32), []

    def task(first: int, last: int) -> None:
        # Its last row receives the scores.
        tile = np.zeros((max(_GRADES_IN_CACHE, rules.shape[2]) + 1, WIDTH), np.float32)
        factors = np.empty((last - first, len(scales)), np.float32)
        given = inputs[first:last], rules, scales, cumulative, slack
        passed.append(_match(*given, factors, tile, found[first:last]))

    run_in_parts(task, len(inputs), rules.size, _WORK_PER_TASK // rules.size + 1)
    return found if all(passed) else None


@kernel
def _match(
    inputs: Any,
    rules: Any,
    scales: Any,
    cumulative: bool,
    slack: float,
    factors: Any,
    tile: Any,
    output: Any,
) -> bool:
    (n_rules, n_attributes, n_grades), fine = rules.shape, True
    for row in range(len(inputs)):
        for attribute in range(n_attributes):
            total = total_of(inputs[row, attribute])
            factors[row, attribute] = scales[attribute] * (total > 0)  # or it is missing
            fine &= total <= 1 + slack
    for start in range(0, n_rules, WIDTH):
        size, block = min(WIDTH, n_rules - start), (len(tile) - 1) // n_grades
        for first in range(0, n_attributes, block):
            n_taken = min(block, n_attributes - first)
            for lane in range(size):
                for attribute in range(n_taken):
                    own = rules[start + lane, first + attribute]
                    fine &= total_of(own) <= 1 + slack
                    for grade in range(n_grades):
                        tile[attribute * n_grades + grade, lane] = own[grade]
            for row in range(len(inputs)):
                taken = factors[row, first : first + n_taken]
                store(tile, len(tile) - 1, _score(tile, inputs[row, first:], taken, cumulative))
                scores, own = tile[-1], output[row, start:]
                for lane in range(size):
                    own[lane] = scores[lane] + (own[lane] if first else np.float32(0))
    return fine


@helper
def _score(tile: Any, beliefs: Any, factors: Any, cumulative: bool) -> Lanes:
    score, n_grades = splat(0.0), beliefs.shape[1]
    for attribute in range(len(factors)):
        gap = squares = splat(0.0)
        for grade in range(n_grades - cumulative):
            step = load(tile, attribute * n_grades + grade) - beliefs[attribute, grade]
            gap = gap + step if cumulative else step
            squares = multiply_add(gap, gap, squares)
        score = multiply_add(squares, factors[attribute], score)
    return score
