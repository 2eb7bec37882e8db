"""Changing one mass function: conditioning and discounting."""

from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence import _fused
from torchbelief.evidence._checks import as_floats, check_unit, ends, require
from torchbelief.evidence.mass._subsets import frame_size
from torchbelief.evidence.mass.conversion import checked


def normalize(mass: Any) -> Tensor:
    """Remove the mass of the empty set, and scale the rest up to one."""
    if (fused := _fused.measure("normalize", mass := as_floats(mass))) is not None:
        return fused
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
    least, largest = ends(given)
    if given.is_floating_point() or least <= 0 or largest >= n_subsets:
        valid = (given > 0) & (given < n_subsets) & (not given.is_floating_point())
        require(valid, given, f"given must be the index of a subset, from 1 to {n_subsets - 1}")
    common = torch.arange(n_subsets, device=mass.device) & given[..., None]
    mass, common = torch.broadcast_tensors(mass, common)
    moved = mass.new_zeros(mass.shape).scatter_add_(-1, common, mass)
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
    discounted = mass * reliability[..., None]
    discounted[..., -1].add_(1 - reliability)
    return discounted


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
    batch = torch.broadcast_shapes(mass.shape[:-1], reliabilities.shape[:-1])
    # With the sets outermost in memory, each pass is vectorised.
    by_set = mass.expand(*batch, -1).movedim(-1, 0).clone(memory_format=torch.contiguous_format)
    for element, reliability in enumerate(reliabilities.unbind(-1)):
        halves = by_set.unflatten(0, (-1, 2, 2**element))
        without = halves[:, 0].clone()  # autograd needs it as it was
        halves[:, 1].addcmul_(without, 1 - reliability)
        halves[:, 0] = without * reliability
    return by_set.movedim(0, -1).contiguous()


def _without_empty_set(mass: Tensor, cause: str) -> Tensor:
    total = mass[..., 1:].sum(-1)
    if not ends(total)[0] > 0:
        require(total > 0, total, f"{cause}: the mass that remains must be above 0")
    scaled = mass.clone()
    scaled[..., 0] = 0  # first, or its gradient could overflow
    return scaled.div_(total[..., None])
