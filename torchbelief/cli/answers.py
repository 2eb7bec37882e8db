"""The commands that use a saved model: `predict`, `rules` and `explain`."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import torchbelief as tb
from torchbelief.cli.messages import note, plain
from torchbelief.cli.training import choose_family, set_if_known, worded_columns
from torchbelief.files import write_text
from torchbelief.tables.writing import write_csv, write_table

_LEAST_BELIEF_SHOWN = 0.0005
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq")


def open_model(path: Path, device: str) -> Any:
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return choose_family(None, path, None)[1].set_params(device=device, verbose=True)
    model = tb.load(path, device)
    if not hasattr(model, "explain"):
        raise ValueError(
            f"{path} holds a {type(model).__name__}; the commands need a rule estimator"
        )
    return set_if_known(model, verbose=True)


def open_both(
    model: Path, table: Path, device: str, decimal: str | None
) -> tuple[Any, pd.DataFrame]:
    estimator = open_model(model, device)
    rows = tb.read_table(
        table, like=estimator.columns_, worded=worded_columns(estimator), decimal=decimal
    )
    if n_empty := rows.attrs.get("empty_rows"):
        note(f"passed over {n_empty} rows of {table} with no cell filled; they get no answer")
    return estimator, rows


def predict(model: Any, table: pd.DataFrame, output: Path | None) -> None:
    _write(model.predict_table(table), output)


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


def _write(table: pd.DataFrame, output: Path | None) -> None:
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


def explain(model: Any, table: pd.DataFrame, row: int, top: int) -> None:
    if not 0 <= row < len(table):
        raise ValueError(f"there is no row {row}: the table has {len(table)} rows, counted from 0")
    query = model.columns_.select(table).iloc[[row]]
    answer = model.predict_table(query).astype(object).iloc[0]
    cells = (f"{name} = {_show(cell.iloc[0])}" for name, cell in query.items())
    print(plain(f"row {row}: {', '.join(cells)}"))
    print(plain(f"prediction: {_show(answer['prediction'])}"))
    if "status" in answer:
        print(f"status: {answer['status']}")
    elif "ignorance" not in answer:
        print(plain(f"values: {_largest(answer, 'value_')}"))
    else:
        _show_beliefs(answer)

    behind = model.explain(query, top)
    if len(behind):
        print(f"\nthese rules hold {behind['share'].sum():.1%} of the activation:")
    for rule in behind.itertuples():
        print(f"{rule.share:7.1%}  rule {rule.rule}: {plain(rule.text)}")


def _show_beliefs(answer: pd.Series) -> None:
    if "lower" in answer:
        print(f"bounds under ignorance: {_show(answer['lower'])} to {_show(answer['upper'])}")
    else:
        print(plain(f"belief: {_largest(answer, 'belief_')}"))
    print(f"ignorance: {answer['ignorance']:.3f}")
    if answer.get("second_pass"):
        print("no rule fired, so the nearest rules answered in a second pass")


def _largest(answer: pd.Series, prefix: str) -> str:
    values = answer.filter(regex=f"^{prefix}").sort_values(ascending=False)
    shown = values[values >= _LEAST_BELIEF_SHOWN].items()
    return ", ".join(f"{name.removeprefix(prefix)} {own:.3f}" for name, own in shown) or "none"


def _show(value: Any) -> str:
    if pd.isna(value) is True:
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:.6g}" if abs(float(value)) < 1e6 else f"{value:.15g}"
    return str(value)
