"""A classifier of minimal crisp rules."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from torchbelief.estimators import inputs
from torchbelief.estimators.discretizer import Coding, intervals
from torchbelief.estimators.reducer_base import names_in, required_mask
from torchbelief.estimators.rule_text import rule_frame, strongest
from torchbelief.estimators.table_base import TableClassifier
from torchbelief.partitions import per_partition
from torchbelief.rough.induction import matches, minimal_rules
from torchbelief.rough.options import prepare
from torchbelief.rough.reduction import find_reduct
from torchbelief.tables.columns import check_choice
from torchbelief.tables.phrases import write_number

_STATUSES = np.array(["matched", "conflict", "no rule"], dtype=object)


class RoughRuleClassifier(TableClassifier):
    """Rules that hold without exception on the training rows, with no spare rule or condition.

    Parameters
    ----------
    method : {"greedy", "johnson", "shortest", None}
        How the reduct is found, as in `RoughReducer`. None makes rules on all columns.
    inconsistent : {"generalized", "positive"}
        Equal rows of several classes get a rule that concludes one of those; or they get none.
    tolerance, required, discretize
        As in `RoughReducer`. A gap is one more value.

    Attributes
    ----------
    classes_ : ndarray of shape (N,)
    reduct_ : tuple of str
    rules_ : DataFrame
        With `support`, the training rows that a rule matches; `confidence`, the share of them
        that have its `conclusion`; and `coverage`, the share of that class that it matches.

    Examples
    --------
    >>> X = pd.DataFrame({"depth": [1.0, 1.2, 4.0, 4.4], "soil": ["sand", "clay", "sand", "clay"]})
    >>> RoughRuleClassifier().fit(X, ["dry", "dry", "wet", "wet"]).rules_.text.tolist()
    ['IF depth is up to 2.6 THEN dry', 'IF depth is above 2.6 THEN wet']
    """

    method: str | None
    inconsistent: str
    tolerance: float
    required: Any
    discretize: Any

    def __init__(
        self,
        method: str | None = "greedy",
        *,
        inconsistent: str = "generalized",
        tolerance: float = 0.0,
        required: Any = None,
        discretize: Any = "auto",
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any) -> Self:
        check_choice(self.inconsistent, "inconsistent", ("generalized", "positive"))
        inputs.check_range(self.tolerance, "tolerance", 0, 1)
        table, columns, values, labels, classes = self._labelled(X, y)
        coding = Coding.learn(columns, values, labels, self.discretize)
        codes = _codes(coding, values)
        reduct = np.ones(codes.shape[1], bool)
        if self.method is not None:
            options: Any = (
                {"tolerance": self.tolerance}
                if self.tolerance
                else {"inconsistent": self.inconsistent}
            )
            system = prepare(codes, labels, None, **options)[1]
            reduct = find_reduct(system, self.method, required_mask(self.required, columns))
        rules = minimal_rules(
            np.ascontiguousarray(codes.T[reduct]), labels, self.inconsistent == "positive"
        )
        order = np.lexsort([-rules.counts.sum(1), rules.counts.argmax(1)])

        self._set_columns(columns, table)
        self.classes_, self.class_counts_ = classes, np.bincount(labels)
        self.coding_, self.support_ = tuple(coding), reduct
        self.conditions_, self.counts_ = rules.conditions[order], rules.counts[order]
        return self

    @property
    def reduct_(self) -> tuple[str, ...]:
        check_is_fitted(self)
        return names_in(self.support_, self.columns_)

    @property
    def rules_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return self._describe(np.arange(self.n_rules_))

    @property
    def n_rules_(self) -> int:
        return len(self.counts_)

    @per_partition
    def predict(self, X: Any) -> Any:
        """The matching rules vote by their support. Without any, the commonest class wins."""
        return self._label(inputs.like(X, self._votes(X)[0].argmax(1)))

    @per_partition
    def predict_proba(self, X: Any) -> Any:
        """The shares of the vote. They are mostly 0 or 1, and no estimate of the risk."""
        votes = self._votes(X)[0]
        return inputs.like(X, votes / votes.sum(1, keepdims=True))

    @per_partition
    def predict_table(self, X: Any) -> pd.DataFrame:
        """`prediction`; `status`: "matched", "conflict" or "no rule"; and `n_rules` that match."""
        votes, n_rules, agreed = self._votes(X)
        status = _STATUSES[np.where(n_rules == 0, 2, ~agreed)]
        return pd.DataFrame(
            {"prediction": self._label(votes.argmax(1)), "status": status, "n_rules": n_rules},
            index=X.index if isinstance(X, pd.DataFrame) else None,
        )

    def explain(self, X: Any, top: int | None = 5) -> pd.DataFrame:
        """The rules that match each row, strongest first: `row`, `rule`, `share` and `text`.

        `share` is a rule's part of the support of them all. A row that matches none is not listed.
        """
        fired = self._fired(X).tocoo()
        found = pd.DataFrame({"row": fired.row, "rule": fired.col}, dtype=np.int64)
        return strongest(found.assign(weight=self.counts_.sum(1)[fired.col]), top, self._describe)

    def _fired(self, X: Any) -> Any:
        """A sparse matrix (rows, rules)."""
        check_is_fitted(self)
        values = self.columns_.encode(inputs.to_numpy(table := self._selected(X, least_rows=0)))
        used = np.flatnonzero(self.support_)
        codes = _codes(
            Coding(*([own[index] for index in used] for own in self.coding_)), values[:, used]
        )
        # An unseen category is no gap, and must not match a rule about gaps.
        for place, index in enumerate(used):
            if self.columns_.categories[index] is not None:
                cells = getattr(table, "iloc", table)[:, index]
                codes[
                    (codes[:, place] == 0) & ~np.asarray(pd.isna(inputs.to_numpy(cells))), place
                ] = -1
        rows, rules = np.concatenate([np.empty((2, 0), int), *matches(self.conditions_, codes)], 1)
        return sparse.csr_array(
            (np.ones(len(rows), np.int64), (rows, rules)), (len(codes), len(self.counts_))
        )

    def _votes(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Votes (Q, N); how many rules match; and whether they all allow some class."""
        fired = self._fired(X)
        n_rules = np.diff(fired.indptr).astype(np.int64)
        allowed = fired @ (self.counts_ > 0) == n_rules[:, None]
        agreed = allowed.any(1)
        votes = (fired @ self.counts_) * (allowed | ~agreed[:, None])
        votes[n_rules == 0] = self.class_counts_
        return votes, n_rules, agreed

    def _describe(self, rules: np.ndarray) -> pd.DataFrame:
        conditions, counts, phrases = self.conditions_[rules], self.counts_[rules], []
        for codes, index in zip(conditions.T, np.flatnonzero(self.support_), strict=True):
            cuts, levels = (own[index] for own in self.coding_)
            words = self.columns_.categories[index] or map(write_number, levels or [])
            words = ["missing", *(words if cuts is None else intervals(cuts))]
            texts = [f"{self.columns_.names[index]} is {word}" for word in words]
            phrases.append(np.array([*texts, ""], dtype=object)[codes])
        premises = [
            " AND ".join(filter(None, own[1:])) for own in zip(rules, *phrases, strict=True)
        ]
        outcomes = [
            " or ".join(
                map(str, self.classes_[np.argsort(-own, kind="stable")[: np.count_nonzero(own)]])
            )
            for own in counts
        ]
        best, support = counts.argmax(1), counts.sum(1)
        frame = rule_frame(
            rules, premises, (conditions >= 0).sum(1), self.classes_[best], outcomes, support
        )
        return frame.rename(columns={"weight": "support"}).assign(
            confidence=counts.max(1) / support, coverage=counts.max(1) / self.class_counts_[best]
        )


def _codes(coding: Coding, values: np.ndarray) -> np.ndarray:
    """0 for a gap, -1 for an unseen number, and otherwise from 1."""
    codes = coding.with_gaps(values)
    return np.where(codes < 0, -1, np.nan_to_num(codes + 1)).astype(np.int32)
