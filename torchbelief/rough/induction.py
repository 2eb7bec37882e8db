"""Minimal sound rules: each row's core values, expanded until no opponent matches.

A row's *allies* share its generalized decision; its *opponents* have a label outside that. Sets of
rows are packed into words. A rule is a code for each attribute, or -1 for no condition.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from torchbelief.kernels.bits import count_bits, pack, pop_bit, unpack
from torchbelief.kernels.runtime import helper, kernel
from torchbelief.rough.pawlak import generalized_decisions
from torchbelief.rough.planes import Planes

MAX_BITS = 2**33
# The kernels return to Python this often, which is where Ctrl-C is heard.
_WORDS_PER_CALL = 2**22
_WORDS_PER_MATCH = 2**20
_ONE = np.uint64(1)


class Rules(NamedTuple):
    conditions: np.ndarray  # (R, m)
    counts: np.ndarray  # (R, N): the matching training rows of each class


class _Rows(NamedTuple):
    value: Any  # (n, m): each cell's row of `holders`
    holders: Any  # (values, words): the rows that have each value
    decision: Any  # (n,)
    allies: Any  # (decisions, words)
    opponents: Any  # (decisions, words)


def core_values(codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(n, m): the cells without which a row would match an opponent."""
    planes, n_classes = Planes(codes), int(labels.max()) + 1

    def n_labels(subset: np.ndarray) -> np.ndarray:
        blocks = planes.blocks(subset)
        owners = np.unique(blocks.astype(np.int64) * n_classes + labels) // n_classes
        return np.bincount(owners)[blocks]

    whole, others = n_labels(np.ones(len(codes), bool)), ~np.eye(len(codes), dtype=bool)
    found = [n_labels(subset) > whole for subset in others]
    return np.ascontiguousarray(np.reshape(found, codes.shape).T, bool)


