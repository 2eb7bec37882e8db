"""Every method of the rule models, on inputs that nothing was tuned on."""

import copy
import math
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone, is_regressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import export_text

import torchbelief as tb
from benchmarks.ebrb_peers import ChunkedTorch, dense_beliefs
from benchmarks.measure import make_table, process, seconds, show
from benchmarks.timings import Timing, in_turns, summary
from torchbelief.rules.grid_layout import MAX_NUMERIC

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
]
SELECTORS = [tb.RoughReducer, tb.NeighborhoodReducer, tb.Discretizer]
# Each row meets every rule of these, or every corner of its cell, which no tree does.
_DENSE = "EBRB", "BRB", "Cloud"
_BATCH_METHODS = "predict", "predict_proba", "predict_belief", "predict_bounds", "predict_table"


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


class _Forest:
    """A call for each of our jobs."""

    def __init__(self, kind, X, y, queries):
        X, self.queries = _coded(X), _coded(queries)
        self.model = kind(random_state=0, n_jobs=torch.get_num_threads())
        self.fit = partial(self.model.fit, X, y)
        self.fit_time = seconds(self.fit, 1, False)
        self.predict = partial(self.model.predict, self.queries)
        self.explain = partial(self.model.decision_path, self.queries[:1000])
        # Threads would only slow it on one row.
        serial = copy.copy(self.model).set_params(n_jobs=None)
        self.one_row = partial(serial.predict, self.queries[:1])


def _is_plain(model, queries):
    return model.columns_.all_numeric and not np.isnan(np.asarray(queries)).any()


def _plain_torch(model, queries):
    """The same model without a kernel, as well as we can write it; None if that is what we run."""
    module = model.module_
    if isinstance(module, tb.rules.EBRB) and _is_plain(model, queries):
        rows = torch.tensor(_coded(queries), dtype=module.log_sigma.dtype, device=model.device)
        chunk = max(32, 2**19 // module.n_rules) if rows.is_cpu else 4096
        return partial(ChunkedTorch(module).predict, rows, chunk, False, False)
    if model.dtype == "float32" or isinstance(module, tb.rules.BRB):
        return partial(copy.deepcopy(model).set_params(backend="torch").predict, queries)
    return None


def _batch_timings(model, queries, forest):
    """Methods that answer all rows. Their peer only predicts, and rates no ignorance."""
    names = [name for name in _BATCH_METHODS if hasattr(model, name)]
    dense = type(model).__name__.startswith(_DENSE)
    for name in names:
        getattr(model, name)(queries[:70])
    plain = _plain_torch(model, queries) if dense else None
    theirs = seconds(plain, 1, False) if plain else math.nan
    for name in names:
        peers = [forest.predict, *[plain] * (theirs < 0.3)]
        peak, ours, of_forest, *again = in_turns(partial(getattr(model, name), queries), *peers)
        if dense:
            yield name, "plain torch", ours, min([theirs, *again]), peak, of_forest
        else:
            yield name, "forest", ours, of_forest, peak


def _backward_timing(model, queries):
    module, rows = model.module_, torch.tensor(_coded(queries[:1000]), device=model.device)

    def step(beliefs):
        torch.autograd.grad(beliefs(rows).square().sum(), list(module.parameters()))

    ours = partial(step, lambda rows: module.infer(rows, rated=False)[0].belief)
    ours()
    peak, *times = in_turns(ours, partial(step, partial(dense_beliefs, module)))
    return "module_, backward", "plain torch", *times, peak


def _timings(model, X, y, queries, forest):
    """Each method's name, the peer's, and then the figures of a `Timing`."""
    peak, *times = in_turns(partial(model.fit, X, y), *[forest.fit] * (forest.fit_time < 1))
    yield "fit", "forest", times[0], min([forest.fit_time, *times[1:]]), peak
    yield from _batch_timings(model, queries, forest)
    for name, peer, ours, theirs in [
        ("predict, one row", "forest", partial(model.predict, queries[:1]), forest.one_row),
        ("explain", "forest's paths", partial(model.explain, queries[:1000]), forest.explain),
    ]:
        peak, *times = in_turns(ours, theirs)
        yield name, peer, *times, peak
    trees = forest.model.estimators_
    peak, ours, tree = in_turns(lambda: model.rules_, partial(export_text, trees[0], max_depth=999))
    yield "rules_", "forest's text", ours, tree * len(trees), peak
    if isinstance(model, tb.EBRBClassifier) and _is_plain(model, queries):
        yield _backward_timing(model, queries)
    if hasattr(model, "partial_fit"):
        peak, ours = in_turns(partial(model.partial_fit, X[:100], y[:100]))
        yield "partial_fit", "forest's fit", ours, forest.fit_time, peak


def measured(options, kind):
    X, labels, values, queries = tables(kind, options.scale)
    forests = {}
    for family in MODELS:
        model, name = family(), family.__name__
        if not any(word in name for word in options.only or [""]):
            continue
        if name.startswith("BRB") and X.shape[1] > MAX_NUMERIC:  # a grid refuses so many
            continue
        given = {"device": options.device, "dtype": "float64" if "float64" in kind else "float32"}
        model.set_params(**{key: own for key, own in given.items() if key in model.get_params()})
        peer = RandomForestRegressor if is_regressor(model) else RandomForestClassifier
        y = values if is_regressor(model) else labels
        if peer not in forests:
            forests[peer] = _Forest(peer, X, y, queries)
        warm = clone(model).fit(
            X[:600, :3] if isinstance(X, np.ndarray) else X.iloc[:600, 1:4], y[:600]
        )
        warm.explain(np.zeros((70, 3)))
        for method, peer_name, *figures in _timings(model, X, y, queries, forests[peer]):
            yield Timing(f"{name}.{method}", peer_name, kind, *figures)


def estimators(options):
    """The rule models' methods, beside a forest of 100 trees or the same model in plain torch."""
    found = (row for kind in options.inputs or INPUTS for row in measured(options, kind))
    yield from summary(found, "estimators", options.every_input)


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
    for family in (own for own in MODELS + SELECTORS if "Regressor" not in own.__name__):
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
