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
from torchbelief.rules.clusters import cluster_means
from torchbelief.rules.matching import Antecedents
from torchbelief.rules.training import Examples

_SAMPLE = 4096
_ROWS_PER_USUAL_ROW = 8
_WILD = 1e15


class Familiarity(ExactBuffers):
    """A few *usual rows*, and each attribute's *spread* around them.

    Distance is in spreads, and at most 1 for most training rows. An infinite spread leaves its
    attribute out. Both buffers are in the user's order and units.
    """

    usual_rows: Tensor  # (P, T)
    spreads: Tensor  # (T,)

    def __init__(self, usual_rows: Any, spreads: Any, like: Tensor) -> None:
        super().__init__()
        spreads, usual_rows = shaped(spreads, like, "spreads"), as_data(usual_rows).to(like.device)
        require(spreads > 0, spreads, "spreads must be positive")
        if usual_rows.shape[1:] != like.shape or len(usual_rows) == 0:
            raise ValueError(
                f"usual_rows must have shape (P, {len(like)}); found {tuple(usual_rows.shape)}"
            )
        require(usual_rows.isfinite() | spreads.isinf(), usual_rows, "usual_rows must be finite")
        self.register_buffer("usual_rows", usual_rows.clone())
        self.register_buffer("spreads", spreads)

    def distance(self, rows: Tensor, attributes: Attributes) -> Tensor:
        """The squared distance to the nearest usual row, over the cells that are present."""
        spreads = attributes.arrange(self.spreads)
        usual = attributes.arrange(self.usual_rows).nan_to_num()
        origin, units = attributes.split(usual)[0].median(0).values, spreads[: attributes.n_numeric]

        def encode(rows: Tensor) -> tuple[Tensor, Tensor]:
            values, codes = attributes.split(rows)
            return ((values - origin).nan_to_num() / units).clamp(-_WILD, _WILD)[..., None], codes

        antecedents = Antecedents(*encode(usual), "gaussian")
        weights = spreads.isfinite().double()
        weights[attributes.n_numeric :] = spreads[attributes.n_numeric :] ** -2

        def of_chunk(rows: Tensor) -> list[Tensor]:
            return [antecedents.distance(*encode(rows), weights * ~rows.isnan()).amin(1)]

        return in_chunks(of_chunk, len(usual) + rows.shape[1], rows)[0]


def learn_familiarity(
    examples: Examples,
    attributes: Attributes,
    importance: Tensor,
    most_rows: int,
    generator: torch.Generator,
) -> Familiarity:
    """Usual rows by k-means, on the attributes that have `importance`, in the user's order."""
    sample = examples.sample(_SAMPLE, generator)
    rows, importance = attributes.arrange(sample.rows), attributes.arrange(importance)
    values, codes = attributes.split(rows)
    # Wild readings in training must not widen what counts as usual.
    levels = rows.nanquantile(rows.new_tensor([0.01, 0.5, 0.99]), 0).nan_to_num()
    low, middle, high = attributes.split(levels)[0]
    offsets = (values.clamp(low, high) - middle).nan_to_num()
    first, last, _ = attributes.extent
    reach = (high - low).where(high > low, (last - first).where(last > first, 1))
    deviations = reach * ((offsets - offsets.mean(0)) / reach).square().mean(0).sqrt().clamp(
        min=0.1
    )

    used = importance > 0
    numeric_used = used[: attributes.n_numeric]
    one_hots = [one_hot(c.nan_to_num(-1).long() + 1) for c in codes.T]
    kept = [hot for hot, own in zip(one_hots, used[attributes.n_numeric :], strict=True) if own]
    features = torch.cat([(offsets / deviations)[:, numeric_used], *kept], 1)
    n_usual = max(1, min(most_rows, len(rows) // _ROWS_PER_USUAL_ROW))
    means = cluster_means(features, sample.weights, n_usual, generator, offsets, *one_hots)
    modes = [pad(shares[:, 1:], (0, 1)).argmax(1, keepdim=True).double() for shares in means[2:]]
    usual = torch.cat([middle + means[1], *modes], 1)
    spreads = torch.cat([deviations, codes.new_ones(codes.shape[1])]).where(used, torch.inf)

    back = attributes.order.argsort()
    found = Familiarity(usual[:, back], spreads[back], spreads)
    known = reliability.completeness(importance * ~rows.isnan(), importance)
    found.spreads *= reliability.usual_distance(found.distance(rows, attributes) / known).sqrt()
    return found
