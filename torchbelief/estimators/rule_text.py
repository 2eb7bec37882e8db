"""Rules in the user's column names and units."""

import html
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from torchbelief.estimators.inputs import as_count
from torchbelief.rules.rounding import to_precision
from torchbelief.tables import Columns
from torchbelief.tables.phrases import write_number

_DIGITS = 5
_LEAST_BELIEF_SHOWN = 0.005
_LEVELS = ("low", "high"), ("very low", "very high"), ("lowest", "highest")


def format_numbers(values: np.ndarray, grid: Sequence[float], prefix: str) -> list[str]:
    """Five significant digits, or more where an offset would hide the differences along `grid`."""
    step = np.diff(grid).min(initial=np.inf)
    digits = np.log10(np.maximum(np.abs(values) / step, 1)).astype(int) + 4
    wholes = np.log10(np.maximum(np.abs(values), 1)).astype(int) + 1
    digits = np.maximum(digits, np.where(wholes < 16, wholes, 0)).clip(_DIGITS, 15)
    form = prefix.replace("%", "%%") + "%.*g"
    return list(map(form.__mod__, zip(digits.tolist(), (values + 0.0).tolist(), strict=True)))


def premises(
    rows: np.ndarray,
    columns: Columns,
    references: Sequence[Sequence[float] | None],
    weights: np.ndarray,
) -> tuple[list[str], np.ndarray]:
    """Each row as conditions joined by AND, the most important first; and how many there are."""
    shown = [index for index in np.argsort(-weights, kind="stable") if weights[index] > 0]
    conditions = []
    for index in shown:
        name, categories, grid = columns.names[index], columns.categories[index], references[index]
        values, cells = np.unique(rows[:, index], return_inverse=True)
        values = values[~np.isnan(values)]
        if categories is not None:
            texts = [f"{name} is {categories[int(code)]}" for code in values]
        else:
            texts = format_numbers(values, grid or [], f"{name} is about ")
        conditions.append(np.array([*texts, ""], dtype=object)[cells].tolist())
    joined = [" AND ".join(filter(None, row)) for row in zip(*conditions, strict=True)]
    return joined, (~np.isnan(rows[:, shown])).sum(1)


def level_names(n: int) -> list[str]:
    """Words for `n` increasing values."""
    if n // 2 > len(_LEVELS):
        return [f"level {index + 1}" for index in range(n)]
    pairs = _LEVELS[: n // 2]
    return [low for low, _ in pairs[::-1]] + ["medium"] * (n % 2) + [high for _, high in pairs]


def conclusions(
    beliefs: np.ndarray, grades: np.ndarray, regression: bool
) -> tuple[np.ndarray, list[str]]:
    """Each rule's best class or expected value, and its beliefs as text."""
    ignorance = (1 - beliefs.sum(1)).clip(0)
    if regression:
        values = grades[0] + beliefs @ (grades - grades[0]) + ignorance * np.ptp(grades) / 2
        shown = to_precision(values, np.diff(grades).min() / 200)
        parts = [[f"about {write_number(value)}"] for value in shown.tolist()]
    else:
        values, parts = grades[beliefs.argmax(1)], [[] for _ in beliefs]
        rules, classes = (beliefs >= _LEAST_BELIEF_SHOWN).nonzero()
        names, shown = [f"{grade}" for grade in grades], beliefs[rules, classes]
        order = np.argsort(-shown, kind="stable")
        entries = (field[order].tolist() for field in (rules, classes, shown))
        for rule, grade, belief in zip(*entries, strict=True):
            parts[rule].append(f"{names[grade]} {belief:.2f}")
    return values, [
        ", ".join(own) + f" (ignorance {rest:.2f})" * (rest >= _LEAST_BELIEF_SHOWN)
        if own
        else "unknown"
        for own, rest in zip(parts, ignorance.tolist(), strict=True)
    ]


def rule_frame(
    rules: np.ndarray,
    premises: Sequence[str],
    n_conditions: Any,
    values: Any,
    texts: Sequence[str],
    weights: Any,
) -> pd.DataFrame:
    """The columns that every `rules_` has."""
    whole = [f"IF {a or 'anything'} THEN {b}" for a, b in zip(premises, texts, strict=True)]
    return pd.DataFrame(
        {
            "text": pd.array(whole, dtype="str"),
            "n_conditions": np.asarray(n_conditions, dtype=np.int64),
            "conclusion": values,
            "weight": weights,
        },
        index=pd.Index(rules, name="rule"),
    )


def strongest(
    found: pd.DataFrame, top: int | None, describe: Callable[[np.ndarray], pd.DataFrame]
) -> pd.DataFrame:
    """From `row`, `rule` and `weight` to each row's `top` rules, with their `share` and `text`."""
    found = found.reset_index(drop=True)
    found["share"] = found["weight"] / found.groupby("row")["weight"].transform("sum")
    found = found.sort_values(["row", "share", "rule"], ascending=[True, False, True])
    found = found if top is None else found.groupby("row").head(as_count(top, "top"))
    distinct, which = np.unique(found["rule"], return_inverse=True)
    texts = describe(distinct)["text"].array.take(which)
    return found.drop(columns="weight").assign(text=texts).reset_index(drop=True)


def rules_as_html(title: str, frame: pd.DataFrame, n_rules: int) -> str:
    rows = "".join(
        f"<tr><th>{rule}</th><td style='text-align: left'>{html.escape(text)}</td></tr>"
        for rule, text in frame["text"].items()
    )
    count = f"the first {len(frame)} of " * (len(frame) < n_rules) + f"{n_rules:,} rules"
    # Those classes keep a notebook from reading $ in a name as mathematics.
    return (
        f"<div class='tex2jax_ignore mathjax_ignore'><code>{html.escape(title)}</code>: {count}"
        f"<table>{rows}</table></div>"
    )
