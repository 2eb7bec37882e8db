"""What a rule table's cells say: numbers, names, and lists of ``name = number``.

Functions raise a `ValueError` without a place, which their caller adds.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from torchbelief.tables.columns import Lookup, listing

_QUOTED = r'"(?:[^"]|"")*"'
_PLAIN_NAME = re.compile(r"[\w<>(\[][^;=\"\n\r]*(?<!\s)")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_number(text: str, at_most_one: bool = False) -> float:
    """With a decimal point or comma. A share may be a percentage."""
    digits = text.strip().replace("\u2212", "-")
    scale = 100 if at_most_one and digits.endswith("%") else 1
    digits = digits.removesuffix("%").rstrip() if scale > 1 else digits
    if not _NUMBER.fullmatch(digits) or math.isinf(value := float(digits.replace(",", "."))):
        raise ValueError(f"{text!r} is not a number")
    if _GROUPED.fullmatch(digits) and not at_most_one:
        raise ValueError(
            f"the comma in {text!r} may be for decimals or for thousands; write "
            f"{digits.replace(',', '.')} or {digits.replace(',', '')}"
        )
    if at_most_one and not 0 <= value <= scale:
        raise ValueError(f"{text!r} is not between 0 and 1")
    return value / scale


def write_number(value: float, digits: int | None = None) -> str:
    """The shortest text that reads back as `value`, after rounding to significant `digits`."""
    return repr(float(f"{value:.{digits}g}" if digits else value) + 0.0).removesuffix(".0")


def read_name(text: str) -> str:
    text = text.strip()
    return text[1:-1].replace('""', '"') if re.fullmatch(_QUOTED, text) else text


def write_name(name: str, quoted: bool = False) -> str:
    plain = _PLAIN_NAME.fullmatch(name) and not quoted
    return name if plain else '"' + name.replace('"', '""') + '"'


def split_list(text: str) -> list[str]:
    """At semicolons outside quotes."""
    return [item.strip() for item in re.findall(rf"(?:{_QUOTED}|[^;])+", text) if item.strip()]


def split_item(item: str) -> tuple[str, str | None]:
    """``name = number`` as its two texts, or a name alone."""
    name, equals, number = item.rpartition("=")
    return (name.strip(), number) if equals and '"' not in number else (item, None)


class Terms:
    """What a cell may call an attribute's categories, or its reference values."""

    def __init__(self, names: Sequence[str] | None, values: Sequence[float] | None = None) -> None:
        self.names, self.values = names, values
        self._by_name = Lookup(names or [])
        self._by_value = {value: index for index, value in enumerate(values or [])}

    def __len__(self) -> int:
        return len(self.names or self.values or [])

    def find(self, text: str) -> int | None:
        index = self._by_name.find(read_name(text))
        if index is None and self.values and _NUMBER.fullmatch(text.replace("\u2212", "-")):
            return self._by_value.get(read_number(text))
        return index

    def index(self, text: str) -> int:
        if (index := self.find(text)) is None:
            known = self.names or self.values
            hint = f"the terms are {listing(known)}" if known else "this column has no terms"
            raise ValueError(
                f"unknown term {text!r}; {hint}, as its 'references' or 'categories' row lists them"
            )
        return index

    def degrees(self, text: str) -> list[float]:
        """From a list such as ``low = 0.6; high``. A term alone has 1, and one left out has 0."""
        degrees: dict[int, float] = {}
        for item in [text] if self.find(text) is not None else split_list(text):
            name, number = (item, None) if self.find(item) is not None else split_item(item)
            if (index := self.index(name)) in degrees:
                raise ValueError(f"{name!r} is listed twice")
            degrees[index] = 1.0 if number is None else read_number(number, at_most_one=True)
        return [degrees.get(index, 0.0) for index in range(len(self))]

    def write(self, index: int) -> str:
        if self.names:
            return write_name(self.names[index])
        return write_number((self.values or [])[index])


def show(value: Any, gap: str = "missing") -> str:
    if pd.isna(value) is True:
        return gap
    if isinstance(value, float | np.floating):
        return f"{value:.6g}" if abs(float(value)) < 1e6 else f"{value:.15g}"
    return str(value)
