"""The commands that use a saved model: `predict`, `rules` and `explain`."""

import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

import torchbelief as tb
from torchbelief.cli import cluster
from torchbelief.cli.messages import note, plain
from torchbelief.cli.problems import worded_columns
from torchbelief.cli.training import choose_family, set_if_known
from torchbelief.files import write_text
from torchbelief.tables.formats import PARQUET_SUFFIXES, SPREADSHEET_SUFFIXES
from torchbelief.tables.options import Reading
from torchbelief.tables.phrases import show
from torchbelief.tables.reading import read_batches
from torchbelief.tables.writing import Tables, write_csv, write_table

_LEAST_BELIEF_SHOWN = 0.0005
_CELLS_PER_ANSWER = 2**21
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *PARQUET_SUFFIXES, *SPREADSHEET_SUFFIXES)


def open_model(path: Path, device: str) -> Any:
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return choose_family(None, path, None)[1].set_params(device=device, verbose=True)
    model = tb.load(path, device)
    if not hasattr(model, "explain"):
        raise ValueError(
            f"{path} holds a {type(model).__name__}; the commands need a rule estimator"
        )
    return set_if_known(model, verbose=True)


def reading_for(model: Any, reading: dict[str, Any]) -> Reading:
    if getattr(model, "relations", None):
        raise ValueError("this model links rows by their index labels, so predict in Python")
    return Reading(**reading, like=model.columns_, worded=worded_columns(model))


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
        _write(_counted(answers, bar), output)


def _counted(tables: Iterator[pd.DataFrame], bar: Any) -> Iterator[pd.DataFrame]:
    for table in tables:
        yield table
        bar.update(len(table))


def _streamed(model: Any, path: Path, reading: Reading) -> Iterator[pd.DataFrame]:
    notes: list[str] = []
    unseen: dict[str, str] = {}
    n_rows = 0
    most = max(_CELLS_PER_ANSWER // len(getattr(model, "classes_", [0])), 1)
    most = sys.maxsize if model._joins_rows else most
    for table in read_batches(path, reading, notes, whole=model._joins_rows):
        for name, cell in _unseen(model, table, unseen):
            unseen[name] = (
                f"{name!r} holds categories that the model does not know, such as {cell!r}"
            )
        for start in range(0, max(len(table), 1), most):
            try:
                yield model.predict_table(table[start : start + most])
            except ValueError as error:
                where = f" (counting from row {n_rows + start:,} of {path})" * bool(n_rows + start)
                raise ValueError(f"{error}{where}") from None
        n_rows += len(table)
    for text in [*notes, *unseen.values()]:
        note(plain(f"{path}: {text}"))


def _unseen(model: Any, table: pd.DataFrame, told: dict[str, str]) -> Iterator[tuple[str, str]]:
    """For each column that is not yet `told` of, a category that counts as missing."""
    columns, table = model.columns_, model._selected(table, least_rows=0)
    for index in np.flatnonzero(columns.nominal):
        if (name := columns.names[index]) not in told:
            cells = table.iloc[:, index].dropna()
            cells = cells.drop_duplicates() if cells.dtype != object else cells[:1000]
            if (unknown := np.isnan(columns.encode_column(index, cells))).any():
                yield name, str(cells.iloc[unknown.argmax()])


def rule_table(model: Any, output: Path | None) -> None:
    if not hasattr(model, "to_table"):
        raise ValueError(
            f"only compact and brb models have a rule table, not {type(model).__name__}"
        )
    _write(model.to_table(), output)


def program(model: Any, output: Path | None) -> None:
    if not hasattr(model, "program_"):
        raise ValueError(f"only cpsl models have a PSL program, not {type(model).__name__}")
    if output is None:
        sys.stdout.writelines(f"{plain(line)}\n" for line in model.program_.splitlines())
    else:
        write_text(model.program_, output)


def _write(table: Tables, output: Path | None) -> None:
    if output is None:
        write_csv(table, sys.stdout)
    else:
        write_table(table, output)


def rules(model: Any, limit: int | None, output: Path | None) -> None:
    listed = model.rules_[:limit]
    if output is None:
        sys.stdout.writelines(f"{rule}: {plain(text)}\n" for rule, text in listed["text"].items())
    else:
        write_table(listed.reset_index(), output)


def explain(model: Any, path: Path, reading: Reading, row: int, top: int) -> None:
    n_rows = 0
    notes: list[str] = []
    for table in read_batches(path, reading, notes, whole=model._joins_rows):
        if 0 <= row - n_rows < len(table):
            break
        n_rows += len(table)
    else:
        raise ValueError(f"there is no row {row}: the table has {n_rows} rows, counted from 0")
    for text in notes:
        note(plain(f"{path}: {text}"))
    query, place = model.columns_.select(table), row - n_rows
    if not model._joins_rows:
        query, place = query.iloc[[place]], 0
    answer = model.predict_table(query).astype(object).iloc[place]
    cells = (f"{name} = {show(cell.iloc[place])}" for name, cell in query.items())
    print(plain(f"row {row}: {', '.join(cells)}"))
    print(plain(f"prediction: {show(answer['prediction'])}"))
    if "status" in answer:
        print(f"status: {answer['status']}")
    elif "ignorance" not in answer:
        print(plain(f"values: {_largest(answer, 'value_')}"))
    else:
        _show_beliefs(answer)

    behind = model.explain(query, top).query(f"row == {place}")
    if len(behind):
        print(f"\nthese rules hold {behind['share'].sum():.1%} of the activation:")
    for rule in behind.itertuples():
        print(f"{rule.share:7.1%}  rule {rule.rule}: {plain(rule.text)}")


def _show_beliefs(answer: pd.Series) -> None:
    if "lower" in answer:
        print(f"bounds under ignorance: {show(answer['lower'])} to {show(answer['upper'])}")
    else:
        print(plain(f"belief: {_largest(answer, 'belief_')}"))
    print(f"ignorance: {answer['ignorance']:.3f}")
    if answer.get("second_pass"):
        print("no rule fired, so the nearest rules answered in a second pass")


def _largest(answer: pd.Series, prefix: str) -> str:
    values = answer.filter(regex=f"^{prefix}").sort_values(ascending=False)
    shown = values[values >= _LEAST_BELIEF_SHOWN].items()
    return ", ".join(f"{name.removeprefix(prefix)} {own:.3f}" for name, own in shown) or "none"
