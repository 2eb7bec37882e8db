"""Estimators with a few short rules."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from torchbelief.estimators import compact_text, inputs
from torchbelief.estimators.fitting import Job, Trained, TrainedClassifier, TrainedRegressor
from torchbelief.estimators.tabled import TabledEstimator
from torchbelief.kernels import use_kernel
from torchbelief.rules import CompactBRB
from torchbelief.rules.compact_training import learn_rules, refine_rules
from torchbelief.tables import Columns
from torchbelief.tables.rule_sheet import Sheet
from torchbelief.tables.rule_table import RuleTable

_RULES, _RULES_PER_CLASS, _ROWS_PER_RULE = 32, 4, 4
_REFERENCES, _GRADES = 11, 5
# No one reads a longer list, and rare categories would only be memorised.
_FEW_CATEGORIES, _MOST_CATEGORIES, _LEAST_ROWS_OF_CATEGORY = 32, 255, 5
_MOST_BEYOND_REFERENCES = 0.1
_MOST_PARAMETERS = 2**24


class CompactEstimator(TabledEstimator):
    module_: CompactBRB

    max_rules: Any
    max_conditions: Any
    distill: Any
    n_steps: Any

    _TRAINS_ON_CPU = True

    def _columns_for(self, table: Any) -> Columns:
        columns = Columns.of(table)
        categories = list(columns.categories)
        for index, known in enumerate(categories):
            if known is not None and len(known) > _FEW_CATEGORIES:
                codes = columns.encode_column(index, pd.DataFrame(table).iloc[:, index])
                counts = np.bincount(codes[codes >= 0].astype(int), minlength=len(known))
                commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES])
                categories[index] = [
                    known[c] for c in commonest if counts[c] >= _LEAST_ROWS_OF_CATEGORY
                ]
        return replace(columns, categories=categories)

    def _train(self, job: Job) -> Trained:
        use_kernel(self.backend, None)
        n_steps = inputs.as_count(self.n_steps, "n_steps", least=0 if job.start else 1, auto=True)
        if job.start:
            frozen = torch.from_numpy(job.start.fitted["wording_"]["frozen"])
            written, fitted = job.start.module, {}
            self._check_references(written.conditions, job)
            arguments = refine_rules(
                written, job.examples, frozen, n_steps, job.generator, self.verbose
            )
        else:
            arguments, coverage = self._learn(job, n_steps)
            fitted = {"wording_": {"coverage": coverage.numpy()}}
        options: dict[str, Any] = {"dtype": job.dtype}
        options |= {name: getattr(self, name) for name in self._LIVE_PARAMETERS}
        return CompactBRB(**arguments | options), fitted

    def _check_references(self, conditions: Any, job: Job) -> None:
        """Rows beyond the references all look alike to the rules."""
        attributes = conditions.attributes
        beyond = attributes.overshoot(attributes.arrange(job.examples.rows)) != 0
        shares = beyond.double().mean(0) * attributes.split(conditions.active)[0].any(0)
        if len(shares) and shares.max() > _MOST_BEYOND_REFERENCES:
            name = job.columns.names[attributes.order[shares.argmax()]]
            raise ValueError(
                f"{shares.max():.0%} of the values of {name!r} lie beyond its references, where "
                "the rules cannot tell them apart; widen the table's 'references' row"
            )

    def _learn(self, job: Job, n_steps: int | None) -> tuple[dict[str, Any], torch.Tensor]:
        examples, n_classes = job.examples, job.n_classes
        n_rules = inputs.as_count(self.max_rules, "max_rules", auto=True)
        if n_rules is None:
            n_rules = max(_RULES, _RULES_PER_CLASS * n_classes)
            n_rules = min(
                n_rules, max(int(examples.n_independent) // _ROWS_PER_RULE, 2 * n_classes, 4)
            )
        n_rules = min(n_rules, len(examples.rows))
        inputs.check_range(self.max_conditions, "max_conditions", 1, np.inf)
        if self.distill != "auto":
            inputs.check_flag(self.distill, "distill")
        n_categories = [len(known or []) for known in job.columns.categories]
        size = n_rules * (4 * len(n_categories) + sum(n_categories) + n_classes)
        if size > _MOST_PARAMETERS:
            raise ValueError(
                f"{n_rules:,} rules over these columns and classes need {size:,} parameters, over "
                f"the limit of {_MOST_PARAMETERS:,}; lower max_rules"
            )
        return learn_rules(
            examples,
            job.references("auto", _REFERENCES, "adaptive"),
            n_categories,
            job.grades(getattr(self, "grades", None), _GRADES, "adaptive"),
            n_rules=n_rules,
            n_conditions=self.max_conditions,
            distill=None if self.distill == "auto" else self.distill,
            n_steps=n_steps,
            generator=job.generator,
            verbose=self.verbose,
        )

    def _read(self, sheet: Sheet, table: RuleTable, **arguments: Any) -> CompactBRB:
        return compact_text.read_rules(sheet, table, **arguments)

    def _write(self, table: RuleTable) -> pd.DataFrame:
        return compact_text.write_rules(self.module_, table)

    def _references(self) -> list[list[float] | None]:
        return self.module_.conditions.attributes.to_lists()

    def _premises(self, rules: np.ndarray) -> tuple[list[str], Any]:
        names, categories = self.columns_.names, self.columns_.categories
        premises = self.module_.conditions.premises(compact_text.TABLE_PRECISION)
        order = self.module_.attribute_weights.argsort(descending=True, stable=True).tolist()
        words = [
            [
                compact_text.in_words(names[index], premises[rule][index], categories[index])
                for index in order
                if index in premises[rule]
            ]
            for rule in rules
        ]
        return [" AND ".join(own) for own in words], list(map(len, words))

    def _describe(self, rules: np.ndarray) -> pd.DataFrame:
        frame = super()._describe(rules)
        if "coverage" in self.wording_:
            frame["coverage"] = self.wording_["coverage"][rules]
        return frame


class CompactBRBClassifier(CompactEstimator, TrainedClassifier):
    """A few short belief rules, learned by gradient descent through evidential reasoning.

    Parameters
    ----------
    max_rules : int or "auto"
        "auto" is 32, or 4 per class where that is more. Rules that add nothing are dropped.
    max_conditions : float
        The most conditions that the rules have on average.
    rules : DataFrame or path, optional
        A rule table to refine instead. Its conditions move, but none is added or dropped.
    frozen : list, optional
        The names of the table's rules that `fit` leaves as they are.
    distill : bool or "auto"
        Learn also from blends of the rows, labelled by an extended rule base. This keeps a small
        table's noise out of the rules. "auto" does so from 30 to 5,000 rows.
    n_steps : int or "auto"
        Of gradient descent. "auto" grows with the table, from 600.
    honest_ignorance : bool
        Discount `predict_belief` for missing cells, unseen categories and strange rows.
    class_weight : dict, "balanced" or None
    backend : {"auto", "fused", "torch"}
        For prediction. "auto" takes the CPU kernel wherever it can run. "fused" runs it or raises.
    device : str or torch.device, optional
        Of the fitted model. By default that of X in `fit`, if X is a tensor, and otherwise the
        CPU. Training takes small steps, and always runs on the CPU.
    dtype : {"float32", "float64"}
        Of prediction.
    random_state : int, RandomState or None
    verbose : bool
        Show progress bars for long work.

    Attributes
    ----------
    classes_ : ndarray of shape (N,)
    rules_ : DataFrame
        With `coverage`, a learned rule's share of the activation over the training rows.
    module_ : torchbelief.rules.CompactBRB

    Examples
    --------
    >>> X = pd.DataFrame({"soil": ["sand", "clay"] * 20})
    >>> model = CompactBRBClassifier().fit(X, ["dry", "wet"] * 20)
    >>> model.predict(pd.DataFrame({"soil": ["clay"]}))
    array(['wet'], dtype=object)
    """

    def __init__(
        self,
        max_rules: int | str = "auto",
        *,
        max_conditions: float = 5,
        rules: Any = None,
        frozen: Any = None,
        distill: bool | str = "auto",
        n_steps: int | str = "auto",
        honest_ignorance: bool = True,
        class_weight: Any = None,
        backend: str = "auto",
        device: Any = None,
        dtype: Any = "float32",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())


class CompactBRBRegressor(CompactEstimator, TrainedRegressor):
    """A few short rules with beliefs over grades of a numeric target.

    A rule is printed with its expected value.

    Parameters
    ----------
    grades : int, list of float or "auto"
        How many grades span the target's range, or the grades themselves. "auto" is 5.
    max_rules, max_conditions, rules, ...
        As in `CompactBRBClassifier`.

    Attributes
    ----------
    grades_ : ndarray of shape (N,)

    Examples
    --------
    >>> x = np.linspace(0, 3, 200)[:, None]
    >>> CompactBRBRegressor().fit(x, x[:, 0] ** 2).predict([[2.0]]).round()
    array([4.])
    """

    def __init__(
        self,
        max_rules: int | str = "auto",
        *,
        max_conditions: float = 5,
        grades: Any = "auto",
        rules: Any = None,
        frozen: Any = None,
        distill: bool | str = "auto",
        n_steps: int | str = "auto",
        honest_ignorance: bool = True,
        backend: str = "auto",
        device: Any = None,
        dtype: Any = "float32",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())
