"""Learning compact rules, and refining written ones."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torchbelief.evidence.belief import Belief
from torchbelief.rules.compact import CompactBRB
from torchbelief.rules.compact_finish import finish
from torchbelief.rules.compact_fused import Fused
from torchbelief.rules.compact_pruning import Pruner
from torchbelief.rules.compact_start import first_rules
from torchbelief.rules.distillation import distilled
from torchbelief.rules.loss import Lesson, Loss
from torchbelief.rules.training import Examples, batches, descend

# The lasso's strength in units of one row's loss, for classes and for values.
_LASSO = 0.07, 0.2
_RATES = {
    "conditions.centres": 0.03,
    "conditions.slopes": 0.25,
    "conditions.slot_roots": 0.08,
    "consequents.log_weights": 0.2,
    "consequents.log_beliefs": 0.15,
}
_TINY_TABLE, _SMALL_TABLE = 30, 5000
_STEPS, _MOST_STEPS, _ROWS_FOR_MORE_STEPS = 600, 4000, 20_000
_SMALL_BATCH, _LARGE_BATCH = 256, 768
_LARGE_PACE = 1.6
# Rules only compete, so without this a rule could answer rows that fail its printed conditions.
# It is shared among a rule's conditions.
_STRAIN = 0.24
_LEAST_GAPS = 10
# Refining takes smaller steps, and its prior lets a value move by about this many of the usual.
_REFINING_PACE, _REFINING_REACH = 0.3, 5


def learn_rules(
    examples: Examples,
    references: Sequence[Any],
    n_categories: Sequence[int],
    grades: int | Tensor,
    *,
    n_rules: int,
    n_conditions: float,
    distill: bool | None,
    n_steps: int | None,
    generator: torch.Generator,
    verbose: bool,
) -> tuple[dict[str, Any], Tensor]:
    """The arguments of a `CompactBRB`, and each rule's coverage. Everything is on the CPU.

    `grades` are the number of classes, or the utilities. None leaves a setting to the table's size.
    """
    n_rows = examples.n_independent
    module = first_rules(examples, references, n_categories, grades, n_rules, generator)
    loss = Loss(examples, module.utilities, torch.float32)
    gaps = examples.counts @ examples.rows.isnan().double() >= _LEAST_GAPS
    if _TINY_TABLE <= n_rows < _SMALL_TABLE if distill is None else distill:
        lesson = distilled(examples, references, grades, gaps, loss, generator)
    else:
        lesson = loss.lesson(examples)
    gaps = module.conditions.attributes.arrange(gaps)
    pruner = Pruner(module, lesson, loss, gaps, n_conditions, n_rows, generator)
    sparsity = _sparsity(module, _LASSO[module.utilities is not None] / n_rows)
    pace = 1.0 if n_rows < _SMALL_TABLE else _LARGE_PACE
    _train(module, lesson, loss, sparsity, pruner, pace, n_rows, n_steps, generator, verbose)
    return finish(module, examples, gaps, generator)


def refine_rules(
    written: CompactBRB,
    examples: Examples,
    frozen: Tensor,
    n_steps: int | None,
    generator: torch.Generator,
    verbose: bool,
) -> dict[str, Any]:
    """The arguments of a CPU module after training, in which only `frozen` rules have not moved.

    No condition is added or dropped, and a prior holds each rule near what was written.
    """
    given = written.arguments()
    if n_steps == 0:
        return given
    module, n_rows = CompactBRB(**given).float(), examples.n_independent
    conditions = module.conditions
    module.consequents.loosen(~frozen)
    conditions.slot_roots[~frozen] = conditions.slot_roots[~frozen].clamp(0.05, 4)
    starts = [
        (module.get_parameter(name), module.get_parameter(name).clone(), rate)
        for name, rate in _RATES.items()
    ]
    is_open = conditions.slopes == 0

    def prior() -> Tensor:
        moves = [
            ((now - start).nan_to_num() / (_REFINING_REACH * rate)).square().sum()
            for now, start, rate in starts
        ]
        return torch.stack(moves).sum() / (2 * n_rows)

    def hold(done: float) -> bool:
        conditions.slopes.abs_().clamp_(min=0.01).masked_fill_(is_open, 0)
        for now, start, _ in starts:
            now.copy_(start.where(frozen if now.ndim == 1 else frozen[:, None], now))
        return False

    loss = Loss(examples, module.utilities, torch.float32)
    lesson = loss.lesson(examples)
    _train(module, lesson, loss, prior, hold, _REFINING_PACE, n_rows, n_steps, generator, verbose)
    refined = module.arguments()
    pairs = zip(given["premises"], conditions.premises(0.01), frozen.tolist(), strict=True)
    refined["premises"] = [old if held else new for old, new, held in pairs]
    return refined


def _sparsity(module: CompactBRB, strength: float) -> Callable[[], Tensor]:
    """A group lasso on each condition's slopes or categories. A gap is drawn to a match of 1/2."""
    conditions, owner = module.conditions, module.conditions.owner
    n_categorical = len(conditions.attributes) - conditions.attributes.n_numeric
    neutral = conditions.slot_roots.new_zeros(len(owner)).index_fill_(
        0, conditions.first_slot[:-1], 1
    )

    def penalty() -> Tensor:
        sizes = torch.nn.functional.pad(conditions.slopes.square().sum(0), (0, n_categorical))
        sizes = sizes.index_add(1, owner, (conditions.slot_roots - neutral).square(), alpha=2)
        return strength * (sizes + 1e-2).sqrt().sum()

    return penalty


def _train(
    module: CompactBRB,
    lesson: Lesson,
    loss: Loss,
    penalty: Callable[[], Tensor],
    after_step: Callable[[float], bool],
    pace: float,
    n_rows: float,
    n_steps: int | None,
    generator: torch.Generator,
    verbose: bool,
) -> None:
    """`after_step` returns whether it has dropped conditions."""
    if n_steps is None:
        growth = math.sqrt(max(1, len(lesson.rows) / _ROWS_FOR_MORE_STEPS))
        n_steps = min(_MOST_STEPS, int(_STEPS * growth))
    size = _SMALL_BATCH if n_rows < _SMALL_TABLE else _LARGE_BATCH
    stream = batches(len(lesson.rows), size, generator, lesson.rows.device)
    incomplete = module.can_fire_nothing

    def prepared() -> tuple[Fused, float]:
        sizes = module.conditions.active.sum(1)
        return Fused(module), _STRAIN * max(1, int(sizes.count_nonzero())) / max(
            1, int(sizes.sum())
        )

    fused, strain = prepared()

    def objective() -> Tensor:
        rows, goals, weights = lesson.take(next(stream)).own_part()
        shares = fused(rows, strain * weights)
        beliefs = (
            loss.shared_out(Belief(shares[:-1].T, shares[-1])).T if incomplete else shares[:-1]
        )
        return loss(beliefs, goals, weights) + penalty()

    def step_done(done: float) -> None:
        nonlocal fused, strain
        if after_step(done):
            fused, strain = prepared()

    rates: dict[Tensor, float] = {
        module.get_parameter(name): pace * rate for name, rate in _RATES.items()
    }
    descend(objective, rates, n_steps, after_step=step_done, verbose=verbose)
