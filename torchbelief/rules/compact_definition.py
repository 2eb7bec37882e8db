"""What a `CompactBRB` computes, in plain torch: on any device, and with autograd."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchbelief.evidence.combination import combine_normalised
from torchbelief.rules.activation import share_out
from torchbelief.rules.chunks import in_chunks

if TYPE_CHECKING:
    from torchbelief.rules.compact import CompactBRB


class Definition:
    """A module's rules as they are now. Methods take rows in matching order.

    A rule has K *places* for conditions, as many as the longest rule needs.
    """

    def __init__(self, module: "CompactBRB") -> None:
        self._memo, self._conditions = module.memo, (conditions := module.conditions)
        # The fields of the kernel's `Rules`.
        self.rules = (
            conditions.centres,
            conditions.slopes.square(),
            conditions.slot_roots.square(),
            module.consequents.log_weights / -math.log(2),
            module.consequents.plausibilities,
        )

    @cached_property
    def attribute(self) -> Tensor:
        """(R, K): the attribute in each place. A spare place has one that the rule leaves out."""
        active = self._conditions.active

        def build() -> Tensor:
            return (~active).byte().argsort(stable=True)[:, : max(1, int(active.sum(1).max()))]

        return self._memo.get("places", build, active)

    @property
    def cells_per_row(self) -> int:
        return self.attribute.numel() + self._conditions.active.shape[1]

    def costs(self, rows: Tensor) -> Tensor:
        """(R, K, Q), and zero in a spare place."""
        conditions, attribute = self._conditions, self.attribute
        centres, sharpness, slot_costs = self.rules[:3]
        n_numeric, tested = centres.shape[1], conditions.active.gather(1, attribute)
        gaps = rows.isnan()
        if n_numeric:
            place = attribute.clamp(max=n_numeric - 1)
            positions = _by_place(conditions.positions(rows).to(centres.dtype), place)
            offsets = positions - centres.gather(1, place)[..., None]
            below, above = (sharpness.gather(2, place.expand(2, -1, -1)) * tested)[..., None]
            costs = (offsets.clamp(max=0) * below).addcmul(offsets.relu(), above) * offsets
            # A GPU would wait to learn of gaps, and autograd expects every parameter to be used.
            may_skip = rows.is_cpu and not torch.is_grad_enabled()
            if may_skip and n_numeric == rows.shape[1] and not gaps.any():
                return costs
        by_slot = slot_costs.gather(1, _by_place(conditions.slots(rows), attribute).flatten(1))
        by_slot = by_slot.view(*attribute.shape, len(rows)) * tested[..., None]
        if not n_numeric:
            return by_slot
        gaps[:, n_numeric:] = True
        return by_slot.where(_by_place(gaps, attribute), costs)

    def by_attribute(self, values: Tensor) -> Tensor:
        """From a value for each place (R, K) to one for each attribute (R, T)."""
        return values.new_zeros(self._conditions.active.shape).scatter_(1, self.attribute, values)

    def activations(self, costs: Tensor) -> Tensor:
        """Activation weights (Q, R), from `costs`."""
        return share_out((costs.sum(1).T + self.rules[3]) * -math.log(2))

    def infer(self, rows: Tensor) -> Sequence[Tensor]:
        """Beliefs and ignorance."""

        def of_chunk(rows: Tensor) -> Sequence[Tensor]:
            joint = combine_normalised(self.rules[-1], self.activations(self.costs(rows)))
            return joint.belief, joint.ignorance

        return in_chunks(of_chunk, self.cells_per_row + self.rules[-1].numel(), rows)

    def strongest_rules(self, rows: Tensor, k: int) -> Sequence[Tensor]:
        def of_chunk(rows: Tensor) -> Sequence[Tensor]:
            return self.activations(self.costs(rows)).topk(k)

        return in_chunks(of_chunk, self.cells_per_row, rows)

    def least_cost(self, rows: Tensor) -> Tensor:
        """Of any rule that has weight, over the cells that are present."""
        silent = self.rules[3].double().neg().exp2() == 0

        def of_chunk(rows: Tensor) -> Sequence[Tensor]:
            costs = (self.costs(rows) * _by_place(~rows.isnan(), self.attribute)).sum(1)
            return [costs.masked_fill(silent[:, None], torch.inf).amin(0)]

        return in_chunks(of_chunk, self.cells_per_row, rows)[0]


def _by_place(columns: Tensor, attribute: Tensor) -> Tensor:
    """From (Q, T) to (R, K, Q)."""
    found = columns.T.contiguous().index_select(0, attribute.flatten())
    return found.view(*attribute.shape, len(columns))
