"""Hand rules over a table: which predicate is a column, and which rows are observed."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchbelief.psl import Grounded, Model
from torchbelief.psl.atoms import Part
from torchbelief.psl.cpsl import CLASS, ONE_CLASS, SHARE
from torchbelief.psl.parsing import parse
from torchbelief.psl.syntax import Atom, Rule, quote
from torchbelief.tables.columns import Columns, Lookup, as_text, listing


class Rows(NamedTuple):
    """Rows by their labels as text, with the encoded columns that the hand rules use."""

    names: np.ndarray
    cells: np.ndarray
    fingerprints: np.ndarray

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(*(own[rows] for own in self))


@lru_cache(16)
def parsed(program: str) -> tuple[Rule, ...]:
    """A fitted model keeps its hand rules as text, and needs them for each answer."""
    return tuple(parse(program))


def predicate_name(column: str) -> str:
    name = re.sub(r"[^a-zA-Z0-9$_]+", "_", column.strip())
    return f"_{name}" if name[:1].isdigit() else name


@dataclass
class HandRules:
    """`ranges` is (2, columns): the least and the greatest training values."""

    model: Model
    relations: Mapping[str, Any]
    columns: Columns
    classes: np.ndarray
    ranges: np.ndarray

    @classmethod
    def of(cls, rules: Any, functions: Any, relations: Any, *others: Any) -> "HandRules":
        return cls(Model([*rules, *parsed(ONE_CLASS)], functions), relations or {}, *others)

    def __post_init__(self) -> None:
        self._class_names = np.array([as_text(own) for own in self.classes.tolist()], object)
        given = {name.upper() for name in (CLASS, *self.relations, *self.model.functions)}
        names = [predicate_name(name).upper() for name in self.columns.names]
        self.used: dict[str, int] = {}
        for key, arity in self.model.arities.items():
            if key == SHARE.upper() or re.fullmatch(r"MINED\d+", key):
                raise ValueError(f"the predicate name {key} is kept for the mined rules")
            if key not in given and (names.count(key) != 1 or arity > 2):
                raise ValueError(
                    f"{key} should be {CLASS}(row, class), a relation, a function, or one column "
                    f"as name(row) or name(row, value); the columns are "
                    f"{listing([predicate_name(name) for name in self.columns.names])}"
                )
            if key not in given:
                self.used[key] = names.index(key)
        self.joins_rows = bool(self.relations)
        for rule in self.model.rules:
            rows = {atom.terms[0] for atom in self._on_rows(rule)}
            self.joins_rows |= len(rows) > 1 or any(row.kind != "variable" for row in rows)

    def _on_rows(self, rule: Rule) -> list[Atom]:
        return [atom for atom in rule.atoms() if atom.predicate in (CLASS.upper(), *self.used)]

    def _check(self, atom: Atom) -> None:
        known: Any = self._class_names.tolist()
        if atom.predicate in self.used:
            known = self.columns.categories[self.used[atom.predicate]]
        if known is not None and len(atom.terms) == 1 and not set(known) <= {"False", "True"}:
            raise ValueError(
                f"{atom.predicate} holds categories, so name one: "
                f"{atom.predicate}(S, {quote(known[0])})"
            )
        value = atom.terms[-1]
        if (
            known is not None
            and len(atom.terms) > 1
            and value.kind == "constant"
            and value.text not in known
        ):
            message = (
                f"a hand rule has {atom.predicate}(..., {quote(value.text)}), but the training "
                f"rows have only {listing(known)}"
            )
            if Lookup(known).find(value.text) is not None:
                raise ValueError(message)
            warnings.warn(message, stacklevel=4)  # a fold may lack a rare value

    def rows(self, table: Any, values: np.ndarray) -> Rows:
        labelled = isinstance(table, pd.DataFrame) and table.index.is_unique
        if self.relations and not labelled:
            raise ValueError(
                "relations between rows need X to be a DataFrame whose index labels each row "
                "once; in a Pipeline, call set_output(transform='pandas')"
            )
        names = np.array([*map(as_text, table.index if labelled else range(len(values)))], object)
        # In float32, so that a row keeps its fingerprint through a file or a scaler's rounding.
        with np.errstate(over="ignore"):
            bits = (np.nan_to_num(values, nan=np.pi) + 0.0).astype(np.float32).view(np.int32)
        fingerprints = bits @ np.cumprod(np.full(values.shape[1], 1_000_003))
        return Rows(names, values[:, list(self.used.values())], fingerprints)

    def check(self, rows: Rows) -> None:
        """For slips that would otherwise leave a rule silent."""
        about_rows = set()
        for rule in self.model.rules:
            for atom in (own := self._on_rows(rule)):
                self._check(atom)
            variables = {atom.terms[0] for atom in own}
            about_rows |= {a.predicate for a in rule.atoms() if variables.intersection(a.terms)}
        for name, given in self.relations.items():
            if name.upper() not in self.model.arities:
                raise ValueError(f"no hand rule uses the relation {name}")
            cells = Part.of(name, "rows", given, self.model.arities[name.upper()]).arguments
            distinct = pd.unique(cells.astype(object).to_numpy().ravel()).tolist()
            if (
                name.upper() in about_rows
                and distinct
                and set(rows.names).isdisjoint(map(as_text, distinct))
            ):
                raise ValueError(
                    f"the relation {name} names no training row: it has {listing(distinct, 3)}, "
                    f"and the index of X has {listing(rows.names.tolist(), 3)}"
                )

    def data(
        self, query: Rows, known: Rows, labels: np.ndarray
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Observations and targets. A known row that is also asked about is not observed."""
        again = pd.Index(query.names).get_indexer(known.names)
        clash = (again >= 0) & (np.append(query.fingerprints, 0)[again] != known.fingerprints)
        if self.relations and clash.any():
            raise ValueError(
                f"the row labelled {known.names[clash.argmax()]!r} differs from the training row "
                "of that label; relations go by the index, so give new rows labels of their own"
            )
        known = known._replace(names=np.where(clash, "training row " + known.names, known.names))
        known, labels = known.take(kept := (again < 0) | clash), labels[kept]
        targets = {CLASS: self._pairs(query.names)}
        truth = np.eye(len(self.classes))[labels].ravel()
        observations = {**self.relations, CLASS: self._pairs(known.names).assign(value=truth)}
        names, cells = (np.concatenate(own) for own in zip(query[:2], known[:2], strict=True))
        for (key, index), column in zip(self.used.items(), cells.T, strict=True):
            filled = ~np.isnan(column)
            own = self._column(index, column[filled], self.model.arities[key])
            name = predicate_name(self.columns.names[index])
            observations[name] = pd.DataFrame({"row": names[filled], "value": own})
            if self.model.arities[key] == 1:  # open, or a gap would count as the least value
                targets[name] = pd.DataFrame()
        return observations, targets

    def ground(self, query: Rows, known: Rows, labels: np.ndarray) -> Grounded:
        # A relation may name rows that are neither known nor asked about.
        return self.model.ground(*self.data(query, known, labels), skip_unlisted=True, prune=True)

    def _pairs(self, names: np.ndarray) -> pd.DataFrame:
        return pd.MultiIndex.from_product(
            [names, self._class_names], names=["row", "class"]
        ).to_frame(False)

    def _column(self, index: int, values: np.ndarray, arity: int) -> np.ndarray:
        if (categories := self.columns.categories[index]) is not None:
            texts = np.array(categories, object)[values.astype(int)]
            return texts if arity == 2 else (texts == "True") * 1.0
        low, high = self.ranges[:, index]
        if arity == 2:
            return values
        # What already lies from 0 to 1 is taken as a truth value.
        low, high = (0, 1) if low >= 0 and high <= 1 else (low, high)
        return np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1)
