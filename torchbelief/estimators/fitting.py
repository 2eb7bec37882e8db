"""`fit` for the estimators that train a fixed set of rules on examples."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchbelief.estimators import inputs
from torchbelief.estimators.base import BeliefClassifier, BeliefEstimator, BeliefRegressor
from torchbelief.estimators.labels import (
    check_two_classes,
    class_weights,
    distinct_labels,
    label_numbers,
)
from torchbelief.rules.base import RuleBase
from torchbelief.rules.training import Examples
from torchbelief.tables import Columns


class Targets(NamedTuple):
    """What a task makes of its targets."""

    values: np.ndarray  # class numbers, or the values
    factors: Any  # on each row's weight
    classes: np.ndarray | None
    fitted: dict[str, Any]  # attributes of the estimator


class Job(NamedTuple):
    """What `_train` is given."""

    examples: Examples
    columns: Columns
    classes: np.ndarray | None  # None in a regression
    dtype: torch.dtype
    generator: torch.Generator  # on the CPU


class TrainedEstimator(BeliefEstimator):
    dtype: Any
    random_state: Any

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the rules. Sample weights that are all whole numbers count as repeated rows."""
        inputs.check_flag(self.honest_ignorance, "honest_ignorance")
        table = inputs.as_table(X)
        home = table.device if isinstance(table, Tensor) else "cpu"
        device = inputs.as_device(home if self.device is None else self.device)
        target = inputs.as_target(y, len(table), type(self).__name__)
        sample_weight = inputs.as_sample_weight(sample_weight, len(table))
        table = inputs.to_numpy(table)
        targets = self._targets(target, sample_weight)
        counts, weights = inputs.split_weights(sample_weight)
        weights = weights * targets.factors
        kept: Any = slice(None) if (weights * counts).all() else np.flatnonzero(weights * counts)
        columns = self._columns_for(getattr(table, "iloc", table)[kept])
        rows = columns.encode(columns.select(table))
        weights = weights / np.average(weights[kept], weights=counts[kept])
        parts = (
            torch.tensor(p[kept], device=device) for p in (rows, targets.values, counts, weights)
        )
        job = Job(
            Examples.merged(*parts),
            columns,
            targets.classes,
            inputs.as_dtype(self.dtype),
            inputs.as_generator(self.random_state),
        )
        with torch.no_grad():
            module = self._train(job)

        # The estimator changes only once nothing can fail.
        self._set_columns(columns, table)
        self.__dict__.update(targets.fitted, module_=module)
        return self

    def _columns_for(self, table: Any) -> Columns:
        return Columns.of(table)

    def _targets(self, target: pd.Series, sample_weight: np.ndarray) -> Targets:
        raise NotImplementedError

    def _train(self, job: Job) -> RuleBase:
        raise NotImplementedError


class TrainedClassifier(TrainedEstimator, BeliefClassifier):
    class_weight: Any

    def _targets(self, target: pd.Series, sample_weight: np.ndarray) -> Targets:
        classes = distinct_labels(target)
        check_two_classes(classes, target)
        numbers = label_numbers(target, classes)
        totals = np.bincount(numbers.astype(int), sample_weight, len(classes))
        factors = class_weights(self.class_weight, classes, totals)
        fitted = {"classes_": classes, "class_prior_": factors * totals / (factors @ totals)}
        return Targets(numbers, factors[numbers.astype(int)], classes, fitted)


class TrainedRegressor(TrainedEstimator, BeliefRegressor):
    def _targets(self, target: pd.Series, sample_weight: np.ndarray) -> Targets:
        return Targets(inputs.finite_numbers(target), 1.0, None, {})
