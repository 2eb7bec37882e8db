"""Delimited text as columns of cells, a block of rows at a time."""

import re
from collections.abc import Iterator
from functools import reduce
from itertools import chain, islice
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchbelief.tables.columns import refuse_repeats
from torchbelief.tables.layout import Layout, even_spaces, find_layout
from torchbelief.tables.options import Reading

MOST_CHARACTERS_IN_LINE = 2**24
_LINES_TO_JUDGE = 2000
_BLOCK_CHARACTERS = 2**22
_MOST_LINES_IN_CELL = 10_000


class Delimited:
    """`n_empty` counts the rows so far that had only separators."""

    def __init__(self, file: TextIO, reading: Reading) -> None:
        self._file, self.n_empty, self.n_rows = file, 0, 0
        lines, size = [], 0
        for line in islice(self._lines(), reading.skip_lines, reading.skip_lines + _LINES_TO_JUDGE):
            lines.append(line)
            if (size := size + len(line)) > MOST_CHARACTERS_IN_LINE:
                break
        self.layout = find_layout(lines, reading)
        names = [name for name in self.layout.names if name]
        refuse_repeats(names, set(names))
        self._head = "".join(lines[self.layout.first_line :])

    def _lines(self) -> Iterator[str]:
        while line := self._file.readline(MOST_CHARACTERS_IN_LINE + 1):
            if len(line) > MOST_CHARACTERS_IN_LINE:
                raise ValueError(f"a line has over {MOST_CHARACTERS_IN_LINE:,} characters")
            yield line

    def blocks(self) -> Iterator[list[pa.ChunkedArray]]:
        """At least one, of trimmed cells."""
        rest = iter(lambda: self._file.read(_BLOCK_CHARACTERS), "")
        for text in chain([self._head + next(rest, "")], rest):
            parts, n_quotes = [text], text.count('"')
            for line in islice(self._lines(), _MOST_LINES_IN_CELL):  # on to the end of a row
                parts.append(line)
                if not (n_quotes := n_quotes + line.count('"')) % 2:
                    break
            yield self._filled([_trim(own) for own in self._split("".join(parts)).columns])

    def _split(self, body: str) -> pa.Table:
        separator, positions = self.layout.separator, [*map(str, range(len(self.layout.names)))]
        body = even_spaces(body) if separator == " " else body
        # An open quote would silently swallow the rows after it, and this last one with them.
        last_row, wrong = separator.join(positions), []

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f" \t\x1a{separator}") and not row.text.startswith("# "):
                wrong.append(row)
            return "error" if wrong else "skip"

        content = f"{body}\n{last_row}\n".encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    column_names=positions, block_size=len(content), use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, newlines_in_values=True, invalid_row_handler=judge
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
            )
        except pa.ArrowInvalid:
            if not wrong:
                raise
            raise ValueError(_describe(wrong[0], self.layout, last_row)) from None
        if table.slice(len(table) - 1).to_pylist() != [
            dict(zip(positions, positions, strict=True))
        ]:
            row = self.n_rows + len(table) - 1
            raise ValueError(f"a quote opens in row {row} (counted from 0) and never closes")
        return table.slice(0, len(table) - 1)

    def _filled(self, cells: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
        """Without empty rows, and the header again where files were joined."""
        if len(cells) > 1:
            keep = reduce(pc.or_, (pc.not_equal(column, "") for column in cells))
            self.n_empty += len(keep) - pc.sum(keep, min_count=0).as_py()
            if pc.any(pc.equal(cells[-1], self.layout.names[-1])).as_py():
                differs = map(pc.not_equal, cells, self.layout.names)
                keep = pc.and_(keep, reduce(pc.or_, differs))
            if not pc.all(keep).as_py():
                cells = [column.filter(keep) for column in cells]
        self.n_rows += len(cells[0])
        return cells


def _describe(row: pyarrow.csv.InvalidRow, layout: Layout, last_row: str) -> str:
    shown = re.split("[\r\n]", row.text)[0][:100]
    if row.text.rstrip().endswith(f"\n{last_row}"):
        return f"a quote opens in the row {shown!r} and never closes"
    return (
        f"the row {shown!r} has {row.actual_columns} cells where the table has "
        f"{row.expected_columns}, separated by {layout.separator!r}; mend it, or set --separator "
        "or --skip-lines"
    )


def _trim(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pc.any(pc.starts_with(cells, " ")).as_py():  # the parser keeps quotes that follow a space
        cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
    return pc.utf8_trim_whitespace(cells)
