"""Estimators whose rules can be read from a table, refined, and written back."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from torchbelief.estimators import inputs
from torchbelief.estimators.fitting import Start, TrainedEstimator
from torchbelief.estimators.labels import distinct_labels, label_numbers
from torchbelief.estimators.rule_text import conclusions, level_names, rule_frame
from torchbelief.rules.base import RuleBase
from torchbelief.tables.columns import Lookup, listing
from torchbelief.tables.phrases import Terms
from torchbelief.tables.rule_sheet import Sheet
from torchbelief.tables.rule_table import RuleTable
from torchbelief.tables.writing import write_table


class TabledEstimator(TrainedEstimator):
    """`module_` has `consequents`, `attribute_weights`, and references in its `arguments`."""

    rules: Any
    frozen: Any
    backend: str
    # What a table calls the rules, the grades and each attribute's references; and `frozen`.
    wording_: dict[str, Any]

    _LIVE_PARAMETERS: tuple[str, ...] = ("backend", "honest_ignorance")

    @classmethod
    @torch.inference_mode(False)
    def from_table(cls, rules: Any, **parameters: Any) -> Self:
        """A model that predicts from a rule table as it stands. `fit` then refines the table.

        Parameters
        ----------
        rules : DataFrame or path
        **parameters
            The estimator's others.
        """
        model = cls(rules=rules, **parameters)
        if (start := model._start()) is None:
            raise ValueError("rules must be a DataFrame or a file's path; found None")
        model._set_columns(start.columns, pd.DataFrame(columns=start.columns.names))
        model.__dict__.update(start.fitted, module_=start.module)
        model._prepare_module()
        return model

    def to_table(self, path: str | os.PathLike[str] | None = None) -> pd.DataFrame:
        """The whole model as a rule table, which is also written to `path` if that is given."""
        check_is_fitted(self)
        consequents = self.module_.consequents.arguments()
        utilities = consequents["utilities"]
        table = RuleTable(
            self.columns_,
            self._terms(),
            self._grade_labels(),
            None if utilities is None else utilities.tolist(),
            self._rule_names(),
            inputs.to_numpy(consequents["beliefs"]),
            inputs.to_numpy(consequents["rule_weights"]),
            self.wording_.get("frozen", np.zeros(self.module_.n_rules, bool)),
            self.module_.attribute_weights.tolist(),
        )
        frame = self._write(table)
        if path is not None:
            write_table(frame, path)
        return frame

    def _read(self, sheet: Sheet, table: RuleTable, **arguments: Any) -> RuleBase:
        """The module, from its conditions in `sheet` and these arguments."""
        raise NotImplementedError

    def _write(self, table: RuleTable) -> pd.DataFrame:
        raise NotImplementedError

    def _references(self) -> list[list[float] | None]:
        raise NotImplementedError

    def _premises(self, rules: np.ndarray) -> tuple[list[str], Any]:
        """These rules' conditions as text, and how many each has."""
        raise NotImplementedError

    def _start(self) -> Start | None:
        if self.rules is None:
            if self.frozen is not None and len(self.frozen):
                raise ValueError("frozen names rules of a table, so it needs `rules`")
            return None
        sheet = Sheet(self.rules)
        table = RuleTable.read(sheet, is_regressor(self))
        wording = {
            "rules": table.names,
            "terms": [own.names if own.values else None for own in table.terms],
            "frozen": table.frozen | self._frozen_among(table.names),
        }
        fitted: dict[str, Any] = {"wording_": wording}
        if is_regressor(self):
            wording["grades"] = table.grades
        else:
            classes = distinct_labels(pd.Series(table.grades, dtype=object))
            table.beliefs = table.beliefs[:, label_numbers(table.grades, classes).argsort()]
            fitted |= {"classes_": classes, "class_prior_": np.full(len(classes), 1 / len(classes))}
        module = self._read(
            sheet,
            table,
            beliefs=table.beliefs,
            rule_weights=table.weights,
            utilities=table.utilities,
            attribute_weights=table.attribute_weights,
            honest_ignorance=self.honest_ignorance,
            backend=self.backend,
            dtype=inputs.as_dtype(self.dtype),
        )
        return Start(table.columns, table.terms, module, fitted)

    def _frozen_among(self, names: list[str]) -> np.ndarray:
        given = [] if self.frozen is None else np.array(self.frozen, dtype=object, ndmin=1).tolist()
        frozen, lookup = np.zeros(len(names), bool), Lookup(names)
        for name in given:
            if (rule := lookup.find(str(name))) is None:
                raise ValueError(f"frozen names the rule {name!r}; the rules are {listing(names)}")
            frozen[rule] = True
        return frozen

    def _terms(self) -> list[Terms]:
        names = self.wording_.get("terms") or [None] * self.n_features_in_
        return [
            Terms(own if categories is None else categories, values)
            for own, categories, values in zip(
                names, self.columns_.categories, self._references(), strict=True
            )
        ]

    def _rule_names(self) -> list[str]:
        return self.wording_.get("rules") or list(map(str, range(self.module_.n_rules)))

    def _grade_labels(self) -> list[Any]:
        if is_regressor(self):
            return self.wording_.get("grades") or level_names(self.module_.n_grades)
        return self.classes_.tolist()

    def _describe(self, rules: np.ndarray) -> pd.DataFrame:
        consequents = self.module_.consequents
        chosen = consequents.arguments(torch.from_numpy(rules).to(consequents.totals.device))
        beliefs, weights, utilities = (
            inputs.to_numpy(chosen[name]) for name in ("beliefs", "rule_weights", "utilities")
        )
        grades = self.classes_ if utilities is None else utilities
        values, texts = conclusions(beliefs, grades, is_regressor(self))
        frame = rule_frame(rules, *self._premises(rules), values, texts, weights)
        if "rules" in self.wording_:
            frame["name"] = [self.wording_["rules"][rule] for rule in rules]
        return frame
