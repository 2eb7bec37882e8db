"""Neighborhood decision systems: rows are alike within a radius."""

import copy
from functools import cached_property
from importlib.util import find_spec
from numbers import Real
from typing import Any

import numpy as np
import torch

from torchbelief.kernels import use_kernel
from torchbelief.kernels.bits import pack
from torchbelief.rough import metrics
from torchbelief.rough.spread import Spread
from torchbelief.rough.systems import System
from torchbelief.tables.columns import listing

_FIRST_ROWS_TO_TEST = 512
# Fewer pairs are judged sooner than a message reaches a worker.
_PAIRS_TO_SPREAD = 10**7
_ROWS_FOR_RADIUS = 256
# The automatic radius is this share of this quantile of the distances to another class.
_SHARE, _QUANTILE = 0.48, 0.1
# In a table of ranges from 0 to 1 where classes never come near, or always coincide.
_PLAIN_RADIUS = 0.1


class Neighborhoods(System):
    """Float64 values (n, m), in which NaN matches anything and infinity only itself.

    This is the one place that chooses between the definition and the fused kernels.
    """

    values: np.ndarray
    nominal: np.ndarray
    radius: float
    metric: str
    _device: torch.device
    _fused: bool
    _spread: Spread | None
    _judged: np.ndarray  # the rows whose place in the positive region is asked

    def __init__(
        self,
        values: np.ndarray,
        nominal: np.ndarray,
        labels: np.ndarray,
        radius: float,
        metric: str,
        device: Any = "cpu",
        backend: str = "auto",
        client: Any = None,
    ) -> None:
        if not (isinstance(radius, Real) and not isinstance(radius, bool) and 0 <= radius < 1e150):
            raise ValueError(f"radius must be a number that is not negative; found {radius!r}")
        self.values, self.nominal, self.labels, self.n_attributes = (
            values,
            nominal,
            labels,
            len(nominal),
        )
        self.radius, self.metric, self._device = (
            float(radius),
            checked_metric(metric),
            torch.device(device),
        )
        lacks_triton = self._device.type == "cuda" and find_spec("triton") is None
        self._fused = use_kernel(backend, "Triton is not installed" if lacks_triton else None)
        self._known: dict[bytes, int] = {}
        self._judged = np.arange(len(labels))
        alone = values, nominal, labels, radius, metric, device, backend
        self._spread = client and Spread(client, Neighborhoods, *alone)

    def sample(self, size: int) -> System:
        if len(self._judged) <= 2 * size:
            return self
        chosen = np.sort(np.random.default_rng(0).permutation(len(self._judged))[:size])
        region, sample = self.region[chosen], copy.copy(self)
        sample.__dict__.pop("_stages", None)
        sample.__dict__.update(region=region, _known={}, _judged=self._judged[chosen])
        return sample

    def core(self) -> np.ndarray:
        needed, others = np.zeros(self.n_attributes, bool), ~np.eye(self.n_attributes, dtype=bool)
        for rows in self._stages:
            if not needed.all():
                needed[~needed] = self.has_opponent(others[~needed], rows).any(1)
        return needed

    def positive(self, subsets: np.ndarray) -> np.ndarray:
        return ~self.has_opponent(subsets, self._judged)

    def counts(self, subsets: np.ndarray) -> np.ndarray:
        """Each subset is counted once, however often a search asks."""
        keys = [own.tobytes() for own in subsets]
        if new := {
            key: own for key, own in zip(keys, subsets, strict=True) if key not in self._known
        }:
            self._known.update(
                zip(new, super().counts(np.array([*new.values()])).tolist(), strict=True)
            )
        return np.array([self._known[key] for key in keys], np.int64)

    def preserves(self, subset: np.ndarray) -> bool:
        if subset.tobytes() in self._known:
            return self._known[subset.tobytes()] == self.region.sum()
        return not any(self.has_opponent(subset[None], rows).any() for rows in self._stages)

    def missed(self, subset: np.ndarray, most: int) -> np.ndarray:
        """For pairs that are too near: what is left out of a largest superset on which they are."""
        for rows in self._stages:
            opponents = self._index.opponents(subset[None], rows)[0]
            if len(found := np.flatnonzero(opponents >= 0)[:most]):
                pair = (torch.from_numpy(self.values[own[found]]) for own in (rows, opponents))
                gaps = metrics.gaps(next(pair), next(pair), torch.from_numpy(self.nominal))
                costs = metrics.costs(gaps, self.radius, self.metric).numpy()
                order = np.where(subset, -1, costs).argsort(1)
                beyond = np.take_along_axis(costs, order, 1).cumsum(1) > 1
                beyond[:, -1] = True  # whatever the rounding: on all attributes they are apart
                return pack(np.take_along_axis(beyond, order.argsort(1), 1) & ~subset)
        return pack(subset[None])[:0]

    @cached_property
    def points(self) -> metrics.Points:
        fields = self.values, self.nominal, self.labels
        return metrics.Points(*(torch.tensor(own, device=self._device) for own in fields))

    @cached_property
    def _stages(self) -> list[np.ndarray]:
        """The positive region in growing parts, since a failure mostly shows in the first."""
        rows = np.random.default_rng(0).permutation(self._judged[self.region])
        return [
            part for part in np.split(rows, _FIRST_ROWS_TO_TEST * 8 ** np.arange(5)) if len(part)
        ]

    @cached_property
    def _index(self) -> Any:
        from torchbelief.kernels.neighbors_cpu import Index

        return Index(
            self.values, self.nominal, self.labels, self.radius * metrics.CLOSED, self.metric
        )

    def has_opponent(self, subsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self._spread and len(subsets) * len(rows) * len(self.labels) >= _PAIRS_TO_SPREAD:
            return self._spread.has_opponent(subsets, rows)
        if self._fused and self._device.type == "cpu":
            return self._index.opponents(subsets, rows) >= 0
        masks, index = (torch.tensor(own, device=self._device) for own in (subsets, rows))
        find = on_cuda if self._fused else metrics.has_opponent
        return find(self.points, masks, self.radius, self.metric, index).numpy(force=True)


def on_cuda(points: metrics.Points, subsets: Any, radius: float, metric: str, rows: Any) -> Any:
    """`metrics.has_opponent` in float32. Rows that rounding leaves in doubt are done again."""
    from torchbelief.kernels.neighbors_cuda import screen

    found, doubtful = screen(*points, subsets, radius * metrics.CLOSED, metric, rows)
    redone = doubtful.any(0)
    found[:, redone] = metrics.has_opponent(points, subsets, radius, metric, rows[redone])
    return found


def checked_metric(metric: Any) -> str:
    if str(metric).lower() not in metrics.METRICS:
        raise ValueError(f"metric must be one of {listing(metrics.METRICS)}; found {metric!r}")
    return metric.lower()


def suitable_radius(
    values: np.ndarray, nominal: np.ndarray, labels: np.ndarray, metric: str
) -> float:
    """A share of the distance, on all columns, from the harder rows to another class."""
    points = metrics.Points(*map(torch.from_numpy, (values, nominal, labels)))
    rows = torch.from_numpy(np.random.default_rng(0).permutation(len(labels))[:_ROWS_FOR_RADIUS])
    everything = torch.ones_like(points.nominal)[None]
    nearest = []
    for own in rows.split(max(1, 2**22 // len(labels))):
        found = metrics.distances(points, everything, checked_metric(metric), own)[0]
        nearest += (
            found.masked_fill_(points.labels[own, None] == points.labels, 0)
            .masked_fill_(found == 0, torch.inf)
            .amin(1)
            .tolist()
        )
    usable = [distance for distance in nearest if distance < np.inf]
    return float(f"{_SHARE * np.quantile(usable, _QUANTILE):.3g}") if usable else _PLAIN_RADIUS
