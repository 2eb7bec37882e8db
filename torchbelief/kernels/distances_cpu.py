"""Float64 distances between rows, with gaps and categories, on the CPU."""

from typing import Any

import numpy as np

from torchbelief.kernels.runtime import kernel, run_in_parts

L1, L2, CHEBYSHEV = range(3)
METRIC_CODES = {"l1": L1, "l2": L2, "chebyshev": CHEBYSHEV}
# So many rows of a wide table stay in the cache while every query passes over them.
_TILE = 192
_WORK_PER_TASK = 2**30


def distances(
    values: np.ndarray,
    nominal: np.ndarray,
    subsets: np.ndarray,
    metric: str,
    rows: np.ndarray,
    far: float = np.inf,
) -> np.ndarray:
    """`rough.metrics.distances`, (P, len(rows), n). No gap counts as more than `far`."""
    columns, found = (
        np.ascontiguousarray(values.T),
        np.empty((len(subsets), len(rows), len(values))),
    )

    def task(first: int, last: int) -> None:
        for subset, own in zip(subsets, found[:, first:last], strict=True):
            _measure(columns, nominal, subset, rows[first:last], METRIC_CODES[metric], far, own)

    work = 4 * values.size * len(subsets) + 1
    run_in_parts(task, len(rows), work, _WORK_PER_TASK // work + 1)
    return found


@kernel
def _measure(
    columns: Any, nominal: Any, subset: Any, rows: Any, metric: int, far: float, found: Any
) -> None:
    for start in range(0, columns.shape[1], _TILE):
        for index in range(len(rows)):
            totals = found[index, start : start + _TILE]
            for other in range(len(totals)):
                totals[other] = 0
            for attribute in range(len(columns)):
                if not subset[attribute]:
                    continue
                own, others = columns[attribute, rows[index]], columns[attribute, start:]
                near = 0.0 if nominal[attribute] else far
                for other in range(len(totals)):
                    gap = abs(others[other] - own)
                    gap = far if gap > near else gap if gap > 0 else 0.0  # NaN becomes 0
                    if metric == CHEBYSHEV:
                        totals[other] = max(totals[other], gap)
                    else:
                        totals[other] += gap * gap if metric == L2 else gap
            if metric == L2:
                for other in range(len(totals)):
                    totals[other] = np.sqrt(totals[other])
