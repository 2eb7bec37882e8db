"""Columns as small whole numbers: 0 for a gap, and otherwise a rank from 1."""

from typing import NamedTuple

import numpy as np

MOST_LEVELS = 4095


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
        return np.array([len(own) for own in self.values])

    def codes(self, table: np.ndarray, used: np.ndarray | None = None) -> np.ndarray:
        """(columns, rows). Columns that are not `used` are all gaps."""
        codes = np.zeros(table.shape[::-1], np.uint16)
        for index in range(len(codes)) if used is None else np.unique(used):
            column, values = table[:, index], self.values[index]
            if len(values):
                ranks = np.searchsorted(values[:-1], column)
                known = values[ranks] == column if self.nominal[index] else ~np.isnan(column)
                codes[index] = (ranks + 1) * known
        return codes
