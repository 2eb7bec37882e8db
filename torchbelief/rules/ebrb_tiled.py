"""An `EBRB`'s rules and queries in the layout of `torchbelief.kernels.tiles`."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchbelief.evidence.transform import locate
from torchbelief.kernels import tiles as layout
from torchbelief.rules.attributes import condition_beliefs
from torchbelief.rules.matching import to_features

if TYPE_CHECKING:
    from torchbelief.rules.ebrb import EBRB

# Codes stand this far apart, so that the squared gap between two reaches the cap of MISMATCH.
_CODE_STEP = 2.0


class TiledRules:
    """Holds nothing that training changes: weights are read afresh at each call."""

    @torch.no_grad()
    def __init__(self, module: "EBRB") -> None:
        self._built_from, self._versions = _sources(module), _versions(module)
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
            for index, column in enumerate(values.T):
                beliefs = condition_beliefs(column[self.rule.flatten()], references[index])
                yield _project(to_features(beliefs, module.matching), corners[: n_slots[index] + 1])
            for column in codes.T:
                centre = column[self.rule.flatten()] * _CODE_STEP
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

    def serves(self, module: "EBRB") -> bool:
        """Whether the module's rules are still those that were laid out."""
        same = all(a is b for a, b in zip(self._built_from, _sources(module), strict=True))
        return same and self._versions == _versions(module)

    def queries(self, rows: Tensor, weights: Tensor) -> layout.Queries:
        values, codes = self._attributes.split(rows.nan_to_num())
        interval, fraction = locate(values, self._attributes.references)
        offset = fraction * self._slot_length
        if codes.shape[1]:
            interval = torch.nn.functional.pad(interval, (0, codes.shape[1]))
            offset = torch.cat([offset, codes.clamp(-2, 2**23) * _CODE_STEP], 1)
        fields = interval.int() + self._first_slot, offset.float(), weights.float()
        return layout.Queries(*(field.contiguous() for field in fields))

    def bias(self, log_weight: Tensor) -> Tensor:
        """The cost of each lane's rule weight."""
        bias = log_weight.float()[self.rule] * -math.log2(math.e)
        return bias.clamp_(max=layout.NEVER).masked_fill_(self._padding, layout.NEVER)

    def squared_distances(self, rows: Tensor, rules: Tensor) -> Tensor:
        """Each attribute's squared distance from Q rows to K rules each; 0 for a missing value."""
        slot, offset, present = (field[:, None] for field in self.queries(rows, ~rows.isnan()))
        lane, table = self._lane[rules][..., None], self.tiles.table
        first_cell = lane // layout.WIDTH * table.stride(0) + lane % layout.WIDTH
        centre = first_cell + slot * table.stride(1)
        squared = (table.take(centre) - offset).square_() + table.take(centre + layout.WIDTH)
        squared[..., self.tiles.n_numeric :].clamp_(max=layout.MISMATCH)
        return squared.mul_(present)


def _project(vectors: Tensor, corners: Tensor) -> Tensor:
    """For each line between two corners: how far along it R vectors lie, and the squared rest."""
    starts, directions = corners[:-1], torch.nn.functional.normalize(corners.diff(dim=0))
    centre = directions @ vectors.T - (directions * starts).sum(1, keepdim=True)
    squared = (
        starts.square().sum(1, keepdim=True) - 2 * starts @ vectors.T + vectors.square().sum(1)
    )
    rest = squared - centre.square()
    return torch.stack([centre, rest.masked_fill_(rest < 1e-13, 0)], 1)


def _sources(module: "EBRB") -> list[Any]:
    return [
        module.rows,
        module.targets,
        module.counts,
        module.utilities,
        module.attributes.references,
    ]


def _versions(module: "EBRB") -> list[Any]:
    tensors = [t for t in _sources(module) if t is not None and not t.is_inference()]
    return [module.matching, *(tensor._version for tensor in tensors)]
