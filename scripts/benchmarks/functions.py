"""The tensor functions, beside what a user would write without the library."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import torch

import torchbelief as tb
from benchmarks.measure import ratio, seconds, show, with_peak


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


BENCHMARKS = {run.__name__: run for run in (functions,)}
