"""One block of delimited text as columns: of cells, or of numbers where all are plain."""

import re
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchbelief.tables.cells import GAPS_AMONG_NUMBERS
from torchbelief.tables.layout import Layout, even_spaces

Types: TypeAlias = Mapping[int, pa.DataType]  # by position


class Block(NamedTuple):
    table: pa.Table  # its text is trimmed
    n_empty: int  # rows that had only separators


class Splitter:
    def __init__(self, layout: Layout) -> None:
        self._names, self._separator = layout.names, layout.separator
        self._positions = [*map(str, range(len(layout.names)))]
        # An open quote would silently swallow the rows after it, and this last one with them.
        self._last_row = f"\n{layout.separator.join(self._positions)}"

    def cells(self, text: str, first_row: int) -> Block:
        """Without empty rows, and the header again where files were joined."""
        wrong = []

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f" \t\x1a{self._separator}") and not row.text.startswith("# "):
                wrong.append(row)
            return "error" if wrong else "skip"

        try:
            table = self._parse(self._encode(text), {}, judge)
        except pa.ArrowInvalid:
            if not wrong:
                raise
            raise ValueError(self._describe(wrong[0])) from None
        if not self._is_closed(table):
            row = first_row + len(table) - 1
            raise ValueError(f"a quote opens in row {row} (counted from 0) and never closes")
        table = _trimmed(table, {})
        if len(cells := table.columns) == 1:
            return Block(table, 0)
        keep = reduce(pc.or_, (pc.not_equal(column, "") for column in cells))
        n_empty = len(keep) - _count(keep)
        if _count(pc.equal(cells[-1], self._names[-1])):
            keep = pc.and_(keep, reduce(pc.or_, map(pc.not_equal, cells, self._names)))
        return Block(table if _count(keep) == len(keep) else table.filter(keep), n_empty)

    def numbers(self, text: str, types: Types) -> Block | None:
        """The same rows, several times faster; or None if one needs a look at its text."""
        if not types:
            return None
        content, parsed = self._encode(text), types
        if pa.int64() in types.values() and _may_have_code(content, self._separator):
            parsed = {index: own for index, own in types.items() if own != pa.int64()}
        try:
            table = self._parse(content, parsed, None)
            if '"' in text and not self._is_closed(table):
                return None
            table = _trimmed(table, parsed)
            for index in types.keys() - parsed.keys():
                if (numbers := _whole_numbers(table[index])) is None:
                    return None
                table = table.set_column(index, str(index), numbers)
        except pa.ArrowInvalid:
            return None
        if all(self._may_hold_name(table, index, types) for index in range(len(self._names))):
            return None
        if len(self._names) == 1 or not all(table[index].null_count for index in types):
            return Block(table, 0)
        gaps = (
            own.is_null() if index in types else pc.equal(own, "")
            for index, own in enumerate(table.columns)
        )
        n_empty = _count(is_empty := reduce(pc.and_, gaps))
        if not n_empty:
            return Block(table, 0)
        # A row with NA in each cell is no empty row, but the parser makes no difference.
        bare_row = re.escape(f"\n{self._separator * (len(self._names) - 1)}") + "(?![^\r\n])"
        if '"' in text or n_empty != len(re.findall(bare_row, f"\n{text}")):
            return None
        return Block(table.filter(pc.invert(is_empty)), n_empty)

    def _encode(self, text: str) -> bytes:
        body = even_spaces(text) if self._separator == " " else text
        return f"{body}{self._last_row}\n".encode()

    def _parse(self, content: bytes, types: Types, judge: Any) -> pa.Table:
        kinds = {own: types.get(index, pa.string()) for index, own in enumerate(self._positions)}
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=self._positions, block_size=len(content), use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, newlines_in_values=True, invalid_row_handler=judge
            ),
            pyarrow.csv.ConvertOptions(
                column_types=kinds, null_values=GAPS_AMONG_NUMBERS, check_utf8=False
            ),
        )

    def _is_closed(self, table: pa.Table) -> bool:
        last = (str(column[-1].as_py()) for column in table.columns)
        return all(
            cell in (own, f"{own}.0") for cell, own in zip(last, self._positions, strict=True)
        )

    def _may_hold_name(self, table: pa.Table, index: int, types: Types) -> bool:
        if (name := self._names[index]) in GAPS_AMONG_NUMBERS and index in types:
            return table[index].null_count > 0
        try:
            return bool(_count(pc.equal(table[index], pa.scalar(name).cast(table[index].type))))
        except pa.ArrowInvalid:
            return False

    def _describe(self, row: pyarrow.csv.InvalidRow) -> str:
        shown = re.split("[\r\n]", row.text)[0][:100]
        if row.text.rstrip().endswith(self._last_row):
            return f"a quote opens in the row {shown!r} and never closes"
        return (
            f"the row {shown!r} has {row.actual_columns} cells where the table has "
            f"{row.expected_columns}, separated by {self._separator!r}; mend it, or set "
            "--separator or --skip-lines"
        )


def _count(flags: pa.ChunkedArray) -> int:
    return sum(chunk.true_count for chunk in flags.chunks)


def _may_have_code(content: bytes, separator: str) -> bool:
    """Whether a cell may start like 007 or 0x7. Those are codes, but the parser takes them."""
    codes = np.frombuffer(b"\n" + content, np.uint8)
    before, after = codes[:-2], codes[2:]
    starts = (before <= ord('"')) | (before == ord(separator))  # line breaks, spaces and quotes
    goes_on = (after - ord("0") <= 9) | (after == ord("x"))
    return bool((starts & goes_on & (codes[1:-1] == ord("0"))).any())


def _whole_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    if _count(pc.and_(pc.starts_with(cells, "0"), pc.not_equal(cells, "0"))):
        return None
    is_gap = pc.is_in(cells, pa.array(GAPS_AMONG_NUMBERS))
    return pc.if_else(is_gap, None, cells).cast(pa.int64())


def _trimmed(table: pa.Table, types: Types) -> pa.Table:
    """Without the last row, and the spaces around text."""
    table = table.slice(0, len(table) - 1)
    if len(types) == table.num_columns:
        return table
    columns = [own if index in types else _trim(own) for index, own in enumerate(table.columns)]
    return pa.Table.from_arrays(columns, schema=table.schema)


def _trim(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if _count(pc.starts_with(cells, " ")):  # the parser keeps quotes that follow a space
        cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
    return pc.utf8_trim_whitespace(cells)
