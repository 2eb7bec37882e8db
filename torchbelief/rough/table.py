"""From a user's table to numbers, and between column names and subsets."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from torchbelief.partitions import gathered
from torchbelief.tables.columns import Columns, Lookup, check_choice, listing, refuse_repeats

MISSING = ("value", "any", "drop")
MAX_COLUMNS = 4096


class Table(NamedTuple):
    cells: Any  # a DataFrame or a 2-D array
    labels: np.ndarray  # (n,): class numbers
    classes: Any
    names: list[Any]  # positions, for an array

    @classmethod
    def of(cls, X: Any, y: Any, missing: str | None) -> "Table":
        """Without y, all rows have one class."""
        if missing is not None:
            check_choice(missing, "missing", MISSING)
        X, y = gathered(X), gathered(y)
        cells = as_array(X.to_pandas() if hasattr(X, "to_pandas") else X)
        if cells.ndim != 2 or 0 in cells.shape or cells.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"X must be a table with rows and 1 to {MAX_COLUMNS:,} columns; "
                f"found shape {cells.shape}"
            )
        names: list[Any] = list(range(cells.shape[1]))
        if isinstance(cells, pd.DataFrame):
            names = cells.columns.tolist()
            refuse_repeats(names, set(names))
        labels, classes = (np.zeros(len(cells)), [0]) if y is None else _numbered(y, len(cells))
        if missing == "drop":
            if not (complete := ~np.asarray(pd.isna(cells)).any(1)).any():
                raise ValueError("every row has a missing cell, so missing='drop' leaves none")
            cells, labels = cells[complete], labels[complete]
        return cls(cells, labels.astype(np.int32), classes, names)

    def codes(self) -> np.ndarray:
        """(m, n) int32: equal cells have equal codes from 1, and a missing cell has 0."""
        cells = _as_one_array(self.cells)
        if isinstance(cells, np.ndarray) and (small := _as_small_codes(cells)) is not None:
            return np.add(small.T, 1, dtype=np.int32, order="C")
        codes = np.empty(cells.shape[::-1], np.int32)
        columns = cells.T if isinstance(cells, np.ndarray) else (c for _, c in cells.items())
        for own, column in zip(codes, columns, strict=True):
            small = _as_small_codes(column)
            own[:] = pd.factorize(column)[0] if small is None else small
        return np.add(codes, 1, out=codes)

    def values(self, missing: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Float64 values (n, m), and which columns are nominal.

        A gap is NaN where it matches anything, and infinity where it is a value of its own.
        """
        cells = _as_one_array(self.cells)
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
            names = self.names if cells is not self.cells else (f"x{own}" for own in self.names)
            columns = Columns(list(map(str, names)), [None] * len(self.names), named=False)
        else:
            columns = Columns.of(cells := self.cells)
        values, nominal = columns.encode(cells), columns.nominal
        if (gaps := np.isnan(values)).any() and missing != "any":
            for row, column in np.argwhere(gaps & ~nominal & (missing is None))[:1]:
                raise ValueError(
                    f"column {self.names[column]!r} is missing in row {row}, and a gap has no "
                    f"distance; choose missing= one of {listing(MISSING)}"
                )
            values = np.where(gaps, np.inf, values)
        return values, nominal

    def subset(self, columns: Any, name: str = "columns") -> np.ndarray:
        """A mask from column names; None is all of them."""
        return (
            np.ones(len(self.names), bool)
            if columns is None
            else mask_of(columns, self.names, name)
        )

    def named(self, subset: np.ndarray) -> tuple[Any, ...]:
        return tuple(self.names[index] for index in np.flatnonzero(subset).tolist())

    def subsets(self, subsets: Any) -> np.ndarray:
        """Checked masks (P, m)."""
        masks = np.asarray(as_array(subsets))
        if masks.shape[1:] != (len(self.names),) or not ((masks == 0) | (masks == 1)).all():
            raise ValueError(
                f"subsets must be booleans of shape (P, {len(self.names)}); "
                f"found {masks.dtype} of shape {masks.shape}"
            )
        return masks.astype(bool)


def mask_of(columns: Any, names: list[Any], name: str) -> np.ndarray:
    is_list = isinstance(columns, Iterable) and not isinstance(columns, str)
    mask, texts = np.zeros(len(names), bool), list(map(str, names))
    exact = {text: index for index, text in enumerate(texts)}
    for column in columns if is_list else [columns]:
        text = str(column)
        if (index := exact[text] if text in exact else Lookup(texts).find(text)) is None:
            raise ValueError(f"{name} names {column!r}; the columns are {listing(names)}")
        mask[index] = True
    return mask


def as_array(values: Any) -> Any:
    """A pandas object as it is; anything else as an array."""
    if isinstance(values, Tensor):
        return values.numpy(force=True)
    if isinstance(values, pd.DataFrame | pd.Series):
        return values
    array = np.asarray(values)
    # Or one text cell would turn every number and gap into text.
    return np.array(values, dtype=object) if array.dtype.kind in "US" else array


def _numbered(y: Any, n_rows: int) -> tuple[np.ndarray, Any]:
    """Each row's class number, and the classes."""
    target = as_array(y)
    target = np.asarray(target)[:, 0] if target.shape[1:] == (1,) else target
    if target.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but y has shape {target.shape}")
    labels, classes = pd.factorize(target)
    if labels.min() < 0:
        raise ValueError(f"y is missing in row {labels.argmin()}; drop such rows")
    return labels, classes


def _as_one_array(cells: Any) -> Any:
    """A DataFrame with one type of number as an array, since pandas is slow column by column."""
    if isinstance(cells, pd.DataFrame) and len(kinds := set(cells.dtypes.tolist())) == 1:
        return cells.to_numpy() if _is_number(kinds.pop()) else cells
    return cells


def _is_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iufb"


def _as_small_codes(cells: Any) -> np.ndarray | None:
    """Whole numbers from 0 to 255 serve as their own codes."""
    if not _is_number(cells.dtype):
        return None
    with np.errstate(invalid="ignore"):
        small = (numbers := np.asarray(cells)).astype(np.uint8)
    return small if (small == numbers).all() else None
