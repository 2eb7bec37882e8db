"""What a mass function says about each subset, and about each element."""

from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence import _fused
from torchbelief.evidence._checks import as_floats
from torchbelief.evidence.mass._subsets import (
    frame_size,
    singletons,
    sum_over_subsets,
    sum_over_supersets,
)
from torchbelief.evidence.mass.conversion import checked
from torchbelief.evidence.mass.revision import normalize


def belief(mass: Any) -> Tensor:
    """For each set, the mass of its non-empty subsets. (..., 2**N) to (..., 2**N).

    Examples
    --------
    >>> belief([0, 0.5, 0.2, 0.3])
    tensor([0.0000, 0.5000, 0.2000, 1.0000])
    """
    if (fused := _fused.measure("belief", mass := as_floats(mass))) is not None:
        return fused
    mass = checked(mass)
    sums = sum_over_subsets(mass.double())
    return (sums - sums[..., :1]).to(mass.dtype)


def plausibility(mass: Any) -> Tensor:
    """For each set, the mass of the sets that meet it. (..., 2**N) to (..., 2**N).

    Examples
    --------
    >>> plausibility([0, 0.5, 0.2, 0.3])
    tensor([0.0000, 0.8000, 0.5000, 1.0000])
    """
    if (fused := _fused.measure("plausibility", mass := as_floats(mass))) is not None:
        return fused
    mass = checked(mass)
    sums = sum_over_subsets(mass.double())
    return (sums[..., -1:] - sums.flip(-1)).to(mass.dtype)  # flipping takes complements


def commonality(mass: Any) -> Tensor:
    """For each set, the mass of its supersets. (..., 2**N) to (..., 2**N).

    Examples
    --------
    >>> commonality([0, 0.5, 0.2, 0.3])
    tensor([1.0000, 0.8000, 0.5000, 0.3000])
    """
    if (fused := _fused.measure("commonality", mass := as_floats(mass))) is not None:
        return fused
    mass = checked(mass)
    return sum_over_supersets(mass.double()).to(mass.dtype)


def pignistic(mass: Any) -> Tensor:
    """Probabilities, from sharing each set's mass among its elements. (..., 2**N) to (..., N).

    Examples
    --------
    >>> pignistic([0, 0.5, 0.2, 0.3])
    tensor([0.6500, 0.3500])
    """
    if (fused := _fused.measure("pignistic", mass := as_floats(mass))) is not None:
        return fused
    mass = normalize(mass)
    elements = singletons(frame_size(mass), mass.device)
    indicator = mass.new_zeros(mass.shape[-1], dtype=torch.float64).index_fill(0, elements, 1)
    shares = mass / sum_over_subsets(indicator).clamp(min=1)
    return sum_over_supersets(shares)[..., elements].to(mass.dtype)
