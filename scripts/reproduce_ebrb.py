"""The experiments of Chen, Gong and Fu (2019): function fitting and pipeline leak detection.

Prints each matching's mean absolute error and activation rate, and plots both against sigma.
The pipeline table is not shipped: see docs/reproductions.md.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import torchbelief as tb

N_RULES = 500
CUTOFF = 1e-3
SIGMAS = np.geomspace(0.005, 2, 14)
PAPER = {"matching": "gaussian", "rule_weights": "liu", "min_activation": CUTOFF}
METHODS = {
    "clipped (Liu et al.)": {"matching": "clipped"},
    "clipped, dynamic activation": {"matching": "clipped", "activation": "dynamic"},
    "scaled (Zhuang et al.)": {"matching": "scaled"},
    "reciprocal (Lin et al.)": {"matching": "reciprocal"},
    "Gaussian, sigma 0.3": {"matching": "gaussian", "sigma": 0.3},
    "Gaussian, sigma 0.1": {"matching": "gaussian", "sigma": 0.1},
    "the paper, sigma learned": PAPER,
}


class Trial(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    test_X: np.ndarray
    test_y: np.ndarray
    grids: dict


def function_trials() -> Iterator[Trial]:
    x, test_x = np.linspace(0, 3, N_RULES), np.linspace(0, 3, 1000)
    grids = {"references": [np.linspace(0, 3, 7)], "grades": [-2.5, -1, 1, 2, 3]}
    yield Trial(x[:, None], x * np.sin(x**2), test_x[:, None], test_x * np.sin(test_x**2), grids)


def pipeline_trials(path: Path) -> Iterator[Trial]:
    table = np.loadtxt(path)
    flow, pressure = [-10, -5, -3, -1, 0, 1, 2, 3], [-0.042, -0.025, -0.01, 0, 0.01, 0.025, 0.042]
    grids = {"references": [flow, pressure], "grades": [0, 2, 4, 6, 8]}
    for seed in range(3):
        rules, rest = np.split(np.random.default_rng(seed).permutation(table), [N_RULES])
        yield Trial(rules[:, :2], rules[:, 2], rest[:, :2], rest[:, 2], grids)


def measure(trials: list[Trial], parameters: dict | None) -> pd.Series:
    """Means over the trials. Without parameters, the library's defaults are used."""
    results = []
    for X, y, test_X, test_y, grids in trials:
        given = {} if parameters is None else {"learn_weights": False, **grids, **parameters}
        model = tb.EBRBRegressor(**given).fit(X, y)
        results.append(
            {
                "MAE": np.abs(model.predict(test_X) - test_y).mean(),
                "activation rate": model.activation_rate(test_X),
                "second pass": model.predict_belief(test_X).second_pass.mean(),
            }
        )
    return pd.DataFrame(results).mean()


def plot(axes: np.ndarray, title: str, sweep: pd.DataFrame, compared: pd.DataFrame) -> None:
    errors, rates = axes
    errors.loglog(SIGMAS, sweep["MAE"], "o-", label="the paper's method")
    for index, name in enumerate(list(METHODS)[:4], start=1):
        errors.axhline(compared.loc[name, "MAE"], color=f"C{index}", linestyle="--", label=name)
    errors.set(title=title, ylabel="mean absolute error")
    errors.legend(fontsize="small")
    rates.semilogx(SIGMAS, sweep["activation rate"], "o-", label="rules that fire")
    rates.semilogx(SIGMAS, sweep["second pass"], "s-", color="gray", label="rows that fire none")
    rates.set(xlabel="sigma", ylabel=f"share, at a cut-off of {CUTOFF}")
    rates.legend(fontsize="small")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="the pipeline table TrainData2008.txt, or its folder"
    )
    parser.add_argument("--output", type=Path, default=Path("results/ebrb.png"), help="the plot")
    options = parser.parse_args()

    problems = {"x sin(x²)": list(function_trials())}
    if options.data is None:
        print("Skipping the pipeline, which needs --data.\n")
    else:
        path = options.data / "TrainData2008.txt" if options.data.is_dir() else options.data
        if not path.is_file():
            parser.error(f"there is no pipeline table {path}")
        problems["Pipeline leak, held-out rows"] = list(pipeline_trials(path))

    figure = Figure(figsize=(6 * len(problems), 7), layout="constrained")
    columns = figure.subplots(2, len(problems), sharex=True, squeeze=False).T
    for axes, (title, trials) in zip(columns, problems.items(), strict=True):
        methods = METHODS | {"torchbelief's defaults": None}
        compared = pd.DataFrame({name: measure(trials, own) for name, own in methods.items()}).T
        print(f"{title}\n{compared.to_string(float_format='{:.3f}'.format)}\n")
        sweep = pd.DataFrame([measure(trials, PAPER | {"sigma": sigma}) for sigma in SIGMAS])
        plot(axes, title, sweep, compared)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.output, dpi=120)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
