"""Li, Guan and Wang's cloud belief-rule classifier, on UCI tables and a radar simulation.

python scripts/reproduce_cloud.py                  # Iris and the radar simulation
python scripts/reproduce_cloud.py --data FOLDER    # all five tables, from FOLDER/uci
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_iris
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

import torchbelief as tb

TABLES = ("iris", "seeds", "banknote", "ecoli", "haberman")
# The paper's own matching, at thresholds that suit all five tables.
paper = partial(tb.CloudClassifier, matching="average", separation=0.2, min_share=0.05)

# Three emitters' radio frequency (MHz), pulse repetition interval and pulse width (microseconds).
MEANS = np.array([[2800, 900, 4.0], [3000, 1150, 7.0], [3200, 1000, 10.0]])
DEVIATIONS = np.array([50, 40, 0.7])
# Data set 1 is rounded to these steps, so that values repeat.
STEPS = np.array([40, 30, 0.5])
NOISES = (0, 0.02, 0.05, 0.1, 0.15, 0.2)


class KernelELM(ClassifierMixin, BaseEstimator):
    """A kernel extreme learning machine is kernel ridge regression on classes coded as ±1."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.ridge_ = KernelRidge(alpha=1, kernel="rbf", gamma=1)
        self.ridge_.fit(X, np.where(np.asarray(y)[:, None] == self.classes_, 1, -1))
        return self

    def predict(self, X):
        return self.classes_[self.ridge_.predict(X).argmax(1)]


def accuracy(model, X, y, shuffles: int) -> float:
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=shuffles, random_state=0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Ecoli's tiny classes
        return 100 * cross_val_score(model, X, y, cv=folds, error_score="raise").mean()


def set_counts(model) -> str:
    return ",".join(map(str, model.sets_.groupby("column", sort=False).size()))


def show(title: str, table: pd.DataFrame, published: str) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.1f}'.format)}\nThe paper: {published}")


def uci_tables(tables: dict, shuffles: int) -> None:
    models = {
        "torchbelief's defaults": tb.CloudClassifier(),
        "paper's matching, gradient": paper(),
        "paper's matching, population": paper(learning="population"),
        "paper's matching, untrained": paper(learning=None),
        **{f"BRBCS, {n} sets": tb.CloudClassifier.brbcs(n) for n in (3, 5, 7)},
        "SVM": SVC(C=1, gamma=0.01),
        "kernel ELM": make_pipeline(MinMaxScaler(), KernelELM()),
    }
    scores = pd.DataFrame(
        {
            name: {label: accuracy(model, *table, shuffles) for label, model in models.items()}
            for name, table in tables.items()
        }
    )
    show(
        f"Accuracy (%), 5-fold cross-validation, mean of {shuffles} shuffles",
        scores.assign(mean=scores.mean(axis=1)),
        "on Iris 97.33, and 96.67 for BRBCS with 7 sets; "
        "the SVM is best on Banknote, the ELM on Haberman.",
    )


def iris_partition(X, y, shuffles: int) -> None:
    rows = {}
    for matching in "average", "geometric":
        model = paper(matching=matching, separation=0.13, min_share=0.12)
        rows[matching] = {
            "sets on all rows": set_counts(model.fit(X, y)),
            "accuracy": accuracy(model, X, y, shuffles),
        }
    title = (
        f"Iris at d_c 0.13 and u_c 0.12, partitioned anew in each fold, mean of {shuffles} shuffles"
    )
    show(title, pd.DataFrame(rows).T, "97.33 with the sets 4,3,4,4.")


def radar(runs: int) -> None:
    random = np.random.default_rng(0)
    y = np.arange(3).repeat(200)
    continuous = random.normal(MEANS[y], DEVIATIONS)
    rounded = (continuous / STEPS).round() * STEPS

    def trial(model, X, noises=(0.05,)) -> dict:
        """Noise is normal, with a deviation that is this share of each feature's range."""
        model.fit(X, y)
        draws = np.random.default_rng(1).normal(size=(runs, *X.shape)) * np.ptp(X, axis=0)
        return {"sets": set_counts(model)} | {
            f"noise {noise:.0%}": 100
            * model.score(np.concatenate(X + noise * draws), np.tile(y, runs))
            for noise in noises
        }

    def sweep(name: str, values, X, published: str, noises=(0.05,), **fixed) -> None:
        rows = {value: trial(paper(**fixed, **{name: value}), X, noises) for value in values}
        data = "data set 1, frequency" if X is rounded else "data set 2, inclusion"
        show(f"Radar, {data} method: accuracy (%) by {name}", pd.DataFrame(rows).T, published)

    frequency = {"partition": "frequency"}
    sweep(
        "separation",
        (0.1, 0.2, 0.3, 0.45, 0.6),
        rounded,
        "at 20% noise 73.1, 79.9 and 84.4; finer is better.",
        NOISES,
        **frequency,
        min_share=0.04,
    )
    sweep(
        "min_share",
        (0.04, 0.05, 0.06),
        rounded,
        "accuracy falls as it grows.",
        **frequency,
        separation=0.1,
    )
    sweep(
        "separation",
        (0.07, 0.1, 0.13, 0.16),
        continuous,
        "over 99 throughout.",
        NOISES,
        min_share=0.07,
    )
    fixed = {"separation": 0.12}
    sweep(
        "min_share",
        (0.07, 0.1, 0.12, 0.13, 0.14, 0.16),
        continuous,
        "a dip to about 92 from 0.125 to 0.135.",
        **fixed,
    )
    fixed["min_share"] = 0.1
    sweep("k_en", (0.8, 1.2, 2.0, 2.8, 3.8), continuous, "accuracy falls from 0.8 to 3.8.", **fixed)
    sweep(
        "k_he",
        (0.01, 0.1, 0.2, 0.39, 0.45, 0.5),
        continuous,
        "it oscillates, with sharp drops at 0.39 and 0.45.",
        **fixed,
        random_clouds=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", type=Path, help=f"a folder with uci/<name>.csv for {', '.join(TABLES)}"
    )
    parser.add_argument("--shuffles", type=int, default=10, help="of the cross-validation")
    parser.add_argument("--runs", type=int, default=1000, help="draws of the radar noise")
    options = parser.parse_args()
    tables = {"iris": load_iris(return_X_y=True)}
    for name in TABLES if options.data else ():
        table = tb.read_table(options.data / "uci" / f"{name}.csv")
        tables[name] = table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy()
    uci_tables(tables, options.shuffles)
    iris_partition(*tables["iris"], options.shuffles)
    radar(options.runs)


if __name__ == "__main__":
    main()
