"""Making, checking and reading mass functions."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence import _fused
from torchbelief.evidence._checks import as_floats, check_not_negative, ends, require, sum_slack
from torchbelief.evidence.belief import Belief
from torchbelief.evidence.mass._subsets import frame_size, singletons

MAX_ELEMENTS = 24
# What a float64 Möbius inversion can leave on a set that has no mass.
_ROUNDING = 1e-12


def subset(elements: Any, frame: Sequence[Hashable]) -> int:
    """The index of a set of elements, or of one element. In a frame of letters, "ab" is a set.

    Examples
    --------
    >>> subset(["car", "bike"], ["car", "truck", "bike"]), subset("ab", "abc")
    (5, 3)
    """
    return _index(elements, frame, _places(frame))


def _places(frame: Sequence[Hashable]) -> dict[Hashable, int]:
    place = {element: 1 << index for index, element in enumerate(frame)}
    if len(place) != len(frame):
        raise ValueError(f"the frame repeats an element: {frame!r}")
    return place


def _index(elements: Any, frame: Sequence[Hashable], place: dict[Hashable, int]) -> int:
    is_one = isinstance(elements, Hashable) and elements in place
    is_word = isinstance(elements, str) and not isinstance(frame, str)
    if is_one or is_word or not isinstance(elements, Collection):
        elements = [elements]
    try:
        return sum({place[element] for element in elements})
    except KeyError as unknown:
        raise ValueError(f"{unknown} is not in the frame {frame!r}") from None


def from_dict(
    masses: Mapping[Any, float],
    frame: Sequence[Hashable],
    *,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> Tensor:
    """A mass function from its focal sets, each written as `subset` takes it."""
    _check_frame_size(len(frame))
    mass = torch.zeros(2 ** len(frame), dtype=dtype, device=device)
    place = _places(frame)
    keys = [_index(key, frame, place) for key in masses]
    indices = torch.tensor(keys, dtype=torch.long, device=device)
    return checked(mass.index_add(0, indices, mass.new_tensor(list(masses.values()))))


def to_dict(mass: Any, frame: Sequence[Hashable]) -> dict[tuple[Hashable, ...], float]:
    """The focal sets of one mass function, as tuples of elements, with their masses."""
    mass = checked(mass)
    if mass.shape != (2 ** len(frame),):
        raise ValueError(
            f"expected one mass function of shape ({2 ** len(frame)},); found {tuple(mass.shape)}"
        )
    focal = (mass > _ROUNDING).nonzero()[:, 0]
    return {
        tuple(element for bit, element in enumerate(frame) if index >> bit & 1): value
        for index, value in zip(focal.tolist(), mass[focal].tolist(), strict=True)
    }


def from_belief(result: Belief[Any]) -> Tensor:
    """The beliefs on single elements, and the ignorance on the whole frame."""
    beliefs = as_floats(result.belief)
    n_elements = beliefs.shape[-1]
    _check_frame_size(n_elements)
    ignorance = as_floats(result.ignorance, like=beliefs)[..., None]
    mass = torch.nn.functional.pad(ignorance, (2**n_elements - 1, 0))
    return checked(mass.index_add_(-1, singletons(n_elements, mass.device), beliefs))


def checked(mass: Any, sources: bool = False) -> Tensor:
    mass = as_floats(mass)
    if mass.ndim < 1 + sources or mass.shape[-1] < 2 or mass.shape[-1].bit_count() != 1:
        expected = "(..., K, 2**N)" if sources else "(..., 2**N)"
        raise ValueError(f"masses must have shape {expected}; found {tuple(mass.shape)}")
    _check_frame_size(frame_size(mass))
    if sources and mass.shape[-2] == 0:
        raise ValueError("a rule of combination needs at least one source")
    if _fused.are_masses(mass):
        return mass
    check_not_negative(mass, "masses")
    totals, slack = mass.sum(-1), sum_slack(mass)
    if max(abs(end - 1) for end in ends(totals)) > slack:
        require((totals - 1).abs() <= slack, totals, "a mass function must sum to 1")
    return mass


def _check_frame_size(n_elements: int) -> None:
    if not 1 <= n_elements <= MAX_ELEMENTS:
        raise ValueError(
            f"a frame must have 1 to {MAX_ELEMENTS} elements, since a mass function has 2**N "
            f"entries; found {n_elements}. tb.evidence.dempster takes any number of single grades"
        )
