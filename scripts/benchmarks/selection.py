"""The reducers and the discretiser, beside their nearest peers in scikit-learn."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectFromModel, SelectKBest
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.tree import DecisionTreeClassifier

import torchbelief as tb
from benchmarks.paths import INPUTS, tables
from benchmarks.timings import Timing, best_time, summary


def _as_numbers(X):
    """Peers get categories as numbers, and are not charged for that."""
    if not isinstance(X, pd.DataFrame):
        return X
    return X.apply(lambda own: own if own.dtype.kind == "f" else own.factorize(sort=True)[0])


def _selection(X, y):
    """The name and the call of the peer of `fit`, and of `transform`."""
    peer = SelectFromModel(RandomForestClassifier(random_state=0, n_jobs=torch.get_num_threads()))
    # SelectFromModel ranks the columns again in each `transform`, which would flatter us.
    fixed = SelectKBest(k=X.shape[1] // 3).fit(_without_gaps(X), y)
    return ("SelectFromModel, forest", partial(peer.fit, X, y)), ("SelectKBest", fixed.transform)


def _binning(X, y):
    def fit_trees():
        for column in np.asarray(X).T:
            DecisionTreeClassifier(max_leaf_nodes=8).fit(column[:, None], y)

    peer = KBinsDiscretizer(8, encode="ordinal", strategy="uniform").fit(_without_gaps(X))
    return ("a tree per column", fit_trees), ("KBinsDiscretizer", peer.transform)


def _without_gaps(X):
    return X.fillna(0) if isinstance(X, pd.DataFrame) else X


_PEERS = {_selection: (tb.RoughReducer, tb.NeighborhoodReducer), _binning: (tb.Discretizer,)}


def _calls(fit, transform, queries):
    return {
        "fit": fit,
        "transform": partial(transform, queries),
        "transform, one row": partial(transform, queries[:1]),
    }


def _timings(options):
    for kind in options.inputs or INPUTS:
        X, y, _, queries = tables(kind, options.scale)
        for make_peer, families in _PEERS.items():
            wanted = [f for f in families if any(w in f.__name__ for w in options.only or [""])]
            if not wanted:
                continue
            (fitter, fit), (transformer, transform) = make_peer(_as_numbers(X), y)
            calls = _calls(fit, transform, _without_gaps(_as_numbers(queries)))
            theirs = {method: best_time(call)[0] for method, call in calls.items()}
            for model in (family() for family in wanted):
                if "device" in model.get_params():
                    model.set_params(device=options.device)
                model.fit(X[:200], y[:200])
                for method, call in _calls(
                    partial(model.fit, X, y), model.transform, queries
                ).items():
                    path, (taken, peak) = f"{type(model).__name__}.{method}", best_time(call)
                    peer = fitter if method == "fit" else transformer
                    yield Timing(path, peer, kind, taken, theirs[method], peak)


def selectors(options):
    """The peer's time over ours. A forest has 100 trees, and a column's tree 8 leaves."""
    yield from summary(_timings(options), "selectors", options.every_input)
