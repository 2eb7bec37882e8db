"""What a user of pandas, NumPy and SciPy would write in place of `tb.rough`.

X holds small whole numbers, and y is a function of them.
"""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform


def _blocks(X, columns):
    if len(columns) == 0:
        return np.zeros(len(X), int)
    rows = np.ascontiguousarray(np.asarray(X, np.uint8)[:, columns])
    return np.unique(rows.view(f"V{len(columns)}")[:, 0], return_inverse=True)[1]


def _counts(blocks, y):
    """(blocks, classes)."""
    n_classes = y.max() + 1
    cells = np.bincount(blocks * n_classes + y, minlength=(blocks.max() + 1) * n_classes)
    return cells.reshape(-1, n_classes)


def positive_region(X, y, columns):
    blocks = _blocks(X, columns)
    return (np.count_nonzero(_counts(blocks, y), 1) == 1)[blocks]


def approximations(X, y, columns):
    blocks = _blocks(X, columns)
    upper = (_counts(blocks, y) > 0)[:, pd.unique(y)]
    lower = upper & (upper.sum(1, keepdims=True) == 1)
    return pd.DataFrame(lower[blocks]), pd.DataFrame(upper[blocks])


def dependency(X, y, columns):
    return positive_region(X, y, columns).mean()


def positive_count(X, y, subsets):
    X = np.asarray(X, np.uint8)
    return np.array([positive_region(X, y, np.flatnonzero(own)).sum() for own in subsets])


def fitness(X, y, subsets):
    shortfall = 0.9 - positive_count(X, y, subsets) / len(y)
    return 2 * (1 - subsets.mean(1)) / (1 + np.exp(15 * shortfall))


def significance(X, y):
    return 1 - positive_count(X, y, ~np.eye(X.shape[1], dtype=bool)) / len(y)


def core(X, y):
    return np.flatnonzero(significance(X, y))


def reducts(X, y):
    """Supersets of the core, the shortest first, but none of a reduct."""
    X, found = np.asarray(X, np.uint8), []
    needed = set(core(X, y).tolist())
    others = sorted(set(range(X.shape[1])) - needed)
    for size in range(len(others) + 1):
        for subset in map(needed.union, combinations(others, size)):
            if not any(map(subset.issuperset, found)) and dependency(X, y, [*subset]) == 1:
                found.append(sorted(subset))
    return sorted(found, key=lambda own: (len(own), own))


def _pruned(X, y, order):
    for column in order[::-1]:
        if dependency(X, y, rest := [own for own in order if own != column]) == 1:
            order = rest
    return sorted(order)


def greedy_reduct(X, y):
    X, blocks, order = np.asarray(X, np.uint8), np.zeros(len(y), int), []
    n_codes = int(X.max()) + 1

    def purity(blocks):
        counts = _counts(blocks, y)
        return round(((counts**2).sum(1) / counts.sum(1).clip(1)).sum(), 8)

    while purity(blocks) < len(y):
        order.append(int(np.argmax([purity(blocks * n_codes + own) for own in X.T])))
        blocks = _blocks(X, order)
    return _pruned(X, y, order)


def johnson_reduct(X, y):
    X, order = np.asarray(X, np.uint8), []
    first, second = np.nonzero(y[:, None] < y)
    words = np.packbits(X[first] != X[second], 1)
    distinct = np.unique(words.view(f"V{words.shape[1]}")).view(np.uint8)
    sets = np.unpackbits(distinct.reshape(-1, words.shape[1]), 1, X.shape[1])
    while len(sets):
        order.append(int(sets.sum(0).argmax()))
        sets = sets[sets[:, order[-1]] == 0]
    return _pruned(X, y, order)


def discernibility_matrix(X, y):
    X = np.asarray(X, np.uint8)
    return (X[:, None] != X) & (y[:, None] != y)[..., None]


def distances(X):
    return squareform(pdist(X))
