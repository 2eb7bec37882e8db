"""Fit a rule base to Fisher's iris table, and explain some answers."""

import numpy as np
from sklearn.datasets import load_iris
from sklearn.model_selection import train_test_split

import torchbelief as tb


def main() -> None:
    iris = load_iris(as_frame=True)
    X = iris.data.rename(columns=lambda name: name.removesuffix(" (cm)").replace(" ", "_"))
    y = iris.target_names[iris.target]
    X, held_out, y, truth = train_test_split(X, y, stratify=y, random_state=0)

    model = tb.CompactBRBClassifier().fit(X, y)
    print(*model.rules_.text, f"held-out accuracy {model.score(held_out, truth):.1%}", sep="\n")

    flower = held_out.iloc[[model.predict_proba(held_out).max(1).argmin()]]
    for title, row in {
        "The hardest held-out flower": flower,
        "The same flower, without its petal width": flower.assign(petal_width=np.nan),
        "The same flower, with its petal length in millimetres": flower.assign(
            petal_length=10 * flower.petal_length
        ),
    }.items():
        print(f"\n{title}\n{row.to_string(index=False)}")
        print(model.predict_table(row).to_string(index=False, float_format="{:.3f}".format))
        for rule in model.explain(row, top=3).itertuples():
            print(f"{rule.share:6.1%}  {rule.text}")


if __name__ == "__main__":
    main()
