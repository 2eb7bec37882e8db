"""The one place that sends large batches to the CPU kernels.

Each function returns None where the definition must answer, or must say what is wrong.
"""

import torch
from torch import Tensor

from torchbelief.evidence._checks import sum_slack
from torchbelief.evidence.belief import Belief

# A smaller batch is not worth loading a compiler for.
_LEAST_CELLS = 2**14


def _suits(*tensors: Tensor) -> bool:
    first = tensors[0]
    return (
        first.numel() >= _LEAST_CELLS
        and first.dtype in (torch.float32, torch.float64)
        and all(own.is_cpu and not own.requires_grad for own in tensors)
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )


def join(beliefs: Tensor, weights: Tensor | None) -> Belief[Tensor] | None:
    """`combine`; or without weights, `dempster`."""
    if beliefs.ndim < 2 or not _suits(beliefs, beliefs if weights is None else weights):
        return None
    if weights is not None and weights.shape not in (beliefs.shape[:-1], beliefs.shape[-2:-1]):
        return None
    from torchbelief.kernels import evidence_cpu

    rows = beliefs.reshape(-1, *beliefs.shape[-2:]).contiguous()
    given = (
        None
        if weights is None
        else weights.expand(beliefs.shape[:-1]).reshape(rows.shape[:2]).contiguous().numpy()
    )
    rounding = 2 * torch.finfo(beliefs.dtype).eps if weights is None else 0.0
    if (found := evidence_cpu.join(rows.numpy(), given, sum_slack(beliefs), rounding)) is None:
        return None
    output = torch.from_numpy(found).view(*beliefs.shape[:-2], -1)
    return Belief(output[..., :-2], output[..., -2], output[..., -1] if weights is None else None)


def distribute(values: Tensor, references: Tensor, dtype: torch.dtype) -> Tensor | None:
    if not (_suits(values, references) and dtype in (torch.float32, torch.float64)):
        return None
    from torchbelief.kernels import evidence_cpu

    grids = torch.atleast_2d(references)
    rows = values.reshape(-1, len(grids)).contiguous().numpy()
    found = evidence_cpu.distribute(
        rows, grids.contiguous().numpy(), str(dtype).removeprefix("torch.")
    )
    return None if found is None else torch.from_numpy(found).view(*values.shape, -1)
