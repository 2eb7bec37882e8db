"""A rule base at a glance, and the sets that its conditions name."""

from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from torchbelief.estimators.grid import GridEstimator
from torchbelief.estimators.inputs import to_numpy
from torchbelief.plot import profiles
from torchbelief.plot.canvas import BLUE, FAINT, GREY, PALETTE, Picture, label, tidy
from torchbelief.tables.columns import Lookup, listing

_MOST_RULES_RANKED = 5_000


def rules(model: Any, n_rules: int = 32, n_columns: int = 12) -> Picture:
    """A row for each of the main rules, shaded where its conditions match each column's range.

    The main rules are those of most coverage, support or weight, with each class's best among them.
    """
    frame, size = main_rules(model, n_rules)
    found = profiles.profiles(model, frame.index.to_numpy())
    shown = sorted(found, key=lambda own: np.isnan(own.matches[:, 0]).sum())[:n_columns]
    title = (
        f"{len(frame)} of {model.n_rules_:,} rules"
        if len(frame) < model.n_rules_
        else f"{len(frame)} rules"
    )
    if len(shown) < len(found):
        title += f", on the {len(shown)} most tested of {len(found)} columns"
    picture = Picture(3.2 + 0.95 * max(len(shown), 3), 2.1 + 0.24 * len(frame))
    picture.suptitle(title, fontsize=11)
    left, right = picture.subplots(1, 2, sharey=True, width_ratios=[0.95 * max(len(shown), 1), 1])
    colours = _colours(model, frame["conclusion"])
    for place, profile in enumerate(shown):
        matches = profile.matches[:, :, None]
        image = np.where(
            np.isnan(matches), 1.0, to_rgb(FAINT) + matches * (colours[:, None] - to_rgb(FAINT))
        )
        extent = place + 0.05, place + 0.95, len(frame) - 0.5, -0.5
        left.imshow(image.clip(0, 1), extent=extent, aspect="auto", interpolation="nearest")
    left.hlines(np.arange(len(frame) + 1) - 0.5, 0, len(shown), "white", linewidth=2.5)
    centres = np.arange(len(shown)) + 0.5
    left.set_xlim(0, max(len(shown), 1))
    left.set_xticks(centres, [label(own.name, 13, 3) for own in shown])
    left.xaxis.tick_top()
    ranges = left.secondary_xaxis("bottom")
    ranges.set_xticks(centres, [_range(own.axis) for own in shown])
    ranges.tick_params(length=0, labelsize=7.5, labelcolor=GREY)
    ranges.spines[:].set_visible(False)
    left.set_yticks(range(len(frame)), [str(rule) for rule in frame.index])
    left.set_ylabel("rule", fontsize=9)
    tidy(left, "left", "bottom").tick_params(length=0, labelsize=8)

    right.barh(range(len(frame)), frame[size], color=colours, height=0.7)
    right.set_xlabel(size, fontsize=9)
    right.set_ylim(max(len(frame), 1) - 0.5, -0.5)
    tidy(right, "left").tick_params(left=False, labelsize=8)
    for place, conclusion in enumerate(frame["conclusion"]):
        text = f"{conclusion:.4g}" if is_regressor(model) else label(conclusion, 26)
        right.annotate(
            f"→ {text}",
            (1.03, place),
            xycoords=right.get_yaxis_transform(),
            va="center",
            fontsize=8.5,
        )
    return picture


def main_rules(model: Any, n_rules: int) -> tuple[pd.DataFrame, str]:
    """In the order of their conclusions; and the column that ranks them."""
    if not hasattr(model, "_describe"):
        raise TypeError(f"a {type(model).__name__} has no rules")
    check_is_fitted(model)
    numbers = np.linspace(0, model.n_rules_ - 1, min(model.n_rules_, _MOST_RULES_RANKED))
    frame = model._describe(numbers.round().astype(int)).dropna(subset="conclusion")
    if (
        isinstance(model, GridEstimator)
        and (support := model.module_.arguments()["support"]).isfinite().all()
    ):
        frame["support"] = to_numpy(support)[frame.index]
    size = next(name for name in ("coverage", "support", "weight") if name in frame)
    frame = frame.sample(frac=1, random_state=0).sort_values(size, ascending=False, kind="stable")
    groups = pd.factorize(frame["conclusion"])[0] * (not is_regressor(model))
    # Each class's best rule comes first, and then the rest by size.
    frame = frame.iloc[
        np.argsort(pd.Series(groups).duplicated().to_numpy(), kind="stable")[:n_rules]
    ]
    places = (
        frame["conclusion"]
        if is_regressor(model)
        else pd.Index(model.classes_).get_indexer(frame["conclusion"])
    )
    return frame.iloc[np.lexsort([-frame[size], places])], size


