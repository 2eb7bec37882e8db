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
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from tqdm.auto import tqdm

from torchbelief.cli.training import Problem, set_if_known
from torchbelief.estimators.inputs import finite_numbers
from torchbelief.tables import Columns

_MOST_ONE_HOT_CATEGORIES = 64


def evaluate(problem: Problem, model: Any, name: str, n_folds: int, by_time: bool) -> None:
    classifying = problem.task == "classification"
    y = problem.y.to_numpy() if classifying else finite_numbers(problem.y)
    columns = Columns.of(problem.X)
    encoded = columns.encode(problem.X)
    baselines = _baselines(columns, classifying)
    numbered = pd.factorize(y)[0] if classifying else y
    how, splits = _splits(problem, numbered, n_folds, by_time)

    scores: dict[str, list[dict[str, float]]] = {label: [] for label in (name, *baselines)}
    for train, test in tqdm(splits, desc="evaluating", unit="fold", delay=1):
        fitted = set_if_known(clone(model), verbose=False).fit(
            problem.X.iloc[train], problem.y.iloc[train]
        )
        scores[name].append(_scores(y[test], fitted.predict(problem.X.iloc[test]), classifying))
        for label, baseline in baselines.items():
            guess = clone(baseline).fit(encoded[train], numbered[train]).predict(encoded[test])
            scores[label].append(_scores(numbered[test], guess, classifying))

    print(f"{n_folds}-fold cross-validation on {len(y):,} rows, {how}; mean (standard deviation)")
    frames = {label: pd.DataFrame(folds) for label, folds in scores.items()}
    summary = {
        str(label): {metric: f"{v.mean():.4f} ({v.std():.4f})" for metric, v in frame.items()}
        for label, frame in frames.items()
    }
    print(pd.DataFrame(summary).T.to_string())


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


def _scores(truth: np.ndarray, guess: np.ndarray, classifying: bool) -> dict[str, float]:
    if not classifying:
        return {"R2": r2_score(truth, guess), "MAE": mean_absolute_error(truth, guess)}
    hits = pd.Series(truth == guess)
    recalls = hits.groupby(pd.factorize(truth)[0]).mean()
    return {"accuracy": hits.mean(), "balanced accuracy": recalls.mean()}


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
    if times.dtype.kind == "O":
        parsed = pd.to_datetime(times, format="ISO8601", errors="coerce", utc=True)
        if parsed.isna().any():
            raise ValueError(
                f"--time needs numbers or dates written year first, as in 2026-03-31 14:05; "
                f"{times.name!r} holds {times.iloc[parsed.isna().argmax()]!r}"
            )
        times = parsed
    moment, moments = pd.factorize(times, sort=True)
    for past, future in model_selection.TimeSeriesSplit(n_folds).split(moments):
        yield np.flatnonzero(np.isin(moment, past)), np.flatnonzero(np.isin(moment, future))
