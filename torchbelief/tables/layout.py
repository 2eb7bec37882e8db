"""Finding the table in a text file: its separator, and the line of its header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import pandas as pd

from torchbelief.tables.cells import is_number

# On a tie the earlier wins: a comma may be a decimal mark, but a tab or a semicolon hardly is.
_SEPARATORS = "\t;|,"
_RECORDS_TO_JUDGE = 200
_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)


class Layout(NamedTuple):
    separator: str
    names: list[str]  # one for each cell of a row; some may be empty
    first_line: int  # the line after the header, counted from 0


def find_layout(lines: Sequence[str]) -> Layout:
    """The separator that cuts most records into equally many cells, and the first full record."""
    hint = _HINT.fullmatch(lines[0].strip()) if lines else None
    first = 1 if hint else 0
    candidates = {s: _records(lines, first, s) for s in (hint[1] if hint else _SEPARATORS)}
    separator = max(candidates, key=lambda s: _evenness(candidates[s]))
    if not _evenness(candidates[separator]):
        separator = ","  # a single column
    records = _records(lines, first, separator)
    if not records:
        raise ValueError("it is empty")
    index = _header(records)
    line, names = records[index]
    if index + 1 < len(records) and _looks_like_data(names, records[index + 1][1]):
        if index == 0 or len(records[index - 1][1]) != len(names) - 1:
            raise ValueError(f"the header holds numbers, not column names: {', '.join(names[:6])}")
        line, names = records[index - 1][0], ["", *records[index - 1][1]]  # R leaves out the corner
    # A header and its rows may differ in their trailing separators.
    lengths = Counter(len(cells) for end, cells in records if end > line)
    n_cells = lengths.most_common(1)[0][0] if lengths else len(names)
    if not any(names[n_cells:]):
        names = (names + [""] * n_cells)[:n_cells]
    return Layout(separator, names, line)


def _records(lines: Sequence[str], first: int, separator: str) -> list[tuple[int, list[str]]]:
    """The first records that are not blank, each with the number of the line after it."""
    reader = csv.reader(islice(lines, first, None), delimiter=separator, skipinitialspace=True)
    records = []
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                records.append((first + reader.line_num, [cell.strip() for cell in cells]))
            if len(records) == _RECORDS_TO_JUDGE:
                break
    except csv.Error:  # under the wrong separator a quote can swallow the file
        return []
    return records


def _evenness(records: list[tuple[int, list[str]]]) -> float:
    widths = Counter(len(cells) for _, cells in records if len(cells) > 1)
    n_even = max(widths.values(), default=0)
    return n_even / len(records) if 4 * n_even >= len(records) > 0 else 0


def _header(records: list[tuple[int, list[str]]]) -> int:
    """The first record that is as wide as the table, and mostly filled. Titles are neither."""

    def width(cells: list[str]) -> int:
        return max(index for index, cell in enumerate(cells) if cell) + 1

    widths = Counter(width(cells) for _, cells in reversed(records))
    usual = widths.most_common(1)[0][0]
    in_use = sum(any(len(cells) > i and cells[i] for _, cells in records) for i in range(usual))
    for index, (_, cells) in enumerate(records):
        n_filled = sum(map(bool, cells))
        is_comment = cells[0].startswith("# ") and len(cells) != len(records[-1][1])
        if width(cells) >= usual and n_filled >= max(min(in_use, 2), in_use / 2) and not is_comment:
            return index
    return 0


def _looks_like_data(cells: list[str], below: list[str]) -> bool:
    """Whether a record has numbers where the next does. Years or wavelengths in order are names."""
    above_numbers = [cell for cell, other in zip(cells, below, strict=False) if is_number(other)]
    if not above_numbers or not all(map(is_number, above_numbers)):
        return False
    values = pd.to_numeric(pd.Series(above_numbers), errors="coerce")
    in_order = len(values) >= 3 and values.is_unique and values.is_monotonic_increasing
    is_series = in_order and values.diff().round(6).nunique() <= max(1, len(values) // 3)
    return not (is_series or above_numbers == ["0", "1"][: len(values)])
