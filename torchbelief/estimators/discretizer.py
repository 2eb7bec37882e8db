"""Cutting numeric columns into intervals, by Boolean reasoning."""

from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from torchbelief.estimators import inputs
from torchbelief.estimators.table_base import TableEstimator
from torchbelief.rough.cuts import greedy_cuts
from torchbelief.rough.table import mask_of
from torchbelief.tables import Columns
from torchbelief.tables.columns import check_choice
from torchbelief.tables.phrases import write_number

_MOST_CODES = 20


class Coding(NamedTuple):
    """How each column's values become codes from 0."""

    cuts: list[list[float] | None]  # None for a column that is not cut
    levels: list[list[float] | None]  # the values of a numeric column that is not cut

    @classmethod
    def learn(
        cls, columns: Columns, values: np.ndarray, labels: np.ndarray, discretize: Any
    ) -> "Coding":
        numeric = ~columns.nominal
        distinct = [pd.unique(own[~np.isnan(own)]) for own in values.T]
        if isinstance(discretize, str) and discretize == "auto":
            cut = np.array(list(map(holds_measurements, distinct)))
        elif isinstance(discretize, bool):
            cut = np.full(len(numeric), discretize)
        else:
            cut = mask_of(discretize, columns.names, "discretize")
        cut = cut & numeric
        levels = [
            np.sort(own).tolist() if kept else None
            for own, kept in zip(distinct, numeric & ~cut, strict=True)
        ]
        coded = cls([None] * len(cut), levels).with_gaps(values) if cut.any() else None
        found = [] if coded is None else _rounded_cuts(coded, ~cut, labels, None)
        cuts = [
            sorted(t for c, t, _ in found if c == index) if own else None
            for index, own in enumerate(cut)
        ]
        return cls(cuts, levels)

    def with_gaps(self, values: np.ndarray) -> np.ndarray:
        """Codes as floats, and NaN for a gap. A number that is not among the levels gets -1."""
        codes = values.copy("F")
        for column, levels in zip(codes.T, self.levels, strict=True):
            if levels is not None:
                known = np.array([*levels, np.nan])
                place = known.searchsorted(column)
                place[known[place] != column] = -1
                np.copyto(column, place, where=~np.isnan(column))
        cut = [index for index, own in enumerate(self.cuts) if own is not None]
        if cut:
            codes.T[cut] = _interval_numbers(codes.T[cut], [self.cuts[index] for index in cut])
        return codes


def _interval_numbers(columns: np.ndarray, cuts: list[Any]) -> np.ndarray:
    """All columns in one search, since a call for each would dominate on a wide table."""
    sizes = np.array(list(map(len, cuts)))
    padded = np.full((len(cuts), sizes.max() + 1), np.inf)
    padded[np.arange(padded.shape[1]) < sizes[:, None]] = list(chain(*cuts))
    found = torch.searchsorted(torch.from_numpy(padded), torch.from_numpy(columns), out_int32=True)
    return np.where(np.isnan(columns), np.nan, found.numpy())


def holds_measurements(values: np.ndarray) -> bool:
    """A few distinct whole numbers are codes."""
    distinct = pd.unique(values[~np.isnan(values)])
    return len(distinct) > _MOST_CODES or bool((distinct % 1).any())


def intervals(cuts: list[float]) -> list[str]:
    """Each code's interval in words. An interval holds its upper end."""
    edges = list(map(write_number, cuts))
    if not edges:
        return ["known"]
    inner = [f"above {low} up to {high}" for low, high in pairwise(edges)]
    return [f"up to {edges[0]}", *inner, f"above {edges[-1]}"]


def _rounded_cuts(
    values: np.ndarray, nominal: np.ndarray, labels: np.ndarray, most: int | None
) -> list[tuple[int, float, int]]:
    """A midpoint sheds the digits that are only rounding, if no value lies in between."""
    found = []
    for column, exact, gain in islice(greedy_cuts(values, nominal, labels), most):
        short, own = float(f"{exact:.14g}"), values[:, column]
        found.append((column, short if ((own > short) == (own > exact)).all() else exact, gain))
    return found


class Discretizer(OneToOneFeatureMixin, TransformerMixin, TableEstimator):
    """Cut numeric columns so that rows of two classes stay apart, with few cuts.

    Each cut is the one that separates the most pairs not yet separated (Nguyen and Skowron).
    Other columns pass through, and the pairs that they separate need no cut. Gaps stay gaps.

    Parameters
    ----------
    max_cuts : int, optional
        Over all columns. On noisy data the late cuts separate only a few pairs each.
    encode : {"ordinal", "interval"}
        A value becomes the number of its column's cuts below it, or the text of its interval.

    Attributes
    ----------
    cuts_ : dict
        Each numeric column's thresholds, increasing.
    history_ : DataFrame
        The cuts as they were chosen: `column`, `threshold`, and the `pairs` newly separated.

    Examples
    --------
    >>> Discretizer().fit([[1.0], [2.0], [4.0]], ["dry", "dry", "wet"]).cuts_
    {'x0': [3.0]}
    """

    max_cuts: Any
    encode: str

    def __init__(self, max_cuts: int | None = None, *, encode: str = "ordinal") -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any) -> Self:
        check_choice(self.encode, "encode", ("ordinal", "interval"))
        most = (
            None if self.max_cuts is None else inputs.as_count(self.max_cuts, "max_cuts", least=0)
        )
        table, columns, values, labels, _ = self._labelled(X, y)
        nominal = columns.nominal
        found: list[Any] = [
            (columns.names[c], *rest) for c, *rest in _rounded_cuts(values, nominal, labels, most)
        ]
        self._set_columns(columns, table)
        self.history_ = pd.DataFrame(found, columns=["column", "threshold", "pairs"])
        self.cuts_ = {
            name: sorted(cut[1] for cut in found if cut[0] == name)
            for name, is_nominal in zip(columns.names, nominal, strict=True)
            if not is_nominal
        }
        return self

    def transform(self, X: Any) -> Any:
        """A DataFrame, an array or a tensor, as X is."""
        check_is_fitted(self)
        table = self._selected(X)
        cuts = list(map(self.cuts_.get, self.columns_.names))
        values = self.columns_.encode(cells := inputs.to_numpy(table))
        codes = Coding(cuts, [None] * len(cuts)).with_gaps(values)
        is_frame, ordinal = isinstance(table, pd.DataFrame), self.encode == "ordinal"
        if ordinal and not is_frame and (isinstance(table, Tensor) or None not in cuts):
            return inputs.like(table, codes)
        given = pd.DataFrame(cells, copy=False)
        result = pd.DataFrame(codes, given.index, given.columns, copy=False)
        for index, own in enumerate(cuts):
            if own is None:
                result.isetitem(index, given.iloc[:, index])
            elif not ordinal:
                numbers = np.nan_to_num(codes[:, index], nan=-1).astype(int)
                result.isetitem(index, pd.Categorical.from_codes(numbers, intervals(own)))
        return result if is_frame else result.to_numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
