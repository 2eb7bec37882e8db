"""All reducts of a system."""

import numpy as np

from torchbelief.kernels.bits import pack, unpack
from torchbelief.rough.absorption import without_supersets
from torchbelief.rough.hitting import minimal_hitting_sets
from torchbelief.rough.systems import System

METHODS = ("auto", "pairs", "lazy")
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
