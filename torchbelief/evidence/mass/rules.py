"""Rules of combination, from K sources (..., K, 2**N) to one mass function (..., 2**N).

All work in float64, since a Möbius inversion cancels.
"""

from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from torchbelief.evidence import _fused
from torchbelief.evidence._checks import as_doubles, as_floats, require
from torchbelief.evidence._products import (
    OnTotalConflict,
    check_on_total_conflict,
    scaled_product,
    weighted_product,
    without_rounding,
)
from torchbelief.evidence.mass._subsets import sum_over_subsets, sum_over_supersets
from torchbelief.evidence.mass.conversion import checked


def conjunctive(masses: Any) -> Tensor:
    """Each product of masses goes to the intersection. The empty set keeps the conflict.

    Examples
    --------
    >>> conjunctive([[0, 0.6, 0, 0.4], [0, 0, 0.5, 0.5]])
    tensor([0.3000, 0.3000, 0.2000, 0.2000])
    """
    if (fused := _fused.join_masses("conjunctive", masses := as_floats(masses))) is not None:
        return fused
    masses = checked(masses, sources=True)
    return _from_commonality(_commonalities(masses).prod(-2)).to(masses.dtype)


def disjunctive(masses: Any) -> Tensor:
    """Each product of masses goes to the union: for when at least one source is reliable."""
    if (fused := _fused.join_masses("disjunctive", masses := as_floats(masses))) is not None:
        return fused
    masses = checked(masses, sources=True)
    sums = sum_over_subsets(masses.double())
    product = (sums / sums[..., -1:].detach()).prod(-2)
    return without_rounding(sum_over_subsets(product, inverse=True)).to(masses.dtype)


def dempster(masses: Any, *, on_total_conflict: OnTotalConflict = "raise") -> Tensor:
    """The conjunctive rule with the conflict scaled away, also where it is all but 1.

    In total conflict it raises, or with ``"ignorance"`` gives all mass to the whole frame.

    Examples
    --------
    >>> dempster([[0, 0.6, 0, 0.4], [0, 0, 0.5, 0.5]])
    tensor([0.0000, 0.4286, 0.2857, 0.2857])
    """
    check_on_total_conflict(on_total_conflict)
    if (fused := _fused.join_masses("dempster", masses := as_floats(masses))) is not None:
        return fused
    masses = checked(masses, sources=True)
    non_empty = sum_over_supersets(masses.double())[..., 1:]
    return _normalised(scaled_product(non_empty, on_total_conflict)[0]).to(masses.dtype)


def yager(masses: Any) -> Tensor:
    """The conjunctive rule with the conflict moved to the whole frame."""
    if (fused := _fused.join_masses("yager", masses := as_floats(masses))) is not None:
        return fused
    mass = conjunctive(masses)
    return pad(mass[..., 1:], (1, 0)) + pad(mass[..., :1], (mass.shape[-1] - 1, 0))


def murphy(masses: Any) -> Tensor:
    """Dempster's rule on K copies of the mean source, so that no one source has a veto."""
    if (fused := _fused.join_masses("murphy", masses := as_floats(masses))) is not None:
        return fused
    masses = checked(masses, sources=True)
    mean = sum_over_supersets(masses.double().mean(-2))[..., 1:]
    largest = mean.detach().amax(-1, keepdim=True)
    require(largest > 0, largest, "sources must have some mass outside the empty set")
    return _normalised((mean / largest) ** masses.shape[-2]).to(masses.dtype)


def cautious(masses: Any) -> Tensor:
    """Denœux's (2008) rule for sources that may share their evidence: a repeat changes nothing.

    It keeps each set's least weight in the sources' canonical decompositions. Every source needs
    some mass on the whole frame. As in `conjunctive`, the empty set keeps the conflict.
    """
    masses = checked(masses, sources=True)
    require(
        masses[..., -1] > 0,
        masses[..., -1],
        "the cautious rule needs mass on the whole frame, so discount each source a little",
    )
    log_weights = -sum_over_supersets(_commonalities(masses).log(), inverse=True)[..., :-1]
    sums = sum_over_supersets(pad(log_weights.amin(-2), (0, 1)))
    return _from_commonality((sums[..., :1] - sums).exp()).to(masses.dtype)


def er_rule(
    masses: Any, weights: Any, reliabilities: Any, *, on_total_conflict: OnTotalConflict = "raise"
) -> Tensor:
    """The ER rule with weight and reliability: `torchbelief.evidence.er_rule`, on subsets.

    `weights` and `reliabilities` have shape (..., K), and lie between 0 and 1.
    """
    masses = as_floats(masses)
    weights, reliabilities = as_doubles(weights, masses), as_doubles(reliabilities, masses)
    check_on_total_conflict(on_total_conflict)
    if (fused := _fused.join_masses("er_rule", masses, weights, reliabilities)) is not None:
        return fused
    masses = checked(masses, sources=True)
    non_empty = sum_over_supersets(masses.double())[..., 1:]
    product, withheld = weighted_product(non_empty, weights, reliabilities, on_total_conflict)
    return _normalised(product - withheld).to(masses.dtype)


def _commonalities(masses: Tensor) -> Tensor:
    """Scaled so that each source sums to exactly one, or rounding would compound over sources."""
    sums = sum_over_supersets(masses.double())
    return sums / sums[..., :1].detach()


def _from_commonality(commonality: Tensor) -> Tensor:
    return without_rounding(sum_over_supersets(commonality, inverse=True))


def _normalised(non_empty: Tensor) -> Tensor:
    """From commonalities of the non-empty sets, on any scale. All zeros give the whole frame."""
    mass = _from_commonality(pad(non_empty, (1, 0)))
    mass[..., 0] = 0
    total = mass.sum(-1)
    mass[..., -1] += total == 0
    return mass / (total + (total == 0))[..., None]
