"""The report: one HTML page that needs no other file, and runs no script."""

import base64
import io
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from sklearn.base import is_regressor

import torchbelief
from torchbelief import plot
from torchbelief.report.scores import confusion_matrix, per_class, scores
from torchbelief.tables.phrases import show

_MOST_RULES, _DOUBTFUL_ROWS, _MOST_CELLS = 200, 15, 12


def page(model: Any, table: pd.DataFrame, truth: pd.Series | None, names: tuple[str, str]) -> str:
    """`names` are those of the model and of the table. `truth` may have gaps."""
    X = model.columns_.select(table)
    answers = model.predict_table(X).reset_index(drop=True)
    parts: dict[str, Any] = {}
    if truth is not None and (known := truth.notna().to_numpy()).any():
        pair = truth.to_numpy()[known], answers["prediction"].to_numpy()[known]
        parts |= {"scores": scores(*pair, not is_regressor(model)), "n_scored": known.sum()}
        if not is_regressor(model):
            matrix = confusion_matrix(*pair)
            parts["classes"] = per_class(matrix).round(3).reset_index()
            parts["confusion"] = _embedded(plot.confusion(matrix))
    for name in ("rules", "sets", "training"):
        with suppress(ValueError):  # this model has nothing of that kind
            parts[f"{name}_picture"] = _embedded(getattr(plot, name)(model))

    if "ignorance" in answers:
        measure, doubt = "ignorance", answers["ignorance"]
    else:
        measure, doubt = "doubt", pd.Series(1 - model.predict_proba(X).max(1))
        doubt = doubt.mask(answers.get("n_rules", doubt + 1) == 0, 1.0)
    rows = doubt.nlargest(_DOUBTFUL_ROWS).index.to_numpy()
    doubtful = [
        ("row", rows),
        (measure, doubt[rows].round(3)),
        ("prediction", answers["prediction"][rows]),
    ]
    doubtful += [] if truth is None else [("truth", truth.iloc[rows])]
    doubtful += [(name, cells) for name, cells in X.iloc[rows, :_MOST_CELLS].items()]
    listed = model._describe(np.arange(min(model.n_rules_, _MOST_RULES)))

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["show"] = show
    return environment.get_template("page.html").render(
        model=model,
        kind=type(model).__name__,
        names=names,
        shape=X.shape,
        target=None if truth is None else truth.name,
        measure=measure,
        listed=listed.drop(columns=["n_conditions", "conclusion"]).round(3).reset_index(),
        doubtful=pd.concat(
            [pd.Series(np.array(own, object), name=name) for name, own in doubtful], axis=1
        ),
        n_hidden=max(X.shape[1] - _MOST_CELLS, 0),
        answer_picture=_embedded(plot.answer(model, X, int(rows[0]))),
        version=torchbelief.__version__,
        **parts,
    )


def _embedded(picture: Any) -> str:
    """The browser draws the text, so it needs no font that matplotlib has."""
    import matplotlib

    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "report"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        picture.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
