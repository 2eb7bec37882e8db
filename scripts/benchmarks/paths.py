"""Every estimator method, tensor function and command, on inputs that nothing was tuned on."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import torchbelief as tb
from benchmarks.measure import make_table, process, ratio, seconds, show, with_peak

# Training rows, columns and classes. There are four times as many rows to answer.
INPUTS = {
    "usual": (3000, 7, 4),
    "ten times": (30_000, 7, 4),
    "500 columns": (1500, 500, 4),
    "100 classes": (3000, 7, 100),
    "3,000 categories": (10_000, 7, 4),
    "30% missing": (3000, 7, 4),
    "float64, strided": (3000, 7, 4),
}
MODELS = [
    tb.CompactBRBClassifier,
    tb.CompactBRBRegressor,
    tb.EBRBClassifier,
    tb.EBRBRegressor,
    tb.BRBClassifier,
    tb.BRBRegressor,
    tb.CloudClassifier,
    tb.RoughRuleClassifier,
    tb.CPSLClassifier,
    tb.RoughReducer,
    tb.NeighborhoodReducer,
    tb.Discretizer,
]


def tables(kind, scale):
    """Training rows, their classes and values, and rows to answer."""
    n_rows, n_columns, n_classes = INPUTS[kind]
    n_rows, random = max(int(n_rows * scale), 200), np.random.default_rng(7)
    X, labels = make_table(5 * n_rows, n_columns, n_classes, noise=0.2, seed=7)
    values = make_table(5 * n_rows, n_columns, None, noise=0.2, seed=7)[1]
    X = np.where(np.arange(n_columns) % 3 == 1, np.exp(X), X)
    if kind == "30% missing":
        X[random.random(X.shape) < 0.3] = np.nan
    if kind == "float64, strided":
        X = np.repeat(X, 2, 1)[:, ::2]
    else:
        X = pd.DataFrame(X).add_prefix("x")
    if kind == "3,000 categories":
        X["x0"] = "part " + (X["x0"].rank(pct=True) * 3000).astype(int).astype(str)
    return X[:n_rows], labels[:n_rows], values[:n_rows], X[n_rows:]


def _coded(X):
    """The forest gets categories as numbers, and is not charged for that."""
    return np.asarray(
        pd.DataFrame(X).apply(lambda c: c if c.dtype.kind == "f" else c.str[5:].astype(float))
    )


def _forest(kind, X, y, queries):
    """Its time for what each of our methods does."""
    forest = kind(random_state=0, n_jobs=torch.get_num_threads())
    X, queries = _coded(X), _coded(queries)
    times = {"fit": seconds(partial(forest.fit, X, y), 1, False)}
    times["predict"] = seconds(partial(forest.predict, queries), 2, False)
    times["explain"] = seconds(partial(forest.decision_path, queries[:1000]), 2, False)
    times["one row"] = seconds(partial(forest.set_params(n_jobs=None).predict, queries[:1]), 2)
    return times


def measured(options, kind):
    """For each model and method: our time, the forest's, and our peak memory."""
    X, labels, values, queries = tables(kind, options.scale)
    forests = {
        False: _forest(RandomForestClassifier, X, labels, queries),
        True: _forest(RandomForestRegressor, X, values, queries),
    }
    for family in MODELS:
        model, regression = family(), "Regressor" in family.__name__
        if not any(word in family.__name__ for word in options.only or [""]):
            continue
        given = {"device": options.device, "dtype": "float64" if "float64" in kind else "float32"}
        model.set_params(**{name: own for name, own in given.items() if name in model.get_params()})
        y, theirs = values if regression else labels, forests[regression]
        try:
            clone(model).fit(X[:200], y[:200])
            taken, peak = with_peak(partial(model.fit, X, y))
        except ValueError:  # a grid refuses so many columns or categories
            continue
        yield family.__name__, "fit", taken, theirs["fit"], peak
        calls = {
            "one row": ("predict", queries[:1], "one row"),
            "explain": ("explain", queries[:1000], "explain"),
            **{
                name: (name, queries, "predict")
                for name in ("predict", "predict_table", "transform")
            },
        }
        for label, (method, rows, peer) in calls.items():
            if hasattr(model, method):
                call = partial(getattr(model, method), rows)
                getattr(model, method)(rows[:70])
                taken, peak = with_peak(call)
                taken = min(taken, seconds(call, 2, False)) if taken < 0.5 else taken
                yield family.__name__, label, taken, theirs[peer], peak


def estimators(options):
    """A forest of 100 trees' time over ours; and our time on the usual table, and most memory."""
    found = [(kind, *row) for kind in options.inputs or INPUTS for row in measured(options, kind)]
    frame = pd.DataFrame(found, columns=["input", "model", "method", "ours", "peer", "peak"])
    for (model, method), own in frame.groupby(["model", "method"], sort=False):
        ratios = dict(zip(own["input"], own["peer"] / own["ours"], strict=True))
        yield {
            "path": f"{model}, {method}",
            "time": show(own["ours"].iloc[0]),
            **{kind: ratio(ratios.get(kind)) for kind in frame["input"].unique()},
            "peak MB": f"{own['peak'].max():,.0f}",
        }


_FIRST_USE = """
import sys, time, torchbelief as tb
from sklearn.datasets import load_wine
X, y = load_wine(return_X_y=True)
if sys.argv[2] == "fit":
    model, start = getattr(tb, sys.argv[1])(), time.perf_counter()
    tb.save(model.fit(X[:, :6], y), sys.argv[3])
else:
    model, start = tb.load(sys.argv[3]), time.perf_counter()
    getattr(model, "predict_table", getattr(model, "transform", None))(X[:, :6])
print(time.perf_counter() - start)
"""


def first_use(options):
    """The first call in a new process on 178 rows, with an empty kernel cache and a filled one."""
    for family in (own for own in MODELS if "Regressor" not in own.__name__):
        row = {"model": family.__name__}
        for job in ("fit", "predict"):
            with tempfile.TemporaryDirectory() as cache:
                model = Path(tempfile.gettempdir(), f"first-use-{os.getpid()}")
                line = "env", f"NUMBA_CACHE_DIR={cache}", sys.executable, "-c", _FIRST_USE
                for state in ("cold", "warm"):
                    row[f"{job}, {state}"] = show(
                        float(process(*line, family.__name__, job, model)[2])
                    )
        model.unlink()
        yield row


BENCHMARKS = {run.__name__: run for run in (estimators, first_use)}
