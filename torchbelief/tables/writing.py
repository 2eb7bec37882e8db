"""Writing a table, or a stream of them, as CSV or Parquet."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchbelief.files import replacing
from torchbelief.tables.cells import is_number
from torchbelief.tables.formats import PARQUET_SUFFIXES, SPREADSHEET_SUFFIXES

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
Tables: TypeAlias = pd.DataFrame | Iterable[pd.DataFrame]


def write_table(tables: Tables, path: str | os.PathLike[str]) -> None:
    """Write Parquet or CSV, by the file's suffix. A failure leaves an existing file whole."""
    if (suffix := Path(path).suffix.lower()) in (*SPREADSHEET_SUFFIXES, ".gz", ".tsv", ".arff"):
        raise ValueError(f"cannot write a {suffix} file; name it .csv or .parquet")
    with replacing(path) as temporary, ExitStack() as stack:
        if suffix not in PARQUET_SUFFIXES:
            write_csv(
                tables, stack.enter_context(temporary.open("w", encoding="utf-8", newline=""))
            )
            return
        from pyarrow.parquet import ParquetWriter

        writer = None
        for table in _filled(tables):
            batch = pa.Table.from_pandas(table, preserve_index=False)
            writer = writer or stack.enter_context(ParquetWriter(temporary, batch.schema))
            writer.write_table(batch)


def write_csv(tables: Tables, file: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    for index, table in enumerate(_filled(tables)):
        if index == 0:
            file.write(",".join(map(_as_cell, table.columns)) + "\n")
        rows = pc.binary_join_element_wise(*(_cells(own) for _, own in table.items()), ",")
        lines = pc.binary_join_element_wise(rows, "\n", "")
        file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_py())


def _filled(tables: Tables) -> Iterable[pd.DataFrame]:
    """Those with rows; or, if none has any, one for its columns."""
    table, found = None, False
    for table in [tables] if isinstance(tables, pd.DataFrame) else tables:
        if len(table):
            found = True
            yield table
    if not found and table is not None:
        yield table


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column.to_numpy(), from_pandas=True).cast(pa.string()).fill_null("")
    codes, values = pd.factorize(column)
    return pa.array(["", *map(_as_cell, values)], pa.string()).take(codes + 1)


def _as_cell(value: Any) -> str:
    text = str(value)
    # A bare sign, as in the classes "+" and "-", is no formula; nor is a number.
    if text.lstrip(" ").startswith(_FORMULA_STARTS) and len(text) > 1 and not is_number(text):
        text = f"'{text}"
    # A spreadsheet that splits at semicolons or tabs would start a new cell there.
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',;\t"\r\n') else text
