"""From a file and options to a problem and a model: what `fit` and `evaluate` share."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from sklearn.base import is_regressor

import torchbelief as tb
from torchbelief.cli.messages import note
from torchbelief.estimators.compact_text import holds_compact_rules
from torchbelief.estimators.grid import GridEstimator
from torchbelief.tables import read_table
from torchbelief.tables.cells import is_number
from torchbelief.tables.columns import Columns, Lookup, listing
from torchbelief.tables.rule_sheet import Sheet
from torchbelief.tables.rule_table import has_utilities

# Whole numbers with at most this many values are taken for classes.
_MOST_NUMBERED_CLASSES = 10
_LEAST_ROWS_FOR_IDENTIFIER = 10
_DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T].*)?"
_FAMILIES = {
    "compact": "CompactBRB",
    "ebrb": "EBRB",
    "brb": "BRB",
    "cloud": "Cloud",
    "rough": "RoughRule",
    "cpsl": "CPSL",
}
_TASKS = {"classification": "Classifier", "regression": "Regressor"}


class Problem(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    task: str
    split_by: pd.Series | None


def estimator_class(family: str, task: str) -> Any:
    if (name := _FAMILIES[family] + _TASKS[task]) not in tb.__all__:
        raise ValueError(f"--model {family} is only for classification, and this task is {task}")
    return getattr(tb, name)


def choose_family(family: str | None, rules: Path | None, task: str | None) -> tuple[str, Any]:
    """The kind of model; and with a rule table, the model that it holds."""
    if rules is None:
        return str(family or "compact"), None
    if family == "cpsl" or (family is None and rules.suffix.lower() == ".psl"):
        return "cpsl", None
    if family not in (None, "compact", "brb"):
        raise ValueError(f"--rules is for --model compact, brb or cpsl, not {family}")
    sheet = Sheet(rules)
    family = family or ("compact" if holds_compact_rules(sheet) else "brb")
    if task is None:
        task = "regression" if has_utilities(sheet) else "classification"
        if task == "classification" and all(map(is_number, sheet.grades.values())):
            note(
                f"the grades of {rules} are read as classes; "
                "for a regression, give their values in its 'references' row"
            )
    return str(family), estimator_class(family, task).from_table(rules)


def read_problem(
    path: Path,
    target: str,
    task: str | None,
    drop: Sequence[str],
    decimal: str | None,
    expert: Any = None,
    split_by: str | None = None,
) -> Problem:
    if expert is not None:
        task = "regression" if is_regressor(expert) else "classification"
    labels = [target] if task == "classification" else []  # 1.1 and 1.10 are two classes
    texts = [*drop, *labels, *([] if expert is None else _categorical(expert.columns_))]
    table = read_table(path, as_text=texts, decimal=decimal, worded=worded_columns(expert))
    table = table.rename(columns=str)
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
    if expert is not None:
        X = expert.columns_.select(X)
    elif unusable := [name for name, cells in X.items() if _identifies_rows(cells)]:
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


def worded_columns(model: Any) -> list[str]:
    """The numeric columns in which a model also takes terms and uncertain values."""
    return list(model.references_) if isinstance(model, GridEstimator) else []


def _categorical(columns: Columns) -> list[str]:
    return [n for n, own in zip(columns.names, columns.categories, strict=True) if own is not None]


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


def make_model(
    family: str, problem: Problem, settings: Sequence[str], device: str, rules: Path | None
) -> Any:
    given = {} if rules is None else {"rules": rules if family == "cpsl" else str(rules)}
    return configured(estimator_class(family, problem.task)(**given), settings, device)


def set_if_known(model: Any, **parameters: Any) -> Any:
    """The rough family has no device, and shows no progress."""
    return model.set_params(**{k: v for k, v in parameters.items() if k in model.get_params()})


def configured(model: Any, settings: Sequence[str], device: str) -> Any:
    set_if_known(model, device=device, verbose=True)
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
    tb.save(set_if_known(model, verbose=False), output)
    n_rules = model.module_.n_rules if hasattr(model, "module_") else model.n_rules_
    print(f"fitted {n_rules:,} rules on {problem.X.shape[1]} columns, and saved {output}")
