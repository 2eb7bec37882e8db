"""Uncertain cells in a grid's input: a term, a dict, or text like ``low = 0.6; high = 0.3``."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from torchbelief.tables import Columns
from torchbelief.tables.columns import as_text
from torchbelief.tables.phrases import Terms, read_number, split_item, split_list, write_name
from torchbelief.tables.rule_table import SUM_SLACK


def encode_uncertain(
    table: Any, columns: Columns, find_terms: Callable[[], Sequence[Terms]], first_row: int
) -> np.ndarray:
    """`Columns.encode`; with uncertain cells, as the wide rows of `BRB.pack`."""
    nominal = columns.nominal
    if (columns.holds_numbers(table) | nominal).all():
        values = columns.encode(table, first_row)
        if not np.isnan(values[:, nominal]).any():  # an uncertain cell is no known category
            return values
    table, terms, beliefs = pd.DataFrame(table).copy(deep=False), find_terms(), {}
    for index, own in enumerate(terms):
        column = table.iloc[:, index]
        if column.dtype.kind in "iufb":
            continue
        if column.dtype == object:
            column = pd.Series([_spelled(cell) for cell in column], column.index, dtype=object)
        cells, distinct = pd.factorize(column)
        plain, degrees = [*distinct.tolist(), None], np.zeros((len(distinct) + 1, len(own)))
        for code, cell in enumerate(plain):
            try:
                plain[code] = _read(cell, own, degrees[code]) if isinstance(cell, str) else cell
            except ValueError as error:
                row = first_row + int((cells == code).argmax())
                raise ValueError(f"column {columns.names[index]!r}, row {row}: {error}") from None
        if degrees.any():
            beliefs[index] = degrees[cells]
        if own.values or degrees.any():
            table.isetitem(index, pd.Series(plain, dtype=object).to_numpy()[cells])
    values = columns.encode(table, first_row)
    if not beliefs:
        return values
    parts = (beliefs.get(i, np.zeros((len(table), len(own)))) for i, own in enumerate(terms))
    return np.concatenate([values, *parts], axis=1)


def _spelled(cell: Any) -> Any:
    if not isinstance(cell, Mapping):
        return cell
    names = (as_text(term) if isinstance(term, Real) else write_name(str(term)) for term in cell)
    return "; ".join(f"{name} = {share}" for name, share in zip(names, cell.values(), strict=True))


def _read(text: str, terms: Terms, degrees: np.ndarray) -> Any:
    """The cell's plain value; or None, after filling in `degrees`."""
    text = text.strip()
    if terms.values is None and (terms.find(text) is not None or not _lists_terms(text, terms)):
        return text  # a category, perhaps an unseen one
    if terms.values is not None and "=" not in text and text[:1] in tuple("0123456789+-.,\u2212"):
        return read_number(text)
    degrees[:] = terms.degrees(text)
    if degrees.sum() > 1 + SUM_SLACK:
        raise ValueError(f"the beliefs of {text!r} sum to {degrees.sum():.6g}, which is above 1")
    return None


def _lists_terms(text: str, terms: Terms) -> bool:
    """Whether text that is no category is a list of them, and not just an unseen one."""
    names = [split_item(item)[0] for item in split_list(text)]
    return " = " in text or any(terms.find(name) is not None for name in names)
