"""What the estimators that keep a reduct share."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from torchbelief.estimators.table_base import TableEstimator
from torchbelief.rough.reduction import Reducts, listed_reducts
from torchbelief.rough.systems import System
from torchbelief.rough.table import mask_of
from torchbelief.tables import Columns


class Reducer(SelectorMixin, TableEstimator):
    required: Any
    support_: np.ndarray
    reduct_: tuple[str, ...]
    core_: tuple[str, ...]
    dependency_: float

    def transform(self, X: Any) -> Any:
        """The reduct's columns, as they are: a DataFrame keeps its names and types."""
        check_is_fitted(self)
        table = self._selected(X)
        if isinstance(X, list | tuple):  # it was read as objects
            table = pd.DataFrame(table).infer_objects().to_numpy()
        return getattr(table, "iloc", table)[:, np.flatnonzero(self.support_).tolist()]

    def reducts(self, X: Any, y: Any, **search: Any) -> Reducts:
        """All reducts of this table under these parameters; see `torchbelief.rough.reducts`."""
        _, columns, values, labels, _ = self._labelled(X, y)
        required = required_mask(self.required, columns)
        return listed_reducts(
            self._system(columns, values, labels, X), columns.names, required, **search
        )

    def _system(self, columns: Columns, values: np.ndarray, labels: np.ndarray, X: Any) -> System:
        raise NotImplementedError

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def _keep(
        self, X: Any, columns: Columns, system: System, reduct: np.ndarray, core: np.ndarray
    ) -> None:
        dependency = float(system.counts(reduct[None])[0] / len(system.labels))
        self._set_columns(columns, X)
        self.support_, self.dependency_ = reduct, dependency
        self.reduct_, self.core_ = names_in(reduct, columns), names_in(core, columns)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def names_in(subset: np.ndarray, columns: Columns) -> tuple[str, ...]:
    return tuple(compress(columns.names, subset))


def required_mask(required: Any, columns: Columns) -> np.ndarray:
    """From names, or positions in an array."""
    by_name = columns.named or np.asarray(required).dtype.kind == "U"
    names: Any = columns.names if by_name else range(len(columns.names))
    return mask_of(() if required is None else required, list(names), "required")
