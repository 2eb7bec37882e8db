"""Measures and rules on full mass functions, each problem in one pass with its checks."""

from typing import Any

import numpy as np

from torchbelief.kernels.bits import count_bits
from torchbelief.kernels.doubles import RUN, sum_over_sets, total_of
from torchbelief.kernels.evidence_cpu import LEAST_TOTAL, all_rows_pass, share_given
from torchbelief.kernels.runtime import helper, kernel

# The order counts: kernels compare these codes.
_MEASURES = "belief", "plausibility", "commonality", "pignistic", "normalize"
_BELIEF, _PLAUSIBILITY, _COMMONALITY, _PIGNISTIC, _NORMALIZE = range(5)
_RULES = "disjunctive", "conjunctive", "yager", "dempster", "murphy", "er_rule"
_DISJUNCTIVE, _CONJUNCTIVE, _YAGER, _DEMPSTER, _MURPHY, _ER = range(6)
# A larger problem leaves the cache, and torch then does as well.
SIZES = frozenset(RUN << power for power in range(14))


def are_masses(masses: np.ndarray, slack: float) -> bool:
    return all_rows_pass(_are_masses, len(masses), masses.shape[1], masses, slack)


def measure(name: str, masses: np.ndarray, slack: float) -> np.ndarray | None:
    """From (Q, 2**N); or None if the input needs a closer look."""
    (n_rows, size), job = masses.shape, _MEASURES.index(name)
    found = np.empty((n_rows, size.bit_length() - 1 if job == _PIGNISTIC else size), masses.dtype)
    return found if all_rows_pass(_measure, n_rows, size, job, masses, slack, found) else None


def join(
    name: str, masses: np.ndarray, weights: np.ndarray, reliabilities: np.ndarray, slack: float
) -> np.ndarray | None:
    """From (Q, K, 2**N), and for the ER rule twice (Q, K); or None, likewise."""
    found = np.empty(masses.shape[::2], masses.dtype)
    given = _RULES.index(name), masses, weights, reliabilities, slack, found
    return found if all_rows_pass(_join, len(masses), 2 * masses[0].size, *given) else None


@kernel
def _are_masses(masses: Any, slack: float, scratch: Any, first: int, last: int) -> bool:
    fine = True
    for row in range(first, last):
        fine &= abs(total_of(masses[row]) - 1) <= slack
    return fine


@helper
def _write(values: Any, less: float, scale: float, output: Any) -> None:
    for index in range(len(output)):
        output[index] = (values[index] - less) * scale


@kernel
def _measure(
    job: int, masses: Any, slack: float, output: Any, sums: Any, first: int, last: int
) -> bool:
    size = len(sums)
    for row in range(first, last):
        mass, own, divisor = masses[row], output[row], 1.0
        if not abs(total_of(mass) - 1) <= slack:
            return False
        _write(mass, 0.0, 1.0, sums)
        if job >= _PIGNISTIC:
            sums[0] = 0
            divisor = total_of(sums)
            if not divisor > LEAST_TOTAL:
                return False
        if job == _PIGNISTIC:
            for index in range(size):
                sums[index] /= max(count_bits(np.uint64(index)), 1)
        if job != _NORMALIZE:
            sum_over_sets(sums, job >= _COMMONALITY, 1.0)
        if job == _PIGNISTIC:
            for element in range(len(own)):
                own[element] = sums[1 << element] / divisor
        elif job == _PLAUSIBILITY:
            total = sums[-1]
            for index in range(size):
                own[index] = total - sums[np.uint64(size - 1 - index)]
        else:
            _write(sums, sums[0] if job == _BELIEF else 0.0, 1 / divisor, own)
    return True


@kernel
def _join(
    rule: int,
    masses: Any,
    weights: Any,
    reliabilities: Any,
    slack: float,
    output: Any,
    scratch: Any,
    first: int,
    last: int,
) -> bool:
    _, n_sources, size = masses.shape
    sums, product, supersets = scratch[:size], scratch[size : 2 * size], rule != _DISJUNCTIVE
    for row in range(first, last):
        withheld = 1.0
        for index in range(size):
            sums[index], product[index] = 0, 1
        for source in range(n_sources):
            mass = masses[row, source]
            total, share = total_of(mass), 1.0
            if rule == _ER:
                share = share_given(weights[row, source], reliabilities[row, source])
            if not (abs(total - 1) <= slack and share >= 0):
                return False
            if rule == _MURPHY:
                for index in range(size):
                    sums[index] += mass[index] * (1 / n_sources)
                continue
            _write(mass, 0.0, share if rule >= _DEMPSTER else 1 / total, sums)
            sum_over_sets(sums, supersets, 1.0)
            for index in range(size):
                product[index] *= sums[index] + (1 - share)
            withheld *= 1 - share
        if rule == _MURPHY:
            sum_over_sets(sums, supersets, 1.0)
            for _ in range(n_sources):
                for index in range(size):
                    product[index] *= sums[index]
        elif rule == _ER:
            for index in range(size):
                product[index] -= withheld
        sum_over_sets(product, supersets, -1.0)
        for index in range(size):
            product[index] = max(product[index], 0.0)
        if rule >= _YAGER:
            product[-1] += product[0] * (rule == _YAGER)
            product[0] = 0
        divisor = total_of(product) if rule >= _DEMPSTER else 1.0
        if not divisor > LEAST_TOTAL:
            return False
        _write(product, 0.0, 1 / divisor, output[row])
    return True
