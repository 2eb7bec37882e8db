"""What every kind of decision system answers. A subset is a boolean mask over the m attributes."""

from functools import cached_property

import numpy as np

from torchbelief.kernels.bits import pack, unpack

_CELLS_PER_CALL = 2**24
_SETS_PER_REPAIR = 64
_GROUP_SIZES = 1024, 128, 16, 1


class System:
    """A subset *preserves* the system if it tells apart all that the whole table does."""

    labels: np.ndarray
    n_attributes: int

    def positive(self, subsets: np.ndarray) -> np.ndarray:
        """(P, n): whether each row is in each subset's positive region."""
        raise NotImplementedError

    def missed(self, subset: np.ndarray, most: int) -> np.ndarray:
        """Up to `most` packed sets that every preserving subset hits and `subset` does not.

        There is at least one, unless `subset` preserves the system.
        """
        raise NotImplementedError

    def all_sets(self, forced: bool) -> np.ndarray | None:
        """All the minimal sets that must be hit, if that is `forced` or the quicker way."""
        if forced:
            raise ValueError("method='pairs' needs Pawlak's model with no tolerance")
        return None

    def sample(self, size: int) -> "System":
        """One that judges only `size` rows, against all others, if that saves time."""
        return self

    def sketch(self) -> "System":
        """One that compares each row with only a few others, if that saves time."""
        return self

    def completed(self, fixed: np.ndarray, subset: np.ndarray) -> np.ndarray:
        """A reduct from that of a sample or a sketch, which lacks what a few other pairs need."""
        subset = subset.copy()
        while not self.preserves(subset):
            subset[self.most_missed(subset)] = True
        return self.pruned(fixed, np.flatnonzero(subset & ~fixed).tolist())

    def most_missed(self, subset: np.ndarray) -> int:
        """The attribute that mends the most of some failures of `subset`."""
        counts = unpack(self.missed(subset, _SETS_PER_REPAIR), len(subset)).sum(0)
        return int(np.where(subset, -1, counts.astype(int)).argmax())

    def counts(self, subsets: np.ndarray) -> np.ndarray:
        size = max(1, _CELLS_PER_CALL // len(self.labels))
        parts = np.split(subsets, range(size, len(subsets), size))
        return np.concatenate([self.positive(part).sum(1) for part in parts])

    @cached_property
    def region(self) -> np.ndarray:
        """The positive region of all attributes."""
        return self.positive(np.ones((1, self.n_attributes), bool))[0]

    def preserves(self, subset: np.ndarray) -> bool:
        return len(self.missed(subset, 1)) == 0

    def losing(self, subsets: np.ndarray) -> np.ndarray:
        """(P,): which subsets do not preserve the system."""
        return np.array([not self.preserves(subset) for subset in subsets], bool)

    def core(self) -> np.ndarray:
        """Attributes are first dropped in groups: one that can go whole holds none of the core."""
        suspects, positions = np.ones(self.n_attributes, bool), np.arange(self.n_attributes)
        for size in _GROUP_SIZES:
            if size == 1 or 3 * size < self.n_attributes:
                groups, group = np.unique(positions[suspects] // size, return_inverse=True)
                suspects[suspects] = self.losing(positions // size != groups[:, None])[group]
        return suspects

    def greedy_order(self, start: np.ndarray, target: int | None = None) -> list[int]:
        """Attributes to add to `start`, each making most rows positive, up to `target`."""
        subset, order = start.copy(), []
        target = int(self.region.sum()) if target is None else target
        count = self.counts(subset[None])[0]
        while count < target:  # also through steps that gain nothing
            others = np.flatnonzero(~subset)
            counts = self.counts(subset | (others[:, None] == np.arange(len(subset))))
            order.append(int(others[counts.argmax()]))
            subset[order[-1]], count = True, counts.max()
        return order

    def pruned(self, start: np.ndarray, order: list[int]) -> np.ndarray:
        """`start` and those of `order` that are needed, trying the last first."""
        subset = start.copy()
        subset[order] = True
        for attribute in reversed(order):
            subset[attribute] = False
            subset[attribute] = not self.preserves(subset)
        return subset

    def greedy_reduct(self, required: np.ndarray) -> np.ndarray:
        return self.pruned(required, self.greedy_order(required))


class Approximate(System):
    """Preserved by a subset whose dependency is within `tolerance` of the whole table's."""

    def __init__(self, exact: System, tolerance: float) -> None:
        self.exact, self.labels, self.n_attributes = exact, exact.labels, exact.n_attributes
        self._target = int(exact.region.sum()) - int(tolerance * len(exact.region) + 1e-9)
        self._tolerance = tolerance

    def sample(self, size: int) -> System:
        return self._around(self.exact.sample(size))

    def sketch(self) -> System:
        return self._around(self.exact.sketch())

    def _around(self, other: System) -> System:
        return self if other is self.exact else Approximate(other, self._tolerance)

    def most_missed(self, subset: np.ndarray) -> int:
        return self.exact.most_missed(subset)

    def positive(self, subsets: np.ndarray) -> np.ndarray:
        return self.exact.positive(subsets)

    def counts(self, subsets: np.ndarray) -> np.ndarray:
        return self.exact.counts(subsets)

    def preserves(self, subset: np.ndarray) -> bool:
        return self.counts(subset[None])[0] >= self._target

    def missed(self, subset: np.ndarray, most: int) -> np.ndarray:
        """What is left out of a largest superset that still falls short."""
        if self.preserves(subset):
            return pack(subset[None])[:0]
        short = subset.copy()
        for attribute in np.flatnonzero(~subset):
            short[attribute] = True
            short[attribute] = not self.preserves(short)
        return pack(~short[None])

    def greedy_order(self, start: np.ndarray, target: int | None = None) -> list[int]:
        return self.exact.greedy_order(start, self._target if target is None else target)
