"""Brute-force PSL, which shares no code with the package: loops, and SciPy's solvers."""

from itertools import product

import numpy as np
from scipy.optimize import minimize


def clause_rows(body, head, listed, targets):
    """Literals are (negated, predicate, variables). `listed` has a value or None for each atom."""
    literals = [(not negated, *atom) for negated, *atom in body] + list(head)
    literals = list(dict.fromkeys(literals))
    names = sorted({name for _, _, own in literals for name in own})
    constants = sorted({constant for _, own in listed for constant in own})
    for chosen in product(constants, repeat=len(names)):
        bound, row, level = dict(zip(names, chosen, strict=True)), np.zeros(len(targets)), 1.0
        for in_n, predicate, own in literals:
            atom = predicate, tuple(bound[name] for name in own)
            if in_n and atom not in listed:
                break
            level -= in_n
            if atom in targets:
                row[targets.index(atom)] += 1 if in_n else -1
            else:
                level += listed.get(atom, 0.0) * (1 if in_n else -1)
        else:
            if row.any():
                yield row, level


def least_objective(rows, levels, weights, powers, sums=()):
    """With a slack for each hinge, the problem is smooth. `sums` are rows that must add up to 1."""
    rows, n = np.array(rows), len(rows[0])
    weights, powers = np.array(weights), np.array(powers)
    slacks = np.hstack([-rows, np.eye(len(rows))])
    constraints = [{"type": "ineq", "fun": lambda v: slacks @ v - levels, "jac": lambda v: slacks}]
    constraints += [{"type": "eq", "fun": lambda v, own=own: own @ v[:n] - 1} for own in sums]
    return minimize(
        lambda v: weights @ v[n:] ** powers,
        np.r_[np.full(n, 0.5), np.full(len(rows), 3.0)],
        jac=lambda v: np.r_[np.zeros(n), weights * powers * v[n:] ** (powers - 1)],
        bounds=[(0, 1)] * n + [(0, None)] * len(rows),
        constraints=constraints,
        method="SLSQP",
        options={"ftol": 1e-12, "maxiter": 500},
    ).fun
