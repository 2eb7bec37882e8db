"""Ready-made functions to serve as predicates."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from torchbelief.tables.columns import as_text

_CELLS_PER_BATCH = 1 << 20


def cosine(vectors: pd.DataFrame) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """A predicate of two row labels: the cosine of their rows, or 0 where that is negative.

    A missing cell counts as 0.

    Examples
    --------
    >>> loans = pd.DataFrame({"ann": {"art": 3, "law": 4}, "bo": {"art": 1}}).T
    >>> cosine(loans)(np.array(["ann"]), np.array(["bo"]))
    array([0.6])
    """
    labels = pd.Index(map(as_text, vectors.index))
    if not labels.is_unique:
        raise ValueError(f"more than one vector is labelled {labels[labels.duplicated()][0]!r}")
    units = np.nan_to_num(vectors.to_numpy(np.float64, na_value=np.nan))
    units = units / np.maximum(np.linalg.norm(units, axis=1, keepdims=True), 1e-300)

    return partial(_similarity, labels, units)


def _similarity(labels: pd.Index, units: np.ndarray, *sides: np.ndarray) -> np.ndarray:
    rows = []
    for constants in sides:
        cells, distinct = pd.factorize(constants)
        if ((found := labels.get_indexer([as_text(own) for own in distinct])) < 0).any():
            raise ValueError(f"there is no vector for '{distinct[found.argmin()]}'")
        rows.append(found[cells])
    n_batches = len(sides[0]) * units.shape[1] // _CELLS_PER_BATCH + 1
    batches = np.array_split(np.stack(rows), n_batches, axis=1)
    return np.concatenate([np.vecdot(units[a], units[b]) for a, b in batches]).clip(0, 1)
