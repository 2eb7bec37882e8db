"""Finding the table in a text file: its separator, and the line of its header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

import pandas as pd

from torchbelief.tables.cells import MISSING, MISSING_NUMBER, is_number
from torchbelief.tables.columns import Lookup, listing
from torchbelief.tables.options import Reading

# On a tie the earlier wins: a comma may be a decimal mark, but a tab or a semicolon hardly is.
_SEPARATORS = "\t;|,"
_RECORDS_TO_JUDGE = 200
_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)


class Layout(NamedTuple):
    separator: str
    names: list[str]  # one for each cell of a row; some may be empty
    first_line: int  # of the rows, counted from 0
    notes: list[str]


def even_spaces(text: str) -> str:
    """One space for each run of spaces and tabs, and none at the ends of lines."""
    return re.sub(r" ?([\r\n]) ?", r"\1", re.sub(r"[ \t]+", " ", text)).strip(" ")


def find_layout(lines: Sequence[str], reading: Reading) -> Layout:
    hint = _HINT.fullmatch(lines[0].strip()) if lines else None
    first = 1 if hint else 0
    separator = reading.separator or (hint[1] if hint else _separator(lines))
    if not (records := _records(lines, first, separator)):
        raise ValueError("it is empty")
    known = reading.like.names if reading.like is not None and reading.like.named else None
    named = [index for index, (_, cells) in enumerate(records[:20]) if known and _has(cells, known)]
    index = named[0] if named else _header(records)
    (line, names), below, notes = records[index], [cells for _, cells in records[index + 1 :]], []
    before = records[index - 1] if index else (first, [])
    is_data = not named and _looks_like_data(names, below, reading.header)
    lacks_corner = len(before[1]) == len(names) - 1 > 0 and not any(map(is_number, before[1]))
    if is_data and lacks_corner and reading.header is not False:
        line, names, index = before[0], ["", *before[1]], index - 1  # R leaves out the corner
    elif reading.header is False or (is_data and reading.header is None):
        width = max(Counter(len(cells) for cells in [names, *below]).most_common(1)[0][0], 1)
        filled = (any(cells[i : i + 1] != [""] for cells in [names, *below]) for i in range(width))
        line, names = before[0], [f"column{i + 1}" * own for i, own in enumerate(filled)]
        if reading.header is None and reading.names is None:
            notes.append(
                f"found no header, so the columns are column1 to column{sum(map(bool, names))}; "
                "--header or --names overrides"
            )
    elif (
        reading.header is None
        and not reading.worded
        and below
        and _holds_units(below[0], below[1:])
    ):
        line = records[index + 1][0]
        notes.append(f"passed over a row of units: {listing([own for own in below[0] if own])}")
    if index:
        notes.append(
            f"passed over the text above the table: {' '.join(records[0][1]).strip()[:60]!r}"
        )
    # A header and its rows may differ in their trailing separators.
    lengths = Counter(len(cells) for end, cells in records if end > line)
    n_cells = lengths.most_common(1)[0][0] if lengths else len(names)
    if not any(names[n_cells:]):
        names = (names + [""] * n_cells)[:n_cells]
    if reading.names is not None:
        if len(reading.names) > len(names) or any(names[len(reading.names) :]):
            raise ValueError(
                f"it has {len(names)} columns, but {len(reading.names)} names are given"
            )
        names[: len(reading.names)] = reading.names
    return Layout(separator, names, line, notes)


def _has(cells: list[str], names: list[str]) -> bool:
    return len(cells) >= len(names) and None not in map(Lookup(cells).find, names)


def _separator(lines: Sequence[str]) -> str:
    """The one that cuts most records into equally many cells."""
    evenness = {own: _evenness(_records(lines, 0, own)) for own in _SEPARATORS}
    best = max(evenness, key=lambda own: evenness[own])
    spaced = _records(lines, 0, " ")
    cells = [cell for _, own in spaced[-20:] for cell in own]
    # Spaces separate only if no other separator is left in the cells, and these are not prose.
    is_clean = not any(re.search("[,;|]", cell) and not is_number(cell) for cell in cells)
    has_numbers = 3 * sum(map(is_number, cells)) >= len(cells) / 2
    is_table = has_numbers or (_evenness(spaced) == 1 and len(spaced[0][1]) > 2)
    is_one_column = bool(spaced) and len(spaced[0][1]) == 1 and len(spaced[-1][1]) == 2
    if is_clean and is_table and not is_one_column and _evenness(spaced) > max(evenness[best], 0.5):
        return " "
    return best if evenness[best] else ","  # a single column


def _records(lines: Sequence[str], first: int, separator: str) -> list[tuple[int, list[str]]]:
    """The first records that are not blank, each with the number of the line after it."""
    rest = map(even_spaces if separator == " " else str, islice(lines, first, None))
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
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


def _numeric(below: list[list[str]], width: int) -> dict[int, list[str]]:
    """By position, the numbers of the columns that hold mostly numbers."""
    found = {}
    for index, cells in enumerate(islice(zip_longest(*below[:30], fillvalue=""), width)):
        numbers = [cell for cell in cells if is_number(cell)]
        if 2 * len(numbers) > sum(cell not in MISSING for cell in cells):
            found[index] = numbers
    return found


def _looks_like_data(cells: list[str], below: list[list[str]], header: bool | None) -> bool:
    """Whether a record has numbers where those below do; or else the same words as they."""
    numeric = _numeric(below or [cells], len(cells))
    above = {index: cells[index] for index in numeric if cells[index] not in MISSING}
    if not above:
        others = [own for own in below if own != cells and len(own) == len(cells)]
        recur = sum(any(own[i] == cell for own in others) for i, cell in enumerate(cells) if cell)
        return header is None and 2 * recur > len(cells)
    if not all(map(is_number, above.values())):
        return False
    # Years, wavelengths or positions in order are names, unless they lie among the values below.
    values = pd.to_numeric(pd.Series(above), errors="coerce")
    if list(above.values()) == [*map(str, range(len(above)))] and len(above) >= len(cells) - 1:
        return False
    in_order = len(values) >= 3 and values.is_unique and values.is_monotonic_increasing
    if not (in_order and values.diff().round(6).nunique() <= max(1, len(values) // 3)):
        return True
    spans = (pd.to_numeric(pd.Series(numeric[index]), errors="coerce") for index in above)
    return bool(below) and all(
        own.min() - 1 <= value <= own.max() + 1 for value, own in zip(values, spans, strict=True)
    )


def _holds_units(cells: list[str], below: list[list[str]]) -> bool:
    """Whether it has only words above the numbers. One alone must be in brackets."""
    above = [cells[index] for index in _numeric(below, len(cells))]
    words = [cell for cell in above if cell not in MISSING and cell.lower() not in MISSING_NUMBER]
    if len(above) > 1 and set(cells) <= {"-", "[-]"} | {""}:
        return True
    bracketed = any(word[0] + word[-1] in ("()", "[]") for word in words)
    return (len(words) > 1 or bracketed) and not any(
        re.match(r"[<>~+-]?\.?\d(?!/)", word) for word in words
    )
