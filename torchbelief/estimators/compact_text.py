"""Compact conditions in words, and as the cells of a rule table."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from torchbelief.rules import About, Among, CompactBRB
from torchbelief.tables.phrases import Terms, read_number, split_item, split_list, write_number
from torchbelief.tables.rule_sheet import Sheet
from torchbelief.tables.rule_table import RuleTable, read_terms

# A table's numbers are this close to the model's, as a share of a condition's width.
TABLE_PRECISION = 1e-4
_FORMS = "'about 4.3 (3.6 to 4.9)', 'above 4.9 (fully 5.6)' or 'below 3.6 (fully 3)'"
_ABOUT = re.compile(r"about ([^ ()]+) ?\( ?([^ ()]+) to ([^ ()]+) ?\)")
_OPEN = re.compile(r"(above|below) ([^ ()]+) ?\( ?fully ([^ ()]+) ?\)")
_GAP, _KNOWN = "?", "known"


def in_words(name: str, condition: About | Among, categories: Sequence[str] | None) -> str:
    """What matches at least one half."""
    gap = ["missing"] if condition.missing > 0.5 else []
    if isinstance(condition, About):
        return f"{name} is {' or '.join([_interval(condition, whole=False), *gap])}"
    pairs = list(zip(categories or [], condition.degrees, strict=True))
    inside = [category for category, degree in pairs if degree >= 0.5]
    outside = [category for category, degree in pairs if degree < 0.5]
    if inside and not outside:
        return f"{name} is {'anything' if gap else 'known'}"
    if len(inside) > max(2, len(outside)):
        return f"{name} is {'neither' if len(outside) > 1 else 'not'} {' nor '.join(outside)}"
    return f"{name} is {' or '.join(inside + gap) or 'nothing'}"


def holds_compact_rules(sheet: Sheet) -> bool:
    """Whether it has usual rows, or a cell that is more than one of its column's terms."""
    form = re.compile(r"^(about|above|below) +[-+.\d]|^known$|[;=]", re.IGNORECASE)
    for column in sheet.attributes:
        terms = read_terms(sheet, column)
        if any(
            form.search(t) and terms.find(t) is None for t in set(sheet.texts(sheet.rules, column))
        ):
            return True
    return len(sheet.notes("usual")) > 0


def read_rules(sheet: Sheet, table: RuleTable, **arguments: Any) -> CompactBRB:
    for name, check in ("join", _only_and), ("support", _no_support):
        sheet.read(sheet.rules, sheet.own.get(name), check, None)
    for row in sheet.notes("sharpness"):
        raise sheet.error(row, sheet.own["rule"], "this row belongs to a grid's table")
    premises: list[dict[int, About | Among]] = [{} for _ in sheet.rules]
    usual, usual_cells = sheet.notes("usual"), []
    for index, (column, terms) in enumerate(zip(sheet.attributes, table.terms, strict=True)):
        cells = sheet.read(sheet.rules, column, partial(_read_condition, terms=terms), None)
        for premise, condition in zip(premises, cells, strict=True):
            if condition is not None:
                premise[index] = condition
        usual_cells.append(
            sheet.read(usual, column, partial(_read_usual, terms=terms), (0.0, math.inf))
        )
    if len(usual):
        arguments["usual_rows"], arguments["spreads"] = np.array(usual_cells).T
    return CompactBRB(premises, references=[terms.values for terms in table.terms], **arguments)


def write_rules(module: CompactBRB, table: RuleTable) -> pd.DataFrame:
    premises = module.conditions.premises(TABLE_PRECISION)
    conditions = [
        [
            _write_condition(premise[index], terms) if index in premise else ""
            for premise in premises
        ]
        for index, terms in enumerate(table.terms)
    ]
    notes = []
    if module.familiarity:
        usual = module.familiarity.usual_rows.tolist(), module.familiarity.spreads.tolist()
        for values, spreads in zip(*usual, strict=True):
            notes.append(("usual", list(map(_write_usual, values, spreads, table.terms))))
    return table.write(conditions, notes)


def _interval(condition: About, whole: bool) -> str:
    centre, low, high = map(write_number, condition[:3])
    if math.isinf(condition.low) and math.isinf(condition.high):
        return _KNOWN
    if math.isfinite(condition.low) and math.isfinite(condition.high):
        return f"about {centre} ({low} to {high})"
    edge = f"below {high}" if math.isinf(condition.low) else f"above {low}"
    return f"{edge} (fully {centre})" if whole else edge


def _write_condition(condition: About | Among, terms: Terms) -> str:
    if isinstance(condition, About):
        items = [_interval(condition, whole=True)]
    else:
        ranked = sorted(enumerate(condition.degrees), key=lambda pair: -pair[1])
        items = [
            terms.write(code) + ("" if degree == 1 else f" = {write_number(degree)}")
            for code, degree in ranked
            if degree > 0
        ]
    if condition.missing != 0.5 or not items:
        items.append(f"{_GAP} = {write_number(condition.missing)}")
    return "; ".join(items)


def _read_condition(text: str, terms: Terms) -> About | Among:
    items, missing = [], 0.5
    for item in split_list(text):
        name, number = split_item(item)
        if name == _GAP:
            missing = read_number(number or "1", at_most_one=True)
        else:
            items.append(item)
    phrase = " ".join("; ".join(items).lower().split())
    about, one_sided = _ABOUT.fullmatch(phrase), _OPEN.fullmatch(phrase)
    if not terms.values and not ((about or one_sided) and not terms):
        return Among(terms.degrees("; ".join(items)), missing)
    if phrase == _KNOWN and terms.values:
        return About(terms.values[0], -math.inf, math.inf, missing)
    if about:
        centre, low, high = map(read_number, about.groups())
    elif one_sided:
        edge, centre = map(read_number, one_sided.groups()[1:])
        low, high = (edge, math.inf) if one_sided[1] == "above" else (-math.inf, edge)
    else:
        raise ValueError(f"unknown term {text!r}; a numeric condition reads {_FORMS}")
    if not terms.values or len(terms) < 2:
        raise ValueError("the 'references' row must give this column's lowest and highest value")
    if not low < centre < high:
        raise ValueError(f"the numbers of {text!r} are out of order; it should read like {_FORMS}")
    if low >= terms.values[-1] or high <= terms.values[0]:
        span = f"{write_number(terms.values[0])} to {write_number(terms.values[-1])}"
        raise ValueError(f"{text!r} lies outside the references, {span}; widen those")
    return About(centre, low, high, missing)


def _write_usual(value: float, spread: float, terms: Terms) -> str:
    if spread == math.inf or not terms:
        return ""
    centre = write_number(value) if terms.values else terms.write(int(value))
    return f"{centre} +/- {write_number(spread)}"


def _read_usual(text: str, terms: Terms) -> tuple[float, float]:
    centre, mark, number = text.rpartition("+/-")
    if not mark or (spread := read_number(number)) <= 0:
        raise ValueError(f"{text!r} should be a value and a spread above 0, like '4.3 +/- 0.5'")
    return read_number(centre) if terms.values else terms.index(centre.strip()), spread


def _only_and(text: str) -> None:
    if text.lower() != "and":
        raise ValueError("a compact rule joins its conditions by 'and'; write 'or' as two rules")


def _no_support(text: str) -> None:
    raise ValueError("only a grid's rules have a support; read this table as a BRB")
