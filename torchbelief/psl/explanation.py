"""Ground rules as text, with the values of their atoms."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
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
        names, factors = self.atoms.describe(own.indices).tolist(), own.data.tolist()
        return [
            _write(self.rules[rule], names[start:end], factors[start:end], constant)
            for rule, (start, end), constant in zip(
                self.owners(rows), pairwise(own.indptr), self.constants[rows], strict=True
            )
        ]

    def table(self, rows: np.ndarray, values: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
        own, owners = self.matrix[rows], self.owners(rows)
        squared, equality, hard = np.array(
            [(rule.squared, rule.equality, rule.weight is None) for rule in self.rules]
        )[owners].T
        apart = distance(own @ values + self.constants[rows], equality)
        pairs = list(
            zip(self.atoms.describe(own.indices), values[own.indices].tolist(), strict=True)
        )
        return pd.DataFrame(
            {
                "rule": owners,
                "weight": np.where(hard, np.inf, weights[owners]),
                "squared": squared,
                "text": pd.array(self.texts(rows), dtype="str"),
                "distance": apart,
                "penalty": weights[owners] * apart ** (1 + squared),
                "atoms": [dict(pairs[start:end]) for start, end in pairwise(own.indptr)],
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
