"""Estimators with one belief rule per training row."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from torchbelief.estimators import inputs
from torchbelief.estimators.base import BeliefClassifier, BeliefRegressor
from torchbelief.estimators.ebrb_base import EBRBEstimator, Outcome
from torchbelief.estimators.inputs import to_numpy
from torchbelief.estimators.labels import (
    check_two_classes,
    distinct_labels,
    label_numbers,
    weights_and_prior,
)
from torchbelief.estimators.references import grades_for
from torchbelief.estimators.rule_text import format_numbers


class EBRBClassifier(EBRBEstimator, BeliefClassifier):
    """An extended belief rule base: each training row is a rule, and ER joins those that match.

    Parameters
    ----------
    matching : {"cumulative", "gaussian", "clipped", "reciprocal", "scaled"}
        How distance becomes a matching degree; see `torchbelief.rules.matching_degrees`.
    sigma : float or "auto"
        The width of cumulative and Gaussian matching, in steps between reference values.
        "auto" learns it on leave-one-out error.
    references : int, dict, list or "auto"
        How many reference values each numeric column has; or for each column, by name or in order,
        a number or the values. "auto" is 11 under cumulative matching, and otherwise 5.
    spacing : {"auto", "adaptive", "quantile", "uniform"}
        Where references go. "adaptive" is quantiles, drawn a quarter of the way to even steps.
        "auto" is that under cumulative matching, and otherwise "uniform".
    learn_weights : bool
        Learn the attribute weights on leave-one-out error.
    attribute_weights : dict or list, optional
        The weights, or with `learn_weights` their starting point. Zero leaves a column out.
    rule_weights : {"uniform", "liu"}
        Liu's weights discount inconsistent rules, in time quadratic in the number of rows.
    activation : {"static", "dynamic"}
        "dynamic" sharpens each row's matching until its active rules agree most.
    min_activation : float
        A rule fires if its weight times its matching degree is above this.
    second_pass : int, "auto" or None
        How many rules answer a row that fires none. "auto" chooses by leave-one-out error.
        With None such a row has ignorance 1.
    second_sigma : float
        The width of the second pass's Gaussian matching.
    honest_ignorance : bool
        Discount `predict_belief` for missing cells, unseen categories and strange rows.
    class_weight : dict, "balanced" or None
        Scales the weights of each class's rules.
    backend : {"auto", "fused", "torch"}
        "auto" takes the fused kernel wherever it can run. "fused" runs it or raises.
    skip_tolerance : float
        The CPU kernel may skip rules that provably hold less than this share of the activation.
    device : str or torch.device, optional
        By default that of X in `fit`, if X is a tensor, and otherwise the CPU.
    dtype : {"float32", "float64"}
    random_state : int, RandomState or None
        Seeds the samples that learning draws from larger tables.
    verbose : bool
        Show progress bars for long work.

    Attributes
    ----------
    classes_ : ndarray of shape (N,)
    rules_ : DataFrame
    module_ : torchbelief.rules.EBRB
    sigma_, attribute_weights_, references_, second_pass_
        As given or learned.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"depth": [1.0, 1.2, 4.0, 4.4], "soil": ["sand", "sand", "clay", "clay"]})
    >>> model = EBRBClassifier().fit(X, ["dry", "dry", "wet", "wet"])
    >>> model.predict(pd.DataFrame({"depth": [4.1], "soil": ["clay"]}))
    array(['wet'], dtype=object)
    """

    class_weight: Any

    def __init__(
        self,
        matching: str = "cumulative",
        *,
        sigma: float | str = "auto",
        references: Any = "auto",
        spacing: str = "auto",
        learn_weights: bool = True,
        attribute_weights: Any = None,
        rule_weights: str = "uniform",
        activation: str = "static",
        min_activation: float = 0.0,
        second_pass: int | str | None = "auto",
        second_sigma: float = 1.0,
        honest_ignorance: bool = True,
        class_weight: Any = None,
        backend: str = "auto",
        skip_tolerance: float = 1e-6,
        device: Any = None,
        dtype: Any = "float32",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a rule for each row. New classes and categories may appear at any time.

        References follow all the rows seen. Sigma and the attribute weights are learned again
        whenever the rules have more than doubled since they last were.
        """
        extend = self.__sklearn_is_fitted__()
        return self._add_rules(X, y, sample_weight, extend, [] if classes is None else classes)

    def _outcome(
        self, target: pd.Series, kept: np.ndarray, weights: np.ndarray, extend: bool, classes: Any
    ) -> Outcome:
        declared = [] if classes is None else to_numpy(classes)
        labels = distinct_labels(target, declared, self.classes_ if extend else [])
        if classes is None:
            check_two_classes(labels, target)
        targets = label_numbers(target, labels)[kept]
        if extend:
            earlier = label_numbers(self.classes_, labels)[to_numpy(self.module_.targets.long())]
            targets = np.concatenate([earlier, targets])
        factors, prior = weights_and_prior(self.class_weight, labels, targets.astype(int), weights)
        return Outcome(
            {"targets": targets, "n_classes": len(labels)},
            factors,
            {"classes_": labels, "class_prior_": prior},
        )

    def _conclusions(self, targets: np.ndarray) -> tuple[np.ndarray, Sequence[str]]:
        labels = self.classes_[targets.astype(int)]
        return labels, [str(label) for label in labels]


class EBRBRegressor(EBRBEstimator, BeliefRegressor):
    """An extended belief rule base whose rules hold beliefs over grades of a numeric target.

    Parameters
    ----------
    grades : int, list of float or "auto"
        How many grades span the target's range, by `spacing`, or the grades themselves.
        "auto" is 11 under cumulative matching, and otherwise 5.
    matching, sigma, references, ...
        As in `EBRBClassifier`.

    Attributes
    ----------
    grades_ : ndarray of shape (N,)

    Examples
    --------
    >>> import numpy as np
    >>> x = np.linspace(0, 3, 200)[:, None]
    >>> EBRBRegressor().fit(x, x[:, 0] ** 2).predict([[2.0]]).round(1)
    array([4.])
    """

    grades: Any

    def __init__(
        self,
        matching: str = "cumulative",
        *,
        sigma: float | str = "auto",
        references: Any = "auto",
        spacing: str = "auto",
        grades: Any = "auto",
        learn_weights: bool = True,
        attribute_weights: Any = None,
        rule_weights: str = "uniform",
        activation: str = "static",
        min_activation: float = 0.0,
        second_pass: int | str | None = "auto",
        second_sigma: float = 1.0,
        honest_ignorance: bool = True,
        backend: str = "auto",
        skip_tolerance: float = 1e-6,
        device: Any = None,
        dtype: Any = "float32",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rules as `EBRBClassifier.partial_fit` does. The grades follow the targets."""
        return self._add_rules(X, y, sample_weight, self.__sklearn_is_fitted__(), None)

    def _outcome(
        self, target: pd.Series, kept: np.ndarray, weights: np.ndarray, extend: bool, classes: Any
    ) -> Outcome:
        targets = inputs.finite_numbers(target)[kept]
        if extend:
            targets = np.concatenate([to_numpy(self.module_.targets), targets])
        counts = inputs.split_weights(weights)[0]
        grades = grades_for(self.grades, *self._automatic_grid(), targets, counts, str(target.name))
        return Outcome({"targets": targets, "utilities": grades}, 1.0, {})

    def _conclusions(self, targets: np.ndarray) -> tuple[np.ndarray, Sequence[str]]:
        grades = self.grades_
        targets = targets.clip(grades[0], grades[-1])
        return targets, format_numbers(targets, grades.tolist(), "about ")
