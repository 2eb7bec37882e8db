"""A neighborhood system's rows, judged on the workers of a Dask cluster."""

from collections.abc import Callable
from typing import Any

import numpy as np

_PARTS_PER_WORKER = 2


class Spread:
    """Each worker holds the whole table, since a row is compared with every other.

    The table travels as a task and not as scattered data, so a lost worker costs only time.
    """

    def __init__(self, client: Any, make: Callable[..., Any], *arguments: Any) -> None:
        self._client, self._opponents = client, client.submit(make, *arguments, pure=False)

    def exist(self, subsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
        n_parts = min(_PARTS_PER_WORKER * max(len(self._client.nthreads()), 1), len(rows))
        tasks = [
            self._client.submit(_judge, self._opponents, subsets, part, pure=False)
            for part in np.array_split(rows, n_parts)
        ]
        return np.concatenate(self._client.gather(tasks), 1)


def _judge(opponents: Any, subsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return opponents.exist(subsets, rows)
