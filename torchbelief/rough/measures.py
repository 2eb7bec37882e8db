"""Approximations, and how well subsets of the columns decide the class.

Every function takes the options that `torchbelief.rough` describes.
"""

from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchbelief.kernels import distances_cpu
from torchbelief.rough import metrics
from torchbelief.rough.genetic import fitness_of
from torchbelief.rough.options import prepare
from torchbelief.rough.pawlak import Partitions
from torchbelief.rough.table import Table

MAX_MATRIX_CELLS = 2**28


def positive_region(
    X: Any, y: Any, columns: Any = None, radius: float | None = None, **options: Any
) -> Any:
    """For each row, whether all rows that are alike on `columns` share its class.

    Examples
    --------
    >>> positive_region([["a"], ["a"], ["b"]], [0, 1, 1])
    array([False, False,  True])
    """
    table, system = prepare(X, y, radius, **options)
    return _like(X, system.positive(table.subset(columns)[None])[0])


def approximations(
    X: Any, y: Any, columns: Any = None, radius: float | None = None, **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The lower and the upper approximation of each class, as booleans (rows, classes).

    A row is in the lower if all rows like it have the class, and in the upper if any does.
    """
    table, system = prepare(X, y, radius, **options)
    members = table.labels[:, None] == np.arange(len(table.classes))
    if type(system) is Partitions:
        blocks, possible = system.planes.blocks(table.subset(columns)), np.zeros_like(members)
        possible[blocks, table.labels] = True
        possible = possible.take(blocks, 0)
    else:  # without blocks, each class is set against all others
        sure = [positive_region(table.cells, own, columns, radius, **options) for own in members.T]
        possible = members | ~np.transpose(sure)
    certain = possible & (np.count_nonzero(possible, 1) == 1)[:, None]
    index = getattr(table.cells, "index", None)
    return pd.DataFrame(certain, index, table.classes), pd.DataFrame(possible, index, table.classes)


def dependency(
    X: Any, y: Any, columns: Any = None, radius: float | None = None, **options: Any
) -> float:
    """The share of the rows that are in the positive region."""
    table, system = prepare(X, y, radius, **options)
    return float(system.counts(table.subset(columns)[None])[0] / len(table.labels))


def significance(
    X: Any, y: Any, columns: Any = None, radius: float | None = None, **options: Any
) -> Any:
    """How far the dependency falls without `columns`; by default a Series, without each in turn."""
    table, system = prepare(X, y, radius, **options)
    dropped = (
        np.eye(len(table.names), dtype=bool) if columns is None else table.subset(columns)[None]
    )
    losses = (system.region.sum() - system.counts(~dropped)) / len(table.labels)
    return (
        pd.Series(losses, table.names, name="significance") if columns is None else float(losses[0])
    )


def positive_count(
    X: Any, y: Any, subsets: Any, radius: float | None = None, **options: Any
) -> Any:
    """The size of each subset's positive region: (P,) from booleans (P, m). A tensor if X is one.

    Examples
    --------
    >>> positive_count([[0.0, 0.0], [0.1, 0.9]], [0, 1], [[1, 0], [0, 1]], radius=0.2)
    array([0, 2])
    """
    table, system = prepare(X, y, radius, **options)
    return _like(X, system.counts(table.subsets(subsets)))


def fitness(X: Any, y: Any, subsets: Any, radius: float | None = None, **options: Any) -> Any:
    r"""The genetic search's fitness of each subset, (P,). With k of the m columns:

    .. math:: F = \frac{2 (1 - k / m)}{1 + \exp(15 (0.9 - \gamma))}
    """
    table, system = prepare(X, y, radius, **options)
    masks = table.subsets(subsets)
    return _like(X, fitness_of(system.counts(masks) / len(table.labels), masks.mean(1)))


def distances(
    X: Any, subsets: Any = None, metric: str = "l2", *, missing: str | None = None
) -> Any:
    """Float64 distances between the rows on each subset, (P, n, n); or (n, n) on all columns.

    Rows that differ in a nominal column are infinitely far apart. A tensor if X is one.
    """
    table = Table.of(X, None, missing)
    masks = table.subset(None)[None] if subsets is None else table.subsets(subsets)
    _check_size(len(table.labels), len(masks), "subsets; positive_count needs no such matrix")
    (values, nominal), rows = table.values(missing), np.arange(len(table.labels))
    metric, which = metrics.checked_metric(metric), 0 if subsets is None else slice(None)
    if isinstance(X, Tensor) and not X.is_cpu:
        *fields, bits, index = (
            torch.tensor(own, device=X.device)
            for own in (values, nominal, table.labels, masks, rows)
        )
        return metrics.distances(metrics.Points(*fields), bits, metric, index)[which]
    return _like(X, distances_cpu.distances(values, nominal, masks, metric, rows)[which])


def discernibility_matrix(X: Any, y: Any, **options: Any) -> np.ndarray:
    """Booleans (n, n, m): the columns that differ, for each pair that must be told apart."""
    table, system = prepare(X, y, None, **options, tolerance=0)
    _check_size(len(table.labels), len(table.names), "columns; reducts needs no such matrix")
    return cast(Partitions, system).discernibility()


def _check_size(n_rows: int, depth: int, advice: str) -> None:
    if n_rows**2 * depth > MAX_MATRIX_CELLS:
        raise ValueError(
            f"the limit is {MAX_MATRIX_CELLS:,} cells, and these are {n_rows:,} rows squared by "
            f"{depth:,} {advice}"
        )


def _like(X: Any, result: np.ndarray) -> Any:
    return torch.as_tensor(result, device=X.device) if isinstance(X, Tensor) else result
