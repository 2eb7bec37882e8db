"""The listed atoms that fit one atom of a rule, ready to be joined."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchbelief.psl.atoms import Atoms
from torchbelief.psl.joins import Index
from torchbelief.psl.syntax import Atom


@dataclass
class Source:
    """For a sum, `ids` are groups of `members`."""

    columns: dict[str, np.ndarray]
    ids: np.ndarray
    numeric: set[str]
    members: "tuple[Index, Source] | None" = None
    indexes: dict[tuple[str, ...], Index] = field(default_factory=dict)

    def index(self, names: tuple[str, ...]) -> Index:
        if names not in self.indexes:
            self.indexes[names] = Index([self.columns[name] for name in names], len(self.ids))
        return self.indexes[names]


def source_of(atoms: Atoms, atom: Atom, drop_false: bool) -> Source:
    relation = atoms.relations[atom.predicate]
    keep = np.ones(len(relation.ids), bool)
    if drop_false:
        keep &= atoms.values[relation.ids] != 0
    columns: dict[str, np.ndarray] = {}
    numeric = set()
    for term, codes, is_number in zip(atom.terms, relation.codes, relation.numeric, strict=True):
        if term.kind == "constant":
            keep &= codes == atoms.code(term.text, is_number)
        else:
            keep &= codes == columns.setdefault(term.text, codes)
            numeric |= {term.text} if is_number else set()
    rows: Any = slice(None) if keep.all() else np.flatnonzero(keep)
    source = Source({k: v[rows] for k, v in columns.items()}, relation.ids[rows], numeric)
    if not atom.names("summed"):
        return source
    index = source.index(names := tuple(atom.names("variable")))
    firsts = index.firsts[index.firsts >= 0]
    columns = {name: source.columns[name][firsts] for name in names}
    return Source(columns, index.groups[firsts], numeric, (index, source))
