"""The commands, beside the script that a user would write without the library."""

import sys
import tempfile
from pathlib import Path

from benchmarks import psl_plain
from benchmarks.measure import COMMAND, process
from benchmarks.paths import tables
from benchmarks.psl_models import write_problem
from benchmarks.timings import Timing, summary

_START = """
import pickle, sys, pandas as pd
from sklearn.ensemble import RandomForestClassifier
table, saved, output = sys.argv[1:]
forest = RandomForestClassifier(n_jobs=-1)
"""
_LABELLED, _LOADED = "X = pd.read_csv(table); y = X.pop('y')", "forest = pd.read_pickle(saved)"
_SCRIPTS = {
    "fit": ("a forest", f"{_LABELLED}; pickle.dump(forest.fit(X, y), open(saved, 'wb'))"),
    "predict": (
        "a forest",
        f"""{_LOADED}
shares = pd.DataFrame(forest.predict_proba(pd.read_csv(table)))
shares.assign(prediction=shares.idxmax(axis=1)).to_csv(output)""",
    ),
    "explain": (
        "decision_path",
        f"""{_LOADED}
row = pd.read_csv(table, nrows=1)
print(forest.predict_proba(row), forest.decision_path(row))""",
    ),
    "rules": (
        "export_text",
        f"""{_LOADED}
from sklearn.tree import export_text
print(export_text(forest[0], max_depth=5))""",
    ),
    "report": (
        "sklearn.metrics and matplotlib",
        f"""{_LOADED}; {_LABELLED}
import matplotlib.pyplot as plt
from sklearn.metrics import ConfusionMatrixDisplay, classification_report
from sklearn.tree import plot_tree
shares, figure = forest.predict_proba(X), plt.figure(figsize=(12, 8), layout="constrained")
guess, axes = forest.classes_[shares.argmax(1)], figure.subplots(2, 2).ravel()
ConfusionMatrixDisplay.from_predictions(y, guess, ax=axes[0])
axes[1].barh(X.columns, forest.feature_importances_)
axes[2].barh(forest.classes_, shares[0])
plot_tree(forest[0], max_depth=2, ax=axes[3])
with open(output, "w") as page:
    page.write(pd.DataFrame(classification_report(y, guess, output_dict=True)).to_html())
    page.write(X.iloc[shares.max(1).argsort()[:15]].to_html())
    figure.savefig(page, format="svg")""",
    ),
    "reduce": (
        "SelectFromModel",
        f"""{_LABELLED}
from sklearn.feature_selection import SelectFromModel
print(SelectFromModel(forest).fit(X, y).get_feature_names_out())""",
    ),
    "evaluate": (
        "cross_val_score",
        f"""{_LABELLED}
from sklearn.model_selection import cross_val_score
print(cross_val_score(forest, X, y, cv=2))""",
    ),
}


def _jobs(folder, kind, scale):
    """Each command's input and arguments, and its peer's name and command line."""
    known, new, one, model, forest, output = (
        folder / name for name in ("known.csv", "new.csv", "one.csv", "model", "forest", "output")
    )
    X, y, _, queries = tables(kind, scale)
    for table, path in (X.assign(y=y), known), (queries, new), (queries[:1], one):
        table.to_csv(path, index=False)
    for name, table, *line in [
        (kind, known, "fit", known, "--target=y", "--output", model),
        (kind, new, "predict", model, new, "--output", output),
        *[("one row", one, "predict", model, one, "--output", output)] * (kind == "usual"),
        (kind, new, "explain", model, new),
        (kind, known, "rules", model),
        (kind, known, "report", model, known, "--output", output),
        (kind, known, "reduce", known, "--target=y"),
        (kind, known, "evaluate", known, "--target=y", "--folds=2"),
    ]:
        peer, script = _SCRIPTS[line[0]]
        yield name, line, peer, ("-c", _START + script, table, forest, output)
    n_terms = max(int(scale * (50_000 if kind == "usual" else 500_000)), 1000)
    config = write_problem(folder, "links", n_terms, squared=True, hard=False)
    line = ["psl", config, "--output", folder / "values"]
    yield kind, line, "pandas and SciPy, for one model", ("-P", psl_plain.__file__, folder)


def commands(options):
    """Whole processes, beside scripts with pandas and a forest of 100 trees. 2 folds evaluate."""
    timings = []
    for kind in ("usual", "ten times"):
        with tempfile.TemporaryDirectory() as folder:
            for name, line, peer, script in _jobs(Path(folder), kind, options.scale):
                path = f"torchbelief {line[0]}"
                wanted = any(word in path for word in options.only or [""])
                if wanted or line[0] == "fit":  # the others need its models
                    ours, peak, _ = process(*COMMAND, *line)
                    theirs = process(sys.executable, *script)[0]
                    timings += [Timing(path, peer, name, ours, theirs, peak)] * wanted
    yield from summary(timings, "commands", options.every_input)


BENCHMARKS = {run.__name__: run for run in (commands,)}
