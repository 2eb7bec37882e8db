"""Pawlak's decision systems: rows are alike where their codes are equal."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from torchbelief.kernels.bits import pack
from torchbelief.rough.absorption import without_supersets
from torchbelief.rough.neighborhood import Neighborhoods
from torchbelief.rough.planes import Planes
from torchbelief.rough.refinement import refinement_order
from torchbelief.rough.systems import System

CONVENTIONS = ("positive", "generalized", "pairs")
# Below this many rows, scanning all pairs is quicker than testing each reduct on the rows.
_FEW_ROWS = 400
# The smallest few sets absorb most others, which the scan of the pairs then never stores.
_SETS_TO_SCREEN_BY = 128
MAX_MINIMAL_SETS = 200_000


class Partitions(System):
    """Codes (m, n), in which a gap is one more value."""

    def __init__(self, codes: np.ndarray, labels: np.ndarray, convention: str = "positive") -> None:
        self.codes, self.labels, self.n_attributes = codes, labels, len(codes)
        self.planes, self._convention = Planes(codes), convention

    def positive(self, subsets: np.ndarray) -> np.ndarray:
        found = [self._is_pure(self.planes.blocks(subset)) for subset in subsets]
        return np.reshape(found, (len(subsets), len(self.labels))).astype(bool)

    def missed(self, subset: np.ndarray, most: int) -> np.ndarray:
        return self.planes.clashes(subset, self.goals, most)

    def greedy_order(self, start: np.ndarray, target: int | None = None) -> list[int]:
        order = refinement_order(self.codes, self.goals, start)
        if target is None:
            return order
        masks = np.tile(start, (len(order) + 1, 1))
        masks[:, order] = np.tri(len(order) + 1, len(order), -1, bool)
        return order[: (self.counts(masks) >= target).argmax()]

    def all_sets(self, forced: bool) -> np.ndarray | None:
        return self._minimal_sets if forced or len(self.labels) <= _FEW_ROWS else None

    def difference_sets(self, held: Callable[[], np.ndarray]) -> Iterator[np.ndarray]:
        """Of the pairs of rows that must be told apart; see `Planes.difference_sets`."""
        labels, wanted, known = self._pairs()
        return self.planes.difference_sets(labels, wanted, pack(known), held)

    def discernibility(self) -> np.ndarray:
        """The same sets as booleans (n, n, m)."""
        labels, wanted, known = self._pairs()
        # With the attributes outermost in memory, each pass is vectorised.
        codes = self.codes.astype(np.min_scalar_type(self.codes.max()))
        differs = codes[:, :, None] != codes[:, None]
        differs &= (labels[:, None] != labels) & (wanted[:, None] | wanted)
        if not known.all():
            differs &= known.T[:, :, None] & known.T[:, None]
        return differs.transpose(1, 2, 0)

    def _pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Pairs count that have two labels and a wanted row, on the cells that are known."""
        return self.goals, np.ones(len(self.labels), bool), np.ones(self.codes.shape[::-1], bool)

    @cached_property
    def goals(self) -> np.ndarray:
        """Labels that make the table consistent: rows must be told apart where these differ."""
        everything = np.ones(self.n_attributes, bool)
        if not len(self.planes.clashes(everything, self.labels, 1)):
            return self.labels
        blocks = self.planes.blocks(everything)
        if self._convention == "generalized":
            return generalized_decisions(blocks, self.labels)[0]
        # Either all mixed blocks are one class, or each differs from all others.
        mixed = self.labels.max() + 1 + blocks * (self._convention == "pairs")
        return np.where(self._is_pure(blocks), self.labels, mixed).astype(np.int32)

    @cached_property
    def _minimal_sets(self) -> np.ndarray:
        minimal = pack(np.zeros((0, self.n_attributes), bool))
        for sets in self.difference_sets(lambda: minimal[:_SETS_TO_SCREEN_BY]):  # noqa: B023
            if len(sets):
                minimal = without_supersets(np.concatenate([minimal, sets]))
            if len(minimal) > MAX_MINIMAL_SETS:
                raise ValueError(
                    f"the rows have over {MAX_MINIMAL_SETS:,} minimal difference sets, which is "
                    "the limit of the pair scan; use method='lazy', with missing='value'"
                )
        return minimal

    def _is_pure(self, blocks: np.ndarray) -> np.ndarray:
        mixed = np.zeros(len(blocks), bool)
        mixed[blocks[self.labels != self.labels[blocks]]] = True
        return ~mixed[blocks]


class Tolerances(Partitions):
    """Codes in which 0 matches anything. There are no blocks, so it works on pairs of rows."""

    def __init__(self, codes: np.ndarray, labels: np.ndarray, convention: str) -> None:
        if convention == "generalized":
            raise ValueError("missing='any' has no blocks, and so no inconsistent='generalized'")
        super().__init__(codes, labels, convention)
        values, nominal = np.where(codes > 0, codes, np.nan).T, np.ones(len(codes), bool)
        self._neighborhoods = Neighborhoods(values, nominal, labels, 0.0, "l1")

    def positive(self, subsets: np.ndarray) -> np.ndarray:
        return self._neighborhoods.positive(subsets)

    def missed(self, subset: np.ndarray, most: int) -> np.ndarray:
        if self._convention == "positive":
            return self._neighborhoods.missed(subset, most)
        return self._minimal_sets[~(self._minimal_sets & pack(subset)).any(1)][:most]

    def greedy_order(self, start: np.ndarray, target: int | None = None) -> list[int]:
        order = self._neighborhoods.greedy_order(start, target)
        others = [index for index in np.flatnonzero(~start).tolist() if index not in order]
        return order + others if self._convention == "pairs" else order

    def all_sets(self, forced: bool) -> np.ndarray | None:
        return self._minimal_sets

    def _pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.labels, self.region | (self._convention == "pairs"), self.codes.T > 0


def generalized_decisions(
    blocks: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """Each row's set of the labels in its block, as a number; and the set behind each number."""
    n_classes = int(labels.max()) + 1
    owner, label = np.divmod(np.unique(blocks.astype(np.int64) * n_classes + labels), n_classes)
    sizes, number = np.bincount(owner, minlength=len(blocks)), np.empty(len(blocks), np.int32)
    number[owner] = label
    sets: dict[tuple[int, ...], int] = {(own,): own for own in range(n_classes)}
    mixed = sizes[owner] > 1
    for block, own in pd.Series(label[mixed]).groupby(owner[mixed]).agg(tuple).items():
        number[block] = sets.setdefault(tuple(map(int, own)), len(sets))
    return number[blocks], list(sets)
