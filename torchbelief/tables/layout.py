"""Finding the table in a text file: its separator, its columns' names and its first row."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from torchbelief.tables.cells import is_number
from torchbelief.tables.columns import Lookup, listing
from torchbelief.tables.header import Record, find_header, holds_units, looks_like_data
from torchbelief.tables.options import Reading

# On a tie the earlier wins: a comma may be a decimal mark, but a tab or a semicolon hardly is.
_SEPARATORS = "\t;|,"
RECORDS_TO_JUDGE = 200
_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)


class Layout(NamedTuple):
    separator: str
    names: list[str]  # one for each cell of a row; some may be empty
    first_line: int  # of the rows, counted from 0
    notes: list[str]
    rows: list[list[str]]  # some of the first


def even_spaces(text: str) -> str:
    """One space for each run of spaces and tabs, and none at the ends of lines."""
    return re.sub(r" ?([\r\n]) ?", r"\1", re.sub(r"[ \t]+", " ", text)).strip(" ")


def find_layout(lines: Sequence[str], reading: Reading) -> Layout:
    hint = _HINT.fullmatch(lines[0].strip()) if lines else None
    first = 1 if hint else 0
    records_of = cache(partial(_records, lines))
    separator = reading.separator or (
        hint[1] if hint else _separator(lines, records_of, reading.decimal)
    )
    if not (records := records_of(first, separator)):
        raise ValueError("it is empty")
    known = reading.like.names if reading.like is not None and reading.like.named else []
    named = [index for index, own in enumerate(records[:20]) if known and _has(own.cells, known)]
    index = named[0] if named else find_header(records)
    (line, names, _), below, notes = records[index], records[index + 1 :], []
    above = records[index - 1] if index else Record(first, [], False)
    is_data = not named and looks_like_data(names, below)

    if is_data and reading.header is not False and _lacks_corner(above, records[index:]):
        line, names, index = above.end, ["", *above.cells], index - 1
    elif reading.header is False or (is_data and reading.header is None):
        line, names = above.end, _made_up_names(records[index:], known)
        if reading.header is None and reading.names is None:
            shown = listing([name for name in names if name], 3)
            notes.append(
                f"found no header, so the columns are {shown}; --header or --names overrides"
            )
    elif (
        reading.header is None
        and not reading.worded
        and below
        and holds_units(below[0].cells, below[1:], not known)
    ):
        line = below[0].end
        notes.append(f"passed over a row of units: {listing([*filter(None, below[0].cells)])}")
    if index:
        notes.append(
            f"passed over the text above the table: {' '.join(records[0].cells).strip()[:60]!r}"
        )

    # A header and its rows may differ in their trailing separators.
    rows = [own.cells for own in records if own.end > line]
    lengths = Counter(map(len, rows))
    n_cells = lengths.most_common(1)[0][0] if lengths else len(names)
    if not any(names[n_cells:]):
        names = (names + [""] * n_cells)[:n_cells]
    if reading.names is not None:
        if len(reading.names) > len(names) or any(names[len(reading.names) :]):
            raise ValueError(
                f"it has {len(names)} columns, but {len(reading.names)} names are given"
            )
        names[: len(reading.names)] = reading.names
    return Layout(separator, names, line, notes, [own for own in rows if len(own) == len(names)])


def _has(cells: list[str], names: list[str]) -> bool:
    return len(cells) >= len(names) and None not in map(Lookup(cells).find, names)


def _lacks_corner(header: Record, rows: list[Record]) -> bool:
    """R names each row, and leaves that column out of the header."""
    labels = [own.cells[0] for own in rows]
    fits = len(header.cells) == len(rows[0].cells) - 1 > 0 and not any(map(is_number, header.cells))
    are_labels = len(set(labels)) == len(labels) and not re.fullmatch(r"-?\d*[.,]\d+", labels[0])
    return fits and are_labels and not rows[0].after_gap


def _made_up_names(rows: list[Record], known: list[str]) -> list[str]:
    """A model's own, if there are just as many."""
    width = Counter(len(own.cells) for own in rows).most_common(1)[0][0]
    if width == len(known):
        return list(known)
    return [f"column{i + 1}" * any(any(own.cells[i : i + 1]) for own in rows) for i in range(width)]


def _separator(
    lines: Sequence[str], records_of: Callable[[int, str], list[Record]], decimal: str | None
) -> str:
    """The one that cuts most records into equally many cells."""
    filled = [line.strip() for line in lines[:RECORDS_TO_JUDGE] if line.strip()]
    may_be_one = any("," in line for line in filled) and all(map(is_number, filled[1:]))
    if may_be_one and not re.search("[;|\t]" if decimal == "," else "[,;|\t]", filled[0]):
        return ";"  # one column, with decimal commas
    text = "".join(lines)
    evenness = {own: _evenness(records_of(0, own)) if own in text else 0 for own in _SEPARATORS}
    best = max(evenness, key=lambda own: evenness[own])
    if (
        evenness[best] < 1
        and _is_spaced(spaced := records_of(0, " "))
        and _evenness(spaced) > max(evenness[best], 0.5)
    ):
        return " "
    return best if evenness[best] else ","  # a single column


def _is_spaced(records: list[Record]) -> bool:
    """Spaces separate only if no other separator is left in the cells, and these are not prose."""
    cells = [cell for own in records[-20:] for cell in own.cells]
    if not cells or any(re.search("[,;|]", cell) and not is_number(cell) for cell in cells):
        return False
    first, last = len(records[0].cells), len(records[-1].cells)
    has_numbers = 6 * sum(map(is_number, cells)) >= len(cells)
    return (has_numbers or (_evenness(records) == 1 and first > 2)) and (first, last) != (1, 2)


def _records(lines: Sequence[str], first: int, separator: str) -> list[Record]:
    """The first records that are not blank."""
    rest = map(even_spaces if separator == " " else str, islice(lines, first, None))
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
    records, after_gap = [], False
    try:
        for cells in reader:
            if is_filled := any(cells := list(map(str.strip, cells))):
                records.append(Record(first + reader.line_num, cells, after_gap))
            if len(records) == RECORDS_TO_JUDGE:
                break
            after_gap = not is_filled
    except csv.Error:  # under the wrong separator a quote can swallow the file
        return []
    # NumPy writes its header as a comment.
    if len(records) > 1 and (head := records[0].cells)[0].split(" ")[0] == "#":
        names = [*filter(None, [head[0][1:].strip()]), *head[1:]]
        if len(names) == len(records[1].cells) and all(map(is_number, records[1].cells[:1])):
            records[0] = records[0]._replace(cells=names)
    return records


def _evenness(records: list[Record]) -> float:
    widths = Counter(len(own.cells) for own in records if len(own.cells) > 1)
    n_even = max(widths.values(), default=0)
    return n_even / len(records) if 4 * n_even >= len(records) > 0 else 0