def minimal_rules(codes: np.ndarray, labels: np.ndarray, certain: bool) -> Rules:
    """From codes (m, n). With `certain`, only the rows of the positive region get rules."""
    n_rows, n_classes = len(labels), int(labels.max()) + 1
    decision, sets = generalized_decisions(Planes(codes).blocks(np.ones(len(codes), bool)), labels)
    sizes = codes.max(1, initial=0).astype(np.int64) + 1
    if (sizes.sum() + 2 * len(sets)) * n_rows > MAX_BITS:
        raise ValueError(
            f"{n_rows:,} rows by {sizes.sum() + 2 * len(sets):,} values and decisions are over the "
            f"limit of {MAX_BITS:,}; drop any identifier column, or use fewer rows"
        )
    holders, value = _holders(codes.T, sizes)
    by_class = _holders(labels[:, None], np.array([n_classes]))[0]
    opponents = [np.bitwise_or.reduce(by_class[list(own)]) ^ by_class[-1] for own in sets]
    allies = _holders(decision[:, None], np.array([len(sets)]))[0]
    rows = _Rows(value, holders, decision, allies, np.array(opponents))

    chosen, covers = core_values(codes, labels), np.zeros(n_rows, np.int32)
    wanted = decision < (n_classes if certain else len(sets))
    support, scratch = np.zeros(n_rows, np.int64), np.empty((2, holders.shape[1]), np.uint64)
    added, step = (
        np.empty(len(codes), np.int64),
        max(1, _WORDS_PER_CALL // (holders.shape[1] * (len(codes) + 1))),
    )
    made = []
    for expand in False, True:
        todo = np.flatnonzero(wanted & (covers == 0))
        for part in np.split(todo, range(step, len(todo), step)):
            _cover(rows, part, expand, chosen, covers, support, scratch, added)
        made.append(todo[support[todo] > 0])
    seeds = np.concatenate(made)
    weakest = seeds[::-1][support[seeds[::-1]].argsort(kind="stable")]
    for part in np.split(weakest, range(step, len(weakest), step)):
        _drop_covered(rows, part, chosen, covers, support, scratch[0])
    seeds = seeds[support[seeds] > 0]

    conditions = np.where(chosen[seeds], codes.T[seeds], -1)
    counts = np.zeros((len(seeds), n_classes), np.int64)
    for row, rule in matches(conditions, codes.T):
        np.add.at(counts, (rule, labels[row]), 1)
    return Rules(conditions, counts)


def matches(conditions: np.ndarray, codes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of the pairs of a row of `codes` (n, m) and a rule that it matches."""
    sizes = conditions.max(0, initial=0).astype(np.int64) + 2
    # The last value stands for all that no rule names, and the last holder for no condition.
    index = np.where(conditions < 0, -1, conditions + sizes.cumsum() - sizes)
    step = 64 * max(1, min(1024, _WORDS_PER_MATCH // (len(conditions) + int(sizes.sum()) + 1)))
    for start in range(0, len(codes), step):
        own = codes[start : start + step]
        holders = _holders(np.where((own < 0) | (own >= sizes), sizes - 1, own), sizes)[0]
        words = np.tile(holders[-1], (len(conditions), 1))
        for column in index.T:
            words &= holders[column]
        rule, word = words.nonzero()
        pair, bit = unpack(words[rule, word, None], 64).nonzero()
        yield start + word[pair] * 64 + bit, rule[pair]


def _holders(codes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have each value of each column, and last all rows; and each cell's value."""
    value = np.ascontiguousarray(codes + (sizes.cumsum() - sizes), np.int32)
    everything = pack(np.ones(len(codes), bool))
    holders = np.zeros((sizes.sum() + 1, len(everything)), np.uint64)
    _set_bits(value, holders)
    holders[-1] = everything
    return holders, value


@kernel
def _set_bits(value: Any, holders: Any) -> None:
    for row in range(len(value)):
        for own in value[row]:
            holders[own, row // 64] |= _ONE << np.uint64(row % 64)


@helper
def _is_safe(rows: _Rows, row: int, chosen: Any) -> bool:
    opponents = rows.opponents[rows.decision[row]]
    for word in range(len(opponents)):
        bits = opponents[word]
        for attribute in range(len(chosen)):
            if chosen[attribute]:
                bits &= rows.holders[rows.value[row, attribute], word]
        if bits:
            return False
    return True


@helper
def _narrow(words: Any, by: Any) -> None:
    for word in range(len(words)):
        words[word] &= by[word]


@helper
def _matching(rows: _Rows, row: int, chosen: Any, among: Any, words: Any) -> None:
    for word in range(len(words)):
        words[word] = among[rows.decision[row], word]
    for attribute in range(len(chosen)):
        if chosen[attribute]:
            _narrow(words, rows.holders[rows.value[row, attribute]])


@helper
def _count(words: Any, within: Any) -> int:
    count = 0
    for word in range(len(words)):
        count += count_bits(words[word] & within[word])
    return count


@helper
def _add_to_rows(words: Any, covers: Any, change: int) -> int:
    """Returns the least cover of these rows, after the change."""
    least = 2**31
    for word in range(len(words)):
        rest = words[word]
        while rest:
            bit, rest = pop_bit(rest)
            covers[word * 64 + bit] += change
            least = min(least, covers[word * 64 + bit])
    return least


@helper
def _expand(rows: _Rows, row: int, chosen: Any, scratch: Any, added: Any) -> None:
    """Add the values that leave the largest share of allies, then drop any that is spare."""
    allies, opponents, n_added = scratch[0], scratch[1], 0
    _matching(rows, row, chosen, rows.allies, allies)
    _matching(rows, row, chosen, rows.opponents, opponents)
    n_opponents = _count(opponents, opponents)
    while n_opponents:
        best, best_p, best_q = -1, 0, 1
        for attribute in range(len(chosen)):
            if not chosen[attribute]:
                holders = rows.holders[rows.value[row, attribute]]
                p, q = _count(allies, holders), _count(opponents, holders)
                lead = p * best_q - best_p * q
                if q < n_opponents and (lead > 0 or (lead == 0 and p > best_p)):
                    best, best_p, best_q = attribute, p, q
        chosen[best], added[n_added], n_added, n_opponents = True, best, n_added + 1, best_q
        _narrow(allies, rows.holders[rows.value[row, best]])
        _narrow(opponents, rows.holders[rows.value[row, best]])
    for index in range(n_added - 2, -1, -1):
        chosen[added[index]] = False
        chosen[added[index]] = not _is_safe(rows, row, chosen)


@kernel
def _cover(
    rows: _Rows,
    todo: Any,
    expand: bool,
    chosen: Any,
    covers: Any,
    support: Any,
    scratch: Any,
    added: Any,
) -> None:
    """Make a rule of each row that is not yet covered: of its safe core values, or by expanding."""
    for row in todo:
        if covers[row] or not (expand or _is_safe(rows, row, chosen[row])):
            continue
        if expand:
            _expand(rows, row, chosen[row], scratch, added)
        _matching(rows, row, chosen[row], rows.allies, scratch[0])
        support[row] = _count(scratch[0], scratch[0])
        _add_to_rows(scratch[0], covers, 1)


@kernel
def _drop_covered(
    rows: _Rows, seeds: Any, chosen: Any, covers: Any, support: Any, words: Any
) -> None:
    for row in seeds:
        _matching(rows, row, chosen[row], rows.allies, words)
        if _add_to_rows(words, covers, -1) > 0:
            support[row] = 0
        else:
            _add_to_rows(words, covers, 1)
