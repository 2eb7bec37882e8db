"""Ground rules as a convex program, reduced to the rows that the solver must iterate on."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchbelief.psl.explanation import GroundRules
from torchbelief.psl.matrix import Matrix
from torchbelief.psl.steps import HARD, LIMITS, SQUARED, TWO_SIDED, distance

_ROWS_PER_CHUNK = 1 << 16
_UNMET = 1e-4


class _Rows(NamedTuple):
    matrix: Any
    number: np.ndarray
    rule: np.ndarray
    constant: np.ndarray
    size: np.ndarray

    def take(self, places: np.ndarray) -> "_Rows":
        return _Rows(*(own[places] for own in self))

    @staticmethod
    def join(chunks: list["_Rows"]) -> "_Rows":
        matrices, *others = zip(*chunks, strict=True)
        chunks.clear()
        return _Rows(sparse.vstack(matrices, "csr"), *map(np.concatenate, others))


def on_targets(matrix: Any, n_targets: int, free: np.ndarray | None = None) -> Any:
    """The columns of the targets that are `free`, with the coefficients of a repeated one added."""
    matrix = matrix[:, :n_targets]
    if free is not None:
        matrix.data *= free[matrix.indices]
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


class Program:
    """The ground rules as functions of the targets that are NaN in `known`.

    A row that no x in the unit box can violate is dropped. One that is violated by all of them
    is a plain polynomial; if it also keeps the targets apart, it is folded into one parabola
    for each target, which the solver minimises exactly. Nothing here depends on the weights.

    Attributes
    ----------
    curvatures, slopes, loads : Matrix
        (targets, rules): what a weight of 1 adds to a parabola, and to the kept rows' stiffness.
    used : ndarray
        Which targets are in some ground rule.
    unmet : ndarray
        The hard rows that the known values break by themselves.
    """

    def __init__(
        self, rules: GroundRules, kinds: np.ndarray, known: np.ndarray, device: Any, on_host: bool
    ) -> None:
        self.device, self.on_host, self._kinds = device, on_host, kinds
        self.n_rows, self.n_targets = len(rules.constants), rules.atoms.n_targets
        self.used = np.zeros(self.n_targets, bool)
        kept, folded = self._reduce(rules, known)
        kind, powers = kinds[kept.rule], np.array(LIMITS)[kinds, 3]
        self.limits, self.powers = self._tensor(np.array(LIMITS)), self._tensor(powers)
        self.is_smooth = bool((kind >= SQUARED).all())

        self.matrix, self.kind = self._matrix(kept.matrix), self._tensor(kind)
        self.rows, self.rule, self.constant, self.size = map(self._tensor, kept[1:])
        changes = np.diff(kept.rule, prepend=-1) | np.diff(np.diff(kept.matrix.indptr), prepend=0)
        self.runs = self._tensor(np.append(np.flatnonzero(changes), len(kind)))
        self.loads = self._by_rule(_magnitudes(kept.matrix), kept.rule, powers[kept.rule])
        hard = kept.matrix[places := np.flatnonzero(kind >= HARD)]
        self.hard, self.hard_squares = map(self._tensor, (places, hard.power(2).sum(1)))
        self.hard_matrix, self.hard_magnitudes = map(self._matrix, (hard, _magnitudes(hard)))
        self._fold(folded)

    def _reduce(self, rules: GroundRules, known: np.ndarray) -> tuple[_Rows, _Rows]:
        """The rows to keep, and those to fold. Chunks bound the memory on the way."""
        free, values = np.isnan(known[: self.n_targets]), np.nan_to_num(known)
        kept, folded, unmet, ones = [], [], [], np.ones(self.n_targets)
        for start in range(0, max(self.n_rows, 1), _ROWS_PER_CHUNK):
            span = slice(start, min(start + _ROWS_PER_CHUNK, self.n_rows))
            whole, number = rules.matrix[span], np.arange(span.start, span.stop, dtype=np.int32)
            matrix = on_targets(whole, self.n_targets, None if free.all() else free)
            constant, size = rules.constants[span] + whole @ values, _magnitudes(matrix) @ ones
            rows = _Rows(matrix, number, rules.owners(number).astype(np.int32), constant, size)
            self.used[matrix.indices] = True

            kind, lengths = self._kinds[rows.rule], np.diff(matrix.indptr)
            hard, squared, two_sided = kind >= HARD, kind & SQUARED > 0, kind & TWO_SIDED > 0
            middle = constant + matrix @ ones / 2
            live = (middle + size / 2 > 1e-12) | two_sided
            polynomial = (middle - size / 2 >= 0) | (two_sided & squared) | (lengths == 0)
            folds = live & ~hard & polynomial & ((lengths <= 1) | ~squared)
            keep = np.flatnonzero(live & ~folds & (lengths > 0))
            # The kernel works on runs of rows with one length.
            order = np.argsort(
                np.minimum(lengths[keep], 2**16 - 1).astype(np.uint16), kind="stable"
            )
            kept.append(rows.take(keep[order]))
            folded.append(rows.take(np.flatnonzero(folds)))
            unmet.append(number[hard & (lengths == 0) & (distance(constant, kind) > _UNMET)])
        self.unmet = np.concatenate(unmet)
        return _Rows.join(kept), _Rows.join(folded)

    def _fold(self, rows: _Rows) -> None:
        squared = self._kinds[rows.rule] & SQUARED > 0
        # A linear equality without targets is the one folded row that can lie below zero.
        sign = np.where((rows.size == 0) & (rows.constant < 0), -1.0, 1.0)
        rise = np.where(squared, 2 * rows.constant, sign)
        self.curvatures = self._by_rule(rows.matrix.power(2), rows.rule, 2.0 * squared)
        self.slopes = self._by_rule(rows.matrix, rows.rule, rise)
        offsets = np.bincount(rows.rule, rise * rows.constant / (1 + squared), len(self._kinds))
        self.offsets = self._tensor(offsets.astype(float))
        per_row = map(self._tensor, (rise, squared, rows.rule, rows.number))
        self._folded: Any = self._matrix(rows.matrix), *per_row

    def _tensor(self, values: Any) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def _matrix(self, host: Any) -> Matrix:
        return Matrix(host, self.device, self.on_host)

    def _by_rule(self, matrix: Any, rule: np.ndarray, factors: np.ndarray) -> Matrix:
        """The rows, each times its factor, summed for each rule: (targets, rules)."""
        starts = np.arange(len(rule) + 1, dtype=np.int32)
        owners = sparse.csc_array((factors, rule, starts), (len(self._kinds), len(rule)))
        return self._matrix((owners.tocsr() @ matrix).T)

    def folded_penalties(self, x: Tensor) -> Tensor:
        """For each rule, the sum of its folded hinges without the weight."""
        return self.offsets + self.slopes.T @ x + self.curvatures.T @ (x * x / 2)

    def multipliers(self, x: Tensor, kept: Tensor, weights: Tensor) -> Tensor:
        """The derivative of the least objective by each ground rule's constant."""
        matrix, rise, squared, rule, rows = self._folded
        every = x.new_zeros(self.n_rows)
        every[rows] = weights[rule] * (rise + 2 * squared * (matrix @ x))
        every[self.rows] = kept
        return every


def _magnitudes(matrix: Any) -> Any:
    return sparse.csr_array((abs(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
