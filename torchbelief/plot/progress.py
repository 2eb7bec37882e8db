"""How training and the genetic search went, and the reducts that were found."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from torchbelief.plot.canvas import BLUE, FAINT, GREY, Picture, label, tidy


def training(model: Any) -> Picture:
    """The loss of each step's batch, with the penalties, and its running mean."""
    losses = pd.Series(getattr(model, "loss_curve_", []), dtype=float)
    if losses.empty:
        raise ValueError(f"this {type(model).__name__} was not trained by gradient descent")
    picture = Picture(6, 3)
    axes = tidy(picture.subplots())
    axes.plot(losses, color=GREY, linewidth=0.6, label="each batch")
    mean = losses.rolling(max(len(losses) // 25, 1), min_periods=1, center=True).mean()
    axes.plot(mean, color=BLUE, label="running mean")
    axes.set(xlabel="step", ylabel="loss")
    axes.legend(frameon=False, fontsize=9)
    return picture


def search(reducer: Any) -> Picture:
    """Each generation's best chromosome: its fitness, its dependency and its number of columns."""
    if not hasattr(reducer, "history_"):
        raise ValueError("only a NeighborhoodReducer fitted with search='genetic' has a history")
    picture = Picture(9, 2.6)
    for axes, name in zip(
        picture.subplots(1, 3), ("fitness", "dependency", "n_columns"), strict=True
    ):
        tidy(axes).plot(reducer.history_[name], ".-", color=BLUE)
        axes.set(xlabel="generation", ylabel=name.removeprefix("n_"))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return picture


def reducts(found: Sequence[Sequence[Any]], n_reducts: int = 30, n_columns: int = 40) -> Picture:
    """A row for each of the shortest reducts, and a dot for each column that it keeps.

    Columns that all reducts share are dark. The bars count over all of them.
    """
    if not any(map(len, found)):
        raise ValueError("there is no reduct with a column to draw")
    counts, shown = (
        Counter(name for own in found for name in own),
        sorted(found, key=len)[:n_reducts],
    )
    used = {name for own in shown for name in own}
    names = sorted(counts, key=lambda name: (name not in used, -counts[name]))[:n_columns]
    names.sort(key=lambda name: -counts[name])
    kept = np.array([[name in own for name in names] for own in shown])
    colours = np.array(["#12304f" if counts[name] == len(found) else BLUE for name in names])
    texts = [label(name, 28) for name in names]
    height = 0.22 * len(shown) + 0.3
    picture = Picture(max(2 + 0.3 * len(names), 4.5), 1.7 + height + 0.06 * max(map(len, texts)))
    top, table = picture.subplots(2, sharex=True, height_ratios=[0.9, height])
    title = f"{len(found):,} reducts" + f", the shortest {len(shown)}" * (len(shown) < len(found))
    picture.suptitle(
        title + f"; {len(names)} of {len(counts)} columns" * (len(names) < len(counts)), fontsize=11
    )
    top.bar(range(len(names)), [counts[name] / len(found) for name in names], color=colours)
    tidy(top).set(ylim=(0, 1), ylabel="share")
    rows, places = np.indices(kept.shape)
    table.scatter(places.ravel(), rows.ravel(), s=70, c=np.where(kept, colours, FAINT).ravel())
    table.set_xticks(range(len(names)), texts, rotation=60, ha="right", rotation_mode="anchor")
    table.set_yticks(range(len(shown)), [str(len(own)) for own in shown])
    tidy(table, "left", "bottom").set(ylim=(len(shown) - 0.4, -0.6), ylabel="size")
    table.tick_params(length=0)
    return picture
