"""Scores of inferred values against the truth."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torchbelief.psl.atoms import Atoms, Relation
from torchbelief.psl.joins import Index
from torchbelief.tables.columns import listing

# The first metric of each is the one that a search maximises, unless another is named.
METRICS = {
    "Discrete": [
        "f1",
        "accuracy",
        "positive_precision",
        "positive_recall",
        "negative_precision",
        "negative_recall",
    ],
    "Continuous": ["mse", "mae", "rmse"],
    "Categorical": ["accuracy"],
    "AUC": ["auroc", "positive_auprc", "negative_auprc"],
}
# Values this close are a tie: the solver cannot tell them apart.
_TIE = 1e-6


def java_name(name: Any, known: Iterable[str], what: str, suffix: str = "") -> str:
    """One of `known`, given in any case, and with or without its Java package and `suffix`."""
    short = str(name).rpartition(".")[2].lower().removesuffix(suffix.lower())
    for candidate in known:
        if candidate.lower() == short:
            return candidate
    raise ValueError(f"the {what} {name!r} is not supported; choose from {listing(list(known))}")


@dataclass
class Evaluator:
    """One of PSL's four evaluators.

    Parameters
    ----------
    kind : {"Discrete", "Continuous", "Categorical", "AUC"}
        Java's class names serve too.
    predicate : str, optional
        Needed if several have truth.
    metric : str, optional
        The one that a search for weights goes by.
    threshold : float
        Values from here up are positive.
    categories : sequence of int
        The arguments that name the category.
    include_observed : bool
        Also score observed atoms that have truth.
    close_truth : bool
        Count a target without truth as false.
    """

    kind: str
    predicate: str | None = None
    metric: str | None = None
    threshold: float = 0.5
    categories: Sequence[int] = (-1,)
    include_observed: bool = False
    close_truth: bool = False

    def __post_init__(self) -> None:
        self.kind = java_name(self.kind, METRICS, "evaluator", "Evaluator")
        self.metric = java_name(self.metric or METRICS[self.kind][0], METRICS[self.kind], "metric")
        if not 0 <= self.threshold <= 1:
            raise ValueError(f"the threshold must be from 0 to 1; found {self.threshold}")

    def score(self, metrics: dict[str, float]) -> float:
        """More is better."""
        return metrics[str(self.metric)] * (-1 if self.kind == "Continuous" else 1)

    def metrics(self, atoms: Atoms, values: np.ndarray, truth: Any) -> dict[str, float]:
        keys = [key for key in truth.n_unlisted if (self.predicate or key).upper() == key]
        if len(keys) != 1:
            raise ValueError(
                f"an evaluator needs one predicate with truth; found {self.predicate!r}, "
                f"and truth for {listing(list(truth.n_unlisted)) or 'none'}"
            )
        relation = atoms.relations[keys[0]]
        ids = relation.ids if self.include_observed else relation.ids[: relation.n_targets]
        found, wanted = values[ids], truth.values[ids]
        if self.close_truth:
            wanted[np.isnan(wanted) & (ids < atoms.n_targets)] = 0
        if not (labelled := ~np.isnan(wanted)).any():
            raise ValueError(f"no target of {relation.name} has a true value")
        if self.kind == "Categorical":
            n_true = (wanted == 1).sum() + truth.n_unlisted[keys[0]]
            scores = [_ratio(self._credit(relation, found)[wanted == 1].sum(), n_true)]
        else:
            scores = self._paired(found[labelled], wanted[labelled])
        return dict(zip(METRICS[self.kind], map(float, scores), strict=True))

    def _paired(self, found: np.ndarray, wanted: np.ndarray) -> list[float]:
        true = wanted >= self.threshold
        if self.kind == "Continuous":
            error = found - wanted
            return [np.mean(error**2), np.mean(abs(error)), np.mean(error**2) ** 0.5]
        if self.kind == "AUC":
            (auroc, positive), (_, negative) = _areas(found, true), _areas(-found, ~true)
            return [auroc, positive, negative]
        tn, fp, fn, tp = np.bincount(2 * true + (found >= self.threshold - _TIE), minlength=4)
        pairs = [(2 * tp, fp + fn), (tp + tn, fp + fn), (tp, fp), (tp, fn), (tn, fn), (tn, fp)]
        return [_ratio(right, right + wrong) for right, wrong in pairs]

    def _credit(self, relation: Relation, found: np.ndarray) -> np.ndarray:
        """1 for the largest atom of each group; ties share it, as a coin would on average."""
        arity = len(relation.codes)
        if not all(-arity <= place < arity for place in self.categories):
            raise ValueError(f"{relation.name} has no argument at {list(self.categories)}")
        others = np.delete(relation.codes[:, : len(found)], list(self.categories), 0)
        groups = Index(others, len(found)).groups
        largest = np.zeros(groups.max() + 1)
        np.maximum.at(largest, groups, found)
        best = found >= largest[groups] - _TIE
        return best / np.bincount(groups, best)[groups]


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _areas(scores: np.ndarray, true: np.ndarray) -> tuple[float, float]:
    """Under the ROC and the precision-recall curve, by trapezoids. Tied scores are one point."""
    which = np.unique(-np.round(scores / _TIE), return_inverse=True)[1]
    tp, fp = (np.r_[0, np.bincount(which, own).cumsum()] for own in (true, ~true))
    precision = np.r_[1, tp[1:] / (tp + fp)[1:]]
    auroc = np.trapezoid(tp, fp) / (tp[-1] * fp[-1]) if tp[-1] and fp[-1] else np.nan
    return float(auroc), _ratio(float(np.trapezoid(precision, tp)), tp[-1])
