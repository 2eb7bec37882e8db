"""An `EBRB`'s rules and queries in the layout of `torchbelief.kernels.tiles`."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from torchbelief.evidence.transform import locate
from torchbelief.kernels import tiles as layout
from torchbelief.rules.attributes import condition_beliefs
from torchbelief.rules.chunks import rows_per_chunk
from torchbelief.rules.matching import to_features

if TYPE_CHECKING:
    from torchbelief.rules.ebrb import EBRB


# Fitting fewer rules than this does not load a compiler.
LEAST_RULES_TO_COMPILE = 512


class TiledRules:
    """Holds nothing that training changes: weights are read afresh at each call."""

    def __init__(self, module: "EBRB") -> None:
        self._attributes = attributes = module.attributes
        references, device = attributes.references, module.rows.device
        values, codes = attributes.split(attributes.arrange(module.rows))
        codes = codes.nan_to_num(-1)
        grade, fraction = module.consequents()

        n_references = references.shape[1]
        position = torch.add(*locate(values.nan_to_num(), references)).masked_fill(
            values.isnan(), -1
        )
        stretch = attributes.arrange(module.attribute_weights).sqrt()
        points = torch.cat([position, codes.clamp(max=n_references)], 1) * stretch
        arranged = layout.arrange(points.cpu().numpy(), grade.cpu().numpy())
        self.rule, self._padding = (torch.as_tensor(part, device=device) for part in arranged)
        self._lane = torch.empty_like(grade)
        self._lane[self.rule[~self._padding]] = (~self._padding).flatten().nonzero()[:, 0]

        # A short row of references has one more slot, for the values beyond its end.
        n_slots = [min(size, n_references - 1) for size in attributes.sizes] + [1] * codes.shape[1]
        self._first_slot = torch.tensor([0, *n_slots[:-1]], device=device).cumsum(0).int()
        corners = to_features(torch.eye(n_references, device=device).double(), module.matching)
        self._slot_length = (corners[1] - corners[0]).norm().item()

        def slots() -> Iterator[Tensor]:
            size = rows_per_chunk(self.rule.numel() * n_references, device, least=1)
            for start in range(0, values.shape[1], size):
                span = slice(start, min(start + size, values.shape[1]))
                beliefs = condition_beliefs(values[self.rule.flatten(), span], references[span])
                projected = _project(to_features(beliefs, module.matching), corners)
                yield from (own[:n] for own, n in zip(projected, n_slots[span], strict=True))
            for column in codes.T:
                centre = column[self.rule.flatten()] * layout.CODE_STEP
                yield torch.stack([centre, torch.zeros_like(centre)])[None]

        table, boxes = layout.tabulate(slots(), sum(n_slots), len(self.rule), device)
        tile_grade = grade[self.rule[:, 0]]
        grades = torch.arange(module.n_grades + 1, device=device)
        upper = torch.zeros_like(grade) if fraction is None else fraction
        self.tiles = layout.Tiles(
            table=table,
            boxes=boxes,
            grade=tile_grade,
            grade_start=torch.searchsorted(tile_grade, grades, out_int32=True),
            fraction=upper[self.rule].float(),
            count=module.counts[self.rule].float(),
            n_numeric=attributes.n_numeric,
            graded=fraction is not None,
            counted=bool((module.counts > 1).any()),
        )

    def queries(self, rows: Tensor, weights: Tensor) -> layout.Queries:
        if not rows.is_cpu or len(self._lane) < LEAST_RULES_TO_COMPILE:
            return self.differentiable_queries(rows.detach(), weights.detach())
        from torchbelief.kernels import slots_cpu

        references = self._attributes.references
        return slots_cpu.queries(rows, weights, references, self._first_slot, self._slot_length)

    def differentiable_queries(self, rows: Tensor, weights: Tensor) -> layout.Queries:
        values, codes = self._attributes.split(rows.nan_to_num())
        interval, fraction = locate(values, self._attributes.references)
        offset = fraction * self._slot_length
        if codes.shape[1]:
            interval = torch.nn.functional.pad(interval, (0, codes.shape[1]))
            offset = torch.cat([offset, codes.clamp(*layout.CODE_RANGE) * layout.CODE_STEP], 1)
        fields = interval.int() + self._first_slot, offset.float(), weights.float()
        return layout.Queries(*(field.contiguous() for field in fields))

    def bias(self, log_weight: Tensor) -> Tensor:
        """The cost of each lane's rule weight."""
        bias = log_weight.float()[self.rule] * -math.log2(math.e)
        return bias.clamp(max=layout.NEVER).masked_fill_(self._padding, layout.NEVER)

    def places(self, rules: Tensor) -> Tensor:
        """Where each rule's first slot has its centre in the table."""
        lane = self._lane
        return (lane // layout.WIDTH * self.tiles.table.stride(0) + lane % layout.WIDTH)[rules]


def _project(vectors: Tensor, corners: Tensor) -> Tensor:
    """(T, lines, 2, R): how far along each line between two corners the vectors (R, T, J) lie,
    and the squared rest."""
    starts, directions = corners[:-1], torch.nn.functional.normalize(corners.diff(dim=0))
    vectors = vectors.permute(1, 2, 0)
    centre = directions @ vectors - (directions * starts).sum(1, keepdim=True)
    lengths = starts.square().sum(1, keepdim=True) + vectors.square().sum(1, keepdim=True)
    rest = lengths - 2 * starts @ vectors - centre.square()
    return torch.stack([centre, rest.masked_fill_(rest < 1e-13, 0)], 2)
