"""From a file and options to a problem and a model: what `fit` and `evaluate` share."""

import ast
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import torchbelief as tb
from torchbelief.tables.columns import Lookup, listing

# Whole numbers with at most this many values are taken for classes.
_MOST_NUMBERED_CLASSES = 10
_LEAST_ROWS_FOR_IDENTIFIER = 10
_DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T].*)?"
_ESTIMATORS = {"ebrb": {"classification": "EBRBClassifier", "regression": "EBRBRegressor"}}


class Problem(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    task: str
    split_by: pd.Series | None


def note(message: str) -> None:
    """Standard output is kept for results."""
    print(message, file=sys.stderr)


def read_problem(
    path: Path,
    target: str,
    task: str | None,
    drop: Sequence[str],
    decimal: str | None,
    split_by: str | None = None,
) -> Problem:
    labels = [target] if task == "classification" else []  # 1.1 and 1.10 are two classes
    table = tb.read_table(path, as_text=[*drop, *labels], decimal=decimal).rename(columns=str)
    if table.empty:
        raise ValueError(f"{path} has no rows")
    names = list(table.columns)

    def column(name: str, option: str) -> str:
        if (index := Lookup(names).find(name)) is None:
            raise ValueError(
                f"{option} {name!r} is not a column of {path}; it has {listing(names)}"
            )
        return names[index]

    y = table[column(target, "--target")]
    split = None if split_by is None else table[column(split_by, "the splitting column")]
    X = table.drop(columns=[y.name, *(column(name, "--drop") for name in drop)])
    X = X if split is None else X.drop(columns=split.name, errors="ignore")
    if unusable := [name for name, cells in X.items() if _identifies_rows(cells)]:
        note(f"not learning from {listing(unusable)}: dates, or labels that differ in every row")
        X = X.drop(columns=unusable)
    if X.shape[1] == 0:
        raise ValueError(f"{path} has no column to learn from, besides {y.name!r}")
    if y.isna().any():
        raise ValueError(
            f"the target {y.name!r} is missing in row {y.isna().argmax()} (counted from 0), "
            f"and in {y.isna().sum()} in all; an empty cell, ? and NA all mean missing"
        )

    if task is None:
        task = _guess_task(y)
        note(f"task: {task}, guessed from the {y.nunique()} values of {y.name!r}; --task overrides")
    else:
        note(f"task: {task}")
    if task == "classification":
        y = _as_labels(y)
    return Problem(X, y, str(task), split)


def _as_labels(y: pd.Series) -> pd.Series:
    """Whole numbers where that loses nothing; other numbers as text."""
    if y.dtype.kind == "f":
        y = y.astype(str).str.removesuffix(".0")
    if pd.api.types.is_string_dtype(y) and y.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
        return y.astype("int64")
    return y


def _identifies_rows(cells: pd.Series) -> bool:
    if pd.api.types.infer_dtype(cells) in ("datetime64", "datetime", "date"):
        return True
    known = cells.dropna()
    is_text = pd.api.types.infer_dtype(known) == "string"
    if is_text and known[:100].str.fullmatch(_DATE).all():
        return True
    is_label = is_text or cells.name == "Unnamed: 0"  # the index that pandas and R write
    return is_label and len(known) >= _LEAST_ROWS_FOR_IDENTIFIER and known.is_unique


def _guess_task(y: pd.Series) -> str:
    if pd.api.types.infer_dtype(y) not in ("integer", "floating", "decimal"):
        return "classification"
    few = y.nunique() <= min(_MOST_NUMBERED_CLASSES, max(2, len(y) / 2))
    return "classification" if few and (y % 1 == 0).all() else "regression"


def make_model(family: str, problem: Problem, settings: Sequence[str], device: str) -> Any:
    model = getattr(tb, _ESTIMATORS[family][problem.task])(device=device, verbose=True)
    for setting in settings:
        name, equals, text = (part.strip() for part in setting.partition("="))
        if not equals or name not in model.get_params():
            raise ValueError(
                f"--set takes PARAMETER=VALUE with one of {', '.join(model.get_params())}; "
                f"found {setting!r}"
            )
        model.set_params(**{name: _parse_value(text)})
    return model


def _parse_value(text: str) -> Any:
    words = {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def fit(problem: Problem, model: Any, output: Path) -> None:
    model.fit(problem.X, problem.y)
    tb.save(model.set_params(verbose=False), output)
    print(
        f"fitted {model.module_.n_rules:,} rules on {problem.X.shape[1]} columns, and saved {output}"
    )
