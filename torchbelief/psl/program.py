"""Ground rules as a convex program, reduced to the rows that the solver must iterate on."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torchbelief.psl.matrix import Matrix
from torchbelief.psl.steps import HARD, LIMITS, SQUARED, TWO_SIDED


def distance(level: Any, kind: Any) -> Any:
    """How far rows are from satisfaction, for arrays or tensors."""
    return abs(level) * ((level > 0) | (kind & TWO_SIDED > 0))


class Program:
    """Rows ``matrix @ x + constants``, of which rule r has the next ``counts[r]``.

    A row that no x in the unit box can violate is dropped. One that is violated by all of them
    is a plain polynomial; if it also keeps the targets apart, it is folded into one parabola
    for each target, which the solver minimises exactly. Nothing here depends on the weights.
    """

    def __init__(
        self,
        matrix: Any,
        constants: np.ndarray,
        counts: np.ndarray,
        kinds: np.ndarray,
        device: torch.device,
        on_host: bool,
    ) -> None:
        self.device, self.on_host = device, on_host
        self.n_rows, self.n_targets = matrix.shape
        self.n_rules = len(counts)
        rule = np.repeat(np.arange(self.n_rules, dtype=np.int32), counts)
        kind, lengths, ones = (
            np.repeat(kinds, counts),
            np.diff(matrix.indptr),
            np.ones(matrix.shape[1]),
        )
        net, size = matrix @ ones, Matrix(matrix, device, on_host).magnitudes.host @ ones
        highest, lowest = constants + (size + net) / 2, constants - (size - net) / 2
        hard, squared, two_sided = kind >= HARD, kind & SQUARED > 0, kind & TWO_SIDED > 0
        live = (highest > 1e-12) | two_sided
        polynomial = (lowest >= 0) | (two_sided & squared) | (lengths == 0)
        folded = live & ~hard & polynomial & ((lengths <= 1) | ~squared)
        kept = np.flatnonzero(live & ~folded & (lengths > 0))
        # Rows of one length side by side make the kernel's branches predictable.
        kept = kept[np.argsort(np.minimum(lengths[kept], 255).astype(np.uint8), kind="stable")]
        folded = np.flatnonzero(folded)
        constant_hard = np.flatnonzero(hard & (lengths == 0))
        self.unmet = constant_hard[distance(constants[constant_hard], kind[constant_hard]) > 1e-4]

        self.matrix = self._matrix(matrix[kept])
        self.rows, self.rule, self.kind = map(self._tensor, (kept, rule[kept], kind[kept]))
        self.constant, self.size = self._tensor(constants[kept]), self._tensor(size[kept])
        self.hard = self._tensor(np.flatnonzero(hard[kept]))
        self.hard_matrix = self._matrix(matrix[kept[hard[kept]]])
        self.is_smooth = bool((hard[kept] | squared[kept]).all())
        self.limits = torch.tensor(LIMITS, dtype=torch.float64, device=device)
        self._fold(matrix[folded], constants[folded], rule[folded], kind[folded], folded)
        # What each rule of weight 1 adds to the stiffness of each target: (targets, rules).
        factor = np.where(hard[kept], 0.0, 1.0 + squared[kept])
        self.loads = self._by_rule(self.matrix.magnitudes.host, rule[kept], factor)
        self.factor = self._tensor(factor)

    def _fold(
        self, matrix: Any, constants: np.ndarray, rule: np.ndarray, kind: np.ndarray, rows: Any
    ) -> None:
        squared = kind & SQUARED > 0
        self.curvatures = self._by_rule(matrix.power(2), rule, 2.0 * squared)
        self.slopes = self._by_rule(matrix, rule, np.where(squared, 2 * constants, 1.0))
        offsets = distance(constants, kind) ** (1 + squared)
        offsets = np.where(np.diff(matrix.indptr) > 0, constants ** (1 + squared), offsets)
        self.offsets = self._tensor(np.bincount(rule, offsets, self.n_rules).astype(float))
        self._folded: Any = (
            self._matrix(matrix),
            *map(self._tensor, (constants, rule, squared, rows)),
        )

    def _tensor(self, values: Any) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def _matrix(self, host: Any) -> Matrix:
        return Matrix(host, self.device, self.on_host)

    def _by_rule(self, matrix: Any, rule: np.ndarray, factors: np.ndarray) -> Matrix:
        """The rows, each times its factor, summed for each rule: (targets, rules)."""
        starts = np.arange(len(rule) + 1, dtype=np.int32)
        owners = sparse.csc_array((factors, rule, starts), (self.n_rules, len(rule)))
        return self._matrix((owners.tocsr() @ matrix).T)

    def penalties(self, x: Tensor) -> Tensor:
        """For each rule, the sum of its hinges without the weight; 0 for a hard rule."""
        apart = distance(self.matrix @ x + self.constant, self.kind)
        hinges = torch.where(self.factor == 2, apart * apart, apart * self.factor)
        folded = self.offsets + self.slopes.T @ x + self.curvatures.T @ (x * x / 2)
        return folded + torch.bincount(self.rule, hinges, self.n_rules)

    def multipliers(self, x: Tensor, kept: Tensor, weights: Tensor) -> Tensor:
        """The derivative of the least objective by each original row's constant."""
        matrix, constants, rule, squared, rows = self._folded
        level = matrix @ x + constants
        every = x.new_zeros(self.n_rows)
        every[rows] = weights[rule] * torch.where(squared, 2 * level, 1.0 - 2.0 * (level < -1e-12))
        every[self.rows] = kept
        return every
