"""Accuracy and ignorance of the estimators' defaults, on public tables."""

import warnings
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_validate, train_test_split
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import torchbelief as tb
from benchmarks.measure import read_uci

_PEERS = {"forest": "RandomForest", "tree of 32 leaves": "Tree32Leaves"}


def _log_loss(model, X: pd.DataFrame, y: pd.Series) -> float:
    """As scikit-learn's, but a fold may lack a class. A probability of zero counts as 1e-15."""
    own = (model.predict_proba(X) * (y.to_numpy()[:, None] == model.classes_)).sum(1)
    return -np.log(own.astype(float).clip(1e-15)).mean()


def accuracy(options: Namespace) -> Iterator[dict]:
    """Accuracy or R² with defaults, over the five shuffled folds of baselines.csv."""
    baselines = pd.read_csv(options.data / "baselines.csv", index_col="dataset")
    rows = []
    for name, baseline in baselines.iterrows():
        task = "Regressor" if baseline["task"] == "regression" else "Classifier"
        folds = (KFold if task == "Regressor" else StratifiedKFold)(5, shuffle=True, random_state=0)
        X, y = read_uci(options, name)
        scoring = {"score": lambda model, X, y: model.score(X, y)}
        scoring |= {"loss": _log_loss} if task == "Classifier" else {}

        def run(model, X, y=y, folds=folds, scoring=scoring) -> pd.DataFrame:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # tiny classes
                return pd.DataFrame(
                    cross_validate(
                        model,
                        X,
                        y,
                        cv=folds,
                        scoring=scoring,
                        return_estimator=True,
                        error_score="raise",
                    )
                )

        compact, extended = (
            run(getattr(tb, kind + task)(device=options.device), X)
            for kind in ("CompactBRB", "EBRB")
        )
        rules = pd.concat(model.rules_ for model in compact.estimator)
        row = {
            "compact": compact.test_score.mean(),
            "rules": len(rules) / 5,
            "conditions": rules.n_conditions.mean(),
        }
        row |= {"EBRB": extended.test_score.mean()} | {k: baseline[v] for k, v in _PEERS.items()}
        row |= {"log loss": np.nan, "forest's": np.nan}
        if task == "Classifier":
            forest = run(RandomForestClassifier(random_state=0, n_jobs=-1), pd.get_dummies(X))
            row |= {"log loss": compact.test_loss.mean(), "forest's": forest.test_loss.mean()}
        rows.append(row)
        yield {"table": name} | _shown(row, 3)
    yield {"table": "mean"} | _shown(pd.DataFrame(rows).mean(), 4)


def _shown(row, digits: int) -> dict:
    return {
        key: ""
        if np.isnan(value)
        else f"{value:.{1 if key in ('rules', 'conditions') else digits}f}"
        for key, value in row.items()
    }


def ignorance(options: Namespace) -> Iterator[dict]:
    """Ignorance on a held-out third, and its AUROC for each class in turn left out of training."""
    for title, kind in {"compact": tb.CompactBRBClassifier, "EBRB": tb.EBRBClassifier}.items():
        areas = []
        for name in "seeds", "wine", "letter":
            X, y = read_uci(options, name)
            X, rows, y, truth = train_test_split(X, y, test_size=1 / 3, stratify=y, random_state=0)
            model = kind(device=options.device).fit(X, y)
            important = X.columns[int(model.module_.attribute_weights.argmax())]
            far = rows.assign(**{important: X[important].max() + 10 * np.ptp(X[important])})

            pairs = []
            for novel in np.unique(y):
                known = X[y != novel]
                partial = kind(device=options.device).fit(known, y[y != novel])
                scale = StandardScaler().fit(known).transform
                search = NearestNeighbors(n_neighbors=1).fit(scale(known))
                rankings = (
                    partial.predict_belief(rows).ignorance,
                    search.kneighbors(scale(rows))[0][:, 0],
                )
                pairs.append([roc_auc_score(truth == novel, ranking) for ranking in rankings])
            areas.append(np.mean(pairs, 0))
            blank = model.predict_belief(rows * np.nan).ignorance
            row = {
                "model": title,
                "table": name,
                "median, held out": f"{np.median(model.predict_belief(rows).ignorance):.4f}",
                "least, nothing known": f"{blank.min():.3f}",
                "least, ten ranges out": f"{model.predict_belief(far).ignorance.min():.3f}",
                "AUROC": f"{areas[-1][0]:.3f}",
                "nearest neighbour's": f"{areas[-1][1]:.3f}",
            }
            yield row
        ours, theirs = (f"{area:.3f}" for area in np.mean(areas, 0))
        mean = {"model": title, "table": "mean", "AUROC": ours, "nearest neighbour's": theirs}
        yield dict.fromkeys(row, "") | mean


def rare_class(options: Namespace) -> Iterator[dict]:
    """Balanced accuracy with a 2% class and `class_weight="balanced"`, over three tables."""
    for n_rows, n_attributes in (1_000, 6), (5_000, 10), (20_000, 20):
        n_rows, scores = max(500, int(n_rows * options.scale)), []
        for seed in range(3):
            X, y = make_classification(
                n_rows + 50_000,
                n_attributes,
                n_informative=n_attributes // 2,
                weights=[0.98],
                flip_y=0,
                random_state=seed,
            )
            models = (
                tb.CompactBRBClassifier(class_weight="balanced", device=options.device),
                RandomForestClassifier(class_weight="balanced", random_state=0, n_jobs=-1),
            )
            guesses = [model.fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:]) for model in models]
            scores.append([balanced_accuracy_score(y[n_rows:], guess) for guess in guesses])
            scores[-1].append((models[0].rules_.conclusion == 1).sum())
        ours, theirs, n_rules = np.mean(scores, 0)
        yield {
            "rows x attributes": f"{n_rows:,} x {n_attributes}",
            "rules for the rare class": f"{n_rules:.1f}",
            "compact": f"{ours:.3f}",
            "weighted forest": f"{theirs:.3f}",
        }


BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (accuracy, ignorance, rare_class)}
