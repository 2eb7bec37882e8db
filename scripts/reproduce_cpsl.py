"""C-PSL (Zhang et al., 2018) on the student data, under the paper's protocol; and on Cora.

python scripts/reproduce_cpsl.py --data FOLDER [--cora FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, precision_recall_fscore_support
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import torchbelief as tb

# The paper's five rules of common sense. It does not give their scoring functions.
COMMON_SENSE = """
0.1: studytime(S) -> Class(S, 'pass') ^2
0.1: famrel(S) -> Class(S, 'pass') ^2
0.1: internet(S, 'yes') -> Class(S, 'pass') ^2
0.1: romantic(S, 'yes') -> Class(S, 'fail') ^2
0.1: absences(S, N) & Many(N) -> Class(S, 'fail') ^2
"""
CITATION = "1: Class(P, T) & Cites(P, Q) -> Class(Q, T) ^2"


def many(absences: np.ndarray) -> np.ndarray:
    return np.minimum(absences / 20, 1)


def students(folder: Path, n_splits: int) -> None:
    files = [folder / "uci" / f"student-{subject}.csv" for subject in ("mat", "por")]
    table = pd.concat(map(pd.read_csv, files), ignore_index=True)
    y = np.where(table[["G1", "G2", "G3"]].sum(axis=1) > 30, "pass", "fail")
    X = table.drop(columns=["G1", "G2", "G3"])
    paper = {"min_cases": 7, "confidence": 0.3}
    hand = {"rules": COMMON_SENSE, "functions": {"Many": many}}
    rules = {
        "C-PSL, the paper's settings": tb.CPSLClassifier(**paper, **hand),
        "C-PSL, our defaults": tb.CPSLClassifier(**hand),
        "mined rules alone, boosted": tb.CPSLClassifier(**paper),
        "mined rules alone, one round": tb.CPSLClassifier(**paper, n_rounds=1),
        "hand rules alone": tb.CPSLClassifier(**hand, n_rounds=0),
    }
    others = {
        "SVM": SVC(),
        "logistic regression": LogisticRegression(),
        "naive Bayes": GaussianNB(),
        "nearest neighbours": KNeighborsClassifier(),
    }
    trials = {name: (model, X) for name, model in rules.items()}
    for name, model in others.items():
        trials[name] = make_pipeline(StandardScaler(), model), pd.get_dummies(X)
    print("| Model | Accuracy | Precision | Recall | F1 |\n| --- | --- | --- | --- | --- |")
    for name, (model, inputs) in trials.items():
        scores = []
        for seed in range(n_splits):
            order = np.random.default_rng(seed).permutation(len(y))
            train, test = np.split(order, [len(y) * 4 // 5])
            guess = clone(model).fit(inputs.iloc[train], y[train]).predict(inputs.iloc[test])
            each = precision_recall_fscore_support(y[test], guess, labels=["pass"])[:3]
            scores.append([accuracy_score(y[test], guess), *np.ravel(each)])
        (accuracy, *rest), spread = 100 * np.mean(scores, 0), 100 * np.std(scores, 0)[0]
        cells = " | ".join(f"{score:.1f}" for score in rest)
        print(f"| {name} | {accuracy:.1f} ± {spread:.1f} | {cells} |", flush=True)


def cora(folder: Path) -> None:
    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(folder / f"{name}.txt", sep="\t", header=None)

    topics = pd.concat([read("topic_observations"), read("topic_truth")])
    y = topics[topics[2] == 1].set_index(0)[1].sort_index()
    words = read("words")
    X = pd.crosstab(words[0], words[1]).reindex(y.index, fill_value=0).add_prefix("word")
    train, cites = X.index % 2 == 0, {"Cites": read("cites_observations")}
    print("\n| Cora | Accuracy |\n| --- | --- |")
    for name, model in {
        "mined rules and citations": tb.CPSLClassifier(CITATION, relations=cites),
        "citations alone": tb.CPSLClassifier(CITATION, relations=cites, n_rounds=0),
        "mined rules alone": tb.CPSLClassifier(),
    }.items():
        accuracy = model.fit(X[train], y[train]).score(X[~train], y[~train])
        print(f"| {name} | {100 * accuracy:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with uci/student-*.csv")
    parser.add_argument(
        "--cora", type=Path, help="a folder with Cora's words, citations and topics"
    )
    parser.add_argument("--splits", type=int, default=10)
    options = parser.parse_args()
    students(options.data, options.splits)
    if options.cora:
        cora(options.cora)
