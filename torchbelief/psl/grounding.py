"""From a rule and the atoms to its ground rules, as rows of a sparse matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from torchbelief.psl.atoms import ABSENT, Atoms
from torchbelief.psl.bindings import Bindings, Functions
from torchbelief.psl.joins import Index, free_memory
from torchbelief.psl.sources import Source, source_of
from torchbelief.psl.syntax import Atom, Coefficient, Junction, Rule, atoms_of, evaluate

# What a ground rule and each of its atoms take at the peak, with the solver's share.
_BYTES_PER_ROW, _BYTES_PER_ATOM = 120, 40
_MOST_ENTRIES = 2**31 - 1


class Block(NamedTuple):
    """The ground rules of one rule. Atoms stay in the rule's order, and may repeat."""

    lengths: np.ndarray
    atoms: np.ndarray
    coefficients: np.ndarray
    constants: np.ndarray


@dataclass
class Grounder:
    """With `prune`, ground rules that the present observed values satisfy are left out.

    Attributes
    ----------
    filtered_on : list of arrays
        The atoms that filters read.
    assumed : list of (array, float)
        Atoms whose value of 0 or 1 excused a ground rule that lacks a target.
    """

    atoms: Atoms
    functions: Functions
    prune: bool
    skip_unlisted: bool = False
    memory: float | None = None
    filtered_on: list[np.ndarray] = field(default_factory=list)
    assumed: list[tuple[np.ndarray, float]] = field(default_factory=list)

    def ground(self, rules: Sequence[Rule]) -> tuple[Any, np.ndarray, np.ndarray]:
        """A CSR matrix (ground rules, atoms), each row's constant, and each rule's count."""
        self._left = free_memory() if self.memory is None else self.memory
        blocks = []
        for rule in rules:
            try:
                self._check(rule)
                blocks.append(block := self._block(rule))
                self._left -= self._size(len(block.lengths), len(block.atoms))
            except ValueError as error:
                raise ValueError(f"cannot ground the rule `{rule}`: {error}") from error
            except MemoryError as error:
                raise ValueError(f"cannot ground the rule `{rule}`: no memory ({error})") from None
        counts = np.array([len(block.lengths) for block in blocks])
        lengths, ids, coefficients, constants = map(np.concatenate, zip(*blocks, strict=True))
        if len(ids) > _MOST_ENTRIES:
            raise ValueError(f"the ground rules hold {len(ids):,} atoms, over {_MOST_ENTRIES:,}")
        starts = np.zeros(len(lengths) + 1, np.int32)
        np.cumsum(lengths, out=starts[1:])
        shape = len(lengths), self.atoms.n_atoms
        return sparse.csr_array((coefficients, ids, starts), shape), constants, counts

    def _check(self, rule: Rule) -> None:
        for atom in rule.atoms():
            if atom.predicate in self.functions:
                if atom.names("summed"):
                    raise ValueError(f"{atom.predicate} is a function, which cannot be summed")
            elif atom.predicate not in self.atoms.relations:
                raise ValueError(
                    f"{atom.predicate} has no observations, targets or function; "
                    "if it has no atoms, give it an empty table"
                )
        for atom in (atom for test in rule.filters.values() for atom in atoms_of(test)):
            if (
                atom.predicate in self.atoms.targets
                and self.atoms.relations[atom.predicate].n_targets
            ):
                raise ValueError(f"a filter cannot use {atom.predicate}, which has targets")

    def _size(self, n_rows: int, n_entries: int) -> int:
        return _BYTES_PER_ROW * n_rows + _BYTES_PER_ATOM * n_entries

    def _refuse_beyond_memory(self, n_rows: int, n_entries: int) -> None:
        if (size := self._size(n_rows, n_entries)) > self._left:
            raise ValueError(
                f"a join has {n_rows:,} rows of {n_entries:,} atoms, which need about "
                f"{size / 1e9:,.1f} GB of memory where {max(self._left, 0) / 1e9:,.1f} GB is left; "
                "narrow it with a predicate that lists the likely pairs"
            )

    def _block(self, rule: Rule) -> Block:
        sources = {
            place: source_of(self.atoms, item.atom, rule.logical and self.prune)
            for place, item in enumerate(rule.items)
            if rule.binds(item) and item.atom.predicate not in self.functions
        }
        rows = self._join(rule, sources)
        if any(source.members for source in sources.values()):
            block = self._summed(rule, rows, sources)
        else:
            ids = self._logical_atoms(rule, rows) if rule.logical else _stacked(rule, rows)
            factors = [_coefficient(item.coefficient, {}, rows) for item in rule.items]
            block = Block(
                np.full(len(ids), len(factors), np.int32),
                ids.ravel(),
                np.tile(factors, len(ids)),
                np.full(len(ids), _coefficient(rule.constant, {}, rows)),
            )
        # A hard rule without targets stays, to tell whether the observations break it.
        return block if rule.weight is None else _with_targets(block, self.atoms.n_targets)

    def _join(self, rule: Rule, sources: dict[int, Source]) -> Bindings:
        """Always the join with the fewest rows next; each test as soon as it can be made."""
        rows = Bindings(self.atoms, self.functions, filtered_on=self.filtered_on)
        waiting, tests = dict(sources), list(rule.tests)
        calls = [p for p, item in enumerate(rule.items) if item.atom.predicate in self.functions]
        while True:
            for test in [test for test in tests if rows.knows(next(atoms_of(test)))]:
                tests.remove(test)
                rows = rows.where(rows.holds(test))
            for place in [place for place in calls if rows.knows(rule.items[place].atom)]:
                calls.remove(place)
                ids = rows.columns[place] = rows.look_up(rule.items[place].atom)
                if rule.logical:
                    rows = rows.where(self.atoms.values[ids] != 1 - rule.binds(rule.items[place]))
            if not waiting:
                break
            size, place, index, groups = self._smallest_join(rows, waiting)
            self._refuse_beyond_memory(size, size * len(rule.items))
            source = waiting.pop(place)
            left, right = index.expand(groups)
            rows = rows.take(left)
            rows.columns |= {
                k: v[right] for k, v in source.columns.items() if k not in rows.columns
            }
            rows.columns[place] = source.ids[right]
            rows.numeric |= source.numeric
        names = {name for item in rule.items for name in item.atom.names("variable")}
        if unbound := names - set(rows.columns):
            raise ValueError(f"{min(unbound)} occurs only in functions, which list no constants")
        return rows

    def _smallest_join(
        self, rows: Bindings, waiting: dict[int, Source]
    ) -> tuple[int, int, Index, np.ndarray]:
        best: Any = None
        for place, source in waiting.items():
            shared = tuple(name for name in source.columns if name in rows.columns)
            index = source.index(shared)
            groups = index.find([rows.columns[name] for name in shared], rows.n_rows)
            size = int(index.counts[groups].sum())
            if best is None or size < best[0]:
                best = size, place, index, groups
            if shared and size <= rows.n_rows:  # it can only narrow the others
                break
        return best

    def _logical_atoms(self, rule: Rule, rows: Bindings) -> np.ndarray:
        """(ground rules, items), with the atoms that did not take part in the join."""
        later = [place for place in range(len(rule.items)) if place not in rows.columns]
        for place in later:
            rows.columns[place] = rows.look_up(rule.items[place].atom)
        values = np.append(self.atoms.values, np.nan)
        sure = [float(not rule.binds(item)) for item in rule.items]
        trivial = np.zeros(rows.n_rows, bool)
        for place, item in enumerate(rule.items):
            for other in later if rule.binds(item) else []:
                if rule.items[other].atom.predicate == item.atom.predicate:
                    ids = rows.columns[place]
                    trivial |= (ids == rows.columns[other]) & (ids < self.atoms.n_targets)
        excused = np.zeros(rows.n_rows, bool)
        for place, value in enumerate(sure):
            excused |= (values == value)[rows.columns[place]]
        for place in later:
            atom = rule.items[place].atom
            if atom.predicate not in self.atoms.targets:
                continue
            unlisted = (rows.columns[place] == ABSENT) & ~trivial
            trivial |= unlisted
            if self.skip_unlisted or not unlisted.any():
                continue
            if (wrong := unlisted & ~excused).any():
                codes = [column[wrong.argmax()] for column in rows.arguments(atom)]
                missing = self.atoms.write(self.atoms.relations[atom.predicate].name, codes)
                raise ValueError(
                    f"it needs {missing}, which is neither a target nor observed; list it as one, "
                    "or narrow the rule"
                )
            for other, value in enumerate(sure):
                ids = rows.columns[other][unlisted]
                self.assumed.append((ids[values[ids] == value], value))
        rows = rows.where(~(trivial | excused if self.prune else trivial))
        for place in later:
            atom, ids = rule.items[place].atom, rows.columns[place]
            if (absent := ids == ABSENT).any():
                ids[absent] = rows.add_distinct(
                    self.atoms.relations[atom.predicate].name,
                    [column[absent] for column in rows.arguments(atom)],
                    lambda codes: np.zeros(codes.shape[1]),
                )
        return _stacked(rule, rows)

    def _summed(self, rule: Rule, rows: Bindings, sources: dict[int, Source]) -> Block:
        every = np.arange(rows.n_rows)
        entries = []
        counts: dict[str, np.ndarray] = {}
        for place, (_, atom) in enumerate(rule.items):
            if place not in sources or (members := sources[place].members) is None:
                entries.append((every, rows.columns[place]))
                continue
            index, source = members
            owners, chosen = self._members(rule, atom, rows, rows.columns[place], index, source)
            summed = atom.names("summed")
            if tests := [rule.filters[name] for name in summed if name in rule.filters]:
                expanded = rows.take(owners)
                expanded.columns |= {name: source.columns[name][chosen] for name in summed}
                keep = np.logical_and.reduce([expanded.holds(test) for test in tests])
                owners, chosen = owners[keep], chosen[keep]
            counts |= dict.fromkeys(summed, np.bincount(owners, minlength=rows.n_rows) * 1.0)
            entries.append((owners, source.ids[chosen]))
        factors = [
            np.broadcast_to(_coefficient(item.coefficient, counts, rows), rows.n_rows)[owners]
            for item, (owners, _) in zip(rule.items, entries, strict=True)
        ]
        owners, ids = map(np.concatenate, zip(*entries, strict=True))
        order = np.argsort(owners, kind="stable")
        return Block(
            np.bincount(owners, minlength=rows.n_rows).astype(np.int32),
            ids[order],
            np.concatenate(factors)[order],
            np.broadcast_to(_coefficient(rule.constant, counts, rows), rows.n_rows),
        )

    def _members(
        self,
        rule: Rule,
        atom: Atom,
        rows: Bindings,
        groups: np.ndarray,
        index: Index,
        source: Source,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a row and an atom of its sum: all, or those that one atom of a filter lists.

        So a sum over neighbours costs as much as there are links.
        """
        summed, size = atom.names("summed"), int(index.counts[groups].sum())
        for test in (rule.filters[name] for name in summed if name in rule.filters):
            for part in test.parts if isinstance(test, Junction) and test.is_and else [test]:
                if not isinstance(part, Atom) or part.predicate not in self.atoms.relations:
                    continue
                listed = source_of(self.atoms, part, False)
                own = listed.index(shared := tuple(n for n in listed.columns if n not in summed))
                found = own.find([rows.columns[name] for name in shared], rows.n_rows)
                if (
                    set(summed) <= set(listed.columns)
                    and (fewer := int(own.counts[found].sum())) < size
                ):
                    self._refuse_beyond_memory(rows.n_rows, fewer)
                    owners, picks = own.expand(found)
                    keys = [
                        listed.columns[n][picks] if n in summed else rows.columns[n][owners]
                        for n in source.columns
                    ]
                    chosen = source.index(tuple(source.columns)).first_rows(keys)
                    return owners[chosen >= 0], chosen[chosen >= 0]
        self._refuse_beyond_memory(rows.n_rows, size)
        return index.expand(groups)


def _stacked(rule: Rule, rows: Bindings) -> np.ndarray:
    return np.stack([rows.columns[place] for place in range(len(rule.items))], 1)


def _coefficient(coefficient: Coefficient, counts: dict[str, Any], rows: Bindings) -> Any:
    value = evaluate(coefficient, counts)
    if (wrong := np.isnan(value)).any():
        raise ValueError(
            f"a coefficient divides by zero for {rows.describe(int(wrong.argmax()))}; where a "
            "filter may leave a sum empty, divide by @Max[1, |K|]"
        )
    return value


def _with_targets(block: Block, n_targets: int) -> Block:
    seen = np.zeros(len(block.atoms) + 1, np.int32)
    np.cumsum(block.atoms < n_targets, out=seen[1:])
    ends = np.cumsum(block.lengths)
    if (keep := seen[ends] > seen[ends - block.lengths]).all():
        return block
    kept = np.repeat(keep, block.lengths)
    return Block(
        block.lengths[keep], block.atoms[kept], block.coefficients[kept], block.constants[keep]
    )
