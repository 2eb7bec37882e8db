"""What all rule tables hold, whatever their conditions. See docs/rule-tables.md."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from torchbelief.tables.cells import WHOLE_NUMBER, is_number
from torchbelief.tables.columns import Columns, fold
from torchbelief.tables.phrases import (
    Terms,
    read_name,
    read_number,
    split_item,
    split_list,
    write_name,
    write_number,
)
from torchbelief.tables.rule_sheet import Sheet

SUM_SLACK = 1e-5
_DIGITS = 6
_EXACT_POWER = 22  # the last of ten that a float64 holds exactly
_YES = {"yes": True, "true": True, "1": True, "x": True, "no": False, "false": False, "0": False}
_BOOLEANS = {"true": True, "false": False}


@dataclass
class RuleTable:
    """References, categories and a regression's grades are sorted, however they were listed."""

    columns: Columns
    terms: list[Terms]  # for each attribute
    grades: list[Any]  # class labels, or the names of a regression's grades
    utilities: list[float] | None
    names: list[str]
    beliefs: np.ndarray  # (R, N)
    weights: np.ndarray
    frozen: np.ndarray
    attribute_weights: list[float] | None

    @classmethod
    def read(cls, sheet: Sheet, regression: bool) -> "RuleTable":
        terms = [read_terms(sheet, column) for column in sheet.attributes]
        categories = [None if own.values else list(own.names or []) for own in terms]
        beliefs, grades, utilities = _read_beliefs(sheet), list(sheet.grades.values()), None
        if regression:
            values = _read_utilities(sheet)
            order = np.argsort(values)
            beliefs, utilities = beliefs[:, order], sorted(values)
            grades = [read_name(grades[index]) for index in order]
        weights = np.array(sheet.read(sheet.rules, sheet.own.get("weight"), read_weight, 1.0))
        if not weights.any():
            raise sheet.error(sheet.rules[0], sheet.own["weight"], "every rule has weight 0")
        return cls(
            Columns(list(sheet.attributes.values()), categories, named=True),
            terms,
            grades if regression else _read_labels(grades),
            utilities,
            _read_names(sheet),
            beliefs,
            weights,
            np.array(sheet.read(sheet.rules, sheet.own.get("frozen"), _read_flag, False)),
            _read_attribute_weights(sheet),
        )

    def write(
        self,
        conditions: Sequence[Sequence[str]],
        notes: Sequence[tuple[str, Sequence[str]]] = (),
        own: Mapping[str, Sequence[Any]] = {},
    ) -> pd.DataFrame:
        """The rules, then the notes. `conditions` has a list of cells for each attribute."""
        ifs = [f"if {write_name(name)}" for name in self.columns.names]
        thens = [f"then {name}" for name in self._grade_names()]
        rules: dict[str, Any] = {"rule": self.names, **dict(zip(ifs, conditions, strict=True))}
        rules |= dict(zip(thens, map(rounded, _within_one(self.beliefs).T), strict=True))
        rules |= {"weight": rounded(self.weights), **own}
        if self.frozen.any():
            rules["frozen"] = np.where(self.frozen, "yes", "")
        first = [
            ("references", [_write_terms(own) if own.values else "" for own in self.terms]),
            ("categories", ["" if own.values else _write_terms(own) for own in self.terms]),
        ]
        if self.attribute_weights is not None:
            first.append(
                ("attribute weights", [write_number(w, _DIGITS) for w in self.attribute_weights])
            )
        rows: list[dict[str, Any]] = [
            {"rule": kind, **dict(zip(ifs, cells, strict=True))} for kind, cells in (*first, *notes)
        ]
        rows[0].update(zip(thens, self.utilities or [], strict=False))
        rows = [row for row in rows if sum(cell != "" for cell in row.values()) > 1]
        return pd.concat([pd.DataFrame(rules), pd.DataFrame(rows)], ignore_index=True).replace(
            "", None
        )

    def _grade_names(self) -> list[str]:
        texts = [write_number(g) if isinstance(g, float) else str(g) for g in self.grades]
        names = [
            text if WHOLE_NUMBER.fullmatch(text) else write_name(text, is_number(text))
            for text in texts
        ]
        if self.utilities is None and _read_labels(names) != self.grades:
            return [write_name(text, quoted=True) for text in texts]
        return names


def read_weight(text: str) -> float:
    if (weight := read_number(text)) < 0:
        raise ValueError(f"{text!r} is negative")
    return weight


def _read_attribute_weights(sheet: Sheet) -> list[float] | None:
    rows = sheet.notes("attribute weights")
    if len(rows) == 0:
        return None
    weights = [sheet.read(rows, column, read_weight, 1.0)[0] for column in sheet.attributes]
    if len(rows) > 1 or not any(weights):
        problem = "a table has one row of attribute weights, and they are not all 0"
        raise sheet.error(rows[-1], sheet.own["rule"], problem)
    return weights


def has_utilities(sheet: Sheet) -> bool:
    """Whether the grades are given values, or are named by numbers that are not all whole."""
    names = list(sheet.grades.values())
    measured = all(map(is_number, names)) and not all(map(WHOLE_NUMBER.fullmatch, names))
    return measured or any(True for c in sheet.grades for _ in sheet.filled("references", c))


