"""The conditions of compact rules: as a person writes them, and as parameters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from torchbelief.evidence.transform import locate
from torchbelief.rules.attributes import Attributes, ExactBuffers
from torchbelief.rules.rounding import to_precision

# A degree of zero costs this much, so that some rule is always the least bad.
ZERO_COST = 144.0


class About(NamedTuple):
    """A numeric condition. The match is 1 at `centre`, and one half at `low` and at `high`.

    An infinite edge leaves that side open. `missing` is the match of a missing value.
    """

    centre: float
    low: float
    high: float
    missing: float = 0.5


class Among(NamedTuple):
    """A categorical condition: the match of each category code, and of a missing value."""

    degrees: Sequence[float]
    missing: float = 0.5


Premise = Mapping[int, About | Among]


class Conditions(ExactBuffers):
    """R premises over T attributes, in matching order.

    A number's *position* runs from 0 at the first reference to 1 at the last, in equal steps
    between references. A condition's *cost* is minus the base-2 logarithm of its match.
    """

    active: Tensor  # (R, T): the conditions that exist
    first_slot: Tensor  # (T + 1,): an attribute's slots are a gap's, then its categories'

    def __init__(
        self,
        premises: Sequence[Premise],
        references: Sequence[Any],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.attributes = Attributes(references, device)
        n_numeric, order = self.attributes.n_numeric, self.attributes.order.tolist()
        place = {column: index for index, column in enumerate(order)}
        sizes = np.ones(len(order), np.int64)
        checked = []
        for rule, premise in enumerate(premises):
            for column, given in premise.items():
                if column not in place:
                    raise ValueError(f"rule {rule} names attribute {column!r}, of {len(order)}")
                index = place[column]
                condition = _checked(given, index < n_numeric, f"rule {rule}, attribute {column}")
                if isinstance(condition, Among):
                    sizes[index] = max(sizes[index], 1 + len(condition.degrees))
                checked.append((rule, index, condition))

        first_slot = np.concatenate([[0], sizes.cumsum()])
        active = np.zeros((len(premises), len(order)), bool)
        degrees = np.zeros((len(premises), first_slot[-1]))
        points = np.zeros((3, len(premises), n_numeric))
        for rule, index, condition in checked:
            active[rule, index], slots = True, degrees[rule, first_slot[index] :]
            slots[0] = condition.missing
            if isinstance(condition, Among):
                slots[1 : 1 + len(condition.degrees)] = condition.degrees
            else:
                points[:, rule, index] = condition[:3]
        positions = self._convert(points, to_values=False)
        widths = np.where(active[:, :n_numeric], np.abs(positions[1:] - positions[0]), np.inf)
        costs = -np.log2(degrees.clip(2.0**-ZERO_COST))

        def parameter(values: np.ndarray) -> nn.Parameter:
            return nn.Parameter(torch.tensor(values, dtype=dtype, device=device))

        self.centres = parameter(positions[0])  # (R, numeric)
        self.slopes = parameter(1 / widths.clip(1e-7))  # (2, R, numeric): below and above
        self.slot_roots = parameter(np.sqrt(costs + 0.0))  # (R, S): square roots of costs
        self.register_buffer("active", torch.tensor(active, device=device))
        self.register_buffer("first_slot", torch.tensor(first_slot, device=device))

    @property
    def owner(self) -> Tensor:
        """(S,): the attribute of each slot."""
        return torch.repeat_interleave(self.first_slot.diff())

    def positions(self, rows: Tensor) -> Tensor:
        """(Q, numeric), from rows in matching order. A gap has position 0."""
        references = self.attributes.references
        values = self.attributes.split(rows)[0]
        step, fraction = locate(values.where(~values.isnan(), references[:, 0]), references)
        return (step + fraction) / (references.isfinite().sum(1) - 1).clamp(min=1)

    def slots(self, rows: Tensor) -> Tensor:
        """(Q, T): each cell's slot. Numbers and unknown codes get the gap's."""
        known = (rows >= 0) & (rows < self.first_slot.diff() - 1)
        return self.first_slot[:-1] + rows.detach().where(known, -1).long() + 1

    def cost_span(self, with_gap: Tensor) -> tuple[Tensor, Tensor]:
        """The least and greatest cost (R, T) of the categories, and `with_gap` (T,) of a gap."""
        costs, owner = self.slot_roots.square(), self.owner
        counted = torch.ones_like(owner, dtype=torch.bool).index_put_(
            (self.first_slot[:-1],), with_gap
        )
        costs, owner = costs[:, counted], owner[counted].expand(len(costs), -1)
        start = costs.new_full(self.active.shape, torch.inf)
        return start.scatter_reduce(1, owner, costs, "amin"), (-start).scatter_reduce(
            1, owner, costs, "amax"
        )

    def premises(self, precision: float = 0.0) -> list[dict[int, About | Among]]:
        """The constructor's argument, rounded by up to `precision` of each width and degree."""
        centres, slopes, roots = (
            part.detach().double().numpy(force=True)
            for part in (self.centres, self.slopes, self.slot_roots)
        )
        with np.errstate(divide="ignore"):
            below, above = 1 / np.abs(slopes)
        positions = np.stack([centres, centres - below, centres + above])
        points = self._convert(positions, to_values=True)
        degrees = np.where(roots**2 < ZERO_COST, np.exp2(-(roots**2)), 0)
        if precision:
            slack = precision * np.stack([np.minimum(below, above), below, above]).clip(0.003, 1)
            with np.errstate(invalid="ignore"):
                moves = [
                    self._convert(positions + move, to_values=True) - points
                    for move in (slack, -slack)
                ]
            active = self.active.numpy(force=True)
            numeric, slots = active[:, : len(centres.T)], active[:, self.owner.numpy(force=True)]
            points[:, numeric] = to_precision(points[:, numeric], np.abs(moves).min(0)[:, numeric])
            degrees[slots] = to_precision(degrees[slots], precision * degrees[slots])
        order, first_slot = self.attributes.order.tolist(), self.first_slot.tolist()
        premises: list[dict[int, About | Among]] = [{} for _ in centres]
        for rule, index in self.active.nonzero().tolist():
            missing, *own = degrees[rule, first_slot[index] : first_slot[index + 1]].tolist()
            premises[rule][order[index]] = (
                About._make([*points[:, rule, index].tolist(), missing])
                if index < centres.shape[1]
                else Among(own, missing)
            )
        return premises

    def _convert(self, points: np.ndarray, to_values: bool) -> np.ndarray:
        """Between values and positions (..., numeric). The end steps extend beyond the range."""
        references = self.attributes.references.numpy(force=True).copy()
        n_steps, first = np.isfinite(references).sum(1) - 1, references[:, 0]
        references[n_steps == 0, 1] = (first + np.abs(first).clip(1))[n_steps == 0]
        n_steps, column = n_steps.clip(1), np.arange(len(references))
        known = np.where(np.isfinite(points), points, 0)
        step = known * n_steps if to_values else (known[..., None] >= references[:, 1:]).sum(-1)
        step = step.clip(0, n_steps - 1).astype(int)
        low, high = references[column, step], references[column, step + 1]
        if to_values:
            converted = low + (known * n_steps - step) * (high - low)
        else:
            converted = (step + (known - low) / (high - low)) / n_steps
        return np.where(np.isfinite(points), converted, points)


def _checked(given: Any, numeric: bool, place: str) -> About | Among:
    try:
        condition = About(*given) if numeric else Among(*given)
        degrees = [condition.missing, *getattr(condition, "degrees", [])]
        valid = all(0 <= degree <= 1 for degree in degrees)
        if isinstance(condition, About):
            valid &= math.isfinite(condition.centre)
            valid &= condition.low <= condition.centre <= condition.high
    except TypeError:
        valid = False
    if not valid:
        form = (
            "About(centre, low, high), with low <= centre <= high" if numeric else "Among(degrees)"
        )
        raise ValueError(f"{place}: expected {form}, and matches from 0 to 1; found {given!r}")
    return condition
