"""Neighborhood decision systems: rows are alike within a radius."""

import copy
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchbelief.kernels.bits import pack
from torchbelief.rough import metrics
from torchbelief.rough.opponents import Opponents
from torchbelief.rough.rivals import Rivals, to_opponents
from torchbelief.rough.spread import Spread
from torchbelief.rough.systems import System

_FIRST_ROWS_TO_TEST = 512
# Fewer pairs are judged sooner than a message reaches a worker.
_PAIRS_TO_SPREAD = 10**7
_MOST_WITNESSES = 256
# Beyond both, a search is too slow on all pairs, and the nearest pairs say much about the others.
_COLUMNS_FOR_SKETCH, _WORK_FOR_SKETCH = 32, 2**24
_SKETCH_PAIRS = 2**13


class Neighborhoods(System):
    """Float64 values (n, m), in which NaN matches anything and infinity only itself."""

    values: np.ndarray
    nominal: np.ndarray
    radius: float
    metric: str
    opponents: Opponents
    _spread: Spread | None
    _judged: np.ndarray  # the rows whose place in the positive region is asked
    _witnesses: np.ndarray  # the costs of the latest pairs that a subset failed to keep apart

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
        self.values, self.nominal, self.labels = values, nominal, labels
        self.radius, self.metric = float(radius), metrics.checked_metric(metric)
        self.n_attributes = len(nominal)
        self._known: dict[bytes, int] = {}
        self._judged, self._witnesses = np.arange(len(labels)), np.empty((0, len(nominal)))
        given = values, nominal, labels, self.radius, self.metric, device, backend
        self.opponents = Opponents(*given)
        self._spread = client and Spread(client, Opponents, *given)

    def sample(self, size: int) -> System:
        if len(self._judged) <= 2 * size:
            return self
        chosen = np.sort(np.random.default_rng(0).permutation(len(self._judged))[:size])
        region, sample = self.region[chosen], copy.copy(self)
        sample.__dict__.pop("_stages", None)
        sample.__dict__.update(region=region, _known={}, _judged=self._judged[chosen])
        sample._witnesses = self._witnesses[:0]
        return sample

    def sketch(self) -> System:
        rows, width = self._judged, self.n_attributes
        if width <= _COLUMNS_FOR_SKETCH or len(rows) * self.values.size <= _WORK_FOR_SKETCH:
            return self
        count = min(max(_SKETCH_PAIRS // len(rows), 1), len(self.labels))
        # Capped gaps rank the opponents as their costs do, also where categories differ.
        metric, far = "l2" if self.metric == "l2" else "l1", max(2 * self.radius, 1e-100)
        batches = to_opponents(self.values, self.nominal, self.labels, metric, rows, far)
        nearest = np.concatenate([own.argpartition(count - 1)[:, :count] for own in batches]).T
        costs = torch.stack([self._costs(rows, own).float() for own in nearest])
        costs[torch.from_numpy(self.labels[nearest] == self.labels[rows])] = 2  # too few opponents
        return Rivals(costs, self.labels[rows], self.region)

    def losing(self, subsets: np.ndarray) -> np.ndarray:
        lost = np.zeros(len(subsets), bool)
        for rows in self._stages:
            if not lost.all():
                lost[~lost] = self._has_opponent(subsets[~lost], rows).any(1)
        return lost

    def positive(self, subsets: np.ndarray) -> np.ndarray:
        return ~self._has_opponent(subsets, self._judged)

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
        # A pair that one subset leaves too near mostly refutes the next one too.
        if (np.einsum("pm,m->p", self._witnesses, subset) * metrics.CLOSED <= 1).any():
            return False
        if self._spread or not self.opponents.uses_index:
            return not self.losing(subset[None])[0]  # these do not name the pair
        return not len(self._too_near(subset, _MOST_WITNESSES))

    def missed(self, subset: np.ndarray, most: int) -> np.ndarray:
        """For pairs that are too near: what is left out of a largest superset on which they are."""
        costs = self._too_near(subset, most)
        order = np.where(subset, -1, costs).argsort(1)
        beyond = np.take_along_axis(costs, order, 1).cumsum(1) > 1
        beyond[:, -1] = True  # whatever the rounding: on all attributes they are apart
        return pack(np.take_along_axis(beyond, order.argsort(1), 1) & ~subset)

    def _too_near(self, subset: np.ndarray, most: int) -> np.ndarray:
        """The costs (pairs, m) of up to `most` pairs that `subset` fails to keep apart."""
        for rows in self._stages:
            opponents = self.opponents.find(subset, rows)
            if len(found := np.flatnonzero(opponents >= 0)[:most]):
                costs = self._costs(rows[found], opponents[found]).numpy()
                self._witnesses = np.concatenate([costs, self._witnesses])[:_MOST_WITNESSES]
                return costs
        return self._witnesses[:0]

    def _costs(self, rows: np.ndarray, others: np.ndarray) -> Tensor:
        fields = self.values[rows], self.values[others], self.nominal
        return metrics.costs(metrics.gaps(*map(torch.from_numpy, fields)), self.radius, self.metric)

    @cached_property
    def _stages(self) -> list[np.ndarray]:
        """The positive region in growing parts, since a failure mostly shows in the first."""
        rows = np.random.default_rng(0).permutation(self._judged[self.region])
        return [
            part for part in np.split(rows, _FIRST_ROWS_TO_TEST * 8 ** np.arange(5)) if len(part)
        ]

    def _has_opponent(self, subsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self._spread and len(subsets) * len(rows) * len(self.labels) >= _PAIRS_TO_SPREAD:
            return self._spread.exist(subsets, rows)
        return self.opponents.exist(subsets, rows)
