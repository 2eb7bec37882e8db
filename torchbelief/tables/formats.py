"""Spreadsheets, ARFF, KEEL and Parquet files."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from torchbelief.tables.columns import Lookup, as_text, listing

PARQUET_SUFFIXES = (".parquet", ".pq")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_CELLS_PER_BATCH = 2**20
_RELATION = re.compile(r"(?:\s|%[^\n]*+)*+@relation\b", re.IGNORECASE)
_ATTRIBUTE = re.compile(
    r"""^[ \t]*@attribute[ \t]+('[^'\n]*'|"[^"\n]*"|[^\s{]+)[ \t]*(.*)""",
    re.IGNORECASE | re.MULTILINE,
)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_SUFFIXES or path.is_dir()


def parquet_parts(path: Path) -> list:
    """The row groups of a file, or of a folder's files."""
    dataset = _dataset(path)
    files = list(dataset.get_fragments())
    parts = [part for file in files for part in file.split_by_row_group()] or files[:1]
    return [(part, dataset.schema) for part in parts]


def parquet_tables(path: Path, whole: bool) -> Iterator[pd.DataFrame]:
    if whole and not _names_a_range((dataset := _dataset(path)).schema):
        yield _as_frame(dataset.to_table())
        return
    batches = chain.from_iterable(map(parquet_batches, parquet_parts(path)))
    yield from [pd.concat(batches, ignore_index=True)] if whole else batches


def _names_a_range(schema: Any) -> bool:
    """pandas stores no column for such an index, and a model must not learn what batches lack."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return any(isinstance(own, dict) and own["name"] is not None for own in indexes)


def _dataset(path: Path) -> Any:
    """With part.2 before part.10."""
    import pyarrow.dataset

    found = pyarrow.dataset.dataset(path.resolve(), format="parquet", partitioning="hive")
    if not found.files:
        raise ValueError("it is a folder without Parquet files")
    files = sorted(
        found.get_fragments(), key=lambda own: re.sub(r"\d+", lambda n: n[0].zfill(20), own.path)
    )
    return pyarrow.dataset.FileSystemDataset(files, found.schema, found.format, found.filesystem)


def parquet_batches(part: tuple) -> Iterator[pd.DataFrame]:
    """At least one."""
    fragment, schema = part
    batches = fragment.to_batches(
        schema, batch_size=_CELLS_PER_BATCH // len(schema) + 1, batch_readahead=0, use_threads=False
    )
    empty = True
    for batch in batches:
        empty = False
        yield _as_frame(batch)
    if empty:
        yield _as_frame(schema.empty_table())


def _as_frame(batch: Any) -> pd.DataFrame:
    """An index with a name is a column like any other."""
    table = batch.to_pandas()
    named = [name for name in table.index.names if name is not None and name not in table]
    return (table.reset_index(named) if named else table).reset_index(drop=True)


def sheet_as_text(path: Path, name: str | None) -> tuple[str, list[str]]:
    """Tab-separated, and a note if the sheet was a choice. The largest is the table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(str(path))
        names = book.sheet_names
        if name is not None:
            if (index := Lookup(names).find(name)) is None:
                raise ValueError(f"it has no sheet {name!r}; it has {listing(names)}")
            names = [names[index]]
        found = (book.get_sheet_by_name(own, load_merged_cells=False) for own in names)
        sheets = [sheet for sheet in found if sheet.width]
    except CalamineError as error:
        raise ValueError(f"it is not a spreadsheet that can be opened ({error})") from None
    if not sheets:
        return "", []
    chosen, text = max(sheets, key=lambda sheet: sheet.height * sheet.width), io.StringIO()
    csv.writer(text, delimiter="\t").writerows(map(as_text, row) for row in chosen.to_python())
    others = listing([sheet.name for sheet in sheets if sheet is not chosen])
    note = f"read the largest sheet, {chosen.name!r}, and not {others}; --sheet overrides"
    return text.getvalue(), [note] * bool(others)


def is_arff(head: str) -> bool:
    return bool(_RELATION.match(head))


def read_arff(text: str) -> pd.DataFrame:
    """KEEL's variant too. Columns have the kinds that the file declares."""
    import arff

    def plainly(match: re.Match[str]) -> str:
        kind = "numeric" if re.match("(?i)real|integer|numeric", match[2]) else match[2]
        return f"@attribute {match[1]} {'string' if kind.lower().startswith('date') else kind}"

    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = re.sub(r"(?im)^@(in|out)puts?\b.*", "", _ATTRIBUTE.sub(plainly, text))
    try:
        content = arff.loads(text.replace("<null>", "?"))
    except arff.ArffException as error:
        raise ValueError(
            f"it is not valid ARFF ({type(error).__name__}, line {error.line})"
        ) from None
    kinds = {name: float if kind == "NUMERIC" else "str" for name, kind in content["attributes"]}
    table = pd.DataFrame(content["data"], columns=list(kinds), dtype=object)
    return table.astype(kinds).where(table.notna())
