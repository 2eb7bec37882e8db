"""What the text in a file's column means: numbers, categories or gaps."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse

import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
# Among numbers these are gaps too, in any letter case.
MISSING_NUMBER = (
    "-",
    "--",
    ".",
    "\u2013",
    "\u2014",
    "na",
    "n/a",
    "nan",
    "-nan",
    "+nan",
    "none",
    "null",
)
GAPS_AMONG_NUMBERS = (*MISSING, *MISSING_NUMBER)
_SPACES = " '\u00a0\u202f\u2019"
# In codes this short, such as the genotypes AA, Aa and aa, letter case carries meaning.
_LONGEST_CASED_CODE = 2
_ACCOUNTANTS_MINUS = r"^(?:\((\d[\d.,]*)\)|(\d[\d.,]*)-)$"
_WITH_UNIT = re.compile(
    r"(?P<sign>[$€£¥]) ?-?[\d.,]+"
    r"|-?(?:[\d.,' ]*\d(?: |(?=[%€°]))|\d*[.,]\d+)(?P<unit>(?![eE][-+\d])[^\d\s.,:/+-]\S{0,9})"
)
_OTHER_MARK = {".": ",", ",": "."}


def _number_pattern(mark: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACES}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    return rf"^[+\-{chr(0x2212)}]?(?:{digits}|(?i:inf(?:inity)?))$"


_PATTERNS = {mark: _number_pattern(mark) for mark in _OTHER_MARK}


NUMBER = re.compile("|".join(_PATTERNS.values()))
WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_GAPS = frozenset(GAPS_AMONG_NUMBERS)
_MAY_START_NUMBER = "(?i)^(?:[-+\u2212.,'(0-9$€£¥]|inf|nan)"


def is_number(text: str) -> bool:
    return bool(NUMBER.match(text))


def plain_type(sample: Sequence[str]) -> pa.DataType | None:
    """What a column's first cells promise: whole numbers, or numbers with a decimal point."""
    cells = list(filterfalse(_GAPS.__contains__, sample))
    if cells and all(map(WHOLE_NUMBER.fullmatch, cells)):
        return pa.int64()
    with suppress(ValueError):
        list(map(float, cells))
        if any("." in cell and not re.match(_PATTERNS[","], cell) for cell in cells):
            return pa.float64()
    return None


def _without(cells: pa.ChunkedArray, gaps: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(gaps, None, cells) if pc.any(gaps).as_py() else cells


def _without_number_gaps(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return _without(cells, pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_NUMBER)))


