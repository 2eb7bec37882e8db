"""The commands, beside the script that a user would write without the library."""

import sys
import tempfile
from pathlib import Path

from benchmarks.measure import COMMAND, process, ratio, show
from benchmarks.paths import tables

_FOREST_SCRIPT = """
import pickle, sys, pandas as pd
from sklearn.ensemble import RandomForestClassifier
table, forest = pd.read_csv(sys.argv[2]), RandomForestClassifier(n_jobs=-1)
if sys.argv[1] == "fit":
    pickle.dump(forest.fit(table, table.pop("y")), open(sys.argv[3], "wb"))
else:
    shares = pickle.load(open(sys.argv[3], "rb")).predict_proba(table)
    pd.DataFrame(shares).to_csv(sys.argv[3] + ".csv")
"""


def commands(options):
    """Whole processes: the time of a script with pandas and a forest, over ours."""
    rows = {}
    for kind in ("usual", "ten times"):
        X, y, _, queries = tables(kind, options.scale)
        with tempfile.TemporaryDirectory() as name:
            known, new, model, output = (Path(name, own) for own in ("a.csv", "b.csv", "m", "out"))
            X.assign(y=y).to_csv(known, index=False)
            queries.to_csv(new, index=False)
            script = sys.executable, "-c", _FOREST_SCRIPT
            fit, predict = (
                process(*script, *own, output)[0] for own in (("fit", known), ("predict", new))
            )
            for theirs, *line in [
                (fit, "fit", known, "--target=y", "--output", model),
                (predict, "predict", model, new, "--output", output),
                (predict, "explain", model, new),
                (None, "rules", model),
                (None, "report", model, known, "--output", output),
                (fit, "reduce", known, "--target=y"),
                (None, "evaluate", known, "--target=y"),
            ]:
                taken, memory, _ = process(*COMMAND, *line)
                row = rows.setdefault(line[0], {"path": f"torchbelief {line[0]}"})
                row[kind] = f"{show(taken)}, {ratio(theirs / taken)}" if theirs else show(taken)
                row[f"MB, {kind}"] = f"{memory:,.0f}"
    yield from rows.values()


BENCHMARKS = {run.__name__: run for run in (commands,)}
