"""What every estimator does: keep its parameters, and find its columns again."""

import html
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from torch import Tensor

from torchbelief.estimators.inputs import as_table, as_target, to_numpy
from torchbelief.estimators.labels import distinct_labels, label_numbers
from torchbelief.estimators.rule_text import rules_as_html
from torchbelief.tables import Columns

_RULES_SHOWN = 40


class TableEstimator(BaseEstimator):
    columns_: Columns

    def __sklearn_is_fitted__(self) -> bool:
        return "columns_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def _joins_rows(self) -> bool:
        """Whether a row's answer depends on the other rows."""
        return False

    def _repr_html_inner(self) -> str:
        """What a notebook shows: the rules, once there are any."""
        model: Any = self
        if not (self.__sklearn_is_fitted__() and hasattr(self, "_describe")):
            kept = html.escape(", ".join(vars(self).get("reduct_", ())))
            return super()._repr_html_inner() + f"<p>Reduct: {kept}</p>" * bool(kept)
        return rules_as_html(
            repr(self),
            model._describe(np.arange(min(model.n_rules_, _RULES_SHOWN))),
            model.n_rules_,
        )

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        shown = (
            {"text/html": self._repr_html_inner()} if get_config()["display"] == "diagram" else {}
        )
        return {"text/plain": repr(self), **shown}

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments as they are, which is all that scikit-learn allows it."""
        self.__dict__.update({name: arguments[name] for name in self._get_param_names()})

    def _set_columns(self, columns: Columns, X: Any) -> None:
        self.columns_ = columns
        self.n_features_in_ = len(columns.names)
        self.__dict__.pop("feature_names_in_", None)
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(columns.names, dtype=object)

    def _selected(self, X: Any, least_rows: int = 1) -> Any:
        """The fitted columns of X."""
        table = self.columns_.select(as_table(X, least_rows))
        if table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        return table

    def _label(self, decision: Any) -> Any:
        return decision

    def _labelled(self, X: Any, y: Any) -> tuple[Any, Columns, np.ndarray, np.ndarray, np.ndarray]:
        """The table, its columns, its encoded values, each row's class number, and the classes."""
        table = to_numpy(as_table(X))
        target, columns = as_target(y, len(table), type(self).__name__), Columns.of(table)
        classes = distinct_labels(target)
        labels = label_numbers(target, classes).astype(np.int32)
        return table, columns, columns.encode(table), labels, classes


class TableClassifier(ClassifierMixin, TableEstimator):
    classes_: np.ndarray

    def predict(self, X: Any) -> Any:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Mean accuracy."""
        truth = as_target(y, len(X := as_table(X)), type(self).__name__).to_numpy()
        hits = to_numpy(self.predict(X)) == truth
        return float(np.average(hits, weights=to_numpy(sample_weight)))

    def _label(self, decision: Any) -> Any:
        if isinstance(decision, Tensor) and self.classes_.dtype.kind in "iufb":
            return torch.tensor(self.classes_, device=decision.device)[decision]
        return self.classes_[to_numpy(decision)]
