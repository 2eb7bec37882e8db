"""How predictions compare with the truth."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import mean_absolute_error, r2_score


def scores(truth: np.ndarray, guess: np.ndarray, classifying: bool) -> dict[str, float]:
    if not classifying:
        return {"R2": r2_score(truth, guess), "MAE": mean_absolute_error(truth, guess)}
    hits = pd.Series(truth == guess)
    recalls = hits.groupby(pd.factorize(truth)[0]).mean()
    return {"accuracy": hits.mean(), "balanced accuracy": recalls.mean()}


def confusion_matrix(truth: Any, guess: Any) -> pd.DataFrame:
    """True classes by predicted ones, both in the same order."""
    both = pd.concat([pd.Series(truth, dtype=object), pd.Series(guess, dtype=object)])
    codes, classes = pd.factorize(both, sort=True)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (codes[: len(truth)], codes[len(truth) :]), 1)
    return pd.DataFrame(counts, classes.rename("true"), classes.rename("predicted"))


def per_class(matrix: pd.DataFrame) -> pd.DataFrame:
    rows, hits = matrix.sum(axis=1), np.diag(matrix)
    frame = pd.DataFrame({"rows": rows, "recall": hits / rows, "precision": hits / matrix.sum()})
    return frame.rename_axis("class")
