"""How far a row lies from the training data, for a model that does not keep that data."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from torchbelief.evidence._checks import require
from torchbelief.rules import reliability
from torchbelief.rules.attributes import Attributes, ExactBuffers
from torchbelief.rules.base import as_data, shaped
from torchbelief.rules.chunks import in_chunks
from torchbelief.rules.clusters import clusters
from torchbelief.rules.examples import Examples

_SAMPLE, _ROWS_PER_USUAL_ROW = 6144, 10
# A cluster's own variance is blended with this many rows' worth of the mean variance.
_PRIOR_ROWS = 10
# In deviations of the whole column, or as a root of the share of other categories.
_LEAST_SPREAD = 0.1
_WILD = 1e15


class Familiarity(ExactBuffers):
    """A few *usual rows* (P, T), with a *spread* for each cell, in the user's order and units.

    Distance is in spreads, and at most 1 for most training rows. Another category is one unit
    away. An infinite spread leaves its cell out.
    """

    usual_rows: Tensor
    spreads: Tensor

    def __init__(
        self, usual_rows: Any, spreads: Any, n_attributes: int, device: torch.device
    ) -> None:
        super().__init__()
        usual_rows = as_data(usual_rows).to(device, copy=True)
        if usual_rows.shape[1:] != (n_attributes,) or len(usual_rows) == 0:
            raise ValueError(
                f"usual_rows must have shape (P, {n_attributes}); found {tuple(usual_rows.shape)}"
            )
        spreads = shaped(spreads, torch.ones_like(usual_rows), "spreads")
        require(spreads > 0, spreads, "spreads must be positive")
        require(usual_rows.isfinite(), usual_rows, "usual_rows must be finite")
        self.register_buffer("usual_rows", usual_rows)
        self.register_buffer("spreads", spreads)

    def distance(self, rows: Tensor, attributes: Attributes) -> Tensor:
        """The squared distance to the nearest usual row, over the cells that are present."""
        centres, usual_codes = attributes.split(attributes.arrange(self.usual_rows))
        spreads, code_spreads = attributes.split(attributes.arrange(self.spreads))
        used = spreads.isfinite().any(0).nonzero()[:, 0]
        centres, spreads = centres[:, used], spreads[:, used]
        # The squares are expanded into one matrix product, in units that keep it from cancelling.
        unit, closest = spreads.min(0, keepdim=True)
        origin = centres.gather(0, closest)
        centres, weights = (centres - origin) / unit, (unit / spreads).square()
        expanded = torch.cat([weights, -2 * weights * centres, weights * centres.square()], 1).T
        code_weights = code_spreads**-2
        tested = code_weights.any(0).nonzero()[:, 0].tolist()

        def of_chunk(rows: Tensor) -> list[Tensor]:
            values, codes = attributes.split(rows)
            values = values if len(used) == values.shape[1] else values[:, used]
            offsets = ((values - origin).nan_to_num() / unit).clamp(-_WILD, _WILD)
            distance = torch.cat([offsets.square(), offsets, ~values.isnan()], 1) @ expanded
            for index in tested:
                differs = (codes[:, index, None] - usual_codes[:, index]).abs() > 0  # not for NaN
                distance = distance.addcmul(differs, code_weights[:, index])
            return [distance.amin(1).clamp(min=0)]

        return in_chunks(of_chunk, len(centres) + len(used), rows)[0]


def learn_familiarity(
    examples: Examples,
    attributes: Attributes,
    importance: Tensor,
    most_rows: int,
    generator: torch.Generator,
) -> Familiarity:
    """Usual rows by k-means, on the attributes that have `importance`, in the user's order."""
    sample, n_numeric = examples.sample(_SAMPLE, generator), attributes.n_numeric
    rows, importance = attributes.arrange(sample.rows), attributes.arrange(importance)
    values, codes = attributes.split(rows)
    # Wild readings in training must not widen what counts as usual.
    levels = rows.nanquantile(rows.new_tensor([0.01, 0.5, 0.99]), 0).nan_to_num()
    (low, middle, high), (first, last, _) = attributes.split(levels)[0], attributes.extent
    reach = (high - low).where(high > low, (last - first).where(last > first, 1))
    offsets = (values.clamp(low - reach, high + reach) - middle).nan_to_num() / reach
    deviations = (offsets - offsets.mean(0)).square().mean(0).sqrt().clamp(min=0.1)
    offsets, units = offsets / deviations, reach * deviations

    used = importance > 0
    one_hots = [
        one_hot(own.nan_to_num(-1).long() + 1).double() for own in (codes * used[n_numeric:]).T
    ]
    features = torch.cat([offsets * used[:n_numeric], *one_hots], 1)
    n_usual = max(1, min(most_rows, len(rows) // _ROWS_PER_USUAL_ROW))
    members = clusters(features, sample.weights, n_usual, generator)
    means, counts = members @ offsets, (members > 0).sum(1, keepdim=True)
    modes = [pad(members @ own[:, 1:], (0, 1)).max(1, keepdim=True) for own in one_hots]
    variances = torch.cat(
        [members @ offsets.square() - means.square(), *(1 - m.values for m in modes)], 1
    )
    pooled = (counts * variances).sum(0) / counts.sum()
    variances = (counts * variances + _PRIOR_ROWS * pooled) / (counts + _PRIOR_ROWS)
    spreads = variances.clamp(min=_LEAST_SPREAD**2).sqrt() * pad(
        units, (0, codes.shape[1]), value=1
    )
    usual = torch.cat([middle + means * units, *(mode.indices for mode in modes)], 1)

    # A cluster of one row would give that row away, and make an outlier familiar.
    kept, back = (counts[:, 0] > 1) | (counts.max() == 1), attributes.order.argsort()
    usual, spreads = (
        part[kept][:, back] for part in (usual * used, spreads.where(used, torch.inf))
    )
    found = Familiarity(usual, spreads, len(attributes), rows.device)
    known = reliability.completeness(importance * ~rows.isnan(), importance)
    found.spreads *= (
        reliability.usual_distance(found.distance(rows, attributes) / known).clamp(min=1).sqrt()
    )
    return found
