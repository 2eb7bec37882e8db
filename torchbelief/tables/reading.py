"""Reading a table from a CSV or Parquet file."""

import io
import math
import os
import re
from collections.abc import Callable, Collection
from functools import reduce
from itertools import islice
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchbelief.tables.cells import TextColumn
from torchbelief.tables.columns import Columns, Lookup, refuse_repeats
from torchbelief.tables.layout import Layout, find_layout

PARQUET_SUFFIXES = (".parquet", ".pq")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_LINES_TO_JUDGE = 2000
_CHARACTERS_TO_JUDGE = 2**24


def read_table(
    path: str | os.PathLike[str],
    *,
    like: Columns | None = None,
    as_text: Collection[str] = (),
    worded: Collection[str] = (),
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read a Parquet file, or delimited text with a header line.

    The separator, the decimal mark and the encoding are found from the file. Titles above the
    header and empty rows are passed over; ``attrs["empty_rows"]`` counts those that had only
    separators. What is ambiguous raises a `ValueError` that says where.

    Parameters
    ----------
    like : Columns, optional
        A fitted model's `columns_`. They are read as the kinds that it was fitted on, and any
        other columns as text.
    as_text : collection of str
        Columns to leave as text, whatever they hold.
    worded : collection of str
        Columns of numbers that are left as text if they hold any word.
    decimal : {".", ","}, optional
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"the decimal mark must be '.' or ','; found {decimal!r}")

    def convert(columns: list[TextColumn], separator: str) -> pd.DataFrame:
        kinds = _known_kinds(columns, like, as_text)
        places = map(Lookup([column.name for column in columns]).find, worded)
        kinds |= {index: () for index in places if index is not None and not columns[index].marks}
        return _convert(columns, kinds, decimal, separator)

    return _read(Path(path), convert)


def read_texts(path: str | os.PathLike[str]) -> pd.DataFrame:
    """`read_table`, with the cells of delimited text left as they were typed."""
    return _read(
        Path(path), lambda columns, _: pa.table({c.name: c.cells for c in columns}).to_pandas()
    )


def _read(path: Path, convert: Callable[[list[TextColumn], str], pd.DataFrame]) -> pd.DataFrame:
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return pd.read_parquet(path)
        columns, separator, n_empty = _read_cells(path.read_bytes())
        table = convert(columns, separator)
        if n_empty:
            table.attrs["empty_rows"] = n_empty
        return table
    except (ValueError, pa.ArrowException) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def read_text(path: Path) -> str:
    """A text file in any usual encoding."""
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if "\0" in (text := _decode(path.read_bytes())):
        raise ValueError(f"cannot read {path}: it is not text")
    return text


def _decode(content: bytes) -> str:
    # On a short table with a few symbols, the library ranks other code pages above valid UTF-8.
    readings = charset_normalizer.from_bytes(content, threshold=math.inf)
    return str(min(readings, key=lambda r: "utf_8" not in r.could_be_from_charset, default="\0"))


def _read_cells(content: bytes) -> tuple[list[TextColumn], str, int]:
    if "\0" in (text := _decode(content)):
        raise ValueError("it is not text; tables are read from CSV and .parquet files")
    lines = list(islice(io.StringIO(text[:_CHARACTERS_TO_JUDGE], newline=""), _LINES_TO_JUDGE))
    layout = find_layout(lines)
    names = [name for name in layout.names if name]
    refuse_repeats(names, set(names))

    body = text[sum(map(len, lines[: layout.first_line])) :]
    cells = [_trim(column) for column in _split(body, layout).columns]
    filled = [pc.not_equal(column, "") for column in cells]
    rows = reduce(pc.or_, filled)
    n_empty = 0 if len(cells) == 1 else len(rows) - pc.sum(rows, min_count=0).as_py()
    if n_empty:
        cells = [column.filter(rows) for column in cells]
    columns = [
        TextColumn(name or f"Unnamed: {index}", column)
        for index, (name, column, used) in enumerate(zip(layout.names, cells, filled, strict=True))
        if name or pc.any(used).as_py()
    ]
    return columns, layout.separator, n_empty


def _split(body: str, layout: Layout) -> pa.Table:
    positions = [str(index) for index in range(len(layout.names))]
    # An open quote would silently swallow the rows after it, and this last one with them.
    last_row = layout.separator.join(positions)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(f"{body}\n{last_row}\n".encode()),
        pyarrow.csv.ReadOptions(column_names=positions, block_size=_CHARACTERS_TO_JUDGE),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            invalid_row_handler=lambda row: (
                "error" if row.text.strip(f" \t{layout.separator}") else "skip"
            ),
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
    )
    if table.slice(len(table) - 1).to_pylist() != [dict(zip(positions, positions, strict=True))]:
        raise ValueError(f"a quote opens in row {len(table) - 1} (counted from 0) and never closes")
    return table.slice(0, len(table) - 1)


def _trim(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pc.any(pc.starts_with(cells, " ")).as_py():  # the parser keeps quotes that follow a space
        cells = pc.replace_substring_regex(cells, r'^ +"(.*)" *$', r"\1")
    return pc.utf8_trim_whitespace(cells)


def _known_kinds(
    columns: list[TextColumn], like: Columns | None, as_text: Collection[str]
) -> dict[int, Collection[str] | None]:
    """By position: None for numbers, or the known categories. The rest are left to be guessed."""
    lookup = Lookup([column.name for column in columns])
    kinds: dict[int | None, Collection[str] | None] = dict.fromkeys(map(lookup.find, as_text), ())
    if like is not None and like.named:
        kinds = dict.fromkeys(range(len(columns)), ())
        kinds.update(zip(map(lookup.find, like.names), like.categories, strict=True))
    elif like is not None and len(like.names) == len(columns):
        kinds.update(enumerate(like.categories))
    return {index: kind for index, kind in kinds.items() if index is not None}


def _convert(
    columns: list[TextColumn],
    kinds: dict[int, Collection[str] | None],
    decimal: str | None,
    separator: str,
) -> pd.DataFrame:
    numeric = [
        column
        for index, column in enumerate(columns)
        if (kinds[index] is None if index in kinds else column.holds_numbers())
    ]
    shown = {mark for column in numeric if len(column.marks) == 1 for mark in column.marks}
    if decimal is None and len(shown) == 1:
        (decimal,) = shown
    elif decimal is None and not shown and separator == ",":
        decimal = "."
    converted = {
        column.name: column.as_numbers(decimal)
        if column in numeric
        else column.as_categories(kinds.get(index))
        for index, column in enumerate(columns)
    }
    table = pa.table(converted).to_pandas()
    return (
        table[:-1]
        if _ends_in_totals(table, [column.name for column in numeric], columns)
        else table
    )


def _ends_in_totals(table: pd.DataFrame, numeric: list[str], columns: list[TextColumn]) -> bool:
    """Whether the last row says "total", and holds the sum of a column above it."""
    if len(table) < 3 or not any(_TOTAL.fullmatch(c.cells[-1].as_py()) for c in columns):
        return False
    return bool(np.isclose(table[numeric][:-1].sum(), table[numeric].iloc[-1], rtol=1e-4).any())
