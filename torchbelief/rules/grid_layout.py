"""The cells of a grid of rules, and the limits on its size."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

MAX_RULES = 2**20
MAX_BELIEFS = 2**24
# Each numeric attribute doubles the rules that a row fires.
MAX_NUMERIC = 14


def check_size(sizes: Sequence[int], n_numeric: int, n_grades: int) -> None:
    n_rules = math.prod(sizes)
    if n_rules > MAX_RULES or n_rules * n_grades > MAX_BELIEFS or n_numeric > MAX_NUMERIC:
        count = f"{n_rules:,}" if n_rules < 1e15 else f"10^{math.log10(n_rules):.0f}"
        raise ValueError(
            f"a grid over these {len(sizes)} attributes has {count} rules. The limits are "
            f"{MAX_RULES:,} rules, {MAX_BELIEFS:,} beliefs and {MAX_NUMERIC} numeric attributes. "
            "Use fewer columns or references, or the compact model: CompactBRBClassifier, "
            "CompactBRBRegressor or --model compact"
        )


def all_combinations(sizes: Sequence[int], n_numeric: int, n_grades: int) -> Tensor:
    """(R, T), with the first attribute changing slowest."""
    check_size(sizes, n_numeric, n_grades)
    cells = torch.arange(math.prod(sizes), device="cpu")
    return cells[:, None] // cells.new_tensor(_strides(sizes)) % cells.new_tensor(sizes)


def cell_index(antecedents: Tensor, sizes: Sequence[int]) -> Tensor | None:
    """Each cell's rule, or -1. None unless each has its own cell, in a full enough grid."""
    n_cells = math.prod(sizes)
    if n_cells > 4 * len(antecedents) or (antecedents < 0).any():
        return None
    cells = (antecedents * antecedents.new_tensor(_strides(sizes))).sum(1)
    index = cells.new_full((n_cells,), -1)
    index[cells] = torch.arange(len(cells), device=cells.device)
    return index if (index >= 0).sum() == len(cells) else None


def _strides(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[index + 1 :]) for index in range(len(sizes))]
