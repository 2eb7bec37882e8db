"""Class labels of any type, and their weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from torchbelief.tables.columns import Lookup, as_text, listing

MAX_CLASSES = 10_000


def distinct_labels(*groups: Any) -> np.ndarray:
    """The labels of all groups, sorted, in the narrowest array that keeps their types."""
    found = dict.fromkeys(label for group in groups for label in pd.Series(group).drop_duplicates())
    if len(found) > MAX_CLASSES:
        raise ValueError(
            f"the target has {len(found):,} classes, over the limit of {MAX_CLASSES:,}; "
            "for numbers, use a regressor"
        )
    if any(isinstance(label, float) and not label.is_integer() for label in found):
        raise ValueError(
            "Unknown label type: continuous. For measurements use a regressor; "
            "if these numbers are classes, turn them into text"
        )
    try:
        ordered = sorted(found)
    except TypeError:
        ordered = sorted(found, key=lambda label: (type(label).__name__, str(label)))
    return _narrowed(pd.Series(ordered, dtype=object))


def _narrowed(labels: pd.Series) -> np.ndarray:
    typed = labels.infer_objects()
    return (typed if typed.dtype.kind in "iufb" else labels).to_numpy(copy=True)


def check_two_classes(classes: np.ndarray, target: pd.Series) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"{target.name} has only one class, {classes.tolist()[0]!r}; a classifier needs two"
        )


def label_numbers(labels: Any, classes: np.ndarray) -> np.ndarray:
    cells, distinct = pd.factorize(pd.Series(labels))
    number = {label: index for index, label in enumerate(pd.Series(classes))}
    return np.array([number[label] for label in distinct], dtype=np.float64)[cells]


def among_grades(
    labels: np.ndarray, grades: np.ndarray, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """A rule table's classes, spelled as the target's `labels` are; and each label's place."""
    find = Lookup([as_text(grade) for grade in grades.tolist()]).find
    classes, places = pd.Series(grades.tolist(), dtype=object), []
    for label in labels.tolist():
        if (place := find(as_text(label))) is None:
            raise ValueError(
                f"{name} holds {label!r}, but the rules conclude only {listing(grades.tolist())}"
                "; for a regression, give each grade's value in the 'references' row"
            )
        classes[place] = label
        places.append(place)
    return _narrowed(classes), np.array(places)


def _class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each class's weight, given the total sample weight of its rows."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight must be 'balanced', a dict or None; found {class_weight!r}")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, but a stray key beside an unweighted class is a slip.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(
            f"class_weight names {listing(unknown)}; the classes are {listing(labels)}"
        )
    weights = np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and (weights * totals).any()):
        raise ValueError("class_weight must be finite, not negative, and not zero for every class")
    return weights


def weights_and_prior(
    class_weight: Any, classes: np.ndarray, numbers: np.ndarray, sample_weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The class weight of each row, and each class's share of all weight."""
    totals = np.bincount(numbers, sample_weight, len(classes))
    factors = _class_weights(class_weight, classes, totals)
    return factors[numbers], factors * totals / (factors @ totals)
