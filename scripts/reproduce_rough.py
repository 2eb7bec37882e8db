"""Xiao, Meng and Chen's rules from core values: the textbook table, and UCI tables.

python scripts/reproduce_rough.py                  # the textbook table and Iris
python scripts/reproduce_rough.py --data FOLDER    # more tables, from FOLDER/uci
"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_iris
from sklearn.model_selection import KFold, cross_val_score

import torchbelief as tb

TABLES = (
    "iris",
    "balloons-adult-and-stretch",
    "balloons-adult-or-stretch",
    "balloons-yellow-small",
    "lenses",
    "zoo",
    "vote",
    "tic-tac-toe",
    "mushroom",
)
TEXTBOOK = ["10011", "10001", "00000", "11010", "11022", "21022", "22222"]


def textbook() -> None:
    table = pd.DataFrame(
        [list(map(int, row)) for row in TEXTBOOK], columns=["a1", "a2", "a3", "a4", "d"]
    )
    X, y = table.drop(columns="d"), table["d"]
    print(f"Pawlak's textbook table\n{table.to_string(index=False)}")
    print(f"reducts: {tb.rough.reducts(X, y)}; the paper has (a1, a2, a4)")
    print(*tb.RoughRuleClassifier().fit(X, y).rules_.text, sep="\n")


def compare(X: pd.DataFrame, y: pd.Series) -> dict:
    row = {}
    for method in "shortest", "greedy", "johnson":
        model = tb.RoughRuleClassifier(method).fit(X, y)
        row[method] = (
            f"{len(model.reduct_)} / {len(model.rules_)} / {model.rules_.n_conditions.sum()}"
        )
    # A reducer alone gives a rule for each distinct row of its columns.
    kept = (
        tb.Discretizer().fit_transform(X, y)[list(model.reduct_)]
        if X.dtypes.eq(float).any()
        else X[list(model.reduct_)]
    )
    row["Johnson's reducer alone"] = len(kept.drop_duplicates())
    folds = KFold(5, shuffle=True, random_state=0)
    scores = cross_val_score(tb.RoughRuleClassifier(), X, y, cv=folds)
    return row | {"greedy, accuracy": f"{scores.mean():.3f}"}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", type=Path, help=f"a folder with uci/<name>.csv for {', '.join(TABLES)}"
    )
    folder = parser.parse_args().data
    tables = {"iris": load_iris(return_X_y=True, as_frame=True)}
    for name in TABLES if folder else ():
        table = tb.read_table(folder / "uci" / f"{name}.csv")
        tables[name] = table.iloc[:, :-1], table.iloc[:, -1]
    textbook()
    print("\nColumns / rules / conditions, on each kind of reduct")
    print(pd.DataFrame({name: compare(*table) for name, table in tables.items()}).T.to_string())
    print("The paper's own counts are lost. It reports fewer rules than Johnson's reducer gives.")


if __name__ == "__main__":
    main()
