"""Starting a `BRB` from data, and counting the rows behind its rules."""

from collections.abc import Sequence
from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import one_hot

from torchbelief.evidence.transform import distribute
from torchbelief.rules.chunks import rows_per_chunk
from torchbelief.rules.examples import Examples
from torchbelief.rules.grid import BRB
from torchbelief.rules.grid_definition import Definition
from torchbelief.rules.grid_layout import all_combinations

# A rule starts as its rows' mean, with this many rows' worth of the attributes' separate effects.
_PRIOR_ROWS = 0.5


def first_rules(
    examples: Examples,
    references: Sequence[Any],
    grades: int | Tensor,
    disjunctive: bool,
    **options: Any,
) -> BRB:
    """Rules with the beliefs of the rows that fire them. `grades` are classes or utilities."""
    utilities = None if isinstance(grades, int) else grades
    n_grades = grades if isinstance(grades, int) else len(grades)
    sizes = [own if isinstance(own, int) else len(own) for own in references]
    named = None
    if not disjunctive:
        n_numeric = sum(not isinstance(own, int) and len(own) > 1 for own in references)
        named = all_combinations(sizes, n_numeric, n_grades).to(examples.rows.device)
    if utilities is None:
        truth = one_hot(examples.targets.long(), n_grades).double()
    else:
        truth = distribute(examples.targets, utilities)
    mass = truth * examples.weights[:, None]
    prior = (mass.sum(0) + 0.1) / (mass.sum() + 0.1 * n_grades)

    marginals: list[Tensor] = []
    for values, own in zip(examples.rows.T, references, strict=True):
        if isinstance(own, int) or len(own) == 1:
            codes = (
                values.nan_to_num(-1).long() + 1
                if isinstance(own, int)
                else values.isfinite().long()
            )
            sums = mass.new_zeros(sizes[len(marginals)] + 1, n_grades).index_add(0, codes, mass)[1:]
        else:
            sums = distribute(values, values.new_tensor(own)).T @ mass
        marginals.append((sums + prior) / (sums.sum(1, keepdim=True) + 1))
    if named is None:
        named = _alternatives([own / prior for own in marginals], ordered=utilities is not None)
    effects = [
        own[column] * (column >= 0)[:, None] for own, column in zip(marginals, named.T, strict=True)
    ]
    guess = sum(effects, prior * 1e-6)
    guess = guess / guess.sum(1, keepdim=True)

    def build(beliefs: Tensor) -> BRB:
        return BRB(
            named, beliefs, references, disjunctive=disjunctive, utilities=utilities, **options
        )

    sums = _sums_by_rule(build(guess), examples.rows, mass) + _PRIOR_ROWS * guess
    return build(sums / sums.sum(1, keepdim=True))


def _alternatives(lifts: Sequence[Tensor], ordered: bool) -> Tensor:
    """Disjunctive antecedents. Each rule stands for a grade, and each reference joins one rule."""
    n_grades = lifts[0].shape[1]
    n_rules = max(n_grades, *map(len, lifts))
    named = lifts[0].new_full((n_rules, len(lifts)), -1, dtype=torch.long)
    grades = [rule * n_grades // n_rules if ordered else rule % n_grades for rule in range(n_rules)]
    for attribute, lift in enumerate(lifts):
        pairs = linear_sum_assignment(lift[:, grades].numpy(force=True), maximize=True)
        references, rules = map(named.new_tensor, pairs)
        named[rules, attribute] = references
    return named[(named >= 0).any(1)]


def measure_support(module: BRB, examples: Examples) -> None:
    module.support = _sums_by_rule(module, examples.rows, examples.counts[:, None])[:, 0]


def _sums_by_rule(module: BRB, rows: Tensor, values: Tensor) -> Tensor:
    """(R, V): the rows' `values`, shared among the rules that they fire."""
    definition, sums = (
        Definition(module, joins=False),
        values.new_zeros(module.n_rules, values.shape[1]),
    )
    rows, given = module.queries(rows)
    for group, plain, cells in definition.kinds(rows):
        numbers = torch.arange(len(rows), device=rows.device)[group]
        for index in numbers.split(rows_per_chunk(cells, rows.device)):
            weights, rules, _ = definition.activations(plain, rows[index], given[index])
            shares = weights[0, ..., None] * values[index, None]
            sums.index_add_(0, rules.expand_as(weights).flatten(), shares.flatten(0, 1))
    return sums
