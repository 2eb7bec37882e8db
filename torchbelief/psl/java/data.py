"""Atoms in tab-separated files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from torchbelief.tables.text import read_text

TYPES = {
    "UniqueStringID": pa.large_string(),
    "String": pa.large_string(),
    "UniqueIntID": pa.int64(),
    "Integer": pa.int64(),
    "Long": pa.int64(),
    "Double": pa.float64(),
}
_PATTERNS = {
    pa.int64(): (r"^-?\d{1,18}$", "a whole number"),
    pa.float64(): (r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$", "a number"),
}
_VALUE_AFTER_OTHER_SEPARATOR = r"[,;|] *(0|1|[01]?[.,]\d+)$| [01]\.\d+$"

Source = Path | list[str]


def read_atoms(name: str, types: Sequence[str], sources: Sequence[Source]) -> pd.DataFrame:
    """Arguments and values from files and inline rows, labelled by file and line."""
    origins = {
        f"{source}{' (again)' * sources[:index].count(source)}": _read_rows(name, types, source)
        for index, source in enumerate(sources)
        if isinstance(source, Path)
    }
    inline = [[*row, "1"][: len(types) + 1] for row in sources if isinstance(row, list)]
    lists = pa.array(inline, pa.list_(pa.large_string()))
    origins["the configuration's rows"] = lists, np.arange(1, len(inline) + 1)
    tables = [
        _as_table(rows, types, f"{name} in {origin}", lines)
        for origin, (rows, lines) in origins.items()
    ]
    lines = np.concatenate([lines for _, lines in origins.values()])
    files = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    levels = [list(origins), range(lines.max(initial=0) + 1)]
    frame = pa.concat_tables(tables).to_pandas()
    frame.index = pd.MultiIndex(
        levels, [files, lines], names=["file", "line"], verify_integrity=False
    )
    return frame


def _read_rows(name: str, types: Sequence[str], path: Path) -> tuple[Any, np.ndarray]:
    text = pa.array([read_text(path).replace("\r\n", "\n").replace("\r", "\n")], pa.large_string())
    lines = pc.utf8_trim_whitespace(pc.split_pattern(text, "\n").flatten())
    filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
    rows = pc.split_pattern(lines := lines.take(filled), "\t")
    widths, arity = pc.list_value_length(rows).to_numpy(), len(types)
    if (wrong := (widths != widths[:1]) | (widths < arity) | (widths > arity + 1)).any():
        row = int(wrong.argmax())
        expected = f"{widths[0]}, as in the first line" if row else f"{arity} or {arity + 1}"
        raise ValueError(
            f"{name} in {path}, line {filled[row] + 1}: found {widths[row]} tab-separated "
            f"columns in {lines[row].as_py()[:80]!r}, expected {expected}"
        )
    if widths[:1] == [1]:
        _refuse_other_separator(name, path, lines)
    return rows, filled + 1


def _refuse_other_separator(name: str, path: Path, lines: Any) -> None:
    if pc.all(pc.match_substring_regex(lines, _VALUE_AFTER_OTHER_SEPARATOR)).as_py():
        raise ValueError(
            f"{name} in {path}: each line seems to end in a value, as {lines[0].as_py()[:80]!r} "
            "does, but has no tab; put a tab before the value, or add a tab and 1 if it is a name"
        )


def _as_table(rows: Any, types: Sequence[str], place: str, lines: np.ndarray) -> Any:
    columns = {}
    for index, kind in enumerate([*types, "Double"]):
        if len(rows) and len(rows[0]) == index:
            columns["value"] = pa.array(np.ones(len(rows)))
            break
        cells = pc.utf8_trim_whitespace(pc.list_element(rows, index))
        if index == len(types):
            cells = pc.replace_substring(cells, ",", ".")
        try:
            columns["value" if index == len(types) else str(index)] = cells.cast(TYPES[kind])
        except pa.ArrowInvalid:
            pattern, expected = _PATTERNS[TYPES[kind]]
            row = pc.index(pc.match_substring_regex(cells, pattern), False).as_py()
            raise ValueError(
                f"{place}, line {lines[row]}: found {cells[row].as_py()[:80]!r} in column "
                f"{index + 1}, expected {expected}; these files have no header"
            ) from None
    return pa.table(columns)


def as_lines(name: str, frame: pd.DataFrame, for_file: bool) -> str:
    """Tab-separated, or as ``NAME('a') = 0.5``."""
    table = pa.Table.from_pandas(frame.astype({"value": "float32"}), preserve_index=False)
    *arguments, value = (column.cast(pa.string()) for column in table.columns)
    if for_file:
        parts = [pc.binary_join_element_wise(*arguments, value, "\t")]
    else:
        parts = [f"{name}('", pc.binary_join_element_wise(*arguments, "', '"), "') = ", value]
    return "".join(pc.binary_join_element_wise(*parts, "\n", "").to_pylist())
