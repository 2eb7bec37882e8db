"""What the extended rule base's classifier and regressor share: making and showing rules."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from torchbelief import ranks
from torchbelief.estimators import inputs
from torchbelief.estimators.base import BeliefEstimator
from torchbelief.estimators.inputs import to_numpy
from torchbelief.estimators.references import per_column, references_for
from torchbelief.estimators.rule_text import premises, rule_frame
from torchbelief.rules import EBRB
from torchbelief.rules.attributes import SPACINGS
from torchbelief.rules.descent import recorded
from torchbelief.rules.ebrb_tuning import choose_second_pass, learn_matching
from torchbelief.rules.inconsistency import liu_weights
from torchbelief.rules.leave_one_out import merge_copies, twins_are_evidence
from torchbelief.tables import Columns
from torchbelief.tables.columns import listing, to_numbers


class Outcome(NamedTuple):
    """What a task makes of its targets."""

    arguments: dict[str, Any]  # for the module
    weights: Any  # a factor on each rule's weight
    fitted: dict[str, Any]  # attributes of the estimator


class EBRBEstimator(BeliefEstimator):
    module_: EBRB
    sample_weight_: np.ndarray
    training_rows_: np.ndarray
    n_samples_seen_: int
    n_rules_tuned_: int

    matching: str
    sigma: Any
    references: Any
    spacing: str
    learn_weights: bool
    attribute_weights: Any
    rule_weights: str
    activation: str
    min_activation: float
    second_pass: Any
    second_sigma: float
    backend: str
    skip_tolerance: float
    dtype: Any
    random_state: Any

    _LIVE_PARAMETERS = ("backend", "skip_tolerance", "honest_ignorance")

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make a rule of each row, and learn how to match them.

        Sample weights that are all whole numbers count as repeated rows. Others scale the rules'
        weights. A row of weight zero makes no rule.
        """
        return self._add_rules(X, y, sample_weight, extend=False, classes=None)

    @property
    def sigma_(self) -> float:
        check_is_fitted(self)
        return self.module_.sigma.item()

    @property
    def attribute_weights_(self) -> np.ndarray:
        """One per column; the largest is 1."""
        check_is_fitted(self)
        return to_numpy(self.module_.attribute_weights)

    @property
    def references_(self) -> dict[str, list[float]]:
        """The reference values of each numeric column."""
        check_is_fitted(self)
        grids = zip(self.columns_.names, self.module_.attributes.to_lists(), strict=True)
        return {name: grid for name, grid in grids if grid is not None}

    @property
    def second_pass_(self) -> int | None:
        """How many rules answer a row that fires none."""
        check_is_fitted(self)
        return self.module_.second_pass

    def activation_rate(self, X: Any) -> float:
        """The share of the rules that fire in the first pass, averaged over the rows."""
        (rates,) = self._answer(
            inputs.as_table(X), lambda rows: [self.module_.activation_rate(rows)]
        )
        return float(rates.mean())

    def _outcome(
        self, target: pd.Series, kept: np.ndarray, weights: np.ndarray, extend: bool, classes: Any
    ) -> Outcome:
        """The `kept` rows of `target` make new rules. `weights` covers the old rules too."""
        raise NotImplementedError

    def _conclusions(self, targets: np.ndarray) -> tuple[np.ndarray, Sequence[str]]:
        """Values and texts."""
        raise NotImplementedError

    @torch.inference_mode(False)
    def _add_rules(self, X: Any, y: Any, sample_weight: Any, extend: bool, classes: Any) -> Self:
        """Fit, or extend the fitted rules. The estimator changes only once nothing can fail."""
        table = self._selected(X) if extend else inputs.as_table(X)
        device = self._prepare_module() if extend else inputs.device_for(self.device, table)
        target = inputs.as_target(y, len(table), type(self).__name__)
        weights = inputs.as_sample_weight(sample_weight, len(table))
        table, kept = to_numpy(table), np.flatnonzero(weights)
        used = table if len(kept) == len(table) else getattr(table, "iloc", table)[kept]
        if extend:
            columns = self.columns_.extended(used, to_numpy(self.module_.rows.isnan().all(0)))
        else:
            columns = Columns.of(used)
        rows, weights, training_rows = columns.encode(table)[kept], weights[kept], kept
        if extend:
            rows = np.concatenate([to_numpy(self.module_.rows), rows])
            weights = np.concatenate([self.sample_weight_, weights])
            training_rows = np.concatenate([self.training_rows_, kept + self.n_samples_seen_])
        outcome = self._outcome(target, kept, weights, extend, classes)

        # Learning only as the rules double keeps a stream of batches from paying for it often.
        tune = not extend or len(rows) > 2 * self.n_rules_tuned_
        ranks.check_same(type(self), torch.from_numpy(rows))
        with recorded() as curves:
            module = self._build(columns, rows, weights, outcome, device, tune)
        if tune:
            self.loss_curve_ = np.array([loss for own in curves for loss in own], np.float32)

        if extend:
            self.columns_ = columns
        else:
            self._set_columns(columns, table)
        self.n_samples_seen_ = len(table) + (self.n_samples_seen_ if extend else 0)
        self.n_rules_tuned_ = len(rows) if tune else self.n_rules_tuned_
        self.module_, self.sample_weight_, self.training_rows_ = module, weights, training_rows
        self.__dict__.update(outcome.fitted)
        return self

    def _build(
        self,
        columns: Columns,
        rows: np.ndarray,
        weights: np.ndarray,
        outcome: Outcome,
        device: torch.device,
        tune: bool,
    ) -> EBRB:
        if self.rule_weights not in ("uniform", "liu"):
            raise ValueError(
                f"rule_weights must be 'uniform' or 'liu'; found {self.rule_weights!r}"
            )
        for name in "learn_weights", "honest_ignorance":
            inputs.check_flag(getattr(self, name), name)
        counts, rule_weights = inputs.split_weights(weights)
        rule_weights = rule_weights * outcome.weights
        n_references, spacing = self._automatic_grid()
        module = EBRB(
            torch.from_numpy(rows).to(device),
            references=references_for(
                self.references, n_references, spacing, columns, rows, counts
            ),
            matching=self.matching,
            rule_weights=rule_weights / (rule_weights.max() or 1),
            counts=counts,
            activation=self.activation,
            min_activation=self.min_activation,
            second_sigma=self.second_sigma,
            honest_ignorance=self.honest_ignorance,
            usual_distance=1.0,
            backend=self.backend,
            skip_tolerance=self.skip_tolerance,
            dtype=inputs.as_dtype(self.dtype),
            **outcome.arguments,
            **self._matching_values(columns, tune),
        )
        with torch.no_grad():
            if self.rule_weights == "liu":
                module.log_rule_weights.add_(liu_weights(module, self.verbose).log())
            distinct = merge_copies(module)
            if tune:
                self._tune(distinct, twins_are_evidence(module, distinct))
            distinct.calibrate()
            module.log_sigma.copy_(distinct.log_sigma)
            module.log_attribute_weights.copy_(distinct.log_attribute_weights)
        module.second_pass, module.usual_distance = distinct.second_pass, distinct.usual_distance
        return module

    def _automatic_grid(self) -> tuple[int, str]:
        """The papers' matchings tell values apart only within a step, so need a coarse grid."""
        size, spacing = (11, "adaptive") if self.matching == "cumulative" else (5, "uniform")
        if self.spacing != "auto" and self.spacing not in SPACINGS:
            raise ValueError(f"spacing must be 'auto', {listing(SPACINGS)}; found {self.spacing!r}")
        return size, spacing if self.spacing == "auto" else self.spacing

    def _matching_values(self, columns: Columns, tune: bool) -> dict[str, Any]:
        """What is given; and what was learned, unless it is about to be learned again."""
        values: dict[str, Any] = {}
        for name in "sigma", "second_pass":
            if getattr(self, name) != "auto":
                values[name] = getattr(self, name)
            elif not tune:
                values[name] = getattr(self, f"{name}_")
        if self.learn_weights and not tune:
            values["attribute_weights"] = self.attribute_weights_
        elif self.attribute_weights is not None:
            given = per_column(self.attribute_weights, columns, 1.0, "attribute_weights")
            values["attribute_weights"] = to_numbers(pd.Series(given), "attribute_weights").tolist()
        return values

    def _tune(self, module: EBRB, twins: bool) -> None:
        generator = inputs.as_generator(self.random_state)
        learn_matching(
            module,
            twins,
            generator,
            sigma=self.sigma == "auto",
            weights=self.learn_weights,
            verbose=self.verbose,
        )
        if self.second_pass == "auto" and module.can_fire_nothing:
            module.second_pass = choose_second_pass(module, twins, generator)

    def _describe(self, rules: np.ndarray) -> pd.DataFrame:
        module = self.module_
        index = torch.from_numpy(rules).to(module.rows.device)
        conditions, n_conditions = premises(
            to_numpy(module.rows[index]),
            self.columns_,
            module.attributes.to_lists(),
            self.attribute_weights_,
        )
        values, texts = self._conclusions(to_numpy(module.targets[index]))
        weights = to_numpy(module.rule_weights[index] * module.counts[index])
        frame = rule_frame(rules, conditions, n_conditions, values, texts, weights)
        return frame.assign(training_row=self.training_rows_[rules])
