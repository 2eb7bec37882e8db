"""From a tree's paths to a short rule set: drop conditions, then drop whole rules."""

import math
from typing import Any

import numpy as np
from scipy.special import gammaln

from torchbelief.kernels.bits import unpack
from torchbelief.kernels.runtime import helper, kernel, run_in_parts
from torchbelief.psl.mining.coding import Levels
from torchbelief.psl.mining.ruleset import MOST_CONDITIONS, RuleSet, any_below, count_failures
from torchbelief.psl.mining.tree import pessimistic_error, strictness

# Many rule sets say the same, so a plain count of bits overstates what a rule costs.
_THEORY_SHARE = 0.25
# The cost of a row that meets no rule, where a wrong answer costs 1.
_UNCOVERED = 0.75
_MOST_PASSES = 8


def shortened(
    rules: RuleSet, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray, confidence: float
) -> RuleSet:
    """Each rule without the conditions that do not lower its pessimistic error.

    Its confidence is (right + 1) / (covered + 2).
    """
    keep, strict = np.ones(len(rules.column), bool), strictness(confidence)

    def task(first: int, last: int) -> None:
        failed = np.full((2, len(labels) // 8 * 8 + 8), 2, np.uint8)
        scratch = (
            failed[0],
            failed[0].view(np.uint64),
            failed[1],
            np.empty((MOST_CONDITIONS + 1, 2)),
        )
        _shorten(rules, codes, labels, weights, *strict, *scratch, keep, first, last)

    run_in_parts(task, len(rules.label), 20 * len(labels), 64)
    return rules.with_conditions(keep)


@kernel
def _shorten(
    rules: RuleSet,
    codes: Any,
    labels: Any,
    weights: Any,
    confidence: float,
    z: float,
    failed: Any,
    words: Any,
    culprit: Any,
    tally: Any,
    keep: Any,
    first: int,
    last: int,
) -> None:
    # `culprit` sums the numbers of a row's failed conditions, so it names the only one.
    for rule in range(first, last):
        start, size = rules.starts[rule], rules.starts[rule + 1] - rules.starts[rule]
        failed[: len(labels)], culprit[:] = 0, 0
        for place in range(size):
            _count(rules, start, place, codes, failed, culprit, 1)
        for n_left in range(size, 0, -1):
            tally[: size + 1] = 0.0
            for word in range(len(words)):
                if any_below(words[word], 2):
                    for row in range(8 * word, 8 * word + 8):
                        if failed[row] < 2:
                            tally[culprit[row], 0] += weights[row]
                            tally[culprit[row], 1] += weights[row] * (
                                labels[row] != rules.label[rule]
                            )
            total, errors = tally[0, 0], tally[0, 1]
            rules.confidence[rule] = (total - errors + 1) / (total + 2)
            best, least = -1, pessimistic_error(errors, total, confidence, z) + 1e-12
            for place in range(size if n_left > 1 else 0):
                if keep[start + place]:
                    wider = errors + tally[place + 1, 1], total + tally[place + 1, 0]
                    error = pessimistic_error(wider[0], wider[1], confidence, z)
                    if error < least:
                        best, least = place, error
            if best < 0:
                break
            keep[start + best] = False
            _count(rules, start, best, codes, failed, culprit, -1)


@helper
def _count(
    rules: RuleSet, start: int, place: int, codes: Any, failed: Any, culprit: Any, sign: int
) -> None:
    column = codes[rules.column[start + place]]
    count_failures(rules, start + place, column, failed, sign)
    count_failures(rules, start + place, column, culprit, sign * (place + 1))


def selected(
    rules: RuleSet,
    codes: np.ndarray,
    levels: Levels,
    labels: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
) -> tuple[RuleSet, np.ndarray]:
    """The rules that, with their errors, take the fewest bits to describe; and the rows missed."""
    rules = rules.take(np.argsort(rules.confidence, kind="stable"))
    fired = rules.fired(codes)
    votes, total = rules.votes(fired, n_classes), weights.sum()
    wrong = weights @ (votes.argmax(1) != labels)
    # Pointing out an error says which row it is, and which class instead.
    error_bits = max(math.log2((total - wrong + 1) / (wrong + 1)), 1.0) + math.log2(
        max(n_classes - 1, 1)
    )
    costs = _THEORY_SHARE * _bits(rules, levels) / error_bits
    keep, cover = (
        np.ones(len(costs), bool),
        (fired.indptr.astype(np.int64), fired.indices.astype(np.int32)),
    )
    loss = np.empty(len(labels))
    _climb(rules, *cover, costs, labels, weights, votes, loss, keep)
    return rules.take(np.flatnonzero(keep)), loss > 0


def _bits(rules: RuleSet, levels: Levels) -> np.ndarray:
    sizes = levels.sizes[rules.column]
    members = unpack(rules.subset, 64 * rules.subset.shape[1])
    chosen = (members & (np.arange(members.shape[1]) <= sizes[:, None])).sum(1)
    subsets = (gammaln(sizes + 1) - gammaln(chosen + 1) - gammaln(sizes - chosen + 1)) / math.log(2)
    each = math.log2(len(levels.values)) + np.where(rules.low == 0, subsets, 1 + np.log2(sizes) / 2)
    # The order of a rule's conditions says nothing.
    orders = gammaln(np.diff(rules.starts) + 1) / math.log(2)
    return np.maximum(np.bincount(rules.owner, each, len(rules.label)) - orders, 1)


@kernel
def _climb(
    rules: RuleSet,
    starts: Any,
    rows: Any,
    costs: Any,
    labels: Any,
    weights: Any,
    votes: Any,
    loss: Any,
    keep: Any,
) -> None:
    """Drop a rule, or take it back, while that lowers the cost of the rules and their errors."""
    for row in range(len(labels)):
        loss[row] = _loss(votes[row], labels[row], 0, 0.0)
    for _ in range(_MOST_PASSES):
        changed = False
        for rule in range(len(keep)):
            sign, label = -1.0 if keep[rule] else 1.0, rules.label[rule]
            covered, vote = rows[starts[rule] : starts[rule + 1]], sign * rules.confidence[rule]
            change = sign * costs[rule]
            for row in covered:
                change += weights[row] * (_loss(votes[row], labels[row], label, vote) - loss[row])
            if change < 0:
                keep[rule], changed = not keep[rule], True
                for row in covered:
                    loss[row] = _loss(votes[row], labels[row], label, vote)
                    votes[row, label] += vote
        if not changed:
            break


@helper
def _loss(votes: Any, truth: int, label: int, extra: float) -> float:
    """Of one row, if `label` had an `extra` vote."""
    own, rival = votes[truth] + extra * (truth == label), 0.0
    for other in range(len(votes)):
        rival = max(rival, 0.0 if other == truth else votes[other] + extra * (other == label))
    if max(own, rival) < 1e-9:
        return _UNCOVERED
    return 0.0 if own > rival + 1e-9 else 1.0
