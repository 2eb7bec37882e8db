"""Accuracy, precision and ignorance of the extended belief rule base."""

import warnings
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score, train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import torchbelief as tb
from benchmarks.ebrb_speed import PLAIN
from benchmarks.measure import make_table

_PEERS = {"forest": "RandomForest", "5 nearest neighbours": "KNeighbors"}


def _table(options: Namespace, name: str) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(options.data / "uci" / f"{name}.csv")
    return table.iloc[:, :-1], table.iloc[:, -1]


def agreement(options: Namespace) -> Iterator[dict]:
    """The largest difference in belief from the float64 definition, 20,000 rules x 2,000 rows."""
    for n_attributes, n_classes in (4, 2), (16, 26), (60, 3), (10, None):
        X, y = make_table(int(20_000 * options.scale), n_attributes, n_classes, noise=1.0)
        rows = make_table(int(2_000 * options.scale), n_attributes, n_classes, seed=1)[0]
        kind = tb.EBRBClassifier if n_classes else tb.EBRBRegressor
        row = {"attributes": n_attributes, "classes": n_classes or "regression"}
        for sigma in 0.3, 0.1, 0.05, 0.02:
            parameters = PLAIN | {
                "sigma": sigma,
                "device": options.device,
                "honest_ignorance": False,
            }
            fused, exact = (
                kind(**parameters, **own).fit(X, y).predict_belief(rows).belief
                for own in ({"backend": "fused"}, {"dtype": "float64"})
            )
            row[f"sigma {sigma}"] = f"{np.abs(fused - exact).max():.0e}"
        yield row


def accuracy(options: Namespace) -> Iterator[dict]:
    """Accuracy or R² with defaults, over the five shuffled folds of baselines.csv."""
    baselines = pd.read_csv(options.data / "baselines.csv", index_col="dataset")
    scores = []
    for name, baseline in baselines.iterrows():
        regression = baseline["task"] == "regression"
        model = (tb.EBRBRegressor if regression else tb.EBRBClassifier)(device=options.device)
        folds = (KFold if regression else StratifiedKFold)(5, shuffle=True, random_state=0)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # tiny classes
            score = cross_val_score(model, *_table(options, name), cv=folds, error_score="raise")
        scores.append({"ours": score.mean()} | {k: baseline[v] for k, v in _PEERS.items()})
        yield {"table": name} | {key: f"{value:.3f}" for key, value in scores[-1].items()}
    yield {"table": "mean"} | {k: f"{v:.4f}" for k, v in pd.DataFrame(scores).mean().items()}


def ignorance(options: Namespace) -> Iterator[dict]:
    """Ignorance on a held-out third, and its AUROC for each class in turn left out of training."""
    areas = []
    for name in "seeds", "wine", "letter":
        X, y = _table(options, name)
        X, rows, y, truth = train_test_split(X, y, test_size=1 / 3, stratify=y, random_state=0)
        model = tb.EBRBClassifier(device=options.device).fit(X, y)
        important = X.columns[model.attribute_weights_.argmax()]
        far = rows.assign(**{important: X[important].max() + 10 * np.ptp(X[important])})

        pairs = []
        for novel in np.unique(y):
            known = X[y != novel]
            partial = tb.EBRBClassifier(device=options.device).fit(known, y[y != novel])
            scale = StandardScaler().fit(known).transform
            distance = NearestNeighbors(n_neighbors=1).fit(scale(known)).kneighbors(scale(rows))[0]
            rankings = partial.predict_belief(rows).ignorance, distance[:, 0]
            pairs.append([roc_auc_score(truth == novel, ranking) for ranking in rankings])
        areas.append(np.mean(pairs, 0))
        row = {
            "table": name,
            "median, held out": f"{np.median(model.predict_belief(rows).ignorance):.4f}",
            "least, nothing known": f"{model.predict_belief(rows * np.nan).ignorance.min():.3f}",
            "least, ten ranges out": f"{model.predict_belief(far).ignorance.min():.3f}",
            "AUROC": f"{areas[-1][0]:.3f}",
            "nearest neighbour's": f"{areas[-1][1]:.3f}",
        }
        yield row
    ours, theirs = (f"{area:.3f}" for area in np.mean(areas, 0))
    yield dict.fromkeys(row, "") | {"table": "mean", "AUROC": ours, "nearest neighbour's": theirs}


BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (agreement, accuracy, ignorance)}
