"""`fit` for the estimators that train a fixed set of rules on examples."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchbelief import ranks
from torchbelief.estimators import inputs
from torchbelief.estimators.base import BeliefClassifier, BeliefEstimator, BeliefRegressor
from torchbelief.estimators.labels import (
    among_grades,
    check_two_classes,
    distinct_labels,
    label_numbers,
    weights_and_prior,
)
from torchbelief.estimators.references import check_span, grades_for, references_for
from torchbelief.rules.attributes import SPACINGS, without_strays
from torchbelief.rules.base import RuleBase
from torchbelief.rules.descent import recorded
from torchbelief.rules.examples import Examples
from torchbelief.tables import Columns
from torchbelief.tables.columns import check_choice, listing
from torchbelief.tables.phrases import Terms


class Start(NamedTuple):
    """A model that was written as a table."""

    columns: Columns
    terms: list[Terms]
    module: Any  # on the CPU
    fitted: dict[str, Any]  # attributes of the estimator


class Targets(NamedTuple):
    """What a task makes of its targets."""

    values: np.ndarray  # class numbers, or the values
    factors: Any  # on each row's weight
    fitted: dict[str, Any]


class Job(NamedTuple):
    """What `_train` is given."""

    examples: Examples
    columns: Columns
    n_classes: int  # 0 in a regression
    start: Start | None
    dtype: torch.dtype
    generator: torch.Generator  # on the CPU

    def references(self, setting: Any, default: int, spacing: str) -> list[np.ndarray | None]:
        check_choice(spacing, "spacing", SPACINGS)
        rows, _, counts, _ = map(inputs.to_numpy, self.examples)
        return references_for(setting, default, spacing, self.columns, rows, counts, short=True)

    def grades(self, setting: Any, default: int, spacing: str) -> int | Tensor:
        """The number of classes, or a regression's utilities."""
        if self.n_classes:
            return self.n_classes
        _, targets, counts, _ = map(inputs.to_numpy, self.examples)
        grades = grades_for(setting, default, spacing, targets, counts, "the target", short=True)
        return self.examples.targets.new_tensor(grades)


# The module, and any further attributes of the estimator.
Trained = tuple[RuleBase, dict[str, Any]]


class TrainedEstimator(BeliefEstimator):
    dtype: Any
    random_state: Any

    _TRAINS_ON_CPU = False

    @torch.inference_mode(False)
    @torch.no_grad()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the rules. Sample weights that are all whole numbers count as repeated rows."""
        inputs.check_flag(self.honest_ignorance, "honest_ignorance")
        table, start = inputs.as_table(X), self._start()
        device = inputs.device_for(self.device, table)
        target = inputs.as_target(y, len(table), type(self).__name__)
        sample_weight = inputs.as_sample_weight(sample_weight, len(table))
        targets = self._targets(target, sample_weight, start)
        counts, weights = inputs.split_weights(sample_weight)
        weights = weights * targets.factors
        kept: Any = slice(None) if (weights * counts).all() else np.flatnonzero(weights * counts)
        weights = weights / np.average(weights[kept], weights=counts[kept])

        table = inputs.to_numpy(table)
        columns = start.columns if start else self._columns_for(getattr(table, "iloc", table)[kept])
        if (table := columns.select(table)).shape[1] != len(columns.names):
            raise ValueError(
                f"X has {table.shape[1]} columns, but the rules have {listing(columns.names)}"
            )
        fields = self._encode_examples(table, columns, start), targets.values, counts, weights
        place = "cpu" if self._TRAINS_ON_CPU else device
        job = Job(
            Examples.merged(*(torch.tensor(field[kept], device=place) for field in fields)),
            columns,
            len(targets.fitted.get("classes_", [])),
            start,
            inputs.as_dtype(self.dtype),
            inputs.as_generator(self.random_state),
        )
        ranks.check_same(type(self), *job.examples)
        with recorded() as curves:
            module, fitted = self._train(job)
        fitted["loss_curve_"] = np.array(curves[-1] if curves else [], np.float32)
        module.to(device)

        # The estimator changes only once nothing can fail.
        self._set_columns(columns, table)
        self.__dict__.update(
            (start.fitted if start else {}) | targets.fitted | fitted, module_=module
        )
        return self

    def _start(self) -> Start | None:
        return None

    def _columns_for(self, table: Any) -> Columns:
        return Columns.of(table)

    def _encode_examples(self, table: Any, columns: Columns, start: Start | None) -> np.ndarray:
        return columns.encode(table)

    def _targets(
        self, target: pd.Series, sample_weight: np.ndarray, start: Start | None
    ) -> Targets:
        raise NotImplementedError

    def _train(self, job: Job) -> Trained:
        raise NotImplementedError


class TrainedClassifier(TrainedEstimator, BeliefClassifier):
    class_weight: Any

    def _targets(
        self, target: pd.Series, sample_weight: np.ndarray, start: Start | None
    ) -> Targets:
        classes = distinct_labels(target)
        numbers = label_numbers(target, classes).astype(int)
        if start:
            classes, places = among_grades(classes, start.fitted["classes_"], str(target.name))
            numbers = places[numbers]
        check_two_classes(classes, target)
        factors, prior = weights_and_prior(self.class_weight, classes, numbers, sample_weight)
        fitted = {"classes_": classes}
        if not start:  # a table holds no prior
            fitted["class_prior_"] = prior
        return Targets(numbers.astype(float), factors, fitted)


class TrainedRegressor(TrainedEstimator, BeliefRegressor):
    def _targets(
        self, target: pd.Series, sample_weight: np.ndarray, start: Start | None
    ) -> Targets:
        values = inputs.finite_numbers(target)
        if start:
            check_span(
                start.module.utilities.numpy(),
                without_strays(values[sample_weight > 0]),
                str(target.name),
                slack=0.25,
            )
        return Targets(values, 1.0, {})