def rounded(values: np.ndarray) -> np.ndarray:
    """To the digits that float32 keeps."""
    values = values.astype(np.float64)
    with np.errstate(all="ignore"):
        places = _DIGITS - 1 - np.floor(np.log10(abs(values)))
    exact = (places >= 0) & (places <= _EXACT_POWER)
    scale = 10.0 ** places[exact]
    values[exact] = (values[exact] * scale).round() / scale
    others = ~exact & np.isfinite(places)
    values[others] = [float(f"{value:.{_DIGITS}g}") for value in values[others].tolist()]
    return values


def _within_one(beliefs: np.ndarray) -> np.ndarray:
    return beliefs / np.maximum(beliefs.sum(1, keepdims=True), 1)


def read_terms(sheet: Sheet, column: int) -> Terms:
    categories: set[str] = set()
    for row, text in sheet.filled("categories", column):
        for name in map(read_name, split_list(text)):
            if name in categories:
                raise sheet.error(row, column, f"the category {name!r} is repeated")
            categories.add(name)
    name_of: dict[float, str] = {}
    for row, text in sheet.filled("references", column):
        with sheet.at(row, column):
            if categories:
                raise ValueError("an attribute has references or categories, not both")
            if (
                re.fullmatch(r"[^;]*=[^;]*,\S[^;]*=[^;]*|\d+(,\d+)+", text)
                and len(sheet.notes("references")) == 1
            ):
                raise ValueError(f"separate the references of {text!r} by semicolons")
            for item in split_list(text if ";" in text or '"' in text else text.replace(", ", ";")):
                name, number = split_item(item)
                value, name = read_number(number or name), read_name(name) if number else ""
                if value in name_of:
                    raise ValueError(f"the reference value {write_number(value)} is repeated")
                if name and name in name_of.values():
                    raise ValueError(f"the term {name!r} is repeated")
                name_of[value] = name
    # Rules that give numbers need no list of them.
    if not (name_of or categories) and _holds_mostly_numbers(sheet, column):
        given = set(sheet.read(sheet.rules, column, read_number, math.nan))
        name_of = {value: "" for value in given if not math.isnan(value)}
    if not name_of:
        return Terms(sorted(categories))
    values = sorted(name_of)
    names = [name_of[value] or write_number(value) for value in values]
    return Terms(names if any(name_of.values()) else None, values)


def _holds_mostly_numbers(sheet: Sheet, column: int) -> bool:
    return sum(sheet.read(sheet.rules, column, lambda text: 1 if is_number(text) else -1, 0)) > 0


def _write_terms(terms: Terms) -> str:
    items = [terms.write(index) for index in range(len(terms))]
    if terms.names and terms.values:
        items = [f"{a} = {write_number(b)}" for a, b in zip(items, terms.values, strict=True)]
    return "; ".join(items)


def _read_beliefs(sheet: Sheet) -> np.ndarray:
    def share(text: str) -> float:
        return read_number(text, at_most_one=True)

    beliefs = np.array([sheet.read(sheet.rules, column, share, 0.0) for column in sheet.grades]).T
    for rule, grade in np.argwhere(beliefs.cumsum(1) > 1 + SUM_SLACK)[:1]:
        problem = f"the rule's beliefs sum to {beliefs[rule].sum():.6g}, which is above 1"
        raise sheet.error(sheet.rules[rule], list(sheet.grades)[grade], problem)
    for rule in np.flatnonzero(
        np.all([sheet.texts(sheet.rules, c) == "" for c in sheet.grades], 0)
    )[:1]:
        problem = "the rule has no beliefs; write 0 if it is wholly ignorant"
        raise sheet.error(sheet.rules[rule], min(sheet.grades), problem)
    return _within_one(beliefs)


def _read_utilities(sheet: Sheet) -> list[float]:
    values: list[float] = []
    for column, name in sheet.grades.items():
        cells: list[tuple[Any, str]] = list(sheet.filled("references", column))
        (row, text), *more = cells or [(None, read_name(name))]
        if more:
            raise sheet.error(more[0][0], column, "the grade already has a value")
        try:
            value = read_number(text)
        except ValueError as error:
            hint = "a regression needs each grade's value, in the 'references' row"
            raise sheet.error(row, column, f"{error}; {hint}") from None
        if value in values:
            raise sheet.error(row, column, f"the reference value {text} is repeated")
        values.append(value)
    return values


def _read_labels(names: list[str]) -> list[Any]:
    """Whole numbers or booleans if all are, and none is in quotes."""
    if all(map(WHOLE_NUMBER.fullmatch, names)):
        return list(map(int, names))
    if all(name.lower() in _BOOLEANS for name in names):
        return [_BOOLEANS[name.lower()] for name in names]
    return list(map(read_name, names))


def _read_names(sheet: Sheet) -> list[str]:
    given = sheet.read(sheet.rules, sheet.own.get("rule"), str, "")
    names = [name or str(position) for position, name in enumerate(given)]
    for rule in np.flatnonzero(pd.Index(names).duplicated())[:1]:
        problem = f"another rule is already called {names[rule]!r}"
        raise sheet.error(sheet.rules[rule], sheet.own["rule"], problem)
    return names


def _read_flag(text: str) -> bool:
    if fold(text) not in _YES:
        raise ValueError(f"{text!r} is neither yes nor no")
    return _YES[fold(text)]
