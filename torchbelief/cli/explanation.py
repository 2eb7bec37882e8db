"""The `explain` command."""

from pathlib import Path
from typing import Any

import pandas as pd

from torchbelief.cli.messages import notes_on, plain
from torchbelief.tables.options import Reading
from torchbelief.tables.phrases import show
from torchbelief.tables.reading import read_batches

_LEAST_BELIEF_SHOWN = 0.0005


def explain(model: Any, path: Path, reading: Reading, row: int, top: int) -> None:
    n_rows = 0
    with notes_on(path) as notes:
        for table in read_batches(path, reading, notes, whole=model._joins_rows):
            if 0 <= row - n_rows < len(table):
                break
            n_rows += len(table)
        else:
            raise ValueError(f"there is no row {row}: the table has {n_rows} rows, counted from 0")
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
