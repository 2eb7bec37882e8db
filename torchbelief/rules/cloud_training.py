"""Making cloud rules from rows, and learning their weights."""

from collections.abc import Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from torchbelief.evidence.combination import from_dempster_support
from torchbelief.kernels.tiles import WIDTH
from torchbelief.rules.base import finite_log
from torchbelief.rules.chunks import in_chunks
from torchbelief.rules.cloud import CloudBRB
from torchbelief.rules.cloud_definition import Definition
from torchbelief.rules.cloud_fused import Fused
from torchbelief.rules.cloud_membership import Memberships
from torchbelief.rules.descent import descend, slope_of
from torchbelief.rules.examples import Examples, batches
from torchbelief.rules.loss import Loss

# The sets that each rule names are held as a matrix, and so are the beliefs.
MAX_CELLS = 2**28
_CELLS_PER_STEP = 2**18
# Rates, and priors in units of one row's loss: on rule weights, then on attribute weights.
_RATES, _PRIORS = (0.3, 0.1), (0.02, 0.3)
_MEMBERS, _CROSSOVER, _JUDGED_ROWS = 30, 0.7, 2048


def make_rules(
    examples: Examples, sets: Memberships, n_classes: int, correct_conflict: bool
) -> tuple[Tensor, Tensor]:
    """A rule for each occupied cell: antecedents (R, T) and beliefs (R, N).

    Each row is evidence for its class, as strong as its memberships. Dempster's rule joins a cell's
    rows, each first discounted by its class's share of the cell if `correct_conflict`.
    """
    sizes, listed = sets.sizes.tolist(), sets.listed_sizes()

    def best_sets(rows: Tensor) -> Sequence[Tensor]:
        by_set = rows.new_full((*rows.shape, max(1, *listed)), -torch.inf)
        by_set[:, sets.owner, sets.number] = sets.logs(rows)
        logs, picks = by_set.max(2)
        logs[:, sets.coded], picks[:, sets.coded] = 0, rows[:, sets.coded].nan_to_num().long()
        present = ~rows.isnan()

        def mean(values: Tensor) -> Tensor:
            return (values * present).sum(1) / present.sum(1).clamp(min=1)

        strength = mean(logs.exp()) if sets.shape == "cloud" else mean(logs).exp()
        return picks.where(present, -1), strength

    picks, strength = in_chunks(best_sets, len(sizes) * max(1, *listed), examples.rows)
    cell = picks.new_zeros(len(picks))
    for column, size in zip(picks.T, sizes, strict=True):  # many times faster than unique rows
        cell = (cell * (size + 1) + column + 1).unique(return_inverse=True)[1]
    n_rules = int(cell.max()) + 1
    if n_rules * (len(sets.owner) + n_classes) > MAX_CELLS:
        raise ValueError(
            f"the rows fill {n_rules:,} cells of {len(sets.owner):,} sets, whose product is over "
            f"the limit of {MAX_CELLS:,}; use fewer sets or columns, or CompactBRBClassifier"
        )
    place = cell, examples.targets.long()

    def per_class(values: Tensor) -> Tensor:
        return values.new_zeros(n_rules, n_classes).index_put_(place, values, accumulate=True)

    if correct_conflict:
        counts = per_class(examples.weights)
        strength = strength * (counts / counts.sum(1, keepdim=True))[place]
    doubt = (1 - strength).clamp(min=torch.finfo(torch.float64).tiny)
    beliefs = from_dempster_support(per_class(-doubt.log() * examples.weights)).belief
    return picks.new_empty(n_rules, len(sizes)).index_copy_(0, cell, picks), beliefs


def learn_by_gradient(
    module: CloudBRB, examples: Examples, n_steps: int, generator: torch.Generator, verbose: bool
) -> None:
    """Minimise the cross-entropy of the classes' plausibilities, which rank as their beliefs do.

    The module is float32.
    """
    lesson = Loss(examples, module, torch.float32).lesson(examples)
    definition = Definition(module)
    rules = Fused(module) if lesson.rows.is_cpu else definition
    size = WIDTH * max(1, round(_CELLS_PER_STEP / WIDTH / definition.cells_per_row))
    stream = batches(len(lesson.rows), size, generator, lesson.rows.device)
    logits, logs, n_rows = module.rule_logits, module.log_attribute_weights, examples.n_independent

    start = logs.detach().clone()

    def objective() -> Tensor:
        rows, goals, weights = lesson.take(next(stream)).own_part()
        support = rules.support(rows, module.rule_weights, module.attribute_weights)
        prior = _PRIORS[0] * logits.square().sum() + _PRIORS[1] * (logs - start).square().sum()
        misfit = torch.nn.functional.cross_entropy(support, goals, reduction="none") @ weights
        return misfit + prior / n_rows

    rates: dict[Tensor, float] = {logits: _RATES[0], logs: _RATES[1]}
    descend(lambda: slope_of(objective, list(rates)), rates, n_steps, verbose=verbose)


def learn_by_search(
    module: CloudBRB, examples: Examples, n_steps: int, generator: torch.Generator, verbose: bool
) -> None:
    """Minimise the training errors by differential evolution, with the population as one tensor."""
    rules, sample = Definition(module), examples.sample(_JUDGED_ROWS, generator)
    like, sizes = module.rule_logits, [module.n_rules, len(module.log_attribute_weights)]

    counted = module.attribute_weights > 0

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, device="cpu").to(like)

    def errors(members: Tensor) -> Tensor:
        rule_weights, shares = members.split(sizes, 1)
        shares = shares * counted
        shares = shares / shares.sum(1, keepdim=True)

        def of_chunk(rows: Tensor, targets: Tensor) -> Sequence[Tensor]:
            most, grade = rules.support(rows, rule_weights, shares).max(-1)
            return [((grade != targets) | (most == 0)).T]

        (wrong,) = in_chunks(of_chunk, rules.cells_per_row * _MEMBERS, sample.rows, sample.targets)
        return sample.weights @ wrong.double()

    members = uniform(_MEMBERS, sum(sizes)).clamp(1e-3, 1 - 1e-3)
    members[0] = 0.5
    costs = errors(members)
    for _ in tqdm(
        range(n_steps), desc="searching", unit="generation", disable=not verbose, delay=1
    ):
        first, second = members[uniform(_MEMBERS, _MEMBERS).topk(2).indices.T]
        mutants = members[costs.argmin()] + (1 + uniform(_MEMBERS, 1)) / 2 * (first - second)
        trials = mutants.where(uniform(*members.shape) < _CROSSOVER, members).clamp(1e-3, 1 - 1e-3)
        better = (tried := errors(trials)) <= costs
        members, costs = trials.where(better[:, None], members), tried.minimum(costs)
    rule_weights, shares = members[costs.argmin()].split(sizes)
    module.rule_logits.copy_(rule_weights.logit())
    module.log_attribute_weights.copy_(finite_log(shares * counted))
