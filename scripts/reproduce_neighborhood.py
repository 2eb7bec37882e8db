"""Zeng et al.'s genetic search for neighborhood reducts: rotor faults, and an SVM on UCI tables.

python scripts/reproduce_neighborhood.py                  # the rotor faults and Wine
python scripts/reproduce_neighborhood.py --data FOLDER    # all four tables, from FOLDER/uci
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_wine
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import torchbelief as tb

ROTOR = Path(__file__).parent.parent / "tests" / "data" / "rotor-faults.csv"
PUBLISHED_FITNESS = [0.7008] * 4 + [0.9344] * 6
# Accuracy (%) before and after reduction.
PUBLISHED = {
    "credit-approval": (82.63, 81.44),
    "german-credit": (66.46, 71.72),
    "vote": (95.40, 93.07),
    "wine": (89.79, 96.89),
}


def rotor_faults(path: Path) -> None:
    table = tb.read_table(path)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    model = tb.NeighborhoodReducer(0.1, generations=10).fit(X, y)
    history = model.history_.assign(papers_fitness=PUBLISHED_FITNESS)
    print(
        "Rotor faults, scaled to their range, at radius 0.1", history.round(4).to_string(), sep="\n"
    )
    print(
        f"fittest {model.fittest_}, repaired {model.reduct_}; the paper has (C2, C4, C7), core (C7)"
    )
    for radius in 0.1, 0.12, 0.17:
        found = model.set_params(radius=radius).fit(X, y).reducts(X, y)
        has_it = "among" if ("C2", "C4", "C7") in found else "not among"
        print(
            f"radius {radius}: core {model.core_}; the paper's is {has_it} the {len(found)} reducts"
        )


def before_and_after(name: str, X: pd.DataFrame, y: pd.Series) -> dict:
    encoder = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    svm, folds = (
        SVC(kernel="linear" if name == "vote" else "rbf"),
        StratifiedKFold(5, shuffle=True, random_state=0),
    )
    before, after = (
        cross_validate(
            make_pipeline(*first, encoder, svm),
            X,
            y,
            cv=folds,
            return_estimator=True,
            error_score="raise",
        )
        for first in ([], [tb.NeighborhoodReducer()])
    )
    return {
        "columns": X.shape[1],
        "kept": np.mean([len(own[0].reduct_) for own in after["estimator"]]),
        "before": 100 * before["test_score"].mean(),
        "after": 100 * after["test_score"].mean(),
        **dict(zip(["paper's before", "paper's after"], PUBLISHED[name], strict=True)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", type=Path, help=f"a folder with uci/<name>.csv for {', '.join(PUBLISHED)}"
    )
    parser.add_argument("--rotor", type=Path, default=ROTOR, help="the paper's Table 1")
    options = parser.parse_args()
    tables = {"wine": load_wine(return_X_y=True, as_frame=True)}
    for name in PUBLISHED if options.data else ():
        table = tb.read_table(options.data / "uci" / f"{name}.csv")
        tables[name] = table.iloc[:, :-1], table.iloc[:, -1]
    rotor_faults(options.rotor)
    scores = pd.DataFrame({name: before_and_after(name, *table) for name, table in tables.items()})
    print("\nSVM accuracy (%) over five folds, reducing inside each")
    print(scores.T.to_string(float_format="{:.1f}".format))


if __name__ == "__main__":
    main()
