"""The substitutions of one rule, as columns, and what can be worked out for all of them at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch

from torchbelief.psl.atoms import ABSENT, Atoms
from torchbelief.psl.joins import Index
from torchbelief.psl.syntax import Atom, Formula, Junction, Not, Term, quote

Functions = Mapping[str, Callable[..., Any]]
_FUNCTION_BATCH = 65_536


@dataclass
class Bindings:
    """`columns` has constants under each variable's name, and atoms under each item's number."""

    atoms: Atoms
    functions: Functions
    n_rows: int = 1
    columns: dict[str | int, np.ndarray] = field(default_factory=dict)
    numeric: set[str] = field(default_factory=set)
    filtered_on: list[np.ndarray] = field(default_factory=list)

    def take(self, rows: np.ndarray) -> "Bindings":
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        return replace(self, n_rows=len(rows), columns=columns)

    def where(self, keep: np.ndarray) -> "Bindings":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def knows(self, atom: Atom) -> bool:
        return all(name in self.columns for name in atom.names("variable"))

    def describe(self, row: int) -> str:
        pairs = [
            f"{name} = {quote(self.atoms.texts[int(column[row])].as_py())}"
            for name, column in self.columns.items()
            if isinstance(name, str)
        ]
        return ", ".join(pairs) or "the only grounding"

    def arguments(self, atom: Atom) -> list[np.ndarray]:
        if atom.is_comparison:
            numeric = [any(map(self._is_numeric, atom.terms))] * 2
        elif atom.predicate in self.functions:
            numeric = [False] * len(atom.terms)
        else:
            numeric = self.atoms.relations[atom.predicate].numeric
        return [
            np.full(self.n_rows, self.atoms.code(term.text, is_number), np.int32)
            if term.kind == "constant"
            else self.columns[term.text]
            for term, is_number in zip(atom.terms, numeric, strict=True)
        ]

    def look_up(self, atom: Atom) -> np.ndarray:
        """Each row's atom, or `ABSENT`. A function is called once for each distinct atom."""
        arguments = self.arguments(atom)
        if atom.predicate not in self.functions:
            return self.atoms.relations[atom.predicate].find(arguments)
        return self.add_distinct(atom.predicate, arguments, lambda own: self._call(atom, own))

    def add_distinct(
        self, name: str, arguments: list[np.ndarray], values: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        index = Index(arguments, len(arguments[0]))
        codes = np.stack([column[index.firsts[:-1]] for column in arguments])
        return self.atoms.add(name, codes, values(codes))[index.groups]

    def holds(self, formula: Formula) -> np.ndarray:
        """Crisp logic, in which any value above 0 is true."""
        if isinstance(formula, Junction):
            join = np.logical_and if formula.is_and else np.logical_or
            return reduce(join, map(self.holds, formula.parts))
        if isinstance(formula, Not):
            return ~self.holds(formula.atom)
        if not formula.is_comparison:
            ids = self.look_up(formula)
            self.filtered_on.append(ids[ids != ABSENT])
            return np.append(self.atoms.values > 0, False)[ids]
        left, right = self.arguments(formula)
        if formula.predicate == "==":
            return left == right
        if all(self._is_numeric(term) for term in formula.terms if term.kind != "constant"):
            return self._numbers(left) < self._numbers(right)
        ranks = pc.rank(self.atoms.texts).to_numpy()
        return ranks[left] < ranks[right]

    def _is_numeric(self, term: Term) -> bool:
        return term.kind != "constant" and term.text in self.numeric

    def _numbers(self, codes: np.ndarray) -> np.ndarray:
        index = Index([codes], len(codes))
        return self.atoms.constants(codes[index.firsts[:-1]], True)[index.groups]

    def _call(self, atom: Atom, codes: np.ndarray) -> np.ndarray:
        values = np.empty(codes.shape[1])
        for start in range(0, len(values), _FUNCTION_BATCH):
            batch = codes[:, start : start + _FUNCTION_BATCH]
            given = map(self.atoms.constants, batch, map(self._is_numeric, atom.terms))
            result = self.functions[atom.predicate](*given)
            result = result.numpy(force=True) if isinstance(result, torch.Tensor) else result
            if np.shape(result) != batch.shape[1:]:
                raise ValueError(
                    f"the function {atom.predicate} got arrays of {batch.shape[1]} arguments, and "
                    f"must return as many values; found the shape {np.shape(result)}"
                )
            values[start : start + _FUNCTION_BATCH] = result
        if (wrong := ~((values >= -1e-6) & (values <= 1 + 1e-6))).any():
            raise ValueError(
                f"the function gave {self.atoms.write(atom.predicate, codes[:, wrong.argmax()])} "
                f"the value {values[wrong.argmax()]}, which is not from 0 to 1"
            )
        return values.clip(0, 1)
