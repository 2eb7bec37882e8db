"""Cross-validation beside baselines."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from tqdm import tqdm

from torchbelief.cli.messages import plain
from torchbelief.cli.models import set_if_known
from torchbelief.cli.problems import Problem
from torchbelief.estimators.inputs import finite_numbers
from torchbelief.report.scores import confusion_matrix, per_class, scores
from torchbelief.tables import Columns
from torchbelief.tables.times import moments

_MOST_ONE_HOT_CATEGORIES = 64
_MOST_CLASSES_IN_MATRIX, _LONGEST_HEAD = 40, 70


def evaluate(problem: Problem, model: Any, name: str, n_folds: int, by_time: bool) -> None:
    classifying = problem.task == "classification"
    y = problem.y.to_numpy() if classifying else finite_numbers(problem.y)
    columns = Columns.of(problem.X)
    encoded = columns.encode(problem.X)
    baselines = _baselines(columns, classifying)
    numbered = pd.factorize(y)[0] if classifying else y
    how, splits = _splits(problem, numbered, n_folds, by_time)

    folds: dict[str, list[dict[str, float]]] = {label: [] for label in (name, *baselines)}
    answers = []
    for train, test in tqdm(splits, desc="evaluating", unit="fold", delay=1):
        fitted = set_if_known(clone(model), verbose=False).fit(
            problem.X.iloc[train], problem.y.iloc[train]
        )
        answers.append((y[test], fitted.predict(problem.X.iloc[test])))
        folds[name].append(scores(*answers[-1], classifying))
        for label, baseline in baselines.items():
            guess = clone(baseline).fit(encoded[train], numbered[train]).predict(encoded[test])
            folds[label].append(scores(numbered[test], guess, classifying))

    print(f"{n_folds}-fold cross-validation on {len(y):,} rows, {how}; mean (standard deviation)")
    frames = {label: pd.DataFrame(own) for label, own in folds.items()}
    summary = {
        str(label): {metric: f"{v.mean():.4f} ({v.std():.4f})" for metric, v in frame.items()}
        for label, frame in frames.items()
    }
    print(pd.DataFrame(summary).T.to_string())
    if classifying:
        _show_classes(confusion_matrix(*map(np.concatenate, zip(*answers, strict=True))))


def _show_classes(matrix: pd.DataFrame) -> None:
    names = [plain(str(label)) for label in matrix.index]
    table = per_class(matrix).set_axis(names)
    print(f"\neach class\n{table.to_string(float_format='{:.3f}'.format, na_rep='-')}")
    if len(matrix) > _MOST_CLASSES_IN_MATRIX:
        errors = (
            matrix.set_axis(names).set_axis(names, axis=1).mask(np.eye(len(names), dtype=bool), 0)
        )
        print(f"\nmost confused: true, predicted\n{errors.stack().nlargest(20).to_string()}")
        return
    heads = names
    if sum(map(len, names)) > _LONGEST_HEAD:
        heads = [str(number + 1) for number in range(len(names))]
        names = [f"{head:>2} {name}" for head, name in zip(heads, names, strict=True)]
    matrix = pd.DataFrame(matrix.to_numpy(), names, heads)
    print(f"\nconfusion matrix: true classes down, predicted across\n{matrix.to_string()}")


def _baselines(columns: Columns, classifying: bool) -> dict[str, Any]:
    categorical = [index for index, known in enumerate(columns.categories) if known is not None]
    one_hot = OneHotEncoder(
        handle_unknown="ignore", max_categories=_MOST_ONE_HOT_CATEGORIES, sparse_output=False
    )
    forest = RandomForestClassifier if classifying else RandomForestRegressor
    return {
        "random forest": make_pipeline(
            make_column_transformer((one_hot, categorical), remainder="passthrough"),
            forest(random_state=0, n_jobs=-1),
        ),
        "constant guess": DummyClassifier() if classifying else DummyRegressor(),
    }


def _splits(problem: Problem, y: np.ndarray, n_folds: int, by_time: bool) -> tuple[str, list[Any]]:
    key = problem.split_by
    if len(y) < 2 * n_folds:
        raise ValueError(f"{len(y)} rows are too few for {n_folds} folds; lower --folds")
    if key is None:
        stratify = problem.task == "classification" and np.bincount(y).max() >= n_folds
        kind = model_selection.StratifiedKFold if stratify else model_selection.KFold
        with warnings.catch_warnings(action="ignore"):  # a class may have fewer rows than folds
            return "split at random", list(kind(n_folds, shuffle=True, random_state=0).split(y, y))
    if key.isna().any():
        raise ValueError(f"{key.name!r} is missing in row {key.isna().argmax()} (counted from 0)")
    if key.nunique() < n_folds + by_time:
        raise ValueError(f"{key.name!r} has too few values for {n_folds} folds; lower --folds")
    if by_time:
        return f"split in order of {key.name!r}", list(_in_time_order(key, n_folds))
    groups = pd.factorize(key)[0]
    return f"split by {key.name!r}", list(model_selection.GroupKFold(n_folds).split(y, y, groups))


def _in_time_order(times: pd.Series, n_folds: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of one moment stay on one side of each split."""
    moment = moments(times)
    for past, future in model_selection.TimeSeriesSplit(n_folds).split(range(moment.max() + 1)):
        yield np.flatnonzero(np.isin(moment, past)), np.flatnonzero(np.isin(moment, future))
