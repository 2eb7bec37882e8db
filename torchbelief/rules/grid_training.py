"""Starting a `BRB` from data, and training it with restarts as a batch dimension."""

import copy
import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn.functional import one_hot

from torchbelief.evidence.transform import distribute
from torchbelief.rules.chunks import rows_per_chunk
from torchbelief.rules.grid import BRB
from torchbelief.rules.grid_definition import Definition, fired_rules
from torchbelief.rules.grid_layout import all_combinations
from torchbelief.rules.loss import Lesson, Loss
from torchbelief.rules.training import Examples, batches, descend

# What can be learned: the parameter's name, its rate, its scatter in restarts, and its prior.
PARTS = {
    "beliefs": ("consequents.log_beliefs", 0.3, 0.3, 0.03),
    "rule_weights": ("consequents.log_weights", 0.1, 0.3, 0.3),
    "attribute_weights": ("log_attribute_weights", 0.05, 0.2, 1.0),
    "references": ("stretch", 0.05, 0.5, 1.0),
}
_CELLS_PER_STEP = 2**17
_BATCH = 32, 512
_MOST_RESTARTS = 8
_JUDGED_ROWS = 8192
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

    marginals = []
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
    definition, sums = Definition(module), values.new_zeros(module.n_rules, values.shape[1])
    rows, given = module.queries(rows)
    for group in (has_gap := rows.isnan().any(1)), ~has_gap:
        cells = fired_rules(module, rows[group].isnan().any(0)) * (module.n_grades + 1)
        for index in group.nonzero()[:, 0].split(rows_per_chunk(cells, rows.device)):
            _, weights, rules = definition.joint(rows[index], given[index])
            shares = weights[0, ..., None] * values[index, None]
            sums.index_add_(0, rules.expand_as(weights).flatten(), shares.flatten(0, 1))
    return sums


def train(
    module: BRB,
    examples: Examples,
    frozen: Tensor,
    learn: Collection[str],
    *,
    n_restarts: int | None,
    n_steps: int,
    generator: torch.Generator,
    verbose: bool,
) -> None:
    """Train copies from scattered starts, the first from the module's own, and keep the best.

    A prior holds each value near its start. A `frozen` rule keeps its beliefs and weight, and the
    attributes that it tests keep their references. Any frozen rule holds the attribute weights.
    """
    cells = fired_rules(module) * (module.n_grades + 1)
    size = min(len(examples.rows), max(_BATCH[0], min(_BATCH[1], _CELLS_PER_STEP // cells)))
    if n_restarts is None:
        n_restarts = max(1, min(_MOST_RESTARTS, _CELLS_PER_STEP // (cells * size)))
    tested = (module.antecedents[frozen] >= 0).any(0)[: module.attributes.n_numeric]
    held = {
        "beliefs": frozen[:, None],
        "rule_weights": frozen,
        "attribute_weights": frozen.any(),
        "references": tested[:, None],
    }
    if "beliefs" in learn:
        module.consequents.loosen(~frozen)
    starts = {part: module.get_parameter(name).detach() for part, (name, *_) in PARTS.items()}
    free = {part: starts[part].isfinite() & ~held[part] & (part in learn) for part in PARTS}

    copies, values = copy.deepcopy(module), {}
    for part, (name, _, scatter, _) in PARTS.items():
        noise = torch.randn(n_restarts, *starts[part].shape, generator=generator, device="cpu")
        noise[0] = 0
        values[part] = nn.Parameter(starts[part] + scatter * noise.to(starts[part]) * free[part])
        values[part].register_hook(lambda gradient, own=free[part]: gradient.where(own, 0))
        owner, _, leaf = name.rpartition(".")
        setattr(copies.get_submodule(owner), leaf, values[part])

    loss = Loss(examples, module.utilities, module.stretch.dtype)
    lesson = loss.lesson(examples)
    strength = 1 / examples.n_independent

    def objective(batch: Lesson) -> Tensor:
        definition = Definition(copies)

        def of_chunk(rows: Tensor, given: Tensor) -> Sequence[Tensor]:
            joint = definition.joint(rows, given)[0]
            return [loss.shared_out(joint).transpose(0, 1)]

        (beliefs,) = definition.by_kind(of_chunk, *copies.queries(batch.rows))
        total = loss(beliefs.permute(1, 2, 0), batch.goals, batch.weights)
        for part in learn:
            moves = (values[part] - starts[part]).where(free[part], 0).square().flatten(1).sum(1)
            total = total.add(moves, alpha=strength * PARTS[part][3])
        return total

    stream = batches(len(lesson.rows), size, generator, lesson.rows.device)
    rates: dict[Tensor, float] = {values[part]: PARTS[part][1] for part in learn}
    descend(lambda: objective(lesson.take(next(stream))), rates, n_steps, verbose=verbose)
    best = objective(lesson.take(slice(_JUDGED_ROWS))).nan_to_num(math.inf).argmin()
    for part, (name, *_) in PARTS.items():
        module.get_parameter(name).copy_(values[part][best])
