"""Joining columns of integer codes, with each join's size known before it is made."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

# A table indexed by the key beats hashing while it has at most this many places for each row.
_PLACES_PER_ROW = 16


class Index:
    """Rows in groups of equal keys. With no key column, all rows form one group."""

    def __init__(self, columns: Sequence[np.ndarray] | np.ndarray, n_rows: int) -> None:
        self._steps: list[tuple[np.ndarray, int, Any]] = []
        self.groups, self.n_groups = np.zeros(n_rows, np.int32), 1
        for column in columns:
            ranks, size = _ranks(column, int(column.max(initial=0)) + 1)
            keys = self.groups * np.int64(size) + ranks[column]
            if self.n_groups == 1:
                table, self.groups, self.n_groups = None, keys.astype(np.int32), size
            elif self.n_groups * size <= _PLACES_PER_ROW * n_rows + 4096:
                table, self.n_groups = _ranks(keys, self.n_groups * size)
                self.groups = table[keys]
            else:
                groups, distinct = pd.factorize(keys)
                table, self.n_groups = pd.Index(distinct), len(distinct)
                self.groups = groups.astype(np.int32)
            self._steps.append((ranks, size, table))

    def find(self, columns: Sequence[np.ndarray] | np.ndarray, n_rows: int) -> np.ndarray:
        """The group of each key, or -1."""
        groups = np.zeros(n_rows, np.int32)
        for column, (ranks, size, table) in zip(columns, self._steps, strict=True):
            rank = ranks.take(column, mode="clip")
            if table is None:
                groups = np.where(groups < 0, groups, rank)
                continue
            keys = groups * np.int64(size) + rank
            keys[(groups | rank) < 0] = -1
            groups = table[keys] if isinstance(table, np.ndarray) else table.get_indexer(keys)
        return groups

    @cached_property
    def counts(self) -> np.ndarray:
        """Each group's size; and a last 0, for -1."""
        return np.bincount(self.groups, minlength=self.n_groups + 1)

    @cached_property
    def order(self) -> np.ndarray:
        # Sorting pairs as single numbers is several times quicker than a stable argsort.
        pairs = self.groups.astype(np.int64) << 32 | np.arange(len(self.groups))
        return np.sort(pairs).astype(np.int32)

    @cached_property
    def firsts(self) -> np.ndarray:
        """Each group's first row; and a last -1."""
        rows = np.full(self.n_groups + 1, -1, np.int32)
        rows[self.groups[::-1]] = np.arange(len(self.groups))[::-1]
        return rows

    def first_rows(self, columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        return self.firsts[self.find(columns, len(columns[0]))]

    def first_repeat(self) -> tuple[int, int] | None:
        if self.n_groups >= len(self.groups):
            return None
        row = int((self.firsts[self.groups] != np.arange(len(self.groups))).argmax())
        return int(self.firsts[self.groups[row]]), row

    def expand(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All pairs of a place in `groups` and a row of that group."""
        if self.n_groups == len(self.groups):
            places = np.flatnonzero(groups >= 0)
            return places, self.firsts[groups[places]]
        counts = self.counts[groups]
        places = np.repeat(np.arange(len(groups)), counts)
        shifts = np.cumsum(self.counts)[groups] - np.cumsum(counts)
        return places, self.order[shifts[places] + np.arange(len(places))]


def _ranks(keys: np.ndarray, size: int) -> tuple[np.ndarray, int]:
    """A table of ranks, with -1 for other keys and at the end; and the number of ranks."""
    present = np.zeros(size + 1, bool)
    present[keys] = True
    distinct = np.flatnonzero(present)
    table = np.full(size + 1, -1, np.int32)
    table[distinct] = np.arange(len(distinct))
    return table, len(distinct)


def free_memory() -> int:
    """In bytes, within the limit of a container."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no container, or no limit
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
