"""The frame of a rule table: which rows and columns are what, and errors that name a cell."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from torchbelief.tables.columns import as_text, fold, listing
from torchbelief.tables.phrases import read_name
from torchbelief.tables.reading import read_texts

Value = TypeVar("Value")

OWN_COLUMNS = ("rule", "join", "weight", "frozen", "support")
NOTES = ("references", "categories", "attribute weights", "sharpness", "usual")
_NOTE_NUMBERS = {kind: number for number, kind in enumerate(NOTES)}
_NOTE_NUMBERS |= {"reference": 0, "category": 1, "attribute weight": 2}
_HEADER = re.compile(r"(if|then)[\s_:](.+)", re.IGNORECASE | re.DOTALL)
_APOSTROPHE = re.compile(r"^'(?=[=+\-@])")
_MOST_CELLS = 50_000_000


class Sheet:
    """Trimmed text cells. A row is a rule, unless its `rule` cell is one of `NOTES`.

    Attributes
    ----------
    attributes, grades : dict
        From a column's position to its name. A grade's is as written, with any quotes.
    own : dict
        From those of `OWN_COLUMNS` that are there to their positions.
    """

    def __init__(self, source: Any) -> None:
        is_path = isinstance(source, str | os.PathLike)
        if not (is_path or isinstance(source, pd.DataFrame)):
            raise ValueError(f"rules must be a DataFrame or a file's path; found {source!r}")
        self._title = str(source) if is_path else "the rule table"
        table = read_texts(source, _MOST_CELLS) if is_path else source
        if fold(str(table.index.name)) == "rule":
            table = table.reset_index()
        if table.size > _MOST_CELLS:
            raise ValueError(f"{self._title} has over {_MOST_CELLS:,} cells, which is the limit")
        self.headers = [str(name).strip() for name in table.columns]
        self._coded = [_coded(column) for _, column in table.items()]
        self._cells = [texts[codes] for codes, texts in self._coded]
        self.attributes: dict[int, str] = {}
        self.grades: dict[int, str] = {}
        self.own: dict[str, int] = {}
        self._sort_columns()

        unlabelled = np.zeros(len(table), int), np.array([""], object)
        codes, labels = self._coded[self.own["rule"]] if "rule" in self.own else unlabelled
        kinds = [fold(label).replace("_", " ") for label in labels]
        self._labels = labels[codes]
        self._kinds = np.array([_NOTE_NUMBERS.get(kind, -1) for kind in kinds])[codes]
        read = [self._coded[own] for own in (*self.attributes, *self.grades, *self.own.values())]
        filled = np.any([(texts != "")[codes] for codes, texts in read], axis=0)
        self.rules = np.flatnonzero(filled & (self._kinds < 0))
        if not len(self.rules):
            raise ValueError(f"{self._title} has no rules")

    def notes(self, kind: str) -> np.ndarray:
        """The rows of this kind."""
        return np.flatnonzero(self._kinds == _NOTE_NUMBERS[kind])

    def texts(self, rows: np.ndarray, column: int) -> np.ndarray:
        return self._cells[column][rows]

    def filled(self, kind: str, column: int) -> Iterator[tuple[int, str]]:
        """The row and text of each cell of a column, in the rows of this kind."""
        return ((row, text) for row in self.notes(kind) if (text := self._cells[column][row]))

    def read(
        self, rows: np.ndarray, column: int | None, parse: Callable[[str], Value], empty: Value
    ) -> list[Value]:
        """`parse` of each cell, called once for each distinct text."""
        if column is None:
            return [empty] * len(rows)
        codes, texts = self._coded[column]
        cells, distinct = pd.factorize(codes[rows])
        found = np.empty(len(distinct), object)
        for index, text in enumerate(texts[distinct]):
            try:
                found[index] = parse(text) if text else empty
            except ValueError as error:
                raise self.error(rows[(cells == index).argmax()], column, str(error)) from None
        return found[cells].tolist()

    def error(self, row: int | None, column: int, problem: str) -> ValueError:
        place = "header" if row is None else f"row {row} (counted from 0)"
        if row is not None and self._labels[row]:
            place = f"row {row} (counted from 0; {self._labels[row]!r})"
        return ValueError(f"{self._title}, {place}, column {self.headers[column]!r}: {problem}")

    @contextmanager
    def at(self, row: int | None, column: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise self.error(row, column, str(error)) from None

    def _sort_columns(self) -> None:
        seen = set()
        for column, header in enumerate(self.headers):
            marked = _HEADER.fullmatch(header)
            word, name = (marked[1].lower(), marked[2].strip()) if marked else ("", fold(header))
            if (word, read_name(name)) in seen:
                raise self.error(None, column, "it is there twice")
            seen.add((word, read_name(name)))
            if word == "if":
                self.attributes[column] = read_name(name)
            elif word == "then":
                self.grades[column] = name
            elif name in OWN_COLUMNS:
                self.own[name] = column
            elif not name.startswith(("note", "unnamed: ")):
                raise self.error(
                    None,
                    column,
                    f"a rule table's columns are 'if <attribute>', 'then <grade>', "
                    f"{listing(OWN_COLUMNS)} and 'notes'",
                )
        if not self.attributes or len(self.grades) < 2:
            raise ValueError(
                f"{self._title} needs a column 'if <attribute>', and two columns 'then <grade>'"
            )


def _coded(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's place among the column's texts, and these."""
    cells, values = pd.factorize(column)
    # The apostrophe is the one that keeps a spreadsheet from running a cell.
    texts = [_APOSTROPHE.sub("", as_text(value).strip()) for value in values.tolist()]
    return cells, np.array([*texts, ""], dtype=object)
