"""ER, Dempster's rule and `to_beliefs` in one pass, with their checks. All sums are float64."""

from typing import Any

import numpy as np

from torchbelief.kernels.runtime import helper, kernel, run_in_parts

_ROWS_PER_TASK = 2**16
# A smaller total may have lost terms to underflow.
_LEAST_TOTAL = 1e-250


def join(
    beliefs: np.ndarray, weights: np.ndarray | None, slack: float, rounding: float
) -> np.ndarray | None:
    """(Q, N + 2): beliefs, ignorance and conflict; or None if the input needs a closer look.

    Without weights it is Dempster's rule. An ignorance up to `rounding` counts as none.
    """
    n_rows, n_sources, n_grades = beliefs.shape
    output, fine = np.empty((n_rows, n_grades + 2), beliefs.dtype), []
    given = np.empty((0, n_sources)) if weights is None else weights

    def task(first: int, last: int) -> None:
        own = beliefs[first:last], given[first:last], slack, rounding
        fine.append(_join(*own, np.empty(n_grades), output[first:last]))

    run_in_parts(task, n_rows, 30 * n_sources * n_grades, _ROWS_PER_TASK)
    return output if all(fine) else None


@helper
def _total(values: Any) -> float:
    """NaN if one is negative."""
    total, least = 0.0, 0.0
    for value in values:
        total, least = total + value, min(least, value)
    return total if least == 0 else np.nan


@kernel
def _join(
    beliefs: Any, weights: Any, slack: float, rounding: float, excess: Any, output: Any
) -> bool:
    # `held` is the product of what sources leave unassigned, `idle` that of the weight that they
    # lack. Each mass is kept as its excess over those, so nothing is subtracted.
    for row in range(len(beliefs)):
        unit = _total(weights[row]) if len(weights) else 1.0
        if not 1e-300 < unit < 1e300:
            return False
        excess[:], held, idle, ignorance = 0.0, 1.0, 1.0, 0.0
        for source in range(beliefs.shape[1]):
            own = beliefs[row, source]
            rest, weight = 1 - _total(own), weights[row, source] / unit if len(weights) else 1.0
            if not rest >= -slack:
                return False
            unassigned = weight * rest * (rest > rounding)
            keeps = 1 - weight + unassigned
            for grade in range(len(excess)):
                mass = weight * own[grade]
                excess[grade] = excess[grade] * (keeps + mass) + held * mass
            ignorance = ignorance * keeps + idle * unassigned
            held, idle = held * keeps, idle * (1 - weight)
        total = _total(excess) + ignorance
        if not total > _LEAST_TOTAL:
            return False
        for grade in range(len(excess)):
            output[row, grade] = excess[grade] / total
        output[row, -2], output[row, -1] = ignorance / total, max(1 - total, 0.0)
    return True


def distribute(values: np.ndarray, references: np.ndarray, dtype: Any) -> np.ndarray | None:
    """(Q, T, J) from values (Q, T) and references (T, J); or None if a value is infinite."""
    output, fine = np.empty((*values.shape, references.shape[1]), dtype), []

    def task(first: int, last: int) -> None:
        fine.append(_distribute(values[first:last], references, output[first:last]))

    run_in_parts(task, len(values), 30 * references.size, _ROWS_PER_TASK)
    return output if all(fine) else None


@kernel
def _distribute(values: Any, references: Any, output: Any) -> bool:
    for row in range(len(values)):
        for column in range(len(references)):
            value, grid, step = np.float64(values[row, column]), references[column], 0
            if np.isinf(value):
                return False
            for index in range(len(grid)):
                output[row, column, index] = 0
                step += (value >= grid[index]) & (0 < index < len(grid) - 1)
            if not np.isnan(value):
                fraction = min(max((value - grid[step]) / (grid[step + 1] - grid[step]), 0.0), 1.0)
                output[row, column, step], output[row, column, step + 1] = 1 - fraction, fraction
    return True
