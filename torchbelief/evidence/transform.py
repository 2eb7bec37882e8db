"""From values to belief distributions over reference values."""

from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence import _fused
from torchbelief.evidence._checks import as_floats, require


def to_beliefs(values: Any, references: Any) -> Tensor:
    r"""Share each value between the two reference values around it.

    .. math:: \alpha_{j+1} = \frac{x - g_j}{g_{j+1} - g_j}, \quad \alpha_j = 1 - \alpha_{j+1}

    A value out of range goes to the nearest end. NaN is a missing value, and gives all zeros.

    Parameters
    ----------
    values : Tensor of shape (...), or (..., T) with references per attribute
    references : Tensor of shape (J,) or (T, J)
        Strictly increasing.

    Returns
    -------
    Tensor of shape (..., J) or (..., T, J)

    Examples
    --------
    >>> to_beliefs(torch.tensor([2.7, torch.nan]), [0, 1, 2, 3])
    tensor([[0.0000, 0.0000, 0.3000, 0.7000],
            [0.0000, 0.0000, 0.0000, 0.0000]])
    """
    dtype = as_floats(values).dtype
    # Large values that lie close together, such as times, would merge in float32.
    values = torch.as_tensor(values, dtype=torch.float64, device=getattr(values, "device", None))
    references = as_floats(references, like=values)
    if references.ndim not in (1, 2) or references.shape[-1] < 2:
        raise ValueError(
            "references must have shape (J,) or (T, J) with at least 2 values; "
            f"found {tuple(references.shape)}"
        )
    if references.ndim == 2 and values.shape[-1:] != references.shape[:1]:
        raise ValueError(
            f"references are given for {len(references)} attributes, "
            f"but values have shape {tuple(values.shape)}"
        )
    if (fused := _fused.distribute(values, references, dtype)) is not None:
        return fused
    require(references.isfinite(), references, "references must be finite")
    steps = references.diff()
    require(steps > 0, steps, "references must be strictly increasing, so each step positive")
    require(~values.isinf(), values, "values must not be infinite")
    return distribute(values, references).to(dtype)


def locate(values: Tensor, references: Tensor) -> tuple[Tensor, Tensor]:
    """The interval that holds each value, and the fraction of the way through it.

    Unchecked, and without NaN. Short rows of `references` may be padded with infinity.
    """
    inner = references[..., 1:-1].detach().contiguous()
    if references.ndim == 1:
        interval = torch.searchsorted(inner, values.detach().contiguous(), right=True)
        low, high = references[interval], references[interval + 1]
    else:
        columns = values.detach().reshape(values.shape[:-1].numel(), len(references)).T
        found = torch.searchsorted(inner, columns.contiguous(), right=True)
        interval, low, high = (
            part.T.reshape(values.shape)
            for part in (found, references.gather(1, found), references[:, 1:].gather(1, found))
        )
    return interval, ((values - low) / (high - low)).clamp(0, 1)


def distribute(values: Tensor, references: Tensor) -> Tensor:
    """`to_beliefs` without its checks."""
    interval, fraction = locate(values.nan_to_num(), references)
    shares = torch.stack([1 - fraction, fraction], -1) * ~values.isnan()[..., None]
    beliefs = values.new_zeros(*values.shape, references.shape[-1])
    return beliefs.scatter(-1, torch.stack([interval, interval + 1], -1), shares)
