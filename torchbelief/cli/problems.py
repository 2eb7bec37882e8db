"""From a file and options to a table to learn from, and its target."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from sklearn.base import is_regressor

from torchbelief.cli.messages import note, notes_on
from torchbelief.estimators.grid import GridEstimator
from torchbelief.tables.cells import WHOLE_NUMBER
from torchbelief.tables.columns import Columns, Lookup, listing
from torchbelief.tables.options import Reading
from torchbelief.tables.reading import TableFile
from torchbelief.tables.unlearnable import is_identifier, why_unlearnable

# Whole numbers with at most this many values are taken for classes.
_MOST_NUMBERED_CLASSES = 10


class Problem(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    task: str
    split_by: pd.Series | None


def read_rows(file: TableFile, **kinds: list[str]) -> pd.DataFrame:
    (table,) = file.batches(whole=True, **kinds)
    if table.empty:
        raise ValueError(f"{file.path} has no rows")
    return table.rename(columns=str)


def find_column(names: list[str], name: str, option: str, path: Path) -> str:
    """By its name; or else as "first", "last" or its number from 1."""
    places = {"first": 0, "last": -1, **{str(n + 1): n for n in range(len(names))}}
    index = Lookup(names).find(name)
    if index is None and (index := places.get(name.lower())) is None:
        raise ValueError(f"{option} {name!r} is not a column of {path}; it has {listing(names)}")
    return names[index]


def read_problem(
    path: Path,
    target: str,
    task: str | None,
    choices: dict[str, Any],
    options: dict[str, Any],
    expert: Any = None,
    split_by: str | None = None,
) -> Problem:
    """`choices` lists the columns to `drop` and `keep`, and `categorical` and `numeric` ones."""
    if expert is not None:
        task = "regression" if is_regressor(expert) else "classification"
    reading = Reading(**options, worded=worded_columns(expert))
    with notes_on(path) as notes, TableFile(path, reading, notes) as file:
        names = list(head := file.head())
        target = find_column(names, target, "--target", path)
        split_by = split_by and find_column(names, split_by, "the splitting column", path)
        drop, keep, categorical, numeric = (
            [find_column(names, name, f"--{option}", path) for name in choices.get(option, [])]
            for option in ("drop", "keep", "categorical", "numeric")
        )
        texts = [*drop, *categorical, *[target] * (task == "classification")]  # 1.1 is not 1.10
        if expert is None:
            settled = [*keep, *numeric, target, *filter(None, [split_by])]
            texts += _identifiers(head.drop(columns=settled))
        else:
            find = Lookup(names).find
            texts += [own for own in _categorical(expert.columns_) if find(own) is not None]
        table = read_rows(file, as_text=texts, as_numbers=numeric)

    for name in filter(None, (target, split_by)):
        if not all(map(pd.api.types.is_hashable, table[name][:1000])):
            raise ValueError(f"{name!r} holds lists or records, where single values are needed")
    y, split = table[target], None if split_by is None else table[split_by]
    X = table.drop(columns=[target, *drop, *filter(None, [split_by])])
    X = (
        expert.columns_.select(X)
        if expert is not None
        else _learnable(X, [*keep, *categorical, *numeric])
    )
    if X.shape[1] == 0:
        raise ValueError(f"{path} has no column to learn from, besides {y.name!r}")
    if y.isna().any():
        raise ValueError(
            f"the target {y.name!r} is missing in row {y.isna().argmax()} (counted from 0), "
            f"and in {y.isna().sum()} in all; an empty cell, ? and NA all mean missing, "
            "unless --missing says otherwise"
        )

    if task is None:
        task = _guess_task(y)
        note(f"task: {task}, guessed from the {y.nunique()} values of {y.name!r}; --task overrides")
    else:
        note(f"task: {task}")
    if task == "classification":
        y = _as_labels(y)
    return Problem(X, y, str(task), split)


def _identifiers(head: pd.DataFrame) -> list[str]:
    """They are read as text, since one may mix numbers and words. Measurements are none."""
    named = [name for name in head if is_identifier(name)]
    return [n for n in named if not head[n].astype(str).str.fullmatch(r"-?\d+[.,]\d*[1-9]").any()]


def _learnable(X: pd.DataFrame, kept: list[str]) -> pd.DataFrame:
    reasons = {name: why_unlearnable(name, X[name]) for name in X if name not in kept}
    for reason in dict.fromkeys(filter(None, reasons.values())):
        left_out = [name for name, own in reasons.items() if own == reason]
        note(f"not learning from {listing(left_out)}: {reason}; --keep overrides")
    return X.drop(columns=[name for name, reason in reasons.items() if reason])


def worded_columns(model: Any) -> list[str]:
    """The numeric columns in which a model also takes terms and uncertain values."""
    return list(model.references_) if isinstance(model, GridEstimator) else []


def _categorical(columns: Columns) -> list[str]:
    return [n for n, own in zip(columns.names, columns.categories, strict=True) if own is not None]


def _as_labels(y: pd.Series) -> pd.Series:
    """Whole numbers where that loses nothing; other numbers as text."""
    if y.dtype.kind == "f":
        y = y.astype(str).str.removesuffix(".0")
    if pd.api.types.is_string_dtype(y) and y.str.fullmatch(WHOLE_NUMBER.pattern).all():
        return y.astype("int64")
    return y


def _guess_task(y: pd.Series) -> str:
    if pd.api.types.infer_dtype(y) not in ("integer", "floating", "decimal"):
        return "classification"
    few = y.nunique() <= min(_MOST_NUMBERED_CLASSES, max(2, len(y) / 2))
    return "classification" if few and (y % 1 == 0).all() else "regression"
