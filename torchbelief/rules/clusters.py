"""Weighted k-means, to place rules and usual rows."""

import torch
from torch import Tensor

_ROUNDS = 6


def cluster_means(
    features: Tensor, weights: Tensor, k: int, generator: torch.Generator, *others: Tensor
) -> list[Tensor]:
    """Each of `k` clusters' mean of `features` (Q, F), and of each of `others` (Q, ...).

    A few rounds suffice as a start. scikit-learn's set-up alone would take longer, once per class.
    """
    seeds = torch.multinomial(weights, k, replacement=k > len(weights), generator=generator)
    # A cluster that loses all its rows stays at its seed.
    anchor = torch.nn.functional.one_hot(seeds, len(weights)) * 1e-9 * weights[seeds, None]
    centres = features[seeds]
    for _ in range(_ROUNDS):
        nearest = torch.addmm(centres.square().sum(1), features, centres.T, alpha=-2).argmin(1)
        members = anchor.scatter_add(0, nearest[None], weights[None])
        members /= members.sum(1, keepdim=True)
        centres = members @ features
    return [centres, *(members @ other.double() for other in others)]
