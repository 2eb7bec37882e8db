"""Growing a binary tree level by level, pruning it, and reading its paths as rules."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
from numba import uint64

from torchbelief.kernels.runtime import helper, kernel
from torchbelief.psl.mining.coding import Levels
from torchbelief.psl.mining.ruleset import MOST_CONDITIONS, RuleSet
from torchbelief.psl.mining.splits import Level, Splits, best_splits

# A row's share below this is dropped, or rows with many gaps would reach every node.
_LEAST_SHARE = 0.01


@helper
def pessimistic_error(errors: float, total: float, confidence: float, z: float) -> float:
    """The upper confidence limit of an error rate: exact for no error, and Wilson's from one."""
    if total <= 1e-9:
        return 1.0
    none = 1 - confidence ** (1 / total)
    rate = min((max(errors, 1.0) + 0.5) / total, 1.0)
    spread = z * math.sqrt(rate * (1 - rate) / total + (z / total) ** 2 / 4)
    some = (rate + z * z / total / 2 + spread) / (1 + z * z / total)
    return none + min(errors, 1.0) * (some - none)


def strictness(confidence: float) -> tuple[float, float]:
    return float(confidence), NormalDist().inv_cdf(1 - confidence)


def tree_paths(
    codes: np.ndarray,
    levels: Levels,
    labels: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    min_cases: float,
    confidence: float,
    draw: Callable[[int], np.ndarray],
) -> RuleSet:
    """A rule for each leaf of the pruned tree. `draw` gives the columns that n nodes try."""
    splits, counts = _grow(codes, levels, labels, weights, n_classes, min_cases, draw)
    # Nodes are numbered by level, so the k-th one that splits has the children 2k + 1 and 2k + 2.
    parents = np.flatnonzero(splits.column >= 0)
    stays = np.zeros(len(counts), bool)
    _prune(
        parents, counts.max(1), counts.sum(1), *strictness(confidence), np.empty(len(counts)), stays
    )
    leaves = np.flatnonzero(~stays & np.r_[False, stays[parents].repeat(2)])

    owners, steps, places, nodes = [], [], np.arange(len(leaves)), leaves
    while len(nodes):
        owners.append(places)
        steps.append(nodes)
        above = parents[(nodes - 1) // 2]
        places, nodes = places[above > 0], above[above > 0]
    owner, step = (np.concatenate([np.empty(0, int), *own]) for own in (owners, steps))
    node, is_left = parents[(step - 1) // 2], step % 2 == 1
    column = splits.column[node]
    # Of a path's bounds on one side of a number, the last is the tightest.
    key = np.where(levels.nominal[column], -1 - step, 2 * column + is_left)
    kept = np.unique(owner * 2**40 + key + 2**39, return_index=True)[1]
    owner, node, is_left, column = owner[kept], node[kept], is_left[kept], column[kept]

    cut = _cuts(splits, levels, np.flatnonzero(stays))[node]
    subset = np.where(is_left[:, None], splits.subset[node], ~splits.subset[node])
    subset[:, 0] &= ~np.uint64(1)
    return RuleSet(
        np.searchsorted(owner, np.arange(len(leaves) + 1)),
        column,
        np.where(levels.nominal[column], 0, np.where(is_left, 1, cut + 1)),
        np.where(is_left, cut, levels.sizes[column]),
        subset,
        counts[leaves].argmax(1),
        np.zeros(len(leaves)),
    )


def _grow(
    codes: np.ndarray,
    levels: Levels,
    labels: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    min_cases: float,
    draw: Callable[[int], np.ndarray],
) -> tuple[Splits, np.ndarray]:
    rows, sizes = np.flatnonzero(weights).astype(np.uint32), levels.sizes
    counts = np.bincount(labels, weights, n_classes)[None]
    level = Level(
        np.array([0, len(rows)]), rows, labels[rows].astype(np.uint32), weights[rows], counts
    )
    found = []
    for depth in range(MOST_CONDITIONS + 1):
        least = min_cases if depth < MOST_CONDITIONS else math.inf
        splits = best_splits(codes, sizes, levels.nominal, level, least, draw(len(level.counts)))
        found.append((*splits, level.counts))
        if not (n_children := 2 * int((splits.column >= 0).sum())):
            break
        room = (np.empty(2 * len(level.rows), own.dtype) for own in level[1:4])
        starts, empty = np.zeros(n_children + 1, np.int64), np.zeros((n_children, n_classes))
        children = Level._make([starts, *room, empty])
        _descend(codes, levels.nominal, weights, level, splits, children)
        level = children._replace(rows=children.rows[: children.starts[-1]])
    *tests, counts = map(np.concatenate, zip(*found, strict=True))
    return Splits(*tests), counts


@kernel
def _descend(
    codes: Any, nominal: Any, whole: Any, level: Level, splits: Splits, children: Level
) -> None:
    child, end = 0, 0
    for node in range(len(splits.column)):
        column = splits.column[node]
        for side in range(2 if column >= 0 else 0):
            share = 1 - splits.left_share[node] if side else splits.left_share[node]
            for entry in range(level.starts[node], level.starts[node + 1]):
                row, weight = level.rows[entry], level.weights[entry]
                code = codes[column, row]
                if code == 0:
                    weight *= share
                    goes = weight > _LEAST_SHARE * whole[row]
                elif nominal[column]:
                    goes = (splits.subset[node, code >> 6] >> uint64(code & 63)) & uint64(1) != side
                else:
                    goes = (code <= splits.ranks[node, 0]) != side
                children.rows[end], children.labels[end] = row, level.labels[entry]
                children.weights[end] = weight
                end += goes
            for entry in range(children.starts[child], end):
                children.counts[child, children.labels[entry]] += children.weights[entry]
            child += 1
            children.starts[child] = end


@kernel
def _prune(
    parents: Any, right: Any, total: Any, confidence: float, z: float, errors: Any, stays: Any
) -> None:
    """Mark the nodes that still split: their subtree promises fewer errors than a leaf would."""
    for node in range(len(total)):
        wrong = total[node] - right[node]
        errors[node] = total[node] * pessimistic_error(wrong, total[node], confidence, z)
    for index in range(len(parents) - 1, -1, -1):
        below = errors[2 * index + 1] + errors[2 * index + 2]
        if below + 0.1 < errors[parents[index]]:
            errors[parents[index]], stays[parents[index]] = below, True
    for index in range(len(parents)):
        if not stays[parents[index]]:
            stays[2 * index + 1] = stays[2 * index + 2] = False


def _cuts(splits: Splits, levels: Levels, nodes: np.ndarray) -> np.ndarray:
    """The largest rank up to the middle of each test's gap, so a threshold is a training value."""
    cuts = np.zeros(len(splits.column), np.int64)
    for column in np.unique(splits.column[nodes]):
        own, values = nodes[splits.column[nodes] == column], levels.values[column]
        low, high = splits.ranks[own].T
        middle = np.searchsorted(values, (values[low - 1] + values[high - 1]) / 2, "right")
        cuts[own] = np.clip(middle, low, high - 1)
    return cuts
