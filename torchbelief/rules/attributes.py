"""The input side of a rule base: reference values, and what is known about a row."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchbelief.evidence.transform import distribute

MAX_REFERENCES = 256
# Quantiles alone squeeze each tail into one step; even steps alone let an outlier squeeze the rest.
_EVENNESS = {"adaptive": 0.25, "quantile": 0.0}
SPACINGS = (*_EVENNESS, "uniform")


class ExactBuffers(nn.Module):
    """A module whose buffers change device but never dtype.

    They hold data in the user's units, where float32 may not tell two readings apart.
    """

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        exact = dict(self.named_buffers(recurse=False, remove_duplicate=False))
        super()._apply(fn, recurse)
        for name, buffer in exact.items():
            moved = self.get_buffer(name)
            if moved.dtype != buffer.dtype:
                setattr(self, name, buffer.to(moved.device))
        return self


class Attributes(ExactBuffers):
    """T attributes, each with reference values, or with None if it holds category codes.

    Methods take and give columns in *matching order*: numeric attributes, then categorical ones.
    """

    references: Tensor  # (numeric, J), padded with infinity
    extent: Tensor  # (3, numeric): the first and the last reference, and the mean step
    order: Tensor  # (T,): the user's column behind each place in matching order

    def __init__(self, references: Sequence[Any], device: torch.device) -> None:
        super().__init__()
        numeric = [index for index, values in enumerate(references) if values is not None]
        categorical = [index for index, values in enumerate(references) if values is None]
        grids = [checked_grid(references[i], f"the references of attribute {i}") for i in numeric]
        self.reordered = numeric != list(range(len(numeric)))

        padded = np.full((len(grids), max([2, *map(len, grids)])), np.inf)
        extent = np.empty((3, len(grids)))
        for index, grid in enumerate(grids):
            padded[index, : len(grid)] = grid
            step = np.diff(grid).mean() if len(grid) > 1 else max(1.0, abs(grid[0]))
            extent[:, index] = grid[0], grid[-1], step
        for name, value in (
            ("references", padded),
            ("extent", extent),
            ("order", numeric + categorical),
        ):
            self.register_buffer(
                name, torch.tensor(value, device=device), persistent=name != "order"
            )

    def __len__(self) -> int:
        return len(self.order)

    @property
    def n_numeric(self) -> int:
        return len(self.references)

    @property
    def sizes(self) -> list[int]:
        """The number of references of each numeric attribute."""
        return self.references.isfinite().sum(1).tolist()

    def to_lists(self, moved: Tensor | None = None) -> list[list[float] | None]:
        """The constructor's argument; or the same of references that have `moved`."""
        padded = (self.references if moved is None else moved).tolist()
        grids = [grid[:size] for grid, size in zip(padded, self.sizes, strict=True)]
        by_column = dict(zip(self.order.tolist(), grids, strict=False))
        return [by_column.get(column) for column in range(len(self))]

    def arrange(self, columns: Tensor) -> Tensor:
        """From the user's order to matching order, along the last axis."""
        return columns[..., self.order] if self.reordered else columns

    def split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Numeric values, and category codes."""
        return rows[:, : self.n_numeric], rows[:, self.n_numeric :]

    def inputs(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Belief distributions (Q, numeric, J), and category codes."""
        values, codes = self.split(rows)
        return distribute(values, self.references), codes

    def antecedents(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Like `inputs`, for rules in the user's order. A missing category matches none."""
        values, codes = self.split(self.arrange(rows))
        return condition_beliefs(values, self.references), codes.nan_to_num(-1)

    def overshoot(self, rows: Tensor) -> Tensor:
        """How far each number lies beyond the references, in mean steps between them."""
        values = self.split(rows)[0]
        first, last, step = self.extent
        return ((values - values.clamp(first, last)).nan_to_num() / step).clamp(-1e15, 1e15)


def condition_beliefs(values: Tensor, references: Tensor) -> Tensor:
    """A rule's missing number believes equally in every reference.

    Leaving the attribute out instead would make that rule match everything better.
    """
    exists = references.isfinite().double()
    even = exists / exists.sum(-1, keepdim=True)
    return even.where(values.isnan()[..., None], distribute(values, references))


def checked_grid(values: Any, name: str) -> np.ndarray:
    """Reference values or grades, as a checked float64 array."""
    grid = torch.as_tensor(values, dtype=torch.float64, device="cpu").detach().numpy()
    if grid.ndim != 1 or not 1 <= len(grid) <= MAX_REFERENCES:
        raise ValueError(f"{name} must be a list of 1 to {MAX_REFERENCES} numbers")
    if not np.isfinite(grid).all() or (np.diff(grid) <= 0).any():
        raise ValueError(f"{name} must be finite, distinct and increasing; found {grid.tolist()}")
    return grid


def place_references(values: np.ndarray, counts: np.ndarray, n: int, spacing: str) -> np.ndarray:
    """Up to `n` references from the least of `values` to the greatest."""
    present = ~np.isnan(values)
    distinct, which = np.unique(values[present], return_inverse=True)
    if len(distinct) < 2:
        return distinct if len(distinct) else np.zeros(1)
    if spacing == "uniform":
        return np.unique(np.linspace(distinct[0], distinct[-1], n))
    frequency = np.bincount(which, counts[present])
    rank = frequency.cumsum() - frequency / 2
    by_rank, by_value = ((axis - axis[0]) / (axis[-1] - axis[0]) for axis in (rank, distinct))
    level = by_rank + _EVENNESS[spacing] * (by_value - by_rank)
    return np.unique(np.interp(np.linspace(0, 1, min(n, len(distinct))), level, distinct))


def without_strays(values: np.ndarray) -> np.ndarray:
    """A few values far beyond all others are drawn in, or they would squeeze the rest together."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) < 30:
        return values
    low, high = known[[1 + len(known) // 500, -2 - len(known) // 500]]
    return values.clip(low - (high - low) / 2, high + (high - low) / 2) if high > low else values
