"""From an estimator's `references` and `grades` parameters to reference values."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from torchbelief.estimators.inputs import to_numpy
from torchbelief.rules.attributes import (
    MAX_REFERENCES,
    checked_grid,
    place_references,
    without_strays,
)
from torchbelief.rules.rounding import widened
from torchbelief.tables import Columns
from torchbelief.tables.columns import listing


def per_column(setting: Any, columns: Columns, default: Any, name: str) -> list[Any]:
    """A value for each column, from a dict by column name or a sequence in column order."""
    if isinstance(setting, Mapping):
        given = {str(key): value for key, value in setting.items()}
        if unknown := [key for key in given if key not in columns.names]:
            raise ValueError(
                f"{name} names {listing(unknown)}; the columns are {listing(columns.names)}"
            )
        return [given.get(column, default) for column in columns.names]
    if (
        isinstance(setting, str)
        or not hasattr(setting, "__len__")
        or len(setting) != len(columns.names)
    ):
        raise ValueError(
            f"{name} must be a dict by column name, or have one entry for each of "
            f"{len(columns.names)} columns; found {setting!r}"
        )
    return list(to_numpy(setting))


def grid_for(
    setting: Any, values: np.ndarray, counts: np.ndarray, spacing: str, name: str, short: bool
) -> np.ndarray:
    """Reference values from a list of them in any order, or from their number.

    With `short`, those that are placed here pass over strays, and are rounded for reading.
    """
    if isinstance(setting, Integral):
        if not 2 <= int(setting) <= MAX_REFERENCES:
            raise ValueError(f"{name} must number from 2 to {MAX_REFERENCES}; found {setting}")
        placed = place_references(
            without_strays(values) if short else values, counts, int(setting), spacing
        )
        return widened(placed) if short else placed
    grid = np.asarray(to_numpy(setting))
    if grid.ndim != 1 or grid.dtype.kind not in "iuf" or len(grid) < 2:
        raise ValueError(
            f"{name} must be a whole number, or a list of 2 or more; found {setting!r}"
        )
    return checked_grid(np.sort(grid), name)


def references_for(
    setting: Any,
    default: int,
    spacing: str,
    columns: Columns,
    rows: np.ndarray,
    counts: np.ndarray,
    short: bool = False,
) -> list[np.ndarray | None]:
    """Reference values for each numeric column, and None for each categorical one."""
    if isinstance(setting, str) and setting == "auto":
        setting = default
    if isinstance(setting, Integral):
        setting = [setting] * len(columns.names)
    settings = per_column(setting, columns, default, "references")
    return [
        None
        if categories is not None
        else grid_for(own, values, counts, spacing, f"the references of {name!r}", short)
        for name, categories, own, values in zip(
            columns.names, columns.categories, settings, rows.T, strict=True
        )
    ]


def grades_for(
    setting: Any,
    default: int,
    spacing: str,
    targets: np.ndarray,
    counts: np.ndarray,
    name: str,
    short: bool = False,
) -> np.ndarray:
    """A regression's grades. `name` describes the target."""
    setting = default if isinstance(setting, str) and setting == "auto" else setting
    grades = grid_for(setting, targets, counts, spacing, "grades", short)
    check_span(grades, without_strays(targets) if short else targets, name, slack=0.05)
    if len(grades) == 1:  # a constant target
        grades = grades + np.array([-1, 0, 1]) * max(1.0, abs(grades[0]))
    return grades


def check_span(grades: np.ndarray, targets: np.ndarray, name: str, slack: float) -> None:
    """Targets may lie beyond the grades by `slack` times their range."""
    if np.abs(targets - targets.clip(grades[0], grades[-1])).max() > slack * np.ptp(grades):
        raise ValueError(
            f"grades run from {grades[0]:g} to {grades[-1]:g}, and so cannot express "
            f"{name}, which runs from {targets.min():g} to {targets.max():g}"
        )