def _colours(model: Any, conclusions: pd.Series) -> np.ndarray:
    if is_regressor(model):
        shares = (conclusions - conclusions.min()) / (np.ptp(conclusions) or 1)
        return matplotlib.colormaps["viridis"](0.85 * shares.to_numpy())[:, :3]
    # Grey is kept for what does not match.
    palette = np.delete(np.array(PALETTE), 7, 0)
    return palette[pd.factorize(conclusions)[0] % len(palette)]


def _range(axis: Any) -> str:
    if isinstance(axis, np.ndarray):
        digits = int(np.clip(3 + np.log10(max(abs(axis).max() / np.ptp(axis), 1)), 3, 15))
        return label(
            " to ".join(f"{float(f'{end:.{digits}g}'):.15g}" for end in axis[[0, -1]]), 14, 2
        )
    if len(axis) > 6:
        return f"{len(axis)} categories"
    return label(" | ".join(label(own, 10).replace(r"\$", "$") for own in axis), 14, 5)


def sets(model: Any, columns: Any = None, n_columns: int = 12) -> Picture:
    """A panel for each numeric column: its references, its clouds, or the rules' conditions."""
    frame = main_rules(model, 100)[0]
    names = model.columns_.names
    curves: dict[str, Any] = {}
    if hasattr(model, "references_"):
        for name, grid in model.references_.items():
            axis = np.union1d(profiles.span(grid[0], grid[-1]), grid)
            curves[name] = axis, profiles.triangles(grid, axis), None
    elif hasattr(model, "sets_"):
        numeric = np.flatnonzero(~model.columns_.nominal).tolist()
        curves = {names[index]: (*profiles.cloud_sets(model, index), None) for index in numeric}
    else:
        colours = _colours(model, frame["conclusion"])
        for name, axis, matches in profiles.profiles(model, frame.index.to_numpy()):
            if isinstance(axis, np.ndarray):
                curves[name] = axis, matches, colours
    chosen = list(curves)[:n_columns]
    if columns is not None:
        places = [Lookup(list(curves)).find(str(name)) for name in np.atleast_1d(columns)]
        if None in places:
            raise ValueError(f"columns must be among {listing(list(curves))}; found {columns!r}")
        chosen = [list(curves)[place or 0] for place in places]
    if not chosen:
        raise ValueError("the model's rules test no numeric column, so it has no sets to draw")
    width = min(len(chosen), 3)
    height = -(-len(chosen) // width)
    picture = Picture(3.3 * width, 0.3 + 1.7 * height)
    if columns is None and len(chosen) < len(curves):
        picture.suptitle(f"the first {len(chosen)} of {len(curves)} numeric columns", fontsize=11)
    for place, name in enumerate(chosen):
        panel, (axis, lines, own) = (
            tidy(picture.add_subplot(height, width, place + 1)),
            curves[name],
        )
        for number, line in enumerate(lines):
            panel.plot(axis, line, color=BLUE if own is None else own[number], linewidth=1.2)
        panel.set(ylim=(0, 1.05), yticks=[0, 1], ylabel="match" * (place % width == 0))
        panel.locator_params("x", nbins=5)
        panel.set_title(label(name, 40), fontsize=9)
    if (
        curves[chosen[0]][2] is not None
        and not is_regressor(model)
        and frame["conclusion"].nunique() < 10
    ):
        keys = dict(zip(frame["conclusion"], colours, strict=True))
        handles = [matplotlib.lines.Line2D([], [], color=colour) for colour in keys.values()]
        picture.legend(
            handles,
            [label(key, 24) for key in keys],
            loc="outside lower center",
            ncols=width + 1,
            frameon=False,
            fontsize=8,
        )
    return picture
