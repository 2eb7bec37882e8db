"""The tensor functions and the commands, beside what a user would write without the library."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import torch

import torchbelief as tb
from benchmarks.measure import COMMAND, process, ratio, seconds, show, with_peak
from benchmarks.paths import tables


def _textbook_er(beliefs, weights):
    weights = (weights / weights.sum(-1, keepdim=True))[..., None]
    rest = 1 - weights * beliefs.sum(-1, keepdim=True)
    each, none, idle = (weights * beliefs + rest).prod(-2), rest.prod(-2), (1 - weights).prod(-2)
    return (each - none) / (each.sum(-1, keepdim=True) - (beliefs.shape[-1] - 1) * none - idle)


def _textbook_dempster(beliefs):
    rest = 1 - beliefs.sum(-1, keepdim=True)
    masses = (beliefs + rest).prod(-2) - (none := rest.prod(-2))
    return masses / (masses.sum(-1, keepdim=True) + none)


def _textbook_beliefs(values, grid):
    return (1 - (values[..., None] - grid).abs() / (grid[1] - grid[0])).clamp(min=0)


def _textbook_matching(inputs, rules):
    return (torch.cdist(inputs.flatten(1), rules.flatten(1)).square() / -0.18).exp()


def _pairwise_conjunction(masses, meets):
    products = (masses[:, 0, :, None] * masses[:, 1, None]).flatten(1)
    return torch.zeros_like(masses[:, 0]).index_add_(1, meets, products)


def _grouped_dependency(table, y):
    return (y.groupby([table[name] for name in table]).transform("nunique") == 1).mean()


def _jobs(n_rows, device, folder):
    """Each function's name, our call and the plain one."""
    random = partial(torch.rand, device=device)
    beliefs, weights, values = random(n_rows, 12, 5) / 5, random(n_rows, 12), random(n_rows, 8)
    grid, subsets = torch.linspace(0, 1, 5, device=device), torch.arange(64, device=device)
    inputs, rules = (tb.evidence.to_beliefs(own, grid) for own in (values, random(200, 8)))
    masses, meets = random(n_rows // 10 + 1, 2, 64).softmax(-1), subsets[:, None] & subsets
    scores, overlaps, mass = random(n_rows, 200).log(), (meets > 0).float(), tb.evidence.mass
    table = pd.DataFrame((4 * values).long().cpu().numpy()).add_prefix("x")
    y, near = (table.x0 + table.x1) % 3, values[: n_rows // 50 + 1].double()
    table.assign(v=values[:, 0].cpu().numpy(), k="a").to_csv(path := folder / "t.csv", index=False)
    evidence, ruled = tb.evidence, tb.rules
    yield (
        "combine",
        lambda: evidence.combine(beliefs, weights),
        lambda: _textbook_er(beliefs, weights),
    )
    yield "dempster", lambda: evidence.dempster(beliefs), lambda: _textbook_dempster(beliefs)
    yield (
        "to_beliefs",
        lambda: evidence.to_beliefs(values, grid),
        lambda: _textbook_beliefs(values, grid),
    )
    yield (
        "mass.conjunctive",
        lambda: mass.conjunctive(masses),
        lambda: _pairwise_conjunction(masses, meets.ravel()),
    )
    yield "mass.plausibility", lambda: mass.plausibility(masses), lambda: masses @ overlaps
    yield (
        "matching_degrees",
        lambda: ruled.matching_degrees(inputs, rules),
        lambda: _textbook_matching(inputs, rules),
    )
    yield (
        "activation_weights",
        lambda: ruled.activation_weights(scores, scores[0]),
        lambda: (scores + scores[0]).softmax(-1),
    )
    yield (
        "rough.dependency",
        lambda: tb.rough.dependency(table, y),
        lambda: _grouped_dependency(table, y),
    )
    yield (
        "rough.core",
        lambda: tb.rough.core(table, y),
        lambda: [_grouped_dependency(table.drop(columns=name), y) for name in table],
    )
    yield (
        "rough.distances",
        lambda: tb.rough.distances(near),
        lambda: (near[:, None] - near).norm(dim=-1),
    )
    yield "read_table", lambda: tb.read_table(path), lambda: pd.read_csv(path)


def functions(options):
    """The time of unchecked textbook code in torch or pandas, over ours."""
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in (10_000, 1, 100_000):
            for name, ours, plain in _jobs(
                int(n_rows * options.scale) or 1, options.device, Path(folder)
            ):
                taken = seconds(ours, 3)
                row = rows.setdefault(name, {"path": name, "time": show(taken)})
                row[f"{n_rows:,} row{'s' * (n_rows > 1)}"] = ratio(seconds(plain, 3) / taken)
                if n_rows == 100_000:
                    row["peak MB"] = f"{with_peak(ours)[1]:,.0f}"
    yield from rows.values()


_FOREST_SCRIPT = """
import pickle, sys, pandas as pd
from sklearn.ensemble import RandomForestClassifier
table, forest = pd.read_csv(sys.argv[2]), RandomForestClassifier(n_jobs=-1)
if sys.argv[1] == "fit":
    pickle.dump(forest.fit(table, table.pop("y")), open(sys.argv[3], "wb"))
else:
    shares = pickle.load(open(sys.argv[3], "rb")).predict_proba(table)
    pd.DataFrame(shares).to_csv(sys.argv[3] + ".csv")
"""


def commands(options):
    """Whole processes: the time of a script with pandas and a forest, over ours."""
    rows = {}
    for kind in ("usual", "ten times"):
        X, y, _, queries = tables(kind, options.scale)
        with tempfile.TemporaryDirectory() as name:
            known, new, model, output = (Path(name, own) for own in ("a.csv", "b.csv", "m", "out"))
            X.assign(y=y).to_csv(known, index=False)
            queries.to_csv(new, index=False)
            script = sys.executable, "-c", _FOREST_SCRIPT
            fit, predict = (
                process(*script, *own, output)[0] for own in (("fit", known), ("predict", new))
            )
            for theirs, *line in [
                (fit, "fit", known, "--target=y", "--output", model),
                (predict, "predict", model, new, "--output", output),
                (predict, "explain", model, new),
                (None, "rules", model),
                (None, "report", model, known, "--output", output),
                (fit, "reduce", known, "--target=y"),
                (None, "evaluate", known, "--target=y"),
            ]:
                taken, memory, _ = process(*COMMAND, *line)
                row = rows.setdefault(line[0], {"path": f"torchbelief {line[0]}"})
                row[kind] = f"{show(taken)}, {ratio(theirs / taken)}" if theirs else show(taken)
                row[f"MB, {kind}"] = f"{memory:,.0f}"
    yield from rows.values()


BENCHMARKS = {run.__name__: run for run in (functions, commands)}