def _without_unit(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """If all but the zeros have one currency sign or unit. A code such as 2A is left alone."""
    others = cells.filter(pc.not_equal(cells, "0"))
    if not len(others) or not (match := _WITH_UNIT.fullmatch(others[0].as_py())):
        return cells
    unit = match["sign"] or match["unit"]
    if not pc.all((pc.starts_with if match["sign"] else pc.ends_with)(others, unit)).as_py():
        return cells
    return pc.utf8_trim_whitespace(pc.replace_substring(cells, unit, ""))


class NumberColumn:
    """A column that the parser read as its `plain_type`."""

    def __init__(self, name: str, numbers: pa.ChunkedArray) -> None:
        self.name, self._numbers = name, numbers
        self.marks = {".", ","} if pa.types.is_integer(numbers.type) else {"."}

    def holds_numbers(self) -> bool:
        return True

    def as_numbers(self, mark: str | None) -> pa.ChunkedArray:
        return self._numbers


class TextColumn:
    """The trimmed cells of one column."""

    def __init__(
        self, name: str, cells: pa.ChunkedArray, missing: Collection[str] | None, first_row: int
    ) -> None:
        self.name, self.cells, self._first_row = name, cells, first_row
        self._missing = MISSING if missing is None else ("", *missing)

    def _is_gap(self, cells: pa.ChunkedArray, categories: Collection[str] = ()) -> pa.ChunkedArray:
        """A spelling of a gap that is among `categories` is none."""
        gaps = [text for text in self._missing if text not in categories]
        return pc.is_in(cells, pa.array(gaps, pa.string()))

    @cached_property
    def _counts(self) -> pa.StructArray:
        """Each distinct cell, and its frequency."""
        return pc.value_counts(self.cells)

    def _holds_codes(self) -> bool:
        """Beside EU and AS, NA is a code too."""
        distinct = self._counts.field(0)
        if self._missing is not MISSING or pc.index(distinct, "NA").as_py() < 0:
            return False
        others = distinct.filter(pc.invert(self._is_gap(distinct)))
        return len(others) > 1 and pc.all(pc.match_substring_regex(others, "^[A-Z]{2}$")).as_py()

    def as_categories(self, known: Collection[str] | None) -> pa.ChunkedArray:
        """Unless the categories are `known`, a word takes its commonest letter case throughout."""
        cells, kept = self.cells, known or ["NA"] * self._holds_codes()
        if known is not None:
            return _without(cells, self._is_gap(cells, kept))
        spellings, frequency = self._counts.flatten()
        if (gaps := self._is_gap(spellings, kept)).true_count:
            cells = _without(cells, self._is_gap(cells, kept))
            spellings, frequency = self._counts.filter(pc.invert(gaps)).flatten()
        spellings = spellings.take(pc.array_sort_indices(frequency, order="descending"))
        is_word = pc.greater(pc.utf8_length(spellings), _LONGEST_CASED_CODE)
        folded = pc.if_else(is_word, pc.utf8_lower(spellings), spellings)
        if len(folded.unique()) == len(folded):
            return cells
        return spellings.take(pc.index_in(folded, folded)).take(pc.index_in(cells, spellings))

    def holds_numbers(self) -> bool:
        """True also of numbers with a stray word; not of codes like 007, or 2, 3, 4, "more"."""
        if self._only_words(self.cells[:20]) and self._only_words(self._counts.field(0)):
            return False
        if self._clean is None and pc.all(pc.starts_with(self._filled, "("), min_count=1).as_py():
            return False  # (1) and (2) are labels
        if self.marks:
            is_long = pc.greater(pc.binary_length(self._values), 1)
            is_padded = pc.any(pc.and_(pc.starts_with(self._values, "0"), is_long)).as_py()
            return not (is_padded and pc.all(pc.ascii_is_decimal(self._values)).as_py())
        numbers = self._values.filter(pc.or_(*self._fits.values()))
        n_words, n_distinct = (
            pc.count(self._values).as_py() - len(numbers),
            pc.count_distinct(numbers).as_py(),
        )
        share, n_spellings = (
            len(numbers) / (len(numbers) + n_words),
            pc.count_distinct(self._values).as_py() - n_distinct,
        )
        measured = n_distinct >= 8 and share >= (0.2 if n_spellings <= 3 else 0.8)
        return share >= 0.9 or measured or (n_words == 1 and len(numbers) >= 3)

    def _only_words(self, cells: pa.ChunkedArray) -> bool:
        """Whether there are cells beside the gaps, and none even starts like a number."""
        words = _without_number_gaps(_without(cells, self._is_gap(cells)))
        return pc.any(pc.match_substring_regex(words, _MAY_START_NUMBER)).as_py() is False

    @cached_property
    def _filled(self) -> pa.ChunkedArray:
        return _without(self.cells, self._is_gap(self.cells))

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks under which every cell is a number."""
        if self._plain is None:
            return {mark for mark, fits in self._fits.items() if pc.all(fits).as_py()}
        # One cell such as 0.5 nearly always settles it, so the first few are tried first.
        parts = self._values[:100], self._values
        grouped = pa.types.is_integer(self._plain.type) or all(
            pc.all(pc.match_substring_regex(part, _PATTERNS[","]), min_count=0).as_py()
            for part in parts
        )
        return {".", ","} if grouped else {"."}

    def as_numbers(self, mark: str | None) -> pa.ChunkedArray:
        """`mark` is the file's decimal mark, where anything has shown it."""
        if not self.marks:
            stray = pc.invert(pc.or_(*self._fits.values()))
            if pc.any(stray).as_py():
                raise self._error(
                    stray, "is not a number; mend the cell, or set --missing or --categorical"
                )
            raise self._error(pc.invert(self._fits[mark or "."]), "has another decimal mark")
        if self._plain is not None and pa.types.is_integer(self._plain.type):
            return self._plain
        readings = [self._read(own) for own in ([mark] if mark in self.marks else self.marks)]
        if pc.any(differ := pc.not_equal(readings[0], readings[-1])).as_py():
            raise self._error(
                differ, "has a mark that may be for decimals or for thousands; set --decimal"
            )
        return readings[0]

    @cached_property
    def _clean(self) -> pa.ChunkedArray | None:
        """The numbers of a column that needs no tidying, as most do."""
        return _as_written(self.cells) if self._missing is MISSING else None

    @cached_property
    def _values(self) -> pa.ChunkedArray:
        if self._clean is not None and not pc.any(pc.is_nan(self._clean)).as_py():
            return self.cells
        cells = _without_number_gaps(self._filled)
        if pc.any(pc.or_(pc.ends_with(cells, ")"), pc.ends_with(cells, "-"))).as_py():
            cells = pc.replace_substring_regex(cells, _ACCOUNTANTS_MINUS, r"-\1\2")
        return _without_unit(cells)

    @cached_property
    def _plain(self) -> pa.ChunkedArray | None:
        """The numbers, if all are written as programs write them."""
        return (
            self._clean
            if self._values is self.cells and self._clean is not None
            else _as_written(self._values)
        )

    @cached_property
    def _fits(self) -> dict[str, pa.ChunkedArray]:
        return {m: pc.match_substring_regex(self._values, p) for m, p in _PATTERNS.items()}

    def _read(self, mark: str) -> pa.ChunkedArray:
        if mark == "." and self._plain is not None:
            return self._plain
        cells = pc.replace_substring_regex(self._values, f"[{_OTHER_MARK[mark]}{_SPACES}]", "")
        return _cast(pc.replace_substring(pc.replace_substring(cells, ",", "."), "\u2212", "-"))

    def _error(self, among: pa.ChunkedArray, problem: str) -> ValueError:
        row = pc.index(among, True).as_py()
        return ValueError(
            f"{self.cells[row].as_py()!r} in column {self.name!r}, "
            f"row {self._first_row + row} (counted from 0) {problem}"
        )


def _as_written(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    numbers = _cast(cells)
    return None if numbers is None or pc.any(pc.starts_with(cells, "0x")).as_py() else numbers


def _cast(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for kind in pa.int64(), pa.float64():
        with suppress(pa.ArrowInvalid):
            cells[:100].cast(kind)  # a cast that fails is slow, so most fail on the first few
            return cells.cast(kind)
    return None
