"""Rules as data. Either kind of rule is an affine function of its atoms, to be kept below 0."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

# Postfix: numbers, operators, and the names of summation variables, which stand for their counts.
Coefficient = tuple[float | str, ...]
OPERATORS: dict[str, Any] = {
    "+": np.add,
    "*": np.multiply,
    "/": np.divide,
    "@Min": np.minimum,
    "@Max": np.maximum,
}
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\t": "\\t", "\n": "\\n", "\r": "\\r"})


class Term(NamedTuple):
    text: str
    kind: Literal["variable", "constant", "summed"]


@dataclass(frozen=True)
class Atom:
    predicate: str  # in capitals; or for a comparison "==" or "<"
    terms: tuple[Term, ...]

    @property
    def is_comparison(self) -> bool:
        return self.predicate in ("==", "<")

    def names(self, *kinds: str) -> list[str]:
        return list(dict.fromkeys(term.text for term in self.terms if term.kind in kinds))


@dataclass(frozen=True)
class Not:
    atom: Atom


@dataclass(frozen=True)
class Junction:
    is_and: bool
    parts: tuple["Formula", ...]


Formula = Atom | Not | Junction


class Item(NamedTuple):
    coefficient: Coefficient
    atom: Atom


@dataclass(frozen=True)
class Rule:
    """``constant + sum(coefficient * atom)`` should be at most 0, or equal 0.

    Attributes
    ----------
    weight : float or None
        As written; None for a hard rule.
    tests : tuple
        Comparisons that select the groundings.
    filters : mapping
        For a summation variable, the formula that its values must pass.
    """

    weight: float | None
    squared: bool
    logical: bool
    equality: bool
    items: tuple[Item, ...]
    constant: Coefficient
    tests: tuple[Formula, ...] = ()
    filters: Mapping[str, Formula] = field(default_factory=dict)
    body_text: str = ""
    filter_text: str = ""

    def write(self, weight: float | None) -> str:
        if weight is None:
            return f"{self.body_text} . {self.filter_text}".rstrip()
        number = repr(weight + 0.0).replace("e+", "e")
        return f"{number}: {self.body_text}{' ^2' * self.squared} {self.filter_text}".rstrip()

    def __str__(self) -> str:
        return self.write(self.weight)

    def binds(self, item: Item) -> bool:
        """Whether groundings come from joining this atom; others are looked up afterwards."""
        return not self.logical or item.coefficient == (1.0,)

    def atoms(self) -> Iterator[Atom]:
        yield from (item.atom for item in self.items)
        for formula in self.filters.values():
            yield from (atom for atom in atoms_of(formula) if not atom.is_comparison)


def atoms_of(formula: Formula) -> Iterator[Atom]:
    if isinstance(formula, Junction):
        for part in formula.parts:
            yield from atoms_of(part)
    else:
        yield formula.atom if isinstance(formula, Not) else formula


def evaluate(coefficient: Coefficient, counts: Mapping[str, Any]) -> Any:
    """A number, or one for each grounding. NaN where it divides by zero."""
    stack: list[Any] = []
    with np.errstate(all="ignore"):
        for step in coefficient:
            if step in OPERATORS:
                value = OPERATORS[str(step)](stack.pop(-2), stack.pop())
                stack.append(np.where(np.isfinite(value), value, np.nan))
            else:
                stack.append(counts[step] if isinstance(step, str) else step)
    return stack[0]


def quote(constant: Any) -> str:
    return f"'{str(constant).translate(_ESCAPES)}'"
