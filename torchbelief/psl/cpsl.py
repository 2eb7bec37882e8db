"""C-PSL: mined rules and hand rules in one program, which gives each row a share of each class.

A mined rule's ground rules each hold one target, so together they are a parabola in it. They
reach the solver in that form; the printed program spells out the same thing as PSL.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchbelief.psl.grounded import Grounded
from torchbelief.psl.inference import Inference
from torchbelief.psl.learning import SOLVER, Options, sign_descent
from torchbelief.psl.mining import Levels, RuleSet, Settings, mine
from torchbelief.psl.steps import distance

CLASS, SHARE = "Class", "DefaultShare"
PRIOR_WEIGHT = 0.1
PRIOR = f"{PRIOR_WEIGHT}: {CLASS}(S, C) = {SHARE}(C) ^2"
ONE_CLASS = f"{CLASS}(S, +C) = 1 ."
_ROWS_PER_CHUNK = 1 << 16


class Voters(NamedTuple):
    """Mined rules, and what each adds to the weight behind its class.

    The rules of a `group` test the same columns for the same class. They are one PSL rule, whose
    weight is their mean confidence over the number of rounds.
    """

    levels: Levels
    rules: RuleSet
    support: np.ndarray
    n_repeats: np.ndarray
    group: np.ndarray
    group_weights: np.ndarray
    shares: np.ndarray  # of the classes, for a row that meets no rule

    @classmethod
    def mine(
        cls,
        values: np.ndarray,
        nominal: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        n_classes: int,
        settings: Settings,
    ) -> "Voters":
        levels = Levels.of(values, nominal)
        found = mine(levels.codes(values), levels, labels, weights, n_classes, settings)
        group, repeats = found.rules.groups(), found.n_repeats
        means = np.bincount(group, repeats * found.rules.confidence) / np.bincount(group, repeats)
        shares = (
            found.uncovered + n_classes * np.bincount(labels, weights, n_classes) / weights.sum()
        )
        group_weights = (means / max(found.n_rounds, 1)).round(4).clip(1e-4)
        return cls(
            found.levels,
            found.rules,
            found.support,
            repeats,
            group,
            group_weights,
            shares / shares.sum(),
        )

    @property
    def weights(self) -> np.ndarray:
        return self.group_weights[self.group] * self.n_repeats

    def fired(self, values: np.ndarray) -> Any:
        return self.rules.fired(self.levels.codes(values, self.rules.column))

    def votes(self, values: np.ndarray) -> np.ndarray:
        chunks = np.array_split(values, len(values) // _ROWS_PER_CHUNK + 1)
        return np.concatenate([self.votes_of(self.fired(own)) for own in chunks])

    def votes_of(self, fired: Any) -> np.ndarray:
        return self.rules._replace(confidence=self.weights).votes(fired, len(self.shares))


def settle(votes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    r"""The most probable state without hand rules: for each row, on the simplex,

    .. math:: \arg\min_x \sum_c V_c (1 - x_c)^2 + p (x_c - s_c)^2
    """
    pull, give = votes + PRIOR_WEIGHT * shares, 1 / (votes + PRIOR_WEIGHT)
    rows, level = np.arange(len(votes)), np.full(len(votes), -np.inf)
    while len(rows):  # each pass rules out more classes, so there are at most as many passes
        own = pull[rows]
        active = give[rows] * (own > level[rows, None])
        raised = (np.vecdot(active, own) - 1) / active.sum(1)
        moved = raised > level[rows]
        level[rows[moved]], rows = raised[moved], rows[moved]
    return (pull - level[:, None]).clip(0) * give


class Problem(NamedTuple):
    """Hand rules, grounded with each row's classes as targets; and the mined rules' parabolas."""

    grounded: Grounded
    parabola: tuple[Tensor, Tensor]
    n_classes: int

    @classmethod
    def of(cls, grounded: Grounded, votes: np.ndarray, shares: np.ndarray) -> "Problem":
        parts = 2 * (votes + PRIOR_WEIGHT), -2 * (votes + PRIOR_WEIGHT * shares)
        curvature, slope = (grounded.model.weights.new_tensor(own.ravel()) for own in parts)
        return cls(grounded, (curvature, slope), len(shares))

    def solve(self, weights: Tensor | None = None, **options: Any) -> Inference:
        every = self.grounded.model.rule_weights(weights)
        return self.grounded.minimum(every, parabola=self.parabola, **options)

    def preferences(self, result: Inference) -> pd.DataFrame:
        """`row`, `rule` and `weight`: how much a hand rule prefers one class to another."""
        ground, x = self.grounded.ground_rules, result.atom_values
        entries = ground.matrix[:, : self.grounded.n_targets].tocoo()
        entries.sum_duplicates()
        rule = ground.owners(entries.row)
        at_zero = (ground.matrix @ x + ground.constants)[entries.row] - entries.data * x[
            entries.col
        ]
        squared, equality = np.array([(own.squared, own.equality) for own in ground.rules])[rule].T
        costs = [distance(at_zero + own, equality) ** (1 + squared) for own in (0, entries.data)]
        gains = result.solved.weights.numpy(force=True)[rule] * (costs[0] - costs[1])
        row, label = np.divmod(entries.col.astype(np.int64), self.n_classes)
        pairs, which = np.unique(row * len(ground.rules) + rule, return_inverse=True)
        sums = np.zeros((len(pairs), self.n_classes))
        np.add.at(sums, (which, label), gains)
        row, rule = np.divmod(pairs, len(ground.rules))
        return pd.DataFrame({"row": row, "rule": rule, "weight": np.ptp(sums, axis=1)}).query(
            "weight > 1e-9"
        )


def learn_weights(folds: Sequence[tuple[Problem, np.ndarray, np.ndarray]]) -> Tensor:
    """Hand weights with the least squared error on held-out rows: (problem, labels, weights)."""
    start = folds[0][0].grounded.model.weights.detach()
    results: list[Any] = [None] * len(folds)

    def loss(weights: Tensor) -> Tensor:
        total = start.new_zeros(())
        for fold, (problem, labels, counts) in enumerate(folds):
            results[fold] = problem.solve(weights, start=results[fold], smoothing=0.03, **SOLVER)
            truth = start.new_tensor(np.eye(problem.n_classes)[labels])
            errors = (results[fold].x.view_as(truth) - truth).square().sum(1)
            total = total + start.new_tensor(counts) @ errors
        return total

    free = torch.ones_like(start, dtype=torch.bool)
    return sign_descent(loss, start, free, Options(), scaled=True)
