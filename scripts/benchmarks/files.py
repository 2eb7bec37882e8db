"""The command line on large files."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import torchbelief as tb
from benchmarks.measure import COMMAND, beside, make_table, process, show

_ROWS_PER_PART = 1_000_000


def _table(n_rows, seed):
    X, y = make_table(n_rows, 10, 5, seed=seed)
    table = pd.DataFrame(X.round(4)).add_prefix("x")
    return table.assign(x9=np.where(table.x9 > 0, "open", "shut")), y


def streaming(options):
    """`predict` on files of 10 columns, with 5 classes: time and the process's peak memory."""
    part = pa.table(_table(int(_ROWS_PER_PART * options.scale), 1)[0])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tb.save(tb.CompactBRBClassifier().fit(*_table(5000, 0)), folder / "model")
        for suffix, writer in {
            "csv": pa.csv.CSVWriter,
            "parquet": pa.parquet.ParquetWriter,
        }.items():
            for n_parts in (1, 10):
                source, answers = folder / f"rows.{suffix}", folder / f"answers.{suffix}"
                with writer(source, part.schema) as file:
                    for _ in range(n_parts):
                        file.write_table(part)
                taken, memory, _ = process(
                    *COMMAND, "predict", folder / "model", source, "--output", answers
                )
                yield {
                    "rows": f"{n_parts * len(part):,}",
                    "format": suffix,
                    "time": show(taken),
                    "peak MB": f"{memory:,.0f}",
                }


def start_up(options):
    """A whole process."""
    ours, theirs = (
        min(process(*command)[0] for _ in range(5))
        for command in ((*COMMAND, "--help"), (sys.executable, "-c", "import torch"))
    )
    yield {"torchbelief --help": show(ours), "import torch": beside(theirs, ours)}


BENCHMARKS = {run.__name__: run for run in (streaming, start_up)}
