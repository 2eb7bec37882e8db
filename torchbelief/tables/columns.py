"""What a model knows about its input columns, and how their cells become numbers."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

Table = Any  # a DataFrame or a 2-D array

_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_TIME_KINDS = {"datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"}
# Beyond this, the difference of two values overflows.
_LARGEST = 1e300
# Taking this many columns from a DataFrame one by one costs more than taking them together.
_MANY_COLUMNS = 16


@dataclass(frozen=True)
class Columns:
    """The names and kinds of a training table's columns.

    Attributes
    ----------
    names : list of str
    categories : list
        For each column the text of its categories, in the order of their codes; None if numeric.
    named : bool
        Whether the names came with the table, and so identify the columns of later tables.
    """

    names: list[str]
    categories: list[list[str] | None]
    named: bool

    @classmethod
    def of(cls, table: Table) -> "Columns":
        named = isinstance(table, pd.DataFrame)
        names = (
            [str(c) for c in table.columns] if named else [f"x{i}" for i in range(table.shape[1])]
        )
        refuse_repeats(names, set(names))
        categories = [
            sorted(set(_texts(column)[1])) if _is_categorical(column, name) else None
            for name, column in zip(names, _columns(table), strict=True)
        ]
        return cls(names, categories, named)

    @cached_property
    def all_numeric(self) -> bool:
        return all(known is None for known in self.categories)

    def holds_numbers(self, table: Table) -> np.ndarray:
        """Which selected columns are numeric, and stored as NumPy's numbers."""
        kinds = [table.dtype] if isinstance(table, np.ndarray) else table.dtypes.tolist()
        plain = {kind: isinstance(kind, np.dtype) and kind.kind in "iufb" for kind in set(kinds)}
        return self._numeric & (all(plain.values()) or np.array([plain[kind] for kind in kinds]))

    @property
    def nominal(self) -> np.ndarray:
        """Which columns hold categories."""
        return np.array([known is not None for known in self.categories])

    def select(self, table: Table) -> Table:
        """These columns, in this order. They are found by name, and others are ignored."""
        if not (self.named and isinstance(table, pd.DataFrame)):
            return table
        if (names := table.columns.tolist()) != self.names:
            names = list(map(str, names))
        if names == self.names:
            return table
        found = list(map(Lookup(names).find, self.names))
        if missing := [
            name for name, index in zip(self.names, found, strict=True) if index is None
        ]:
            raise ValueError(
                f"the table lacks the fitted column{'s' * (len(missing) > 1)} {listing(missing)}; "
                f"it has {listing(names)}"
            )
        refuse_repeats(names, set(self.names))
        return table.iloc[:, found]

    def extended(self, table: Table, empty: Sequence[bool]) -> "Columns":
        """With new categories after the known ones. A column that was `empty` starts anew."""
        categories: list[list[str] | None] = []
        for index, column in enumerate(_columns(table)):
            known = self.categories[index]
            if empty[index]:
                known = [] if _is_categorical(column, self.names[index]) else None
            if known is not None:
                find = Lookup(known).find
                known = known + sorted({text for text in _texts(column)[1] if find(text) is None})
            categories.append(known)
        return Columns(self.names, categories, self.named)

    def encode(self, table: Table, first_row: int = 0) -> np.ndarray:
        """Selected columns as float64 values and codes; NaN if missing, or an unseen category.

        The result may share the table's memory.
        """
        plain = self.holds_numbers(table)
        if plain.all():
            encoded = _as_float64(table)
            if not (encoded.flags.writeable and encoded.flags.forc):  # as torch needs
                encoded = encoded.copy("K")
        else:
            encoded = np.empty(table.shape, order="F")
            others = np.arange(len(plain))
            if plain.sum() >= _MANY_COLUMNS:
                cells: Any = getattr(table, "iloc", table)
                others = others[~plain]
                encoded[:, plain], table = _as_float64(cells[:, plain]), cells[:, others]
            for index, column in zip(others.tolist(), _columns(table), strict=True):
                encoded[:, index] = self.encode_column(index, column, first_row)
        ends = [end.reduce(encoded, None, initial=0) for end in (np.fmin, np.fmax)]
        if max(-ends[0], ends[1]) > _LARGEST:
            row, index = np.argwhere(np.abs(encoded) > _LARGEST)[0]
            raise ValueError(
                f"column {self.names[index]!r} holds an infinite or too large value, "
                f"{encoded[row, index]}, in row {first_row + row}; use NaN for a missing value"
            )
        return encoded

    def encode_column(self, index: int, column: pd.Series, first_row: int = 0) -> np.ndarray:
        if self.categories[index] is None:
            return to_numbers(column, f"column {self.names[index]!r}", first_row)
        cells, texts = _texts(column)
        return np.array([*map(self._codes[index].find, texts), None], dtype=np.float64)[cells]

    @cached_property
    def _numeric(self) -> np.ndarray:
        return ~self.nominal

    @cached_property
    def _codes(self) -> list["Lookup"]:
        return [Lookup(known or []) for known in self.categories]


