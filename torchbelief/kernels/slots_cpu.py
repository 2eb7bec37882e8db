"""Rows as the `Queries` of an extended rule base, in one pass on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.kernels.runtime import kernel, run_in_parts
from torchbelief.kernels.tiles import CODE_RANGE, CODE_STEP, Queries

# Rows may lie in memory by column, so a few at a time share their cache lines.
_ROWS_AT_ONCE = 16


def queries(
    rows: Tensor, weights: Tensor, references: Tensor, first_slot: Tensor, slot_length: float
) -> Queries:
    slot, offset = np.empty(rows.shape, np.int32), np.empty(rows.shape, np.float32)
    by_column = rows.stride(0) < rows.stride(1)
    cells = (rows.T if by_column else rows).numpy(force=True).ravel()
    steps = (1, len(rows)) if by_column else (rows.shape[1], 1)
    given = cells, *steps, references.numpy(), first_slot.numpy(), slot_length

    def task(first: int, last: int) -> None:
        _place(*given, first, last, slot, offset)

    run_in_parts(task, len(rows), 100 * rows.shape[1], len(rows) + 1)
    weight = weights.detach().to(torch.float32, memory_format=torch.contiguous_format).contiguous()
    return Queries(torch.from_numpy(slot), torch.from_numpy(offset), weight)


@kernel
def _place(
    cells: Any,
    row_step: int,
    column_step: int,
    references: Any,
    first_slot: Any,
    slot_length: float,
    first: int,
    last: int,
    slot: Any,
    offset: Any,
) -> None:
    for start in range(first, last, _ROWS_AT_ONCE):
        for column in range(len(first_slot)):
            for row in range(start, min(start + _ROWS_AT_ONCE, last)):
                value, step = cells[row * row_step + column * column_step], 0
                value = 0.0 if np.isnan(value) else value
                if column < len(references):
                    grid = references[column]
                    for index in range(1, len(grid) - 1):
                        step += value >= grid[index]
                    fraction = (value - grid[step]) / (grid[step + 1] - grid[step])
                    offset[row, column] = min(max(fraction, 0.0), 1.0) * slot_length
                else:
                    offset[row, column] = min(max(value, CODE_RANGE[0]), CODE_RANGE[1]) * CODE_STEP
                slot[row, column] = first_slot[column] + step
