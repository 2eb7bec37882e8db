"""A classifier that joins mined rules, hand rules and relations between rows in one PSL program."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from torchbelief.estimators import cpsl_text, inputs
from torchbelief.estimators.cpsl_hand import HandRules, Rows, parsed
from torchbelief.estimators.labels import weights_and_prior
from torchbelief.estimators.rule_text import strongest
from torchbelief.estimators.table_base import TableClassifier
from torchbelief.partitions import per_partition
from torchbelief.psl import Model, cpsl
from torchbelief.psl.mining import Levels, RuleSet, Settings
from torchbelief.psl.model import read_rules

_N_FOLDS = 3
_ROWS_PER_CASE = 25_000


class CPSLClassifier(TableClassifier):
    """Rules mined in the manner of C5.0, and the user's own, weighed by Probabilistic Soft Logic.

    After Zhang, Zhang, Zhao, Yang and Li, Journal of Computer Applications 38(11), 2018.

    Parameters
    ----------
    rules : str, path or list of str, optional
        Hand rules in PSL. ``Class(S, 'yes')`` is row S's class. A column is ``name(S, value)``,
        or ``name(S)`` for a number scaled over its training range.
    relations : dict of DataFrame, optional
        Further predicates, whose arguments are labels in the index of X. The training rows' classes
        count as observed, and rows that are predicted together inform each other.
    functions : dict, optional
        Predicates to compute, as in `psl.Model`.
    n_rounds : int
        Of boosting. 1 gives one short rule set, and 0 leaves the hand rules alone.
    min_cases : float or "auto"
        The fewest rows on either side of a test; "auto" is 2, or one in 25,000 rows.
    confidence : float
        The confidence factor of pruning. Less prunes more.
    learn_weights : bool
        Whether to set the hand rules' weights by cross-validation within the training rows.
    class_weight : dict, "balanced" or None
    device : str, optional
        Where hand rules are solved. Mining runs on the CPU.
    random_state : int
        For the columns that later rounds try, and for the folds.

    Attributes
    ----------
    classes_ : ndarray of shape (N,)
    rules_ : DataFrame
        The mined rules, with `confidence`, `support` and their `predicate`; then the hand rules.
    program_ : str
        The PSL program.

    Examples
    --------
    >>> X = pd.DataFrame({"hours": [1, 2, 2, 3, 6, 7, 8, 9]})
    >>> CPSLClassifier().fit(X, ["fail"] * 4 + ["pass"] * 4).rules_.text.tolist()
    ['IF hours <= 3 THEN fail', 'IF hours > 3 THEN pass']
    """

    rules: Any
    relations: Any
    functions: Any
    n_rounds: int
    min_cases: Any
    confidence: float
    learn_weights: bool
    class_weight: Any
    device: Any
    random_state: Any

    def __init__(
        self,
        rules: Any = None,
        *,
        relations: Any = None,
        functions: Any = None,
        n_rounds: int = 10,
        min_cases: Any = "auto",
        confidence: float = 0.25,
        learn_weights: bool = True,
        class_weight: Any = None,
        device: Any = None,
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        table, columns, values, labels, classes = self._labelled(X, y)
        weights = inputs.as_sample_weight(sample_weight, len(values))
        copies, emphasis = inputs.split_weights(weights)
        emphasis = emphasis * weights_and_prior(self.class_weight, classes, labels, weights)[0]
        used = (weights := copies * emphasis) > 0
        weights *= copies[used].sum() / weights.sum()
        settings = self._settings(weights.sum())

        def mine(rows: np.ndarray) -> cpsl.Voters:
            own = values[rows], columns.nominal, labels[rows], weights[rows]
            return cpsl.Voters.mine(*own, len(classes), settings)

        ranges = np.stack([np.fmin.reduce(values[used]), np.fmax.reduce(values[used])])
        hand = self._hand(read_rules(self.rules or []), columns, classes, ranges, X)
        rows = hand.rows(table, values) if len(hand.model.rules) > 1 or self.relations else None
        if rows is not None:
            hand.check(rows)
            hand.ground(rows.take(np.arange(1)), rows, labels)  # so that a faulty rule fails early
            if self.learn_weights and hand.model.weighted and used.sum() >= _N_FOLDS:
                self._weigh(hand, rows, mine, values, labels, weights)
        mined, known = mine(used), used & hand.joins_rows

        self._set_columns(columns, table)
        self.classes_, self.ranges_ = classes, ranges
        self.voters_: Any = tuple(mined.levels), tuple(mined.rules), *mined[2:]
        self.hand_rules_ = "".join(str(hand.model).splitlines(keepends=True)[:-1])
        self.known_ = None if rows is None else (tuple(rows.take(known)), labels[known])
        return self

    def _weigh(
        self,
        hand: HandRules,
        rows: Rows,
        mine: Callable[[np.ndarray], cpsl.Voters],
        values: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        """Mined rules look better on their own rows than they are, so each fold mines anew."""
        order = check_random_state(self.random_state).permutation(np.flatnonzero(weights))
        order, folds = order[np.argsort(labels[order], kind="stable")], []
        for fold in range(_N_FOLDS):
            held = np.sort(order[fold::_N_FOLDS])
            rest = np.setdiff1d(order, held)
            voters, known = mine(rest), rest if hand.joins_rows else rest[:0]
            grounded = hand.ground(rows.take(held), rows.take(known), labels[known])
            problem = cpsl.Problem.of(grounded, voters.votes(values[held]), voters.shares)
            folds.append((problem, labels[held], weights[held]))
        learned = [float(f"{own:.4g}") for own in cpsl.learn_weights(folds).tolist()]
        hand.model.weights.data = hand.model.weights.new_tensor(learned)

    def _settings(self, n_rows: float) -> Settings:
        inputs.check_range(self.confidence, "confidence", 1e-4, 0.5)
        inputs.check_flag(self.learn_weights, "learn_weights")
        auto = isinstance(self.min_cases, str) and self.min_cases == "auto"
        min_cases = max(2, n_rows / _ROWS_PER_CASE) if auto else self.min_cases
        inputs.check_range(min_cases, "min_cases", 1, 1e12)
        return Settings(
            inputs.as_count(self.n_rounds, "n_rounds", 0, 1000),
            min_cases,
            self.confidence,
            inputs.as_seed(self.random_state),
        )

    def _hand(self, rules: Any, columns: Any, classes: Any, ranges: Any, X: Any) -> HandRules:
        with inputs.device_for(self.device, X):
            return HandRules.of(rules, self.functions, self.relations, columns, classes, ranges)

    @property
    def _voters(self) -> cpsl.Voters:
        check_is_fitted(self)
        levels, rules, *others = self.voters_
        return cpsl.Voters(Levels(*levels), RuleSet(*rules), *others)

    @property
    def _joins_rows(self) -> bool:
        check_is_fitted(self)
        return self.known_ is not None and len(self.known_[1]) > 0

    @property
    def n_rules_(self) -> int:
        return len(self._voters.group) + len(parsed(self.hand_rules_))

    @property
    def rules_(self) -> pd.DataFrame:
        return self._describe(np.arange(self.n_rules_))

    @property
    def program_(self) -> str:
        return cpsl_text.program(self._voters, self.columns_, self.classes_, self.hand_rules_)

    @per_partition
    def predict(self, X: Any) -> Any:
        return self._label(inputs.like(X, _decision(self._shares(X))))

    @per_partition
    def predict_proba(self, X: Any) -> Any:
        """The most probable values of ``Class(S, C)``. They sum to one, but are not calibrated."""
        return inputs.like(X, self._shares(X))

    @per_partition
    def predict_table(self, X: Any) -> pd.DataFrame:
        """`prediction`, then each class's value."""
        shares = self._shares(X)
        named = {f"value_{label}": own for label, own in zip(self.classes_, shares.T, strict=True)}
        return pd.DataFrame(
            {"prediction": self._label(_decision(shares)), **named},
            index=X.index if isinstance(X, pd.DataFrame) else None,
        )

    def explain(self, X: Any, top: int | None = 5) -> pd.DataFrame:
        """The rules that act on each row, strongest first: `row`, `rule`, `share` and `text`.

        `share` is a rule's part of their weight. A hand rule counts by how much its ground rules
        prefer one of the row's classes to another. A row with no rule is not listed.
        """
        voters, (table, values) = self._voters, self._encoded(X)
        row, rule = (fired := voters.fired(values)).T.tocsr().nonzero()
        found = pd.DataFrame({"row": row, "rule": rule}, dtype=np.int64)
        found["weight"] = voters.weights[rule]
        if self.known_ is not None and len(values):
            problem, result = self._solve(X, table, values, voters.votes_of(fired))
            by_hand = problem.preferences(result)
            found = pd.concat([found, by_hand.assign(rule=by_hand["rule"] + len(voters.group))])
        return strongest(found, top, self._describe)

    def to_psl(self, X: Any) -> tuple[Model, dict[str, Any], dict[str, Any]]:
        """The model, observations and targets that give `predict_proba` for these rows.

        With hand rules, pass ``skip_unlisted=True`` to `infer`.
        """
        voters, (table, values) = self._voters, self._encoded(X)
        hand, rows = self._query(X, table, values)
        observations, targets = hand.data(*rows)
        observations |= cpsl_text.mined_observations(voters, values, rows[0].names, self.classes_)
        return Model(self.program_, self.functions), observations, targets

    def _encoded(self, X: Any) -> tuple[Any, np.ndarray]:
        table = inputs.to_numpy(self._selected(X, least_rows=0))
        return table, self.columns_.encode(table)

    def _query(self, X: Any, table: Any, values: np.ndarray) -> tuple[HandRules, Any]:
        hand = self._hand(parsed(self.hand_rules_), self.columns_, self.classes_, self.ranges_, X)
        query, nothing = hand.rows(table, values), np.arange(0)
        known, labels = self.known_ or (query.take(nothing), nothing)
        return hand, (query, Rows(*known), labels)

    def _solve(self, X: Any, table: Any, values: np.ndarray, votes: np.ndarray) -> Any:
        hand, rows = self._query(X, table, values)
        problem = cpsl.Problem.of(hand.ground(*rows), votes, self._voters.shares)
        with torch.no_grad():
            result = problem.solve(tolerance=1e-5)
        if not result.converged:
            warnings.warn("inference did not converge; the answers are approximate", stacklevel=4)
        return problem, result

    def _shares(self, X: Any) -> np.ndarray:
        voters, (table, values) = self._voters, self._encoded(X)
        votes = voters.votes(values)
        if self.known_ is None or not len(values):
            return cpsl.settle(votes, voters.shares)
        shares = self._solve(X, table, values, votes)[1].x.view(len(values), -1).numpy(force=True)
        return shares / shares.sum(1, keepdims=True)

    def _describe(self, rules: np.ndarray) -> pd.DataFrame:
        n_mined = len((voters := self._voters).group)
        mined = cpsl_text.describe(voters, self.columns_, self.classes_, rules[rules < n_mined])
        if not len(rules := rules[rules >= n_mined]):
            return mined
        every = parsed(self.hand_rules_)
        cells = [
            (str(own), max(len(own.items) - 1, 0), np.inf if own.weight is None else own.weight)
            for own in (every[rule - n_mined] for rule in rules)
        ]
        hand = pd.DataFrame(cells, pd.Index(rules, name="rule"), ["text", "n_conditions", "weight"])
        return pd.concat([mined.astype({"conclusion": object}), hand])


def _decision(shares: np.ndarray) -> np.ndarray:
    """Rounding errors do not break a tie."""
    return shares.round(9).argmax(1)
