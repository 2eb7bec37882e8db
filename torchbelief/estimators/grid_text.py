"""A grid's conditions in words, and as the cells of a rule table."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from torchbelief.estimators.inputs import to_numpy
from torchbelief.rules import BRB
from torchbelief.tables.phrases import Terms, write_number
from torchbelief.tables.rule_sheet import Sheet
from torchbelief.tables.rule_table import RuleTable, read_weight, rounded

CONNECTIVES = ("and", "or")


def read_rules(sheet: Sheet, table: RuleTable, connective: str, **arguments: Any) -> BRB:
    for row in sheet.notes("usual"):
        raise sheet.error(row, sheet.own["rule"], "this row belongs to a compact model's table")
    pairs = zip(sheet.attributes, table.terms, strict=True)
    named = [sheet.read(sheet.rules, column, terms.index, -1) for column, terms in pairs]
    joins = sheet.read(sheet.rules, sheet.own.get("join"), _read_join, connective)
    return BRB(
        np.array(named).T,
        references=[terms.values or len(terms) for terms in table.terms],
        disjunctive=[join == "or" for join in joins],
        support=sheet.read(sheet.rules, sheet.own.get("support"), read_weight, math.inf),
        sharpness=_read_sharpness(sheet),
        **arguments,
    )


def write_rules(module: BRB, table: RuleTable) -> pd.DataFrame:
    arguments = module.arguments()
    named, joins, support = (
        to_numpy(arguments[name]) for name in ("antecedents", "disjunctive", "support")
    )
    conditions = [
        np.array([*map(terms.write, range(len(terms))), ""])[column].tolist()
        for terms, column in zip(table.terms, named.T, strict=True)
    ]
    own: dict[str, Any] = {"join": np.where(joins, "or", "and")} if joins.any() else {}
    if np.isfinite(support).any():
        own["support"] = rounded(np.where(np.isfinite(support), support, np.nan))
    sharpness = write_number(arguments["sharpness"], 6)
    notes = [("sharpness", [sharpness] + [""] * (len(conditions) - 1))] * (sharpness != "1")
    return table.write(conditions, notes, own)


def premises(
    module: BRB, rules: np.ndarray, names: Sequence[str], terms: Sequence[Terms]
) -> tuple[list[str], np.ndarray]:
    """These rules' conditions as text, and how many each has."""
    named = to_numpy(module.antecedents)[rules][:, module.attributes.order.argsort().tolist()]
    joins = to_numpy(module.disjunctive)[rules].tolist()
    conditions = [
        np.array([*(f"{name} is {text}" for text in _in_words(own)), ""], dtype=object)[column]
        for name, own, column in zip(names, terms, named.T, strict=True)
    ]
    texts = [
        (" OR " if either else " AND ").join(filter(None, own))
        for either, *own in zip(joins, *conditions, strict=True)
    ]
    return texts, (named >= 0).sum(1)


def _in_words(terms: Terms) -> list[str]:
    if terms.values is None:
        return list(terms.names or ["anything"])
    numbers = list(map(write_number, terms.values))
    return [
        f"about {number}" if name == number else f"{name} ({number})"
        for name, number in zip(terms.names or numbers, numbers, strict=True)
    ]


def _read_sharpness(sheet: Sheet) -> float:
    """One number, in any attribute's column."""
    found = []
    for column in sheet.attributes:
        for row, text in sheet.filled("sharpness", column):
            with sheet.at(row, column):
                found.append(read_weight(text))
                if len(found) > 1 or not found[0]:
                    raise ValueError("the sharpness is one number above 0, for all attributes")
    return found[0] if found else 1.0


def _read_join(text: str) -> str:
    if text.lower() not in CONNECTIVES:
        raise ValueError(f"{text!r} is neither 'and' nor 'or'")
    return text.lower()
