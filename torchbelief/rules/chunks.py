"""Passing queries over rules in pieces, so that no queries x rules matrix is held whole."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torchbelief.devices import keep_freed_memory

# Small enough for the processor's cache; large enough to keep a GPU busy.
_CELLS = {"cpu": 2**18, "cuda": 2**25}
# With fewer rows than this, reading the rules takes longer than using them.
_LEAST_ROWS = 8


def rows_per_chunk(cells_per_row: int, device: torch.device, least: int = _LEAST_ROWS) -> int:
    return max(least, _CELLS.get(device.type, _CELLS["cpu"]) // max(1, cells_per_row))


def in_chunks(
    function: Callable[..., Sequence[Tensor]], cells_per_row: int, *inputs: Tensor
) -> Sequence[Tensor]:
    """Call `function` on chunks of the rows of `inputs`, and join each of its outputs.

    Under autograd each chunk is computed again in the backward pass, instead of being kept.
    """
    size = rows_per_chunk(cells_per_row, inputs[0].device)
    if len(inputs[0]) <= size:
        return function(*inputs)
    keep_freed_memory()
    chunks = zip(*(tensor.split(size) for tensor in inputs), strict=True)
    if torch.is_grad_enabled():
        parts = [checkpoint(function, *chunk, use_reentrant=False) for chunk in chunks]
        return [torch.cat(field) for field in zip(*parts, strict=True)]
    # Small results kept between large temporaries would fragment the heap.
    outputs: list[Tensor] = []
    for index, chunk in enumerate(chunks):
        part = function(*chunk)
        outputs = outputs or [field.new_empty(len(inputs[0]), *field.shape[1:]) for field in part]
        for output, field in zip(outputs, part, strict=True):
            output[index * size : (index + 1) * size] = field
    return outputs
