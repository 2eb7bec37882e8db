"""Speed of the compact, grid and cloud models."""

import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import torchbelief as tb
from benchmarks.measure import beside, make_table, seconds, show


def _pair(options: Namespace, n_classes: int | None) -> tuple:
    ours = tb.CompactBRBClassifier if n_classes else tb.CompactBRBRegressor
    forest = RandomForestClassifier if n_classes else RandomForestRegressor
    return ours(device=options.device), forest(random_state=0, n_jobs=torch.get_num_threads())


def compact_predict(options: Namespace) -> Iterator[dict]:
    """1,000,000 rows, beside a forest of 100 trees that was fitted on the same table."""
    for n_train, n_attributes, n_classes, n_categorical in (
        (200, 4, 3, 0),
        (5_000, 10, 2, 0),
        (5_000, 10, 2, 5),
        (20_000, 16, 26, 0),
        (2_000, 50, 3, 0),
        (2_000, 10, None, 0),
    ):
        n_train, n_rows = max(200, int(n_train * options.scale)), int(1_000_000 * options.scale)
        X, y = make_table(n_train + n_rows, n_attributes, n_classes)
        X = pd.DataFrame(X).add_prefix("x")
        for name in X.columns[:n_categorical]:
            X[name] = pd.qcut(X[name], 4, labels=list("abcd"))
        coded, (ours, forest) = pd.get_dummies(X), _pair(options, n_classes)
        ours.fit(X[:n_train], y[:n_train])
        forest.fit(coded[:n_train], y[:n_train])
        taken = seconds(partial(ours.predict, X[n_train:]))
        yield {
            "training rows x attributes": f"{n_train:,} x {n_attributes}"
            + f", {n_categorical} categorical" * bool(n_categorical),
            "classes": n_classes or "regression",
            "predict": show(taken),
            "predict_belief": show(seconds(partial(ours.predict_belief, X[n_train:]), 2)),
            "forest's predict": beside(
                seconds(partial(forest.predict, coded[n_train:]), 1, False), taken
            ),
        }


def compact_fit(options: Namespace) -> Iterator[dict]:
    """Fitting with defaults, and the score on 20,000 new rows, beside a forest of 100 trees."""
    for n_rows, n_attributes, n_classes in (
        (2_000, 10, 5),
        (20_000, 4, 2),
        (20_000, 10, 5),
        (20_000, 16, 26),
        (20_000, 100, 3),
        (20_000, 10, None),
        (200_000, 10, 5),
    ):
        X, y = make_table(int(n_rows * options.scale), n_attributes, n_classes)
        test, (ours, forest) = (
            make_table(20_000, n_attributes, n_classes, seed=1),
            _pair(options, n_classes),
        )
        taken = seconds(partial(ours.fit, X, y), 1)
        yield {
            "rows x attributes": f"{len(X):,} x {n_attributes}",
            "classes": n_classes or "regression",
            "ours": show(taken),
            "forest": beside(seconds(partial(forest.fit, X, y), 1, False), taken),
            "our score": f"{ours.score(*test):.3f}",
            "forest's": f"{forest.score(*test):.3f}",
        }


