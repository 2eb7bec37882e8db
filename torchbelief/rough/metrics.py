"""Distances over subsets of the attributes, in plain float64 torch: the definition."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchbelief.tables.columns import listing

METRICS = ("l1", "l2", "chebyshev")
# Rounding must not put a distance of exactly the radius outside the closed ball.
CLOSED = 1 + 1e-9
_FAR = 1e300
_CELLS = {"cpu": 2**18, "cuda": 2**25}
_OPPONENTS_PER_BLOCK = 1024


class Points(NamedTuple):
    """Rows on some device. NaN matches anything, and infinity only itself."""

    values: Tensor  # (n, m)
    nominal: Tensor  # (m,)
    labels: Tensor  # (n,)


def checked_metric(metric: Any) -> str:
    if str(metric).lower() not in METRICS:
        raise ValueError(f"metric must be one of {listing(METRICS)}; found {metric!r}")
    return metric.lower()


def gaps(rows: Tensor, others: Tensor, nominal: Tensor) -> Tensor:
    """Absolute differences of rows (..., m). Two categories are infinitely far apart."""
    found = (rows - others).abs().nan_to_num(0, torch.inf)
    return found.masked_fill(nominal & (found > 0), torch.inf)


def costs(gaps: Tensor, radius: float, metric: str) -> Tensor:
    """A pair are neighbours on a subset if their costs on it sum to at most 1."""
    if metric == "chebyshev" or radius == 0:
        return 2 * (gaps > radius * CLOSED).to(gaps.dtype)
    scaled = (gaps / (radius * CLOSED)).clamp(max=2)
    return scaled.square() if metric == "l2" else scaled


def distances(points: Points, subsets: Tensor, metric: str, rows: Tensor) -> Tensor:
    """(P, len(rows), n)."""
    values, bits = points.values, subsets.double()
    result = values.new_empty(len(subsets), len(rows), len(values))
    size = max(1, _CELLS[values.device.type] // (values.numel() + len(values) * len(subsets)))
    for start in range(0, len(rows), size):
        own = gaps(values[rows[start : start + size], None], values, points.nominal)
        if metric == "chebyshev":
            for index, subset in enumerate(subsets):
                result[index, start : start + size] = own.masked_fill(~subset, 0).amax(-1)
            continue
        power = 2 if metric == "l2" else 1
        sums = (own**power).clamp(max=_FAR) @ bits.T
        result[:, start : start + size] = (
            sums.masked_fill(sums >= _FAR, torch.inf) ** (1 / power)
        ).permute(2, 0, 1)
    return result


def has_opponent(
    points: Points, subsets: Tensor, radius: float, metric: str, rows: Tensor
) -> Tensor:
    """(P, len(rows)): whether a row of another class lies within the radius."""
    values, nominal, labels = points
    bits = subsets.double()
    found = subsets.new_zeros(len(rows), len(subsets))
    cells = min(len(values), _OPPONENTS_PER_BLOCK) * (values.shape[1] + len(subsets))
    size = max(1, _CELLS[values.device.type] // cells)
    for own, near in zip(rows.split(size), found.split(size), strict=True):
        for others, theirs in zip(
            values.split(_OPPONENTS_PER_BLOCK), labels.split(_OPPONENTS_PER_BLOCK), strict=True
        ):
            sums = costs(gaps(values[own, None], others, nominal), radius, metric) @ bits.T
            near |= ((sums <= 1) & (labels[own, None] != theirs)[..., None]).any(1)
    return found.T
