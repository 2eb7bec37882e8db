"""Which of a file's first records is the header, if any is."""

import re
from collections import Counter
from itertools import islice, zip_longest
from typing import NamedTuple

import pandas as pd

from torchbelief.tables.cells import MISSING, MISSING_NUMBER, NUMBER, is_number

_ROWS_TO_PROFILE, _MOST_TITLES = 30, 40
_FAILED_READING = re.compile(r"(?i)#.*|err(or)?\d*|fail(ed)?|fault|bad|invalid|ov(e?r)?f(low)?")


class Record(NamedTuple):
    end: int  # the number of the line after it
    cells: list[str]
    after_gap: bool  # an empty row is above it

    @property
    def width(self) -> int:
        width = len(self.cells)
        while not self.cells[width - 1]:
            width -= 1
        return width

    @property
    def n_filled(self) -> int:
        return len(self.cells) - self.cells.count("")


class Body:
    """What the rows below a record are like."""

    def __init__(self, records: list[Record], width: int) -> None:
        self.rows = [record.cells for record in records]
        self.numbers: dict[int, list[str]] = {}
        columns = zip_longest(*self.rows[:_ROWS_TO_PROFILE], fillvalue="")
        for index, cells in enumerate(islice(columns, width)):
            numbers = list(filter(NUMBER.match, cells))
            if len(numbers) == len(cells) or 2 * len(numbers) > sum(
                cell not in MISSING for cell in cells
            ):
                self.numbers[index] = numbers

    def above_numbers(self, cells: list[str]) -> dict[int, str]:
        return {index: cells[index] for index in self.numbers if cells[index] not in MISSING}

    def n_recurring(self, cells: list[str]) -> int:
        """Of a record's words, those that come again in their columns."""
        others = [own for own in self.rows if own != cells and len(own) == len(cells)]
        words = [i for i, cell in enumerate(cells) if cell and not is_number(cell)]
        return sum(any(own[index] == cells[index] for own in others) for index in words)


def find_header(records: list[Record]) -> int:
    """The first record that is as wide as the table and mostly filled, and is no title."""
    last_block = max((i for i, own in enumerate(records[:-1]) if own.after_gap), default=0)
    widths = [own.width for own in records]
    usual = max(
        Counter(reversed(own)).most_common(1)[0][0] for own in (widths, widths[last_block:])
    )
    in_use = sum(any(any(own.cells[i : i + 1]) for own in records) for i in range(usual))

    def is_full(record: Record) -> bool:
        is_comment = record.cells[0].startswith("# ") and len(record.cells) != len(
            records[-1].cells
        )
        is_wide = record.width >= usual or (len(record.cells) >= usual == record.n_filled + 1)
        return is_wide and record.n_filled >= max(min(in_use, 2), in_use / 2) and not is_comment

    found = next((index for index, own in enumerate(records) if is_full(own)), 0)
    for index in range(found + 1, min(found + _MOST_TITLES, len(records) - 1)):
        above, own = records[found], records[index]
        is_titled = above.n_filled < own.n_filled or re.fullmatch(r"#.+|.+:", above.cells[0])
        if (own.after_gap or (index == found + 1 and is_titled)) and is_full(own):
            body = Body(records[index + 1 :], len(own.cells))
            words = [cell for cell in body.above_numbers(own.cells).values() if not is_number(cell)]
            is_distinct = len(set(filter(None, own.cells))) == own.n_filled
            if (
                len(words) == len(body.numbers) > 0
                and is_distinct
                and not body.n_recurring(own.cells)
            ):
                found = index
    return found


def looks_like_data(cells: list[str], below: list[Record]) -> bool:
    """Whether a record has numbers where those below do; or else the same words as they."""
    if not below:
        return any(map(is_number, cells))
    body = Body(below, len(cells))
    if not (above := body.above_numbers(cells)):
        return 2 * body.n_recurring(cells) > len(cells)
    if not all(map(is_number, above.values())):
        return False
    if body.n_recurring(cells):
        return True
    if list(above.values()) == [*map(str, range(len(above)))] and len(above) >= len(cells) - 1:
        return False  # as pandas numbers its columns
    # Years or frequencies in order are names, unless they lie among the values below.
    values = pd.to_numeric(pd.Series(above), errors="coerce")
    if not (len(values) >= 3 and values.is_unique and values.is_monotonic_increasing):
        return True
    spans = [pd.to_numeric(pd.Series(body.numbers[index]), errors="coerce") for index in above]
    n_among = sum(
        own.min() - 1 <= value <= own.max() + 1 for value, own in zip(values, spans, strict=True)
    )
    is_even = values.diff().round(6).nunique() <= max(1, len(values) // 3)
    has_word = len(above) < len(cells) and (values % 1 == 0).all()
    return n_among == len(values) or not (is_even or (has_word and 2 * n_among <= len(values)))


def holds_units(cells: list[str], below: list[Record], dashes_too: bool) -> bool:
    """Whether it has only words above the numbers. One alone must be in brackets."""
    if re.match(r"[+-]?\.?[0-9]", cells[0]) and 0 in Body(below, 1).numbers and is_number(cells[0]):
        return False  # as in most files, which spares a look at every column
    body = Body(below, len(cells))
    above = list(body.above_numbers(cells).values())
    if len(above) > 1 and set(cells) <= {"-", ""}:
        return dashes_too
    words = [cell for cell in above if cell.lower() not in MISSING_NUMBER]
    if any(
        re.match(r"[<>~+-]?\.?\d(?!/)", word) or _FAILED_READING.fullmatch(word) for word in words
    ):
        return False
    bracketed = any(word[0] + word[-1] in ("()", "[]") for word in words)
    return (len(words) > 1 or bracketed) and not body.n_recurring(cells)
