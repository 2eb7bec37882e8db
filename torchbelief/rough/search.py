"""All reducts of a system, and Johnson's."""

import numpy as np
import pandas as pd

from torchbelief.kernels.bits import pack, unpack
from torchbelief.rough.hitting import minimal_hitting_sets, without_supersets
from torchbelief.rough.pawlak import Partitions
from torchbelief.rough.systems import System

METHODS = ("auto", "pairs", "lazy")
MAX_DISTINCT_SETS = 2**24
_SETS_PER_TEST, _FAILURES_PER_ROUND = 16, 64


def all_reducts(system: System, required: np.ndarray, method: str, most: int) -> np.ndarray:
    """Masks of the minimal preserving supersets of `required`; or `most` of them."""
    sets = None if method == "lazy" else system.all_sets(forced=method == "pairs")
    if sets is None:
        found = _lazily(system, required, most)
    else:
        batches, n_found = [], 0
        for batch in minimal_hitting_sets(sets[~(sets & pack(required)).any(1)], len(required)):
            batches.append(batch)
            if (n_found := n_found + len(batch)) >= most:
                break
        found = np.concatenate(batches)
    return unpack(found[:most], len(required)) | required


def _lazily(system: System, required: np.ndarray, most: int) -> np.ndarray:
    """Hit the sets known so far, and test each answer on the rows: a failure gives new sets.

    An answer that passes is a reduct. Once all pass, every reduct holds one, and so is one.
    """
    sets, passed = pack(required[None])[:0], dict[bytes, None]()
    while len(passed) < most:
        new, n_failures = sets[:0], 0
        for own in (own for batch in minimal_hitting_sets(sets, len(required)) for own in batch):
            if own.tobytes() in passed:
                continue
            if not (new & own).any(1).all():
                n_failures += 1
            elif len(
                missed := system.missed(unpack(own, len(required)) | required, _SETS_PER_TEST)
            ):
                new, n_failures = np.concatenate([new, missed]), n_failures + 1
            else:
                passed[own.tobytes()] = None
            # Each new round walks past all that have passed, so it must be worth that.
            if len(passed) >= most or n_failures > _FAILURES_PER_ROUND + len(passed) + len(sets):
                break
        if not n_failures:
            break
        sets = without_supersets(np.concatenate([sets, new]))
    return np.frombuffer(b"".join(passed), np.uint64).reshape(len(passed), sets.shape[1])


def johnson_order(system: Partitions, required: np.ndarray) -> list[int]:
    """Attributes that each lie in the most distinct difference sets that are not yet hit."""
    nothing = pack(required[None])[:0]
    parts, n_new = [nothing], 0
    for batch in system.difference_sets(lambda: nothing):
        parts.append(_distinct(batch[~(batch & pack(required)).any(1)]))
        if (n_new := n_new + len(parts[-1])) > len(parts[0]):
            parts, n_new = [_distinct(np.concatenate(parts))], 0
            if parts[0].size > MAX_DISTINCT_SETS:
                raise ValueError(
                    f"the distinct difference sets take over {MAX_DISTINCT_SETS:,} words, which is "
                    "the limit of Johnson's reducer; use the greedy reduct"
                )
    sets, order = _distinct(np.concatenate(parts)), []
    while len(sets):
        chunks = np.split(sets, range(2**16, len(sets), 2**16))
        order.append(int(np.sum([unpack(own, len(required)).sum(0) for own in chunks], 0).argmax()))
        sets = sets[~(sets & pack(np.arange(len(required)) == order[-1])).any(1)]
    return order


def _distinct(sets: np.ndarray) -> np.ndarray:
    return (
        pd.unique(sets[:, 0])[:, None]
        if sets.shape[1] == 1
        else sets[~pd.DataFrame(sets).duplicated()]
    )
