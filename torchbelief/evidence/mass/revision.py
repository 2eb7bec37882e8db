"""Changing one mass function: conditioning and discounting."""

from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence._checks import as_floats, check_unit, require
from torchbelief.evidence.mass._subsets import frame_size
from torchbelief.evidence.mass.conversion import checked


def normalize(mass: Any) -> Tensor:
    """Remove the mass of the empty set, and scale the rest up to one."""
    return _without_empty_set(checked(mass), "all the mass is on the empty set (total conflict)")


def condition(mass: Any, given: int | Tensor) -> Tensor:
    """Dempster's conditioning on the truth lying in a subset, `given` by its index or (...).

    Examples
    --------
    >>> condition([0, 0.5, 0.2, 0.3], given=1)
    tensor([0., 1., 0., 0.])
    """
    mass = checked(mass)
    given, n_subsets = torch.as_tensor(given, device=mass.device), mass.shape[-1]
    valid = (given > 0) & (given < n_subsets) & (not given.is_floating_point())
    require(valid, given, f"given must be the index of a subset, from 1 to {n_subsets - 1}")
    common = torch.arange(n_subsets, device=mass.device) & given[..., None]
    mass, common = torch.broadcast_tensors(mass, common)
    moved = torch.zeros_like(mass).scatter_add(-1, common, mass)
    return _without_empty_set(moved, "the given subset is impossible under this mass function")


def discount(mass: Any, reliability: Any) -> Tensor:
    """Scale the masses by `reliability`, a number or (...), and give the rest to the whole frame.

    Examples
    --------
    >>> discount([0, 0.5, 0.5, 0], 0.6)
    tensor([0.0000, 0.3000, 0.3000, 0.4000])
    """
    mass = checked(mass)
    reliability = as_floats(reliability, like=mass)
    check_unit(reliability, "reliability")
    lost = torch.nn.functional.pad(1 - reliability[..., None], (mass.shape[-1] - 1, 0))
    return mass * reliability[..., None] + lost


def contextual_discount(mass: Any, reliabilities: Any) -> Tensor:
    """Discount by the source's reliability (..., N) when each element is the truth.

    Every focal set gains element i with probability ``1 - reliabilities[i]`` (Mercier, Quost and
    Denœux, 2008).

    Examples
    --------
    >>> contextual_discount([0, 0.5, 0.5, 0], [0.6, 1])
    tensor([0.0000, 0.5000, 0.3000, 0.2000])
    """
    mass = checked(mass)
    reliabilities, n_elements = as_floats(reliabilities, like=mass), frame_size(mass)
    if reliabilities.shape[-1:] != (n_elements,):
        raise ValueError(
            f"expected {n_elements} reliabilities, one per element; "
            f"found shape {tuple(reliabilities.shape)}"
        )
    check_unit(reliabilities, "reliabilities")
    for element, reliability in enumerate(reliabilities[..., None, None].unbind(-3)):
        without, with_it = mass.unflatten(-1, (-1, 2, 2**element)).unbind(-2)
        halves = without * reliability, with_it + without * (1 - reliability)
        mass = torch.stack(halves, -2).flatten(-3)
    return mass


def _without_empty_set(mass: Tensor, cause: str) -> Tensor:
    total = mass[..., 1:].sum(-1)
    require(total > 0, total, f"{cause}: the mass that remains must be above 0")
    return torch.nn.functional.pad(mass[..., 1:] / total[..., None], (1, 0))
