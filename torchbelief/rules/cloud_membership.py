"""The fuzzy sets of a cloud rule base, and how far a row belongs to each."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence._checks import require
from torchbelief.rules.attributes import ExactBuffers
from torchbelief.rules.base import as_data

# Stands for the logarithm of zero, which a matrix product cannot take.
_NEVER = -1e15
# Another category lies as many widths away as the edge of a cloud does.
_OTHER_CATEGORY = 3.0
_MIX = 0x5851F42D4C957F2D


class Memberships(ExactBuffers):
    """S sets over T attributes, listed attribute by attribute. A category's width is zero."""

    shape: str
    k_he: float
    seed: int | None
    centres: Tensor  # (S,)
    widths: Tensor  # (S,)
    sizes: Tensor  # (T,)
    owner: Tensor  # (S,): each set's attribute
    number: Tensor  # (S,): its place among that attribute's sets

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
        centres, widths = torch.cat(parts, 1).to(device)
        owner = torch.repeat_interleave(sizes)
        number = torch.arange(len(owner), device=device) - (sizes.cumsum(0) - sizes)[owner]
        buffers = {
            "centres": centres,
            "widths": widths,
            "sizes": sizes,
            "owner": owner,
            "number": number,
        }
        for name, value in buffers.items():
            self.register_buffer(name, value.clone())

    def squared_distances(self, rows: Tensor) -> Tensor:
        """(Q, S), in widths. Zero for a missing value."""
        values = rows[:, self.owner]
        offsets = values.where(~values.isnan(), self.centres) - self.centres
        crisp = self.widths == 0
        scaled = (offsets / self.widths.masked_fill(crisp, 1)).clamp(-1e7, 1e7)
        return scaled.masked_fill(crisp & (offsets != 0), _OTHER_CATEGORY).square()

    def logs(self, rows: Tensor) -> Tensor:
        """(Q, S): logarithms of the memberships. Zero for a missing value."""
        if self.shape == "triangle":
            ends = self.sizes.cumsum(0)
            known = rows.nan_to_num().clamp(self.centres[ends - self.sizes], self.centres[ends - 1])
            squared = self.squared_distances(known.masked_fill(rows.isnan(), torch.nan))
            outside = squared >= 1 - 1e-12
            # Masking keeps the infinite slopes of the root and the logarithm out of the gradient.
            flat = outside | (squared == 0)
            logs = squared.masked_fill(flat, 0.25).sqrt().neg().log1p().masked_fill(flat, 0)
            return logs.masked_fill(outside, _NEVER)
        squared = self.squared_distances(rows)
        other_category = (self.widths == 0) & (squared > 0)
        if self.seed is not None:
            squared = squared / (1 + self.k_he * self._noise(rows, self.seed)).square().clamp(
                min=1e-6
            )
        return (squared / -2).clamp(min=_NEVER).masked_fill(other_category, _NEVER)

    def arguments(self) -> dict[str, Any]:
        parts = zip(
            *(own.split(self.sizes.tolist()) for own in (self.centres, self.widths)), strict=True
        )
        sets = [(c.tolist(), w.tolist()) if w.all() else len(c) for c, w in parts]
        return {"sets": sets, "shape": self.shape, "k_he": self.k_he, "seed": self.seed}

    def _noise(self, rows: Tensor, seed: int) -> Tensor:
        """Standard normal draws (Q, S), hashed from the values so that no batch can change them."""
        bits = (rows.detach().nan_to_num() + 0.0).view(torch.int64)[:, self.owner]
        bits = bits ^ (torch.arange(len(self.owner), device=rows.device) + (seed << 20)) * _MIX
        for _ in range(3):
            bits = (bits ^ (bits >> 29 & 2**35 - 1)) * _MIX
        return torch.special.ndtri(((bits >> 16 & 2**48 - 1).double() + 0.5) / 2**48)


def _checked(sets: Any, attribute: int) -> Tensor:
    """Centres and widths, (2, J)."""
    if isinstance(sets, Integral):
        return as_data([list(range(int(sets))), [0] * int(sets)])
    centres, widths = both = torch.stack([as_data(own).cpu() for own in sets])
    name = f"the sets of attribute {attribute}"
    require(both.isfinite() & (widths > 0), both, f"{name} need finite centres and positive widths")
    require(centres.diff() > 0, centres[1:], f"{name} must have increasing centres")
    return both
