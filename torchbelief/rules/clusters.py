"""Weighted k-means, to place rules and usual rows."""

import torch
from torch import Tensor

_ROUNDS = 6


def clusters(features: Tensor, weights: Tensor, k: int, generator: torch.Generator) -> Tensor:
    """Each row's share of each of `k` clusters, (k, Q): a product with it gives their means.

    A few rounds suffice as a start. scikit-learn's set-up alone would take longer, once per class.
    """
    seeds = torch.multinomial(weights, k, replacement=k > len(weights), generator=generator)
    features, own = features.float(), torch.arange(k, device=seeds.device)
    # A cluster that loses all its rows stays at its seed.
    rows = torch.cat([torch.arange(len(weights), device=seeds.device), seeds])
    masses, centres = torch.cat([weights, 1e-9 * weights[seeds]]), features[seeds]
    for _ in range(_ROUNDS):
        distance = torch.addmm(centres.square().sum(1), features, centres.T, alpha=-2)
        cluster = torch.cat([distance.min(1).indices, own])
        shares = masses / cluster.bincount(masses)[cluster]
        centres = torch.zeros_like(centres).index_add_(
            0, cluster, features[rows] * shares[:, None].float()
        )
    return weights.new_zeros(k, len(weights)).index_put_((cluster, rows), shares, accumulate=True)
