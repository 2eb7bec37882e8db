"""Writing a table as CSV or Parquet."""

import os
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from torchbelief.files import replacing
from torchbelief.tables.cells import is_number
from torchbelief.tables.reading import PARQUET_SUFFIXES

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write Parquet or CSV, by the file's suffix. A failure leaves an existing file whole."""
    with replacing(path) as temporary:
        if Path(path).suffix.lower() in PARQUET_SUFFIXES:
            table.to_parquet(temporary, index=False)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                write_csv(table, file)


def write_csv(table: pd.DataFrame, file: TextIO) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.copy(deep=False)
    for name, column in table.items():
        if column.dtype.kind == "O":
            risky = {text: _as_text(text) for text in column.dropna().unique()}
            if any(text is not written for text, written in risky.items()):
                safe[name] = column.map(risky)
    safe.rename(columns=_as_text).to_csv(file, index=False, lineterminator="\n")


def _as_text(value: Any) -> Any:
    # A bare sign, as in the classes "+" and "-", is no formula; nor is a number.
    risky = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if risky and len(value) > 1 and not is_number(value) else value
