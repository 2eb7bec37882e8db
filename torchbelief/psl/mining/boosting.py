"""Several rule sets, each mined with more weight on the rows that the earlier ones got wrong."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchbelief.psl.mining.coding import Levels
from torchbelief.psl.mining.ruleset import RuleSet
from torchbelief.psl.mining.simplifying import selected, shortened
from torchbelief.psl.mining.tree import tree_paths

_SHARE_OF_COLUMNS = 0.35
_CLEAN_ERROR = 0.05


class Settings(NamedTuple):
    n_rounds: int
    min_cases: float
    confidence: float
    seed: int


class Mined(NamedTuple):
    """Distinct rules, each with the confidence (right + 1) / (support + 2) on the training rows."""

    levels: Levels  # only those that the rules name
    rules: RuleSet
    support: np.ndarray
    n_repeats: np.ndarray  # how many rounds found it
    n_rounds: int
    uncovered: np.ndarray  # the weight of each class among the rows that meet no rule


def mine(
    codes: np.ndarray,
    levels: Levels,
    labels: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    settings: Settings,
) -> Mined:
    """Each miss adds a row's own weight to its emphasis, as in Breiman's arcing.

    It adds less when a round misses many rows, since those are then mostly noise. Later rounds
    try only some columns at each node, so that they differ more. One round is enough if it finds
    no rule, or misses no row. Weights must be positive.
    """
    sets: list[RuleSet] = []
    emphasis, factor = weights, np.ones(len(labels))
    random = np.random.default_rng(settings.seed)

    def draw(n_nodes: int) -> np.ndarray:
        return random.random((n_nodes, len(codes))) < (_SHARE_OF_COLUMNS if sets else 1)

    for _ in range(max(settings.n_rounds, 1)):
        least = settings.min_cases if settings.n_rounds else np.inf
        rules = tree_paths(
            codes, levels, labels, emphasis, n_classes, least, settings.confidence, draw
        )
        rules = shortened(rules, codes, labels, emphasis, settings.confidence)
        rules, missed = selected(rules, codes, levels, labels, emphasis, n_classes)
        sets.append(rules)
        if len(sets) == 1 and not (len(rules.label) and missed.any()):
            break
        error = max(weights @ missed / weights.sum(), _CLEAN_ERROR)
        factor += missed * (_CLEAN_ERROR / error) ** 2
        emphasis = weights * factor * weights.sum() / (weights @ factor)

    rules, n_repeats = RuleSet.join(sets).distinct()
    fired = rules.fired(codes)
    by_class = sparse.csr_array(
        (weights, labels, np.arange(len(labels) + 1)), (len(labels), n_classes)
    )
    counts = (fired @ by_class).toarray()
    support, right = counts.sum(1), counts[np.arange(len(counts)), rules.label]
    rules = rules._replace(confidence=(right + 1) / (support + 2))
    order = np.lexsort([-right.round(6), rules.label])
    alone = np.bincount(fired.indices, minlength=len(labels)) == 0
    uncovered = np.bincount(labels, weights * alone, n_classes)
    n_rounds = sum(len(own.label) > 0 for own in sets)
    return Mined(
        *_coarsened(levels, rules.take(order)),
        support[order],
        n_repeats[order],
        n_rounds,
        uncovered,
    )


def _coarsened(levels: Levels, rules: RuleSet) -> tuple[Levels, RuleSet]:
    """With only the thresholds and the ends of each numeric column, so new rows are coded fast."""
    values, low, high = list(levels.values), rules.low.copy(), rules.high.copy()
    for column in np.flatnonzero(~levels.nominal & (levels.sizes > 0)):
        own = np.flatnonzero(rules.column == column)
        kept = np.unique(np.r_[1, len(values[column]), low[own] - 1, high[own]].clip(1))
        values[column] = values[column][kept - 1]
        low[own], high[own] = (
            np.searchsorted(kept, low[own]) + 1,
            np.searchsorted(kept, high[own]) + 1,
        )
    return Levels(values, levels.nominal), rules._replace(low=low, high=high)
