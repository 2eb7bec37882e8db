"""Rules in the user's column names and units."""

from collections.abc import Sequence

import numpy as np

from torchbelief.tables import Columns

_DIGITS = 5


def format_numbers(values: np.ndarray, grid: Sequence[float]) -> list[str]:
    """Five significant digits, or more where an offset would hide the differences along `grid`."""
    step = np.diff(grid).min(initial=np.inf)
    digits = np.log10(np.maximum(np.abs(values) / step, 1)).astype(int) + 4
    wholes = np.log10(np.maximum(np.abs(values), 1)).astype(int) + 1
    digits = np.maximum(digits, np.where(wholes < 16, wholes, 0)).clip(_DIGITS, 15)
    return [
        f"{value + 0.0:.{n}g}" for value, n in zip(values.tolist(), digits.tolist(), strict=True)
    ]


def premises(
    rows: np.ndarray,
    columns: Columns,
    references: Sequence[Sequence[float] | None],
    weights: np.ndarray,
) -> tuple[list[str], np.ndarray]:
    """Each row as conditions joined by AND, the most important first; and how many there are."""
    shown = [index for index in np.argsort(-weights, kind="stable") if weights[index] > 0]
    conditions = []
    for index in shown:
        name, categories, grid = columns.names[index], columns.categories[index], references[index]
        values, cells = np.unique(rows[:, index], return_inverse=True)
        values = values[~np.isnan(values)]
        if categories is not None:
            texts = [f"{name} is {categories[int(code)]}" for code in values]
        else:
            texts = [f"{name} is about {text}" for text in format_numbers(values, grid or [])]
        conditions.append(np.array([*texts, ""], dtype=object)[cells].tolist())
    joined = [
        " AND ".join(filter(None, row)) or "anything" for row in zip(*conditions, strict=True)
    ]
    return joined, (~np.isnan(rows[:, shown])).sum(1)
