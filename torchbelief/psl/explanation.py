"""Ground rules as text, with the values of their atoms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd

from torchbelief.psl.atoms import Atoms
from torchbelief.psl.steps import distance
from torchbelief.psl.syntax import Rule

_LONGEST_IN_MESSAGE = 160


@dataclass
class GroundRules:
    """Rows ``matrix @ atoms + constants``, of which rule r has the next ``counts[r]``."""

    rules: Sequence[Rule]
    atoms: Atoms
    matrix: Any
    constants: np.ndarray
    counts: np.ndarray

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.counts)

    def owners(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._ends, rows, "right")

    def holding(self, atom: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that hold an atom, and its coefficient in each."""
        entries = np.flatnonzero(self.matrix.indices == atom)
        rows = np.searchsorted(self.matrix.indptr, entries, "right") - 1
        rows, which = np.unique(rows, return_inverse=True)
        return rows, np.bincount(which, self.matrix.data[entries], len(rows))

    def texts(self, rows: np.ndarray) -> list[str]:
        own = self.matrix[rows]
        return self._texts(rows, own, self.atoms.describe(own.indices))

    def _texts(self, rows: np.ndarray, own: Any, names: np.ndarray) -> list[str]:
        texts: list[str] = []
        for rule, first, last in self._runs(rows):
            starts = own.indptr[first : last + 1]
            if rule.logical:  # its ground rules differ only in their atoms
                places = [f"{{{place}}}" for place in range(len(rule.items))]
                pattern = _write(rule, places, own.data[starts[0] : starts[1]].tolist(), 0)
                columns = names[starts[0] : starts[-1]].reshape(-1, len(places)).T
                texts += map(pattern.format, *columns.tolist())
            else:
                constants = self.constants[rows[first:last]].tolist()
                texts += (
                    _write(rule, names[start:end].tolist(), own.data[start:end].tolist(), constant)
                    for (start, end), constant in zip(pairwise(starts), constants, strict=True)
                )
        return texts

    def _runs(self, rows: np.ndarray) -> list[tuple[Rule, int, int]]:
        """The stretches of `rows` that come from one rule."""
        owners = self.owners(rows)
        edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1)).tolist()
        return [(self.rules[owners[first]], first, last) for first, last in pairwise(edges)]

    def table(self, rows: np.ndarray, values: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
        own, owners = self.matrix[rows], self.owners(rows)
        squared, equality, hard = np.array(
            [(rule.squared, rule.equality, rule.weight is None) for rule in self.rules]
        )[owners].T
        apart = distance(own @ values + self.constants[rows], equality)
        names = self.atoms.describe(own.indices)
        pairs = zip(names.tolist(), values[own.indices].tolist(), strict=True)
        return pd.DataFrame(
            {
                "rule": owners,
                "weight": np.where(hard, np.inf, weights[owners]),
                "squared": squared,
                "text": pd.array(self._texts(rows, own, names), dtype="str"),
                "distance": apart,
                "penalty": weights[owners] * apart ** (1 + squared),
                "atoms": [dict(islice(pairs, n)) for n in np.diff(own.indptr).tolist()],
            }
        )

    def conflict(self, rows: list[int]) -> str:
        """The first row, and those of other rules that share a target with it."""
        own = self.matrix[rows]
        shared = np.zeros(own.shape[1])
        shared[own[[0]].indices] = 1
        shared[self.atoms.n_targets :] = 0
        near = np.array(rows)[abs(own) @ shared > 0][:4]
        return "; ".join(
            f"`{text[:_LONGEST_IN_MESSAGE]}` from `{self.rules[rule]}`"
            for text, rule in zip(self.texts(near), self.owners(near), strict=True)
        )


def _write(rule: Rule, names: list[str], factors: list[float], constant: float) -> str:
    above = [(name, factor) for name, factor in zip(names, factors, strict=True) if factor > 0]
    below = [(name, -factor) for name, factor in zip(names, factors, strict=True) if factor <= 0]
    if rule.logical:
        if not below:
            return " | ".join(f"!{name}" for name, _ in above)
        return f"{' & '.join(n for n, _ in above)} -> {' | '.join(n for n, _ in below)}"
    left, right = _side(above, max(constant, 0)), _side(below, max(-constant, 0))
    return f"{left} {'=' if rule.equality else '<='} {right}"


def _side(items: list[tuple[str, float]], constant: float) -> str:
    parts = [name if factor == 1 else f"{factor + 0:.6g} * {name}" for name, factor in items]
    return " + ".join(parts + [f"{constant:.6g}"] * bool(constant)) or "0"
