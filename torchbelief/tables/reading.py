"""Reading a table from a file, whole or in batches."""

import io
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchbelief.tables import formats
from torchbelief.tables.cells import TextColumn
from torchbelief.tables.columns import Lookup, listing
from torchbelief.tables.delimited import Delimited
from torchbelief.tables.options import Reading
from torchbelief.tables.text import check_exists, open_text

_TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean|合计|总计|平均):?", re.IGNORECASE)
_HEAD_CHARACTERS, _HEAD_ROWS = 2**18, 100


def read_table(path: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read delimited text, a spreadsheet, or a Parquet, ARFF or KEEL file.

    The separator, the decimal mark, the encoding and the header are found from the file.
    ``attrs["notes"]`` lists what was passed over or made up. What is ambiguous raises a
    `ValueError` that says where.

    Parameters
    ----------
    separator, decimal, encoding : str, optional
        The separator " " stands for any run of spaces and tabs.
    header : bool, optional
        Whether there is one. Without it, the columns are column1, column2 and so on.
    names : list of str, optional
        Names for the columns, in place of any header.
    skip_lines : int
        Above the table.
    missing : list of str, optional
        The spellings of a gap, beside an empty cell, in place of ?, NA and their like.
    sheet : str, optional
        By default the largest.
    as_text, as_numbers : list of str
        Columns to read so, whatever they hold.
    like : Columns, optional
        A fitted model's `columns_`. They are read as the kinds that it was fitted on, and any
        other columns as text.
    worded : list of str
        Columns of numbers that are left as text if they hold any word.
    """
    notes: list[str] = []
    (table,) = read_batches(Path(path), Reading(**options), notes, whole=True)
    if notes:
        table.attrs["notes"] = notes
    return table


def read_batches(
    path: Path, reading: Reading, notes: list[str], whole: bool = False
) -> Iterator[pd.DataFrame]:
    """At least one. Spreadsheets and ARFF files are held whole. `notes` fills on the way."""
    with _opened(path, reading, notes) as (source, reading):
        if isinstance(source, Delimited):
            blocks = source.blocks()
            converter = _Converter(source, reading, notes)
            yield from converter.frames(iter([_joined(blocks)]) if whole else blocks)
            return
        if whole:
            source = [pd.concat(source, ignore_index=True)]
        yield from (retyped(table, reading) for table in source)


def read_head(path: Path, reading: Reading) -> pd.DataFrame:
    """Some first rows, with the cells of delimited text left as they were typed."""
    with _opened(path, reading, []) as (source, _):
        if not isinstance(source, Delimited):
            return retyped(next(iter(source)), reading).rename(columns=str)[:_HEAD_ROWS]
        return _as_typed(source, next(source.blocks()))[:_HEAD_ROWS]


def _as_typed(source: Delimited, block: list[pa.ChunkedArray]) -> pd.DataFrame:
    return pa.table({own.name: own.cells for own in _columns(source, block, None, 0)}).to_pandas()


def read_texts(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A table with a header, and the cells of delimited text left as they were typed."""
    with _opened(Path(path), Reading(header=True), []) as (source, _):
        if not isinstance(source, Delimited):
            return pd.concat(source)
        return _as_typed(source, _joined(source.blocks()))


@contextmanager
def _opened(path: Path, reading: Reading, notes: list[str]) -> Iterator[tuple[Any, Reading]]:
    """`Delimited` text, or typed tables."""
    check_exists(path)
    try:
        with ExitStack() as stack:
            if formats.is_parquet(path):
                parts = formats.parquet_parts(path)
                yield (own for part in parts for own in formats.parquet_batches(part)), reading
                return
            if path.suffix.lower() in formats.SPREADSHEET_SUFFIXES:
                text, choice = formats.sheet_as_text(path, reading.sheet)
                notes += choice
                file: Any = io.StringIO(text, newline="")
                reading = replace(reading, separator="\t", decimal=reading.decimal or ".")
            else:
                file = stack.enter_context(open_text(rereadable(path, stack), reading.encoding))
                if reading.encoding is None and not file.encoding.startswith("utf"):
                    notes.append(f"took the encoding to be {file.encoding}; --encoding overrides")
            is_arff = formats.is_arff(file.read(_HEAD_CHARACTERS))
            file.seek(0)
            yield [formats.read_arff(file.read())] if is_arff else Delimited(file, reading), reading
    except UnicodeError as error:
        raise ValueError(f"cannot read {path}: {error}; set --encoding") from None
    except (ValueError, EOFError, zlib.error, pa.ArrowException) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def rereadable(path: Path, stack: ExitStack) -> Path:
    """A pipe can be read only once, so it is copied."""
    if path.is_file() or path.is_dir() or not path.exists():
        return path
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table")
    with path.open("rb") as pipe, copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy


def retyped(table: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """The options that also apply to a file that declares its own types."""
    if reading.names is not None:
        table = table.set_axis(list(reading.names), axis=1)
    find = Lookup([*map(str, table.columns)]).find
    for place, (_, cells) in enumerate(table.items() if reading.like is None else []):
        if (
            isinstance(cells.dtype, pd.StringDtype)
            and cells[:100].str.fullmatch(r"-?\d+\.\d+").sum() > 8
        ):
            with suppress(ValueError):  # measurements that were saved as text
                table.isetitem(place, pd.to_numeric(cells))
    for gap in reading.missing or ():
        table = table.mask(table.isin([gap, pd.to_numeric(gap, "coerce")]))
    for index in {*map(find, reading.as_text)} - {None}:
        if table.dtypes.iloc[index].kind in "iuf":
            texts = pa.array(table.iloc[:, index]).cast(pa.string())
            table.isetitem(index, texts.to_pandas().array)
    for index in {*map(find, reading.as_numbers)} - {None}:
        table.isetitem(index, pd.to_numeric(table.iloc[:, index]))
    return table


def _joined(blocks: Iterator[list[pa.ChunkedArray]]) -> list[pa.ChunkedArray]:
    return [
        pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.string())
        for parts in zip(*blocks, strict=True)
    ]


def _columns(
    source: Delimited, block: list[pa.ChunkedArray], missing: Any, first_row: int
) -> list[TextColumn]:
    """Without those that have neither a name nor a cell."""
    return [
        TextColumn(name or f"Unnamed: {index}", cells, missing, first_row)
        for index, (name, cells) in enumerate(zip(source.layout.names, block, strict=True))
        if name or pc.any(pc.not_equal(cells, "")).as_py()
    ]


class _Converter:
    """Cells to numbers and categories. What one block shows of the file holds for the next."""

    def __init__(self, source: Delimited, reading: Reading, notes: list[str]) -> None:
        self._source, self._reading, self._notes = source, reading, notes
        self._decimal, self._n_rows, self._sums = reading.decimal, 0, 0.0
        notes += source.layout.notes

    def frames(self, blocks: Iterator[list[pa.ChunkedArray]]) -> Iterator[pd.DataFrame]:
        block: Any = next(blocks)
        while block is not None:
            columns = _columns(self._source, block, self._reading.missing, self._n_rows)
            table, block = self._convert(columns), next(blocks, None)
            numbers = table.select_dtypes("number")
            self._n_rows += len(table)
            self._sums = numbers.sum().add(self._sums, fill_value=0)
            if block is None and self._ends_in_totals(numbers, columns):
                self._notes.append("passed over the last row, which sums up the others")
                table = table[:-1]
            yield table
        if n_empty := self._source.n_empty:
            self._notes.append(f"passed over {n_empty} rows with no cell filled")

    def _kinds(self, columns: list[TextColumn]) -> dict[int | None, Collection[str] | None]:
        """By position: None for numbers, or the known categories. The rest are left to a guess."""
        reading, names = self._reading, [column.name for column in columns]
        find, like = Lookup(names).find, reading.like
        kinds: dict[int | None, Collection[str] | None] = {}
        if like is not None and like.named:
            kinds = dict.fromkeys(range(len(columns)), ())
            kinds.update(zip(map(find, like.names), like.categories, strict=True))
        elif like is not None and len(like.names) == len(columns):
            kinds.update(enumerate(like.categories))
        for name in (*reading.as_text, *reading.as_numbers):
            if (index := find(name)) is None:
                raise ValueError(f"{name!r} is not a column; it has {listing(names)}")
            kinds[index] = () if name in reading.as_text else None
        places = map(find, reading.worded)
        return kinds | {own: () for own in places if own is not None and not columns[own].marks}

    def _convert(self, columns: list[TextColumn]) -> pd.DataFrame:
        kinds = self._kinds(columns)
        numeric = [
            column
            for index, column in enumerate(columns)
            if (kinds[index] is None if index in kinds else column.holds_numbers())
        ]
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
        return pa.table(converted).to_pandas()

    def _ends_in_totals(self, numbers: pd.DataFrame, columns: list[TextColumn]) -> bool:
        """Whether the last row says "total", and holds the sum or the mean of a column."""
        last = (cell for column in columns for cell in column.cells[-1:].to_pylist())
        if self._n_rows < 3 or not any(map(_TOTAL.fullmatch, last)):
            return False
        totals = numbers.iloc[-1]
        sums = (self._sums - totals)[totals.index]
        return bool(np.isclose([sums, sums / (self._n_rows - 1)], totals, rtol=1e-3).any())
