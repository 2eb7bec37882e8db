"""Rough sets: speed, memory, and what the neighborhood reducer keeps."""

import json
import os
import subprocess
import sys
import tracemalloc
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.spatial import cKDTree
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import torchbelief as tb
from benchmarks.measure import beside, make_table, read_uci, seconds, show

# scikit-rough needs an older scikit-learn, so it runs in a process of its own.
_PEER = """
import json, sys, timeit
import numpy as np
from skrough.algorithms.reducts import get_approx_reduct_greedy_heuristic as greedy
from skrough.disorder_measures import gini_impurity
table = np.array(json.load(sys.stdin))
X, y = np.ascontiguousarray(table[:, :-1]), table[:, -1].copy()
run = lambda: greedy(X, y, gini_impurity, epsilon=0.0, seed=0)
print(min(timeit.repeat(run, number=1, repeat=5)))
"""


def reducts(options: Namespace) -> Iterator[dict]:
    """Pawlak's model on public tables, beside one decision tree's fit, and scikit-rough."""
    for name in "zoo", "vote", "mushroom", "letter", "magic":
        X, y = read_uci(options, name)
        coded = np.column_stack(
            [pd.factorize(own, use_na_sentinel=False)[0] for _, own in X.join(y).items()]
        )
        tree = seconds(
            partial(
                DecisionTreeClassifier().fit, X if name in ("letter", "magic") else coded[:, :-1], y
            )
        )
        jobs = (
            {"discretise": tb.Discretizer().fit}
            if name == "magic"
            else {"all reducts": tb.rough.reducts}
        )
        for job, function in (jobs | {"rules": tb.RoughRuleClassifier().fit}).items():
            taken = seconds(partial(function, X, y), 3)
            yield {
                "table": name,
                "job": job,
                "ours": show(taken),
                "beside": f"tree: {beside(tree, taken)}",
            }
        if options.peer and name in ("mushroom", "letter"):
            taken = seconds(partial(tb.rough.greedy_reduct, coded[:, :-1].copy(), coded[:, -1]))
            theirs = subprocess.check_output(
                [sys.executable, "-c", _PEER],
                input=json.dumps(coded.tolist()).encode(),
                env=os.environ | {"PYTHONPATH": str(options.peer)},
            )
            peer = f"scikit-rough: {beside(float(theirs), taken)}"
            yield {"table": name, "job": "greedy reduct", "ours": show(taken), "beside": peer}


def _by_cdist(X: torch.Tensor, y: torch.Tensor, subsets: np.ndarray, radius: float) -> list[int]:
    counts = []
    for subset in subsets:
        own = X[:, torch.from_numpy(subset)]
        parts = zip(
            own.split(len(y) if X.is_cuda else 128),
            y.split(len(y) if X.is_cuda else 128),
            strict=True,
        )
        near = [
            ((torch.cdist(rows, own) <= radius) & (labels[:, None] != y)).any(1)
            for rows, labels in parts
        ]
        counts.append(int((~torch.cat(near)).sum()))
    return counts


def _by_tree(X: np.ndarray, y: np.ndarray, subsets: np.ndarray, radius: float) -> list[int]:
    def count(own: np.ndarray, label: int) -> int:
        tree, workers = cKDTree(own[y != label]), torch.get_num_threads()
        return (
            tree.query(own[y == label], distance_upper_bound=radius, workers=workers)[0] > radius
        ).sum()

    return [sum(count(X[:, subset], label) for label in np.unique(y)) for subset in subsets]


def fitness(options: Namespace) -> Iterator[dict]:
    """64 random chromosomes on 10,000 rows scaled to their range. Peers run 8, scaled up."""
    for n_attributes, radius, uniform in (
        (12, 0.1, False),
        (12, 0.15, True),
        (30, 0.1, False),
        (30, 0.3, False),
        (30, 0.3, True),
    ):
        X, y = make_table(int(10_000 * options.scale), n_attributes, 3)
        X = MinMaxScaler().fit_transform(X.argsort(0).argsort(0) if uniform else X)
        subsets = np.random.default_rng(0).random((64, n_attributes)) < 0.5
        given = torch.tensor(X, device=options.device), torch.tensor(y, device=options.device)
        taken = seconds(partial(tb.rough.fitness, *given, subsets, radius), 3)
        by_cdist = partial(_by_cdist, given[0].float(), given[1], subsets[:8], radius)
        by_tree = partial(_by_tree, X, y, subsets[:8], radius)
        yield {
            "columns": f"{n_attributes} {'uniform' if uniform else 'normal'}",
            "radius": radius,
            "ours": show(taken),
            "torch.cdist": beside(8 * seconds(by_cdist, 1, given[0].is_cuda), taken),
            "k-d tree": beside(8 * seconds(by_tree, 1, False), taken),
            "equal counts": by_tree()
            == tb.rough.positive_count(*given, subsets[:8], radius).tolist(),
        }


def rough_large(options: Namespace) -> Iterator[dict]:
    """Time, and the peak of NumPy's memory beyond the input, which holds all the large arrays."""
    for job, n_rows in (
        ("greedy reduct", 100_000),
        ("greedy reduct", 1_000_000),
        ("genetic search", 10_000),
        ("genetic search", 100_000),
    ):
        genetic = job == "genetic search"
        X, y = make_table(int(n_rows * options.scale), 30 if genetic else 50, 3)
        X = X if genetic else np.digitize(X, [-0.7, 0, 0.7]).astype(np.int8)
        run = (
            tb.NeighborhoodReducer(device=options.device).fit if genetic else tb.rough.greedy_reduct
        )
        run(X[:100], y[:100])
        tracemalloc.start()
        taken = seconds(partial(run, X, y), 1, False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield {
            "job": job,
            "rows x columns": f"{len(X):,} x {X.shape[1]}",
            "time": show(taken),
            "memory": f"{peak / 1e6:.0f} MB",
        }


def reducer_quality(options: Namespace) -> Iterator[dict]:
    """The default reducer inside five folds, before a standardised SVM."""
    rows = []
    for name in "wine", "wdbc", "ionosphere", "sonar":
        X, y = read_uci(options, name)
        score = partial(
            cross_validate,
            X=X,
            y=y,
            cv=StratifiedKFold(5, shuffle=True, random_state=0),
            return_estimator=True,
        )
        whole = score(make_pipeline(StandardScaler(), SVC()))
        genetic, greedy = (
            score(
                make_pipeline(
                    tb.NeighborhoodReducer(search=search, device=options.device),
                    StandardScaler(),
                    SVC(),
                )
            )
            for search in ("genetic", "greedy")
        )
        sizes = [
            np.mean([len(own[0].reduct_) for own in runs["estimator"]])
            for runs in (genetic, greedy)
        ]
        rows.append(
            {
                "columns": X.shape[1],
                "kept": sizes[0],
                "kept, %": 100 * sizes[0] / X.shape[1],
                "kept by greedy search": sizes[1],
                "SVM on all, %": 100 * whole["test_score"].mean(),
                "SVM on the kept, %": 100 * genetic["test_score"].mean(),
            }
        )
        yield {"table": name} | {key: f"{value:.1f}" for key, value in rows[-1].items()}
    yield {"table": "mean"} | {
        key: f"{value:.1f}" for key, value in pd.DataFrame(rows).mean().items()
    }


BENCHMARKS = {b.__name__: b for b in (reducts, fitness, rough_large, reducer_quality)}
