"""One answer and the rules behind it; and many answers against the truth."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from torchbelief.estimators.inputs import as_table, to_numpy
from torchbelief.plot.canvas import BLUE, GREY, Picture, label, tidy

_MOST_BARS, _MOST_CLASSES = 8, 40


def answer(model: Any, X: Any, row: int = 0, top: int = 5) -> Picture:
    """The beliefs for the row at that position, with its ignorance, and its `top` rules."""
    table = to_numpy(as_table(X))
    if not -len(table) <= row < len(table):
        raise ValueError(f"there is no row {row}: X has {len(table)} rows, counted from 0")
    query = table if model._joins_rows else getattr(table, "iloc", table)[[row]]
    own = row % len(table) if model._joins_rows else 0
    prediction, behind = model.predict(query)[own], model.explain(query, top)
    behind, believes = behind[behind["row"] == own], hasattr(model, "predict_belief")
    result = model.predict_belief(query) if believes else None
    shares = result.belief[own] if result else model.predict_proba(query)[own]
    if is_regressor(model):
        bars, prediction = (
            [*zip(map("{:.4g}".format, model.grades_), shares, strict=True)],
            f"{prediction:.5g}",
        )
    else:
        order = np.argsort(-shares, kind="stable")
        bars = [(label(model.classes_[c], 24), shares[c]) for c in order[:_MOST_BARS]]
        if len(rest := order[_MOST_BARS:]):
            bars.append((f"{len(rest)} others", shares[rest].sum()))
    colours = [BLUE] * len(bars) + [GREY] * believes
    bars += [("ignorance", result.ignorance[own])] if result else []
    texts = [label(f"{rule.rule}: {rule.text}", 85, 4) for rule in behind.itertuples()]
    heights = np.array([text.count("\n") + 2.4 for text in texts])

    picture = Picture(10.5, 1 + max(0.3 * len(bars), 0.165 * heights.sum(), 1))
    picture.suptitle(f"row {row} → {label(prediction, 70)}", fontsize=11)
    left, right = picture.subplots(1, 2, width_ratios=[1, 2.2])
    names, values = zip(*bars, strict=True)
    left.bar_label(
        left.barh(range(len(bars)), values, color=colours), fmt="%.2f", padding=3, fontsize=8
    )
    left.set_yticks(range(len(bars)), names)
    tidy(left).set(
        xlim=(0, 1.18),
        xticks=[0, 0.5, 1],
        ylim=(max(len(bars), heights.sum() / 3) - 0.4, -0.6),
        xlabel="belief" if believes else "share",
    )
    places = heights.cumsum() - 0.8
    drawn = right.barh(places, behind["share"], height=0.7, color=BLUE)
    right.bar_label(drawn, fmt="{:.0%}", padding=3, fontsize=8)
    for place, text in zip(places, texts, strict=True):
        right.text(0, place - 0.45, text, fontsize=8.5, va="bottom")
    if not texts:
        right.text(0.5, 0.5, "no rule fires", ha="center", transform=right.transAxes)
    tidy(right, "left").set(xlim=(0, 1.08), yticks=[], xlabel="share of the activation")
    right.set_ylim(max(heights.sum(), 10), 0)
    return picture


def confusion(matrix: pd.DataFrame) -> Picture:
    """Counts of true classes (rows) by predicted ones, shaded by each row's shares."""
    picture = Picture(*np.array([3.5, 2.6]) + 0.3 * min(max(len(matrix), 5), _MOST_CLASSES))
    axes = tidy(picture.subplots(), "left", "bottom")
    if len(matrix) > _MOST_CLASSES:
        picture.suptitle(f"the {_MOST_CLASSES} commonest of {len(matrix):,} classes", fontsize=11)
    kept = np.sort(np.argsort(-matrix.sum(axis=1).to_numpy(), kind="stable")[:_MOST_CLASSES])
    counts = matrix.to_numpy()[np.ix_(kept, kept)]
    shares = counts / np.maximum(matrix.sum(axis=1).to_numpy()[kept, None], 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        if count:
            colour = "white" if shares[row, column] > 0.55 else "black"
            text = f"{count}" if count < 10_000 else f"{count / 1000:.0f}k"
            axes.text(column, row, text, ha="center", va="center", fontsize=7.5, color=colour)
    names = [label(name, 22) for name in matrix.index[kept]]
    slanted = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        if max(map(len, names)) > 3
        else {}
    )
    axes.set_xticks(range(len(names)), names, **slanted)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="true")
    return picture