def grid_predict(options: Namespace) -> Iterator[dict]:
    """A trained grid with 5 grades, beside the same rules in desdeo-brb at its best batch size."""
    from desdeo_brb import BRBModel

    for n_attributes, size, n_rows in (
        (3, 5, 100_000),
        (4, 8, 10_000),
        (6, 4, 10_000),
        (12, 2, 10_000),
    ):
        X, y = make_table(int(n_rows * options.scale), n_attributes, None)
        learn = ["beliefs", "rule_weights", "attribute_weights"]
        ours = tb.BRBRegressor(size, learn=learn, n_steps=20, device=options.device).fit(
            X[:2000], y[:2000]
        )
        given = {
            k: v.cpu().numpy() if torch.is_tensor(v) else v
            for k, v in ours.module_.arguments().items()
        }
        peer = BRBModel(list(map(np.array, given["references"])), given["utilities"])
        peer.rule_base = peer.rule_base.model_copy(
            update={
                "belief_degrees": given["beliefs"],
                "rule_weights": given["rule_weights"] / given["rule_weights"].sum(),
                "attribute_weights": np.tile(given["attribute_weights"], (size**n_attributes, 1)),
            }
        )
        theirs = min(
            seconds(partial(peer.predict_values, X[:batch]), 3) * len(X) / len(X[:batch])
            for batch in (8, 32, 128, 512, 2048)
        )
        taken = seconds(partial(ours.predict, X))
        difference = np.abs(peer.predict_values(X[:99]) - ours.predict(X[:99])).max()
        yield {
            "rules x rows": f"{size**n_attributes:,} x {len(X):,}",
            "attributes": n_attributes,
            "ours": show(taken),
            "desdeo-brb": beside(theirs, taken),
            "largest difference": f"{difference:.0e}",
        }


def grid_fit(options: Namespace) -> Iterator[dict]:
    """x sin(x²) on [0, 3] with 7 rules: 1,000 even rows, tested on the points between them."""
    from desdeo_brb import BRBModel

    def function(x: np.ndarray) -> np.ndarray:
        return (x * np.sin(x**2))[..., 0]

    x, references, grades = (
        np.linspace(0, 3, 1000)[:, None],
        [np.linspace(0, 3, 7)],
        [-2.5, -1, 1, 2, 3],
    )
    between, plain = (x[1:] + x[:-1]) / 2, ["beliefs", "rule_weights", "references"]
    start = time.perf_counter()
    peer = BRBModel(references, np.array(grades), initial_rule_fn=function).fit(
        x, function(x), n_restarts=5
    )
    theirs = time.perf_counter() - start
    error = np.mean((peer.predict_values(between) - function(between)) ** 2)
    yield {
        "model": "desdeo-brb, five SLSQP restarts",
        "time": show(theirs),
        "test MSE": f"{error:.5f}",
    }
    for name, learn in {"ours": "all", "ours, without the sharpness": plain}.items():
        models = [
            tb.BRBRegressor(
                references, grades=grades, learn=learn, random_state=seed, device=options.device
            )
            for seed in range(5)
        ]
        taken = np.median(
            [seconds(partial(model.fit, x, function(x)), 1, False) for model in models]
        )
        errors = [np.mean((model.predict(between) - function(between)) ** 2) for model in models]
        yield {
            "model": f"{name}, five seeds",
            "time": f"{show(taken)} ({theirs / taken:.0f}x)",
            "test MSE": f"{min(errors):.5f} to {max(errors):.5f}",
        }


def families(options: Namespace) -> Iterator[dict]:
    """Each family's defaults on 6 attributes and 3 classes: fitting, then answering new rows."""
    rows, truth = make_table(int(100_000 * options.scale), 6, 3, seed=1)
    models = {
        name: getattr(tb, f"{name}Classifier")(device=options.device)
        for name in ("CompactBRB", "BRB", "Cloud")
    } | {"forest": _pair(options, 3)[1]}
    for n_rows in 1_000, 10_000:
        X, y = make_table(max(100, int(n_rows * options.scale)), 6, 3)
        for name, model in models.items():
            yield {
                "training rows": f"{len(X):,}",
                "model": name,
                "fit": show(seconds(partial(model.fit, X, y), 1, n_rows == 1_000)),
                "accuracy": f"{model.score(rows, truth):.3f}",
                "predict 1": show(seconds(partial(model.predict, rows[:1]))),
                "predict 100,000": show(seconds(partial(model.predict, rows), 2)),
                "explain 1,000": ""
                if name == "forest"
                else show(seconds(partial(model.explain, rows[:1000]), 2)),
            }


BENCHMARKS = {
    b.__name__: b for b in (compact_predict, compact_fit, grid_predict, grid_fit, families)
}
