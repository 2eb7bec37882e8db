"""From the blocks of delimited text to tables of numbers and categories."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchbelief.tables.cells import NumberColumn, TextColumn, plain_type
from torchbelief.tables.columns import Lookup, listing
from torchbelief.tables.delimited import Delimited
from torchbelief.tables.options import Reading
from torchbelief.tables.splitting import Block, Types

_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean|合计|总计|平均):?", re.IGNORECASE)
_CELLS_TO_SAMPLE, _LEAST_ROWS_TO_SAMPLE = 400, 10


def as_typed(source: Delimited, block: Block) -> pd.DataFrame:
    """With the cells left as they were typed."""
    return pa.table({own.name: own.cells for own in _columns(source, block, None, 0)}).to_pandas()


def _names(source: Delimited) -> list[str]:
    return [name or f"Unnamed: {index}" for index, name in enumerate(source.layout.names)]


def _columns(source: Delimited, block: Block, missing: Any, first_row: int) -> list[Any]:
    """Without those that have neither a name nor a cell."""
    columns: list[Any] = []
    for given, name, cells in zip(
        source.layout.names, _names(source), block.table.columns, strict=True
    ):
        if not pa.types.is_string(cells.type):
            columns.append(NumberColumn(name, cells))
        elif given or pc.any(pc.not_equal(cells, "")).as_py():
            columns.append(TextColumn(name, cells, missing, first_row))
    return columns


class Converter:
    """What one block shows of the file holds for the next."""

    def __init__(self, source: Delimited, reading: Reading, notes: list[str]) -> None:
        self._source, self._reading, self._notes = source, reading, notes
        self._decimal, self._n_rows, self._sums = reading.decimal, 0, 0.0
        notes += source.layout.notes

    def frames(self, whole: bool) -> Iterator[pd.DataFrame]:
        source, types = self._source, self._plain_types()
        blocks = iter([source.whole(types)]) if whole else source.blocks(types)
        block: Any = next(blocks)
        n_empty = 0
        while block is not None:
            n_empty += block.n_empty
            columns = _columns(source, block, self._reading.missing, self._n_rows)
            table, block = self._convert(columns), next(blocks, None)
            self._n_rows += len(table)
            if block is not None:
                self._sums = self._sums_with(table)
            elif self._ends_in_totals(table, columns):
                self._notes.append("passed over the last row, which sums up the others")
                table = table[:-1]
            yield table
        if n_empty:
            self._notes.append(f"passed over {n_empty} rows with no cell filled")

    def _plain_types(self) -> Types:
        """By position, for the columns of numbers that the parser may convert by itself."""
        layout, like = self._source.layout, self._reading.like
        by_position = like is not None and not like.named
        if self._reading.missing is not None or (by_position and not all(layout.names)):
            return {}
        kinds = self._given_kinds(_names(self._source))
        rows = layout.rows[: max(_CELLS_TO_SAMPLE // len(layout.names), _LEAST_ROWS_TO_SAMPLE)]
        return {
            index: kind
            for index, cells in enumerate(zip(*rows, strict=True))
            if kinds.get(index) is None and (kind := plain_type(cells)) is not None
        }

    def _given_kinds(self, names: list[str]) -> dict[int | None, Collection[str] | None]:
        """By position: None for numbers, or the known categories. The rest are left to a guess."""
        reading, like = self._reading, self._reading.like
        kinds: dict[int | None, Collection[str] | None] = {}
        if like is not None and like.named:
            kinds = dict.fromkeys(range(len(names)), ())
            kinds.update(zip(places(like.names, names), like.categories, strict=True))
        elif like is not None and len(like.names) == len(names):
            kinds.update(enumerate(like.categories))
        kinds |= dict.fromkeys(places(reading.as_numbers, names))
        kinds |= dict.fromkeys(places(reading.as_text, names), ())
        return kinds

    def _convert(self, columns: list[Any]) -> pd.DataFrame:
        names = [column.name for column in columns]
        chosen = [*self._reading.as_text, *self._reading.as_numbers]
        if None in (found := places(chosen, names)):
            raise ValueError(
                f"{chosen[found.index(None)]!r} is not a column; it has {listing(names)}"
            )
        kinds = self._given_kinds(names)
        for index in places(self._reading.worded, names):
            if index is not None and not columns[index].marks:
                kinds[index] = ()
        numeric = {
            column
            for index, column in enumerate(columns)
            if (kinds[index] is None if index in kinds else column.holds_numbers())
        }
        shown = {mark for column in numeric if len(column.marks) == 1 for mark in column.marks}
        if self._decimal is None and len(shown) == 1:
            (self._decimal,) = shown
        plain = not shown and self._source.layout.separator == ","
        converted = {
            column.name: column.as_numbers(self._decimal or ("." if plain else None))
            if column in numeric
            else column.as_categories(kinds.get(index))
            for index, column in enumerate(columns)
        }
        return pa.table(converted).to_pandas(use_threads=False)

    def _sums_with(self, table: pd.DataFrame) -> pd.Series:
        return table.select_dtypes("number").sum().add(self._sums, fill_value=0)

    def _ends_in_totals(self, table: pd.DataFrame, columns: list[Any]) -> bool:
        """Whether the last row says "total", and holds the sum or the mean of a column."""
        last = (own.cells[-1].as_py() for own in columns if isinstance(own, TextColumn))
        if self._n_rows < 3 or table.empty or not any(map(_TOTAL.fullmatch, last)):
            return False
        totals = table.select_dtypes("number").iloc[-1]
        sums = (self._sums_with(table) - totals)[totals.index]
        return bool(np.isclose([sums, sums / (self._n_rows - 1)], totals, rtol=1e-3).any())


def places(wanted: Collection[str], names: list[str]) -> list[int | None]:
    return list(map(Lookup(names).find, wanted)) if wanted else []
