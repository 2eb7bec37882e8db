"""Reading a table from a file, whole or in batches."""

import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeAlias, cast

import pandas as pd
import pyarrow as pa

from torchbelief.tables import formats
from torchbelief.tables.conversion import Converter, as_typed, places
from torchbelief.tables.delimited import Delimited
from torchbelief.tables.options import Reading
from torchbelief.tables.text import check_exists, open_text

_HEAD_CHARACTERS, _HEAD_ROWS = 2**18, 100
# A file that declares its types: given whether it is wanted whole, its tables.
_Typed: TypeAlias = Callable[[bool], Iterator[pd.DataFrame]]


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
    with TableFile(path, reading, notes) as file:
        yield from file.batches(whole)


def read_texts(path: str | os.PathLike[str], most_cells: int) -> pd.DataFrame:
    """A table with a header, as `TableFile.texts` gives it. Reading stops past `most_cells`."""
    parts, n_cells = [], 0
    with TableFile(Path(path), Reading(header=True), []) as file:
        for part in file.texts():
            parts.append(part)
            if (n_cells := n_cells + part.size) > most_cells:
                break
    return pd.concat(parts, ignore_index=True)


class TableFile:
    """An open file, which can be read several times."""

    def __init__(self, path: Path, reading: Reading, notes: list[str]) -> None:
        check_exists(path)
        self.path, self._reading, self._notes = path, reading, notes
        with self._named_in_errors(), ExitStack() as stack:
            self._source = self._open(stack)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def head(self) -> pd.DataFrame:
        """Some first rows, with the cells of delimited text left as they were typed."""
        with self._named_in_errors():
            if isinstance(self._source, Delimited):
                return as_typed(self._source, self._source.head())[:_HEAD_ROWS]
            return next(self._retyped(self._reading, False)).rename(columns=str)[:_HEAD_ROWS]

    def texts(self) -> Iterator[pd.DataFrame]:
        """Batches, with the cells of delimited text left as they were typed."""
        with self._named_in_errors():
            if isinstance(self._source, Delimited):
                yield from (as_typed(self._source, block) for block in self._source.blocks({}))
            else:
                yield from self._source(False)

    def batches(self, whole: bool, **kinds: Collection[str]) -> Iterator[pd.DataFrame]:
        """`kinds` are `as_text` and `as_numbers`, for those who chose them by the `head`."""
        reading = replace(self._reading, **cast(Any, kinds))
        with self._named_in_errors():
            if isinstance(self._source, Delimited):
                yield from Converter(self._source, reading, self._notes).frames(whole)
            else:
                yield from self._retyped(reading, whole)

    def _retyped(self, reading: Reading, whole: bool) -> Iterator[pd.DataFrame]:
        return (retyped(table, reading) for table in cast(_Typed, self._source)(whole))

    def _open(self, stack: ExitStack) -> Delimited | _Typed:
        path, reading = self.path, self._reading
        if formats.is_parquet(path):
            return partial(formats.parquet_tables, path)
        if path.suffix.lower() in formats.SPREADSHEET_SUFFIXES:
            text, choice = formats.sheet_as_text(path, reading.sheet)
            self._notes += choice
            file: Any = io.StringIO(text, newline="")
            self._reading = replace(reading, separator="\t", decimal=reading.decimal or ".")
        else:
            file = stack.enter_context(open_text(rereadable(path, stack), reading.encoding))
            if reading.encoding is None and not file.encoding.startswith("utf"):
                self._notes.append(f"took the encoding to be {file.encoding}; --encoding overrides")
        is_arff = formats.is_arff(file.read(_HEAD_CHARACTERS))
        file.seek(0)
        if not is_arff:
            return Delimited(file, self._reading)
        table = formats.read_arff(file.read())
        return lambda _: iter([table.copy()])

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise ValueError(f"cannot read {self.path}: {error}; set --encoding") from None
        except (ValueError, EOFError, zlib.error, pa.ArrowException) as error:
            raise ValueError(f"cannot read {self.path}: {error}") from None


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
    names = [*map(str, table.columns.tolist())]
    for place, kind in enumerate(table.dtypes if reading.like is None else []):
        if not isinstance(kind, pd.StringDtype):
            continue
        if (cells := table.iloc[:, place])[:100].str.fullmatch(r"-?\d+\.\d+").sum() > 8:
            with suppress(ValueError):  # measurements that were saved as text
                table.isetitem(place, pd.to_numeric(cells))
    for gap in reading.missing or ():
        table = table.mask(table.isin([gap, pd.to_numeric(gap, "coerce")]))
    for index in {*places(reading.as_text, names)} - {None}:
        if table.dtypes.iloc[index].kind in "iuf":
            texts = pa.array(table.iloc[:, index]).cast(pa.string())
            table.isetitem(index, texts.to_pandas().array)
    for index in {*places(reading.as_numbers, names)} - {None}:
        table.isetitem(index, pd.to_numeric(table.iloc[:, index]))
    return table
