"""Commands on a Dask cluster."""

import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from torchbelief.extras import needs
from torchbelief.partitions import check_rows_apart
from torchbelief.tables import formats
from torchbelief.tables.options import Reading
from torchbelief.tables.reading import retyped
from torchbelief.tables.text import check_exists

_TASKS_AHEAD_PER_THREAD = 2


@contextmanager
def connected(address: str) -> Iterator[Any]:
    with needs("dask", "--scheduler"):
        from distributed import Client, KilledWorker
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
            yield client
        except KilledWorker:
            raise OSError(
                "workers died on one task, again and again; do they lack memory?"
            ) from None


def answers(model: Any, path: Path, reading: Reading, address: str) -> Iterator[pd.DataFrame]:
    """A task for each row group, in the file's order. Only a few results are held at a time."""
    check_exists(path)
    if not formats.is_parquet(path):
        raise ValueError(f"--scheduler needs a Parquet file or folder, and {path} is neither")
    check_rows_apart(model, "it cannot use --scheduler")
    parts = formats.parquet_parts(path)
    with connected(address) as client:
        # As a task, the model is made again if its worker is lost.
        shared = client.submit(pickle.loads, pickle.dumps(model), pure=False)
        ahead, waiting = _TASKS_AHEAD_PER_THREAD * sum(client.nthreads().values()), deque[Any]()
        for part in parts:
            waiting.append(client.submit(_answer, shared, part, reading, pure=False))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _answer(model: Any, part: Any, reading: Reading) -> pd.DataFrame:
    tables = formats.parquet_batches(part)
    return pd.concat([model.predict_table(retyped(table, reading)) for table in tables])
