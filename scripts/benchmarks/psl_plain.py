"""The `links` model without its hard rule, written by hand with pandas and SciPy.

As a script, it reads the data files of a folder and writes the inferred values there.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

WEIGHTS = np.array([4.0, 0.5, 1.0])


def ground(similar, known, targets):
    """All atoms, targets first; and for each rule, the numbers of its ground rules' atoms."""
    atoms = pd.concat([targets, known, similar], ignore_index=True)
    codes = pd.factorize(pd.concat([atoms.p, atoms.p2]))[0].reshape(2, -1)
    every = pd.DataFrame({"a": codes[0], "b": codes[1], "id": range(len(atoms))})
    knows, alike = every[: len(targets) + len(known)], every[len(targets) + len(known) :]
    held = knows[atoms.value[: len(knows)] != 0]
    paths = held.merge(held.set_axis(["b", "c", "id2"], axis=1)).query("a != c")
    rules = (
        alike.merge(knows, on=["a", "b"])[["id_x", "id_y"]],
        paths.merge(knows.set_axis(["a", "c", "id3"], axis=1))[["id", "id2", "id3"]],
        knows[["id"]],
    )
    values, kept = atoms.value.to_numpy(), []
    for ids in map(np.asarray, rules):
        kept.append(ids[(ids.min(1) < len(targets)) & (values[ids[:, -1]] != 1)])
    return atoms, kept


def hinges(atoms, rules):
    """The matrix on the targets, each row's constant, and its rule."""
    blocks = [
        sparse.csr_array(
            (np.tile(signs, len(ids)), ids.ravel(), np.arange(len(ids) + 1) * len(signs)),
            (len(ids), len(atoms)),
        )
        for ids, signs in zip(rules, ([1.0, -1], [1.0, 1, -1], [1.0]), strict=True)
    ]
    matrix, rule = sparse.vstack(blocks, "csr"), np.repeat(range(3), list(map(len, rules)))
    constant = matrix @ atoms.value.fillna(0).to_numpy() - (rule == 1)
    return matrix[:, : atoms.value.isna().sum()], constant, rule


def solve(matrix, constant, rule):
    """Accelerated projected gradient with a step for each target: the values and the objective."""
    weights, sizes = WEIGHTS[rule], abs(matrix)
    step = 1 / (2 * sizes.T @ (weights * sizes.sum(1)))
    x = ahead = np.zeros(matrix.shape[1])
    n_steps, moved = 0, 1.0
    while moved > 1e-5:
        gradient = 2 * (matrix.T @ (weights * (matrix @ ahead + constant).clip(0)))
        x, before = (ahead - step * gradient).clip(0, 1), x
        moved, n_steps = abs(x - ahead).max(), (n_steps + 1) * (gradient @ (x - before) < 0)
        ahead = x + n_steps / (n_steps + 3) * (x - before)
    return x, weights @ (matrix @ x + constant).clip(0) ** 2


def backward(matrix, constant, rule, x, by_x):
    """The gradient by the weights, by implicit differentiation with conjugate gradients."""
    levels, free = matrix @ x + constant, (x > 0) & (x < 1)
    rows = np.flatnonzero(levels > 0)
    active, weights = matrix[rows][:, free], WEIGHTS[rule[rows]]
    hessian = LinearOperator([free.sum()] * 2, lambda v: active.T @ (weights * (active @ v)))
    response = active @ cg(hessian, by_x[free], rtol=1e-3)[0]
    return -np.bincount(rule[rows], levels[rows] * response, 3)


def describe(atoms, rules, x):
    """Ground rules as text, with their distances to satisfaction."""
    values, tables = np.r_[x, atoms.value[len(x) :]], []
    for rule, ids in enumerate(rules):
        rows = [atoms.iloc[own].reset_index() for own in ids.T]
        names = ["Knows('" + own.p + "', '" + own.p2 + "')" for own in rows]
        if rule == 0:
            text, level = names[0].str.replace("Knows", "Similar") + " -> " + names[1], [1, -1]
        elif rule == 1:
            text, level = names[0] + " & " + names[1] + " -> " + names[2], [1, 1, -1]
        else:
            text, level = "!" + names[0], [1]
        distance = (values[ids] @ level - (rule == 1)).clip(0)
        tables.append(pd.DataFrame({"rule": rule, "text": text, "distance": distance}))
    return pd.concat(tables)


def main(folder):
    similar, known, targets, truth = (
        pd.read_csv(folder / f"{name}.txt", sep="\t", names=["p", "p2", "value"])
        for name in ("Similar_observations", "Knows_observations", "Knows_targets", "Knows_truth")
    )
    x, objective = solve(*hinges(*ground(similar, known, targets)))
    found = targets.assign(value=x)
    found.to_csv(folder / "plain.txt", sep="\t", header=False, index=False)
    both = found.merge(truth, on=["p", "p2"])
    print(objective, ((both.value_x - both.value_y) ** 2).mean())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
