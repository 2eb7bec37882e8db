"""Checks of the arguments of public tensor functions."""

import math
from typing import Any

import torch
from torch import Tensor


def as_floats(values: Any, like: Tensor | None = None) -> Tensor:
    """A floating-point tensor, with the dtype and device of `like` if that is given."""
    if like is not None:
        return torch.as_tensor(values, dtype=like.dtype, device=like.device)
    tensor = values if isinstance(values, Tensor) else torch.as_tensor(values)
    return tensor if tensor.is_floating_point() else tensor.to(torch.get_default_dtype())


def as_doubles(values: Any, beside: Tensor) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float64, device=beside.device)


def ends(values: Tensor) -> tuple[float, float]:
    """The least and the largest, or NaN. A check by these is one pass, and builds no mask."""
    if not values.numel():
        return math.inf, -math.inf
    least, largest = values.detach().aminmax()
    return least.item(), largest.item()


def require(holds: Tensor, values: Tensor, message: str) -> None:
    """Raise `message`, with the first of `values` for which the condition fails."""
    if not holds.all():
        index = tuple((~holds).nonzero()[0].tolist())
        place = f" at index {list(index)}" if index else ""
        raise ValueError(f"{message}; found {values[index].item():.7g}{place}")


def check_weights(weights: Tensor, name: str) -> None:
    least, largest = ends(weights)
    if not (least >= 0 and largest < math.inf):
        holds = weights.isfinite() & (weights >= 0)
        require(holds, weights, f"{name} must be finite and not negative")


def check_unit(values: Tensor, name: str) -> None:
    least, largest = ends(values)
    if not (least >= 0 and largest <= 1):
        require((values >= 0) & (values <= 1), values, f"{name} must lie between 0 and 1")


def check_not_negative(values: Tensor, name: str) -> None:
    if values.numel() and not values.min().item() >= 0:
        require(values >= 0, values, f"{name} must be numbers that are not negative")


def sum_slack(values: Tensor) -> float:
    """How far a sum may miss 1. float32 probabilities often arrive cast to float64."""
    return max(1e-5, 4 * torch.finfo(values.dtype).eps)


def check_per_source(values: Tensor, sources: Tensor, name: str) -> None:
    sizes = zip(reversed(values.shape[:-1]), reversed(sources.shape[:-2]), strict=False)
    clash = any(a != b and 1 not in (a, b) for a, b in sizes)
    if clash or values.shape[-1:] != sources.shape[-2:-1]:
        raise ValueError(
            f"{name} of shape {tuple(values.shape)} do not give one value per source, "
            f"for sources of shape {tuple(sources.shape[:-1])}"
        )


def check_beliefs(beliefs: Tensor) -> Tensor:
    """Returns each source's total, in float64."""
    if beliefs.ndim < 2 or beliefs.shape[-1] == 0:
        raise ValueError(
            f"beliefs must have shape (..., sources, grades); found {tuple(beliefs.shape)}"
        )
    check_not_negative(beliefs, "beliefs")
    # A product is several times faster than a sum along a short axis.
    totals = beliefs.double() @ beliefs.new_ones(beliefs.shape[-1], dtype=torch.float64)
    if totals.numel() and totals.max().item() > (limit := 1 + sum_slack(beliefs)):
        require(totals <= limit, totals, "a source's beliefs must sum to at most 1")
    return totals
