"""Checks of the arguments of public tensor functions."""

from typing import Any

import torch
from torch import Tensor


def as_floats(values: Any, like: Tensor | None = None) -> Tensor:
    """A floating-point tensor, with the dtype and device of `like` if that is given."""
    if like is not None:
        return torch.as_tensor(values, dtype=like.dtype, device=like.device)
    tensor = values if isinstance(values, Tensor) else torch.as_tensor(values)
    return tensor if tensor.is_floating_point() else tensor.to(torch.get_default_dtype())


def require(holds: Tensor, values: Tensor, message: str) -> None:
    """Raise `message`, with the first of `values` for which the condition fails."""
    if not holds.all():
        index = tuple((~holds).nonzero()[0].tolist())
        place = f" at index {list(index)}" if index else ""
        raise ValueError(f"{message}; found {values[index].item():.7g}{place}")


def check_weights(weights: Tensor, name: str) -> None:
    require(weights.isfinite() & (weights >= 0), weights, f"{name} must be finite and not negative")


def check_beliefs(beliefs: Tensor) -> None:
    if beliefs.ndim < 2 or beliefs.shape[-1] == 0:
        raise ValueError(
            f"beliefs must have shape (..., sources, grades); found {tuple(beliefs.shape)}"
        )
    require(beliefs >= 0, beliefs, "beliefs must be numbers that are not negative")
    totals = beliefs.sum(-1)
    # float32 probabilities often arrive cast to float64, with their rounding.
    slack = max(1e-5, 4 * torch.finfo(beliefs.dtype).eps)
    require(totals <= 1 + slack, totals, "a source's beliefs must sum to at most 1")
