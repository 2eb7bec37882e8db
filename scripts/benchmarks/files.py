"""Reading and writing tables and models, and the command line on large files."""

import os
import pickle
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import torchbelief as tb
from benchmarks.measure import COMMAND, beside, make_table, process, show
from benchmarks.paths import tables
from benchmarks.timings import Timing, best_time, summary

_ROWS_PER_PART = 1_000_000


def _table(n_rows, seed):
    X, y = make_table(n_rows, 10, 5, seed=seed)
    table = pd.DataFrame(X.round(4)).add_prefix("x")
    return table.assign(x9=np.where(table.x9 > 0, "open", "shut")), y


def _readings(folder, scale):
    """Each path's name, its peer's and the input's; and the two calls."""
    n_rows = max(int(10_000 * scale), 10)
    usual, wide = _table(n_rows, 0)[0], make_table(max(n_rows // 7, 2), 500, 2)[0]
    inputs = {
        "usual": usual,
        "one row": usual[:1],
        "ten times": _table(10 * n_rows, 0)[0],
        "500 columns": pd.DataFrame(wide.round(4)).add_prefix("x"),
        "30% missing": usual.mask(np.random.default_rng(0).random(usual.shape) < 0.3),
        "3,000 categories": usual.assign(x9=[f"part {row % 3000}" for row in range(n_rows)]),
        "17 digits": usual.assign(**usual.iloc[:, :9] / 3),
    }
    formats = [
        ("CSV", "csv", "to_csv", "read_csv", {}),
        ("Parquet", "parquet", "to_parquet", "read_parquet", {}),
        ("Excel", "xlsx", "to_excel", "read_excel", {"engine": "calamine"}),
    ]
    for name, suffix, writer, reader, settings in formats:
        for kind, table in inputs.items():
            if name == "Excel":  # writing one takes long
                table = table[: len(table) // 10 + 1]
            getattr(table, writer)(path := folder / f"table.{suffix}", index=False)
            theirs = partial(getattr(pd, reader), path, **settings)
            yield (
                f"read_table, {name}",
                f"pandas.{reader}",
                kind,
                partial(tb.read_table, path),
                theirs,
            )


def _pickle(model, path):
    """Flushed to the disk, as a model file is."""
    with path.open("wb") as file:
        pickle.dump(model, file)
        file.flush()
        os.fsync(file.fileno())


def _models(folder, scale):
    families = tb.CompactBRBClassifier, tb.EBRBClassifier, tb.CPSLClassifier
    saved, pickled = folder / "model", folder / "pickle"
    for kind in ("usual", "ten times"):
        X, y = tables(kind, scale)[:2]
        for family in families:
            model, name = family().fit(X, y), family.__name__
            tb.save(model, saved)
            _pickle(model, pickled)
            calls = partial(tb.save, model, saved), partial(_pickle, model, pickled)
            yield f"save, {name}", "pickle", kind, *calls
            calls = partial(tb.load, saved), lambda: pickle.loads(pickled.read_bytes())
            yield f"load, {name}", "pickle", kind, *calls


def _grid_table(n_rules):
    """Rules on five attributes with ten references each, and four classes."""
    random = np.random.default_rng(0)
    terms = np.unravel_index(random.permutation(10**5)[:n_rules], [10] * 5)
    beliefs = (random.dirichlet([1] * 4, n_rules) * 0.99).round(3)
    ifs = {f"if x{index}": own for index, own in enumerate(terms)}
    return pd.DataFrame(ifs | {f"then {c}": own for c, own in zip("abcd", beliefs.T, strict=True)})


def _by_hand(table):
    """The module straight from the numbers of a table whose columns are known."""
    terms, references = zip(
        *(pd.factorize(own, sort=True) for _, own in table.filter(like="if ").items()), strict=True
    )
    beliefs = table.filter(like="then ").to_numpy(copy=True)
    return tb.rules.BRB(np.stack(terms, 1), beliefs, [own.tolist() for own in references])


def _as_frame(module):
    parts = module.arguments()
    names = "antecedents", "beliefs", "rule_weights"
    return pd.concat([pd.DataFrame(np.asarray(parts[name])) for name in names], axis=1)


def _rule_tables(folder, scale):
    path, read, peer = folder / "rules.csv", tb.BRBClassifier.from_table, "pandas, unchecked"
    for kind, n_rules in {"usual": 1000, "ten times": 10_000}.items():
        table = _grid_table(max(int(n_rules * scale), 50))
        table.to_csv(path, index=False)
        model, output = read(table), folder / "written.csv"
        calls = {
            "from_table, DataFrame": (partial(read, table), partial(_by_hand, table)),
            "from_table, file": (partial(read, path), lambda: _by_hand(pd.read_csv(path))),
            "to_table, DataFrame": (model.to_table, partial(_as_frame, model.module_)),
            "to_table, file": (
                partial(model.to_table, output),
                lambda module=model.module_, output=output: _as_frame(module).to_csv(output),
            ),
        }
        yield from ((name, peer, kind, *pair) for name, pair in calls.items())


def storage(options):
    """Tables of 10,000 rows (1,000 in Excel), model files, and rule tables of 1,000 rules."""
    timings = []
    parts = {"read_table CSV Parquet Excel": _readings, "save load": _models}
    parts["from_table to_table"] = _rule_tables
    with tempfile.TemporaryDirectory() as folder:
        for names, jobs in parts.items():
            if not any(word in names for word in options.only or [""]):
                continue
            for path, peer, kind, ours, theirs in jobs(Path(folder), options.scale):
                if any(word in path for word in options.only or [""]):
                    taken, peak = best_time(ours)
                    timings.append(Timing(path, peer, kind, taken, best_time(theirs)[0], peak))
    yield from summary(timings, "storage", options.every_input)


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


BENCHMARKS = {run.__name__: run for run in (storage, streaming, start_up)}
