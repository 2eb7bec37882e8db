"""The examples that rule bases learn from, and batches of them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

_FEW_ROWS = 20


class Examples(NamedTuple):
    """Distinct training rows. All fields are float64."""

    rows: Tensor  # (Q, T), in the user's units; NaN is missing
    targets: Tensor  # (Q,): class numbers, or values
    counts: Tensor  # (Q,): how many rows of the table each stands for
    weights: Tensor  # (Q,): its part in the loss, on the scale of `counts`

    @classmethod
    def merged(cls, rows: Tensor, targets: Tensor, counts: Tensor, weights: Tensor) -> "Examples":
        """Identical rows become one, in a shuffled order that depends only on content.

        So the same is learned from repeated, weighted or reordered rows. `weights` are per copy.
        """
        table = torch.cat([rows, targets[:, None]], 1).cpu().numpy()
        keys = pd.util.hash_pandas_object(pd.DataFrame(table + 0.0, copy=False), index=False)
        _, first, group = np.unique(keys.to_numpy(), return_index=True, return_inverse=True)
        kept = torch.as_tensor(first, device=rows.device)
        sums = (np.bincount(group, part.numpy(force=True)) for part in (counts, counts * weights))
        return cls(rows[kept], targets[kept], *map(rows.new_tensor, sums))

    def take(self, index: Tensor | slice) -> "Examples":
        return Examples(*(field[index] for field in self))

    def sample(self, size: int, generator: torch.Generator) -> "Examples":
        """At most `size` rows, whose weights stand for the whole table's."""
        if len(self.rows) <= size:
            return self
        index = draw_rows(self.weights, size, generator)
        return self.take(index)._replace(weights=self.weights.new_ones(size))

    @property
    def n_independent(self) -> float:
        """How many rows count as evidence: large weights and resampling add none."""
        if copies_are_evidence(self.rows, self.counts):
            return float(self.counts.sum())
        return len(self.rows)


def copies_are_evidence(rows: Tensor, counts: Tensor) -> bool:
    """Whether distinct `rows` have so few values that copies of them must arise by chance."""
    if not (counts > 1).any():
        return False
    if len(rows) < _FEW_ROWS:
        return True
    shares = [
        column.nan_to_num(torch.inf).unique(return_counts=True)[1] / len(rows) for column in rows.T
    ]
    by_chance = len(rows) * math.prod(float(share.square().sum()) for share in shares)
    return by_chance >= 0.5 and max(map(len, shares)) <= len(rows) / 2


def draw_rows(weights: Tensor, size: int, generator: torch.Generator) -> Tensor:
    """Row numbers in proportion to `weights`, at even steps so that few repeat; shuffled."""
    shift = torch.rand((), generator=generator, dtype=torch.float64, device="cpu")
    marks = (torch.randperm(size, generator=generator, device="cpu") + shift) / size
    edges = weights.double().cumsum(0)
    return torch.searchsorted(edges, marks.to(edges.device) * edges[-1]).clamp(max=len(edges) - 1)


def batches(
    n_rows: int, size: int, generator: torch.Generator, device: torch.device
) -> Iterator[Tensor | slice]:
    """Endless batches of row numbers, reshuffled after each pass; or all rows, if they fit."""
    while True:
        if n_rows <= size:
            yield slice(None)
        else:
            order = torch.randperm(n_rows, generator=generator, device="cpu").to(device)
            yield from order[: n_rows - n_rows % size].split(size)
