"""The fuzzy sets of a cloud rule base, and how far a row belongs to each."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.evidence._checks import require
from torchbelief.rules.attributes import ExactBuffers
from torchbelief.rules.base import as_data

# Stands for the logarithm of zero, which a matrix product cannot take.
NEVER = -1e15
# Another category lies as many widths away as the edge of a cloud does.
OTHER_CATEGORY = 3.0
_FARTHEST = 1e7
_MOST_LISTED_CATEGORIES = 32
_MIX = 0x5851F42D4C957F2D


class Memberships(ExactBuffers):
    """S sets over T attributes, listed attribute by attribute. A category's width is zero.

    An attribute with many categories is *coded*: it lists no sets, and rules compare its codes.
    """

    shape: str
    k_he: float
    seed: int | None
    coded: list[int]
    centres: Tensor  # (S,)
    widths: Tensor  # (S,)
    sizes: Tensor  # (T,)
    owner: Tensor  # (S,): each set's attribute
    number: Tensor  # (S,): its place among that attribute's sets
    _units: Tensor
    _reach: Tensor
    _rates: Tensor
    _ends: Tensor  # (2, S): the first and the last centre of the set's attribute

    def __init__(
        self, sets: Sequence[Any], shape: str, k_he: float, seed: int | None, device: torch.device
    ) -> None:
        super().__init__()
        if shape not in ("cloud", "triangle"):
            raise ValueError(f"shape must be 'cloud' or 'triangle'; found {shape!r}")
        if not (isinstance(k_he, Real) and 0 <= k_he <= 10):
            raise ValueError(f"k_he must be a number from 0 to 10; found {k_he!r}")
        self.shape, self.k_he, self.seed = shape, k_he, seed
        parts = [_checked(own, index) for index, own in enumerate(sets)]
        sizes = torch.tensor([part.shape[1] for part in parts], device=device)
        self.coded = [
            index
            for index, own in enumerate(sets)
            if isinstance(own, Integral) and int(own) > _MOST_LISTED_CATEGORIES
        ]
        for index in self.coded:
            parts[index] = parts[index][:, :0]
        listed = sizes.new_tensor([part.shape[1] for part in parts])
        centres, widths = torch.cat(parts, 1).to(device)
        owner, first = torch.repeat_interleave(listed), listed.cumsum(0) - listed
        buffers = {
            "centres": centres,
            "widths": widths,
            "sizes": sizes,
            "owner": owner,
            "number": torch.arange(len(owner), device=device) - first[owner],
        }
        for name, value in buffers.items():
            self.register_buffer(name, value.clone())
        self._derive()

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._derive()

    def _derive(self) -> None:
        """What each call would otherwise work out from the sets."""
        widths, crisp = self.widths, self.widths == 0
        first = torch.arange(len(widths), device=widths.device) - self.number
        ends = self.centres[torch.stack([first, first + self.sizes[self.owner] - 1])]
        derived = {
            "_units": widths.masked_fill(crisp, 1e-300),
            "_reach": torch.full_like(widths, _FARTHEST).masked_fill(crisp, OTHER_CATEGORY),
            "_rates": torch.full_like(widths, -0.5).masked_fill(crisp, NEVER / OTHER_CATEGORY**2),
            "_ends": ends.where(~crisp, ends.new_tensor([[-torch.inf], [torch.inf]])),
        }
        for name, value in derived.items():
            self.register_buffer(name, value, persistent=False)

    def by_set(self, columns: Tensor) -> Tensor:
        """From (Q, T) to (Q, S). Whole columns are quicker to copy than cells."""
        return columns.T.contiguous().index_select(0, self.owner).T

    def squared_distances(self, rows: Tensor) -> Tensor:
        """(Q, S), in widths. Zero for a missing value."""
        return self._squared(self.by_set(rows))

    def logs(self, rows: Tensor) -> Tensor:
        """(Q, S): logarithms of the memberships. Zero for a missing value."""
        values = self.by_set(rows)
        if self.shape == "triangle":
            squared = self._squared(values.clamp(*self._ends))
            outside = squared >= 1 - 1e-12
            # Masking keeps the infinite slopes of the root and the logarithm out of the gradient.
            flat = outside | (squared == 0)
            logs = squared.masked_fill(flat, 0.25).sqrt().neg().log1p().masked_fill(flat, 0)
            return logs.masked_fill(outside, NEVER)
        logs = self._squared(values) * self._rates
        if self.seed is None:
            return logs
        entropy = (1 + self.k_he * self._noise(values, self.seed)).masked_fill(self.widths == 0, 1)
        return (logs / entropy.square().clamp(min=1e-6)).clamp(min=NEVER)

    def listed_sizes(self) -> list[int]:
        return self.owner.bincount(minlength=len(self.sizes)).tolist()

    def arguments(self) -> dict[str, Any]:
        edges = np.cumsum(self.listed_sizes())[:-1]
        parts = (np.split(own.numpy(force=True), edges) for own in (self.centres, self.widths))
        sets = [
            (centres.tolist(), widths.tolist()) if widths.any() else size
            for centres, widths, size in zip(*parts, self.sizes.tolist(), strict=True)
        ]
        return {"sets": sets, "shape": self.shape, "k_he": self.k_he, "seed": self.seed}

    def _squared(self, values: Tensor) -> Tensor:
        scaled = (values - self.centres).nan_to_num_().div_(self._units)
        return scaled.clamp(-self._reach, self._reach).square()

    def _noise(self, values: Tensor, seed: int) -> Tensor:
        """Standard normal draws (Q, S), hashed from the values so that no batch can change them."""
        bits = (values.detach().nan_to_num() + 0.0).view(torch.int64)
        place = (self.sizes.cumsum(0) - self.sizes)[self.owner] + self.number
        bits = bits ^ (place + (seed << 20)) * _MIX
        for _ in range(3):
            bits = (bits ^ (bits >> 29 & 2**35 - 1)) * _MIX
        return torch.special.ndtri(((bits >> 16 & 2**48 - 1).double() + 0.5) / 2**48)


def _checked(sets: Any, attribute: int) -> Tensor:
    """Centres and widths, (2, J)."""
    if isinstance(sets, Integral):
        return as_data(np.outer([1, 0], np.arange(int(sets))))
    centres, widths = both = torch.stack([as_data(own).cpu() for own in sets])
    name = f"the sets of attribute {attribute}"
    require(both.isfinite() & (widths > 0), both, f"{name} need finite centres and positive widths")
    require(centres.diff() > 0, centres[1:], f"{name} must have increasing centres")
    return both
