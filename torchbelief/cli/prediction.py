"""The `predict` command."""

import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from torchbelief.cli import cluster
from torchbelief.cli.messages import notes_on
from torchbelief.cli.models import set_if_known
from torchbelief.cli.output import emit_table
from torchbelief.tables.options import Reading
from torchbelief.tables.reading import read_batches

_CELLS_PER_ANSWER = 2**21


def predict(
    model: Any, path: Path, reading: Reading, output: Path | None, scheduler: str | None
) -> None:
    set_if_known(model, verbose=False)
    if scheduler is None:
        answers: Any = _streamed(model, path, reading)
    else:
        answers = cluster.answers(model, path, reading, scheduler)
    with (
        closing(answers),
        tqdm(desc="predicting", unit="row", unit_scale=True, delay=2, disable=None) as bar,
    ):
        emit_table(_counted(answers, bar), output)


def _counted(tables: Iterator[pd.DataFrame], bar: Any) -> Iterator[pd.DataFrame]:
    for table in tables:
        yield table
        bar.update(len(table))


def _streamed(model: Any, path: Path, reading: Reading) -> Iterator[pd.DataFrame]:
    n_rows, told = 0, set[str]()
    most = max(_CELLS_PER_ANSWER // len(getattr(model, "classes_", [0])), 1)
    most = sys.maxsize if model._joins_rows else most
    with notes_on(path) as notes:
        for table in read_batches(path, reading, notes, whole=model._joins_rows):
            notes += _unseen(model, table, told)
            for start in range(0, max(len(table), 1), most):
                try:
                    yield model.predict_table(table[start : start + most])
                except ValueError as error:
                    first = n_rows + start
                    where = f" (counting from row {first:,} of {path})" * bool(first)
                    raise ValueError(f"{error}{where}") from None
            n_rows += len(table)


def _unseen(model: Any, table: pd.DataFrame, told: set[str]) -> Iterator[str]:
    """A note for each column with a category that counts as missing, unless it is `told` of."""
    columns, table = model.columns_, model._selected(table, least_rows=0)
    for index in np.flatnonzero(columns.nominal):
        if (name := columns.names[index]) not in told:
            cells = table.iloc[:, index].dropna()
            cells = cells.drop_duplicates() if cells.dtype != object else cells[:1000]
            if (unknown := np.isnan(columns.encode_column(index, cells))).any():
                told.add(name)
                cell = str(cells.iloc[unknown.argmax()])
                yield f"{name!r} holds categories that the model does not know, such as {cell!r}"
