"""ER, Dempster's rule and `to_beliefs` in one pass, with their checks. All sums are float64."""

from collections.abc import Callable
from typing import Any

import numpy as np

from torchbelief.kernels.doubles import total_of
from torchbelief.kernels.runtime import helper, kernel, run_in_parts

_CELLS_PER_TASK = 2**26
_WORK_PER_CELL = 16
# A smaller total may have lost terms to underflow.
LEAST_TOTAL = 1e-250


def all_rows_pass(run: Callable[..., bool], n_rows: int, cells: int, *given: Any) -> bool:
    """Whether ``run(*given, scratch, first, last)`` holds on all parts of rows of so many cells."""
    passed = []

    def task(first: int, last: int) -> None:
        passed.append(run(*given, np.empty(cells), first, last))

    run_in_parts(task, n_rows, _WORK_PER_CELL * cells, _CELLS_PER_TASK // cells + 1)
    return all(passed)


def join(
    beliefs: np.ndarray,
    weights: np.ndarray,
    reliabilities: np.ndarray,
    slack: float,
    rounding: float,
) -> np.ndarray | None:
    """(Q, N + 2): beliefs, ignorance and conflict; or None if the input needs a closer look.

    With no rows of weights it is Dempster's rule, and with none of reliabilities analytic ER.
    An ignorance up to `rounding` counts as none.
    """
    n_rows, n_sources, n_grades = beliefs.shape
    found = np.empty((n_rows, n_grades + 2), beliefs.dtype)
    given = beliefs, weights, reliabilities, slack, rounding, found
    return found if all_rows_pass(_join, n_rows, n_sources * n_grades, *given) else None


@helper
def share_given(weight: float, reliability: float) -> float:
    """The part of its mass that a source gives under the ER rule; NaN for bad input."""
    if not (0 <= weight <= 1 and 0 <= reliability <= 1):
        return np.nan
    return weight / (weight + (1 - reliability)) if weight else 0.0


@kernel
def _join(
    beliefs: Any,
    weights: Any,
    reliabilities: Any,
    slack: float,
    rounding: float,
    output: Any,
    scratch: Any,
    first: int,
    last: int,
) -> bool:
    # `held` is the product of what sources leave unassigned, `idle` that of the weight that they
    # lack. Each mass is kept as its excess over those, so nothing is subtracted.
    excess, normalised = scratch[: beliefs.shape[2]], len(weights) > len(reliabilities)
    for row in range(first, last):
        unit = total_of(weights[row]) if normalised else 1.0
        if not 1e-300 < unit < 1e300:
            return False
        excess[:], held, idle, ignorance = 0.0, 1.0, 1.0, 0.0
        for source in range(beliefs.shape[1]):
            own, weight = beliefs[row, source], weights[row, source] / unit if normalised else 1.0
            if len(reliabilities):
                weight = share_given(weights[row, source], reliabilities[row, source])
            rest = 1 - total_of(own)
            if not rest >= -slack:
                return False
            unassigned = weight * rest * (rest > rounding)
            keeps = 1 - weight + unassigned
            for grade in range(len(excess)):
                mass = weight * own[grade]
                excess[grade] = excess[grade] * (keeps + mass) + held * mass
            ignorance = ignorance * keeps + idle * unassigned
            held, idle = held * keeps, idle * (1 - weight)
        total = total_of(excess) + ignorance
        if not total > LEAST_TOTAL:
            return False
        for grade in range(len(excess)):
            output[row, grade] = excess[grade] / total
        output[row, -2], output[row, -1] = ignorance / total, max(1 - total, 0.0)
    return True


def distribute(values: np.ndarray, references: np.ndarray, dtype: Any) -> np.ndarray | None:
    """(Q, T, J) from values (Q, T) and references (T, J); or None if they need a closer look."""
    found = np.zeros((len(values), *references.shape), dtype)
    fine = all_rows_pass(_distribute, len(values), references.size, values, references, found)
    return found if fine else None


@kernel
def _distribute(
    values: Any, references: Any, output: Any, scratch: Any, first: int, last: int
) -> bool:
    n_columns, n_references = references.shape
    for grid in references:
        for index in range(n_references - 1):
            if not -np.inf < grid[index] < grid[index + 1] < np.inf:
                return False
    for row in range(first, last):
        for column in range(n_columns):
            value, step = values[row, column], np.uint64(0)
            if np.isinf(value):
                return False
            if np.isnan(value):
                continue
            for index in range(1, n_references - 1):  # a bisection would mispredict its branches
                step += np.uint64(value >= references[column, index])
            above = step + np.uint64(1)
            low, high = references[column, step], references[column, above]
            fraction = min(max((value - low) / (high - low), 0.0), 1.0)
            output[row, column, step], output[row, column, above] = 1 - fraction, fraction
    return True
