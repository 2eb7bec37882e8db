"""Columns as small whole numbers: 0 for a gap, and otherwise a rank from 1."""

from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.runtime import kernel, run_in_parts

MOST_LEVELS = 4095
_CELLS_PER_TASK = 1 << 18


class Levels(NamedTuple):
    """For each column, the largest value of each rank; or the categories that have a rank.

    Beyond `MOST_LEVELS`, neighbouring numbers share a rank, and rare categories count as gaps.
    """

    values: list[np.ndarray]
    nominal: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, nominal: np.ndarray) -> "Levels":
        values = []
        for column, is_nominal in zip(table.T, nominal, strict=True):
            distinct, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if len(distinct) > MOST_LEVELS and is_nominal:
                distinct = np.sort(distinct[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])
            elif len(distinct) > MOST_LEVELS:
                quantiles = np.linspace(0, counts.sum(), MOST_LEVELS + 1)[1:]
                distinct = np.unique(distinct[np.searchsorted(counts.cumsum(), quantiles)])
            values.append(distinct)
        return cls(values, nominal)

    @property
    def sizes(self) -> np.ndarray:
        return np.array(list(map(len, self.values)))

    def codes(self, table: np.ndarray, used: np.ndarray | None = None) -> np.ndarray:
        """(columns, rows). Columns that are not `used` are all gaps."""
        codes = np.zeros(table.shape[::-1], np.uint16)
        columns = np.arange(len(codes)) if used is None else np.flatnonzero(np.bincount(used))
        values, ends = np.concatenate(self.values), self.sizes.cumsum()

        def task(first: int, last: int) -> None:
            cells = np.ascontiguousarray(table.T[own := columns[first:last]])
            _rank(cells, own, values, ends, self.nominal, codes)

        n_rows = max(len(table), 1)
        run_in_parts(task, len(columns), 100 * n_rows, _CELLS_PER_TASK // n_rows + 1)
        return codes


@kernel
def _rank(cells: Any, columns: Any, values: Any, ends: Any, nominal: Any, codes: Any) -> None:
    for place, column in enumerate(columns):
        own = values[ends[column - 1] if column else 0 : ends[column]]
        for row in range(cells.shape[1] if len(own) else 0):
            cell, rank, size = cells[place, row], 0, len(own)
            while size > 1:  # a binary search without a branch to mispredict
                half = size // 2
                rank, size = rank + half * (own[rank + half - 1] < cell), size - half
            known = own[rank] == cell if nominal[column] else cell == cell
            codes[column, row] = (rank + 1) * known
