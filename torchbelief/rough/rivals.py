"""Each row's nearest opponents, and a stand-in for a wide system that compares only those."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from torchbelief.kernels.distances_cpu import distances
from torchbelief.rough.systems import System

_CELLS_PER_CALL = 2**19


def to_opponents(
    values: np.ndarray,
    nominal: np.ndarray,
    labels: np.ndarray,
    metric: str,
    rows: np.ndarray,
    far: float = np.inf,
) -> Iterator[np.ndarray]:
    """Batches of the distances (rows, n) on all columns; infinite to a row of the same class."""
    values, everything = np.asfortranarray(values), np.ones((1, len(nominal)), bool)
    size = max(1, _CELLS_PER_CALL // len(labels))
    for own in np.split(rows, range(size, len(rows), size)):
        found = distances(values, nominal, everything, metric, own, far)[0]
        np.putmask(found, labels[own, None] == labels, np.inf)
        yield found


class Rivals(System):
    """Each row is compared only with its *rivals*: the opponents that are nearest on all columns.

    A positive region is thus never smaller than the true one.
    """

    def __init__(self, costs: Tensor, labels: np.ndarray, region: np.ndarray) -> None:
        """From `metrics.costs` (rivals, rows, m) on the CPU, and the true positive region."""
        self._costs, self.labels, self.region = costs, labels, region
        self.n_attributes = costs.shape[-1]

    def positive(self, subsets: np.ndarray) -> np.ndarray:
        return self._is_positive(self._costs @ self._costs.new_tensor(subsets).T).T & self.region

    def greedy_order(self, start: np.ndarray, target: int | None = None) -> list[int]:
        costs, totals, left, order = self._costs, self._totals(start), ~start, []
        largest = costs.amax(-1)
        target = int(self.region.sum()) if target is None else target
        while left.any() and ((positive := self._is_positive(totals)) & self.region).sum() < target:
            hopeful = self.region & ~positive & self._is_positive(totals + largest)
            rows = torch.from_numpy(hopeful)
            gains = self._is_positive(costs[:, rows].add_(totals[:, rows, None])).sum(0)
            order.append(int(np.where(left, gains, -1).argmax()))
            left[order[-1]] = False
            totals += costs[..., order[-1]]
        return order

    def pruned(self, start: np.ndarray, order: list[int]) -> np.ndarray:
        subset = start.copy()
        subset[order] = True
        totals = self._totals(subset)
        for attribute in reversed(order):
            without = totals - self._costs[..., attribute]
            if self._is_positive(without)[self.region].all():
                subset[attribute], totals = False, without
        return subset

    def _totals(self, subset: np.ndarray) -> Tensor:
        return self._costs @ self._costs.new_tensor(subset)

    @staticmethod
    def _is_positive(totals: Tensor) -> np.ndarray:
        return totals.amin(0).numpy() > 1