class Lookup:
    """Finds a text among others: as it is or, if that leaves no doubt, ignoring case and spaces."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts, self._exact = list(texts), dict(zip(texts, count()))

    def find(self, text: str) -> int | None:
        return self._exact[text] if text in self._exact else self._loose.get(fold(text))

    @cached_property
    def _loose(self) -> dict[str, int | None]:
        loose: dict[str, int | None] = {}
        for index, text in enumerate(map(fold, self._texts)):
            loose[text] = None if text in loose else index
        return loose


def to_numbers(column: pd.Series, name: str, first_row: int = 0) -> np.ndarray:
    """A column as float64, or an error that names the first cell that is not a number."""
    if column.dtype.kind in "iufb":
        return column.to_numpy(np.float64, na_value=np.nan)
    cells = column.astype(object)
    numbers = pd.to_numeric(cells, errors="coerce")
    if (wrong := (numbers.isna() & cells.notna()).to_numpy()).any() or numbers.dtype.kind == "c":
        row = wrong.argmax()
        raise ValueError(
            f"{name} should hold numbers, but row {first_row + row} holds {cells.iloc[row]!r}"
        )
    return numbers.to_numpy(np.float64, na_value=np.nan)


def listing(names: Sequence[Any], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def check_choice(value: Any, name: str, choices: Sequence[str | None]) -> None:
    if not (isinstance(value, str | None) and value in choices):
        raise ValueError(f"{name} must be one of {listing(choices)}; found {value!r}")


def fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def _as_float64(table: Table) -> np.ndarray:
    if isinstance(table, pd.DataFrame):
        return table.to_numpy(np.float64)
    return np.asarray(table, np.float64)


def _columns(table: Table) -> Iterable[pd.Series]:
    if isinstance(table, pd.DataFrame):
        return (column for _, column in table.items())
    return (pd.Series(column, copy=False) for column in table.T)


def _is_categorical(column: pd.Series, name: str) -> bool:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind in _TIME_KINDS:
        raise ValueError(f"column {name!r} holds dates or times; drop it, or turn it into numbers")
    if kind == "complex":
        raise ValueError(f"Complex data not supported, as in column {name!r}")
    return kind not in _NUMBER_KINDS


def _texts(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's index among the column's distinct values, -1 if missing; and their texts."""
    try:
        cells, values = pd.factorize(column.array)
    except TypeError:  # lists and dictionaries have no hash
        cells, values = pd.factorize(column.map(str, na_action="ignore"))
    return cells, [as_text(value) for value in values.tolist()]


def as_text(value: Any) -> str:
    # A gap turns a column of whole numbers into floats, and 4.0 is still the category 4.
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def refuse_repeats(names: Sequence[str], wanted: set[str]) -> None:
    if repeated := [name for name, n in Counter(names).items() if n > 1 and name in wanted]:
        raise ValueError(f"more than one column is named {listing(repeated)}")
