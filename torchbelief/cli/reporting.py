"""The `report` command."""

from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import is_regressor

from torchbelief.cli.messages import note, notes_on
from torchbelief.cli.problems import find_column, read_rows
from torchbelief.files import write_text
from torchbelief.report.page import page
from torchbelief.tables.columns import Lookup, as_text
from torchbelief.tables.options import Reading
from torchbelief.tables.reading import TableFile


def report(
    model: Any, model_path: Path, path: Path, target: str | None, reading: Reading, output: Path
) -> None:
    with notes_on(path) as notes, TableFile(path, reading, notes) as file:
        names = list(file.head())
        if target is not None:
            target = find_column(names, target, "--target", path)
        elif (index := Lookup(names).find(getattr(model, "target_name_", ""))) is not None:
            target = names[index]
        table = read_rows(file, as_numbers=[target] if target and is_regressor(model) else [])
    if target is None:
        truth = None
        note(f"the report has no scores; --target names a column of true answers in {path}")
    elif is_regressor(model):
        truth = table[target]
    else:
        truth = _as_classes(table[target], model.classes_.tolist())
    features = table if model.columns_.named or target is None else table.drop(columns=target)
    write_text(page(model, features, truth, (model_path.name, path.name)), output)
    print(f"wrote {output}")


def _as_classes(cells: pd.Series, classes: list[Any]) -> pd.Series:
    """Spelled as the model spells them. A class that it does not know stays as it is."""
    find = Lookup([*map(as_text, classes)]).find
    spelled = {}
    for cell in cells.dropna().unique():
        text = as_text(cell)
        index = find(text.removesuffix(".0")) if find(text) is None else find(text)
        spelled[cell] = text if index is None else classes[index]
    return pd.Series(list(map(spelled.get, cells.tolist())), dtype=object, name=cells.name)
